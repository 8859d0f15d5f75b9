//! Nodes whose kubelet offers fewer cards than their plugin has registered.

use crate::harness::*;

const HELD: &str = "kubelet that offers fewer cards than are registered";

#[tokio::test]
async fn a_node_with_a_dead_card_is_held_until_the_card_is_known() {
    let mut bed = testbed!([node("oak", 4, 20_000)]);
    outages::withdraw_card(&bed.api, "oak").await;
    bed.api.expect_event("oak", "AllocatableMismatch").await;
    let pods = bed.create_all(replicas(3, whole(1))).await;
    bed.extender.expect_refusal(&pods[0], "oak", HELD).await;
    bed.start_scheduler();
    bed.api.expect_event("pod-2", HELD).await;
    outages::name_dead_card(&bed.api, "oak", 0).await;
    assert_eq!(bed.settle().await.len(), 0);
    assert_eq!(bed.check().await.into_keys().collect::<Vec<_>>(), ["oak-1", "oak-2", "oak-3"]);
    let noted = async || annotation(&bed.api.get(&format!("{NODES}/oak")).await, SINCE).is_some();
    eventually("our note to go", async || !noted().await).await;
    bed.finish().await;
}

const SINCE: &str = "toposched.io/allocatable-mismatch";

#[tokio::test]
async fn the_hold_ends_although_no_card_is_named_and_a_restart_does_not_begin_it_again() {
    let mut bed = testbed!([node("oak", 2, 20_000)]);
    outages::withdraw_card(&bed.api, "oak").await;
    let note =
        async || annotation(&bed.api.get(&format!("{NODES}/oak")).await, SINCE).map(String::from);
    eventually("our note", async || note().await.is_some()).await;
    // Makes the mismatch 40 s old, in place of waiting that long.
    let earlier = k8s_openapi::jiff::Timestamp::now() - std::time::Duration::from_secs(40);
    let figures = note().await.unwrap().split(" since ").next().unwrap().to_owned();
    bed.api.annotate_node("oak", SINCE, format!("{figures} since {earlier:.0}")).await;
    bed.extender.restart().await;
    bed.place(pod("ant", slice(1000)), "oak").await;
    bed.extender.restart().await;
    let bee = bed.create(pod("bee", slice(1000))).await;
    assert_eq!(bed.extender.filter(&bee, &["oak"]).await, [Verdict::Fits]);
    bed.finish().await;
}

#[tokio::test]
async fn no_more_slots_are_granted_than_the_kubelet_offers() {
    let mut bed = testbed!([node("oak", 1, 20_000)]);
    outages::offer(&bed.api, "oak", 1).await;
    let two = bed.create(pod_of("two", 2, slice(1000))).await;
    bed.extender.expect_refusal(&two, "oak", "too few allocatable").await;
    bed.force_delete("two").await;
    bed.create_all(replicas(4, slice(1000))).await;
    bed.start_scheduler();
    let refused = |pod: &&Value| pod["status"].to_string().contains("too few allocatable");
    eventually("one pod to run, and three to be refused", async || {
        bed.api.list(PODS).await.iter().filter(refused).count() == 3
            && bed.count_running().await == 1
    })
    .await;
    outages::offer(&bed.api, "oak", 10).await;
    assert_eq!(bed.settle().await.len(), 0);
    bed.finish().await;
}

#[tokio::test]
async fn other_vendors_nodes_are_held_too() {
    let bed = testbed!(super::stray_calls::each_plugin().map(|(node, _)| node));
    let one_card_less = [
        ("nvidia.com/gpu", 30),
        (fleet::B3, 12),
        ("metax-tech.com/sgpu", 48),
        (fleet::A910, 7),
        (fleet::A910, 300),
        ("huawei.com/npu-core", 24),
    ];
    for ((node, pod), (resource, offered)) in
        super::stray_calls::each_plugin().into_iter().zip(one_card_less)
    {
        let status = json!({"status": {"allocatable": {resource: offered}}});
        bed.api.patch(&format!("{NODES}/{}/status", name(&node)), status).await;
        bed.extender.expect_refusal(&bed.create(pod).await, name(&node), HELD).await;
    }
    bed.finish().await;
}
