//! Feeds events straight to the engine, in orders that a real cluster produces only by chance.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Engine, NormalizedScore, PodUpdate, Requeuer, Statement};
use crate::device::{Codecs, NodeData};
use crate::k8s::objects::Pod;
use crate::ledger::{Departure, ScheduleError, Time, Trials};
use crate::model::{PodRef, Request};
use crate::sim::{self, Machine};

const NODES: [&str; 2] = ["oak", "elm"];

/// Two nodes of one card each.
fn engine() -> Engine {
    engine_of(1)
}

fn engine_of(cards: usize) -> Engine {
    let engine = Engine::default();
    for name in NODES {
        let node = serde_json::from_value(Machine { cards, ..Machine::PCIE }.node(name)).unwrap();
        let data = NodeData { node: &node, device_info: None };
        let reading = Codecs::default().node(data, &Default::default(), &Default::default());
        engine.set_node(&name.into(), reading.node, reading.links, None);
    }
    engine.set_ready(true);
    engine
}

fn manifest(name: &str) -> Value {
    let mut pod = sim::pod(name, 1, 0, 100);
    if name.starts_with("red") {
        pod["metadata"]["annotations"] =
            json!({"toposched.io/gang": "red", "toposched.io/gang-size": "2"});
    }
    pod
}

/// A pod that the watch shows as pending. Those named `red…` are a gang of two.
fn pending(engine: &Engine, name: &str) -> (PodRef, Request) {
    watched(engine, manifest(name))
}

fn watched(engine: &Engine, pod: Value) -> (PodRef, Request) {
    let pod: Pod = serde_json::from_value(pod).unwrap();
    let (reference, request) =
        (pod.reference(), Codecs::default().request(&pod, &Default::default()).unwrap());
    engine.set_pending(PodUpdate {
        is_confirmed: true,
        ..PodUpdate::scheduled(&reference, &request)
    });
    (reference, request)
}

