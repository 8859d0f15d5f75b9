//! kube-scheduler's cycle for one pod: filter, prioritize, and the steps of a bind.

use rayon::prelude::*;

use super::fit_cache::MIN_NODES_IN_PARALLEL;
use super::offered::Offered;
use super::pods::PodUpdate;
use super::scoring::{self, NodeScore};
use super::{ClusterState, Engine, NormalizedScore};
use crate::ledger::{AssumedPod, ScheduleError, Trials};
use crate::model::{Decision, PodRef, Reason, Refusal, Request};
use crate::placement::{self, CycleState, Placement};

impl Engine {
    /// The refusal, if any, of each node. If one node alone fits, no scoring follows, so its cards
    /// are reserved now. If none fits, the pod is requeued when one will.
    pub fn filter(
        &self,
        pod: &PodRef,
        request: &Request,
        nodes: &[&str],
    ) -> Result<Vec<Option<Refusal>>, ScheduleError> {
        let mut view = self.start_cycle(pod, request, true)?;
        if let Some(offered) = request.membership.job.as_ref().map(|_| Offered::of(nodes)) {
            let mut state = self.lock();
            state.note_verdict(request, offered);
            view = state.clone();
        }
        // Whatever changes from here on comes later in the log, so the requeuer will see it.
        let generation = view.ledger.log.generation();
        let outcome = view.cycle(pod, request).map_err(ScheduleError::from).and_then(|cycle| {
            let mut refusals =
                self.evaluate_nodes(view, pod, &cycle, nodes, |verdict| verdict.err().cloned())?;
            let mut fitting = (0..nodes.len()).filter(|&node| refusals[node].is_none());
            if let (Some(only), None) = (fitting.next(), fitting.next()) {
                match self.lock().ledger.reserve(pod, &cycle, nodes[only]) {
                    Err(ScheduleError::Refused(refusal)) => refusals[only] = Some(refusal),
                    reserved => reserved?,
                }
            }
            Ok(refusals)
        });
        let fits = outcome.as_ref().is_ok_and(|refusals| refusals.iter().any(Option::is_none));
        let offered = (!fits)
            .then(|| (Offered::of(nodes), self.view().widen_offer(&pod.uid, request, nodes)));
        let pods = &mut self.lock().pods;
        match offered {
            Some((offered, suitable)) => pods.refuse(&pod.uid, offered, suitable, generation),
            None => pods.activate(&pod.uid, None),
        }
        outcome
    }

    /// Scores the nodes and reserves the winner's cards.
    pub fn prioritize(
        &self,
        pod: &PodRef,
        request: &Request,
        nodes: &[&str],
    ) -> Result<Vec<NormalizedScore>, ScheduleError> {
        let view = self.start_cycle(pod, request, true)?;
        let cycle = view.cycle(pod, request)?;
        let mut scores = self.evaluate_nodes(view, pod, &cycle, nodes, |verdict| verdict.ok())?;
        while let Some(best) = scoring::best(&scores) {
            match self.lock().ledger.reserve(pod, &cycle, nodes[best]) {
                Err(ScheduleError::Refused(_)) => scores[best] = None,
                reserved => return reserved.map(|()| scoring::normalize(&scores, request)),
            }
        }
        Ok(scoring::normalize(&scores, request))
    }

    /// Scores the nodes for a pod with no cards by the cards that it would strand there. All the
    /// best are winners. `None` if the pod or its policy prefers otherwise. Reserves nothing.
    pub fn prioritize_without_cards(
        &self,
        request: &Request,
        nodes: &[&str],
    ) -> Option<Vec<NormalizedScore>> {
        let ClusterState { ledger, policies, .. } = self.view();
        let weight = policies.get(request.policy.as_deref()).ok()?.weights.fragmentation;
        if weight == 0 || request.soft_preferences || request.concerns_us() || !self.is_ready() {
            return None;
        }
        let added =
            |node| Some(placement::waste::added_by(ledger.node(node)?.to_ref(), request.host));
        Some(scoring::least_first(
            &nodes.iter().map(|node| added(node).unwrap_or(0.0)).collect::<Vec<_>>(),
        ))
    }

