//! Binds pods to nodes, one hand-over at a time on each node and all nodes in parallel.

mod claims;
mod fence;
mod hand_over;
mod node_lock;
mod queue;
mod webhook;

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use claims::ClaimReview;
pub use fence::fence;
pub use hand_over::BindError;
pub use webhook::Proposal;

use crate::device::hami::NodeLock;
use crate::engine::Engine;
use crate::k8s::{Api, Recorder};
use crate::ledger::{AssumedPod, HandOver};
use crate::model::{NodeName, PodRef, Uid};
use crate::sync::Store;
use queue::BindQueue;

/// Binds in progress at once, over all nodes.
const MAX_BINDS: usize = 4096;

/// Owns the nodes' queues and locks, and the Bindings in flight.
pub struct Binder {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    /// One for each node on which we hand cards over.
    queues: DashMap<NodeName, Arc<BindQueue>>,
    /// The last Binding of each pod that is not yet known as bound.
    in_flight: DashMap<Uid, InFlight>,
    permits: Arc<Semaphore>,
    /// The binds in progress, which go on if their caller hangs up.
    tasks: TaskTracker,
    stopping: CancellationToken,
    panicked: CancellationToken,
}

/// A Binding that has its cards and may be on its way to the API server.
struct InFlight {
    assumed: AssumedPod,
    resource_version: String,
    /// Another scheduler sends it, so we will not hear what becomes of it.
    sent_by_another: bool,
    /// The cards, in words.
    summary: String,
}

impl Binder {
    pub fn new(
        api: Arc<dyn Api>,
        engine: Arc<Engine>,
        store: Arc<Store>,
        recorder: Arc<Recorder>,
    ) -> Arc<Self> {
        let (queues, in_flight, tasks, stopping, panicked) = Default::default();
        let permits = Arc::new(Semaphore::new(MAX_BINDS));
        Arc::new(Self {
            api,
            engine,
            store,
            recorder,
            queues,
            in_flight,
            permits,
            tasks,
            stopping,
            panicked,
        })
    }

    /// Turns waiting binds away, and waits for those that hold a node's lock.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Returns once a bind has panicked. Its cards would be held for ever.
    pub async fn wait_for_panic(self: Arc<Self>) {
        self.panicked.cancelled().await;
    }

    /// Whether we hand cards over on this node.
    pub fn serves(&self, node: &str) -> bool {
        self.queues.contains_key(node)
    }

    /// The node's lock as the watch shows it, or `None` for a node that we do not serve.
    pub fn set_node(&self, node: &NodeName, lock: Option<Option<NodeLock>>) {
        let has_changed = match lock {
            Some(lock) => self.queues.entry(node.clone()).or_default().see_lock(lock),
            None => self.queues.remove(node).is_some(),
        };
        if has_changed {
            self.engine.set_stuck_lock(node, None);
        }
    }

    /// Whether we have sent or admitted a Binding of the pod to this node, and not yet seen it land.
    pub fn has_sent(&self, uid: &str, node: &str) -> bool {
        self.in_flight.get(uid).is_some_and(|it| it.assumed.node == node)
    }

    pub fn see_bound(self: &Arc<Self>, pod: &PodRef, node: &NodeName) {
        if let Some((_, sent)) =
            self.in_flight.remove(&pod.uid).filter(|(_, it)| it.assumed.node == *node)
        {
            self.recorder.tell_pod(pod, "CardsAssigned", format!("on {node}: {}", sent.summary));
        }
        self.unlock_for_plugin(node, pod);
    }

    pub fn see_gone(&self, uid: &str) {
        self.in_flight.remove(uid);
    }

    /// Runs `change`, and wakes the node's waiting binds if it has ended a hand-over.
    pub fn waking_queue<T>(&self, node: &str, change: impl FnOnce() -> T) -> T {
        let (before, outcome) = (self.hand_over(node), change());
        if self.hand_over(node) != before
            && let Some(queue) = self.queues.get(node)
        {
            queue.wake();
        }
        outcome
    }

    fn hand_over(&self, node: &str) -> HandOver {
        self.engine.node(node).map_or(HandOver::None, |info| info.hand_over())
    }
}
