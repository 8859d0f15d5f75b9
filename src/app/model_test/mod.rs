//! Runs the real watches, engine, binds and controllers in virtual time. A storm of random calls,
//! changes, network failures and crashes tests safety against the API server's own contents. Then
//! the cluster changes one thing at a time, and after each nothing that fits may still wait.

mod flaky;
mod kubelet;
mod scheduler;
mod users;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use rayon::prelude::*;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::App;
use crate::engine::{Action, ClusterState, Limits, RoomOutcome, Statement};
use crate::k8s::api::{Api, list};
use crate::k8s::objects::{Object, Pod};
use crate::ledger::Trials;
use crate::model::Refusal;
use crate::options::Options;
use crate::policy::Policies;
use crate::snapshot::Snapshot;
use crate::sync::QUOTAS;
use crate::tasks::Tasks;
use flaky::{Flaky, World};
use kubelet::Kubelet;
use scheduler::Scheduler;

const NODES: [&str; 2] = ["oak", "elm"];
/// In turn: a pod with no card frees a gang's CPU, a gang stalls while it is refused, and a node
/// fills before our watch shows it.
const RARE_SEEDS: [usize; 3] = [29, 200, 288];
const MEMORY: u32 = 1000;
const RECORD: &str = "hami.io/vgpu-devices-allocated";

static OPTIONS: LazyLock<Options> = LazyLock::new(|| Options {
    policies: Policies::parse("{preemption: true, makeRoom: {moveAfter: 0s, reserveAfter: 20s}}")
        .unwrap(),
    ..Options::default()
});

#[test]
fn random_interleavings_keep_the_invariants() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (first, count) = (setting("MODEL_FIRST_SEED", 0), setting("MODEL_SEEDS", 4));
    let seeds = BTreeSet::from_iter((first..first + count).chain(RARE_SEEDS));
    let run_seed = |seed: usize| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        // The thread's name shows in a panic.
        let thread = std::thread::Builder::new().name(format!("seed {seed}"));
        thread
            .spawn(move || runtime.unwrap().block_on(run(seed as u64)))
            .unwrap()
            .join()
            .map_err(|_| seed)
    };
    let add = |a: [usize; 5], b: [usize; 5]| std::array::from_fn(|at| a[at] + b[at]);
    // The engine has its own use for the global pool.
    let pool = rayon::ThreadPoolBuilder::new().build().unwrap();
    let runs: Vec<_> = pool.install(|| seeds.par_iter().copied().map(run_seed).collect());
    assert_eq!(Vec::from_iter(runs.iter().filter_map(|run| run.err())), [0; 0], "these seeds fail");
    let totals = runs.into_iter().flatten().fold([0; 5], add);
    let [bound, late, preempted, moved, reserved] = totals;
    println!(
        "{bound} pods bound, {late} late requests, {preempted} preempted, {moved} moved, {reserved} reservations"
    );
    assert!(
        bound.min(late) > 10 * count && preempted.min(reserved) > count && moved > 0,
        "too little happened to prove anything"
    );
}

async fn run(seed: u64) -> [usize; 5] {
    let world = World::new(seed);
    let kubelets = NODES.map(|node| Kubelet::new(&world, node));
    let mut served = HashSet::new();
    tokio::select! {
        biased;
        () = audit_and_serve(&world, &kubelets, &mut served) => unreachable!("the store's watch never ends"),
        () = storm_then_calm(&world, &kubelets) => {}
    }
    let count = |reason| world.events.lock().iter().filter(|event| event.0 == reason).count();
    [
        served.len(),
        world.late_requests.load(Relaxed),
        count("Preempted"),
        count("Moved"),
        count("RoomReserved"),
    ]
}

