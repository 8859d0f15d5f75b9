//! Keeps the census of jobs, and applies a gang's plan to its members.

use std::collections::HashMap;
use std::sync::Arc;

use super::Engine;
use super::jobs::{Enlisted, Sighting};
use super::ranking::Prospect;
use crate::ledger::{Commitment, NodeState, Steering, View};
use crate::model::{NodeName, PodRef, Reason, Refusal, Request, Uid, Workload, closeness};
use crate::placement::Goal;
use crate::placement::gang::Party;
use crate::policy::Policies;

impl Engine {
    pub fn see_member(&self, uid: &Uid, sighting: Sighting) {
        if let Some(emptied) = self.jobs.see(uid, sighting) {
            self.ledger.disband(&emptied);
        }
        // One pod fewer needs a place.
        if let Sighting::WithoutCards(membership) = sighting {
            self.waiting.reconsider(membership.job.as_slice());
        }
    }

    pub fn forget_member(&self, uid: &str) {
        let job = self.jobs.job_of(uid);
        if let Some(emptied) = self.jobs.forget(uid) {
            self.ledger.disband(&emptied);
        }
        // The rest may fit without it.
        self.waiting.reconsider(job.as_slice());
    }

    /// `None` if the cluster does not have the kind.
    pub fn set_workloads(
        &self,
        kind: &'static str,
        workloads: Option<HashMap<Arc<str>, Workload>>,
    ) {
        self.waiting.reconsider(&self.jobs.set_workloads(kind, workloads));
    }

    pub fn set_workload(&self, kind: &'static str, name: Arc<str>, workload: Option<Workload>) {
        self.waiting.reconsider(&self.jobs.set_workload(kind, name, workload));
    }

    /// After a restart, takes back the seats of the all-or-nothing gangs that have begun.
    pub fn resume_gangs(&self) {
        let (policies, nodes) = (self.policies.load(), self.node_names());
        let nodes: Vec<&str> = nodes.iter().map(NodeName::as_str).collect();
        for (uid, request) in self.jobs.half_bound() {
            if let Ok(goal) = self.goal_in_job(&uid, &request, &policies)
                && goal.party.as_ref().is_some_and(|party| party.all_or_nothing)
            {
                self.ledger.steer(&uid, &goal, &nodes, Commitment::PodByPod);
            }
        }
    }

    pub fn node_names(&self) -> Vec<NodeName> {
        let mut names = Vec::new();
        self.ledger.for_each_node(|name, _| names.push(name.clone()));
        names
    }

    pub(super) fn goal<'a>(
        &self,
        pod: &PodRef,
        request: &'a Request,
        policies: &'a Policies,
    ) -> Result<Goal<'a>, Refusal> {
        let goal = self.goal_in_job(&pod.uid, request, policies)?;
        Ok(Goal {
            allowances: self.ledger.allowances(&pod.namespace, goal.own_holds(&pod.uid)),
            ..goal
        })
    }

    fn goal_in_job<'a>(
        &self,
        uid: &Uid,
        request: &'a Request,
        policies: &'a Policies,
    ) -> Result<Goal<'a>, Refusal> {
        let (mut goal, gang) = self.goal_and_gang(uid, request, policies)?;
        if let Some((gang, rank)) = gang {
            goal.party = Party::new(gang, rank, request, goal.policy)?;
        }
        Ok(goal)
    }

    /// The goal of the pod by itself, and its gang with its rank there.
    pub(super) fn goal_and_gang<'a>(
        &self,
        uid: &Uid,
        request: &'a Request,
        policies: &'a Policies,
    ) -> Result<(Goal<'a>, Option<Enlisted>), Refusal> {
        let (membership, gang) = (&request.membership, self.jobs.gang_of(uid, request));
        let has_others = gang.as_ref().is_some_and(|(gang, _)| gang.members.len() > 1);
        let goal = Goal::new(request, policies, membership.several || has_others)?;
        let rank =
            membership.rank.or(gang.as_ref().map(|&(_, rank)| rank)).or(membership.post.index);
        Ok((Goal { rank: rank.unwrap_or(0), ..goal }, gang))
    }

    /// What the pod would get on the node, within what its gang allows.
    pub(super) fn judge(
        &self,
        uid: &str,
        goal: &Goal,
        steering: &Steering,
        view: View,
        node: &str,
    ) -> Result<Prospect, Refusal> {
        let judged = self.ledger.read(node, |state: &NodeState| {
            let placement = state.place_afresh(uid, goal, view)?;
            let address = state.host().address;
            steering.bounds.admit(node, address)?;
            let is_whole = |party: &&Party| party.gang.declared.is_some_and(|size| size > 1);
            match goal.party.as_ref().filter(|party| view == View::WithTrials && is_whole(party)) {
                Some(party) => state.ensure_not_busy_for_gang(&party.gang.name)?,
                None => state.ensure_not_busy(goal)?,
            }
            let seat = steering.seat.as_ref();
            let fabric = seat.map_or(0.0, |(_, there)| closeness(address, there));
            let prospect = Prospect {
                planned: seat.is_some_and(|(seat, _)| seat == node),
                score: placement.score + f32::from(goal.policy.weights.fabric) * fabric,
                fabric,
                placement,
            };
            steering.refusal.clone().map_or(Ok(prospect), Err)
        });
        judged.unwrap_or(Err(Reason::UnknownNode.for_good()))
    }

    /// Plans the pod's gang if need be. A preemptor is steered to the cards that are kept for it.
    pub(super) fn steer(&self, uid: &str, goal: &Goal, nodes: &[&str]) -> Steering {
        let steering = self.ledger.steer(uid, goal, nodes, Commitment::PodByPod);
        let nominee = || Some((self.ledger.nominee(uid)?, Vec::new()));
        let seat = steering.seat.or_else(nominee);
        // The pod waits for its place, or it would go to one that is planned for another.
        let busy =
            || self.ledger.read(&seat.as_ref()?.0, |state| state.ensure_not_busy(goal).err())?;
        Steering { refusal: steering.refusal.or_else(busy), seat, ..steering }
    }
}
