//! Holds for a scheduler that tries placements out in rounds, and does not say which it commits.
//!
//! A gang that cannot start repeats its trials every round. If those counted like other holds, it
//! would keep cards from everyone for ever. So a trial is *firm* only the first time that its pod
//! is tried, and the first time that it outlives its round. Otherwise it counts only against other
//! trials, and gives way to any pod that is really being placed.

use std::time::Duration;

use super::{Books, Denial, Hold, Ledger, NodeState, Room, Stage, Time, View};
use crate::model::{CardId, CardSet, NodeName, PodRef};
use crate::placement::Goal;

/// How long a trial waits for its round to end, and then again for its Binding.
const TRIAL_TTL: Duration = Duration::from_secs(8);
/// A pod that has not been tried for this long starts with a clean slate.
const FORGET_AFTER: Duration = Duration::from_secs(60);

pub(super) struct History {
    last_tried: Time,
    outlived_a_round: bool,
}

impl History {
    pub(super) fn is_stale(&self, now: Time) -> bool {
        self.last_tried + FORGET_AFTER <= now
    }
}

impl Ledger {
    pub fn start_trial(&self, pod: &PodRef, goal: &Goal, node: &str) -> Result<(), Denial> {
        let mut books = self.books.lock();
        self.ensure_unclaimed(&books, &pod.uid)?;
        let now = books.now;
        let firm = !books.tried.contains_key(&pod.uid);
        let fresh = History { last_tried: now, outlived_a_round: false };
        books.tried.entry(pod.uid.clone()).or_insert(fresh).last_tried = now;
        let stage = Stage::Trial { until: now + TRIAL_TTL, firm, round_over: false };
        self.grant(&mut books, pod, goal, node, stage, View::WithTrials).map(drop)
    }

    pub fn discard_trial(&self, uid: &str) {
        let mut books = self.books.lock();
        if self.find(&books, uid).is_some_and(|(_, hold)| matches!(hold.stage, Stage::Trial { .. }))
        {
            self.remove(&mut books, uid);
        }
    }

    /// The trials that are left were either committed or abandoned; time will tell which.
    pub fn end_round(&self) {
        let mut books = self.books.lock();
        let now = books.now;
        let mut tried = std::mem::take(&mut books.tried);

        for node in books.restless.clone() {
            self.change(&mut books, &node, |state| {
                for hold in &mut state.holds {
                    if let Stage::Trial { round_over: false, firm, .. } = hold.stage {
                        let history = tried.get_mut(&hold.pod.uid);
                        let first = history
                            .is_some_and(|pod| !std::mem::replace(&mut pod.outlived_a_round, true));
                        hold.stage = Stage::Trial {
                            until: now + TRIAL_TTL,
                            firm: firm || first,
                            round_over: true,
                        };
                    }
                }
                Room::NotGained
            });
        }
        books.tried = tried;
    }

    /// Drops the yielding trials of earlier rounds whose pods the scheduler no longer has there.
    pub fn drop_abandoned_trials(&self, node: &str, is_still_there: impl Fn(&PodRef) -> bool) {
        let abandoned = |hold: &Hold| {
            matches!(hold.stage, Stage::Trial { firm: false, round_over: true, .. })
                && !is_still_there(&hold.pod)
        };
        // Most calls find none, and then need no lock.
        if self.read(node, |state| state.holds.iter().any(abandoned)) == Some(true) {
            self.remove_where(&mut self.books.lock(), node, abandoned);
        }
    }

    /// Drops the yielding trials on any card that a firm hold has left too small for them.
    pub(super) fn displace_trials(&self, books: &mut Books, node: &NodeName) {
        let overfull = |state: &NodeState| -> Vec<CardId> {
            let (Some(inventory), false) =
                (state.inventory(), state.holds.iter().all(Hold::is_firm))
            else {
                return Vec::new();
            };
            let loads = state.tally(|_| true).cards;
            let overfull = CardSet::matching(&loads, |load| !load.used.within(load.capacity));
            overfull.iter().map(|card| inventory.cards()[card].id.clone()).collect()
        };
        let cards = self.read(node, overfull).unwrap_or_default();
        let in_the_way = |hold: &Hold| {
            !hold.is_firm() && hold.grants.iter().any(|grant| cards.contains(&grant.card))
        };
        self.remove_where(books, node, in_the_way);
    }
}
