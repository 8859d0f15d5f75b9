//! The operations of a scheduler that asks about one node at a time and tries placements out.
//! Such a scheduler retries every pod each round, so it needs no wake-ups.

use super::ranking::{self, Merit};
use super::{Engine, Rank};
use crate::ledger::{Denial, View};
use crate::model::{PodRef, Reason, Refusal, Request};
use crate::placement::{Goal, Placement};

impl Engine {
    /// Whether a trial on this node would succeed. Reserves nothing.
    pub fn check_trial(&self, pod: &PodRef, request: &Request, node: &str) -> Result<(), Denial> {
        self.ensure_ready()?;
        self.place_among_trials(pod, &self.goal(request, &self.policies.load())?, node)?;
        Ok(())
    }

    /// Reserves nothing: the scheduler will say which node it tries.
    pub fn rank_trials(
        &self,
        pod: &PodRef,
        request: &Request,
        nodes: &[&str],
    ) -> Result<Vec<Rank>, Denial> {
        self.ensure_ready()?;
        let policies = self.policies.load();
        let goal = self.goal(request, &policies)?;
        let merit =
            |node: &&str| self.place_among_trials(pod, &goal, node).ok().as_ref().map(Merit::from);
        Ok(ranking::ranks(&nodes.iter().map(merit).collect::<Vec<_>>(), request))
    }

    pub fn start_trial(&self, pod: &PodRef, request: &Request, node: &str) -> Result<(), Denial> {
        self.ensure_ready()?;
        self.ledger.start_trial(pod, &self.goal(request, &self.policies.load())?, node)
    }

    fn place_among_trials(
        &self,
        pod: &PodRef,
        goal: &Goal,
        node: &str,
    ) -> Result<Placement, Refusal> {
        self.ledger.hear_from_round();
        let placed =
            self.ledger.read(node, |state| state.place_afresh(&pod.uid, goal, View::WithTrials));
        placed.unwrap_or(Err(Reason::UnknownNode.for_good()))
    }
}
