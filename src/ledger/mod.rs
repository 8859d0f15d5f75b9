//! The ledger records who holds which cards. It checks that a hold fits, and plans nothing.
//!
//! A [`Ledger`] is a plain value. A clone shares its memory with the original until one of them is
//! written, so a reader takes a clone and never makes a writer wait. The ledger has no clock: time
//! moves only in [`Ledger::tick`].

mod change_log;
mod claims;
mod commit;
mod forecast;
mod gang_plans;
mod grant;
mod hand_over;
mod hand_over_time;
mod hold;
mod mismatch;
mod missing_cards;
mod node_info;
mod nodes;
mod nominations;
mod observe;
mod owners;
mod prefetch;
mod queue;
mod quota;
mod trial;

use std::sync::Arc;
use std::time::Duration;

use imbl::{HashMap, OrdSet};

pub use change_log::{ChangeLog, ClusterEvent, Generation};
pub use commit::Operation;
pub use gang_plans::{GangPlan, PlanBasis};
pub use grant::{AssumedPod, ScheduleError};
pub use hand_over::{Awaiting, DELETED_POD_TURN, HAND_OVER_LIMIT, HandOver};
pub use hold::{Choice, Hold, Owner, Stage, Trials};
pub use mismatch::Mismatch;
pub use node_info::NodeInfo;
pub use nominations::{Nomination, Purpose, nominees_of};
pub use observe::Departure;

use crate::model::{NodeName, Uid};

/// Time since the ledger was made.
pub type Time = Duration;

#[derive(Clone, Default)]
pub struct Ledger {
    pub log: ChangeLog,
    now: Time,
    /// When a bound pod with cards last ended.
    last_end: Option<Time>,
    nodes: nodes::Nodes,
    /// An owner has at most one hold.
    node_of: owners::NodeOfOwner,
    /// The nodes that can change by time alone.
    timed: OrdSet<NodeName>,
    rounds: trial::Rounds,
    gang_plans: HashMap<Arc<str>, GangPlan>,
    gang_progress: HashMap<Arc<str>, gang_plans::Progress>,
    nominees: nominations::Nominees,
    claims: claims::Claims,
    quotas: quota::Quotas,
    forecast: forecast::Forecast,
    /// Set on a clone whose reservations will never be bound, and so join no node's queue.
    pub is_simulation: bool,
}

impl Ledger {
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn last_end(&self) -> Option<Time> {
        self.last_end
    }

    /// `None` for a node that the API server has not shown us.
    pub fn node(&self, name: &str) -> Option<&Arc<NodeInfo>> {
        self.nodes.get(name).filter(|info| info.node.is_some())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeInfo> + Clone {
        self.nodes.iter().filter(|info| info.node.is_some())
    }

    /// In alphabetical order.
    pub fn node_names(&self) -> Vec<NodeName> {
        let mut names: Vec<NodeName> = self.nodes().map(|info| info.name.clone()).collect();
        names.sort();
        names
    }

    /// By slot, with those that are free or have no node.
    pub fn all_slots(&self) -> impl ExactSizeIterator<Item = &NodeInfo> {
        self.nodes.iter()
    }

    /// See [`NodeInfo::slot`].
    pub fn slot_of(&self, node: &str) -> Option<usize> {
        self.nodes.slot_of(node)
    }

    pub fn slots_of(&self, nodes: &[&str]) -> Vec<Option<usize>> {
        self.nodes.slots_of(nodes)
    }

    pub fn hold(&self, owner: &Owner) -> Option<(&NodeName, &Hold)> {
        let node = self.node_of.get(owner)?;
        Some((node, self.nodes.get(node)?.holds.iter().find(|hold| hold.owner == *owner)?))
    }

    pub fn hold_of_pod(&self, uid: &Uid) -> Option<(&NodeName, &Hold)> {
        self.hold(&uid.into())
    }

    /// Moves time on: holds and pauses expire, and overdue hand-overs close their nodes.
    /// `in_round` says that a scheduler with trials has called since the last tick.
    pub fn tick(&mut self, now: Time, in_round: bool) {
        let earlier = std::mem::replace(&mut self.now, now);
        self.note_stalled_gangs(earlier);
        self.age_trials(in_round);
        self.expire_nominations();
        self.expire_denials();
        self.expired_plans(now).iter().for_each(|(gang, _)| self.drop_plan(gang));
        for node in self.timed.clone() {
            self.give_up_where(&node, |hold| hold.has_expired(now));
            self.update(&node, |_| ());
        }
    }

    /// Every change of a node goes through here. It works out the derived fields afresh, and logs
    /// freed room by comparing them, so no caller can forget either.
    fn update<T>(&mut self, name: &NodeName, edit: impl FnOnce(&mut NodeInfo) -> T) -> T {
        let info = self.nodes.entry(name);
        let (usage, was_closed, was_busy) = (info.usage.clone(), info.closed, info.is_busy);
        let outcome = edit(info);
        info.review_turn(self.now);
        info.review_queue(self.now, self.is_simulation);
        info.recount(self.now);

        let has_opened =
            (was_closed.is_some() && info.closed.is_none()) || (was_busy && !info.is_busy);
        self.log.record(ClusterEvent::NodeUpdated(name.clone()));
        if has_opened || (info.inventory().is_some() && !info.usage.covers(&usage)) {
            self.log.record(ClusterEvent::RoomFreed(name.clone()));
        }
        if was_busy {
            self.log.record(ClusterEvent::QueueMoved);
        }
        if info.is_timed(self.now) {
            self.timed.insert(name.clone());
        } else if self.timed.contains(name) {
            self.timed.remove(name);
        }
        if info.is_vacant() {
            self.nodes.remove(name);
            self.log.forget(&ClusterEvent::NodeUpdated(name.clone()));
            self.log.forget(&ClusterEvent::RoomFreed(name.clone()));
        }
        outcome
    }

    /// Gives the owner this hold in place of any that it has.
    fn put(&mut self, node: &NodeName, hold: Hold) {
        if self.node_of.get(&hold.owner).is_some_and(|there| there != node) {
            self.remove(&hold.owner);
        }
        self.node_of.insert(hold.owner.clone(), node.clone());
        self.nominees.add(&hold);
        let old = self.hold(&hold.owner).and_then(|(_, old)| old.charge());
        self.recharge(&hold.pod.namespace, old, hold.charge());
        self.update(node, |info| {
            info.take(&hold.owner);
            info.holds.push(hold);
        });
        self.displace_trials(node);
    }

    fn remove(&mut self, owner: &Owner) -> Option<(NodeName, Hold)> {
        let node = self.node_of.remove(owner)?;
        self.nominees.remove(owner);
        let hold = self.update(&node, |info| info.take(owner))?;
        self.recharge(&hold.pod.namespace, hold.charge(), None);
        Some((node, hold))
    }

    fn give_up_where(&mut self, node: &str, test: impl Fn(&Hold) -> bool) {
        let holds = self.nodes.get(node).into_iter().flat_map(|info| &info.holds);
        let owners: Vec<Owner> =
            holds.filter(|hold| test(hold)).map(|hold| hold.owner.clone()).collect();
        owners.iter().for_each(|owner| self.give_up(owner));
    }
}
