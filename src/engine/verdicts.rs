//! The scheduler's verdict on a member of a gang is the list of nodes that it offers for it. That
//! covers volumes, taints and every other filter, so a plan follows it and imitates none of them.

use std::cell::LazyCell;
use std::time::Duration;

use foldhash::HashMap;

use super::planning::MemberCycle;
use super::{ClusterState, Offered, Statement};
use crate::ledger::{ClusterEvent, NodeInfo, Time, Trials};
use crate::model::{Gang, Member, Request};
use crate::placement::gang::{Class, GangMember, Missing};

/// A verdict that is older than a plan by more than this is asked for again before the gang begins.
const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct SchedulerVerdict {
    offered: Offered,
    at: Time,
}

impl ClusterState {
    pub(super) fn note_verdict(&mut self, request: &Request, offered: Offered) {
        let (Some(job), own) = (&request.membership.job, &request.membership.constraints) else {
            return;
        };
        let earlier = self.pods.groups.verdict(job, own.signature).map(|it| it.offered.clone());
        let is_placing = self.ledger.gang_plan(job).is_some();
        let offered = earlier
            .as_ref()
            .filter(|_| own.has_spread && is_placing)
            .map_or(offered.clone(), |it| it.union(&offered));
        let is_new = earlier.as_ref() != Some(&offered);
        let count = self.pods.groups.set_verdict(
            job,
            own.signature,
            SchedulerVerdict { offered, at: self.ledger.now() },
        );
        if is_new && count > 1 {
            self.ledger.log.record(ClusterEvent::GangChanged(job.clone()));
        }
    }

    /// A member that did not confirm its verdict while the plan lasted has no node any more.
    pub(super) fn drop_unconfirmed_verdicts(&mut self, now: Time) {
        for (gang, plan) in self.ledger.expired_plans(now) {
            self.pods.groups.retain_verdicts(&gang, |it| it.at + FRESH_FOR >= plan.since);
        }
    }

    pub(super) fn has_begun(&self, gang: &Gang, scheduled: &str) -> bool {
        gang.members.iter().any(|it| self.ledger.node_of_member(it, scheduled).is_some())
    }

    /// The name of a pod on which the scheduler must speak before this one may be bound.
    /// With a plan that was made at the time `since`, an old verdict does not count.
    pub(super) fn awaited_pod(&self, pod: &MemberCycle, since: Option<Time>) -> Option<&str> {
        let gang = &pod.member.gang;
        // `explain` has heard no scheduler, and so could wait for ever.
        self.pods.groups.verdict(&gang.name, pod.signature()).filter(|_| pod.hard)?;
        let is_awaited = |it: &&Member| {
            it.signature() != Some(pod.signature()) && self.lacks_verdict(gang, it, since)
        };
        let spare = gang.members.len().saturating_sub(gang.declared.unwrap_or(usize::MAX));
        let awaited = (!self.has_begun(gang, pod.uid))
            .then(|| gang.members.iter().filter(is_awaited).nth(spare))??;
        Some(&self.pods.get(awaited.pod.as_ref()?)?.pod.name)
    }

    /// Whether the rest of the pod's gang waits for the scheduler's verdict on it.
    pub(super) fn is_awaited(
        &self,
        uid: &str,
        GangMember { gang, id, all_or_nothing, .. }: &GangMember,
    ) -> bool {
        let since = self.ledger.gang_plan(&gang.name).map(|plan| plan.since);
        gang.member(id.rank).is_some_and(|own| {
            *all_or_nothing
                && self.lacks_verdict(gang, own, since)
                && gang
                    .members
                    .iter()
                    .any(|it| it.signature().is_some_and(|it| Some(it) != own.signature()))
                && !self.has_begun(gang, uid)
        })
    }

    fn lacks_verdict(&self, gang: &Gang, member: &Member, since: Option<Time>) -> bool {
        let is_fresh = |it: &SchedulerVerdict| since.is_none_or(|since| it.at + FRESH_FOR >= since);
        let lacks =
            |signature| !self.pods.groups.verdict(&gang.name, signature).is_some_and(is_fresh);
        member.pod.is_some()
            && member.signature().is_some_and(lacks)
            && !member.terms.follows_another(&gang.terms)
    }

