//! Restarts a gang whose waiting pods fit nowhere beside its running ones, or says that this would help.

use std::time::Duration;

use tokio::time::Instant;

use super::eviction::EvictionBatch;
use super::{LOOK_AGAIN_AFTER, RETRY_AFTER, Recoverer, SETTLE};
use crate::engine::{Action, ClusterState, Job, Limits, RoomOutcome};
use crate::k8s::ApiError;
use crate::tasks::blocking;
use crate::text::some_of;
use crate::workload::recovery::Recovery;

/// Long enough for preemption to make room in place, and for a device plugin to restart.
const RESTART_AFTER: Duration = Duration::from_secs(15);
/// A restart that has not helped is not tried again sooner.
const PAUSE_AFTER_RESTART: Duration = Duration::from_secs(600);
const PLANS_PER_RUN: usize = 8;

pub struct Stalled {
    since: Instant,
    next_look: Instant,
    is_restarted: bool,
}

impl Recoverer {
    pub(super) async fn restart_stalled_gangs(&mut self) {
        let (view, now) = (self.app.engine.view(), Instant::now());
        let mut jobs = blocking(|| view.waiting_jobs(self.app.api.now()));
        jobs.retain(|job| view.is_half_running(job));
        self.stalled.retain(|name, it| {
            (it.is_restarted && it.next_look > now) || jobs.iter().any(|job| job.name == *name)
        });
        let is_due = |job: &&Job| {
            let first = Stalled { since: now, next_look: now + SETTLE, is_restarted: false };
            self.stalled.entry(job.name.clone()).or_insert(first).next_look <= now
        };
        for job in Vec::from_iter(jobs.iter().filter(is_due).take(PLANS_PER_RUN)) {
            let pause = self.restart(job).await.unwrap_or_else(|error| {
                tracing::warn!(pod = %job.pod, error = ?error.to_string(), "cannot restart its gang yet");
                RETRY_AFTER
            });
            self.stalled.entry(job.name.clone()).and_modify(|it| {
                (it.next_look, it.is_restarted) =
                    (Instant::now() + pause, pause == PAUSE_AFTER_RESTART)
            });
        }
    }

    /// Returns how long to wait before the next look.
    async fn restart(&mut self, job: &Job) -> Result<Duration, ApiError> {
        let (view, app) = (self.app.engine.view(), self.app.clone());
        let Some(waiting) = app.store.pending_pod(&job.pod.uid) else { return Ok(RETRY_AFTER) };
        let recovery = Recovery::of(&app.store.with_inherited_labels(&waiting));
        if !recovery.allows_restart() {
            return Ok(LOOK_AGAIN_AFTER);
        }
        let plan = |view: &ClusterState| match view.plan_room(job, Action::Restart, Limits::NONE)? {
            RoomOutcome::Planned(plan) => Some(*plan),
            _ => None,
        };
        let Some(first) = blocking(|| plan(&view)) else { return Ok(RETRY_AFTER) };
        let policy_evicts = view.policy_restarts(job.request());
        let consenting = self.consenting_pods(&view, &job.name, policy_evicts).await?;
        if !first
            .victims
            .iter()
            .all(|victim| consenting.iter().any(|pod| pod.reference() == victim.pod))
        {
            let message = format!(
                "no node near the running pods of its gang has room for this pod, but the whole gang would fit on {}; \
                delete those pods, or label them fault-scheduling=grace to have toposched restart the gang",
                some_of(&first.nodes, 4)
            );
            app.recorder.warn_pod(&job.pod, "RestartWouldHelp", message);
            return Ok(2 * RETRY_AFTER);
        }
        let waited = self.stalled.get(&job.name).map_or(Duration::ZERO, |it| it.since.elapsed());
        if let Some(left) = RESTART_AFTER.checked_sub(waited) {
            return Ok(left);
        }
        if self.brakes.is_halted || !self.brakes.has_allowance() || !app.api.still_leads().await? {
            return Ok(RETRY_AFTER);
        }
        let mut batch = EvictionBatch {
            victims: consenting
                .iter()
                .map(|pod| (pod.reference(), self.eviction_of(&view, pod)))
                .collect(),
            names: ("EvictedForRestart", "restart"),
            message: format!(
                "evicted because pod {} fits nowhere beside the rest of its gang",
                job.pod
            ),
            restart: None,
            retry: None,
        };
        if self.may_all_go(&batch).await? {
            self.hold_room(&job.name, &mut batch, plan);
        }
        if batch.restart.is_none() {
            return Ok(RETRY_AFTER);
        }
        self.brakes.count(None);
        app.recorder.tell_pod(
            &job.pod,
            "RestartingGang",
            "the running pods of its gang are evicted, so that all of them can start elsewhere"
                .into(),
        );
        self.evict_all(&mut batch).await.map(|()| PAUSE_AFTER_RESTART)
    }
}
