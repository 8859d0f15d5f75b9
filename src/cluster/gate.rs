//! One hand-over at a time on a node: waiting for the turn, taking the lock, clearing a stale one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::api::ApiError;
use super::fence::Standing;
use super::node_notes::Notes;
use super::{BindError, Cluster};
use crate::ledger::{DELETED_POD_TURN, Denial, HAND_OVER_LIMIT, HandOver, NodeState, Stage};
use crate::model::{NodeName, PodRef, Reason};
use crate::objects::Pod;
use crate::vendor::age;
use crate::vendor::hami::NodeLock;

/// How long a waiting bind trusts the watches before it looks for itself.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long a plugin that has served its pod may take to unlock. Some unlock without checking
/// whose lock it is, so we must not be quick to replace it.
const UNLOCK_GRACE: Duration = Duration::from_secs(2);
/// How long someone else may take between locking a node and binding the pod.
const FOREIGN_BIND_GRACE: Duration = Duration::from_secs(10);

pub struct Gate {
    /// First come, first served. Only its holder takes the lock or clears a stale one.
    pub turn: tokio::sync::Mutex<()>,
    seen: watch::Sender<Seen>,
    /// The last lock that this process wrote or fenced: the ledger knows what became of its pod.
    own_lock: Mutex<Option<NodeLock>>,
    /// The last lock that we set out to remove for a plugin, so that we do it once.
    released: Mutex<Option<NodeLock>>,
    /// As the watch last showed them.
    pub notes: Mutex<Notes>,
}

/// The node as the watches last showed it.
struct Seen {
    lock: Option<NodeLock>,
    /// When the lock last changed.
    since: Instant,
    /// When the lock last changed or a hand-over last ended.
    stirred: Instant,
}

impl Default for Gate {
    fn default() -> Self {
        let seen = watch::Sender::new(Seen::now(None));
        Self {
            turn: ().into(),
            seen,
            own_lock: None.into(),
            released: None.into(),
            notes: Mutex::default(),
        }
    }
}

impl Seen {
    fn now(lock: Option<NodeLock>) -> Self {
        Self { lock, since: Instant::now(), stirred: Instant::now() }
    }
}

impl Gate {
    /// Returns whether the lock has changed.
    pub fn see_lock(&self, lock: Option<NodeLock>) -> bool {
        let changed = self.lock() != lock;
        if changed {
            self.seen.send_replace(Seen::now(lock));
        }
        changed
    }

    pub fn stir(&self) {
        self.seen.send_modify(|seen| seen.stirred = Instant::now());
    }

    pub fn lock(&self) -> Option<NodeLock> {
        self.seen.borrow().lock.clone()
    }

    pub fn own(&self, lock: NodeLock) {
        *self.own_lock.lock() = Some(lock);
    }

    /// Locked, and nothing has happened for a while.
    pub fn looks_stuck(&self) -> bool {
        self.seen.borrow().lock.is_some() && self.quiet_for() >= PATIENCE
    }

    /// Zero unless the watch shows this lock.
    fn watched_for(&self, lock: &NodeLock) -> Duration {
        let seen = self.seen.borrow();
        if seen.lock.as_ref() == Some(lock) { seen.since.elapsed() } else { Duration::ZERO }
    }

    fn quiet_for(&self) -> Duration {
        self.seen.borrow().stirred.elapsed()
    }
}

impl Cluster {
    pub(super) fn hand_over(&self, node: &str) -> HandOver {
        self.engine.ledger.read(node, NodeState::hand_over).unwrap_or(HandOver::None)
    }

    /// Returns once no hand-over is under way on the node and it seems unlocked.
    pub(super) async fn wait_until_clear(&self, node: &str, gate: &Gate) -> Result<(), BindError> {
        let mut news = gate.seen.subscribe();
        loop {
            if let Some(closure) = self.engine.ledger.read(node, |state| state.closure).flatten() {
                return Err(Denial::from(Reason::Closed(closure).for_good()).into());
            }
            match self.hand_over(node) {
                HandOver::UnderWay | HandOver::Overdue | HandOver::Paused => {}
                HandOver::None if gate.lock().is_none() => return Ok(()),
                HandOver::None
                    if gate.looks_stuck() && self.clear_stale_lock(node, gate).await? =>
                {
                    return Ok(());
                }
                HandOver::None => {}
            }
            let _ = timeout(PATIENCE, news.changed()).await;
        }
    }

    /// Plugins look a pod up by its name. While another node's lock has this name, a call there for
    /// a deleted namesake would be given this pod's cards.
    pub(super) async fn wait_for_namesake(&self, node: &str, pod: &PodRef) {
        let is_locked = |other: &NodeName, gate: &Gate| {
            let seen = gate.lock().filter(|lock| lock.names(pod));
            let is_named = seen.is_some() || gate.own_lock.lock().iter().any(|own| own.names(pod));
            (is_named && self.hand_over(other) == HandOver::UnderWay)
                || seen.is_some_and(|lock| gate.watched_for(&lock) < DELETED_POD_TURN)
        };
        while self.gates.iter().any(|gate| gate.key() != node && is_locked(gate.key(), &gate)) {
            tokio::time::sleep(PATIENCE).await;
        }
    }

