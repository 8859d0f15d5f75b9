//! Volcano's cycle: it asks about one node at a time, and tries placements out in rounds. It
//! retries every pending pod in each round, so its pods need no requeueing.

use std::sync::atomic::Ordering;

use super::gangs::PreFilter;
use super::scoring::{self, NodeScore};
use super::{ClusterState, Engine, NormalizedScore, Offered};
use crate::ledger::{Hold, ScheduleError, Trials};
use crate::model::{PodRef, Reason, Refusal, Request, Uid};
use crate::placement::gang::GangMember;

impl Engine {
    /// Whether a trial on this node would succeed. Reserves nothing.
    pub fn check_trial(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
    ) -> Result<(), ScheduleError> {
        let view = self.start_trial_cycle(pod, request)?;
        let cycle = view.cycle(pod, request)?;
        if !request.membership.constraints.is_by_node_alone
            && !view.pods.suitable_nodes(&pod.uid).is_some_and(|known| known.contains(node))
        {
            self.lock().pods.add_suitable_nodes(&pod.uid, &Offered::of(&[node]));
        }
        // Volcano takes one pod's refusal for that of all pods of its role, so no answer here may
        // depend on which member asks. Scores steer each to its own place, and the trial checks it.
        let by_rank = cycle.member.as_ref().is_some_and(GangMember::lacks_only_own_run);
        let bounds = view.ledger.bounds_with(&pod.uid, &cycle, by_rank);
        let is_for_sibling = |hold: &Hold| {
            hold.is_nominated()
                && hold.gang().is_some_and(|it| Some(it) == request.membership.job.as_ref())
        };
        match view.evaluate(
            &pod.uid,
            &cycle,
            &PreFilter { bounds, ..PreFilter::default() },
            Trials::Counted,
            node,
        ) {
            Err(Refusal { reason: Reason::KeptForPod(_), .. })
                if view.ledger.node(node).is_some_and(|it| it.holds.iter().any(is_for_sibling)) =>
            {
                Ok(())
            }
            verdict => Ok(verdict.map(drop)?),
        }
    }

    /// Reserves nothing: the scheduler will say which node it tries. A gang is planned on these
    /// nodes only, and so within any limits that the scheduler has for it.
    pub fn prioritize_trials(
        &self,
        pod: &PodRef,
        request: &Request,
        nodes: &[&str],
    ) -> Result<Vec<NormalizedScore>, ScheduleError> {
        let cycle = self.start_trial_cycle(pod, request)?.cycle(pod, request)?;
        let (view, pre_filter) = self.pre_filter(&pod.uid, &cycle, nodes, Trials::Counted)?;
        let evaluate = |node| view.evaluate(&pod.uid, &cycle, &pre_filter, Trials::Counted, node);
        let scores = nodes.iter().map(|node| evaluate(node).ok().as_ref().map(NodeScore::from));
        Ok(scoring::normalize(&scores.collect::<Vec<_>>(), request))
    }

    pub fn start_trial(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
    ) -> Result<(), ScheduleError> {
        let cycle = self.start_trial_cycle(pod, request)?.cycle(pod, request)?;
        self.lock().ledger.start_trial(pod, &cycle, node)
    }

    pub fn discard_trial(&self, uid: &Uid) {
        self.lock().ledger.discard_trial(uid);
    }

    /// `is_still_there` says whether Volcano still counts a pod on the node.
    pub fn settle_trials(&self, node: &str, is_still_there: impl Fn(&PodRef) -> bool) {
        self.lock().ledger.settle_trials(node, is_still_there);
    }

    pub fn end_round(&self) {
        self.lock().ledger.end_round();
    }

    fn start_trial_cycle(
        &self,
        pod: &PodRef,
        request: &Request,
    ) -> Result<ClusterState, ScheduleError> {
        self.in_round.store(true, Ordering::Relaxed);
        self.start_cycle(pod, request, false)
    }
}
