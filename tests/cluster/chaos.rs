//! Two replicas, each with a scheduler that wants every pod, under seeded trouble.
//! `CHAOS_PODS`, `CHAOS_FAULTS` and `CHAOS_SEED` set a longer round.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use strum::VariantArray;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::harness::kubelet::Kubelet;
use crate::harness::*;
use crate::make_room::{define_classes, movable, urgent};

const NAMES: [&str; 10] = ["ash", "bay", "box", "elm", "fig", "fir", "gum", "oak", "sal", "yew"];
/// About as many as the nodes can hold, so that the last cards are fought over.
const LIVE_PODS: usize = 80;
/// Most pods end so soon that a run might evict none. So the urgent pod of each number here needs
/// all of its node, where another pod stays until it is preempted or moved.
const PINNED: [(usize, &str); 5] =
    [(60, "ash"), (100, "elm"), (140, "bay"), (180, "fig"), (220, "box")];
const STAYS: &str = "example.com/stays";

#[derive(Clone, Copy, Debug, VariantArray)]
enum Fault {
    KillLeader,
    PauseLeader,
    StopLeader,
    RestartApiServer,
    DropReplies,
    DelayReplies,
    StallWatches,
    FlipReports,
    DeleteUnserved,
    RestartPlugin,
    KillCard,
}

pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tokio::test]
async fn no_card_is_over_promised_swapped_or_leaked() {
    let setup = Setup { proxied: true, ..Setup::args(&["--leader-elect"]) };
    let mut bed = testbed!(NAMES.map(|name| node(name, 4, 24_000)), setup);
    let (pods, faults) =
        (setting("CHAOS_PODS", 280), setting("CHAOS_FAULTS", Fault::VARIANTS.len()));
    let mut dice = Rng::with_seed(setting("CHAOS_SEED", 1) as u64);
    define_classes(&bed).await;
    for (at, (_, node)) in PINNED.into_iter().filter(|(number, _)| *number < pods).enumerate() {
        let resident = pod(node, slice(1000)).annotated(STAYS, "");
        // One that is urgent itself can only be moved.
        bed.place(if at % 2 == 0 { resident } else { urgent(movable(resident, node)) }, node).await;
    }
    let mut second = bed.start_replica(&[]).await;
    for url in [bed.extender.url.clone(), second.url.clone()] {
        let scheduler =
            bed.plane.start_scheduler(&url, |config| config["podMaxBackoffSeconds"] = json!(1));
        bed.programs.push(scheduler);
    }

    bed.set_policy("{preemption: true, makeRoom: {moveAfter: 0s, reserveAfter: 0s}}").await;
    let vary = |(number, small): (usize, Value)| {
        let node = PINNED.iter().find(|(pinned, _)| *pinned == number);
        let selector = node.map(|(_, node)| json!({"kubernetes.io/hostname": node}));
        let large = pod(name(&small), whole(4)).with("nodeSelector", json!(selector));
        match number % 40 {
            20 => urgent(large),
            0 | 10 | 30 => large,
            _ => movable(small, &format!("set-{number}")),
        }
    };
    let arrivals =
        mixed_pods("pod", pods, dice.u64(..)).into_iter().enumerate().map(vary).collect();
    let (created, api_is_up) = (Cell::new(0), Mutex::new(()));
    let losses = RefCell::new(Losses::new());
    let churn = churn(&bed.api, &bed.kubelet, arrivals, &created, &api_is_up, &losses, dice.fork());
    let trouble = async {
        let mut order = Fault::VARIANTS.to_vec();
        for number in 0..faults {
            if number % order.len() == 0 {
                dice.shuffle(&mut order);
            }
            eventually("more pods", async || created.get() >= (number + 1) * pods / (faults + 1))
                .await;
            eventually("a leader", async || bed.extender.grants().await || second.grants().await)
                .await;
            let leader = if second.grants().await { &mut second } else { &mut bed.extender };
            let (fault, a_while) =
                (order[number % order.len()], Duration::from_millis(dice.u64(500..2500)));
            println!("{number}: {fault:?} after {} pods", created.get());
            match fault {
                Fault::KillLeader => leader.respawn(),
                Fault::StopLeader => {
                    leader.process.signal("TERM");
                    assert_eq!(leader.process.exit_code().await, 0);
                    leader.respawn();
                }
                Fault::PauseLeader => {
                    leader.process.signal("STOP");
                    // Half the time, past the end of its Lease.
                    sleep(a_while + Duration::from_secs(if dice.bool() { 16 } else { 0 })).await;
                    leader.process.signal("CONT");
                }
                Fault::RestartApiServer => {
                    // A real device plugin fails a pod too if it cannot reach the API server.
                    let _down = api_is_up.lock().await;
                    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = NAMES.into());
                    eventually("the plugins to finish", async || bed.kubelet.is_idle()).await;
                    bed.plane.restart_api_server().await;
                    bed.kubelet.behaviour.send_replace(Default::default());
                }
                Fault::DeleteUnserved => delete_unserved(&bed.api, &bed.kubelet).await,
                Fault::RestartPlugin => {
                    let node = busiest(&bed.api).await;
                    *losses.borrow_mut().entry(node.into()).or_default() += 4;
                    outages::restart(&bed.api, &bed.kubelet, node).await;
                }
                Fault::KillCard => {
                    let (node, card) = (busiest(&bed.api).await, dice.usize(..4));
                    // A pod that is on its way may find that the kubelet has no slot left.
                    *losses.borrow_mut().entry(node.into()).or_default() += 1;
                    kill_card(&bed.api, node, card).await;
                }
                Fault::FlipReports => {
                    let (sick, card) = (dice.choice(NAMES).unwrap(), dice.u32(..4));
                    let reports = [
                        nic_fault("21000024", "SeparateDPU", &[card]),
                        node_fault("22000026"),
                        NO_FAULT.into(),
                    ];
                    for report in reports {
                        bed.api
                            .put_config_map(
                                "kube-system",
                                &format!("dpuinfo-{sick}"),
                                "DpuInfoCfg",
                                &report,
                            )
                            .await;
                        sleep(a_while / 3).await;
                    }
                }
                Fault::DropReplies | Fault::DelayReplies | Fault::StallWatches => {
                    bed.proxy.cause(|trouble| match fault {
                        Fault::DropReplies => trouble.replies_dropped = true,
                        Fault::DelayReplies => trouble.reply_delay = a_while,
                        _ => trouble.watches_stalled = true,
                    });
                    sleep(a_while).await;
                    let loses_events = matches!(fault, Fault::StallWatches);
                    bed.proxy.cause(|trouble| {
                        (trouble.replies_dropped, trouble.watches_stalled) = (false, false);
                        trouble.reply_delay = Duration::ZERO;
                        trouble.watch_generation += u32::from(loses_events);
                    });
                }
            }
        }
    };
    tokio::select! {
        _ = async { tokio::join!(churn, trouble) } => {}
        () = checker::keep_checking(&bed.api) => unreachable!("a watch never ends"),
    }

    for reason in ["Preempted", "Moved", "RoomReserved"] {
        let events = bed.api.list(&format!("/api/v1/events?fieldSelector=reason={reason}")).await;
        println!("{} {reason}", events.len());
        assert!(!events.is_empty(), "the run had no {reason}");
    }

    // Before any restart could hide a leak.
    bed.programs.clear();
    eventually("a leader", async || bed.extender.grants().await || second.grants().await).await;
    let leader = if second.grants().await { &second } else { &bed.extender };
    eventually("an empty ledger", async || leader.used().await.is_empty()).await;
    // A pod that was deleted just as it was moved gets no replacement, whose place then runs out.
    let is_for_replacement = |hold: &Value| text(&hold["name"]).ends_with("#replacement");
    let has_no_other = |node: &Value| list(&node["holds"]).iter().all(is_for_replacement);
    eventually("no other hold", async || leader.ledger().await.iter().all(has_no_other)).await;
    assert!(!second.process.log().contains("panicked"));
    second.process.signal("TERM");
    second.process.exit_code().await;
    bed.extender.process.signal("TERM");
    bed.extender.process.exit_code().await;
    bed.extender.respawn();
    eventually("the first to lead", async || bed.extender.grants().await).await;
    bed.finish().await;
}

/// By node: how many more pods its kubelet may reject.
type Losses = HashMap<String, usize>;

/// The node with the most pods.
async fn busiest(api: &Api) -> &'static str {
    let pods = api.list(PODS).await;
    let load = |node: &&str| pods.iter().filter(|pod| pod["spec"]["nodeName"] == *node).count();
    NAMES.into_iter().max_by_key(load).unwrap()
}

