//! Gangs that restart where they fit whole.

use super::*;
use crate::gangs::{LEVEL, member, nodes_of, use_rack_labels};

/// Caused here, since only a server knows that it is restarting a gang.
pub const REASON: &str = "GangRestarting";

/// Racks of two nodes, each of two cards.
async fn racks() -> Testbed {
    let mut bed = testbed!(
        ["a1", "a2", "b1", "b2"].map(|name| node(name, 2, 16_000).labelled("rack", &name[..1]))
    );
    use_rack_labels(&bed).await;
    bed.start_scheduler();
    bed
}

fn worker(rank: usize, opt_in: &str) -> Value {
    member("job", rank, 2, whole(2)).annotated(LEVEL, "rack").labelled(OPT_IN, opt_in)
}

/// Returns the nodes of the other rack.
async fn break_the_card_of(bed: &Testbed, pod: &str) -> [&'static str; 2] {
    let node = bed.node_of(pod).await;
    set_health(bed, &node, 2, &[0]).await;
    if node.starts_with('a') { ["b1", "b2"] } else { ["a1", "a2"] }
}

#[tokio::test]
async fn a_gang_on_a_faulty_card_has_its_new_room_held_before_it_is_evicted() {
    let bed = racks().await;
    let slow = worker(0, "grace").with("terminationGracePeriodSeconds", json!(3600));
    bed.create_all([slow, worker(1, "grace")]).await;
    nodes_of(&bed, "job", 2).await;
    let others = break_the_card_of(&bed, "job-1").await;
    bed.api.expect_event("job-0", "are kept for the gang's new pods").await;
    wait_until_gone(&bed, &["job-1"]).await;

    bed.create(worker(1, "grace")).await;
    bed.api.expect_event("job-1", "the gang is restarting").await;
    let refusals = bed.extender.api("pending/default/job-1").await["refusals"].take();
    assert_eq!(refusals[0]["reason"], REASON);
    let thief =
        pod("thief", whole(2)).with("nodeSelector", json!({"kubernetes.io/hostname": others[0]}));
    bed.create(thief).await;
    bed.api.expect_event("thief", "kept for the gang").await;

    bed.force_delete("job-0").await;
    bed.create(worker(0, "grace")).await;
    assert_eq!(nodes_of(&bed, "job", 2).await, others);
    bed.finish().await;
}

#[tokio::test]
async fn a_replacement_that_is_tied_to_a_broken_rack_is_told_what_would_help_and_then_gets_it() {
    let bed = racks().await;
    bed.create_all([worker(0, "off"), worker(1, "off")]).await;
    nodes_of(&bed, "job", 2).await;
    let others = break_the_card_of(&bed, "job-1").await;
    bed.api.expect_event("job-1", "CardFault").await;
    bed.delete("job-1").await;
    bed.create(worker(1, "off")).await;
    bed.api
        .expect_event("job-1", &format!("the whole gang would fit on {}", others.join(", ")))
        .await;
    let step = bed.explain("job-1")["makeRoom"][0].take();
    assert_eq!(
        [&step["action"], &step["allowed"], &step["nodes"]],
        [&json!("restart"), &json!(false), &json!(others)]
    );

    // A budget that would stop the restart keeps it from beginning.
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    let spec = json!({"maxUnavailable": 0, "selector": {"matchLabels": {OPT_IN: "grace"}}});
    bed.api.create(budgets, &json!({"metadata": {"name": "job"}, "spec": spec})).await;
    bed.api.patch(&format!("{PODS}/job-0"), json!({}).labelled(OPT_IN, "grace")).await;
    bed.api.expect_event("job-0", "EvictionRefused").await;
    assert_eq!(bed.extender.metric("toposched_holds{stage=\"nominated\"}").await, 0);
    bed.api.delete_all(budgets).await;

    bed.api.expect_event("job-0", "EvictedForRestart").await;
    wait_until_gone(&bed, &["job-0"]).await;
    bed.create(worker(0, "grace")).await;
    assert_eq!(nodes_of(&bed, "job", 2).await, others);
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_above_its_minimum_loses_only_the_faulty_member_and_grows_back() {
    let mut bed = testbed!(["elm", "fir", "oak"].map(|name| node(name, 2, 16_000)));
    let worker = |rank| member("job", rank, 2, whole(2)).labelled(OPT_IN, "force");
    bed.create_all((0..3).map(worker)).await;
    bed.start_scheduler();
    nodes_of(&bed, "job", 3).await;
    let node = bed.node_of("job-1").await;
    set_health(&bed, &node, 2, &[0]).await;
    wait_until_gone(&bed, &["job-1"]).await;
    bed.create(worker(1)).await;
    bed.api.expect_event("job-1", "FailedScheduling").await;
    assert_eq!(survivors(&bed).await, ["job-0", "job-2"]);
    set_health(&bed, &node, 2, &[]).await;
    assert_eq!(bed.node_of("job-1").await, node);
    bed.finish().await;
}