async fn storm_then_calm(world: &Arc<World>, kubelets: &[Arc<Kubelet>]) {
    users::set_quota(world);
    let (mut process, mut scheduler) = (Process::start(world), Scheduler::default());
    for step in 0..600 {
        process.tasks.supervise(world.pause(500)).await.unwrap();
        let unbound: Vec<Pod> =
            world.truth.pods().into_iter().filter(|pod| pod.node().is_none()).collect();
        match world.roll(100) {
            99 if world.roll(3) == 0 => world.pick(kubelets).unwrap().restart_plugin(),
            98 if world.roll(3) == 0 => world.pick(kubelets).unwrap().lose_card(),
            0 => {
                drop(process);
                sleep(Duration::from_secs(1)).await;
                process = Process::start(world);
            }
            1..45 => users::act(world, step),
            _ => world
                .pick(&unbound)
                .iter()
                .for_each(|pod| scheduler.schedule(world, &process.app, pod, true)),
        }
    }

    world.stormy.store(false, Relaxed);
    for step in 600..616 {
        // Longer than a gang's plan lasts, and after the storm also than an unused nomination does.
        let (patience, mut quiet) = (if step == 600 { 135 } else { 65 }, 0);
        let earlier_events = world.events.lock().len();
        for second in 0.. {
            assert!(second < 3000, "pods are retried for ever");
            process.tasks.supervise(sleep(Duration::from_secs(1))).await.unwrap();
            quiet = if scheduler.run(world, &process.app) { 0 } else { quiet + 1 };
            // When a gang's plan runs out, the jobs that it kept out are planned again within 10 s.
            if process.app.engine.view().ledger.has_hard_plans_besides("") {
                quiet = quiet.min(patience - 12);
            }
            if quiet == patience {
                break;
            }
        }
        compare_with_fresh_engine(world, &process).await;
        if step > 600 {
            check_that_evictions_helped(world, earlier_events);
        }
        if world.roll(8) == 0 { users::set_quota(world) } else { users::act(world, step) }
    }

    world.truth.pods().iter().for_each(|pod| world.truth.delete_pod(&pod.reference()));
    sleep(Duration::from_secs(15)).await;
    assert_eq!(used(&process.app.engine.view()), BTreeMap::new(), "cards leaked");
    assert_eq!(NODES.map(|node| world.lock(node)), [None, None], "a lock leaked");
}

/// Since these Events no user has changed anything, so each pod for which others went must run,
/// and so must each moved pod.
fn check_that_evictions_helped(world: &World, earlier_events: usize) {
    let (events, pods) = (world.events.lock(), world.truth.pods());
    let evictions =
        events[earlier_events..].iter().filter(|it| matches!(it.1.get(..7), Some("evicted")));
    let was_preempted = |name: &str| {
        events[earlier_events..].iter().any(|it| it.0 == "Preempting" && it.1.contains(name))
    };
    for pod in pods.iter().filter(|pod| pod.node().is_none() && !was_preempted(&pod.full_name())) {
        let names = |text: &str| text.split([' ', ',', ';']).any(|word| word == pod.full_name());
        assert!(
            !evictions.clone().any(|it| names(&it.1)),
            "pods were evicted in vain for {}",
            pod.full_name()
        );
        let was_moved =
            events[earlier_events..].iter().any(|it| it.0 == "MovingPods" && names(&it.1));
        assert!(!was_moved, "{} was moved and has no place", pod.full_name());
    }
}