/// Holds the kubelets back until some pods wait for them, and deletes those.
async fn delete_unserved(api: &Api, kubelet: &Kubelet) {
    kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = NAMES.into());
    eventually("the plugins to finish", async || kubelet.is_idle()).await;
    let unserved = async || {
        let mut pods = api.list(&format!("{PODS}?fieldSelector=spec.nodeName!=")).await;
        pods.retain(|pod| annotation(pod, TO_ALLOCATE).is_some_and(|list| list.contains("NVIDIA")));
        pods
    };
    for _ in 0..50 {
        if !unserved().await.is_empty() {
            break;
        }
        sleep(Duration::from_millis(100)).await;
    }
    for pod in unserved().await.iter().take(3) {
        api.delete_all(&format!("{PODS}?fieldSelector=metadata.name={}", name(pod))).await;
    }
    // Time for a next pod to be bound, if the turn were not kept.
    sleep(Duration::from_secs(1)).await;
    kubelet.behaviour.send_replace(Default::default());
}

/// No pod is bound to the card from the moment that the kubelet's report counts until it is mended.
async fn kill_card(api: &Api, node: &'static str, card: usize) {
    let on_it = async || -> HashSet<String> {
        let pods = api.list(&format!("{PODS}?fieldSelector=spec.nodeName={node}")).await;
        let has_it = |pod: &&Value| {
            annotation(pod, ALLOCATED).is_some_and(|list| list.contains(&format!("{node}-{card},")))
        };
        pods.iter().filter(has_it).map(|pod| name(pod).into()).collect()
    };
    outages::withdraw_card(api, node).await;
    sleep(Duration::from_secs(2)).await;
    let earlier = on_it().await;
    for second in 0..8 {
        if second == 5 {
            outages::name_dead_card(api, node, card).await;
        }
        sleep(Duration::from_secs(1)).await;
        assert!(on_it().await.is_subset(&earlier), "a pod got the dead card {node}-{card}");
    }
    outages::forget_dead_cards(api, node).await;
}

/// Creates the pods, and deletes each some time after it has started, until all have come and gone.
/// As their controllers would, it replaces the pods that go in any other way.
async fn churn(
    api: &Api,
    kubelet: &Kubelet,
    arrivals: Vec<Value>,
    created: &Cell<usize>,
    api_is_up: &Mutex<()>,
    losses: &RefCell<Losses>,
    mut dice: Rng,
) {
    let (mut arrivals, mut idle_rounds) = (arrivals.into_iter(), 0);
    let replacements = PINNED.map(|(_, node)| movable(pod(node, slice(1000)), node));
    let mut owned = HashMap::from(replacements.map(|pod| (name(&pod).to_owned(), pod)));
    loop {
        sleep(Duration::from_secs(1)).await;
        let _up = api_is_up.lock().await;
        let mut live = api.list(PODS).await;
        let lost = owned.values().filter(|own| !live.iter().any(|pod| name(pod) == name(own)));
        live.extend(api.create_all(PODS, lost.cloned().collect::<Vec<_>>()).await);
        if live.is_empty() && arrivals.len() == 0 {
            return;
        }
        // After the list, so that no pod is deleted before its mounts are checked.
        checker::check_cards(api, &kubelet.mounts()).await;
        let rejected = live.iter().filter(|pod| pod["status"]["phase"] == "Failed");
        for pod in rejected.clone() {
            let mut losses = losses.borrow_mut();
            let left = losses.entry(text(&pod["spec"]["nodeName"]).into()).or_default();
            *left = left
                .checked_sub(1)
                .unwrap_or_else(|| panic!("lost {}: {}", name(pod), pod["status"]));
        }
        let running = (live.iter())
            .filter(|pod| pod["status"]["phase"] == "Running" && annotation(pod, STAYS).is_none());
        let leaving: Vec<_> = running.filter(|_| dice.u8(..4) > 0).chain(rejected).collect();
        idle_rounds = if leaving.is_empty() { idle_rounds + 1 } else { 0 };
        let statuses = live.iter().map(|pod| format!("{}: {}\n", name(pod), pod["status"]));
        assert!(idle_rounds < 120, "these pods are stuck:\n{}", String::from_iter(statuses));
        let delete = async |pod: &&Value| {
            api.delete_all(&format!("{PODS}?fieldSelector=metadata.name={}", name(pod))).await
        };
        futures::stream::iter(&leaving).for_each_concurrent(8, delete).await;
        leaving.iter().for_each(|pod| drop(owned.remove(name(pod))));
        let room = (LIVE_PODS + leaving.len()).saturating_sub(live.len());
        let next: Vec<Value> = arrivals.by_ref().take(room).collect();
        owned.extend(next.iter().map(|pod| (name(pod).into(), pod.clone())));
        created.set(created.get() + api.create_all(PODS, next).await.len());
    }
}
