//! Holds for Volcano, which tries placements out in rounds and does not say which it commits.
//!
//! A gang that cannot start repeats its trials every round. If those counted like other holds, it
//! would keep cards from everyone for ever. So a trial is *hard* only when it stands a chance: in
//! its pod's first round since a pod ended, a node changed or a busy node's queue moved, and the
//! first time that it or another trial of its job outlives a round. Otherwise it is *soft*: it
//! blocks only other trials, and gives way to any other pod.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::{
    ClusterEvent, Generation, Hold, Ledger, NodeInfo, Nomination, Purpose, ScheduleError, Stage,
    Time, Trials,
};
use crate::model::{Card, CardSet, NodeName, PodRef, Sharing, Uid};
use crate::placement::CycleState;

/// How long a trial outlasts the scheduler's last sign that it may still count.
const TRIAL_TTL: Duration = Duration::from_secs(8);
/// From the first denial of its Binding, a member of a gang keeps its cards for so long and for so
/// many rounds. On a busy cluster a round takes a minute, and the one under way does not see the denial.
const RETRY_FOR: (Duration, u64) = (Duration::from_secs(60), 5);
/// It keeps them no longer than this, even if the rounds have stopped.
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// A pod that has not been tried for this long is treated as a new one.
const FORGET_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub(super) struct Rounds {
    number: u64,
    tried: imbl::HashMap<Uid, Tries>,
}

#[derive(Clone, Default)]
struct Tries {
    last: Time,
    /// The pod's last hard round, and the generation at which that began.
    hard_round: Option<(u64, Generation)>,
    outlived_a_round: bool,
    /// The time and the round of its first denied Binding.
    denied: Option<(Time, u64)>,
    retry_until: Option<Time>,
}

impl Ledger {
    pub fn start_trial(
        &mut self,
        pod: &PodRef,
        cycle: &CycleState,
        node: &str,
    ) -> Result<(), ScheduleError> {
        self.ensure_not_assumed(&pod.uid)?;
        let (log, round) = (&self.log, self.rounds.number);
        let changes =
            [ClusterEvent::PodEnded, ClusterEvent::HardwareChanged, ClusterEvent::QueueMoved];
        let last_change = changes.iter().map(|it| log.latest(it)).fold(0, Generation::max);
        let tries = self.rounds.tried.entry(pod.uid.clone()).or_default();
        tries.last = self.now;
        tries.hard_round.take_if(|(_, began)| *began < last_change);
        let hard = tries.hard_round.get_or_insert((round, log.generation())).0 == round
            || tries.retry_until > Some(self.now);
        let stage = Stage::Trial { until: self.now + TRIAL_TTL, hard, round_over: false };
        self.grant(pod, cycle, node, stage, Trials::Counted).map(drop)
    }

    /// For a gang's member whose Binding was denied. Only Volcano's pods have been tried.
    pub(super) fn allow_retries(&mut self, uid: &Uid) {
        if let Some(tries) = self.rounds.tried.get_mut(uid).filter(|it| it.denied.is_none()) {
            tries.denied = Some((self.now, self.rounds.number));
            tries.retry_until = Some(self.now + LONGEST_RETRY);
        }
    }

    fn end_retries(&mut self) {
        let is_over =
            |(at, round)| at + RETRY_FOR.0 <= self.now && round + RETRY_FOR.1 <= self.rounds.number;
        let over = self
            .rounds
            .tried
            .iter()
            .filter(|(_, it)| it.retry_until.and(it.denied).is_some_and(is_over));
        for uid in Vec::from_iter(over.map(|(uid, _)| uid.clone())) {
            self.rounds.tried.entry(uid.clone()).and_modify(|tries| tries.retry_until = None);
            if self.retry_node(&uid).is_some() {
                self.give_up(&(&uid).into());
            }
        }
    }

    /// What such a member keeps between its trials, while it still may.
    pub(super) fn retry_nomination(&self, uid: &Uid) -> Option<Nomination> {
        let until = self.rounds.tried.get(uid)?.retry_until.filter(|&until| until > self.now)?;
        Some(Nomination {
            nominee: uid.clone(),
            purpose: Purpose::Retry,
            until,
            move_history: Vec::new(),
        })
    }

    /// Whether Volcano has ever called.
    pub fn has_rounds(&self) -> bool {
        self.rounds.number > 0
    }

    pub fn discard_trial(&mut self, uid: &Uid) {
        if self.hold_of_pod(uid).is_some_and(|(_, hold)| matches!(hold.stage, Stage::Trial { .. }))
        {
            self.give_up(&uid.into());
        }
    }

