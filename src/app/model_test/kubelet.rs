//! One node's kubelet and HAMi's NVIDIA plugin, with the flaws of the real ones.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::flaky::World;
use super::{MEMORY, RECORD};
use crate::device::hami::NodeLock;
use crate::k8s::api::Api;
use crate::k8s::objects::{Object, Pod};
use crate::sim::Machine;

const REGISTER: &str = "hami.io/node-nvidia-register";
const TO_SERVE: &str = "hami.io/vgpu-devices-to-allocate";
const PHASE: &str = "hami.io/bind-phase";
const CARDS: usize = 2;
const SLOTS: usize = 10;
/// Of one of the plugin's ten requests for a pod.
const REQUEST: Duration = Duration::from_millis(200);

pub struct Kubelet {
    world: Arc<World>,
    pub node: &'static str,
    /// Pods are admitted one at a time, in the order of their Bindings.
    turn: tokio::sync::Mutex<()>,
    plugin: Mutex<Plugin>,
}

struct Plugin {
    down_until: Instant,
    /// The first card has been dead since then.
    died: Option<Instant>,
}

impl Kubelet {
    pub fn new(world: &Arc<World>, node: &'static str) -> Arc<Self> {
        let machine = Machine { cards: CARDS, memory: MEMORY, ..Machine::PCIE };
        world.truth.apply(machine.node(node)).unwrap();
        let plugin = Plugin { down_until: Instant::now(), died: None }.into();
        Arc::new(Self { world: world.clone(), node, turn: ().into(), plugin })
    }

    /// Pods are rejected for a status period, and a dead card is forgotten.
    pub fn restart_plugin(self: Arc<Self>) {
        *self.plugin.lock() =
            Plugin { down_until: Instant::now() + Duration::from_secs(10), died: None };
        self.register(true);
        tokio::spawn(async move {
            self.world.pause(10_000).await;
            self.offer(0);
            sleep(Duration::from_secs(10)).await;
            self.offer((CARDS - usize::from(self.plugin.lock().died.is_some())) * SLOTS);
        });
    }

    /// The kubelet says so at once, and the registration up to 30 s later.
    pub fn lose_card(self: Arc<Self>) {
        if Instant::now() < self.plugin.lock().down_until + Duration::from_secs(10) {
            return;
        }
        let died = *self.plugin.lock().died.get_or_insert_with(Instant::now);
        self.offer((CARDS - 1) * SLOTS);
        tokio::spawn(async move {
            self.world.pause(30_000).await;
            if self.plugin.lock().died == Some(died) {
                self.register(false);
            }
        });
    }

    /// `pod` is as its Binding left it: the kubelet does not read it again.
    pub async fn admit(self: Arc<Self>, pod: Pod) {
        let record = pod.annotation(RECORD).unwrap();
        // Longer than a late Binding and a lagging watch can take together.
        let is_known = |died: Instant| died.elapsed() > Duration::from_secs(20);
        let gets_dead_card = self.plugin.lock().died.is_some_and(is_known)
            && record.contains(&format!("{},", self.first_card()));
        assert!(!gets_dead_card, "{} got a dead card", pod.name());

        let _turn = self.turn.lock().await;
        self.world.pause(if self.world.roll(20) == 0 { 30_000 } else { 400 }).await;
        let is_up = Instant::now() >= self.plugin.lock().down_until;
        let mounted = if is_up && self.has_slots() { self.allocate().await } else { None };
        let is_alive = self.world.truth.edit_pod(&pod.reference(), |pod| {
            pod.status.start_time = Some("now".into());
            pod.status.phase = if mounted.is_some() { "Pending" } else { "Failed" }.into();
        });
        if let Some(mounted) = mounted.filter(|_| is_alive.is_some()) {
            assert_eq!(format!("{mounted};"), record, "a hand-over on {} was swapped", self.node);
            let world = self.world.clone();
            tokio::spawn(async move {
                world.pause(5000).await;
                world.truth.edit_pod(&pod.reference(), |pod| pod.status.phase = "Running".into());
            });
        }
    }

    /// Serves the pod of the name in the lock; without a lock, the first that is Pending here.
    async fn allocate(&self) -> Option<String> {
        let truth = &self.world.truth;
        sleep(3 * REQUEST).await;
        let lock = self.world.lock(self.node);
        sleep(REQUEST).await;
        let guess = truth.pods().into_iter().find(|pod| match &lock {
            Some(lock) => lock.holder() == Some(("default", pod.name())),
            None => pod.node() == Some(self.node) && matches!(&*pod.status.phase, "" | "Pending"),
        })?;
        let annotate = |key: &str, value: &str| {
            truth.edit_pod(&guess.reference(), |pod| {
                pod.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
            })
        };
        sleep(REQUEST).await;
        let entry = guess.annotation(TO_SERVE).and_then(|list| list.split(';').next());
        let entry = entry.filter(|entry| !entry.is_empty() && annotate(TO_SERVE, ";;").is_some());
        sleep(2 * REQUEST).await;
        annotate(PHASE, if entry.is_some() { "success" } else { "failed" });
        sleep(3 * REQUEST).await;
        // Now and then the plugin fails to unlock.
        if let Some(lock) = lock.filter(|_| self.world.roll(10) > 0) {
            let _ = truth.swap_annotation(self.node, NodeLock::KEY, Some(lock.text()), None).await;
        }
        entry.map(Into::into)
    }

    fn has_slots(&self) -> bool {
        let pods = self.world.truth.pods();
        let here = pods.iter().filter(|pod| pod.node() == Some(self.node) && !pod.has_finished());
        let taken: usize =
            here.map(|pod| pod.annotation(RECORD).unwrap_or_default().matches(':').count()).sum();
        taken <= (CARDS - usize::from(self.plugin.lock().died.is_some())) * SLOTS
    }

    fn first_card(&self) -> String {
        let node = self.world.truth.edit_node(self.node, |_| ());
        let cards: Vec<Value> = serde_json::from_str(node.annotation(REGISTER).unwrap()).unwrap();
        cards.iter().filter_map(|card| card["id"].as_str()).min().unwrap().into()
    }

    fn offer(&self, slots: usize) {
        let amount = serde_json::from_value(json!(slots.to_string())).unwrap();
        self.world.truth.edit_node(self.node, |node| {
            node.status.allocatable.insert("nvidia.com/gpu".into(), amount);
        });
    }

    /// In another order each time, and with no `health` for a dead card.
    fn register(&self, is_sound: bool) {
        let first = self.first_card();
        self.world.truth.edit_node(self.node, |node| {
            let list = node.metadata.annotations.as_mut().unwrap().get_mut(REGISTER).unwrap();
            let mut cards: Vec<serde_json::Map<_, _>> = serde_json::from_str(list).unwrap();
            for card in cards.iter_mut().filter(|card| card["id"] == *first) {
                card.remove("health");
                card.extend(is_sound.then(|| ("health".into(), true.into())));
            }
            cards.reverse();
            *list = json!(cards).to_string();
        });
    }
}
