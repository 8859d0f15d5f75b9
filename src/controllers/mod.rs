//! The loops that act on what the engine knows. Each runs as its own task and owns its retries.

mod capacity;
mod claims;
mod make_room;
pub mod node_notes;
mod nominations;
mod placeholders;
mod recovery;
mod requeue;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tokio::time::{Instant, sleep};

use crate::app::App;
use crate::bind::Binder;
use crate::device::Totals;
use crate::engine::Engine;
use crate::k8s::api::{Eviction, StatusPatch};
use crate::k8s::objects::Node;
use crate::k8s::{Api, ApiError};
use crate::model::PodRef;
use crate::tasks::Tasks;
use crate::telemetry::TELEMETRY;

const TICK: Duration = Duration::from_millis(100);

trait Controller: Send + 'static {
    const NAME: &str;
    /// The pause between two runs.
    const PERIOD: Duration = Duration::from_millis(500);

    /// It runs only while the engine is ready.
    fn reconcile(&mut self) -> impl Future<Output = ()> + Send;
}

pub fn start(app: &App, tasks: &mut Tasks) {
    let engine = app.engine.clone();
    tasks.spawn("clock", async move {
        let start = Instant::now();
        loop {
            engine.tick(start.elapsed());
            sleep(TICK).await;
        }
    });
    run(app, tasks, requeue::Requeue::new(app));
    run(app, tasks, claims::ClaimRequeue::new(app));
    run(app, tasks, make_room::MakeRoom::new(app));
    run(app, tasks, nominations::UnusedNominations::new(app));
    run(app, tasks, recovery::Recoverer::new(app));
    run(app, tasks, recovery::RetryCounts::new(app));
    run(app, tasks, recovery::ResetConfigs::new(app));
    run(app, tasks, capacity::Capacity::new(app));
    run(app, tasks, node_notes::NodeNotes::new(app));
    run(app, tasks, warnings::Warnings::new(app));
    if app.options.placeholders {
        run(app, tasks, placeholders::Placeholders::new(app));
    }
    run(app, tasks, UnconfirmedBindings(app.binder.clone()));
    run(app, tasks, StaleLocks(app.binder.clone()));
}

fn run<C: Controller>(app: &App, tasks: &mut Tasks, mut controller: C) {
    let engine = app.engine.clone();
    tasks.spawn(C::NAME, async move {
        loop {
            sleep(C::PERIOD).await;
            if engine.is_ready() {
                controller.reconcile().await;
                tracing::trace!("reconciled {}.", C::NAME);
            }
        }
    });
}

struct UnconfirmedBindings(Arc<Binder>);

impl Controller for UnconfirmedBindings {
    const NAME: &str = "unconfirmed-bindings";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn reconcile(&mut self) {
        tokio::join!(self.0.settle_unconfirmed(), self.0.settle_unconfirmed_claims());
    }
}

struct StaleLocks(Arc<Binder>);

impl Controller for StaleLocks {
    const NAME: &str = "stale-locks";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn reconcile(&mut self) {
        self.0.clear_stale_locks().await;
    }
}

/// What the watch last showed of the things that controllers write on a node.
#[derive(Default)]
pub struct NodeStatus {
    /// `None` for a node that we do not serve.
    pub notes: Option<node_notes::Notes>,
    /// What has yet to be written for the node to show its totals.
    unpublished: Option<StatusPatch>,
}

impl NodeStatus {
    /// `totals` is `None` if they are not ours to publish.
    pub fn update(&mut self, node: &Node, is_ours: bool, totals: Option<&Totals>) {
        self.notes = is_ours.then(|| node_notes::on(node));
        if let Some(totals) = totals {
            self.unpublished = capacity::difference(node, totals);
        }
    }
}

/// `cause` is a label of the evictions metric.
async fn evict(
    api: &dyn Api,
    engine: &Engine,
    pod: &PodRef,
    how: Eviction,
    cause: &'static str,
) -> Result<(), ApiError> {
    // Other pods of its gang may have gone already, so one lost request must not stop the rest.
    let retries = ConstantBuilder::new().with_delay(Duration::from_millis(200)).with_max_times(2);
    let attempt = || api.evict(pod, how);
    attempt.retry(retries).when(|error| matches!(error, ApiError::Unknown(_))).await?;
    tracing::info!(%pod, cause, "evicted");
    TELEMETRY.evictions.get_or_create(&[("cause", cause)]).inc();
    engine.mark_leaving(&pod.uid);
    Ok(())
}
