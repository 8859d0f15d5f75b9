//! Keeps the census of jobs, and applies a gang's plan to its members.

use std::collections::HashMap;
use std::sync::Arc;

use super::Engine;
use super::jobs::Sighting;
use super::ranking::Merit;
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

    pub(super) fn node_names(&self) -> Vec<NodeName> {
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
        let membership = &request.membership;
        let mut goal = Goal::new(request, policies, membership.several)?;
        goal.rank = membership.rank.or(membership.post.index).unwrap_or(0);
        if let Some((gang, rank)) = self.jobs.gang_of(uid, request) {
            goal.multi_pod |= gang.members.len() > 1;
            goal.rank = membership.rank.unwrap_or(rank);
            goal.party = Party::new(gang, rank, request, goal.policy)?;
        }
        Ok(goal)
    }

    /// How good the node is for the pod, within what its gang allows.
    pub(super) fn judge(
        &self,
        uid: &str,
        goal: &Goal,
        steering: &Steering,
        view: View,
        node: &str,
    ) -> Result<Merit, Refusal> {
        let judged = self.ledger.read(node, |state: &NodeState| {
            let mut merit = Merit::from(&state.place_afresh(uid, goal, view)?);
            let address = state.host().address;
            steering.bounds.admit(node, address)?;
            if let Some((seat, there)) = &steering.seat {
                merit.steer(
                    seat == node,
                    f32::from(goal.policy.weights.fabric) * closeness(address, there),
                );
            }
            steering.refusal.clone().map_or(Ok(merit), Err)
        });
        judged.unwrap_or(Err(Reason::UnknownNode.for_good()))
    }
}
