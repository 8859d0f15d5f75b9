//! Tells running pods that their cards have failed, and gets those that opted in onto sound ones.

mod brakes;
mod cause;
mod eviction;
mod reset_config;
mod restart;
mod retry_counts;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use reset_config::ResetConfigs;
pub use retry_counts::RetryCounts;

use super::Controller;
use crate::app::App;
use crate::engine::{ClusterState, FaultSurvey};
use crate::k8s::ApiError;
use crate::k8s::api::PodPatch;
use crate::k8s::objects::{Object, Pod};
use crate::model::{ClosedReason, PodRef, Uid};
use crate::tasks::blocking;
use crate::workload::recovery::{LabelledPod, Mark, Mode, POD_STATUS, Recovery};
use brakes::Brakes;
use cause::Cause;
use eviction::EvictionBatch;

/// A fault must last this long to evict, which also lets a wave of them be seen as one.
const SETTLE: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// For a pod that stays. A change of its labels ends the wait.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub struct Recoverer {
    app: App,
    brakes: Brakes,
    cases: HashMap<Uid, Case>,
    /// By name, the gangs that run in part while the rest waits.
    stalled: HashMap<Arc<str>, restart::Stalled>,
}

/// How far we have come with one pod that may be faulty.
#[derive(Default)]
struct Case {
    /// What the pod has been told, and when.
    told: Option<(String, Instant)>,
    /// `None` before the first look.
    next_look: Option<Instant>,
    /// Its labels at the last look, and whether an isolating fault hit it.
    seen: (Option<Recovery>, bool),
    /// Set once its eviction is decided.
    batch: Option<EvictionBatch>,
}

impl Controller for Recoverer {
    const NAME: &str = "recovery";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn reconcile(&mut self) {
        let suspects = blocking(|| {
            let view = self.app.engine.view();
            let survey = view.survey_faults();
            self.brakes.review(&survey);
            suspects(&view, survey, self.app.store.labelled_pods())
        });
        let mut earlier = std::mem::take(&mut self.cases);
        for (pod, seen) in suspects {
            let mut case = earlier.remove(&pod.uid).unwrap_or_default();
            let has_changed = std::mem::replace(&mut case.seen, seen) != seen;
            if has_changed || case.next_look.is_none_or(|at| at <= Instant::now()) {
                let pause = self.look_at(&pod, &mut case).await.unwrap_or_else(|error| {
                    tracing::warn!(%pod, error = ?error.to_string(), "cannot recover from a fault yet");
                    RETRY_AFTER
                });
                case.next_look = Some(Instant::now() + pause);
            }
            self.cases.insert(pod.uid, case);
        }
        self.restart_stalled_gangs().await;
    }
}

/// The pods that are worth reading from the API server.
fn suspects(
    view: &ClusterState,
    survey: FaultSurvey,
    labelled: Vec<LabelledPod>,
) -> BTreeMap<PodRef, (Option<Recovery>, bool)> {
    let mut suspects: BTreeMap<_, _> =
        survey.pods.into_iter().map(|(pod, _)| (pod, (None, true))).collect();
    for LabelledPod { pod, .. } in labelled {
        let (recovery, Some(node)) = (Recovery::of(&pod), pod.node()) else { continue };
        let is_ours = view
            .ledger
            .node(node)
            .is_none_or(|it| !it.closed.is_some_and(ClosedReason::is_anothers));
        let is_suspect = (recovery.has_failed && recovery.retries > 0)
            || (!recovery.has_failed && recovery.mark.is_some_and(|mark| mark != Mark::Software))
            || (recovery.exits_on_sub_health() && survey.sub_healthy_nodes.contains(node));
        if (is_ours && is_suspect) || suspects.contains_key(&pod.reference()) {
            suspects.entry(pod.reference()).or_default().0 = Some(recovery);
        }
    }
    suspects
}

impl Recoverer {
    pub fn new(app: &App) -> Self {
        let (brakes, cases, stalled) = Default::default();
        Self { app: app.clone(), brakes, cases, stalled }
    }

    /// Returns how long to wait before the next look.
    async fn look_at(&mut self, pod: &PodRef, case: &mut Case) -> Result<Duration, ApiError> {
        let Some(found) = self.staying(pod).await? else { return Ok(RETRY_AFTER) };
        let Some(cause) = Cause::of(&self.app, found) else {
            (case.told, case.batch) = (None, None);
            return Ok(RETRY_AFTER);
        };
        let since = match &case.told {
            Some((told, since)) if *told == cause.words => *since,
            // A source that keeps rewording its report must not put the eviction off for ever.
            told => {
                self.app.recorder.warn_pod(pod, cause.event_reason(), cause.to_string());
                let since = told.as_ref().map_or(Instant::now(), |&(_, since)| since);
                case.told.insert((cause.words.clone(), since)).1
            }
        };
        let settle = self.brakes.delay_for_flapping(&cause, since).unwrap_or(cause.settle());
        if let Some(left) = settle.checked_sub(since.elapsed()) {
            return Ok(left.min(RETRY_AFTER));
        }
        match cause.recovery.mode_under(cause.policy_evicts) {
            Mode::Off => return Ok(LOOK_AGAIN_AFTER),
            // What has begun is counted already.
            _ if self.brakes.halts(&cause)
                || !(case.batch.is_some() || self.brakes.has_allowance()) =>
            {
                return Ok(SETTLE);
            }
            _ if !self.app.api.still_leads().await? => return Ok(RETRY_AFTER),
            Mode::External => return self.leave_to_controller(&cause).await,
            Mode::Grace | Mode::Force => {}
        }
        if case.batch.is_none() {
            case.batch = self.begin_batch(&cause).await?;
            case.batch.iter().for_each(|_| self.brakes.count(Some(&cause)));
        }
        match &mut case.batch {
            Some(batch) => self.evict_all(batch).await.map(|()| RETRY_AFTER),
            None => Ok(LOOK_AGAIN_AFTER),
        }
    }

    async fn leave_to_controller(&mut self, cause: &Cause) -> Result<Duration, ApiError> {
        if cause.pod.annotation(POD_STATUS) != Some(cause.pod_status()) {
            let annotations = [(POD_STATUS, Some(cause.pod_status().into()))].into();
            let patch = PodPatch { annotations, ..PodPatch::default() };
            self.app.api.patch_pod(&cause.pod.reference(), patch).await?;
            self.brakes.count(Some(cause));
        }
        Ok(LOOK_AGAIN_AFTER)
    }

    /// The pod with its job's labels, unless it is gone or going.
    async fn staying(&self, pod: &PodRef) -> Result<Option<Pod>, ApiError> {
        let found = self.app.api.pod(&pod.namespace, &pod.name).await?;
        let found = found.filter(|found| found.reference() == *pod && !found.is_leaving());
        Ok(found.map(|found| self.app.store.with_inherited_labels(&found).into_owned()))
    }
}
