//! Has kube-scheduler retry the pods that fit now. It retries any pod that changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::Controller;
use crate::app::App;
use crate::bind::fence;
use crate::engine::{Engine, Requeuer};
use crate::k8s::{Api, ApiError};
use crate::model::Uid;
use crate::tasks::blocking;

/// When one card frees, every waiting pod fits. The first few take it, and the rest need no retry.
const PODS_PER_RUN: usize = 64;
const RETRY_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER_DENIAL: Duration = Duration::from_secs(5);

pub struct Requeue {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    requeuer: Requeuer,
    /// Each patch is its own task, so that one that stalls holds up no other pod.
    patches: JoinSet<()>,
    patching: HashMap<Uid, AbortHandle>,
}

impl Requeue {
    pub fn new(App { api, engine, .. }: &App) -> Self {
        let (requeuer, patches, patching) = Default::default();
        Self { api: api.clone(), engine: engine.clone(), requeuer, patches, patching }
    }
}

impl Controller for Requeue {
    const NAME: &str = "requeue";

    async fn reconcile(&mut self) {
        while let Some(patch) = self.patches.try_join_next() {
            patch.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        }
        self.patching.retain(|_, patch| !patch.is_finished());
        let is_busy = |uid: &Uid| self.patching.contains_key(uid);
        for (pod, attempt) in blocking(|| self.requeuer.due(&self.engine, PODS_PER_RUN, is_busy)) {
            let (api, engine, uid) = (self.api.clone(), self.engine.clone(), pod.uid.clone());
            let patch = self.patches.spawn(async move {
                // After an error the pod stays unschedulable, and so comes up again.
                match fence(&*api, &pod).await {
                    Ok(_) => engine.requeued(&pod.uid, attempt),
                    Err(ApiError::Unknown(_) | ApiError::Conflict(_)) => sleep(RETRY_AFTER).await,
                    Err(error) => {
                        tracing::warn!(%pod, error = ?error.to_string(), "cannot have the pod retried");
                        sleep(RETRY_AFTER_DENIAL).await
                    }
                }
            });
            self.patching.insert(uid, patch);
        }
    }
}
