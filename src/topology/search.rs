//! A bounded search for rings on machines too large for tables.

use std::cmp::Reverse;

use super::Quality;
use super::tiers::Tier;
use crate::model::{CardSet, LinkMatrix};

/// How many cards of an island are tried as the start of a ring.
const STARTS: usize = 4;
/// How many dead ends are explored from one start.
const DEAD_ENDS: u32 = 64;

/// Offers the rings found in the fastest tier that yields any.
pub fn best_sets(
    matrix: &LinkMatrix,
    tiers: &[Tier],
    size: usize,
    among: CardSet,
    mut consider: impl FnMut(CardSet, Quality),
) {
    for tier in tiers {
        let mut found = false;
        for island in tier.islands.iter().map(|&island| island & among) {
            if island.len() < size {
                continue;
            }
            for start in island.iter().step_by(island.len().div_ceil(STARTS)) {
                let pull = vec![0; matrix.cards()];
                let mut walk = Walk { matrix, tier, island, size, start, pull, dead_ends: 0 };
                if let Some(set) = walk.extend(CardSet::only(start), start) {
                    consider(set, Quality { ring: tier.link, capacity: capacity(matrix, set) });
                    found = true;
                }
            }
        }
        if found {
            return;
        }
    }
}

pub fn capacity(matrix: &LinkMatrix, set: CardSet) -> u32 {
    damage(matrix, set, set)
}

pub fn damage(matrix: &LinkMatrix, mut free: CardSet, taken: CardSet) -> u32 {
    let mut lost = 0;
    for card in (taken & free).iter() {
        free = free.without(card);
        lost += free.iter().map(|other| matrix.between(card, other).bandwidth()).sum::<u32>();
    }
    lost
}

/// A depth-first walk that always steps to the card best linked to those it has visited.
struct Walk<'a> {
    matrix: &'a LinkMatrix,
    tier: &'a Tier,
    island: CardSet,
    size: usize,
    start: usize,
    /// By card, its bandwidth to the path so far.
    pull: Vec<u32>,
    dead_ends: u32,
}

impl Walk<'_> {
    fn extend(&mut self, path: CardSet, last: usize) -> Option<CardSet> {
        if path.len() == self.size {
            return Some(path);
        }
        let unvisited = self.island - path;
        let alternative_home = self.tier.neighbours[self.start] & unvisited;
        let mut steps = self.tier.neighbours[last] & unvisited;
        if path.len() + 1 == self.size || alternative_home.is_empty() {
            steps = steps & alternative_home;
        }
        self.shift_pull(last, unvisited, u32::wrapping_add);
        // Among equals, the card with the fewest ways on goes first, or it would be stranded.
        while let Some(next) = steps.iter().min_by_key(|&card| {
            (Reverse(self.pull[card]), (self.tier.neighbours[card] & unvisited).len())
        }) {
            let ring = self.extend(path.with(next), next);
            if ring.is_some() || self.dead_ends >= DEAD_ENDS {
                return ring;
            }
            steps = steps.without(next);
        }
        self.shift_pull(last, unvisited, u32::wrapping_sub);
        self.dead_ends += 1;
        None
    }

    fn shift_pull(&mut self, from: usize, cards: CardSet, shift: fn(u32, u32) -> u32) {
        for card in cards.iter() {
            self.pull[card] = shift(self.pull[card], self.matrix.between(from, card).bandwidth());
        }
    }
}
