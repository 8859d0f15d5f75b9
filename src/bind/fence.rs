//! Makes sure that a Binding of unknown fate can no longer land.
//!
//! Each Binding carries the version that its pod had before the node was locked. Patching the pod
//! changes that version, so a pod that is still unbound after the patch will stay unbound.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use super::Binder;
use super::queue::BindQueue;
use crate::k8s::api::{PodPatch, concurrently, touch};
use crate::k8s::objects::Pod;
use crate::k8s::{Api, ApiError};
use crate::ledger::DELETED_POD_TURN;
use crate::model::{NodeName, PodRef};

const FENCE_ATTEMPTS: usize = 3;
/// A Binding that the watch has not shown after this long is fenced.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub enum BindState {
    Unbound,
    Bound(String),
    /// Deleted or finished.
    Gone,
}

impl BindState {
    fn of(pod: Option<&Pod>) -> Self {
        match pod.filter(|pod| !pod.has_finished()) {
            None => Self::Gone,
            Some(pod) => pod.node().map_or(Self::Unbound, |node| Self::Bound(node.into())),
        }
    }
}

/// Changes the pod, which fences its Bindings and makes the scheduler retry it.
pub async fn fence(api: &dyn Api, pod: &PodRef) -> Result<BindState, ApiError> {
    let patch = PodPatch { annotations: touch(api.now()), ..PodPatch::default() };
    Ok(BindState::of(api.patch_pod(pod, patch).await?.as_ref()))
}

impl Binder {
    /// Finds out for good whether the pod is bound. It is patched only if it is still unbound.
    pub(super) async fn settle(&self, pod: &PodRef) -> Result<BindState, ApiError> {
        let found = self.api.pod(&pod.namespace, &pod.name).await?;
        match BindState::of(found.as_ref().filter(|found| found.reference() == *pod)) {
            BindState::Unbound => fence(&*self.api, pod).await,
            decided => Ok(decided),
        }
    }

    pub async fn settle_unconfirmed(&self) {
        let unconfirmed = self.engine.view().ledger.unconfirmed(CONFIRM_WITHIN);
        concurrently(unconfirmed, |assumed| async move {
            match self.settle(&assumed.pod).await {
                Ok(BindState::Unbound) => self.engine.forget(&assumed),
                Ok(BindState::Gone) => self.engine.forget_deleted(&assumed),
                Ok(BindState::Bound(_)) => {}
                Err(error) => tracing::warn!(pod = %assumed.pod, error = ?error.to_string(), "cannot settle a Binding"),
            }
        })
        .await;
        // The watch never deletes a pod that came and went while it was broken.
        let view = self.engine.view();
        self.in_flight.retain(|uid, _| {
            view.ledger.hold_of_pod(uid).is_some() || view.pods.get(uid).is_some()
        });
    }

    /// A process that died may have a Binding on its way, and then the node's lock names the pod.
    /// With those pods fenced first, the pod list that follows shows every card that it gave away.
    pub async fn fence_lock_holders(&self) {
        let queues = self.queues.iter().map(|queue| (queue.key().clone(), queue.clone()));
        let fence = |(node, queue): (NodeName, Arc<BindQueue>)| async move {
            let warn = |error: &ApiError, _| tracing::warn!(error = ?error.to_string(), "cannot read the pod in a node lock; retrying");
            let attempt = || self.fence_lock_holder(&node, &queue);
            let _ = attempt.retry(ConstantBuilder::new().without_max_times()).notify(warn).await;
        };
        concurrently(queues.collect(), fence).await;
    }

    async fn fence_lock_holder(&self, node: &NodeName, queue: &BindQueue) -> Result<(), ApiError> {
        if let Some(lock) = queue.lock()
            && let Some((namespace, name)) = lock.holder()
            && let Some(pod) =
                self.api.pod(namespace, name).await?.filter(|pod| pod.node().is_none())
        {
            // One pod that refuses patches must not keep the whole cluster waiting. Its lock then
            // stays, and closes its node.
            for _ in 0..FENCE_ATTEMPTS {
                let Ok(state) = fence(&*self.api, &pod.reference()).await else { continue };
                if state == BindState::Unbound && lock.is_surely_for(&pod) {
                    queue.own(lock);
                    // Clocks differ, so it may be a namesake after all.
                    self.engine.expect_stray_call(node, DELETED_POD_TURN);
                }
                break;
            }
        }
        Ok(())
    }
}
