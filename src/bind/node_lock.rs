//! The node lock: waiting until it is free, taking it, and clearing a stale one.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::fence::{BindState, fence};
use super::queue::{BindQueue, POLL};
use super::{BindError, Binder};
use crate::device::age;
use crate::device::hami::NodeLock;
use crate::k8s::ApiError;
use crate::k8s::api::concurrently;
use crate::ledger::{DELETED_POD_TURN, HAND_OVER_LIMIT, HandOver, Hold};
use crate::model::{NodeName, PodRef, Reason};

/// How long a plugin that has served its pod may take to unlock. Some unlock without checking
/// whose lock it is, so we must not be quick to replace it.
const UNLOCK_GRACE: Duration = Duration::from_secs(2);
/// How long someone else may take between locking a node and binding the pod.
const FOREIGN_BIND_GRACE: Duration = Duration::from_secs(10);

impl Binder {
    /// A waiting bind clears a stale lock for itself. This is for the nodes where none waits.
    pub async fn clear_stale_locks(&self) {
        let stuck = self.queues.iter().filter(|queue| queue.looks_stuck());
        let stuck: Vec<_> = stuck.map(|queue| (queue.key().clone(), queue.clone())).collect();
        concurrently(stuck, |(node, queue)| async move {
            if let Ok(_head) = queue.head.try_lock()
                && matches!(self.hand_over(&node), HandOver::None | HandOver::Paused)
                && let Err(error) = self.clear_stale_lock(&node, &queue).await
            {
                tracing::warn!(%node, error = ?error.to_string(), "cannot check a node lock");
            }
        })
        .await;
    }

    /// Returns once no hand-over is under way on the node and it seems unlocked.
    pub(super) async fn wait_until_clear(
        &self,
        node: &str,
        queue: &BindQueue,
    ) -> Result<(), BindError> {
        let mut news = queue.seen.subscribe();
        loop {
            if let Some(closed) = self.engine.node(node).and_then(|info| info.closed) {
                return Err(Reason::Closed(closed).unresolvable().into());
            }
            match self.hand_over(node) {
                HandOver::UnderWay | HandOver::Overdue | HandOver::Paused => {}
                HandOver::None if queue.lock().is_none() => return Ok(()),
                HandOver::None
                    if queue.looks_stuck() && self.clear_stale_lock(node, queue).await? =>
                {
                    return Ok(());
                }
                HandOver::None => {}
            }
            let _ = timeout(POLL, news.changed()).await;
        }
    }

    /// Plugins look a pod up by its name. While another node's lock has this name, a call there for
    /// a deleted namesake would be given this pod's cards.
    pub(super) async fn wait_for_namesake(&self, node: &str, pod: &PodRef) {
        let is_locked = |other: &NodeName, queue: &BindQueue| {
            let seen = queue.lock().filter(|lock| lock.names(pod));
            let is_named = seen.is_some() || queue.own_lock.lock().iter().any(|own| own.names(pod));
            (is_named && self.hand_over(other) == HandOver::UnderWay)
                || seen.is_some_and(|lock| queue.watched_for(&lock) < DELETED_POD_TURN)
        };
        while self.queues.iter().any(|queue| queue.key() != node && is_locked(queue.key(), &queue))
        {
            tokio::time::sleep(POLL).await;
        }
    }

