//! Making room under Volcano's own binaries, which `VOLCANO_BIN` names.

use std::collections::BTreeMap;

use super::bridge::{Bridge, member};
use super::real::{API, object, prepare, start_volcano, start_volcano_on, submit};
use super::recording::Recorder;
use crate::harness::*;
use crate::make_room::{define_classes, movable, on, run_all, urgent};

/// One node of four cards, under the shipped configuration for preemption.
async fn with_preemption() -> (Bridge, Recorder) {
    let mut bridge =
        Bridge::start(vec![node("oak", 4, 16_000)], Setup::args(&["--millicards"])).await;
    prepare(&bridge).await;
    define_classes(&bridge).await;
    bridge.admit_pods("toposched.io/millicards").await;
    bridge.kubelet.behaviour.send_modify(|kubelet| kubelet.fast_plugin = true);
    let recorder = start_volcano_on(&mut bridge, "deploy/volcano/preemption.conf").await;
    (bridge, recorder)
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
        let (bridge, _) = with_preemption().await;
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
    let (bridge, recorder) = with_preemption().await;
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
    recorder.wait_for_rounds(3).await;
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
    bridge.let_controller_act("make-room").await;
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

/// `GANG_SEEDS=20` runs more clusters.
#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn on_a_full_cluster_with_reservations_every_gang_starts_whole_in_its_turn() {
    for seed in 0..std::env::var("GANG_SEEDS").map_or(1, |count| count.parse().unwrap()) {
        let mut dice = fastrand::Rng::with_seed(seed);
        let nodes = ["ash", "elm", "oak"].map(|name| node(name, 4, 16_000));
        let mut bridge = Bridge::start(nodes.into(), Setup::default()).await;
        prepare(&bridge).await;
        define_classes(&bridge).await;
        bridge.kubelet.behaviour.send_modify(|kubelet| kubelet.fast_plugin = true);
        bridge.set_policy("makeRoom: {reserveAfter: 0s, reserveFromEqualsAfter: 5s}").await;
        let recorder = start_volcano(&mut bridge).await;
        let (mut sizes, mut arrivals) = (BTreeMap::new(), (0..10).map(|it| format!("gang{it}")));
        let refused = bridge.extender.failed_binds().await;
        loop {
            for gang in arrivals.by_ref().take(6 - sizes.len()) {
                let limits = dice.choice([slice(9000), whole(2), whole(3), whole(4)]).unwrap();
                let (size, with_priority) =
                    (dice.usize(2..=3), [urgent, |pod| pod][dice.usize(..2)]);
                let members =
                    (0..size).map(|number| with_priority(member(&gang, number, limits.clone())));
                submit(&bridge, &gang, members.collect()).await;
                sizes.insert(gang, size);
            }
            if sizes.is_empty() {
                break;
            }
            recorder.wait_for_rounds(3).await;
            let running = async || {
                let mut counts = BTreeMap::<String, usize>::new();
                for pod in
                    bridge.api.list(&format!("{PODS}?fieldSelector=status.phase=Running")).await
                {
                    *counts.entry(name(&pod).split('-').next().unwrap().into()).or_default() += 1;
                }
                counts
            };
            eventually(&format!("whole gangs only, with seed {seed}"), async || {
                let counts = running().await;
                !counts.is_empty() && counts.iter().all(|(gang, count)| sizes[gang] == *count)
            })
            .await;
            assert_eq!(bridge.extender.failed_binds().await, refused, "seed {seed}");
            let (gang, _) = dice.choice(running().await).unwrap();
            for number in 0..sizes.remove(&gang).unwrap() {
                bridge.delete(&format!("{gang}-{number}")).await;
            }
            bridge.api.delete_all(&format!("{API}/namespaces/default/podgroups/{gang}")).await;
        }
        bridge.finish().await;
    }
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
