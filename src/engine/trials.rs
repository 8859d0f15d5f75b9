//! The operations of a scheduler that asks about one node at a time and tries placements out.
//! Such a scheduler retries every pod each round, so it needs no wake-ups.

use super::ranking;
use super::{Engine, Rank};
use crate::ledger::{Commitment, Denial, Steering, View};
use crate::model::{PodRef, Request};

impl Engine {
    /// Whether a trial on this node would succeed. Reserves nothing.
    pub fn check_trial(&self, pod: &PodRef, request: &Request, node: &str) -> Result<(), Denial> {
        self.ensure_ready()?;
        self.ledger.hear_from_round();
        let policies = self.policies.load();
        let goal = self.goal(pod, request, &policies)?;
        let steering =
            Steering { bounds: self.ledger.bounds_of(&pod.uid, &goal), ..Steering::default() };
        self.judge(&pod.uid, &goal, &steering, View::WithTrials, node)?;
        Ok(())
    }

    /// Reserves nothing: the scheduler will say which node it tries. A gang is planned on these
    /// nodes only, and so within any limits that the scheduler has for it.
    pub fn rank_trials(
        &self,
        pod: &PodRef,
        request: &Request,
        nodes: &[&str],
    ) -> Result<Vec<Rank>, Denial> {
        self.ensure_ready()?;
        self.ledger.hear_from_round();
        let policies = self.policies.load();
        let goal = self.goal(pod, request, &policies)?;
        let steering = self.ledger.steer(&pod.uid, &goal, nodes, Commitment::InTrials);
        let merit = |node: &&str| {
            self.judge(&pod.uid, &goal, &steering, View::WithTrials, node).ok().map(Into::into)
        };
        Ok(ranking::ranks(&nodes.iter().map(merit).collect::<Vec<_>>(), request))
    }

    pub fn start_trial(&self, pod: &PodRef, request: &Request, node: &str) -> Result<(), Denial> {
        self.ensure_ready()?;
        self.ledger.start_trial(pod, &self.goal(pod, request, &self.policies.load())?, node)
    }
}
