//! Remembers each node's verdict on the requests that keep coming. Between two such pods only a
//! few nodes change, so only those are judged again.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ranking::Merit;
use crate::ledger::NodeState;
use crate::model::{Membership, Refusal, Request};
use crate::placement::{self, Goal};
use crate::policy::Policies;

/// Over all requests; about 6 MB.
const MAX_VERDICTS: usize = 250_000;
const MAX_REQUESTS: usize = 256;
const MAX_REFUSALS: usize = 64;

/// Most recently used first.
#[derive(Default)]
pub struct Memos(Mutex<VecDeque<Box<Memo>>>);

pub struct Memo {
    digest: u64,
    question: (Request, bool),
    policies: Arc<Policies>,
    /// A request that has come only once may never come again, so nothing is stored for it.
    recurs: bool,
    /// By node number: the node's version, and its merit or its place among the refusals.
    verdicts: Vec<(u32, Result<Merit, u8>)>,
    refusals: Vec<Refusal>,
}

impl Memos {
    /// For a pod that is placed by itself. Give it back with [`Self::keep`].
    pub fn take(&self, goal: &Goal, policies: &Arc<Policies>) -> Box<Memo> {
        let request = Request { membership: Membership::default(), ..goal.request.clone() };
        let essence =
            (request.host, request.cards.first().map(|way| (&way.containers, &way.selectors)));
        let digest = foldhash::fast::FixedState::default().hash_one(essence);
        let question = (request, goal.multi_pod);
        let mut memos = self.0.lock();
        let is_it = |memo: &Memo| {
            memo.digest == digest
                && memo.question == question
                && Arc::ptr_eq(&memo.policies, policies)
        };
        match memos.iter().position(|memo| is_it(memo)).and_then(|position| memos.remove(position))
        {
            Some(mut memo) => {
                memo.recurs = true;
                memo
            }
            None => Box::new(Memo {
                digest,
                question,
                policies: policies.clone(),
                recurs: false,
                verdicts: Vec::new(),
                refusals: Vec::new(),
            }),
        }
    }

    pub fn keep(&self, memo: Box<Memo>) {
        let mut memos = self.0.lock();
        memos.push_front(memo);
        let totals = memos.iter().take(MAX_REQUESTS).scan(0, |total, memo| {
            Some(std::mem::replace(total, *total + memo.verdicts.capacity()))
        });
        let kept = totals.take_while(|&before| before < MAX_VERDICTS).count();
        memos.truncate(kept);
    }
}

impl Memo {
    #[inline]
    pub fn judge(&mut self, state: &NodeState, goal: &Goal) -> Result<Merit, Refusal> {
        let number = state.number as usize;
        if let Some(&(_, verdict)) =
            self.verdicts.get(number).filter(|(version, _)| *version == state.version)
        {
            return verdict.map_err(|refusal| self.refusals[usize::from(refusal)].clone());
        }
        let verdict = placement::place(state.host(), goal).map(|placement| Merit::from(&placement));
        if self.recurs {
            self.store(number, state.version, &verdict);
        }
        verdict
    }

    fn store(&mut self, number: usize, version: u32, verdict: &Result<Merit, Refusal>) {
        let brief = match verdict {
            Ok(merit) => Ok(*merit),
            Err(refusal) => match self.refusals.iter().position(|known| known == refusal) {
                Some(position) => Err(position as u8),
                None if self.refusals.len() == MAX_REFUSALS => return,
                None => {
                    self.refusals.push(refusal.clone());
                    Err(self.refusals.len() as u8 - 1)
                }
            },
        };
        if self.verdicts.len() <= number {
            let length = (number + 1).next_multiple_of(256);
            self.verdicts.reserve_exact(length - self.verdicts.len());
            self.verdicts.resize(length, (0, Err(0)));
        }
        self.verdicts[number] = (version, brief);
    }
}
