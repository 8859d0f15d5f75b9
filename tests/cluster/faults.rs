//! Sick cards and dpuinfo reports.

use crate::harness::*;

#[tokio::test]
async fn a_fault_keeps_a_pod_pending_with_its_code_until_it_clears() {
    let mut bed = testbed!([node("oak", 2, 20_000), node("elm", 2, 20_000)], Setup::proxied());
    bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[1])).await;
    bed.wait_until_map_is_seen("kube-system", "dpuinfo-oak").await;
    bed.start_scheduler();
    bed.create(pod("ant", whole(2)).with("nodeSelector", json!({"kubernetes.io/hostname": "oak"})))
        .await;
    bed.api.expect_event("ant", "cards that are isolated by fault 21000024").await;

    // Nobody is woken by a change that does not help, or by room on a node that was not offered.
    bed.report_faults("oak", &node_fault("22000026")).await;
    bed.api.annotate_node("elm", REGISTER, json!(cards("elm", 4, 20_000)).to_string()).await;
    bed.wait_until_map_is_seen("kube-system", "dpuinfo-oak").await;
    bed.wait_until_seen(&format!("{NODES}/elm")).await;
    bed.let_controller_act("requeue").await;
    let wakes = || {
        bed.proxy
            .take_requests()
            .iter()
            .filter(|request| **request == format!("PATCH {PODS}/ant"))
            .count()
    };
    assert_eq!(wakes(), 0);

    // Nor is the pod forgotten over a restart.
    bed.extender.restart().await;
    bed.report_faults("oak", NO_FAULT).await;
    assert_eq!(bed.node_of("ant").await, "oak");
    bed.finish().await;
}

#[tokio::test]
async fn f19_a_sick_card_is_never_chosen_and_returns_when_it_recovers() {
    let bed = testbed!([node("oak", 2, 20_000)]);
    let mut registered = cards("oak", 2, 20_000);
    registered[0].as_object_mut().unwrap().remove("health");
    bed.api.annotate_node("oak", REGISTER, json!(registered).to_string()).await;
    bed.extender.expect_refusal(&bed.create(pod("both", whole(2))).await, "oak", "unhealthy").await;
    assert!(bed.place(pod("ant", whole(1)), "oak").await.starts_with("oak-1"));
    bed.api.annotate_node("oak", REGISTER, json!(cards("oak", 2, 20_000)).to_string()).await;
    assert!(bed.place(pod("bee", whole(1)), "oak").await.starts_with("oak-0"));
    bed.finish().await;
}

#[tokio::test]
async fn f19_a_fault_that_arrives_while_a_bind_waits_still_counts() {
    let bed = testbed!([node("oak", 3, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["oak"]);
    let pods = bed.create_all([pod("ant", whole(1)), pod("bee", whole(1))]).await;
    bed.extender.bind(&pods[0], "oak").await.unwrap();
    bed.extender.expect_fit(&pods[1], "oak").await;
    assert!(bed.extender.used().await.contains_key("oak-1"));
    let fault = async {
        eventually("bee to wait", async || {
            bed.extender.ledger().await[0]["holds"][1]["stage"] == "binding"
        })
        .await;
        bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[1])).await;
        eventually("the fault", async || bed.extender.ledger().await[0]["faults"][0].is_object())
            .await;
        bed.kubelet.behaviour.send_replace(Default::default());
    };
    tokio::join!(bed.extender.bind(&pods[1], "oak"), fault).0.unwrap();
    assert!(annotation(&bed.running("bee").await, ALLOCATED).unwrap().starts_with("oak-2"));
    bed.finish().await;
}

#[tokio::test]
async fn a_nic_with_no_named_card_stops_only_pods_that_want_rdma() {
    let bed = testbed!([node("oak", 1, 20_000), node("elm", 8, 20_000)]);
    bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[])).await;
    let rdma = json!({"huawei.com/ub_rdma": 1});
    bed.extender
        .expect_refusal(&bed.create(pod("rdma", rdma.clone())).await, "oak", "21000024")
        .await;
    let ant = bed.create(pod("ant", whole(1))).await;
    assert_eq!(bed.extender.filter(&ant, &["oak", "elm"]).await, [Verdict::Fits, Verdict::Fits]);
    assert_eq!(bed.extender.prioritize(&ant, &["oak", "elm"]).await, [0, 10]);
    assert_eq!(bed.place(pod("healthy", rdma), "elm").await, "");

    bed.report_faults("oak", &node_fault("22000026")).await;
    bed.extender.expect_refusal(&ant, "oak", "22000026").await;
    assert_eq!(bed.place(pod("plain", whole(0)), "oak").await, "");
    bed.finish().await;
}

#[tokio::test]
async fn an_unreadable_report_keeps_the_last_good_one_and_counts_as_sub_health() {
    let mut bed =
        testbed!([node("oak", 1, 20_000), node("elm", 1, 20_000), node("ash", 8, 20_000)]);
    let ant = bed.create(pod("ant", whole(1))).await;
    bed.report_faults("oak", &node_fault("22000026")).await;
    bed.extender.expect_refusal(&ant, "oak", "22000026").await;
    for node in ["oak", "elm"] {
        bed.report_faults(node, "{\"DPUInfo\": ").await;
        bed.api.expect_event(&format!("dpuinfo-{node}"), "InvalidFaultReport").await;
    }
    for _ in 0..2 {
        bed.extender.expect_refusal(&ant, "oak", "22000026").await;
        assert_eq!(bed.extender.prioritize(&ant, &["elm", "ash"]).await, [0, 10]);
        bed.wait_for_last_good("kube-system", "dpuinfo-oak", "22000026").await;
        bed.extender.restart().await;
    }
    bed.finish().await;
}
