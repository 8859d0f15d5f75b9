//! Runs the real watches, ledger and hand-over in virtual time, under random calls, deletions,
//! faults, network failures and crashes, and checks the invariants against the store itself.

mod flaky;
mod kubelet;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::api::Api;
use super::{Cluster, Options};
use crate::engine::Rank;
use crate::objects::{Object, Pod};
use crate::sim;
use flaky::{Flaky, World};
use kubelet::Kubelet;

const NODES: [&str; 2] = ["oak", "elm"];
const MEMORY: u32 = 1000;
const RECORD: &str = "hami.io/vgpu-devices-allocated";

#[test]
fn random_interleavings_keep_the_invariants() {
    let seeds = std::env::var("MODEL_SEEDS").map_or(40, |count| count.parse().unwrap());
    let (mut bound, mut late) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let (pods, requests) = runtime.unwrap().block_on(run(seed));
        (bound, late) = (bound + pods, late + requests);
    }
    println!("{bound} pods bound, {late} late requests");
    assert!(
        bound > 10 * seeds as usize && late > 10 * seeds as usize,
        "too little happened to prove anything"
    );
}

async fn run(seed: u64) -> (usize, usize) {
    let world = World::new(seed);
    let kubelets = NODES.map(|node| Kubelet::new(&world, node));
    let mut served = HashSet::new();
    tokio::select! {
        () = audit_and_serve(&world, &kubelets, &mut served) => unreachable!("the store's watch never ends"),
        () = storm_then_calm(&world, &kubelets) => {}
    }
    (served.len(), world.late_requests.load(Relaxed))
}

async fn storm_then_calm(world: &Arc<World>, kubelets: &[Arc<Kubelet>]) {
    let mut process = Process::start(world);
    for step in 0..900 {
        world.pause(500).await;
        let pods = world.truth.pods();
        let (bound, unbound): (Vec<Pod>, Vec<Pod>) =
            pods.iter().cloned().partition(|pod| pod.node().is_some());
        match world.roll(100) {
            99 if world.roll(3) == 0 => world.pick(kubelets).unwrap().restart_plugin(),
            98 if world.roll(3) == 0 => world.pick(kubelets).unwrap().lose_card(),
            0 => {
                process.kill();
                sleep(Duration::from_secs(1)).await;
                process = Process::start(world);
            }
            1..3 => flip_fault(world),
            3..5 => {
                world.pick(&unbound).iter().for_each(|pod| world.truth.delete_pod(&pod.reference()))
            }
            5..13 => {
                world.pick(&bound).iter().for_each(|pod| world.truth.delete_pod(&pod.reference()))
            }
            13..16 => {
                drop(world.pick(&pods).map(|pod| world.truth.edit_pod(&pod.reference(), |_| ())))
            }
            16..40 if unbound.len() < 6 => create_pod(world, step),
            _ => world.pick(&unbound).iter().for_each(|pod| process.schedule(world, pod)),
        }
    }

    world.stormy.store(false, Relaxed);
    sleep(Duration::from_secs(150)).await;
    let promised = promised(world.truth.pods().iter());
    assert_eq!(process.ledger(), promised, "the ledger differs from the store");
    let restarted = Process::start(world);
    process.kill();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(restarted.ledger(), promised, "a restart changed the ledger");

    world.truth.pods().iter().for_each(|pod| world.truth.delete_pod(&pod.reference()));
    sleep(Duration::from_secs(15)).await;
    assert_eq!(restarted.ledger(), BTreeMap::new(), "cards leaked");
    assert_eq!(NODES.map(|node| world.truth.lock(node)), [None, None], "a lock leaked");
}

struct Process {
    api: Arc<Flaky>,
    cluster: Arc<Cluster>,
}

impl Process {
    fn start(world: &Arc<World>) -> Self {
        let api = Arc::new(Flaky { world: world.clone(), dead: false.into() });
        let cluster = Cluster::new(api.clone(), Options::default());
        cluster.start();
        Self { api, cluster }
    }

    fn kill(&self) {
        self.api.dead.store(true, Relaxed);
        self.cluster.stopped.cancel();
    }

