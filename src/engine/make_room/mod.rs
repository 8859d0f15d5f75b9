//! Finds the cheapest way to make room for a waiting job: move pods, preempt them, or keep what
//! they free as they end. The three differ only in which pods may go, and in what those cost.

mod job;
mod moves;
mod nominate;
mod plan;
mod restart;
mod scale_up;
mod search;
#[cfg(test)]
mod tests;
mod victims;

use std::cell::LazyCell;
use std::collections::HashSet;
use std::time::Duration;

use serde::Serialize;

pub use job::Job;
pub use moves::CALM_AFTER;
pub(super) use restart::Restart;
pub use scale_up::UnplacedPods;

use super::{ClusterState, Statement};
use crate::ledger::{Hold, Owner, Purpose};
use crate::model::{NodeName, PodRef, Uid};
use crate::placement::{self, NodeInfoRef};

/// A job whose victims take long to end is planned again this long before its nominations expire.
const RENEW_BEFORE: Duration = Duration::from_secs(30);

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Move,
    Preempt,
    /// The gang's own pods are evicted, so that all of it can start elsewhere.
    Restart,
    Reserve,
}

/// What only the API server knows about evictions.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    /// An eviction of the pod has just failed.
    pub is_stuck: &'a dyn Fn(&Uid) -> bool,
    /// Whether the disruption budgets let all of these pods go.
    pub is_permitted: &'a dyn Fn(&[&Uid]) -> bool,
}

impl Limits<'_> {
    pub const NONE: Self = Self { is_stuck: &|_| false, is_permitted: &|_| true };
}

pub enum RoomOutcome {
    /// The job fits as it is, and only waits for its scheduler.
    Free,
    Planned(Box<RoomPlan>),
    /// It would take so many moves, with those under way, and the policy allows fewer at once.
    TooManyMoves(usize),
}

pub struct RoomPlan {
    pub action: Action,
    /// The job's nodes, each once.
    pub nodes: Vec<NodeName>,
    /// In the order in which to evict them.
    pub victims: Vec<Victim>,
    /// The pods in the way that are not evicted: they are ending, or the plan is a reservation.
    pub awaited: Vec<PodRef>,
    /// Holds the room. Commit it before any eviction.
    pub statement: Statement,
}

pub struct Victim {
    pub pod: PodRef,
    pub node: NodeName,
    /// For a move: where its replacement will go, and the nomination that keeps that place.
    pub replacement: Option<(NodeName, Owner)>,
    /// It has no cards, and pods with cards have yet to end. If it went now, its replacement would
    /// take its CPU again, since no filter of ours sees that pod.
    pub goes_later: bool,
}

impl RoomPlan {
    /// Whether the job already has just the nominations of this plan.
    pub fn is_in_force(&self, job: &Job, cluster: &ClusterState) -> bool {
        let [old, new] = [&cluster.ledger, &self.statement.ledger].map(|ledger| {
            ledger
                .nominations(&job.name)
                .map(|(node, hold)| (node, &hold.pod, &hold.grants, &hold.stage))
        });
        old.eq(new)
    }
}

impl Action {
    pub const ALL: [Self; 4] = [Self::Move, Self::Preempt, Self::Restart, Self::Reserve];
}

impl ClusterState {
    /// How long the job must have waited before its policy allows the action. `None` for never.
    pub fn delay_of(&self, action: Action, job: &Job) -> Option<Duration> {
        let request = job.request();
        let policy = self.policies.get(request.policy.as_deref()).ok()?;
        let times = &policy.make_room;
        match action {
            Action::Move => times.move_after.0,
            Action::Preempt => {
                (job.may_preempt() && policy.lets_preempt(request)).then_some(Duration::ZERO)
            }
            // Its pods opt in to this, so it is the recovery controller's to decide.
            Action::Restart => None,
            Action::Reserve => {
                times.reserve_after.0.into_iter().chain(times.reserve_from_equals_after.0).min()
            }
        }
    }

    /// The actions that the job's policy allows by now.
    pub fn actions_for(&self, job: &Job) -> impl Iterator<Item = Action> {
        let is_due = |action: &Action| self.delay_of(*action, job).is_some_and(|it| it <= job.age);
        Action::ALL.into_iter().filter(is_due)
    }

    /// Whether pods were evicted for the job, and it will still fit once they have ended.
    pub fn is_room_coming(&self, job: &Job) -> bool {
        let suits = self.suitable_nodes(Some(&job.pod.uid), job.request());
        let stands = |(node, hold): (&NodeName, &Hold)| {
            let (info, request) = (self.ledger.node(node)?, &hold.choice.as_ref()?.request);
            let nomination = hold.nomination().filter(|it| it.purpose == Purpose::Eviction)?;
            let is_sibling = |it: &Hold| {
                it.owner != hold.owner && it.nomination().is_some_and(|it| it.nominee == job.name)
            };
            let others =
                info.tally(|it| is_sibling(it) || (it.is_bound() && !job.can_wait_for(it)));
            let is_good = nomination.until > self.ledger.now() + RENEW_BEFORE
                && job.wants(request)
                && if hold.pod == job.pod {
                    suits(info)
                } else {
                    info.matches_selector_and_taints(request)
                }
                && placement::host_room(NodeInfoRef { usage: &others, ..info.to_ref() }, request)
                    > 0;
            Some(is_good && info.has_room_for(hold, &self.policies, |it| job.can_wait_for(it))?)
        };
        let mut nominations = self.ledger.nominations(&job.name);
        let count = nominations.clone().count();
        // A member that has used its nomination may have failed, and so need room again.
        count > 0
            && nominations.all(|it| stands(it) == Some(true))
            && count >= self.missing_pods(job).into_iter().flatten().map(|it| it.2).sum()
    }

    /// The nominations for which pods were evicted, and whose pods should exist by now and do not.
    /// Any pod of a gang or controller may take any of its places, so those are not told apart.
    pub fn unused_nominations(&self) -> Vec<&Hold> {
        let is_leaving =
            |uid: &Uid| self.ledger.hold_of_pod(uid).is_some_and(|(_, hold)| hold.is_leaving());
        let present =
            LazyCell::new(|| self.pods.possible_nominees(is_leaving).collect::<HashSet<_>>());
        let is_unused = |hold: &Hold| {
            let (nomination, pod) = (hold.nomination()?, &hold.choice.as_ref()?.request.membership);
            let is_due = match nomination.purpose {
                Purpose::Eviction => !pod.starts_in_order,
                Purpose::Replacement => pod.is_replaced_at_once,
                _ => false,
            };
            Some(is_due && !present.contains(&*nomination.nominee))
        };
        let holds = self.ledger.all_nominations().map(|(_, hold)| hold);
        holds.filter(|hold| is_unused(hold) == Some(true)).collect()
    }
}