    /// `None`, after a pause, if someone else has the lock after all.
    pub(super) async fn try_lock(
        &self,
        node: &str,
        queue: &BindQueue,
        pod: &PodRef,
    ) -> Result<Option<NodeLock>, ApiError> {
        let mut news = queue.seen.subscribe();
        let lock = NodeLock::new(pod, self.api.now());
        // Before the write, which may land even if we hear nothing back.
        let earlier = queue.own_lock.lock().replace(lock.clone());
        match self.api.swap_annotation(node, NodeLock::KEY, None, Some(lock.text())).await {
            Ok(()) => Ok(Some(lock)),
            Err(ApiError::Conflict(_)) => {
                *queue.own_lock.lock() = earlier;
                let _ = timeout(POLL, news.changed()).await;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn unlock(&self, node: &str, lock: &NodeLock) -> Result<(), ApiError> {
        let outcome = self.api.swap_annotation(node, NodeLock::KEY, Some(lock.text()), None).await;
        if let Err(ApiError::Unknown(_)) = outcome {
            // The request may yet land, and would remove a lock of the same pod and second.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        outcome
    }

    /// Removes our lock as soon as its pod is served, where the plugin knows nothing of locks.
    pub(super) fn unlock_for_plugin(self: &Arc<Self>, node: &NodeName, pod: &PodRef) {
        if self.plugin_unlocks(node) || !self.is_served(node, pod) {
            return;
        }
        let Some(queue) = self.queues.get(node) else { return };
        let lock = queue.own_lock.lock().clone().filter(|lock| lock.names(pod));
        if let Some(lock) =
            lock.filter(|lock| queue.released.lock().replace(lock.clone()).as_ref() != Some(lock))
        {
            let (binder, node) = (self.clone(), node.clone());
            // If this fails, the lock is cleared as a stale one.
            self.tasks.spawn(async move { drop(binder.unlock(&node, &lock).await) });
        }
    }

    fn plugin_unlocks(&self, node: &str) -> bool {
        self.engine
            .node(node)
            .and_then(|info| Some(info.inventory()?.kind().plugin.unlocks))
            .unwrap_or(true)
    }

    /// Removes the node's lock if nobody can still need it. Returns whether the node is unlocked.
    /// The caller has the turn.
    pub(super) async fn clear_stale_lock(
        &self,
        node: &str,
        queue: &BindQueue,
    ) -> Result<bool, ApiError> {
        let Some(lock) = self.api.node(node).await?.as_ref().and_then(NodeLock::of) else {
            return Ok(true);
        };
        let (is_own, watched_for) =
            (queue.own_lock.lock().as_ref() == Some(&lock), queue.watched_for(&lock));
        let age = lock.taken_at().map_or(Duration::MAX, |at| age(at, self.api.now()));
        let abandoned = is_own || age.max(watched_for) >= FOREIGN_BIND_GRACE;
        // Unless the lock is our own, its pod may have been bound and deleted without our seeing it.
        let turn_is_over = || {
            if !is_own {
                self.engine.expect_stray_call(&node.into(), DELETED_POD_TURN);
            }
            is_own || watched_for >= DELETED_POD_TURN || age >= HAND_OVER_LIMIT + DELETED_POD_TURN
        };
        let stale = match lock.holder() {
            None => abandoned,
            Some((namespace, name)) => match self.api.pod(namespace, name).await? {
                Some(pod) if pod.node() == Some(node) && pod.has_finished() => true,
                Some(pod) if pod.node() == Some(node) => {
                    self.is_served(node, &pod.reference())
                        && (queue.quiet_for() >= UNLOCK_GRACE || !self.plugin_unlocks(node))
                }
                Some(pod) if pod.node().is_none() => {
                    abandoned
                        && (turn_is_over() || lock.is_surely_for(&pod))
                        && self.fence_holder(node, queue, &lock, &pod.reference()).await?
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
        queue: &BindQueue,
        lock: &NodeLock,
        pod: &PodRef,
    ) -> Result<bool, ApiError> {
        let state = fence(&*self.api, pod).await.inspect_err(|error| {
            self.engine.set_stuck_lock(
                &node.into(),
                Some(format!("pod {pod} cannot be patched: {error}")),
            );
            // The watch opens the node when the lock changes, but may have done so just before.
            if queue.lock().as_ref() != Some(lock) {
                self.engine.set_stuck_lock(&node.into(), None);
            }
        })?;
        Ok(!matches!(state, BindState::Bound(_)))
    }

    /// By the ledger's account, so that the pod's cards are counted before the next pod's are.
    fn is_served(&self, node: &str, pod: &PodRef) -> bool {
        let served = |hold: &Hold| hold.pod == *pod && hold.is_bound() && !hold.has_turn();
        self.engine.node(node).is_some_and(|info| info.holds.iter().any(served))
    }
}
