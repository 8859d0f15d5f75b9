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
    bed.wait_until_seen(&format!("{NODES}/oak")).await;
    bed.finish().await;
}

#[tokio::test]
async fn a_quota_with_scopes_limits_and_counts_only_their_pods() {
    let bed = testbed!([node("oak", 4, 20_000)]);
    let class = json!({"metadata": {"name": "scoped"}, "value": 0});
    bed.api.create("/apis/scheduling.k8s.io/v1/priorityclasses", &class).await;
    let by_class = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["scoped"]}]});
    let quotas = [
        quota(5000).with("scopeSelector", by_class),
        renamed(&quota(3000), "short").with("scopes", json!(["Terminating", "BestEffort"])),
    ];
    bed.api.create_all(QUOTAS, quotas).await;
    let of_class = |name| pod(name, slice(3000)).with("priorityClassName", json!("scoped"));
    let short = |name, limits| pod(name, limits).with("activeDeadlineSeconds", json!(60));
    bed.extender
        .expect_refusal(&bed.create(short("big", slice(4000))).await, "oak", "leaves 3000")
        .await;
    for pod in [
        pod("ant", slice(9000)),
        of_class("bee"),
        short("cat", slice(9000).and("cpu", 1)),
        short("dog", slice(2000)),
    ] {
        bed.place(pod, "oak").await;
    }
    bed.extender.expect_refusal(&bed.create(of_class("eel")).await, "oak", "leaves 2000").await;
    bed.extender
        .expect_refusal(&bed.create(short("fox", slice(2000))).await, "oak", "leaves 1000")
        .await;
    let kubeconfig = bed.plane.kubeconfig_of("admin");
    let snapshot =
        toposched(&["snapshot", "--kubeconfig", kubeconfig.to_str().unwrap()], "").unwrap();
    let explained = run(
        std::process::Command::new(PROGRAM).args(["explain", "eel", "--snapshot=-"]),
        &snapshot,
    );
    assert!(String::from_utf8_lossy(&explained.stdout).contains("leaves 2000"), "{explained:?}");
    bed.finish().await;
}