    /// What the pod would get on this node now, were it in no gang. Reserves nothing.
    pub fn preview(&self, request: &Request, node: &str) -> Result<Placement, ScheduleError> {
        self.ensure_ready()?;
        let ClusterState { ledger, policies, .. } = self.view();
        let cycle = CycleState::new(request, &policies, request.membership.several)?;
        let info = ledger.node(node).ok_or(Reason::UnknownNode.unresolvable())?;
        Ok(placement::place(info.to_ref(), &cycle)?)
    }

    /// The first step of a bind: takes the pod's cards on this node.
    pub fn assume(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
        trials: Trials,
    ) -> Result<AssumedPod, ScheduleError> {
        let cycle = self.start_cycle(pod, request, false)?.cycle(pod, request)?;
        let mut state = self.lock();
        let assumed = state.ledger.assume(pod, &cycle, node, trials)?;
        state.pods.activate(&pod.uid, None);
        Ok(assumed)
    }

    /// The last step before the Binding: checks the cards again and starts the hand-over.
    pub fn pre_bind(
        &self,
        assumed: &AssumedPod,
        request: &Request,
    ) -> Result<Decision, ScheduleError> {
        self.ensure_ready()?;
        let cycle = self.view().cycle(&assumed.pod, request)?;
        self.lock().ledger.pre_bind(assumed, &cycle)
    }

    /// Frees the cards of a pod whose Binding can no longer land.
    pub fn forget(&self, assumed: &AssumedPod) {
        self.lock().ledger.forget(assumed);
    }

    /// Frees the cards of a pod that is gone, and whose Binding may have landed first.
    pub fn forget_deleted(&self, assumed: &AssumedPod) {
        self.lock().ledger.forget_deleted(assumed);
    }

    /// A scheduler may be ahead of our watch, so its call can be the first that we hear of a pod.
    pub(super) fn start_cycle(
        &self,
        pod: &PodRef,
        request: &Request,
        unreserve: bool,
    ) -> Result<ClusterState, ScheduleError> {
        self.ensure_ready()?;
        let mut state = self.lock();
        if unreserve {
            state.ledger.unreserve(&pod.uid)?;
        }
        let is_bound = state.ledger.hold_of_pod(&pod.uid).is_some_and(|(_, hold)| hold.is_bound());
        if !is_bound && !state.pods.is_confirmed(&pod.uid) {
            state.update_pod(PodUpdate::scheduled(pod, request));
            state.ledger.review_mix();
        }
        Ok(state.clone())
    }

    /// What `read` makes of each node's verdict.
    fn evaluate_nodes<T>(
        &self,
        view: ClusterState,
        pod: &PodRef,
        cycle: &CycleState,
        nodes: &[&str],
        read: impl Fn(Result<NodeScore, &Refusal>) -> T,
    ) -> Result<Vec<T>, ScheduleError> {
        let has_hold = view.ledger.hold_of_pod(&pod.uid).is_some()
            || view.ledger.has_claim_history(&pod.uid)
            || view.ledger.nominations_for(&pod.uid, cycle.request).next().is_some();
        if cycle.member.is_none() && !has_hold {
            return Ok(self.fit_cache.evaluate(&view.ledger, cycle, nodes, read));
        }
        drop(view);
        let (view, pre_filter) = self.pre_filter(&pod.uid, cycle, nodes, Trials::Ignored)?;
        let evaluate =
            |node: &&str| view.evaluate(&pod.uid, cycle, &pre_filter, Trials::Ignored, node);
        let score = |node| evaluate(node).map(|it| NodeScore::from(&it));
        let verdicts: Vec<_> = match nodes.len() < MIN_NODES_IN_PARALLEL {
            true => nodes.iter().map(score).collect(),
            false => nodes.par_iter().map(score).collect(),
        };
        Ok(verdicts.iter().map(|verdict| read(verdict.as_ref().copied())).collect())
    }
}
