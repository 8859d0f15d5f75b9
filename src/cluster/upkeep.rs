//! What happens with the passing of time, and the writes that no caller waits for.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::{Instant, sleep};

use super::api::{ApiError, Notice, PodPatch};
use super::fence::Standing;
use super::{Cluster, MAX_CHORES};
use crate::ledger::HandOver;
use crate::model::{Closure, PodRef};
use crate::objects::Strings;

const TICK: Duration = Duration::from_millis(100);
const ROUND: Duration = Duration::from_millis(500);
/// For jobs that ask the API server again each time until they succeed.
const SLOW_ROUND: Duration = Duration::from_secs(1);
/// When one card frees, every waiting pod "fits". The first few take it, and the rest stay asleep.
const WAKES_PER_ROUND: usize = 64;
/// A Binding that the watch has not shown after this long is fenced.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
const CHORE_ATTEMPTS: u32 = 8;

impl Cluster {
    pub(super) async fn keep_time(self: Arc<Self>) {
        let start = Instant::now();
        loop {
            self.engine.ledger.tick(start.elapsed());
            sleep(TICK).await;
        }
    }

    /// Each job has its own pace, so that a slow request in one holds up no other.
    pub(super) async fn keep_house(self: Arc<Self>) {
        let this = &self;
        tokio::join!(
            this.every(ROUND, || this.wake_pods()),
            this.every(ROUND, || this.preempt()),
            this.keep_recovering(),
            this.every(SLOW_ROUND, || this.settle_unconfirmed()),
            this.every(SLOW_ROUND, || this.clear_stale_locks()),
            this.every(ROUND, || this.publish_capacity()),
            this.every(SLOW_ROUND, || async { this.report_stale_sources() }),
            this.every(ROUND, || async { this.report_nodes() }),
            this.every(SLOW_ROUND, || async { this.engine.jobs.forget_old_hearsay() }),
        );
    }

    async fn every<F: Future<Output = ()>>(&self, pause: Duration, job: impl Fn() -> F) {
        loop {
            sleep(pause).await;
            if self.engine.is_ready() {
                job().await;
            }
        }
    }

    /// The scheduler does not see our capacity, but it retries a pod that changes.
    async fn wake_pods(&self) {
        concurrently(self.engine.take_wakeable(WAKES_PER_ROUND), |(pod, request)| async move {
            if let Err(ApiError::Unknown(_) | ApiError::Conflict(_)) = self.fence(&pod).await {
                self.engine.wake_when_it_fits(&pod, &request);
            }
        })
        .await;
    }

    async fn settle_unconfirmed(&self) {
        concurrently(self.engine.ledger.unconfirmed(CONFIRM_WITHIN), |claim| async move {
            match self.settle(&claim.pod).await {
                Ok(Standing::Unbound | Standing::Gone) => self.engine.ledger.release(&claim),
                Ok(Standing::Bound(_)) => {}
                Err(error) => tracing::warn!(pod = %claim.pod, error = ?error.to_string(), "cannot settle a Binding"),
            }
        })
        .await;
    }

    /// A waiting bind does this for itself; this is for the nodes where none waits.
    async fn clear_stale_locks(&self) {
        let stuck = self.gates.iter().filter(|gate| gate.looks_stuck());
        let stuck: Vec<_> = stuck.map(|gate| (gate.key().clone(), gate.clone())).collect();
        concurrently(stuck, |(node, gate)| async move {
            if let Ok(_turn) = gate.turn.try_lock()
                && self.hand_over(&node) == HandOver::None
                && let Err(error) = self.clear_stale_lock(&node, &gate).await
            {
                tracing::warn!(%node, error = ?error.to_string(), "cannot check a node lock");
            }
        })
        .await;
    }

    fn report_nodes(self: &Arc<Self>) {
        for (node, closure, details) in self.engine.ledger.take_newly_troubled() {
            let message = match closure {
                Some(closure) => format!("closed to new accelerator pods: {closure}: {details}"),
                None => details,
            };
            self.warn_about_node(&node, closure.map_or("InvalidNodeData", Closure::name), message);
        }
    }

    pub(super) fn warn_about_node(
        self: &Arc<Self>,
        node: &str,
        reason: &'static str,
        message: String,
    ) {
        let about = ObjectReference {
            kind: Some("Node".into()),
            name: Some(node.into()),
            // As the kubelet does it; `kubectl describe node` looks for this.
            uid: Some(node.into()),
            ..ObjectReference::default()
        };
        self.notify(Notice { warns: true, about, reason, message });
    }

    pub(super) fn tell_about_pod(
        self: &Arc<Self>,
        pod: &PodRef,
        warns: bool,
        reason: &'static str,
        message: String,
    ) {
        let about = ObjectReference {
            kind: Some("Pod".into()),
            api_version: Some("v1".into()),
            namespace: Some(pod.namespace.to_string()),
            name: Some(pod.name.to_string()),
            uid: Some(pod.uid.to_string()),
            ..ObjectReference::default()
        };
        self.notify(Notice { warns, about, reason, message });
    }

    pub(super) fn notify(self: &Arc<Self>, notice: Notice) {
        if notice.warns {
            tracing::warn!(object = notice.about.name.as_deref(), reason = notice.reason, details = ?notice.message);
        }
        self.chore("record an Event", move |cluster| {
            let notice = notice.clone();
            async move { cluster.api.notify(notice).await }
        });
    }

    pub(super) fn label(self: &Arc<Self>, pod: PodRef, labels: Strings) {
        self.chore("label a pod", move |cluster| {
            let (pod, patch) =
                (pod.clone(), PodPatch { labels: labels.clone(), ..PodPatch::default() });
            async move { cluster.api.patch_pod(&pod, patch).await.map(drop) }
        });
    }

    /// Makes a write in the background, and tries again for a minute or so if the server is away.
    fn chore<F>(
        self: &Arc<Self>,
        what: &'static str,
        write: impl Fn(Arc<Self>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<(), ApiError>> + Send,
    {
        let cluster = self.clone();
        self.spawn(async move {
            for attempt in 1..=CHORE_ATTEMPTS {
                let permit = cluster.chores.acquire().await;
                let Err(error) = write(cluster.clone()).await else { return };
                drop(permit);
                if attempt == CHORE_ATTEMPTS || matches!(error, ApiError::Rejected(_)) {
                    return tracing::warn!(error = ?error.to_string(), "cannot {what}");
                }
                sleep(Duration::from_millis(250 << attempt)).await;
            }
        });
    }
}

pub(super) async fn concurrently<T, F: Future<Output = ()>>(
    items: Vec<T>,
    job: impl FnMut(T) -> F,
) {
    futures::stream::iter(items).for_each_concurrent(MAX_CHORES, job).await;
}
