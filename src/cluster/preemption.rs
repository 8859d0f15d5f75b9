//! kube-scheduler never preempts for a shortage that only we see, so we do.

use std::collections::HashMap;
use std::sync::Arc;

use super::Cluster;
use super::api::{ApiError, Budget};
use crate::engine::Refused;
use crate::model::{PodRef, Uid};
use crate::telemetry::TELEMETRY;

const PREEMPTORS_PER_ROUND: usize = 8;

impl Cluster {
    pub(super) async fn preempt(self: &Arc<Self>) {
        for refused in
            std::iter::from_fn(|| self.engine.next_preemptor()).take(PREEMPTORS_PER_ROUND)
        {
            if let Err(error) = self.preempt_for(&refused).await {
                self.engine.ledger.withdraw_nomination(&refused.0.uid);
                tracing::warn!(pod = %refused.0, error = ?error.to_string(), "cannot preempt");
            }
        }
    }

    async fn preempt_for(self: &Arc<Self>, refused: &Arc<Refused>) -> Result<(), ApiError> {
        let (pod, request, offered) = &**refused;
        // Only the scheduler knows which nodes suit the pod, so have it ask again.
        if !offered.is_known() {
            return self.fence(pod).await.map(drop);
        }
        // Nobody is evicted on a caller's word alone.
        if !self
            .pending
            .get(&pod.uid)
            .is_some_and(|pending| pending.request.as_ref().as_ref() == Ok(request))
        {
            return Ok(());
        }
        // The budgets of a namespace are fetched when it first has a victim, and may then rule it out.
        let mut budgets = HashMap::<Arc<str>, Arc<[Budget]>>::new();
        let (node, victims) = loop {
            let (cluster, refused, known) = (self.clone(), refused.clone(), budgets.clone());
            let search = move || {
                let allows = |budget: &Budget, pods: &[&Uid]| {
                    pods.iter().filter(|&&pod| budget.pods.contains(pod)).count() <= budget.allowed
                };
                cluster.engine.find_victims(&refused, &|pods| {
                    known
                        .values()
                        .flat_map(|budgets| budgets.iter())
                        .all(|budget| allows(budget, pods))
                })
            };
            let Ok(Some((node, victims))) = tokio::task::spawn_blocking(search).await else {
                return Ok(());
            };
            match victims.iter().find(|victim| !budgets.contains_key(&victim.namespace)) {
                Some(PodRef { namespace, .. }) => {
                    budgets.insert(namespace.clone(), self.api.budgets(namespace).await?.into())
                }
                None => break (node, victims),
            };
        };
        if !self.api.still_leads().await?
            || self.engine.nominate(pod, request, &node, &victims).is_err()
        {
            return Ok(());
        }
        for victim in &victims {
            self.evict(victim, false, "preemption").await?;
            self.tell_about_pod(
                victim,
                false,
                "Preempted",
                format!("evicted for pod {} of higher priority on {node}", pod.uid),
            );
        }
        self.tell_about_pod(
            pod,
            false,
            "Preempting",
            format!("cards on {node} are kept for it; pods evicted: {}", victims.len()),
        );
        Ok(())
    }

    pub(super) async fn evict(
        &self,
        pod: &PodRef,
        at_once: bool,
        cause: &'static str,
    ) -> Result<(), ApiError> {
        self.api.evict(pod, at_once).await?;
        tracing::info!(%pod, cause, "evicted");
        TELEMETRY.evictions.get_or_create(&[("cause", cause)]).inc();
        self.engine.ledger.note_leaving(&pod.uid);
        Ok(())
    }
}
