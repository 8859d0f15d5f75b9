//! Who holds what.
//!
//! Changes take one lock and so form one order. Reads go to per-node state and never wait for a
//! change on another node. The ledger has no clock: time moves only in [`Ledger::tick`].

mod directory;
mod forecast;
mod fork;
mod grant;
mod hand_over;
mod hold;
mod mismatch;
mod node;
mod nomination;
mod observe;
mod pace;
mod planning;
mod queue;
mod quota;
mod seats;
mod trial;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

pub use directory::Stamp;
pub use grant::{Claim, Denial};
pub use hand_over::{Awaiting, DELETED_POD_TURN, HAND_OVER_LIMIT, HandOver};
pub use hold::{Hold, Stage};
pub use mismatch::Mismatch;
pub use node::{NodeState, View};
pub use observe::Departure;
pub use seats::{Commitment, Steering};

use crate::model::{Closure, NodeName, PodRef, Uid, amounts_of};
use crate::topology::Shapes;

/// How long the cards of a named winner wait for its bind.
pub const RESERVATION_TTL: Duration = Duration::from_secs(15);

/// Time since the ledger was made.
pub type Time = Duration;

/// Orders the moments at which nodes gained room.
pub type Sequence = u64;

#[derive(Default)]
pub struct Ledger {
    nodes: DashMap<NodeName, NodeState, RandomState>,
    pub directory: directory::Directory,
    books: Mutex<Books>,
    shapes: Shapes,
    /// Counts changes to hardware and faults.
    epoch: AtomicU64,
    /// A scheduler that works in rounds has called since the last tick.
    round_alive: AtomicBool,
}

/// What spans nodes. Holding it is the right to change the ledger.
#[derive(Clone, Default)]
struct Books {
    now: Time,
    /// A pod has at most one hold.
    homes: HashMap<Uid, NodeName>,
    /// This is a copy, for questions about pods that will not be bound.
    is_fork: bool,
    /// The nodes that time alone can change.
    restless: HashSet<NodeName>,
    /// Each node once, under the last moment at which it gained room.
    gains: BTreeMap<Sequence, NodeName>,
    sequence: Sequence,
    claims: u64,
    rounds: trial::Rounds,
    gangs: seats::Gangs,
    quotas: quota::Quotas,
    forecast: forecast::Forecast,
    /// Nodes whose trouble may be new and has not been reported yet.
    newly_troubled: HashSet<NodeName>,
}

/// Whether a change can let a pod fit that did not before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Gained,
    NotGained,
}

impl Ledger {
    /// `None` for a node that the API server has not shown us. `read` must not change the ledger.
    pub fn read<T>(&self, node: &str, read: impl FnOnce(&NodeState) -> T) -> Option<T> {
        self.nodes.get(node).filter(|state| state.node.is_some()).map(|state| read(&state))
    }

    /// `visit` must not change the ledger.
    pub fn for_each_node(&self, mut visit: impl FnMut(&NodeName, &NodeState)) {
        for entry in self.nodes.iter().filter(|entry| entry.node.is_some()) {
            visit(entry.key(), entry.value());
        }
    }

    pub fn holds(&self, uid: &str) -> bool {
        self.books.lock().homes.contains_key(uid)
    }

