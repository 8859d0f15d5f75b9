//! Remembers each node's verdict on recent requests. From filter to prioritize, and from one pod to
//! the next of its kind, only a few nodes change, so only those are judged again.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ranking::Merit;
use crate::ledger::{Ledger, NodeState, Stamp};
use crate::model::{Allowance, Membership, Reason, Refusal, Request};
use crate::placement::{self, Goal};
use crate::policy::Policies;

/// Over all requests; about 5 MB.
const MAX_VERDICTS: usize = 250_000;
const MAX_REQUESTS: usize = 256;
/// Nodes share a handful of refusals, so a new one is compared with only the latest.
const RECENT_REFUSALS: usize = 16;
/// From this many stale nodes, walking all in memory order beats finding each by name.
const WORTH_A_SWEEP: usize = 400;

const UNKNOWN_NODE: Entry = (0, Err(0));

/// The node's version, and its merit or its place among the refusals.
type Entry = (u32, Result<Merit, u32>);

/// Most recently used first.
#[derive(Default)]
pub struct Memos(Mutex<VecDeque<Box<Memo>>>);

struct Memo {
    digest: u64,
    question: (Request, bool, Vec<Allowance>),
    policies: Arc<Policies>,
    /// By node number.
    entries: Vec<Entry>,
    refusals: Vec<Refusal>,
}

impl Memos {
    /// What `read` makes of each node's verdict on a pod that is placed by itself.
    pub fn judge<T>(
        &self,
        ledger: &Ledger,
        goal: &Goal,
        policies: &Arc<Policies>,
        nodes: &[&str],
        read: impl Fn(Result<Merit, &Refusal>) -> T,
    ) -> Vec<T> {
        let mut memo = self.take(goal, policies);
        let stamps = ledger.directory.look_up(nodes);
        memo.refresh(ledger, goal, nodes, &stamps);
        let verdict = |stamp: &Stamp| {
            memo.entries[stamp.number as usize]
                .1
                .map_err(|refusal| &memo.refusals[refusal as usize])
        };
        let answers = stamps.iter().map(verdict).map(read).collect();
        self.keep(memo);
        answers
    }

    fn take(&self, goal: &Goal, policies: &Arc<Policies>) -> Box<Memo> {
        let request = Request { membership: Membership::default(), ..goal.request.clone() };
        let essence =
            (request.host, request.cards.first().map(|way| (&way.containers, &way.selectors)));
        let digest = foldhash::fast::FixedState::default().hash_one(essence);
        let question = (request, goal.multi_pod, goal.allowances.clone());
        let mut memos = self.0.lock();
        let is_it = |memo: &Memo| {
            memo.digest == digest
                && memo.question == question
                && Arc::ptr_eq(&memo.policies, policies)
        };
        let known =
            memos.iter().position(|memo| is_it(memo)).and_then(|position| memos.remove(position));
        let refusals = || vec![Reason::UnknownNode.for_good()];
        known.unwrap_or_else(|| {
            Box::new(Memo {
                digest,
                question,
                policies: policies.clone(),
                entries: vec![UNKNOWN_NODE],
                refusals: refusals(),
            })
        })
    }

    fn keep(&self, memo: Box<Memo>) {
        if memo.refusals.len() > memo.entries.len() + RECENT_REFUSALS {
            return;
        }
        let mut memos = self.0.lock();
        memos.push_front(memo);
        let totals = memos
            .iter()
            .take(MAX_REQUESTS)
            .scan(0, |total, memo| Some(std::mem::replace(total, *total + memo.entries.len())));
        let kept = totals.take_while(|&before| before < MAX_VERDICTS).count();
        memos.truncate(kept);
    }
}

impl Memo {
    fn refresh(&mut self, ledger: &Ledger, goal: &Goal, nodes: &[&str], stamps: &[Stamp]) {
        let length = stamps
            .iter()
            .map(|stamp| stamp.number as usize + 1)
            .fold(self.entries.len(), usize::max);
        self.entries.resize(length, UNKNOWN_NODE);
        let is_stale =
            |&at: &usize| self.entries[stamps[at].number as usize].0 != stamps[at].version;
        let stale: Vec<usize> = (0..stamps.len()).filter(is_stale).collect();
        let mut wanted = vec![false; length];
        for number in stale.iter().map(|&at| stamps[at].number as usize) {
            (self.entries[number], wanted[number]) = (UNKNOWN_NODE, true);
        }
        let mut judge = |state: &NodeState| {
            if wanted.get(state.stamp.number as usize) == Some(&true) {
                self.store(state, goal);
            }
        };
        if stale.len() >= WORTH_A_SWEEP {
            ledger.for_each_node(|_, state| judge(state));
        } else {
            stale.iter().for_each(|&at| ledger.read(nodes[at], &mut judge).unwrap_or_default());
        }
    }

    fn store(&mut self, state: &NodeState, goal: &Goal) {
        let number = |refusal: Refusal| {
            let mut recent = (0..self.refusals.len()).rev().take(RECENT_REFUSALS);
            recent.find(|&at| self.refusals[at] == refusal).unwrap_or_else(|| {
                self.refusals.push(refusal);
                self.refusals.len() - 1
            }) as u32
        };
        let verdict = placement::place(state.host(), goal)
            .and_then(|placement| state.ensure_not_busy(goal).map(|()| Merit::from(&placement)))
            .map_err(number);
        self.entries[state.stamp.number as usize] = (state.stamp.version, verdict);
    }
}
