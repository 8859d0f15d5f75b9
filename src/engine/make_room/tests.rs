//! The planner's choices, on clusters of eight-card nodes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Action, Limits, RoomOutcome, RoomPlan};
use crate::device::{Codecs, NodeData};
use crate::engine::{Engine, PodUpdate};
use crate::k8s::objects::Pod;
use crate::ledger::{Departure, ScheduleError, Time, Trials};
use crate::policy::Policies;
use crate::sim::{self, Machine};
use crate::workload::membership;

/// Each node is in the rack of its first letter.
fn cluster(machine: Machine, nodes: &str) -> Engine {
    let engine = Engine::default();
    for name in nodes.split(' ') {
        add_node(&engine, machine, name);
    }
    engine.set_ready(true);
    engine
}

fn add_node(engine: &Engine, machine: Machine, name: &str) {
    let mut node = machine.node(name);
    node["metadata"]["labels"] = json!({"network.topology.nvidia.com/leaf": &name[..1]});
    let node = serde_json::from_value(node).unwrap();
    let data = NodeData { node: &node, device_info: None };
    let reading = Codecs::default().node(data, &Default::default(), &Default::default());
    engine.set_node(&name.into(), reading.node, reading.links, None);
}

fn pod(name: &str, cards: usize, priority: i32) -> Value {
    let mut pod = sim::pod(name, cards, 0, 100);
    pod["spec"]["priority"] = json!(priority);
    pod
}

fn annotated(mut pod: Value, key: &str, value: impl ToString) -> Value {
    pod["metadata"]["annotations"][format!("toposched.io/{key}")] = json!(value.to_string());
    pod
}

fn in_gang(pod: Value, gang: &str, size: usize) -> Value {
    annotated(annotated(pod, "gang", gang), "gang-size", size)
}

fn movable(mut pod: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "set", "controller": true});
    pod["metadata"]["ownerReferences"] = json!([owner]);
    annotated(pod, "movable", true)
}

