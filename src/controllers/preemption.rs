//! kube-scheduler never preempts for a shortage that only we see, so we do.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Controller, evict};
use crate::app::App;
use crate::bind::fence;
use crate::engine::{Engine, Offered};
use crate::k8s::api::Budget;
use crate::k8s::{Api, ApiError, Recorder};
use crate::model::{PodRef, Request, Uid};
use crate::tasks::blocking;

const PREEMPTORS_PER_RUN: usize = 8;
/// A disruption budget may allow later what it does not now.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// By namespace. Each is listed once in a run, when it first has a victim.
type Budgets = HashMap<Arc<str>, Vec<Budget>>;

pub struct Preemption {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    recorder: Arc<Recorder>,
    /// By pod: the attempt for which it last tried to preempt, and when.
    tried: HashMap<Uid, (u64, Instant)>,
}

impl Controller for Preemption {
    const NAME: &str = "preemption";

    async fn reconcile(&mut self) {
        let (view, mut budgets) = (self.engine.view(), Budgets::new());
        self.tried.retain(|uid, _| view.pods.get(uid).is_some_and(|info| info.request.is_some()));
        let preemptors = view.pods.unschedulable().filter_map(|(info, refused)| {
            let request = info.request.clone().filter(|request| view.may_preempt(request))?;
            let tried = self.tried.get(&info.pod.uid);
            let is_due = tried.is_none_or(|&(attempt, at)| {
                attempt != refused.attempt || at.elapsed() >= RETRY_AFTER
            });
            // Nobody is evicted on a caller's word alone.
            (is_due && view.pods.is_confirmed(&info.pod.uid))
                .then(|| (info.clone(), request, refused.clone()))
        });
        let mut preemptors: Vec<_> = preemptors.collect();
        drop(view);
        preemptors.sort_by_key(|(info, request, _)| {
            (Reverse(request.priority), info.first_refused, info.number)
        });
        // Pods take turns, so that those for which no eviction helps cannot starve the others.
        preemptors.sort_by_key(|(info, ..)| self.tried.get(&info.pod.uid).map(|&(_, at)| at));
        preemptors.truncate(PREEMPTORS_PER_RUN);
        preemptors.sort_by_key(|(_, request, _)| Reverse(request.priority));
        for (info, request, refused) in preemptors {
            let pod = &info.pod;
            self.tried.insert(pod.uid.clone(), (refused.attempt, Instant::now()));
            let outcome = match &refused.offered {
                Some(offered) => self.preempt(pod, &request, offered, &mut budgets).await,
                // Only the scheduler knows which nodes suit the pod, so it must ask us again.
                None => fence(&*self.api, pod)
                    .await
                    .map(|_| self.engine.requeued(&pod.uid, refused.attempt)),
            };
            if let Err(error) = outcome {
                self.engine.withdraw_nomination(&pod.uid);
                tracing::warn!(%pod, error = ?error.to_string(), "cannot preempt");
            }
        }
    }
}

impl Preemption {
    pub fn new(app: &App) -> Self {
        let App { api, engine, recorder, .. } = app.clone();
        Self { api, engine, recorder, tried: HashMap::new() }
    }

    async fn preempt(
        &self,
        pod: &PodRef,
        request: &Request,
        offered: &Offered,
        budgets: &mut Budgets,
    ) -> Result<(), ApiError> {
        let plan = loop {
            let allows = |budget: &Budget, pods: &[&Uid]| {
                pods.iter().filter(|&&pod| budget.pods.contains(pod)).count() <= budget.allowed
            };
            let is_permitted =
                |pods: &[&Uid]| budgets.values().flatten().all(|budget| allows(budget, pods));
            let Some(plan) = blocking(|| {
                self.engine.view().plan_preemption(pod, request, offered, &is_permitted)
            }) else {
                return Ok(());
            };
            let Some(PodRef { namespace, .. }) =
                plan.victims.iter().find(|it| !budgets.contains_key(&it.namespace))
            else {
                break plan;
            };
            budgets.insert(namespace.clone(), self.api.budgets(namespace).await?);
        };
        if !self.api.still_leads().await? || self.engine.commit(plan.statement).is_err() {
            return Ok(());
        }
        let node = &plan.node;
        for victim in &plan.victims {
            evict(&*self.api, &self.engine, victim, false, "preemption").await?;
            for budget in budgets.values_mut().flatten().filter(|it| it.pods.contains(&victim.uid))
            {
                budget.allowed = budget.allowed.saturating_sub(1);
            }
            let message = format!("evicted for pod {} of higher priority on {node}", pod.uid);
            self.recorder.tell_pod(victim, "Preempted", message);
        }
        let message =
            format!("cards on {node} are kept for it; pods evicted: {}", plan.victims.len());
        self.recorder.tell_pod(pod, "Preempting", message);
        Ok(())
    }
}
