//! Makes sure that a Binding of unknown fate can no longer land.
//!
//! Each Binding carries the version that its pod had before the node was locked. Patching the pod
//! changes that version, so a pod that is still unbound after the patch will stay unbound.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;

use super::api::{ApiError, PodPatch};
use super::gate::Gate;
use super::{Cluster, MAX_CHORES};
use crate::ledger::DELETED_POD_TURN;
use crate::model::{NodeName, PodRef};
use crate::objects::Pod;

/// Its value means nothing; changing it changes the pod's version.
const TOUCHED: &str = "toposched.io/touched";

const FENCE_ATTEMPTS: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Unbound,
    Bound(String),
    /// Deleted or finished.
    Gone,
}

impl Standing {
    fn of(pod: Option<&Pod>) -> Self {
        match pod.filter(|pod| !pod.has_finished()) {
            None => Self::Gone,
            Some(pod) => pod.node().map_or(Self::Unbound, |node| Self::Bound(node.into())),
        }
    }
}

impl Cluster {
    /// Changes the pod, which fences its Bindings and makes the scheduler retry it.
    pub(super) async fn fence(&self, pod: &PodRef) -> Result<Standing, ApiError> {
        static TOUCHES: AtomicU64 = AtomicU64::new(0);
        // Writing the value that is already there would change nothing.
        let unique = format!("{}/{}", self.api.now(), TOUCHES.fetch_add(1, Ordering::Relaxed));
        let patch =
            PodPatch { annotations: [(TOUCHED, Some(unique))].into(), ..PodPatch::default() };
        Ok(Standing::of(self.api.patch_pod(pod, patch).await?.as_ref()))
    }

    /// The pod's final standing. It is patched only if it is still unbound.
    pub(super) async fn settle(&self, pod: &PodRef) -> Result<Standing, ApiError> {
        let found = self.api.pod(&pod.namespace, &pod.name).await?;
        match Standing::of(found.as_ref().filter(|found| found.reference() == *pod)) {
            Standing::Unbound => self.fence(pod).await,
            decided => Ok(decided),
        }
    }

    /// A process that died may have a Binding on its way, and then the node's lock names the pod.
    /// With those pods fenced first, the pod list that follows shows every card that it gave away.
    pub(super) async fn fence_lock_holders(&self) {
        let gates: Vec<_> =
            self.gates.iter().map(|gate| (gate.key().clone(), gate.clone())).collect();
        let fence = |(node, gate): (NodeName, Arc<Gate>)| async move {
            while let Err(error) = self.fence_lock_holder(&node, &gate).await {
                tracing::warn!(error = ?error.to_string(), "cannot read the pod in a node lock; retrying");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        futures::stream::iter(gates).for_each_concurrent(MAX_CHORES, fence).await;
    }

    async fn fence_lock_holder(&self, node: &NodeName, gate: &Gate) -> Result<(), ApiError> {
        if let Some(lock) = gate.lock()
            && let Some((namespace, name)) = lock.holder()
            && let Some(pod) =
                self.api.pod(namespace, name).await?.filter(|pod| pod.node().is_none())
        {
            // One pod that refuses patches must not keep the whole cluster waiting. Its lock then
            // stays, and closes its node.
            for _ in 0..FENCE_ATTEMPTS {
                let Ok(standing) = self.fence(&pod.reference()).await else { continue };
                if standing == Standing::Unbound && lock.is_surely_for(&pod) {
                    gate.own(lock);
                    // Clocks differ, so it may be a namesake after all.
                    self.engine.ledger.expect_stray_call(node, DELETED_POD_TURN);
                }
                break;
            }
        }
        Ok(())
    }
}
