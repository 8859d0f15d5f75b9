//! Decides which pods go with a faulty one, holds room for their gang if it can, and evicts them.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::cause::{Cause, CauseKind};
use super::{Recoverer, reset_config, retry_counts};
use crate::controllers::evict;
use crate::engine::{ClusterState, RoomPlan};
use crate::k8s::ApiError;
use crate::k8s::api::{Eviction, with_retries};
use crate::k8s::objects::Pod;
use crate::model::{Node, PodRef, Uid};
use crate::tasks::blocking;
use crate::text::some_of;
use crate::workload::recovery::{Mark, Mode, Recovery, Scope, SubHealthStrategy};

/// How many times a restart is planned if the cluster changes under the plan.
const ATTEMPTS: usize = 3;

/// The evictions for one cause.
pub struct EvictionBatch {
    /// The last goes first. Their replacements are not among them.
    pub victims: Vec<(PodRef, Eviction)>,
    /// The reason of their Events, and the label of the evictions metric.
    pub names: (&'static str, &'static str),
    pub message: String,
    /// The gang for which room is held.
    pub restart: Option<Arc<str>>,
    /// The job that has one retry less afterwards.
    pub retry: Option<String>,
}

impl Recoverer {
    /// `None` for a failed pod whose job has no retry left.
    pub(super) async fn begin_batch(
        &self,
        cause: &Cause,
    ) -> Result<Option<EvictionBatch>, ApiError> {
        let (api, pod, job) =
            (&*self.app.api, cause.pod.reference(), cause.membership.job.as_ref());
        let (view, mut faulty, mut retry) = (self.app.engine.view(), vec![cause.pod.clone()], None);
        if cause.kind == CauseKind::Failed {
            let Some(key) = retry_counts::key_if_any_left(api, &cause.pod).await? else {
                let message = "the pod is not evicted, since its job has no retries left";
                self.app.recorder.warn_pod(&pod, "NoRetryLeft", message.into());
                return Ok(None);
            };
            retry = Some(key).filter(|_| cause.costs_a_retry);
            faulty.extend(self.failed_beside(cause));
        }
        let references: Vec<PodRef> = faulty.iter().map(Pod::reference).collect();
        let whole = job.filter(|job| {
            let needs_all = cause.recovery.scope == Scope::Job
                && !cause.membership.loose
                && !view.has_minimum_without(job, &Vec::from_iter(&references));
            needs_all || faulty.iter().any(|pod| Recovery::of(pod).is_master)
        });
        // The faulty pod goes last: while it stays, a batch that was cut short is taken up again.
        if let Some(job) = whole {
            let others = self.consenting_pods(&view, job, cause.policy_evicts).await?;
            faulty.extend(others.into_iter().filter(|it| !references.contains(&it.reference())));
        }
        let exit = cause
            .recovery
            .sub_health
            .filter(|_| matches!(cause.kind, CauseKind::SubHealth | CauseKind::Switched));
        let how = |pod: &Pod| match exit {
            Some(SubHealthStrategy::GraceExit) => Eviction::Graceful,
            Some(_) => Eviction::AtOnce,
            None => self.eviction_of(&view, pod),
        };
        let mut batch = EvictionBatch {
            victims: faulty.iter().map(|pod| (pod.reference(), how(pod))).collect(),
            names: cause.eviction_names(),
            message: format!("evicted because of pod {pod}: {cause}"),
            restart: None,
            retry,
        };
        if !self.may_all_go(&batch).await? {
            return Err(ApiError::Rejected("its pods may not all be evicted".into()));
        }
        if let Some(job) = whole {
            self.hold_room(job, &mut batch, |view| view.plan_restart(job, api.now()));
        }
        // Under process recovery, clusterd tells the job itself.
        if exit == Some(SubHealthStrategy::GraceExit) && cause.recovery.scope != Scope::Pod {
            reset_config::announce_exit(&self.app, &cause.pod).await;
        }
        Ok(Some(batch))
    }

    /// Pods that fail together cost their job one retry.
    fn failed_beside(&self, cause: &Cause) -> Vec<Pod> {
        let of_job = self
            .app
            .store
            .labelled_pods()
            .into_iter()
            .filter(|it| it.job.is_some() && it.job == cause.membership.job);
        let has_failed = |pod: &Pod| {
            let recovery = Recovery::of(pod);
            (recovery.has_failed || recovery.mark == Some(Mark::Software))
                && recovery.may_be_evicted(cause.policy_evicts)
        };
        of_job
            .map(|it| it.pod)
            .filter(|it| has_failed(it) && it.reference() != cause.pod.reference())
            .collect()
    }

