//! Preemption, and recovery from faults.

use crate::harness::*;

/// Two cards, each with two pods of half its size, and the class `urgent`.
async fn fill(bed: &Testbed) {
    let class = json!({"metadata": {"name": "urgent"}, "value": 1000});
    // It outlives the test that made it.
    let _ = bed.api.send("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", Some(&class)).await;
    for (name, card) in [("ant", "oak-0"), ("bee", "oak-1"), ("cat", "oak-0"), ("dog", "oak-1")] {
        let pod = pod(name, slice(8000)).annotated("nvidia.com/use-gpuuuid", card);
        bed.place(pod.labelled("app", name), "oak").await;
    }
}

fn urgent(name: &str, limits: Value) -> Value {
    pod(name, limits).with("priorityClassName", json!("urgent"))
}

async fn survivors(bed: &Testbed) -> Vec<String> {
    let running = bed.api.list(&format!("{PODS}?fieldSelector=status.phase=Running")).await;
    running.iter().map(|pod| name(pod).into()).collect()
}

#[tokio::test]
async fn f18_victims_share_a_card_and_none_is_evicted_in_vain() {
    let mut bed = testbed!([node("oak", 2, 16_000)]);
    fill(&bed).await;
    let budget = json!({"metadata": {"name": "ant"}, "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "ant"}}}});
    bed.api.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", &budget).await;
    bed.start_scheduler();
    bed.create(urgent("early", slice(16_000))).await;
    bed.api.expect_event("early", "FailedScheduling").await;
    linger().await;
    assert_eq!(survivors(&bed).await.len(), 4, "preemption is off by default");
    bed.delete("early").await;

    // Nor after a restart, which forgets the nodes that the scheduler offered.
    bed.set_policy("preemption: true").await;
    bed.create(urgent("away", slice(16_000)).with("nodeSelector", json!({"pool": "other"}))).await;
    bed.api.expect_event("away", "FailedScheduling").await;
    bed.extender.restart().await;
    bed.create_all([urgent("huge", slice(17_000)), pod("peer", slice(16_000))]).await;
    bed.api.expect_event("huge", "FailedScheduling").await;
    linger().await;
    assert_eq!(survivors(&bed).await.len(), 4);

    bed.create(urgent("vip", slice(16_000))).await;
    bed.running("vip").await;
    assert_eq!(survivors(&bed).await, ["ant", "cat", "vip"]);
    bed.api.expect_event("bee", "Preempted").await;
    bed.api.expect_event("vip", "CardsAssigned").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_long_backlog_that_no_eviction_helps_does_not_starve_a_preemptor() {
    let bed = testbed!([node("oak", 2, 16_000)]);
    fill(&bed).await;
    bed.set_policy("preemption: true").await;
    let backlog = (0..180).map(|number| urgent(&format!("huge-{number}"), slice(17_000)));
    for pod in bed.create_all(backlog.chain([urgent("vip", slice(16_000))])).await {
        bed.extender.expect_refusal(&pod, "oak", "memory").await;
    }
    bed.api.expect_event("vip", "Preempting").await;
    bed.finish().await;
}

#[tokio::test]
async fn preempt_drops_a_node_whose_victims_would_not_help() {
    let bed = testbed!([node("oak", 2, 16_000)]);
    fill(&bed).await;
    let vip = bed.create(urgent("vip", slice(16_000))).await;
    for (victims, helps) in [(["ant", "bee"], false), (["ant", "cat"], true)] {
        let mut uids = Vec::new();
        for victim in victims {
            uids.push(json!({"UID": bed.api.pod(victim).await["metadata"]["uid"]}));
        }
        let call = json!({"Pod": vip, "NodeNameToMetaVictims": {"oak": {"Pods": uids}}});
        let reply = bed.extender.call("preempt", call).await;
        assert_eq!(reply["NodeNameToMetaVictims"]["oak"].is_object(), helps, "{reply}");
    }
    bed.finish().await;
}

#[tokio::test]
async fn a_fault_is_told_to_the_pods_on_its_card_and_evicts_those_that_opted_in() {
    let bed = testbed!([node("oak", 2, 16_000)]);
    for (name, card, wish) in
        [("ant", "oak-0", "grace"), ("bee", "oak-1", "grace"), ("cat", "oak-1", "off")]
    {
        let pod = pod(name, slice(8000)).annotated("nvidia.com/use-gpuuuid", card);
        bed.place(pod.labelled("fault-scheduling", wish), "oak").await;
    }
    bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[1])).await;
    bed.api.expect_event("cat", "isolated by fault 21000024").await;
    bed.api.expect_event("bee", "EvictedForFault").await;
    linger().await;
    assert_eq!(survivors(&bed).await, ["ant", "cat"]);
    bed.finish().await;
}

#[tokio::test]
async fn nobody_is_evicted_while_much_of_the_cluster_reports_faults() {
    let names = ["ash", "elm", "oak"];
    let bed = testbed!(names.map(|name| node(name, 1, 16_000)));
    bed.place(pod("ant", whole(1)).labelled("fault-scheduling", "force"), "oak").await;
    for name in names {
        bed.report_faults(name, &node_fault("22000026")).await;
    }
    bed.api.expect_event("ant", "CardFault").await;
    for _ in 0..4 {
        linger().await;
    }
    assert!(bed.extender.admin("/metrics").await.1.contains("toposched_recovery_halted 1"));
    assert_eq!(survivors(&bed).await, ["ant"]);
    bed.report_faults("ash", NO_FAULT).await;
    bed.api.expect_event("ant", "EvictedForFault").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_goes_together_but_not_for_a_precaution_and_not_without_opting_in() {
    let mut bed = testbed!([node("oak", 3, 16_000)]);
    bed.start_scheduler();
    for (name, wish) in [("ant", "grace"), ("bee", "force"), ("cat", "off")] {
        let member = pod(name, whole(1))
            .annotated("toposched.io/gang", "trio")
            .annotated("toposched.io/gang-size", "3");
        bed.create(member.labelled("fault-scheduling", wish)).await;
    }
    eventually("the gang to run", async || bed.count_running().await == 3).await;
    let report = json!({"NodeInfo": {"NodeStatus": "PreSeparate"}}).to_string();
    bed.api.put_config_map("mindx-dl", "mindx-dl-nodeinfo-oak", "NodeInfo", &report).await;
    bed.extender
        .expect_refusal(&bed.create(pod("new", slice(1))).await, "oak", "PreSeparate")
        .await;
    for _ in 0..4 {
        linger().await;
    }
    assert_eq!(bed.count_running().await, 3);

    let card = annotation(&bed.api.pod("ant").await, ALLOCATED).unwrap()["oak-".len()..][..1]
        .parse()
        .unwrap();
    bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[card])).await;
    bed.api.expect_event("ant", "EvictedForFault").await;
    assert_eq!(survivors(&bed).await, ["cat"]);
    bed.finish().await;
}
