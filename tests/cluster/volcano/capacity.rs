//! `--publish-capacity`.

use crate::harness::*;

#[tokio::test]
async fn totals_are_written_on_a_difference_and_withdrawn_when_they_no_longer_apply() {
    let bridge = bridge!([node("oak", 2, 20_000)], Setup::proxied());
    let path = format!("{NODES}/oak");
    let expect = async |totals: &[(&str, Option<&str>)]| {
        let shown = async || {
            let status = bridge.api.get(&path).await["status"].take();
            totals.iter().all(|(name, total)| {
                ["capacity", "allocatable"].iter().all(|list| status[list][name].as_str() == *total)
            })
        };
        eventually(&format!("{totals:?}"), shown).await;
    };
    expect(&[
        ("nvidia.com/gpumem", Some("40k")),
        ("nvidia.com/gpucores", Some("200")),
        ("nvidia.com/gpumem-percentage", Some("200")),
    ])
    .await;
    bridge.forget_requests().await;
    bridge.api.annotate_node("oak", "hami.io/node-handshake", "Reported").await;
    bridge.wait_until_seen(&path).await;
    bridge.let_controller_act("capacity").await;
    assert_eq!(bridge.proxy.take_requests(), [""; 0]);

    // As a kubelet does when it registers again.
    bridge
        .api
        .patch(
            &format!("{path}/status"),
            json!({"status": {"allocatable": {"nvidia.com/gpumem": "0"}}}),
        )
        .await;
    expect(&[("nvidia.com/gpumem", Some("40k"))]).await;

    let renamed = "nvidia: {resourceMemoryName: example.com/gib, memoryFactor: 1024}";
    bridge
        .api
        .put_config_map("kube-system", "hami-scheduler-device", "device-config.yaml", renamed)
        .await;
    expect(&[("nvidia.com/gpumem", None), ("example.com/gib", Some("39"))]).await;
    bridge.api.annotate_node("oak", REGISTER, Value::Null).await;
    expect(&[
        ("example.com/gib", None),
        ("nvidia.com/gpucores", None),
        ("nvidia.com/gpu", Some("20")),
    ])
    .await;
    bridge.finish().await;
}