    pub fn bound_pod(&self, uid: &str) -> Option<PodRef> {
        let (_, hold) = self.find(&self.books.lock(), uid)?;
        matches!(hold.stage, Stage::Bound { .. }).then_some(hold.pod)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub fn sequence(&self) -> Sequence {
        self.books.lock().sequence
    }

    /// The nodes that gained room after `since`, oldest gain first.
    pub fn gains(&self, since: Sequence) -> Vec<(Sequence, NodeName)> {
        let books = self.books.lock();
        books.gains.range(since + 1..).map(|(&at, node)| (at, node.clone())).collect()
    }

    /// Marks every node as worth another try, after a change of the rules.
    pub fn reconsider_all(&self) {
        let mut books = self.books.lock();
        for mut entry in self.nodes.iter_mut() {
            let (name, state) = entry.pair_mut();
            books.note_gain(name, state);
        }
    }

    /// The nodes with trouble that is new since the last call: see [`NodeState::trouble`].
    pub fn take_newly_troubled(&self) -> Vec<(NodeName, Option<Closure>, String)> {
        let names = std::mem::take(&mut self.books.lock().newly_troubled);
        let describe = |name: NodeName| {
            let (closure, details) = self.read(&name, NodeState::trouble)??;
            Some((name, closure, details))
        };
        names.into_iter().filter_map(describe).collect()
    }

    /// Moves time on: trials, reservations and pauses end, and overdue hand-overs close their nodes.
    pub fn tick(&self, now: Time) {
        let mut books = self.books.lock();
        books.now = now;
        self.age_trials(&mut books);
        self.age_seats(&mut books);
        for name in books.restless.clone() {
            self.remove_where(&mut books, &name, |hold| hold.has_expired(now));
            self.change(&mut books, &name, |_| Room::NotGained);
        }
    }

    /// The only way in which a node changes. Everything derived is worked out afresh from the
    /// holds, so no counter can drift.
    fn change(
        &self,
        books: &mut Books,
        name: &NodeName,
        edit: impl FnOnce(&mut NodeState) -> Room,
    ) {
        let mut state = self.nodes.entry(name.clone()).or_default();
        state.stamp = self.directory.note_change(name);
        let (was, was_busy) = (state.closure, state.is_busy);
        let complained = state.complaint.clone();
        let room = edit(&mut state);
        state.review_turn(books.now);
        state.review_queue(books.now, books.is_fork);
        state.recount(books.now);

        let has_opened = (was.is_some() && state.closure.is_none()) || (was_busy && !state.is_busy);
        if room == Room::Gained || has_opened {
            books.note_gain(name, &mut state);
        }
        if was != state.closure || complained != state.complaint {
            books.newly_troubled.insert(name.clone());
        }
        if state.is_restless(books.now) {
            books.restless.insert(name.clone());
        } else {
            books.restless.remove(name);
        }
        if state.is_vacant() {
            books.gains.remove(&state.last_gain);
            self.directory.remove(name);
            drop(state);
            self.nodes.remove(name);
        }
    }

    /// Gives the pod this hold in place of any that it has.
    fn put(&self, books: &mut Books, node: &NodeName, mut hold: Hold) {
        let uid = hold.pod.uid.clone();
        if books.homes.get(&uid).is_some_and(|home| home != node) {
            self.remove(books, &uid);
        }
        let amounts =
            Some(amounts_of(&hold.grants)).filter(|amounts| *amounts != [0; 2] && !hold.is_wish());
        hold.charge =
            self.read(node, |state| Some((state.inventory()?.kind().clone(), amounts?))).flatten();
        books.quotas.charge(&hold);
        let mut old = None;
        // One step, so that a reader never sees the cards free in between.
        self.change(books, node, |state| {
            old = state.take(&uid);
            let shrank = old
                .as_ref()
                .is_some_and(|old| old.is_firm() && !(hold.is_firm() && hold.covers(old)));
            state.holds.push(hold);
            if shrank { Room::Gained } else { Room::NotGained }
        });
        old.iter().for_each(|old| books.quotas.refund(old));
        books.homes.insert(uid, node.clone());
        self.displace_trials(books, node);
    }

    fn remove(&self, books: &mut Books, uid: &str) {
        let Some(node) = books.homes.remove(uid) else { return };
        let mut old = None;
        self.change(books, &node, |state| {
            old = state.take(uid);
            let had_cards =
                old.as_ref().is_some_and(|hold| hold.is_firm() && !hold.grants.is_empty());
            if had_cards { Room::Gained } else { Room::NotGained }
        });
        old.iter().for_each(|old| books.quotas.refund(old));
    }

    fn remove_where(&self, books: &mut Books, node: &str, doomed: impl Fn(&Hold) -> bool) {
        let uids: Vec<Uid> = (self.nodes.get(node).iter())
            .flat_map(|state| state.holds.iter().filter(|hold| doomed(hold)))
            .map(|hold| hold.pod.uid.clone())
            .collect();
        for uid in uids {
            self.give_up(books, &uid);
        }
    }

    /// A copy of the pod's hold, and its node.
    fn find(&self, books: &Books, uid: &str) -> Option<(NodeName, Hold)> {
        let node = books.homes.get(uid)?;
        let hold = self.nodes.get(node)?.holds.iter().find(|hold| &*hold.pod.uid == uid)?.clone();
        Some((node.clone(), hold))
    }
}

impl Books {
    fn note_gain(&mut self, name: &NodeName, state: &mut NodeState) {
        self.sequence += 1;
        self.gains.remove(&std::mem::replace(&mut state.last_gain, self.sequence));
        self.gains.insert(self.sequence, name.clone());
    }
}