    /// Whether the scheduler would still put the pod's like on the nodes that are planned for them.
    pub(super) fn verdict_backs_plan(&self, pod: &MemberCycle) -> bool {
        let gang = &pod.member.gang;
        let Some(verdict) = self.pods.groups.verdict(&gang.name, pod.signature()) else {
            return true;
        };
        let alike = gang
            .members
            .iter()
            .filter(|it| it.pod.is_some() && it.signature() == Some(pod.signature()));
        let mut nodes = alike.filter_map(|it| self.ledger.planned_node(&gang.name, it.rank));
        self.has_begun(gang, pod.uid) || nodes.all(|node| verdict.offered.contains(node))
    }

    /// A guess at the nodes that the scheduler would offer for a pod on which it has not spoken.
    pub(super) fn likely_nodes<'r>(
        &self,
        request: &'r Request,
    ) -> impl Fn(&NodeInfo) -> bool + use<'r> {
        // A resource that no node lists may be one that the scheduler is set to ignore.
        let unlisted = |info: &NodeInfo| request.scalars.unlisted(info.to_ref().scalars);
        let ignored = self.ledger.nodes().map(unlisted).min().unwrap_or(0);
        move |info| unlisted(info) == ignored && info.matches_selector_and_taints(request)
    }

    /// Sorts the members into classes. Each of the `nodes` says whether it is offered for the pod.
    pub(super) fn classify<'m>(
        &self,
        pod: &MemberCycle,
        members: Vec<&'m Member>,
        nodes: &[(bool, &NodeInfo)],
    ) -> (Vec<Class>, Vec<Missing<'m>>) {
        let (gang, own) = (&pod.member.gang, pod.cycle.request);
        let digests = LazyCell::new(|| {
            nodes.iter().map(|(_, it)| Offered::digest(&it.name)).collect::<Vec<_>>()
        });
        let open_nodes = |member: &Member| -> Vec<bool> {
            let is_own = member.rank == pod.member.id.rank;
            let request = member.request.as_deref().filter(|_| !is_own).unwrap_or(own);
            let theirs = &request.membership.constraints;
            let is_unknown = member.pod.is_none() && theirs.has_own_claims;
            let is_alike = theirs.signature == pod.signature() && !is_unknown;
            let verdict = self.pods.groups.verdict(&gang.name, theirs.signature);
            let verdict =
                verdict.filter(|_| pod.trials == Trials::Ignored && !is_own && !is_unknown);
            let guess = LazyCell::new(|| self.likely_nodes(request));
            let is_open = |(at, &(is_offered, info)): (usize, &(bool, &NodeInfo))| {
                match verdict {
                    Some(verdict) => (is_alike && is_offered) || verdict.offered.has(digests[at]),
                    None if is_alike => is_offered,
                    // Volcano may offer few nodes on purpose, so its gangs keep to those if they can.
                    None if !pod.hard && request.node_selector == own.node_selector => is_offered,
                    None => guess(info),
                }
            };
            nodes.iter().enumerate().map(is_open).collect()
        };
        let (mut classes, mut known) = (Vec::<Class>::new(), HashMap::default());
        let missing = members.into_iter().map(|member| {
            let key = (
                member.shape,
                member.signature(),
                member.pod.is_some(),
                member.rank == pod.member.id.rank,
            );
            let (class, is_guess) = *known.entry(key).or_insert_with(|| {
                let is_guess = member.pod.is_none() || self.lacks_verdict(gang, member, None);
                let class = Class { shape: member.shape, nodes: open_nodes(member) };
                let class = classes.iter().position(|known| *known == class).unwrap_or_else(|| {
                    classes.push(class);
                    classes.len() - 1
                });
                (class, is_guess)
            });
            Missing { member, class, is_guess }
        });
        let missing = missing.collect();
        (classes, missing)
    }
}

impl Statement {
    /// Plans as if the scheduler had just offered these nodes for the pods with this signature.
    pub(super) fn assume_verdict(&mut self, gang: &str, signature: u64, offered: Offered) {
        let ClusterState { pods, ledger, .. } = self.simulate();
        pods.groups.set_verdict(gang, signature, SchedulerVerdict { offered, at: ledger.now() });
    }
}