/// The pod runs on the node's cards from this one on.
fn run(engine: &Engine, mut pod: Value, node: &str, first: u64) {
    let count =
        pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"].as_u64().unwrap_or(0);
    let record: String =
        (first..first + count).map(|card| format!("{node}-gpu{card},NVIDIA,24576,100:")).collect();
    pod["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] = json!(record + ";");
    (pod["spec"]["nodeName"], pod["status"]["phase"]) = (json!(node), json!("Running"));
    let pod: Pod = serde_json::from_value(pod).unwrap();
    let bound = Codecs::default().bound(&pod, Default::default()).unwrap().bound;
    engine.set_bound(bound, membership(&pod).unwrap(), || {
        Codecs::default().request(&pod, &Default::default()).ok()
    });
}

fn plan(engine: &Engine, action: Action, pod: Value) -> Option<RoomPlan> {
    let pod: Pod = serde_json::from_value(pod).unwrap();
    let (reference, request) =
        (pod.reference(), Codecs::default().request(&pod, &Default::default()).unwrap());
    engine.set_pending(PodUpdate {
        is_confirmed: true,
        ..PodUpdate::scheduled(&reference, &request)
    });
    let view = engine.view();
    let job = view.job_of(view.pods.get(&reference.uid)?, Default::default())?;
    match view.plan_room(&job, action, Limits::NONE)? {
        RoomOutcome::Planned(plan) => Some(*plan),
        RoomOutcome::Free => panic!("it fits as it is"),
        RoomOutcome::TooManyMoves(_) => None,
    }
}

fn victims(plan: Option<RoomPlan>) -> String {
    let names = plan.iter().flat_map(|plan| &plan.victims).map(|victim| &*victim.pod.name);
    Vec::from_iter(names.collect::<BTreeSet<_>>()).join(" ")
}

#[test]
fn a_preemption_for_a_pod_that_was_deleted_meanwhile_is_not_committed() {
    let engine = &cluster(Machine::PCIE, "a1");
    run(engine, pod("ant", 8, 0), "a1", 0);
    let statement = plan(engine, Action::Preempt, pod("vip", 1, 9)).unwrap().statement;
    assert_eq!(engine.commit(statement.clone()), Ok(()));
    engine.remove_pod(&"uid-vip".into(), Departure::Ended);
    assert_eq!(engine.commit(statement), Err(ScheduleError::Conflict));
    assert_eq!(engine.view().ledger.all_nominations().count(), 0);
}

#[test]
fn room_is_not_coming_while_the_cpu_does_for_only_one_of_two_members() {
    let engine = &cluster(Machine::PCIE, "a1");
    let with_cpu = |mut pod: Value, cpu: u32| {
        pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": cpu});
        pod
    };
    run(engine, pod("ant", 8, 0), "a1", 0);
    run(engine, with_cpu(pod("batch", 0, 0), 30), "a1", 0);
    let member = with_cpu(in_gang(pod("vip", 4, 9), "vips", 2), 40);
    engine.commit(plan(engine, Action::Preempt, member).unwrap().statement).unwrap();
    let is_coming_without = |uid: &str| {
        engine.remove_pod(&uid.into(), Departure::Ended);
        let view = engine.view();
        view.is_room_coming(
            &view.job_of(view.pods.get("uid-vip").unwrap(), Default::default()).unwrap(),
        )
    };
    assert_eq!(["uid-ant", "uid-batch"].map(is_coming_without), [false, true]);
}

#[test]
fn a_gangs_room_must_cover_all_its_members_and_is_unused_once_none_is_pending() {
    let engine = &cluster(Machine::PCIE, "a1 a2");
    ["a1", "a2"].into_iter().for_each(|node| run(engine, pod(node, 8, 0), node, 0));
    let member = |name: &str| in_gang(pod(name, 8, 9), "vips", 2);
    engine.commit(plan(engine, Action::Preempt, member("vip")).unwrap().statement).unwrap();
    ["uid-a1", "uid-a2"].into_iter().for_each(|uid| engine.mark_leaving(&uid.into()));
    let is_coming = || {
        let view = engine.view();
        view.is_room_coming(
            &view.job_of(view.pods.get("uid-vip").unwrap(), Default::default()).unwrap(),
        )
    };
    assert!(is_coming());
    engine.release_if_unchanged(engine.view().ledger.all_nominations().next().unwrap().1);
    assert!(!is_coming());
    assert_eq!(engine.view().unused_nominations().len(), 0);

    engine.remove_pod(&"uid-a1".into(), Departure::Ended);
    run(engine, member("vip"), "a1", 0);
    assert_eq!(engine.view().unused_nominations().len(), 1);
}

#[test]
fn a_victim_gang_goes_whole_and_costs_as_a_whole_after_its_spare_members() {
    for (minimum, lone_priority, expected) in
        [(3, 0, "lone"), (3, 1, "red-0 red-1 red-2"), (2, 1, "red-1")]
    {
        let engine = &cluster(Machine::PCIE, "a0 a1 a2 b0");
        for rank in 0..3 {
            run(
                engine,
                in_gang(pod(&format!("red-{rank}"), 8, 0), "red", minimum),
                &format!("a{rank}"),
                0,
            );
        }
        run(engine, pod("lone", 8, lone_priority), "b0", 0);
        assert_eq!(victims(plan(engine, Action::Preempt, pod("vip", 1, 9))), expected);
    }
}

#[test]
fn a_gang_that_must_go_spares_the_single_pods_that_went_before_it() {
    let engine = &cluster(Machine::PCIE, "a0 a1 a2 b0 b1");
    for rank in 0..3 {
        run(engine, in_gang(pod(&format!("red-{rank}"), 8, 0), "red", 3), &format!("a{rank}"), 0);
    }
    ["b0", "b1"].into_iter().for_each(|node| run(engine, pod(node, 8, 0), node, 0));
    assert_eq!(
        victims(plan(engine, Action::Preempt, in_gang(pod("vip", 8, 9), "vip", 3))),
        "red-0 red-1 red-2"
    );
}

#[test]
fn a_gang_preempts_within_its_level_and_its_runs() {
    let engine = &cluster(Machine::PCIE, "a0 a1 b0 b1 c0 c1 d0");
    for (node, priority) in
        [("a0", 0), ("a1", 5), ("b0", 1), ("b1", 2), ("c0", 3), ("c1", 3), ("d0", 0)]
    {
        run(engine, pod(node, 8, priority), node, 0);
    }
    let evicts = |name: &str, size, key, value| {
        victims(plan(
            engine,
            Action::Preempt,
            annotated(in_gang(pod(name, 8, 9), name, size), key, value),
        ))
    };
    assert_eq!(evicts("anywhere", 2, "rank", "0"), "a0 d0");
    assert_eq!(evicts("in-a-rack", 2, "required-level", "leaf"), "b0 b1");
    assert_eq!(evicts("too-wide", 3, "required-level", "leaf"), "");
    assert_eq!(evicts("in-pairs", 4, "group-cards", "16"), "b0 b1 c0 c1");
}

#[test]
fn unlike_members_each_get_what_they_need_where_they_may_go() {
    let engine = &cluster(Machine::PCIE, "a0 b0 c0 d0");
    for (node, card) in
        ["a0", "b0", "c0", "d0"].into_iter().flat_map(|it| (0..8).map(move |card| (it, card)))
    {
        run(engine, pod(&format!("{node}-{card}"), 1, i32::from(node == "d0")), node, card);
    }
    let gang = |name: &str, members: &[(usize, &str)]| {
        let member = |(rank, &(cards, leaf)): (usize, &(usize, &str))| {
            let mut member = in_gang(pod(&format!("{name}-{rank}"), cards, 9), name, members.len());
            if !leaf.is_empty() {
                member["spec"]["nodeSelector"] = json!({"network.topology.nvidia.com/leaf": leaf});
            }
            plan(engine, Action::Preempt, member)
        };
        let plan = members.iter().enumerate().map(member).fold(None, |_, last| last).unwrap();
        (plan.nodes.join(" "), plan.victims.len())
    };
    assert_eq!(gang("sizes", &[(8, ""), (8, ""), (3, "")]), ("a0 b0 c0".into(), 19));
    assert_eq!(gang("tied", &[(8, "d"), (8, "b")]), ("b0 d0".into(), 16));
}

#[test]
fn a_pod_that_outstays_its_grace_period_is_no_longer_waited_for() {
    for (ends_by, expected) in [("1970-01-01T00:15:00Z", ""), ("1969-12-31T23:00:00Z", "low")] {
        let (engine, mut ending) = (&cluster(Machine::PCIE, "a0 a1"), pod("ending", 8, 0));
        ending["metadata"]["deletionTimestamp"] = json!(ends_by);
        run(engine, ending, "a0", 0);
        run(engine, pod("low", 8, 0), "a1", 0);
        assert_eq!(
            victims(Some(plan(engine, Action::Preempt, pod("vip", 8, 9)).unwrap())),
            expected
        );
    }
}

#[test]
fn a_move_takes_the_fewest_cards_and_only_to_a_place_as_good_on_links() {
    let engine = &cluster(Machine { nvlinks: |_, _| 12, ..Machine::PCIE }, "a1 a2");
    add_node(engine, Machine::PCIE, "b1");
    run(engine, movable(pod("pair", 2, 0)), "a1", 0);
    for card in 0..7 {
        run(engine, movable(pod(&format!("single-{card}"), 1, 0)), "a2", card);
    }
    run(engine, pod("fixed", 1, 0), "b1", 0);
    // The pair would lose its NVLink on b1, and a2 has only one card left for it.
    let plan = plan(engine, Action::Move, pod("large", 8, 0)).unwrap();
    assert_eq!((plan.nodes, plan.victims.len()), (vec!["a2".into()], 7));

    engine.remove_pod(&"uid-single-0".into(), Departure::Ended);
    assert_eq!(victims(self::plan(engine, Action::Move, pod("large", 8, 0))), "pair");
}

#[test]
fn more_cards_are_moved_only_once_no_pod_has_ended_for_an_hour() {
    let engine = &cluster(Machine::PCIE, "a1 a2 a3");
    run(engine, movable(pod("four", 4, 0)), "a1", 0);
    (0..6).for_each(|card| run(engine, movable(pod(&format!("s{card}"), 1, 0)), "a2", card));
    run(engine, pod("fixed", 7, 0), "a3", 0);
    engine.remove_pod(&"uid-s5".into(), Departure::Ended);
    for (minutes, expected) in [(59, ""), (60, "s0 s1 s2 s3 s4")] {
        engine.tick(Time::from_mins(minutes));
        assert_eq!(victims(plan(engine, Action::Move, pod("large", 8, 0))), expected);
    }
}

#[test]
fn a_moved_pod_is_not_moved_back_within_the_hour() {
    let engine = &cluster(Machine::PCIE, "a1 a2");
    run(engine, movable(pod("ant", 1, 0)), "a1", 0);
    run(engine, pod("fixed", 1, 0), "a2", 0);
    engine.commit(plan(engine, Action::Move, pod("first", 8, 0)).unwrap().statement).unwrap();
    let again: Pod = serde_json::from_value(movable(pod("again", 1, 0))).unwrap();
    engine
        .assume(
            &again.reference(),
            &Codecs::default().request(&again, &Default::default()).unwrap(),
            "a2",
            Trials::Ignored,
        )
        .unwrap();
    run(engine, movable(pod("again", 1, 0)), "a2", 1);
    for gone in ["uid-ant", "uid-first", "uid-fixed"] {
        engine.remove_pod(&gone.into(), Departure::Ended);
    }
    run(engine, pod("other", 1, 0), "a1", 7);
    for (minutes, expected) in [(59, ""), (61, "again")] {
        engine.tick(Time::from_mins(minutes));
        assert_eq!(victims(plan(engine, Action::Move, pod("second", 8, 0))), expected);
    }
}

#[test]
fn a_replacements_place_is_unused_only_while_its_controller_has_no_pod_ending_or_pending() {
    let engine = &cluster(Machine::PCIE, "a1 a2");
    run(engine, movable(pod("ant", 1, 0)), "a1", 0);
    run(engine, pod("fixed", 1, 0), "a2", 0);
    engine.commit(plan(engine, Action::Move, pod("large", 8, 0)).unwrap().statement).unwrap();
    let unused = || engine.view().unused_nominations().len();
    engine.mark_leaving(&"uid-ant".into());
    assert_eq!(unused(), 0);

    engine.remove_pod(&"uid-ant".into(), Departure::Ended);
    run(engine, movable(pod("sibling", 1, 0)), "a2", 7);
    assert_eq!(unused(), 1);

    let again: Pod = serde_json::from_value(movable(pod("again", 1, 0))).unwrap();
    let request = Codecs::default().request(&again, &Default::default()).unwrap();
    engine.set_pending(PodUpdate::scheduled(&again.reference(), &request));
    assert_eq!(unused(), 0);
}

#[test]
fn a_place_is_kept_for_a_controller_that_may_be_slow_to_replace_a_moved_pod() {
    for (kind, unused) in [("ReplicaSet", 1), ("StatefulSet", 0), ("Job", 0)] {
        let engine = &cluster(Machine::PCIE, "a1 a2");
        let mut ant = movable(pod("ant", 1, 0));
        ant["metadata"]["ownerReferences"][0]["kind"] = json!(kind);
        run(engine, ant, "a1", 0);
        run(engine, pod("fixed", 1, 0), "a2", 0);
        engine.commit(plan(engine, Action::Move, pod("large", 8, 0)).unwrap().statement).unwrap();
        engine.remove_pod(&"uid-ant".into(), Departure::Ended);
        assert_eq!(engine.view().unused_nominations().len(), unused, "{kind}");
    }
}

#[test]
fn reservations_take_the_emptiest_nodes_up_to_their_share_and_none_for_a_hopeless_job() {
    let engine = &cluster(Machine::PCIE, "a1 a2 a3 a4");
    for (node, cards) in [("a1", 7), ("a2", 2), ("a3", 5), ("a4", 3)] {
        run(engine, pod(node, cards, 99), node, 0);
    }
    let reserve = |pod| {
        let RoomPlan { nodes, statement, .. } = plan(engine, Action::Reserve, pod)?;
        engine.commit(statement).ok().map(|()| nodes.join(" "))
    };
    assert_eq!(reserve(pod("hopeless", 9, 9)), None);
    assert_eq!(reserve(in_gang(pod("too-many", 8, 9), "too-many", 5)), None);
    assert_eq!(reserve(pod("first", 8, 9)).unwrap(), "a2");
    assert_eq!(reserve(in_gang(pod("second", 8, 8), "second", 2)).unwrap(), "a4");
    assert_eq!(reserve(pod("third", 8, 7)), None);
    engine.set_policies(Policies::parse("makeRoom: {maxReservedPercent: 75}").unwrap());
    assert_eq!(reserve(pod("third", 8, 7)).unwrap(), "a3");
}

#[test]
fn preemption_for_one_pod_agrees_with_brute_force() {
    let mut dice = fastrand::Rng::with_seed(3);
    for _ in 0..30 {
        let (engine, wanted, mut best) =
            (&cluster(Machine::PCIE, "a0 a1 a2"), dice.usize(2..=8), None);
        for node in ["a0", "a1", "a2"] {
            let (mut used, mut pods) = (0, Vec::new());
            while used < 7 {
                let (cards, priority) = (dice.usize(1..=3).min(8 - used), dice.i32(0..4));
                run(
                    engine,
                    pod(&format!("{priority}{cards}-{node}-{used}"), cards, priority),
                    node,
                    used as u64,
                );
                (used, _) = (used + cards, pods.push((priority, cards)));
            }
            let costs = (1..1 << pods.len()).map(|bits| {
                let set =
                    pods.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1).map(|it| *it.1);
                cost(&set.collect::<Vec<_>>())
            });
            let enough =
                costs.filter(|&(priority, _, cards)| priority < 3 && 8 - used + cards >= wanted);
            best = enough.chain(best).min();
        }
        let victims = victims(plan(engine, Action::Preempt, pod("vip", wanted, 3)));
        let digits = |name: &str| (name[..1].parse().unwrap(), name[1..2].parse().unwrap());
        let found: Vec<_> = victims.split_whitespace().map(digits).collect();
        assert_eq!((!found.is_empty()).then(|| cost(&found)), best, "{victims} for {wanted} cards");
    }
}

/// The highest priority, the number of pods, and their cards.
fn cost(pods: &[(i32, usize)]) -> (i32, usize, usize) {
    (pods.iter().map(|it| it.0).max().unwrap(), pods.len(), pods.iter().map(|it| it.1).sum())
}
