//! Finishes a plan: spares the victims that its layout does not need, and nominates the room.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::plan::{Layout, Planner};
use super::victims::{BoundHold, VictimSet};
use super::{Action, Job, RoomPlan, Victim};
use crate::engine::ClusterState;
use crate::ledger::{Choice, Hold, NodeInfo, Nomination, Operation, Owner, Purpose};
use crate::model::{Allowance, NodeName, PodRef, Request, WHOLE, amounts_of};
use crate::placement::gang::{DraftNode, cards_per_pod};
use crate::placement::{CycleState, grants_of};

/// Longer than most pods take to end. A job whose victims take longer is nominated again.
pub(super) const NOMINATION_TTL: Duration = Duration::from_secs(600);
/// Long enough for most training jobs in the way to end.
const STARVATION_TTL: Duration = Duration::from_secs(24 * 3600);

impl<'a> Planner<'a> {
    /// `before` still has the job's earlier nominations.
    pub fn finish(
        &self,
        before: &ClusterState,
        gone: &VictimSet<'a>,
        layout: Layout,
    ) -> Option<RoomPlan> {
        let (action, ledger) = (self.victims.action, &self.cluster.ledger);
        let mut by_node = BTreeMap::<&NodeName, Vec<(&PodRef, &Arc<Request>)>>::new();
        layout
            .pods
            .iter()
            .for_each(|(node, pod, request)| by_node.entry(node).or_default().push((pod, request)));
        let mut placements = by_node
            .into_iter()
            .map(|(node, pods)| self.place_on(ledger.node(node)?, pods, gone))
            .collect::<Option<Vec<_>>>()?;
        self.check_quota(placements.iter().flat_map(|it| &it.choices).map(|(_, choice)| choice))?;
        if action == Action::Reserve {
            self.keep_within_share(&mut placements)?;
        }

        let in_the_way = placements.iter().flat_map(|it| &it.in_the_way).copied();
        let (needed, awaited): (Vec<BoundHold>, Vec<BoundHold>) =
            in_the_way.partition(|pod| action != Action::Reserve && pod.hold.is_running());
        let mut victims = self.victims.with_gangs(&VictimSet::new(), &needed)?;
        // The pods that the job needs go last, so a plan that is cut short is found again.
        victims.rotate_left(needed.len());

        let mut statement = self.cluster.clone();
        victims.iter().chain(&awaited).for_each(|pod| statement.evict(pod.uid()));
        if action != Action::Reserve {
            layout
                .displaced
                .into_iter()
                .for_each(|rank| statement.apply(Operation::Release(Owner::Rank(rank))));
        }
        let nodes = placements.iter().map(|it| it.node.name.clone()).collect();
        let nomination = self.nomination(before);
        let choices = placements
            .into_iter()
            .flat_map(|it| it.choices.into_iter().map(move |choice| (it.node, choice)));
        for (number, (node, (pod, choice))) in (0..).zip(choices) {
            statement.place(&node.name, Hold::nominated(pod, nomination.clone(), number, choice));
        }
        let awaits_cards = victims.iter().chain(&awaited).any(|it| it.hold.has_cards());
        let victim = |it: &BoundHold| Victim {
            goes_later: awaits_cards && !it.hold.has_cards(),
            pod: it.hold.pod.clone(),
            node: it.node.name.clone(),
            replacement: None,
        };
        Some(RoomPlan {
            action,
            nodes,
            victims: victims.iter().map(victim).collect(),
            awaited: awaited.iter().map(|it| it.hold.pod.clone()).collect(),
            statement,
        })
    }

