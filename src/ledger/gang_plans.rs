//! A gang's plan is one planned hold for each member that has no node yet. The hold belongs to the
//! member's rank, and the member takes it over when the scheduler comes to it.
//!
//! Hard plans are committed whole or not at all, so gangs cannot deadlock over them. A soft plan
//! blocks no pod. It only makes the next gang plan elsewhere if it can.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdSet;

use super::{ClusterEvent, Generation, Hold, Ledger, Owner, Stage, Time};
use crate::model::{Domain, Gang, GangRank, Member, NodeName};
use crate::placement::CycleState;
use crate::placement::gang::{Bounds, GangMember};

/// How long a plan lasts after it was first made, or after its gang last came nearer to being whole.
const PLAN_TTL: Duration = Duration::from_secs(60);
/// The same, where the last pods are created only once the first have pulled their image and are ready.
const PLAN_TTL_IN_ORDER: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct GangPlan {
    pub hard: bool,
    pub basis: PlanBasis,
    /// The ranks that have a planned hold.
    pub(super) ranks: OrdSet<u32>,
    /// Planning the gang again changes neither of these.
    pub since: Time,
    pub(super) until: Time,
}

/// How near a gang has come to being whole. It outlasts the gang's plans.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    fewest_missing: usize,
    /// From then on no room is kept for members that do not exist.
    until: Time,
}

/// The cluster's generation and the gang's state when a plan was made.
#[derive(Clone, Copy)]
pub struct PlanBasis {
    pub generation: Generation,
    pub members: usize,
    pub shapes: usize,
    /// The members that had no node, and that the plan leaves out.
    pub unplanned: usize,
    pub has_begun: bool,
    pub starts_in_order: bool,
}

impl PlanBasis {
    fn time_to_live(&self) -> Duration {
        if self.starts_in_order && self.has_begun { PLAN_TTL_IN_ORDER } else { PLAN_TTL }
    }
}

impl Ledger {
    pub fn gang_plan(&self, gang: &str) -> Option<&GangPlan> {
        self.gang_plans.get(gang)
    }

    /// Whether any gang but this one has soft planned holds.
    pub fn has_soft_plans_besides(&self, gang: &str) -> bool {
        self.gang_plans.iter().any(|(name, it)| **name != *gang && !it.hard && !it.ranks.is_empty())
    }

    /// Whether any gang but this one has hard planned holds.
    pub fn has_hard_plans_besides(&self, gang: &str) -> bool {
        self.gang_plans.iter().any(|(name, it)| **name != *gang && it.hard && !it.ranks.is_empty())
    }

    /// Whether the gang has gone too long without coming nearer to being whole.
    pub fn has_stalled(&self, gang: &str) -> bool {
        self.gang_progress.get(gang).is_some_and(|progress| progress.until <= self.now)
    }

    /// `missing` are the members with no node. A gang that has begun and stalled gets no room for
    /// those that do not exist.
    pub fn drop_overdue_members(&self, gang: &Gang, missing: &mut Vec<&Member>) {
        if missing.len() < gang.members.len() && self.has_stalled(&gang.name) {
            missing.retain(|member| member.pod.is_some());
        }
    }

    pub fn planned_node(&self, gang: &Arc<str>, rank: u32) -> Option<&NodeName> {
        self.node_of.get(&Owner::Rank(GangRank { gang: gang.clone(), rank }))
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
        self.bounds_with(uid, cycle, true)
    }

    /// Without `by_rank`, it leaves out the groups in which the pod's own run of ranks must stay.
    pub fn bounds_with(&self, uid: &str, cycle: &CycleState, by_rank: bool) -> Bounds {
        let Some(own @ GangMember { gang, .. }) = &cycle.member else { return Bounds::default() };
        own.bounds(by_rank, |counts| {
            let mut members = gang.members.iter().filter(|member| counts(member.rank));
            let planned = || {
                let mut ranks = self.gang_plan(&gang.name).filter(|plan| plan.hard)?.ranks.iter();
                let rank = *ranks.find(|&&rank| rank != own.id.rank && counts(rank))?;
                self.planned_node(&gang.name, rank)
            };
            let node =
                members.find_map(|member| self.node_of_member(member, uid)).or_else(planned)?;
            Some((node.clone(), self.node(node)?.to_ref().address.to_vec()))
        })
    }

    pub(super) fn super_pod_of(&self, node: &str) -> Option<&Domain> {
        self.node(node)?.to_ref().address.iter().find(|domain| domain.level == Domain::SUPER_POD)
    }

