//! Remembers each node's verdict on recent requests. From filter to prioritize, and from one pod to
//! the next of its kind, only a few nodes change, so only those are evaluated again. For a pod that
//! differs only in CPU and memory, the cards that were chosen are only scored again.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::scoring::NodeScore;
use crate::ledger::{ClusterEvent, Generation, Ledger, NodeInfo, Trials};
use crate::model::{Allowance, HostShare, Membership, Reason, Refusal, Request};
use crate::placement::{CycleState, Shortlist};

/// Over all requests; about 30 MB.
const MAX_VERDICTS: usize = 100_000;
const MAX_REQUESTS: usize = 256;
/// Fewer nodes than this are evaluated sooner than another thread wakes up.
pub const MIN_NODES_IN_PARALLEL: usize = 1500;
const NODES_PER_TASK: usize = 256;
/// How many nodes are evaluated while one arrives from memory.
const PREFETCH_AHEAD: usize = 8;

/// Most recently used first.
#[derive(Default)]
pub struct FitCache(Mutex<VecDeque<Box<Verdicts>>>);

/// What the nodes say to one request.
struct Verdicts {
    digest: u64,
    /// The request has no CPU and memory here.
    question: (Request, bool, Vec<Allowance>),
    /// Those of the last pod that asked.
    host: HostShare,
    /// The position in the change log up to which the verdicts are known to hold.
    generation: Generation,
    /// Both by [`NodeInfo::slot`].
    by_slot: Vec<Verdict>,
    shortlists: Vec<Option<Shortlist>>,
}

#[derive(Clone)]
enum Verdict {
    Unknown,
    Wanted,
    Fits(NodeScore),
    Refused { refusal: Box<Refusal>, for_any_host: bool },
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
        let (mut verdicts, slots) = (self.take(cycle), ledger.slots_of(nodes));
        verdicts.forget_outdated(ledger, cycle.request.host);
        verdicts.fill(ledger, cycle, slots.iter().flatten().copied());
        let unknown = Reason::UnknownNode.unresolvable();
        let verdict = |slot: &Option<usize>| match slot.map(|slot| &verdicts.by_slot[slot]) {
            Some(Verdict::Fits(score)) => Ok(*score),
            Some(Verdict::Refused { refusal, .. }) => Err(&**refusal),
            _ => Err(&unknown),
        };
        let answers = slots.iter().map(verdict).map(read).collect();
        self.0.lock().push_front(verdicts);
        answers
    }

    fn take(&self, cycle: &CycleState) -> Box<Verdicts> {
        // Only a reservation that keeps equals out looks at a pod's age.
        let mut policies = cycle.policies.iter();
        let age_counts = policies.any(|(_, it)| it.make_room.reserve_from_equals_after.0.is_some());
        let created =
            if age_counts { cycle.request.membership.created } else { Default::default() };
        let (membership, host) =
            (Membership { created, ..Membership::default() }, HostShare::default());
        let request = Request { membership, host, ..cycle.request.clone() };
        let cards = request.cards.first().map(|cards| (&cards.containers, &cards.selectors));
        let digest = foldhash::fast::FixedState::default().hash_one(cards);
        let question = (request, cycle.multi_pod, cycle.allowances.clone());
        let mut cache = self.0.lock();
        let position = cache.iter().position(|it| it.digest == digest && it.question == question);
        position.and_then(|position| cache.remove(position)).unwrap_or_else(|| {
            let nodes = cache.front().map_or(1, |it| it.by_slot.len().max(1));
            // The oldest entry passes its memory on, which saves megabytes of page faults.
            let oldest =
                (cache.len() > (MAX_VERDICTS / nodes).min(MAX_REQUESTS)).then(|| cache.pop_back());
            cache.truncate(MAX_VERDICTS / nodes);
            let (by_slot, shortlists) =
                oldest.flatten().map(|it| (it.by_slot, it.shortlists)).unwrap_or_default();
            Box::new(Verdicts { digest, question, host, generation: 0, by_slot, shortlists })
        })
    }
}

