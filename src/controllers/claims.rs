//! Wakes the pods that kube-scheduler has refused because of a pick that we then changed.
//!
//! While an allocation is being written, the scheduler counts the devices that it picked as taken,
//! and may refuse another pod for that. It retries such a pod if a DeviceClass changes, but not if
//! the pod or its claim does.

use std::sync::Arc;

use super::Controller;
use crate::app::App;
use crate::engine::Engine;
use crate::k8s::Api;
use crate::ledger::{ClusterEvent, Generation};
use crate::sync::Store;

pub struct ClaimRequeue {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    store: Arc<Store>,
    /// The last settled allocation after which the scheduler has been woken.
    woken_after: Generation,
}

impl ClaimRequeue {
    pub fn new(App { api, engine, store, .. }: &App) -> Self {
        Self { api: api.clone(), engine: engine.clone(), store: store.clone(), woken_after: 0 }
    }
}

impl Controller for ClaimRequeue {
    const NAME: &str = "claim-requeue";
    const PERIOD: std::time::Duration = std::time::Duration::from_secs(1);

    async fn reconcile(&mut self) {
        let settled = self.engine.view().ledger.log.latest(&ClusterEvent::ClaimSettled);
        if settled > self.woken_after
            && self.store.dra.read().claimants().any(|it| it.is_unschedulable())
        {
            match self.api.touch_device_class().await {
                Ok(()) => self.woken_after = settled,
                Err(error) => {
                    tracing::warn!(error = ?error.to_string(), "cannot have pods with claims retried")
                }
            }
        }
    }
}
