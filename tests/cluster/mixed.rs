//! Every contract in one cluster, and the nodes whose plugins only let us count.

use std::time::Duration;

use crate::harness::*;

#[tokio::test]
async fn a_mixed_burst_reaches_every_plugin_although_pods_are_admitted_out_of_order() {
    let mut bed = testbed!(fleet::nodes());
    bed.kubelet.behaviour.send_modify(|kubelet| {
        (kubelet.newest_first, kubelet.delay) = (true, Duration::from_millis(150))
    });
    let copies = (0..4).flat_map(|copy| {
        fleet::pods().into_iter().map(move |pod| renamed(&pod, &format!("{}-{copy}", name(&pod))))
    });
    let pods = bed.create_all(copies).await;
    bed.start_scheduler();
    for pod in &pods {
        bed.running(name(pod)).await;
    }
    let in_use = bed.check().await;
    assert!(
        fleet::nodes().iter().all(|node| in_use.keys().any(|card| card.starts_with(name(node)))),
        "{in_use:?}"
    );
    bed.finish().await;
}

#[tokio::test]
async fn the_examples_of_every_vendor_are_scheduled() {
    let mut bed = testbed!(fleet::nodes());
    bed.start_scheduler();
    bed.plane.kubectl(&["apply", "-f", repository("examples/topology.yaml").to_str().unwrap()]);
    for pod in ["examples/ascend.yaml", "examples/metax.yaml"].into_iter().flat_map(read_yaml) {
        bed.running(name(&bed.create(pod).await)).await;
    }
    assert!(!bed.extender.admin("/metrics").await.1.contains("toposched_invalid_configmap{"));
    bed.finish().await;
}

#[tokio::test]
async fn count_only_nodes_are_counted_ranked_and_refuse_slices() {
    let nvswitch =
        fleet::count_only("hgx", 8).labelled("nvidia.com/gpu.product", "NVIDIA-A100-SXM4-80GB");
    let bed = testbed!([fleet::count_only("oak", 4), fleet::count_only("elm", 8), nvswitch]);
    let [one, two] =
        [bed.create(pod("one", whole(1))).await, bed.create(pod("two", whole(2))).await];
    assert_eq!(bed.extender.prioritize(&one, &["elm", "oak"]).await, [0, 10]);
    assert_eq!(bed.extender.prioritize(&two, &["oak", "hgx"]).await, [0, 10]);
    bed.delete("one").await;
    bed.extender
        .expect_refusal(&bed.create(pod("slice", slice(1000))).await, "oak", "only whole cards")
        .await;

    // No record is needed here, so another scheduler's pod is counted and closes nothing.
    bed.create_running(pod("stranger", whole(1)).with("nodeName", json!("oak"))).await;
    bed.place(
        pod("ant", whole(2)).with("initContainers", json!([container("init", whole(2))])),
        "oak",
    )
    .await;
    assert!(bed.api.pod("ant").await["metadata"]["annotations"].is_null());
    bed.extender.expect_refusal(&two, "oak", "too few free cards").await;

    // F19 and F22: the plugin withdraws sick or removed cards from the kubelet.
    bed.api
        .patch(
            &format!("{NODES}/elm/status"),
            json!({"status": {"allocatable": {"nvidia.com/gpu": 1}}}),
        )
        .await;
    bed.extender.expect_refusal(&two, "elm", "cards that are unhealthy").await;
    bed.finish().await;
}

#[tokio::test]
async fn the_topology_names_a_machine_live_and_a_broken_edit_changes_nothing() {
    let mut bed = testbed!([node("gpu-03", 8, 20_000)]);
    let ring = bed.create(pod("ring", whole(4)).annotated("toposched.io/links", "required")).await;
    bed.extender.expect_refusal(&ring, "gpu-03", "ring").await;
    bed.set_topology("machines:\n  - {nodes: ['gpu-[01-04]'], profile: dgx-1-v100}").await;
    bed.extender.expect_fit(&ring, "gpu-03").await;
    bed.set_topology("machines:\n  - {nodes: [gpu-03], profile: dgx-2}").await;
    bed.api.expect_event("toposched-topology", "line 2, column 32: unknown profile `dgx-2`").await;
    bed.wait_for_last_good("toposched", "toposched-topology", "machines").await;
    bed.extender.restart().await;
    bed.extender.bind(&ring, "gpu-03").await.unwrap();
    bed.finish().await;
}