async fn compare_with_fresh_engine(world: &World, Process { app, .. }: &Process) {
    let (truth, pods) = (&world.truth, world.truth.pods());
    let snapshot = Snapshot {
        taken_at: world.now(),
        nodes: list(truth.watch_nodes()).await,
        pods: pods.iter().cloned().map(Into::into).collect(),
        config_maps: list(truth.watch_config_maps("kube-system")).await,
        others: [(QUOTAS, list(truth.watch_optional(QUOTAS)).await)].into(),
        ..Snapshot::default()
    };
    let fresh =
        crate::sim::Sandbox::over(Arc::new(snapshot.into()), OPTIONS.clone()).await.unwrap();
    let (live, fresh) = (app.engine.view(), fresh.app.engine.view());
    assert_eq!(used(&live), promised(pods.iter()), "the ledger differs from the store");
    for (_, hold) in live.ledger.all_nominations() {
        let waits = |pod: &Pod| pod.node().is_none() && pod.reference() == hold.pod;
        let is_of_gang = hold.pod.name.contains('#');
        assert!(
            hold.is_for_starving_job() && (is_of_gang || pods.iter().any(waits)),
            "the nomination of {} is stranded after these Events:\n{}",
            hold.pod,
            recent_events(world)
        );
    }
    for pod in pods.iter().filter(|pod| pod.node().is_none()) {
        let (request, nodes, pod) =
            (app.store.request(pod).unwrap(), scheduler::offered(&pods, pod), pod.reference());
        let verdicts = |view: &ClusterState| -> Vec<Option<Refusal>> {
            let (cycle, mut statement) =
                (view.cycle(&pod, &request).unwrap(), Statement::from(view.clone()));
            let pre_filter = statement.pre_filter(&pod.uid, &cycle, &nodes);
            nodes
                .iter()
                .map(|node| {
                    statement.evaluate(&pod.uid, &cycle, &pre_filter, Trials::Ignored, node).err()
                })
                .collect()
        };
        // A fresh engine has made no reservations yet.
        let is_kept_out =
            live.ledger.all_nominations().any(|(_, hold)| hold.priority > request.priority);
        let expected = verdicts(if is_kept_out { &live } else { &fresh });
        assert!(expected.iter().all(Option::is_some), "{pod} fits and still waits: {expected:?}");
        assert_eq!(verdicts(&live), expected, "a fresh engine says otherwise of {pod}");
        let cached = app.engine.filter(&pod, &request, &nodes);
        assert!(cached.is_ok_and(|it| it.iter().all(Option::is_some)), "a cache lets {pod} pass");
        let job = fresh.job_of(fresh.pods.get(&pod.uid).unwrap(), world.now()).unwrap();
        let room =
            fresh.plan_room(&job, Action::Preempt, Limits::NONE).filter(|_| request.priority > 0);
        assert!(
            !matches!(room, Some(RoomOutcome::Planned(_))),
            "{pod} could preempt and still waits"
        );
    }
}

fn recent_events(world: &World) -> String {
    let events = world.events.lock();
    let recent = events[events.len().saturating_sub(12)..].iter();
    recent.map(|it| format!("{}: {}", it.0, it.1)).collect::<Vec<_>>().join("\n")
}

/// Dropping it is `kill -9`.
struct Process {
    api: Arc<Flaky>,
    app: Arc<App>,
    tasks: Tasks,
}

impl Process {
    fn start(world: &Arc<World>) -> Self {
        let api = Arc::new(Flaky { world: world.clone(), dead: false.into() });
        let app = App::new(api.clone(), OPTIONS.clone());
        Self { tasks: app.start(), api, app }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.api.dead.store(true, Relaxed);
    }
}

/// What the ledger has promised of each card in use.
fn used(view: &ClusterState) -> BTreeMap<String, [u32; 3]> {
    let cards = view
        .ledger
        .nodes()
        .flat_map(|info| info.inventory().unwrap().cards().iter().zip(info.promised().cards));
    let in_use = cards.filter(|(_, load)| !load.is_idle());
    in_use
        .map(|(card, load)| {
            (card.id.to_string(), [load.used.memory, load.used.cores, load.used.slots])
        })
        .collect()
}

/// Memory, cores and slots by card, read from the records with no help from the code under test.
fn promised<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeMap<String, [u32; 3]> {
    let mut cards = BTreeMap::<String, [u32; 3]>::new();
    let active = pods.filter(|pod| pod.node().is_some() && !pod.has_finished());
    for record in active.filter_map(|pod| pod.annotation(RECORD)) {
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
            Some(Ok(event)) = events.next() => match event {
                Event::Apply(pod) => {
                    pods.insert(pod.reference().uid, pod.clone());
                    if let Some(kubelet) = kubelets.iter().find(|it| pod.node() == Some(it.node))
                        && pod.annotation(RECORD).is_some()
                        && served.insert(pod.reference().uid)
                    {
                        let memory: u32 = promised(pods.values()).values().map(|card| card[0]).sum();
                        assert!(memory as usize <= world.quota.load(Relaxed), "the quota is exceeded");
                        admissions.spawn(kubelet.clone().admit(pod));
                    }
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