impl Verdicts {
    fn forget_outdated(&mut self, ledger: &Ledger, host: HostShare) {
        let (log, slots) = (&ledger.log, ledger.all_slots().len());
        if !(log.latest(&ClusterEvent::SettingsChanged).max(1)..=log.generation())
            .contains(&self.generation)
        {
            self.by_slot.clear();
            self.shortlists.clear();
            self.generation = log.generation();
        }
        if std::mem::replace(&mut self.host, host) != host {
            let may_differ =
                |it: &&mut Verdict| !matches!(it, Verdict::Refused { for_any_host: true, .. });
            self.by_slot.iter_mut().filter(may_differ).for_each(|it| *it = Verdict::Unknown);
        }
        self.by_slot.resize(slots, Verdict::Unknown);
        self.shortlists.resize(slots, None);
        for (_, event) in log.since(std::mem::replace(&mut self.generation, log.generation())) {
            if let ClusterEvent::NodeUpdated(node) = event
                && let Some(slot) = ledger.slot_of(node)
            {
                (self.by_slot[slot], self.shortlists[slot]) = (Verdict::Unknown, None);
            }
        }
    }

    fn fill(&mut self, ledger: &Ledger, cycle: &CycleState, slots: impl Iterator<Item = usize>) {
        let mut count = 0;
        for slot in slots {
            if let unknown @ Verdict::Unknown = &mut self.by_slot[slot] {
                (*unknown, count) = (Verdict::Wanted, count + 1);
            }
        }
        // In slot order, which is close to the order of the nodes in memory.
        let nodes = ledger.all_slots().zip(self.by_slot.iter_mut().zip(&mut self.shortlists));
        let wanted = nodes.filter(|(_, (verdict, _))| matches!(verdict, Verdict::Wanted));
        let mut pending = Vec::with_capacity(count);
        pending.extend(wanted.take(count));
        let evaluate_all = |nodes: &mut [(&NodeInfo, (&mut Verdict, &mut Option<_>))]| {
            for at in 0..nodes.len() {
                match nodes.get(at + PREFETCH_AHEAD) {
                    Some((later, (_, Some(_)))) => later.prefetch_for_scoring(),
                    Some((later, (_, None))) => later.prefetch(),
                    None => {}
                }
                let (info, (verdict, shortlist)) = &mut nodes[at];
                **verdict = Verdict::of(info, cycle, shortlist);
            }
        };
        match count < MIN_NODES_IN_PARALLEL {
            true => evaluate_all(&mut pending),
            false => pending.par_chunks_mut(NODES_PER_TASK).for_each(evaluate_all),
        }
    }
}

impl Verdict {
    fn of(info: &NodeInfo, cycle: &CycleState, shortlist: &mut Option<Shortlist>) -> Self {
        let refused = |refusal: Refusal| {
            // CPU and memory count only beside room that is kept, and in a quota's choice of card.
            let for_any_host = !info.usage.has_kept_room && cycle.allowances.is_empty();
            Self::Refused { refusal: refusal.into(), for_any_host }
        };
        evaluate(info, cycle, shortlist).map_or_else(refused, Self::Fits)
    }
}

fn evaluate(
    info: &NodeInfo,
    cycle: &CycleState,
    shortlist: &mut Option<Shortlist>,
) -> Result<NodeScore, Refusal> {
    if shortlist.is_none() {
        info.node.as_ref().ok_or(Reason::UnknownNode.unresolvable())?;
        let is_plain = !info.usage.has_kept_room && info.ensure_not_busy(cycle).is_ok();
        *shortlist = is_plain.then(|| Shortlist::of(info.to_ref(), cycle)).flatten();
    }
    if let Some(shortlist) = shortlist {
        return Ok(shortlist.best(info.waste_model(), info.links(), cycle).into());
    }
    let placement = info.place("", cycle, Trials::Ignored)?;
    info.ensure_not_busy(cycle).map(|()| NodeScore::from(&placement))
}
