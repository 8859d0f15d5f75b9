//! Changes that the API server dictates. Only the watch may call these, because only it sees each
//! object's versions in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Awaiting, Books, DELETED_POD_TURN, Hold, Ledger, NodeState, Room, Stage};
use crate::model::{BoundPod, FaultReport, LinkMatrix, Node, NodeName, Record, Uid, widen};

/// How a pod has left the cluster.
pub enum Departure {
    /// It was deleted, or may have been, after it was bound.
    Deleted,
    /// It has failed, with this account of why the kubelet would not admit it.
    Rejected(String),
    /// The kubelet has finished with it, or has never seen it.
    Ended,
}

impl Ledger {
    /// `complaint` says what is wrong with the node's own data. Returns whether anything is new.
    pub fn set_node(
        &self,
        name: &NodeName,
        node: Node,
        links: LinkMatrix,
        complaint: Option<String>,
    ) -> bool {
        // Before the lock: the tables of a new shape take milliseconds.
        let links = self.shapes.get(links);
        let unchanged = |state: &NodeState| {
            state.node.as_ref() == Some(&node)
                && state.links.as_ref().is_some_and(|old| Arc::ptr_eq(old, &links))
                && state.complaint == complaint
        };
        let changed = self.read(name, unchanged) != Some(true);
        if changed {
            let outlook = self.books.lock().forecast.outlook(node.inventory.as_ref());
            self.reshape(name, |state| {
                state.outlook = outlook;
                (state.node, state.links, state.complaint) = (Some(node), Some(links), complaint);
            });
        }
        changed
    }

    /// Its pods keep their holds, in case the node registers again.
    pub fn remove_node(&self, name: &NodeName) {
        self.reshape(name, |state| {
            (state.node, state.links, state.complaint, state.stuck_lock) = (None, None, None, None)
        });
    }

    /// Closes the node for this reason, or opens it again.
    pub fn set_stuck_lock(&self, name: &NodeName, why: Option<String>) {
        if self.read(name, |state| state.stuck_lock.is_some() != why.is_some()) == Some(true) {
            self.reshape(name, |state| state.stuck_lock = why);
        }
    }

    /// Replaces what `source` says about the node, and leaves other sources alone.
    pub fn set_faults(&self, name: &NodeName, source: &str, report: Option<FaultReport>) {
        let report = report.filter(|report| !report.faults.is_empty());
        let known =
            |state: &NodeState| state.faults.iter().find(|old| &*old.source == source).cloned();
        if self.nodes.get(name).and_then(|state| known(&state)) != report {
            self.reshape(name, |state| {
                state.faults.retain(|old| &*old.source != source);
                state.faults.extend(report);
                state.faults.sort_by(|a, b| a.source.cmp(&b.source));
            });
        }
    }

    /// Makes the pod hold what its record says. Returns whether it was not yet known as bound.
    pub fn set_bound(&self, bound: BoundPod) -> bool {
        let mut books = self.books.lock();
        let mut grants = Vec::new();
        let mut records = Vec::with_capacity(bound.records.len());
        for (contract, record) in bound.records {
            match record {
                Record::Holds(held) => {
                    grants.extend(held);
                    records.push((contract, None));
                }
                Record::Unreadable(why) => records.push((contract, Some(why.into()))),
            }
        }
        let mut reported = bound.reported;
        let before = self.find(&books, &bound.pod.uid).filter(|(node, _)| *node == bound.node);
        let before = before.map(|(_, hold)| hold);
        let mut news = true;
        if let Some(old) = &before
            && let Stage::Bound { reported: was_reported, .. } = old.stage
        {
            // The container keeps what it was given, whatever a later edit says, and only the
            // plugin's first report may move it.
            if was_reported || !reported {
                widen(&mut grants, &old.grants);
            }
            reported |= was_reported;
            news = false;
        }
        let awaiting = if records.is_empty() {
            Awaiting::Nothing
        } else {
            // The books are held, and `put` works out what follows from this.
            let mut state = self.nodes.entry(bound.node.clone()).or_default();
            let (stage, is_counted) =
                (before.as_ref().map(|old| &old.stage), state.is_counted(&grants));
            state.history.advance(stage, bound.admission, is_counted, books.now)
        };
        let stage = Stage::Bound { awaiting, records, reported, standing: bound.standing };
        self.put(
            &mut books,
            &bound.node,
            Hold { pod: bound.pod, stage, grants, host: bound.host, charge: None, plan: None },
        );
        news
    }

    pub fn remove_pod(&self, uid: &str, departure: Departure) {
        self.depart(&mut self.books.lock(), uid, departure);
    }

    pub(super) fn depart(&self, books: &mut Books, uid: &str, departure: Departure) {
        let Some((node, hold)) = self.find(books, uid) else { return };
        books.rounds.real_gains += 1;
        if !hold.grants.is_empty() {
            books.forecast.mix.depart();
        }
        let (now, was_admitted) = (books.now, hold.stage.is_admitted());
        // Before the hold goes, so that the node is never seen to be free in between.
        match departure {
            Departure::Deleted if hold.has_turn() => self.change(books, &node, |state| {
                if !state.is_counted(&hold.grants) {
                    state.history.keep_turn(now + DELETED_POD_TURN);
                }
                Room::NotGained
            }),
            Departure::Rejected(why) if !was_admitted && !hold.grants.is_empty() => {
                self.change(books, &node, |state| {
                    state
                        .history
                        .note_rejection(now, format!("it rejected pod {}: {why}", hold.pod));
                    Room::NotGained
                });
                // Gangs plan again, around this node.
                self.epoch.fetch_add(1, Ordering::Release);
            }
            _ => {}
        }
        self.remove(books, uid);
    }

    /// Drops the bound pods that a complete list did not show. Holds that we made ourselves stay:
    /// they may be newer than the list.
    pub fn retain_bound(&self, listed: &HashSet<Uid>) {
        let mut books = self.books.lock();
        let unlisted: Vec<Uid> =
            books.homes.keys().filter(|uid| !listed.contains(*uid)).cloned().collect();
        for uid in unlisted {
            if self
                .find(&books, &uid)
                .is_some_and(|(_, hold)| matches!(hold.stage, Stage::Bound { .. }))
            {
                self.depart(&mut books, &uid, Departure::Deleted);
            }
        }
    }

    pub(super) fn reshape(&self, name: &NodeName, edit: impl FnOnce(&mut NodeState)) {
        let mut books = self.books.lock();
        books.rounds.real_gains += 1;
        self.change(&mut books, name, |state| {
            edit(state);
            Room::Gained
        });
        self.epoch.fetch_add(1, Ordering::Release);
    }
}
