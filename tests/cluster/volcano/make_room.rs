//! Making room under Volcano's own binaries, which `VOLCANO_BIN` names.

use super::bridge::{Bridge, member};
use super::real::{API, object, prepare, start_volcano, start_volcano_on, submit};
use crate::harness::*;
use crate::make_room::{define_classes, movable, on, run_all, urgent};

/// One node of four cards, under the shipped configuration for preemption.
async fn with_preemption() -> Bridge {
    let mut bridge =
        Bridge::start(vec![node("oak", 4, 16_000)], Setup::args(&["--millicards"])).await;
    prepare(&bridge).await;
    define_classes(&bridge).await;
    bridge.admit_pods("toposched.io/millicards").await;
    bridge.kubelet.behaviour.send_modify(|kubelet| kubelet.fast_plugin = true);
    start_volcano_on(&mut bridge, "deploy/volcano/preemption.conf").await;
    bridge
}

/// A job of one pod, named `<job>-0`.
async fn submit_to(
    bridge: &Bridge,
    job: &str,
    spec: Value,
    pod: impl FnOnce(Value) -> Value,
    limits: Value,
) {
    let group = object("PodGroup", job, spec.and("minMember", 1));
    bridge.api.create(&format!("{API}/namespaces/default/podgroups"), &group).await;
    bridge.create(pod(member(job, 0, limits))).await;
}

async fn add_queue(bridge: &Bridge, name: &str, spec: Value) {
    let queue = object("Queue", name, spec.and("weight", 1).and("parent", "root"));
    bridge.api.create(&format!("{API}/queues"), &queue).await;
    bridge
        .api
        .patch(&format!("{API}/queues/{name}/status"), json!({"status": {"state": "Open"}}))
        .await;
}

async fn fill(bridge: &Bridge, count: usize, limits: Value) {
    for number in 0..count {
        let spec = json!({"queue": "default"});
        submit_to(bridge, &format!("low{number}"), spec, |pod| pod, limits.clone()).await;
    }
    eventually("a full node", async || bridge.count_running().await == count).await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn volcano_preempts_for_a_whole_card_and_for_a_slice() {
    for (count, limits) in [(4, whole(1)), (8, slice(8000))] {
        let bridge = with_preemption().await;
        fill(&bridge, count, limits.clone()).await;
        let spec = json!({"queue": "default", "priorityClassName": "urgent"});
        submit_to(&bridge, "vip", spec, urgent, limits).await;
        bridge.running("vip-0").await;
        assert_eq!(bridge.count_running().await, count);
        bridge.finish().await;
    }
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn a_second_queue_reclaims_half_of_the_cards_and_no_more() {
    let bridge = with_preemption().await;
    fill(&bridge, 4, whole(1)).await;
    add_queue(&bridge, "other", json!({})).await;
    for number in 0..3 {
        submit_to(&bridge, &format!("new{number}"), json!({"queue": "other"}), |pod| pod, whole(1))
            .await;
    }
    let running = async |start: &str| {
        crate::make_room::survivors(&bridge)
            .await
            .iter()
            .filter(|name| name.starts_with(start))
            .count()
    };
    eventually("an even share", async || running("new").await == 2).await;
    linger().await;
    assert_eq!([running("low").await, running("new").await], [2, 2]);
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn pods_are_moved_and_room_is_reserved_for_volcanos_jobs_unless_their_queue_holds_them_back()
{
    let mut bridge =
        Bridge::start(["elm", "oak"].map(|name| node(name, 4, 16_000)).into(), Setup::default())
            .await;
    prepare(&bridge).await;
    bridge.set_policy("makeRoom: {moveAfter: 0s, reserveAfter: 0s}").await;
    run_all(&bridge, [movable(on("ant", "oak", 0..1), "ants"), on("fixed", "elm", 0..1)]).await;
    add_queue(&bridge, "small", json!({"capability": {"nvidia.com/gpu": "1"}})).await;
    submit_to(&bridge, "held", json!({"queue": "small"}), |pod| pod, whole(4)).await;
    start_volcano(&mut bridge).await;
    bridge.api.expect_event("held-0", "FailedScheduling").await;
    linger().await;
    assert_eq!(bridge.holds().await, 2);

    submit(
        &bridge,
        "gang",
        (0..2)
            .map(|number| member("gang", number, whole(if number == 0 { 4 } else { 2 })))
            .collect(),
    )
    .await;
    assert_eq!([bridge.node_of("gang-0").await, bridge.node_of("gang-1").await], ["oak", "elm"]);
    let limits = on("", "", 0..1)["spec"]["containers"][0]["resources"]["limits"].take();
    bridge.place(movable(pod("ant-again", limits), "ants"), "elm").await;
    submit(&bridge, "next", vec![member("next", 0, whole(4))]).await;
    bridge.api.expect_event("next-0", "RoomReserved").await;
    bridge.finish().await;
}

#[test]
fn both_shipped_configurations_call_the_extender_alike() {
    let extender =
        |file: &str| read_yaml(file)[0]["tiers"][1]["plugins"].as_array().unwrap().last().cloned();
    assert_eq!(
        extender("deploy/volcano/scheduler.conf"),
        extender("deploy/volcano/preemption.conf")
    );
}
