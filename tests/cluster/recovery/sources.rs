//! Each source of faults, and the brakes on wrong ones.

use super::*;
use crate::make_room::{movable, on, run_all};

async fn set_condition(bed: &Testbed, node: &str, kind: &str, status: &str, message: &str) {
    let conditions = json!([{"type": kind, "status": status, "message": message}]);
    bed.api
        .patch(&format!("{NODES}/{node}/status"), json!({"status": {"conditions": conditions}}))
        .await;
}

fn status(bed: &Testbed) -> String {
    toposched(&["status", "--kubeconfig", bed.plane.kubeconfig_of("admin").to_str().unwrap()], "")
        .unwrap()
}

#[tokio::test]
async fn an_unhealthy_card_a_missing_card_a_condition_and_an_unready_node_all_evict() {
    let names: Vec<String> = (0..20).map(|number| format!("n{number}")).collect();
    let mut bed = testbed!(names.iter().map(|name| node(name, 2, 16_000)).collect::<Vec<_>>());
    let pair = |node: &String| {
        [0, 1].map(|card| {
            on(&format!("{node}-{card}"), node, card..card + 1).labelled(OPT_IN, "grace")
        })
    };
    run_all(&bed, names[..4].iter().flat_map(pair)).await;
    set_health(&bed, "n0", 2, &[1]).await;
    // The card that is left takes the index of the one that is gone.
    let left = json!([cards("n1", 2, 16_000)[1].clone().and("index", 0)]);
    bed.api.annotate_node("n1", REGISTER, left.to_string()).await;
    let message =
        "ErrorCode:79 GPU:0 GPU_UUID:n2-1 fell off the bus Recommended Action=RESTART_BM;";
    set_condition(&bed, "n2", "SysLogsXIDError", "True", message).await;
    set_condition(&bed, "n3", "Ready", "Unknown", "").await;
    // Only the pod's record can tell a new process of the missing card.
    bed.extender.restart().await;
    for (node, pod, words) in [
        ("n0", "n0-1", "fault CardUnhealthy on card 1"),
        ("n1", "n1-0", "fault CardMissing on card n1-0"),
        ("n2", "n2-1", "fault XID79 on card 1"),
        ("n3", "n3-0", "fault NodeNotReady on the node"),
    ] {
        bed.api.expect_event(node, words).await;
        bed.api.expect_event(pod, words).await;
    }
    wait_until_gone(&bed, &["n0-1", "n1-0", "n2-1", "n3-0", "n3-1"]).await;
    assert_eq!(survivors(&bed).await, ["n0-0", "n1-1", "n2-0"]);
    assert_eq!(bed.extender.metric("toposched_unavailable_cards{cause=\"fault\"}").await, 4);

    bed.api.annotate_node("n4", REGISTER, json!(cards("n4", 1, 16_000)).to_string()).await;
    bed.api.expect_event("n4", "fault CardMissing on card n4-1").await;
    let note = "toposched.io/missing-cards";
    eventually("a note", async || {
        annotation(&bed.api.get(&format!("{NODES}/n4")).await, note).is_some()
    })
    .await;
    assert!(status(&bed).contains("n4: inventory reports fault CardMissing on card n4-1"));
    bed.api.annotate_node("n4", note, Value::Null).await;
    eventually("its end", async || bed.extender.api("nodes/n4").await["faults"] == json!([])).await;
    bed.finish().await;
}

#[tokio::test]
async fn under_a_plugin_that_only_counts_a_pod_is_hit_if_it_must_have_the_dead_card() {
    let bed = testbed!(["elm", "fir", "oak"].map(|name| fleet::count_only(name, 2)));
    for (name, node, count) in [("half", "elm", 1), ("spared", "fir", 2), ("all", "oak", 2)] {
        bed.place(pod(name, whole(count)).labelled(OPT_IN, "force"), node).await;
    }
    let offer = async |node: &str, count| {
        bed.api
            .patch(
                &format!("{NODES}/{node}/status"),
                json!({"status": {"allocatable": whole(count)}}),
            )
            .await
    };
    // A plugin that restarts withdraws every card.
    for (node, count) in [("elm", 1), ("fir", 0), ("oak", 1)] {
        offer(node, count).await;
    }
    wait_until_gone(&bed, &["all"]).await;
    bed.let_controller_act("recovery").await;
    assert_eq!(survivors(&bed).await, ["half", "spared"]);
    offer("fir", 2).await;
    bed.wait_until_seen(&format!("{NODES}/fir")).await;
    bed.finish().await;
}