    /// The trials that are left were either committed or abandoned, and we cannot tell which yet.
    pub fn end_round(&mut self) {
        self.rounds.number += 1;
        let nodes = self.timed.iter().filter_map(|node| self.nodes.get(node));
        let trials = nodes.flat_map(|info| &info.holds).filter(|hold| is_of_round(hold, false));
        // Volcano commits a job as a whole, so one member's progress counts for all of them.
        let (mut advanced, mut retried) = (HashSet::new(), HashSet::new());
        for hold in trials {
            let Some(tries) = self.rounds.tried.get_mut(&hold.pod.uid) else { continue };
            if !std::mem::replace(&mut tries.outlived_a_round, true) {
                advanced.insert(job_of(hold).clone());
            } else if tries.retry_until > Some(self.now) {
                retried.insert(hold.pod.uid.clone());
            }
        }
        let until = self.now + TRIAL_TTL;
        for node in self.timed.clone() {
            self.update(&node, |info| {
                for hold in info.holds.iter_mut().filter(|hold| is_of_round(hold, false)) {
                    let hard = advanced.contains(job_of(hold)) || retried.contains(&hold.pod.uid);
                    hold.stage = Stage::Trial { until, hard, round_over: true };
                }
            });
        }
    }

    /// A trial of an earlier round was committed if Volcano still has its pod on the node: then its
    /// Binding is queued somewhere. Any other was abandoned.
    pub fn settle_trials(&mut self, node: &str, is_still_there: impl Fn(&PodRef) -> bool) {
        self.renew_trials(&node.into(), |hold| {
            is_of_round(hold, true) && is_still_there(&hold.pod)
        });
        self.give_up_where(node, |hold| {
            is_of_round(hold, true) && !hold.is_hard() && !is_still_there(&hold.pod)
        });
    }

    /// A long round must not lose its first trials, or their cards would be tried out twice.
    pub(super) fn age_trials(&mut self, in_round: bool) {
        self.end_retries();
        let mut tried = std::mem::take(&mut self.rounds.tried);
        if tried.values().any(|tries| tries.last + FORGET_AFTER <= self.now) {
            tried.retain(|_, tries| self.now < tries.last + FORGET_AFTER);
        }
        for node in self.timed.clone().iter().filter(|_| in_round) {
            self.renew_trials(node, |hold| {
                is_of_round(hold, false) && tried.contains_key(&hold.pod.uid)
            });
        }
        self.rounds.tried = tried;
    }

    fn renew_trials(&mut self, node: &NodeName, test: impl Fn(&Hold) -> bool) {
        if self.nodes.get(node).is_some_and(|info| info.holds.iter().any(&test)) {
            for hold in self.nodes.entry(node).holds.iter_mut().filter(|hold| test(hold)) {
                if let Stage::Trial { until, .. } = &mut hold.stage {
                    *until = self.now + TRIAL_TTL;
                }
            }
        }
    }

    /// Drops the soft trials on any card that a hard hold has left too small for them. Nominations
    /// do not count, because a trial may lie on one: its own, or one that does not keep it out.
    pub(super) fn displace_trials(&mut self, node: &NodeName) {
        let cards =
            self.node(node).and_then(|info| info.overfull_with_trials()).unwrap_or_default();
        self.give_up_where(node, |hold| {
            let mut grants = hold.grants.iter();
            hold.is_soft_trial()
                && grants.any(|grant| cards.iter().any(|card| card.answers_to(&grant.card)))
        });
    }
}

impl NodeInfo {
    fn overfull_with_trials(&self) -> Option<Vec<Card>> {
        let inventory = self.inventory().filter(|_| self.holds.iter().any(Hold::is_soft_trial))?;
        let loads = self.tally(|hold| !hold.is_soft_plan() && !hold.is_nominated()).cards;
        let overfull = CardSet::matching(&loads, |load| {
            !load.used.within(load.capacity) || load.sharing.class == Sharing::ALONE
        });
        Some(overfull.iter().map(|card| inventory.cards()[card].clone()).collect())
    }
}

/// A pod that belongs to no job is a job of its own.
fn job_of(hold: &Hold) -> &Arc<str> {
    let job = hold.choice.as_ref().and_then(|choice| choice.request.membership.job.as_ref());
    job.unwrap_or(&hold.pod.uid)
}

/// Whether it is a trial of a round that is over, or of the present one.
fn is_of_round(hold: &Hold, is_over: bool) -> bool {
    matches!(hold.stage, Stage::Trial { round_over, .. } if round_over == is_over)
}
