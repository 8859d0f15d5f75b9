//! Remembers each node's verdict on recent requests. From filter to prioritize, and from one pod to
//! the next of its kind, only a few nodes change, so only those are evaluated again.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::ranking::NodeScore;
use crate::ledger::{ClusterEvent, Generation, Ledger, NodeInfo, Trials};
use crate::model::{Allowance, Membership, Reason, Refusal, Request};
use crate::placement::CycleState;

/// Over all requests; about 5 MB.
const MAX_VERDICTS: usize = 250_000;
const MAX_REQUESTS: usize = 256;
/// Nodes share a handful of refusals, so a new one is compared with only the latest.
const RECENT_REFUSALS: usize = 16;
/// Fewer nodes than this are evaluated sooner than another thread wakes up.
const MIN_NODES_IN_PARALLEL: usize = 1500;
const MIN_NODES_PER_TASK: usize = 256;

/// Most recently used first.
#[derive(Default)]
pub struct FitCache(Mutex<VecDeque<Box<Verdicts>>>);

/// What the nodes say to one request.
struct Verdicts {
    digest: u64,
    question: (Request, bool, Vec<Allowance>),
    /// The position in the change log up to which the verdicts are known to hold.
    generation: Generation,
    /// By [`NodeInfo::slot`].
    by_slot: Vec<Verdict>,
    refusals: Vec<Refusal>,
}

#[derive(Clone, Copy)]
enum Verdict {
    Unknown,
    Wanted,
    Fits(NodeScore),
    /// Its position among the refusals.
    Refused(u32),
}

impl FitCache {
    /// What `read` makes of each node's verdict on a pod that has no hold and no gang.
    pub fn evaluate<T>(
        &self,
        ledger: &Ledger,
        cycle: &CycleState,
        nodes: &[&str],
        read: impl Fn(Result<NodeScore, &Refusal>) -> T,
    ) -> Vec<T> {
        let mut verdicts = self.take(cycle);
        let slots: Vec<Option<usize>> = nodes.iter().map(|node| ledger.slot_of(node)).collect();
        verdicts.refresh(ledger, cycle, slots.iter().flatten().copied());
        let unknown = Reason::UnknownNode.unresolvable();
        let verdict = |slot: &Option<usize>| match slot.map(|slot| verdicts.by_slot[slot]) {
            Some(Verdict::Fits(score)) => Ok(score),
            Some(Verdict::Refused(refusal)) => Err(&verdicts.refusals[refusal as usize]),
            _ => Err(&unknown),
        };
        let answers = slots.iter().map(verdict).map(read).collect();
        self.keep(verdicts);
        answers
    }

    fn take(&self, cycle: &CycleState) -> Box<Verdicts> {
        // Only a reservation that keeps equals out looks at a pod's age.
        let mut policies = cycle.policies.iter();
        let age_counts = policies.any(|(_, it)| it.make_room.reserve_from_equals_after.0.is_some());
        let created =
            if age_counts { cycle.request.membership.created } else { Default::default() };
        let membership = Membership { created, ..Membership::default() };
        let request = Request { membership, ..cycle.request.clone() };
        let cards = request.cards.first().map(|cards| (&cards.containers, &cards.selectors));
        let digest = foldhash::fast::FixedState::default().hash_one((request.host, cards));
        let question = (request, cycle.multi_pod, cycle.allowances.clone());
        let mut cache = self.0.lock();
        let position = cache.iter().position(|it| it.digest == digest && it.question == question);
        position.and_then(|position| cache.remove(position)).unwrap_or_else(|| {
            let (by_slot, refusals) = Default::default();
            Box::new(Verdicts { digest, question, generation: 0, by_slot, refusals })
        })
    }

    fn keep(&self, verdicts: Box<Verdicts>) {
        if verdicts.refusals.len() > verdicts.by_slot.len() + RECENT_REFUSALS {
            return;
        }
        let mut cache = self.0.lock();
        cache.truncate((MAX_VERDICTS / verdicts.by_slot.len().max(1)).min(MAX_REQUESTS));
        cache.push_front(verdicts);
    }
}

impl Verdicts {
    fn refresh(&mut self, ledger: &Ledger, cycle: &CycleState, slots: impl Iterator<Item = usize>) {
        if self.generation > ledger.log.generation()
            || self.generation < ledger.log.latest(&ClusterEvent::SettingsChanged)
        {
            self.by_slot.clear();
        }
        let events = ledger.log.since(if self.by_slot.is_empty() {
            ledger.log.generation()
        } else {
            self.generation
        });
        self.by_slot.resize(ledger.all_slots().len(), Verdict::Unknown);
        for (_, event) in events {
            if let ClusterEvent::NodeUpdated(node) = event
                && let Some(slot) = ledger.slot_of(node)
            {
                self.by_slot[slot] = Verdict::Unknown;
            }
        }
        self.generation = ledger.log.generation();
        for slot in slots {
            if let unknown @ Verdict::Unknown = &mut self.by_slot[slot] {
                *unknown = Verdict::Wanted;
            }
        }
        // In slot order, which is close to the order of the nodes in memory.
        let slots = ledger.all_slots().zip(&self.by_slot);
        let wanted: Vec<&NodeInfo> = slots
            .filter(|(_, verdict)| matches!(verdict, Verdict::Wanted))
            .map(|(info, _)| info)
            .collect();
        let evaluate = |info: &&NodeInfo| (info.slot, evaluate(info, cycle));
        let outcomes: Vec<_> = match wanted.len() < MIN_NODES_IN_PARALLEL {
            true => wanted.iter().map(evaluate).collect(),
            false => wanted.par_iter().with_min_len(MIN_NODES_PER_TASK).map(evaluate).collect(),
        };
        for (slot, outcome) in outcomes {
            self.by_slot[slot] = outcome.map_or_else(|it| self.refused(it), Verdict::Fits);
        }
    }

    fn refused(&mut self, refusal: Refusal) -> Verdict {
        let mut recent = (0..self.refusals.len()).rev().take(RECENT_REFUSALS);
        let known = recent.find(|&at| self.refusals[at] == refusal);
        Verdict::Refused(known.unwrap_or_else(|| {
            self.refusals.push(refusal);
            self.refusals.len() - 1
        }) as u32)
    }
}

fn evaluate(info: &NodeInfo, cycle: &CycleState) -> Result<NodeScore, Refusal> {
    info.node.as_ref().ok_or(Reason::UnknownNode.unresolvable())?;
    let placement = info.place("", cycle, Trials::Ignored)?;
    info.ensure_not_busy(cycle).map(|()| NodeScore::from(&placement))
}