    /// Numbers the job's blocks from 0. Each part of a soft block that is split has a number of its own.
    pub(super) fn super_pod_rank(&self, cycle: &CycleState) -> Option<u32> {
        let Some(GangMember { gang, id, super_pod_block: Some(block), .. }) = &cycle.member else {
            return (!cycle.multi_pod).then_some(0);
        };
        let so_far = gang.members.iter().take_while(|it| block.soft && it.rank <= id.rank);
        let places = so_far.filter_map(|it| {
            let node = self.node_of_member(it, "").or(self.planned_node(&gang.name, it.rank))?;
            Some((it.rank / block.pods, self.super_pod_of(node)))
        });
        let splits = places.clone().zip(places.skip(1)).filter(|(a, b)| a.0 == b.0 && a.1 != b.1);
        let in_order = id.rank / block.pods + splits.count() as u32;

        // The numbers that bound members have cannot change, so a replacement fits in with them.
        let part = |it: &Member| {
            (
                it.rank / block.pods,
                self.node_of_member(it, "").and_then(|node| self.super_pod_of(node)),
            )
        };
        let own = part(gang.member(id.rank)?);
        let given = || gang.members.iter().filter_map(|it| Some((it, it.super_pod_rank?)));
        let shared = given().find(|(it, _)| part(it) == own).map(|(_, number)| number);
        shared.or_else(|| {
            (in_order..).find(|free| !block.soft || given().all(|(_, taken)| taken != *free))
        })
    }

    /// Replaces the gang's plan with one that has no holds yet.
    pub(super) fn start_plan(&mut self, gang: &Arc<str>, hard: bool, basis: PlanBasis) {
        let earlier = self.gang_plan(gang).map(|plan| (plan.since, plan.until));
        self.drop_plan(gang);
        if hard {
            self.withdraw_nominations(gang);
        }
        if !basis.has_begun {
            self.gang_progress.remove(gang);
        }
        let (since, until) =
            earlier.filter(|_| !basis.has_begun).unwrap_or((self.now, self.now + PLAN_TTL));
        let kept =
            self.gang_progress.get(gang).map(|it| it.until).filter(|&until| until > self.now);
        let plan =
            GangPlan { hard, basis, ranks: OrdSet::new(), since, until: kept.unwrap_or(until) };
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

    /// For a gang whose last pod is gone.
    pub fn forget_gang(&mut self, gang: &Arc<str>) {
        self.drop_plan(gang);
        if !self.keeps_room_for_restart(gang) {
            self.withdraw_nominations(gang);
        }
        self.gang_progress.remove(gang);
        self.log.forget(&ClusterEvent::GangChanged(gang.clone()));
    }

    /// Takes a rank's planned hold away, after which the gang must be planned again.
    pub(super) fn release_rank(&mut self, id: &GangRank) {
        self.mark_planned(id, false).into_iter().for_each(|plan| plan.basis.members = 0);
        self.remove(&Owner::Rank(id.clone()));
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
        let (now, earlier) = (self.now, self.gang_progress.get(&id.gang).copied());
        let (Some(plan), Stage::Binding { .. }) = (self.mark_planned(id, false), stage) else {
            return;
        };
        let fewest_missing = plan.ranks.len() + plan.basis.unplanned;
        if earlier.is_none_or(|earlier| fewest_missing < earlier.fewest_missing) {
            plan.basis.has_begun = true;
            plan.until = now + plan.basis.time_to_live();
            let progress = Progress { fewest_missing, until: plan.until };
            self.gang_progress = self
                .gang_progress
                .alter(|_| (fewest_missing > 0).then_some(progress), id.gang.clone());
        }
    }

    /// Drops the hold of a pod that may be tried again. Its gang keeps the place as a planned hold.
    pub(super) fn give_up(&mut self, owner: &Owner) {
        let Some((node, hold)) = self.remove(owner) else { return };
        if let Some(retry) =
            self.retry_nomination(&hold.pod.uid).filter(|_| matches!(owner, Owner::Pod(_)))
        {
            return self.put(&node, Hold { stage: Stage::Nominated(retry), ..hold });
        }
        let Some(choice) = hold.choice else { return };
        let Some(id) = choice.rank.clone() else { return };
        match self.mark_planned(&id, true).map(|plan| plan.hard) {
            Some(hard) => {
                self.put(&node, Hold { grants: hold.grants, ..Hold::planned(id, hard, choice) })
            }
            None => self.log.record(ClusterEvent::GangChanged(id.gang)),
        }
    }

    /// A gang that has stalled stops waiting for pods that do not exist, so its others may now fit.
    pub(super) fn note_stalled_gangs(&mut self, since: Time) {
        for (gang, progress) in &self.gang_progress {
            if since < progress.until && progress.until <= self.now {
                self.log.record(ClusterEvent::GangChanged(gang.clone()));
            }
        }
    }

    /// By name.
    pub fn expired_plans(&self, now: Time) -> Vec<(Arc<str>, GangPlan)> {
        let expired = self.gang_plans.iter().filter(|(_, plan)| plan.until <= now);
        let mut expired: Vec<_> =
            expired.map(|(gang, plan)| (gang.clone(), plan.clone())).collect();
        expired.sort_by(|a, b| a.0.cmp(&b.0));
        expired
    }
}
