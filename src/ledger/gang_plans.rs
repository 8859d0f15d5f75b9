//! A gang's plan is one planned hold for each member that has no node yet. The hold belongs to the
//! member's rank, and the member takes it over when the scheduler comes to it.
//!
//! Hard plans are committed whole or not at all, so gangs cannot deadlock over them. A soft plan
//! blocks no pod. It only makes the next gang plan elsewhere if it can.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdSet;

use super::{ClusterEvent, Generation, Hold, Ledger, Owner, Stage, Time};
use crate::model::{GangRank, Member, NodeName};
use crate::placement::CycleState;
use crate::placement::gang::{Bounds, GangMember};

/// How long a plan lasts after it was made, or after a member was last bound.
const PLAN_TTL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct GangPlan {
    pub hard: bool,
    pub basis: PlanBasis,
    /// The ranks that have a planned hold.
    pub(super) ranks: OrdSet<u32>,
    pub(super) until: Time,
}

/// The generation from which a plan was made, and the gang's numbers of members and shapes then.
#[derive(Clone, Copy)]
pub struct PlanBasis {
    pub generation: Generation,
    pub members: usize,
    pub shapes: usize,
}

impl Ledger {
    pub fn gang_plan(&self, gang: &str) -> Option<&GangPlan> {
        self.gang_plans.get(gang)
    }

    /// Whether any gang but this one has soft planned holds.
    pub fn has_soft_plans_besides(&self, gang: &str) -> bool {
        self.gang_plans.iter().any(|(name, it)| **name != *gang && !it.hard && !it.ranks.is_empty())
    }

    /// The owners of the gang's planned holds.
    pub fn planned_ranks(&self, gang: &Arc<str>) -> impl Iterator<Item = Owner> + Clone {
        let ranks: Vec<u32> =
            self.gang_plan(gang).iter().flat_map(|it| &it.ranks).copied().collect();
        ranks.into_iter().map(|rank| Owner::Rank(GangRank { gang: gang.clone(), rank }))
    }

    /// The node of a member that has a hold, unless that is the pod being scheduled.
    pub fn node_of_member(&self, member: &Member, scheduled: &str) -> Option<&NodeName> {
        self.node_of.get(&Owner::from(member.pod.as_ref().filter(|uid| ***uid != *scheduled)?))
    }

    /// Members that have a node fix the gang's groups. Until one has, a hard plan does.
    pub fn bounds(&self, uid: &str, cycle: &CycleState) -> Bounds {
        let Some(own @ GangMember { gang, .. }) = &cycle.member else { return Bounds::default() };
        own.bounds(|counts| {
            let mut members = gang.members.iter().filter(|member| counts(member.rank));
            let planned = || {
                let mut ranks = self.gang_plan(&gang.name).filter(|plan| plan.hard)?.ranks.iter();
                let rank = *ranks.find(|&&rank| rank != own.id.rank && counts(rank))?;
                self.node_of.get(&Owner::Rank(GangRank { rank, ..own.id.clone() }))
            };
            let node =
                members.find_map(|member| self.node_of_member(member, uid)).or_else(planned)?;
            Some((node.clone(), self.node(node)?.to_ref().address.to_vec()))
        })
    }

    /// Replaces the gang's plan with one that has no holds yet.
    pub(super) fn start_plan(&mut self, gang: &Arc<str>, hard: bool, basis: PlanBasis) {
        self.drop_plan(gang);
        let plan = GangPlan { hard, basis, ranks: OrdSet::new(), until: self.now + PLAN_TTL };
        self.gang_plans.insert(gang.clone(), plan);
        self.log.record(ClusterEvent::GangChanged(gang.clone()));
    }

    pub fn drop_plan(&mut self, gang: &Arc<str>) {
        self.planned_ranks(gang)
            .collect::<Vec<_>>()
            .iter()
            .for_each(|rank| drop(self.remove(rank)));
        if self.gang_plans.remove(gang).is_some() {
            self.log.record(ClusterEvent::GangChanged(gang.clone()));
        }
    }

    /// Adds or removes a rank in its gang's plan. `None` if the gang has no plan.
    pub(super) fn mark_planned(
        &mut self,
        id: &GangRank,
        is_planned: bool,
    ) -> Option<&mut GangPlan> {
        let plan = self.gang_plans.get_mut(&id.gang)?;
        if is_planned {
            plan.ranks.insert(id.rank)
        } else {
            plan.ranks.remove(&id.rank)
        };
        Some(plan)
    }

    /// Removes the rank's planned hold, since its member gets a hold of this stage.
    pub(super) fn take_over(&mut self, id: &GangRank, stage: &Stage) {
        self.remove(&Owner::Rank(id.clone()));
        let until = self.now + PLAN_TTL;
        if let (Some(plan), Stage::Binding { .. }) = (self.mark_planned(id, false), stage) {
            plan.until = until;
        }
    }

    /// Drops the hold of a pod that may be tried again. Its gang keeps the place as a planned hold.
    pub(super) fn give_up(&mut self, owner: &Owner) {
        let Some((node, Hold { choice: Some(choice), .. })) = self.remove(owner) else { return };
        let Some(id) = choice.rank.clone() else { return };
        match self.mark_planned(&id, true).map(|plan| plan.hard) {
            Some(hard) => self.put(&node, Hold::planned(id, hard, choice)),
            None => self.log.record(ClusterEvent::GangChanged(id.gang)),
        }
    }

    pub(super) fn expire_gang_plans(&mut self) {
        let expired = self.gang_plans.iter().filter(|(_, plan)| plan.until <= self.now);
        let mut expired: Vec<_> = expired.map(|(gang, _)| gang.clone()).collect();
        expired.sort();
        expired.iter().for_each(|gang| self.drop_plan(gang));
    }
}