    /// Chooses these pods' cards on the node, with as few of its own pods gone as will do.
    fn place_on(
        &self,
        node: &'a NodeInfo,
        mut pods: Vec<(&PodRef, &Arc<Request>)>,
        gone: &VictimSet<'a>,
    ) -> Option<NodePlacement<'a>> {
        pods.sort_by_key(|(_, request)| Reverse(cards_per_pod(request)));
        let place = |in_the_way: &[BoundHold]| {
            let mut draft = DraftNode::beside(
                self.demands
                    .first()?
                    .search
                    .usage(node, |hold| in_the_way.iter().any(|it| it.hold.owner == hold.owner)),
            );
            let choose = |&(pod, request): &(&PodRef, &Arc<Request>)| {
                let cycle =
                    CycleState::new(request, &self.cluster.policies, self.cycle.multi_pod).ok()?;
                let placement = draft.add(node.to_ref(), &cycle, true)?;
                Some((pod.clone(), Choice::new(&placement, node.to_ref(), &cycle)))
            };
            pods.iter().map(choose).collect::<Option<Vec<_>>>()
        };
        let goes = |hold: &&Hold| {
            hold.is_bound()
                && (gone.contains_key(&hold.pod.uid) || self.victims.job.can_wait_for(hold))
        };
        let mut in_the_way: Vec<BoundHold> =
            node.holds.iter().filter(goes).map(|hold| BoundHold { node, hold }).collect();
        in_the_way
            .sort_by_key(|pod| (pod.hold.is_running(), self.victims.cost([pod]), &pod.hold.pod));
        for at in (0..in_the_way.len()).rev() {
            let spared = in_the_way.remove(at);
            if place(&in_the_way).is_none() {
                in_the_way.insert(at, spared);
            }
        }
        Some(NodePlacement { node, choices: place(&in_the_way)?, in_the_way })
    }

    /// The job must be within its quota while its victims still run.
    fn check_quota<'c>(&self, choices: impl Iterator<Item = &'c Choice> + Clone) -> Option<()> {
        let allowances =
            self.cluster.ledger.allowances(&self.job.pod.namespace, std::iter::empty());
        let charge = |Choice { request, alternative, assignment, .. }: &'c Choice| {
            let amounts = amounts_of(&grants_of(request, *alternative, assignment));
            (&request.scopes, &request.cards[*alternative].kind, amounts)
        };
        Allowance::check_all(&allowances, choices.map(charge)).ok()
    }

    /// Keeps the nodes that are closest to being free, up to the policy's share of the cluster.
    fn keep_within_share(&self, placements: &mut Vec<NodePlacement>) -> Option<()> {
        let (_, mut reserved) = self.cluster.reserved_ahead_of(self.job);
        let limit = self.cluster.reservation_limit(self.job);
        placements.sort_by_key(|it| (self.victims.cost(&it.in_the_way), &it.node.name));
        placements.retain(|it| {
            let is_first = reserved == 0;
            reserved +=
                it.choices.iter().map(|(_, choice)| it.node.size_of_choice(choice)).sum::<usize>();
            is_first || reserved <= limit
        });
        (!placements.is_empty()).then_some(())
    }

    fn nomination(&self, before: &ClusterState) -> Nomination {
        let (job, now) = (self.job, before.ledger.now());
        let (purpose, until) = match self.victims.action {
            Action::Move | Action::Preempt => (Purpose::Eviction, now + NOMINATION_TTL),
            Action::Restart => (Purpose::Restart, now + super::restart::LONGEST_RESTART),
            Action::Reserve => {
                let after = self.cycle.policy.make_room.reserve_from_equals_after.0;
                let equals_from = after
                    .filter(|&after| after <= job.age)
                    .map(|_| job.request().membership.created);
                let mut earlier =
                    before.ledger.nominations(&job.name).filter(|it| it.1.is_for_starving_job());
                let until = earlier.find_map(|(_, hold)| Some(hold.nomination()?.until));
                (Purpose::Starvation { equals_from }, until.unwrap_or(now + STARVATION_TTL))
            }
        };
        Nomination { nominee: job.name.clone(), purpose, until, move_history: Vec::new() }
    }
}

/// The job's pods on one node.
struct NodePlacement<'a> {
    node: &'a NodeInfo,
    choices: Vec<(PodRef, Choice)>,
    in_the_way: Vec<BoundHold<'a>>,
}

impl ClusterState {
    /// The nodes of the reservations that come before the job's, and their thousandths of cards.
    pub(super) fn reserved_ahead_of(&self, job: &Job) -> (HashSet<&NodeName>, usize) {
        let own = (Reverse(job.request().priority), job.request().membership.created, &job.name);
        let ahead = self.ledger.all_nominations().filter_map(|(node, hold)| {
            let (created, nominee) =
                (hold.choice.as_ref()?.request.membership.created, &hold.nomination()?.nominee);
            let is_ahead = hold.is_for_starving_job()
                && *nominee != job.name
                && (Reverse(hold.priority), created, nominee) < own;
            let info = self
                .ledger
                .node(node)
                .filter(|info| job.request().cards.iter().any(|it| info.serves(it)))?;
            is_ahead.then(|| (node, info.size_of(hold)))
        });
        let (nodes, sizes): (HashSet<_>, Vec<_>) = ahead.unzip();
        (nodes, sizes.iter().sum())
    }

    /// In thousandths of a card, of the kind that the job wants.
    pub(super) fn reservation_limit(&self, job: &Job) -> usize {
        let request = job.request();
        let cards: usize = self.serving(request).map(|info| info.usage.cards.len()).sum();
        let policy = self.policies.get(request.policy.as_deref());
        cards * WHOLE * policy.map_or(0, |it| usize::from(it.make_room.max_reserved_percent)) / 100
    }
}
