//! Static MIG, time-slicing and MPS under NVIDIA's own plugin.

use crate::harness::*;

const MIG: &str = "nvidia.com/mig-1g.10gb";

#[tokio::test]
async fn replicas_and_static_instances_are_a_count_with_no_links() {
    let sliced = |name: &str, cards: usize, replicas: usize| {
        bare_node(name, whole(cards * replicas))
            .labelled("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3-SHARED")
            .labelled("nvidia.com/gpu.count", &cards.to_string())
            .labelled("nvidia.com/gpu.replicas", &replicas.to_string())
    };
    let mixed = bare_node("fir", json!({"nvidia.com/gpu": 1, MIG: 3}))
        .annotated("hami.io/node-handshake", "Requesting_2026-01-01 00:00:00");
    let mut bed = testbed!([sliced("oak", 1, 8), sliced("elm", 8, 20), mixed]);
    let ring = bed.create(pod("ring", whole(4)).annotated("toposched.io/links", "required")).await;
    bed.extender.expect_refusal(&ring, "oak", "ring of direct links").await;
    bed.force_delete("ring").await;

    bed.place(pod("ant", whole(4)), "oak").await;
    bed.api.expect_event("ant", "4 of nvidia.com/gpu, picked by the device plugin").await;
    assert!(
        !bed.api
            .list("/api/v1/namespaces/default/events")
            .await
            .iter()
            .any(|it| it.to_string().contains("slowest"))
    );
    for name in ["bee", "cat"] {
        bed.place(pod(name, whole(80)), "elm").await;
    }
    let more = bed.create(pod("more", whole(5))).await;
    bed.extender.expect_refusal(&more, "elm", "too few free cards").await;

    bed.start_scheduler();
    let fetch = ["fetch", "unpack"].map(|name| container(name, json!({MIG: 3})));
    bed.create(pod("dog", json!({MIG: 2})).with("initContainers", json!(fetch))).await;
    assert_eq!(bed.node_of("dog").await, "fir");
    let recutting = json!({"metadata": {"labels": {"nvidia.com/mig.config.state": "pending"}}});
    bed.api.patch(&format!("{NODES}/fir"), recutting).await;
    bed.extender.expect_refusal(&more, "fir", "not ready").await;
    bed.finish().await;
}

#[tokio::test]
async fn admission_adds_cores_only_once_a_node_has_hamis_plugin() {
    let bridge =
        crate::volcano::bridge::Bridge::start(vec![fleet::count_only("elm", 8)], Setup::default())
            .await;
    bridge.admit_pods("default").await;
    let admitted = async || {
        let plain = pod("ant", whole(1)).with("schedulerName", json!("default-scheduler"));
        bridge.api.create(&format!("{PODS}?dryRun=All"), &plain).await["spec"].to_string()
    };
    eventually("admission", async || admitted().await.contains("toposched")).await;
    assert!(!admitted().await.contains("gpucores"));
    let mut elsewhere = pod("bee", json!({MIG: 9}));
    elsewhere["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
    // Its nodes may be about to join, so only the API server's own ban on privileges is left.
    let denial = bridge.api.send("POST", &format!("{PODS}?dryRun=All"), Some(&elsewhere)).await;
    assert!(denial.unwrap_err().to_string().contains("disallowed by cluster policy"));
    bridge.api.create(NODES, &node("oak", 1, 8000)).await;
    eventually("the cores", async || admitted().await.contains("gpucores")).await;
    bridge.finish().await;
}
