//! The simple rules that the engine's waits are compared with.

use std::cmp::Reverse;

use super::{Job, Scheduler, Start};
use crate::model::CardSet;
use crate::sim::replay::fleet::Spot;

#[derive(Clone, Copy, PartialEq)]
pub enum Reference {
    /// Any free cards will do, as if there were no nodes.
    Pooled,
    /// The node with the most free cards.
    Spread,
    /// The node with the fewest free cards that are enough.
    BestFit,
}

impl Reference {
    pub const ALL: [(&str, Self); 3] =
        [("pooled", Self::Pooled), ("spread", Self::Spread), ("best-fit", Self::BestFit)];
}

pub struct Greedy<'a>(pub Reference, pub &'a [Job]);

impl Scheduler for Greedy<'_> {
    fn start(&mut self, job: usize, free: &[CardSet]) -> Option<Start> {
        let (Self(reference, jobs), mut free) = (&*self, free.to_vec());
        let mut take = |count: usize| {
            let fitting = (0..free.len()).filter(|&node| free[node].len() >= count);
            let node = match reference {
                Reference::Spread => fitting.min_by_key(|&node| Reverse(free[node].len())),
                Reference::BestFit | Reference::Pooled => {
                    fitting.min_by_key(|&node| free[node].len())
                }
            }?;
            let cards: CardSet = free[node].iter().take(count).collect();
            free[node] = free[node] - cards;
            Some(Spot { node, cards })
        };
        let pods: Option<_> = match self.0 {
            Reference::Pooled => (0..jobs[job].cards).map(|_| take(1)).collect(),
            _ => jobs[job].pods().map(take).collect(),
        };
        Some(Start { pods: pods?, ..Start::default() })
    }
}