#[tokio::test]
async fn a_condition_that_the_policy_declares_counts_at_once_and_an_nvlink_fault_lowers_links() {
    let bed = testbed!([dgx_1("oak")]);
    let all = bed.create(pod("all", whole(8)).annotated("toposched.io/links", "required")).await;
    set_condition(&bed, "oak", "FanBroken", "True", "").await;
    bed.wait_until_seen(&format!("{NODES}/oak")).await;
    bed.extender.expect_fit(&all, "oak").await;
    bed.set_policy("faults: {conditions: {FanBroken: {}}}").await;
    bed.extender.expect_refusal(&all, "oak", "isolated by fault FanBroken").await;

    set_condition(
        &bed,
        "oak",
        "GpuNvlinkWatch",
        "True",
        "GPU:3 link down Recommended Action=NONE;",
    )
    .await;
    bed.extender.expect_refusal(&all, "oak", "ring of direct links").await;
    set_condition(&bed, "oak", "GpuNvlinkWatch", "False", "No Health Failures").await;
    bed.extender.expect_fit(&all, "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_nic_fault_shows_the_cards_that_the_topology_puts_behind_it() {
    let bed = testbed!([node("oak", 2, 16_000)]);
    bed.set_topology("machines: [{nodes: [oak], nics: {0: [hrn5_1], 1: [hrn5_0]}}]").await;
    bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[1])).await;
    let cards = async || bed.extender.ledger().await[0]["faults"][0]["faults"][0]["cards"].clone();
    eventually("the NIC's own card", async || cards().await == json!([0])).await;
    assert!(status(&bed).contains("on the NIC hrn5_1 of card 0"));
    bed.finish().await;
}

#[tokio::test]
async fn maintenance_takes_cards_out_by_id_or_index_and_drains_only_on_request() {
    let bed = testbed!([node("oak", 4, 16_000)]);
    let opted_in = |name, card: usize| on(name, "oak", card..card + 1).labelled(OPT_IN, "grace");
    run_all(&bed, [opted_in("ant", 0), on("bee", "oak", 1..2), opted_in("cat", 2)]).await;
    let new = bed.create(pod("new", whole(1))).await;
    bed.api.annotate_node("oak", "hami.io/device-cordon", "3").await;
    bed.extender.expect_refusal(&new, "oak", "cards that are cordoned").await;
    bed.api.annotate_node("oak", "hami.io/device-cordon", Value::Null).await;

    bed.api.annotate_node("oak", "toposched.io/maintenance-cards", "0, oak-1,3,9").await;
    bed.api.annotate_node("oak", "toposched.io/maintenance", "new fans").await;
    bed.extender.expect_refusal(&new, "oak", "cards that are under maintenance").await;
    bed.api.expect_event("oak", "no card has the id or index `9`").await;
    assert_eq!(bed.extender.metric("toposched_unavailable_cards{cause=\"maintenance\"}").await, 3);
    assert!(status(&bed).contains("maintenance on card 1 (new fans)"));
    outwait_an_eviction(&bed).await;
    assert_eq!(bed.count_running().await, 3);

    bed.api.annotate_node("oak", "toposched.io/maintenance-drain", "True").await;
    bed.api.expect_event("ant", "EvictedForMaintenance").await;
    bed.api.expect_event("bee", "being drained for maintenance on card 1 (new fans)").await;
    assert_eq!(survivors(&bed).await, ["bee", "cat"]);
    bed.api.annotate_node("oak", "toposched.io/maintenance-cards", Value::Null).await;
    wait_until_gone(&bed, &["cat"]).await;
    bed.extender.expect_refusal(&new, "oak", "under maintenance").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_flapping_source_evicts_a_workload_once() {
    let bed = testbed!([node("oak", 1, 16_000)]);
    bed.set_policy("faults: {evict: true}").await;
    bed.place(movable(pod("first", whole(1)), "ants"), "oak").await;
    set_health(&bed, "oak", 1, &[0]).await;
    wait_until_gone(&bed, &["first"]).await;
    set_health(&bed, "oak", 1, &[]).await;
    bed.place(movable(pod("second", slice(100)), "ants"), "oak").await;
    bed.place(movable(pod("other", slice(100)), "bees"), "oak").await;
    set_health(&bed, "oak", 1, &[0]).await;
    wait_until_gone(&bed, &["other"]).await;
    outwait_an_eviction(&bed).await;
    assert_eq!(survivors(&bed).await, ["second"]);
    bed.finish().await;
}

#[tokio::test]
async fn an_unreadable_source_evicts_nobody() {
    let bed = testbed!(["elm", "oak"].map(|name| node(name, 1, 16_000)));
    run_all(
        &bed,
        ["elm", "oak"].map(|node| on(node, node, 0..1).labelled("subHealthyStrategy", "forceExit")),
    )
    .await;
    bed.report_faults("oak", &node_fault("22000026")).await;
    bed.wait_for_last_good("kube-system", "dpuinfo-oak", "22000026").await;
    bed.report_faults("oak", "{").await;
    bed.api.annotate_node("elm", REGISTER, "[{").await;
    bed.api.expect_event("dpuinfo-oak", "InvalidFaultReport").await;
    for pod in ["elm", "oak"] {
        bed.api.patch(&format!("{PODS}/{pod}"), json!({}).labelled(OPT_IN, "force")).await;
    }
    outwait_an_eviction(&bed).await;
    assert_eq!(bed.count_running().await, 2);
    set_health(&bed, "elm", 1, &[]).await;
    bed.report_faults("oak", &node_fault("22000026")).await;
    wait_until_gone(&bed, &["oak"]).await;
    bed.finish().await;
}
