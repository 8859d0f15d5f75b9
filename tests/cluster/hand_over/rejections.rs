//! Nodes whose kubelet rejects the pods that it is sent.

use crate::harness::*;

#[tokio::test]
async fn a_plugin_that_restarts_during_a_burst_costs_at_most_four_pods() {
    let mut bed = testbed!([node("oak", 8, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.fast_plugin = true);
    bed.place(pod("first", slice(1000)), "oak").await;
    bed.start_scheduler();
    bed.create(pod("second", slice(1000))).await;
    bed.running("second").await;
    tokio::join!(
        outages::restart(&bed.api, &bed.kubelet, "oak"),
        bed.create_all(replicas(30, slice(1000)))
    );
    let lost = bed.settle().await.len();
    assert!((1..=4).contains(&lost), "{lost} pods were lost");
    bed.api.expect_event("oak", "PodsRejected").await;
    bed.finish().await;
}

#[tokio::test]
async fn replacements_leave_a_node_that_rejects_them_under_every_kind_of_plugin() {
    let mut bed = testbed!([
        node("nvidia-sick", 2, 20_000),
        node("nvidia-sound", 8, 20_000),
        fleet::chips("chips-sick", fleet::A910, 8, "module"),
        fleet::chips("chips-sound", fleet::A910, 8, "module"),
        fleet::metax_whole("counted-sick", 2),
        fleet::metax_whole("counted-sound", 8),
    ]);
    let kinds = [
        ("nvidia", slice(1000)),
        ("chips", json!({fleet::A910: 1})),
        ("counted", json!({"metax-tech.com/gpu": 1})),
    ];
    // Packing now favours the nodes that are about to fall sick.
    for (kind, limits) in &kinds {
        bed.place(pod(kind, limits.clone()), &format!("{kind}-sick")).await;
    }
    bed.kubelet.behaviour.send_modify(|kubelet| {
        kubelet.plugin_down = vec!["nvidia-sick", "chips-sick", "counted-sick"]
    });
    bed.start_scheduler();
    for (kind, limits) in kinds {
        bed.create(pod(&format!("{kind}-1"), limits.clone())).await;
        assert_eq!(bed.settle().await.len(), 1, "the first pod finds out");
        let replacement = format!("{kind}-2");
        bed.create(pod(&replacement, limits)).await;
        assert_eq!(bed.node_of(&replacement).await, format!("{kind}-sound"));
    }
    bed.finish().await;
}

#[tokio::test]
async fn a_burst_onto_a_count_only_node_that_rejects_pods_costs_at_most_four() {
    let mut bed = testbed!([fleet::count_only("oak", 32)]);
    bed.kubelet.behaviour.send_modify(|kubelet| {
        (kubelet.plugin_down, kubelet.delay) = (vec!["oak"], std::time::Duration::from_millis(500))
    });
    bed.create_all(replicas(20, whole(1))).await;
    bed.start_scheduler();
    bed.api.expect_event("oak", "PodsRejected").await;
    let noted = async || bed.api.list(NODES).await[0].to_string().contains("rejected-pods\":\"3 ");
    eventually("our note", noted).await;
    bed.extender.restart().await;
    assert_eq!(bed.extender.ledger().await[0]["closed"], "PodsRejected");
    bed.kubelet.behaviour.send_replace(Default::default());
    let lost = bed.settle().await.len();
    assert!(lost <= 4 && bed.count_running().await == 20 - lost, "{lost} pods were lost");
    bed.finish().await;
}
