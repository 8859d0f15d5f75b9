//! ResourceQuota on card memory and cores.

use futures::future::join_all;

use crate::harness::*;

pub const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";

pub fn quota(memory: u32) -> Value {
    json!({"metadata": {"name": "cards"}, "spec": {"hard": {"limits.nvidia.com/gpumem": memory}}})
}

#[tokio::test]
async fn f17_a_quota_counts_every_card_of_a_pod() {
    let mut bed = testbed!([node("oak", 2, 20_000)]);
    let pods = bed
        .create_all([pod("ant", slice(6000).and("nvidia.com/gpu", 2)), pod("bee", slice(1))])
        .await;
    bed.extender.expect_fit(&pods[0], "oak").await;
    bed.api.create(QUOTAS, &quota(10_000)).await;
    bed.extender.expect_refusal(&pods[0], "oak", "12000").await;
    bed.api.patch(&format!("{QUOTAS}/cards"), quota(0)).await;
    bed.extender.expect_refusal(&pods[1], "oak", "quota").await;

    bed.start_scheduler();
    bed.api.expect_event("ant", "quota").await;
    bed.api.delete_all(QUOTAS).await;
    bed.running("ant").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_burst_on_many_nodes_stays_within_the_quota() {
    let names = ["ash", "elm", "fir", "oak"];
    let bed = testbed!(names.map(|name| node(name, 2, 20_000)));
    bed.api.create(QUOTAS, &quota(10_000)).await;
    bed.extender.expect_refusal(&bed.create(pod("big", whole(1))).await, "oak", "quota").await;
    let pods =
        bed.create_all((0..12).map(|number| pod(&format!("pod-{number}"), slice(3000)))).await;
    let binds =
        pods.iter().zip(names.iter().cycle()).map(|(pod, node)| bed.extender.bind(pod, node));
    assert_eq!(join_all(binds).await.iter().flatten().count(), 3);
    bed.finish().await;
}

#[tokio::test]
async fn a_pod_counts_against_its_quota_whatever_becomes_of_its_node() {
    let mut bed = testbed!([node("oak", 1, 20_000), node("elm", 1, 20_000)]);
    bed.api.create(QUOTAS, &quota(10_000)).await;
    bed.place(pod("ant", slice(10_000)), "oak").await;
    let (bee, oak) = (bed.create(pod("bee", slice(10_000))).await, node("oak", 1, 20_000));
    bed.api.annotate_node("oak", REGISTER, "[{").await;
    bed.extender.restart().await;
    bed.extender.expect_refusal(&bee, "elm", "quota leaves 0").await;
    bed.api.delete_all(&format!("{NODES}/oak")).await;
    bed.extender.restart().await;
    bed.extender.expect_refusal(&bee, "elm", "quota leaves 0").await;
    bed.api.create(NODES, &oak).await;
    bed.finish().await;
}
