//! Holds for a scheduler that tries placements out in rounds, and does not say which it commits.
//!
//! A gang that cannot start repeats its trials every round. If those counted like other holds, it
//! would keep cards from everyone for ever. So a trial is *firm* only when it stands a chance: in
//! its pod's first round since the cluster last gained real room, and the first time that it
//! outlives a round. Otherwise it counts only against other trials, and gives way to any pod that
//! is really being placed.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Books, Denial, Hold, Ledger, NodeState, Room, Stage, Time, View};
use crate::model::{Card, CardSet, NodeName, PodRef, Sharing, Uid};
use crate::placement::Goal;

/// How long a trial outlasts the scheduler's last sign that it may still count.
const TRIAL_TTL: Duration = Duration::from_secs(8);
/// A pod that has not been tried for this long starts with a clean slate.
const FORGET_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub(super) struct Rounds {
    number: u64,
    /// Counts ended pods and changed nodes.
    pub real_gains: u64,
    tried: HashMap<Uid, History>,
}

#[derive(Clone, Default)]
struct History {
    last_tried: Time,
    /// The count of real gains at the pod's last firm round, and that round.
    chance: Option<(u64, u64)>,
    outlived_a_round: bool,
}

impl Ledger {
    /// The scheduler is at work, so its round has not been cut short.
    pub fn hear_from_round(&self) {
        self.round_alive.store(true, Ordering::Relaxed);
    }

    pub fn start_trial(&self, pod: &PodRef, goal: &Goal, node: &str) -> Result<(), Denial> {
        self.hear_from_round();
        let mut books = self.books.lock();
        self.ensure_unclaimed(&books, &pod.uid)?;
        let Books { now, rounds: Rounds { number, real_gains, tried }, .. } = &mut *books;
        let history = tried.entry(pod.uid.clone()).or_default();
        history.last_tried = *now;
        let chance = history
            .chance
            .filter(|(gains, _)| gains == real_gains)
            .unwrap_or((*real_gains, *number));
        history.chance = Some(chance);
        let stage =
            Stage::Trial { until: *now + TRIAL_TTL, firm: chance.1 == *number, round_over: false };
        self.grant(&mut books, pod, goal, node, stage, View::WithTrials).map(drop)
    }

    /// A long round must not lose its first trials, or their cards would be tried out twice.
    pub(super) fn age_trials(&self, books: &mut Books) {
        let now = books.now;
        books.rounds.tried.retain(|_, history| now < history.last_tried + FORGET_AFTER);
        if self.round_alive.swap(false, Ordering::Relaxed) {
            for node in &books.restless {
                self.renew_trials(now, node, |hold| {
                    matches!(hold.stage, Stage::Trial { round_over: false, .. })
                        && books.rounds.tried.contains_key(&hold.pod.uid)
                });
            }
        }
    }

    /// The caller holds the books. Nothing that is derived from the holds changes.
    fn renew_trials(&self, now: Time, node: &str, deserves: impl Fn(&Hold) -> bool) {
        for hold in self
            .nodes
            .get_mut(node)
            .iter_mut()
            .flat_map(|state| &mut state.holds)
            .filter(|hold| deserves(hold))
        {
            if let Stage::Trial { until, .. } = &mut hold.stage {
                *until = now + TRIAL_TTL;
            }
        }
    }

    pub fn discard_trial(&self, uid: &str) {
        let mut books = self.books.lock();
        if self.find(&books, uid).is_some_and(|(_, hold)| matches!(hold.stage, Stage::Trial { .. }))
        {
            self.give_up(&mut books, uid);
        }
    }

    /// The trials that are left were either committed or abandoned; time will tell which.
    pub fn end_round(&self) {
        let mut books = self.books.lock();
        let now = books.now;
        books.rounds.number += 1;
        let mut tried = std::mem::take(&mut books.rounds.tried);
        for node in books.restless.clone() {
            self.change(&mut books, &node, |state| {
                let mut room = Room::NotGained;
                for hold in &mut state.holds {
                    if let Stage::Trial { round_over: false, firm: was_firm, .. } = hold.stage {
                        let history = tried.get_mut(&hold.pod.uid);
                        let firm = history
                            .is_some_and(|pod| !std::mem::replace(&mut pod.outlived_a_round, true));
                        hold.stage =
                            Stage::Trial { until: now + TRIAL_TTL, firm, round_over: true };
                        if was_firm && !firm {
                            room = Room::Gained;
                        }
                    }
                }
                room
            });
        }
        books.rounds.tried = tried;
    }

    /// Of the trials of earlier rounds, one whose pod the scheduler still has on the node was
    /// committed, and its Binding is queued somewhere. Any other was abandoned.
    pub fn sort_out_trials(&self, node: &str, is_still_there: impl Fn(&PodRef) -> bool) {
        let is_left_over =
            |hold: &Hold| matches!(hold.stage, Stage::Trial { round_over: true, .. });
        // Most calls find none, and then need no lock.
        if self.read(node, |state| state.holds.iter().any(is_left_over)) == Some(true) {
            let mut books = self.books.lock();
            self.renew_trials(books.now, node, |hold| {
                is_left_over(hold) && is_still_there(&hold.pod)
            });
            self.remove_where(&mut books, node, |hold| {
                is_left_over(hold) && !hold.is_firm() && !is_still_there(&hold.pod)
            });
        }
    }

    /// Drops the yielding trials on any card that a firm hold has left too small for them.
    pub(super) fn displace_trials(&self, books: &mut Books, node: &NodeName) {
        let overfull = |state: &NodeState| -> Vec<Card> {
            let (Some(inventory), true) =
                (state.inventory(), state.holds.iter().any(Hold::is_yielding_trial))
            else {
                return Vec::new();
            };
            let loads = state.tally(|hold| View::WithTrials.counts(hold)).cards;
            let overfull = CardSet::matching(&loads, |load| {
                !load.used.within(load.capacity) || load.sharing.class == Sharing::ALONE
            });
            overfull.iter().map(|card| inventory.cards()[card].clone()).collect()
        };
        let cards = self.read(node, overfull).unwrap_or_default();
        let in_the_way = |hold: &Hold| {
            hold.is_yielding_trial()
                && hold
                    .grants
                    .iter()
                    .any(|grant| cards.iter().any(|card| card.answers_to(&grant.card)))
        };
        self.remove_where(books, node, in_the_way);
    }
}