    /// The job's running pods that have opted in. The policy speaks only for those with cards.
    pub(super) async fn consenting_pods(
        &self,
        view: &ClusterState,
        job: &str,
        policy_evicts: bool,
    ) -> Result<Vec<Pod>, ApiError> {
        let read = async |(pod, has_cards): (PodRef, bool)| {
            let found = self.staying(&pod).await?;
            Ok(found.filter(|it| Recovery::of(it).may_be_evicted(policy_evicts && has_cards)))
        };
        let reads: Vec<_> = view.running_pods(job).into_iter().map(read).collect();
        let found: Result<Vec<_>, ApiError> =
            futures::stream::iter(reads).buffered(16).try_collect().await;
        Ok(found?.into_iter().flatten().collect())
    }

    /// No kubelet would end a pod on an unreachable node, so its namesake could never be created.
    pub(super) fn eviction_of(&self, view: &ClusterState, pod: &Pod) -> Eviction {
        let info = pod.node().and_then(|node| view.ledger.node(node));
        let is_down = info.and_then(|info| info.node.as_ref()).is_some_and(Node::is_unreachable);
        match Recovery::of(pod).mode {
            Some(Mode::Force) => Eviction::AtOnce,
            Some(Mode::Grace) if is_down => Eviction::AtOnce,
            _ => Eviction::Graceful,
        }
    }

    /// Holds room for the gang if there is a plan, and all of its pods are in the batch.
    pub(super) fn hold_room(
        &self,
        gang: &Arc<str>,
        batch: &mut EvictionBatch,
        plan: impl Fn(&ClusterState) -> Option<RoomPlan>,
    ) {
        let engine = &self.app.engine;
        let is_agreed = |plan: &RoomPlan| {
            plan.victims.iter().all(|it| batch.victims.iter().any(|(pod, _)| *pod == it.pod))
        };
        let plan = || blocking(|| plan(&engine.view())).filter(is_agreed);
        let hold = |plan: RoomPlan| {
            let nodes = some_of(&plan.nodes, 4);
            engine.begin_restart(gang, plan).ok().map(|()| nodes)
        };
        if let Some(nodes) = (0..ATTEMPTS).map_while(|_| plan()).find_map(hold) {
            batch.message += &format!("; cards on {nodes} are kept for the gang's new pods");
            batch.restart = Some(gang.clone());
        }
    }

    /// A budget that refused halfway would cost the job its sound pods, and leave it the faulty one.
    pub(super) async fn may_all_go(
        &self,
        EvictionBatch { victims, .. }: &EvictionBatch,
    ) -> Result<bool, ApiError> {
        let Some((first, _)) = victims.first() else { return Ok(false) };
        // A budget does not keep a pod that has failed, and a dry run says all about a single one.
        let view = self.app.engine.view();
        let uids = victims.iter().map(|(pod, _)| &pod.uid);
        let uids: Vec<&Uid> = uids.filter(|uid| view.ledger.hold_of_pod(uid).is_some()).collect();
        let mut may_go = uids.len() < 2
            || self.app.api.budgets(&first.namespace).await?.iter().all(|it| it.allows(&uids));
        for (pod, _) in victims {
            may_go = may_go && self.app.api.evict(pod, Eviction::DryRun).await.is_ok();
        }
        if !may_go {
            let message = "no pod is evicted yet, since a disruption budget or the API server blocks the eviction of this pod or of another in its gang";
            self.app.recorder.warn_pod(first, "EvictionRefused", message.into());
        }
        Ok(may_go)
    }

    pub(super) async fn evict_all(&self, batch: &mut EvictionBatch) -> Result<(), ApiError> {
        let (app, (reason, label)) = (&self.app, batch.names);
        while let Some((pod, how)) = batch.victims.last() {
            if self.staying(pod).await?.is_some() {
                let evicted = evict(&*app.api, &app.engine, pod, *how, label).await;
                if let Some(gang) = batch.restart.take_if(|_| evicted.is_err()) {
                    app.engine.cancel_restart(&gang);
                }
                evicted?;
                app.recorder.warn_pod(pod, reason, batch.message.clone());
            }
            batch.victims.pop();
        }
        // Only now: MindCluster's operator fails a job that has a failed pod and no retry left.
        match batch.retry.take() {
            Some(job) => with_retries(|| retry_counts::spend(&*app.api, &job)).await,
            None => Ok(()),
        }
    }
}
