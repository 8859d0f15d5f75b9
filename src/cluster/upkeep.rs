//! What happens with the passing of time.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use tokio::time::{Instant, sleep};

use super::api::ApiError;
use super::fence::Standing;
use super::{Cluster, MAX_CHORES};
use crate::ledger::HandOver;
use crate::model::Closure;

const TICK: Duration = Duration::from_millis(100);
const ROUND: Duration = Duration::from_millis(500);
/// For jobs that ask the API server again each time until they succeed.
const SLOW_ROUND: Duration = Duration::from_secs(1);
/// When one card frees, every waiting pod "fits". The first few take it, and the rest stay asleep.
const WAKES_PER_ROUND: usize = 64;
/// A Binding that the watch has not shown after this long is fenced.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);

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
            this.every(ROUND, || this.write_notes()),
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
                Ok(Standing::Unbound) => self.engine.ledger.release(&claim),
                Ok(Standing::Gone) => self.engine.ledger.release_deleted(&claim),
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
                && matches!(self.hand_over(&node), HandOver::None | HandOver::Paused)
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
}

pub(super) async fn concurrently<T, F: Future<Output = ()>>(
    items: Vec<T>,
    job: impl FnMut(T) -> F,
) {
    futures::stream::iter(items).for_each_concurrent(MAX_CHORES, job).await;
}