    /// `None`, after a pause, if someone else has the lock after all.
    pub(super) async fn try_lock(
        &self,
        node: &str,
        gate: &Gate,
        pod: &PodRef,
    ) -> Result<Option<NodeLock>, ApiError> {
        let mut news = gate.seen.subscribe();
        let lock = NodeLock::new(pod, self.api.now());
        // Before the write, which may land even if we hear nothing back.
        let earlier = gate.own_lock.lock().replace(lock.clone());
        match self.api.swap_lock(node, None, Some(&lock)).await {
            Ok(()) => Ok(Some(lock)),
            Err(ApiError::Conflict(_)) => {
                *gate.own_lock.lock() = earlier;
                let _ = timeout(PATIENCE, news.changed()).await;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn unlock(&self, node: &str, lock: &NodeLock) -> Result<(), ApiError> {
        let outcome = self.api.swap_lock(node, Some(lock), None).await;
        if let Err(ApiError::Unknown(_)) = outcome {
            // The request may yet land, and would remove a lock of the same pod and second.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        outcome
    }

    /// Removes our lock as soon as its pod is served, where the plugin knows nothing of locks.
    pub(super) fn unlock_for_plugin(self: &Arc<Self>, node: &NodeName, pod: &Pod) {
        if self.plugin_unlocks(node) || !self.is_served(node, pod) {
            return;
        }
        let Some(gate) = self.gates.get(node) else { return };
        let lock = gate.own_lock.lock().clone().filter(|lock| lock.names(&pod.reference()));
        if let Some(lock) =
            lock.filter(|lock| gate.released.lock().replace(lock.clone()).as_ref() != Some(lock))
        {
            let (cluster, node) = (self.clone(), node.clone());
            // If this fails, the lock is cleared as a stale one.
            self.spawn(async move { drop(cluster.unlock(&node, &lock).await) });
        }
    }

    fn plugin_unlocks(&self, node: &str) -> bool {
        let unlocks =
            |state: &NodeState| state.inventory().map(|cards| cards.kind().contract.plugin_unlocks);
        self.engine.ledger.read(node, unlocks).flatten().unwrap_or(true)
    }

    /// Removes the node's lock if nobody can still need it. Returns whether the node is unlocked.
    /// The caller has the turn.
    pub(super) async fn clear_stale_lock(&self, node: &str, gate: &Gate) -> Result<bool, ApiError> {
        let Some(lock) = self.api.node(node).await?.as_ref().and_then(NodeLock::of) else {
            return Ok(true);
        };
        let (is_own, watched_for) =
            (gate.own_lock.lock().as_ref() == Some(&lock), gate.watched_for(&lock));
        let age = lock.taken_at().map_or(Duration::MAX, |at| age(at, self.api.now()));
        let abandoned = is_own || age.max(watched_for) >= FOREIGN_BIND_GRACE;
        // Unless the lock is our own, its pod may have been bound and deleted without our seeing it.
        let turn_is_over = || {
            if !is_own {
                self.engine.ledger.expect_stray_call(&node.into(), DELETED_POD_TURN);
            }
            is_own || watched_for >= DELETED_POD_TURN || age >= HAND_OVER_LIMIT + DELETED_POD_TURN
        };
        let stale = match lock.holder() {
            None => abandoned,
            Some((namespace, name)) => match self.api.pod(namespace, name).await? {
                Some(pod) if pod.node() == Some(node) && pod.has_finished() => true,
                Some(pod) if pod.node() == Some(node) => {
                    self.is_served(node, &pod)
                        && (gate.quiet_for() >= UNLOCK_GRACE || !self.plugin_unlocks(node))
                }
                Some(pod) if pod.node().is_none() => {
                    abandoned
                        && (turn_is_over() || lock.is_surely_for(&pod))
                        && self.fence_holder(node, gate, &lock, &pod.reference()).await?
                }
                Some(_) | None => turn_is_over(),
            },
        };
        if !stale {
            return Ok(false);
        }
        tracing::info!(node, lock = ?lock.text(), "clearing a stale node lock");
        match self.unlock(node, &lock).await {
            Err(ApiError::Conflict(_)) => Ok(false),
            cleared => cleared.map(|()| true),
        }
    }

    /// Returns whether the pod is now sure to stay unbound. While that cannot be made sure, the
    /// node is closed, or it would go on winning pods that it cannot take.
    async fn fence_holder(
        &self,
        node: &str,
        gate: &Gate,
        lock: &NodeLock,
        pod: &PodRef,
    ) -> Result<bool, ApiError> {
        let standing = self.fence(pod).await.inspect_err(|error| {
            let ledger = &self.engine.ledger;
            ledger.set_stuck_lock(
                &node.into(),
                Some(format!("pod {pod} cannot be patched: {error}")),
            );
            // The watch opens the node when the lock changes, but may have done so just before.
            if gate.lock().as_ref() != Some(lock) {
                ledger.set_stuck_lock(&node.into(), None);
            }
        })?;
        Ok(!matches!(standing, Standing::Bound(_)))
    }

    /// By the ledger's account, so that the pod's cards are counted before the next pod's are.
    fn is_served(&self, node: &str, pod: &Pod) -> bool {
        let pod = pod.reference();
        let served = |state: &NodeState| {
            (state.holds.iter()).any(|hold| {
                hold.pod == pod && matches!(hold.stage, Stage::Bound { .. }) && !hold.has_turn()
            })
        };
        self.engine.ledger.read(node, served) == Some(true)
    }
}