    /// A scheduler that may skip a step, ignore our advice, give up, or bind one pod twice at once.
    fn schedule(&self, world: &World, pod: &Pod) {
        let (engine, request, pod) =
            (&self.cluster.engine, self.cluster.request(pod).unwrap(), pod.reference());
        let mut node = world.pick(&NODES).unwrap();
        if world.roll(4) > 0 {
            let _ = engine.filter(&pod, &request, &NODES);
        }
        if world.roll(3) > 0
            && let Ok(ranks) = engine.prioritize(&pod, &request, &NODES)
            && let Some(winner) =
                ranks.iter().position(|rank| *rank == Rank::Winner).filter(|_| world.roll(4) > 0)
        {
            node = NODES[winner];
        }
        if world.roll(8) > 0 {
            let cluster = self.cluster.clone();
            tokio::spawn(async move { cluster.bind(pod, node.into()).await });
        }
    }

    /// What the ledger has promised of each card in use.
    fn ledger(&self) -> BTreeMap<String, [u32; 3]> {
        let mut used = BTreeMap::new();
        self.cluster.engine.ledger.for_each_node(|_, state| {
            for (card, load) in state.inventory().unwrap().cards().iter().zip(&state.usage.cards) {
                if !load.is_idle() {
                    used.insert(
                        card.id.to_string(),
                        [load.used.memory, load.used.cores, load.used.slots],
                    );
                }
            }
        });
        used
    }
}

fn create_pod(world: &World, step: usize) {
    let (cards, memory, cores) =
        world.pick(&[(1, 600, 10), (1, 400, 60), (1, 0, 100), (2, 500, 0), (1, 300, 30)]).unwrap();
    // Names come back with new UIDs, as a StatefulSet's do.
    let mut manifest = sim::pod(&format!("pod-{}", world.roll(24)), cards, memory, cores);
    manifest["metadata"]["uid"] = step.to_string().into();
    world.truth.create_pod(serde_json::from_value(manifest).unwrap());
}

fn flip_fault(world: &World) {
    let level = world.pick(&["SeparateDPU", "SubHealthFault", "NotHandleFault"]);
    let nic = json!({"AffectedNPU": [world.roll(2)], "FaultList": [{"FaultCode": "1", "FaultLevel": level}]});
    let report = json!({"DPUInfo": {"DPUList": [nic, {}]}}).to_string();
    let metadata = json!({"namespace": "kube-system", "name": format!("dpuinfo-{}", world.pick(&NODES).unwrap())});
    world
        .truth
        .apply(json!({"kind": "ConfigMap", "metadata": metadata, "data": {"DpuInfoCfg": report}}))
        .unwrap();
}

/// Memory, cores and slots by card, read from the records with no help from the code under test.
fn promised<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeMap<String, [u32; 3]> {
    let mut cards = BTreeMap::<String, [u32; 3]>::new();
    let active = pods.filter(|pod| pod.node().is_some() && !pod.has_finished());
    for record in active.map(|pod| pod.annotation(RECORD).unwrap()) {
        for card in record.split([':', ';']).filter(|card| !card.is_empty()) {
            let fields: Vec<&str> = card.split(',').collect();
            let [memory, cores, slots] = cards.entry(fields[0].into()).or_default();
            *memory += fields[2].parse::<u32>().unwrap();
            *cores += fields[3].parse::<u32>().unwrap();
            *slots += 1;
        }
    }
    cards
}

/// Checks every state that the store passes through, and sends each bound pod to its kubelet.
async fn audit_and_serve(world: &World, kubelets: &[Arc<Kubelet>], served: &mut HashSet<Arc<str>>) {
    let mut events = world.truth.watch_pods();
    let mut pods = BTreeMap::new();
    let mut admissions = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(admission) = admissions.join_next() => admission.unwrap(),
            Some(event) = events.next() => match event {
                Event::Apply(pod) => {
                    if let Some(kubelet) = kubelets.iter().find(|it| pod.node() == Some(it.node))
                        && served.insert(pod.reference().uid)
                    {
                        admissions.spawn(kubelet.clone().admit(pod.clone()));
                    }
                    pods.insert(pod.reference().uid, pod);
                    for (card, [memory, cores, slots]) in promised(pods.values()) {
                        assert!(memory <= MEMORY && cores <= 100 && slots <= 10, "{card} is over-promised");
                    }
                }
                Event::Delete(pod) => drop(pods.remove(&pod.reference().uid)),
                _ => {}
            }
        }
    }
}