fn running(engine: &Engine, name: &str, node: &str) -> PodRef {
    let mut pod = manifest(name);
    pod["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] =
        json!(format!("{node}-gpu0,NVIDIA,24576,100:;"));
    (pod["spec"]["nodeName"], pod["status"]["phase"]) = (json!(node), json!("Running"));
    let pod: Pod = serde_json::from_value(pod).unwrap();
    let bound = Codecs::default().bound(&pod, Default::default()).unwrap().bound;
    engine.set_bound(bound, crate::workload::membership(&pod).unwrap(), || None);
    pod.reference()
}

fn due(requeuer: &mut Requeuer, engine: &Engine) -> Vec<Arc<str>> {
    requeuer.due(engine, 64, |_| false).into_iter().map(|(pod, _)| pod.name).collect()
}

#[test]
fn a_pod_stays_due_until_its_retry_is_sent_and_a_later_refusal_outlives_that() {
    let (engine, requeuer) = (&engine(), &mut Requeuer::default());
    let (ant, (bee, request)) = (running(engine, "ant", "oak"), pending(engine, "bee"));
    engine.filter(&bee, &request, &["oak"]).unwrap();
    assert!(due(requeuer, engine).is_empty());
    engine.remove_pod(&ant.uid, Departure::Ended);
    let [(_, attempt)] = requeuer.due(engine, 64, |_| false)[..] else { panic!("bee is not due") };
    assert_eq!(due(requeuer, engine), ["bee".into()]);

    // The scheduler retries and is refused again before the patch is answered.
    let cat = running(engine, "cat", "oak");
    engine.filter(&bee, &request, &["oak"]).unwrap();
    engine.requeued(&bee.uid, attempt);
    engine.remove_pod(&cat.uid, Departure::Ended);
    assert_eq!(due(requeuer, engine), ["bee".into()]);
}

#[test]
fn a_retry_keeps_the_pods_place_in_line_and_the_nodes_of_its_earlier_attempts() {
    let (engine, requeuer) = (&engine(), &mut Requeuer::default());
    let (ant, _) = (running(engine, "ant", "oak"), running(engine, "other", "elm"));
    let [old, young] = ["old", "young"].map(|name| pending(engine, name));
    for (second, (pod, request), node) in [(1, &old, "oak"), (2, &young, "oak"), (3, &old, "elm")] {
        engine.tick(Time::from_secs(second));
        engine.filter(pod, request, &[node]).unwrap();
    }
    engine.remove_pod(&ant.uid, Departure::Ended);
    assert_eq!(due(requeuer, engine), ["old".into(), "young".into()]);
}

#[test]
fn a_denied_member_keeps_its_cards_through_discarded_trials_but_not_for_ever() {
    let engine = &engine();
    let [(pod, request), _, (rival, wants)] =
        ["red-0", "red-1", "rival"].map(|name| pending(engine, name));
    engine.start_trial(&pod, &request, "oak").unwrap();
    engine.forget(&engine.assume(&pod, &request, "oak", Trials::Counted).unwrap());
    for (second, is_kept) in [(1, true), (2, true), (3, true), (4, true), (59, true), (61, false)] {
        engine.tick(Time::from_secs(second));
        engine.start_trial(&pod, &request, "oak").unwrap();
        engine.discard_trial(&pod.uid);
        engine.end_round();
        assert_eq!(engine.filter(&rival, &wants, &["oak"]).unwrap()[0].is_some(), is_kept);
    }
}

#[test]
fn a_late_call_for_a_member_of_a_bound_gang_plans_nothing() {
    let engine = &engine();
    let (pod, request) = pending(engine, "red-0");
    running(engine, "red-0", "oak");
    running(engine, "red-1", "elm");
    assert_eq!(
        engine.filter(&pod, &request, &NODES),
        Err(ScheduleError::AlreadyBound("oak".into()))
    );
    engine.prioritize_trials(&pod, &request, &NODES).unwrap();
    assert!(engine.view().ledger.gang_plan("default/red").is_none());
}

#[test]
fn a_plan_whose_room_was_taken_meanwhile_commits_none_of_its_holds() {
    let engine = &engine();
    let ((pod, request), (ant, own)) = (pending(engine, "red-0"), pending(engine, "ant"));
    let mut statement = Statement::from(engine.view());
    let cycle = statement.cycle(&pod, &request).unwrap();
    assert!(statement.pre_filter(&pod.uid, &cycle, &NODES).planned.is_some());
    let holds = || engine.view().ledger.nodes().map(|info| info.holds.len()).sum::<usize>();
    assert_eq!(holds(), 0, "a statement reached the engine before its commit");

    let assumed = engine.assume(&ant, &own, "elm", Trials::Ignored).unwrap();
    assert_eq!((engine.commit(statement.clone()), holds()), (Err(ScheduleError::Conflict), 1));
    engine.forget(&assumed);
    assert_eq!((engine.commit(statement), holds()), (Ok(()), 2));
}

/// A member of a gang that declares `size` pods, each of which takes a quarter of a card.
fn quarter(engine: &Engine, name: &str, size: &str, cpu: u32) -> (PodRef, Request) {
    let mut pod = sim::pod(name, 1, 1000, 25);
    pod["metadata"]["annotations"] =
        json!({"toposched.io/gang": "red", "toposched.io/gang-size": size});
    pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": cpu});
    watched(engine, pod)
}

#[test]
fn places_for_pods_that_never_come_lapse_although_a_member_keeps_being_replaced() {
    let engine = &engine();
    let start = |name: &str| {
        let (pod, request) = quarter(engine, name, "8", 0);
        engine.filter(&pod, &request, &NODES).unwrap();
        let best = engine
            .prioritize(&pod, &request, &NODES)
            .unwrap()
            .iter()
            .position(|it| *it == NormalizedScore::Winner);
        engine.assume(&pod, &request, NODES[best.unwrap()], Trials::Ignored).unwrap();
        pod
    };
    let (_, mut restarting) = (start("steady"), start("first"));
    let places = [25, 50, 75, 100].map(|second| {
        engine.tick(Time::from_secs(second));
        engine.remove_pod(&restarting.uid, Departure::Ended);
        restarting = start(&format!("again-{second}"));
        engine.view().ledger.planned_ranks(&"default/red".into()).count()
    });
    assert_eq!(places, [6, 6, 0, 0]);
}

#[test]
fn an_old_verdict_is_asked_for_again_and_dropped_if_it_does_not_come() {
    let (engine, requeuer) = (&engine(), &mut Requeuer::default());
    let [ant, bee] = [("ant", 1), ("bee", 2)].map(|(name, cpu)| quarter(engine, name, "2", cpu));
    let passes = |(pod, request): &(PodRef, Request)| {
        engine.filter(pod, request, &NODES).unwrap().contains(&None)
    };
    let has_plan = || engine.view().ledger.gang_plan("default/red").is_some();
    assert!(!passes(&ant) && !has_plan());
    engine.tick(Time::from_secs(100));
    assert!(!passes(&bee) && has_plan());
    assert_eq!(due(requeuer, engine), ["ant".into()]);
    engine.tick(Time::from_secs(161));
    assert!(!passes(&bee) && !has_plan());
    assert!(passes(&ant) && passes(&bee));
}

#[test]
fn a_denied_member_keeps_its_cards_until_volcano_has_had_its_rounds_but_not_for_ever() {
    for (rounds, seconds, is_kept) in
        [(9, 50, true), (2, 200, true), (9, 70, false), (0, 301, false)]
    {
        let engine = &engine();
        let ((red, request), _) = (pending(engine, "red-0"), pending(engine, "red-1"));
        engine.start_trial(&red, &request, "oak").unwrap();
        engine.forget(&engine.assume(&red, &request, "oak", Trials::Counted).unwrap());
        (0..rounds).for_each(|_| engine.end_round());
        engine.tick(Time::from_secs(seconds));
        let (ant, request) = pending(engine, "ant");
        let is_refused = engine.filter(&ant, &request, &["oak"]).unwrap()[0].is_some();
        assert_eq!(is_refused, is_kept, "after {rounds} rounds and {seconds} s");
    }
}

#[test]
fn remembered_verdicts_equal_fresh_ones_whatever_the_pods_cpu() {
    let (engine, mut dice) = (&engine_of(8), fastrand::Rng::with_seed(1));
    let (mut pods, mut refusals) = (Vec::new(), 0);
    for number in 0..400 {
        let (cards, memory, cores) =
            dice.choice([(1, 5000, 0), (1, 9000, 30), (1, 13_000, 0), (2, 0, 100)]).unwrap();
        let mut manifest = sim::pod(&format!("pod-{number}"), cards, memory, cores);
        manifest["spec"]["containers"][0]["resources"]["requests"] =
            json!({"cpu": dice.u32(1..20)});
        let (pod, request) = watched(engine, manifest);
        let (ledger, cycle) = (engine.view().ledger, engine.view().cycle(&pod, &request).unwrap());
        let remembered =
            engine.fit_cache.evaluate(&ledger, &cycle, &NODES, |it| it.map_err(Clone::clone));
        for (node, remembered) in NODES.iter().zip(remembered) {
            let fresh = ledger.node(node).unwrap().place("", &cycle, Trials::Ignored);
            refusals += usize::from(fresh.is_err());
            assert_eq!(remembered, fresh.map(|it| (&it).into()), "pod {number} on {node}");
        }
        if dice.bool() {
            engine.prioritize(&pod, &request, &NODES).unwrap();
            pods.push(pod);
        } else if pods.len() > 25 {
            engine.remove_pod(&pods.remove(dice.usize(..25)).uid, Departure::Ended);
        }
    }
    assert!((20..700).contains(&refusals), "{refusals}");
}
