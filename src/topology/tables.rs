//! Exact answers for small machines, from tables over every subset of their cards.

use std::cmp::Reverse;
use std::sync::OnceLock;

use super::Quality;
use super::tiers::Tier;
use crate::model::{CardSet, Link, LinkMatrix};

pub const MAX_CARDS: usize = u16::BITS as usize;

#[derive(Debug)]
pub struct Tables {
    rings: Vec<Link>,
    capacities: Vec<u32>,
    /// By set size. Most sizes are never requested, so each is ranked on first use.
    rankings: Vec<OnceLock<Ranking>>,
}

/// All sets of one size.
#[derive(Debug)]
struct Ranking {
    /// Best first.
    sets: Vec<u16>,
    /// For each entry of `sets`, where its run of equal quality ends.
    run_ends: Vec<u16>,
    /// For each subset of the machine, the position in `sets` of the best set that it contains.
    best_within: Vec<u16>,
}

impl Tables {
    pub fn new(matrix: &LinkMatrix, tiers: &[Tier]) -> Self {
        let subsets = 1 << matrix.cards();
        let mut capacities = vec![0; subsets];
        for set in 1..subsets {
            let (card, rest) = (set.trailing_zeros() as usize, set & (set - 1));
            let to_rest = members(rest).map(|other| matrix.between(card, other).bandwidth());
            capacities[set] = capacities[rest] + to_rest.sum::<u32>();
        }
        let mut rings = vec![Link::CROSS_NUMA; subsets];
        for tier in tiers.iter().rev() {
            mark_rings(tier, &mut rings);
        }
        let rankings = (0..=matrix.cards()).map(|_| OnceLock::new()).collect();
        Self { rings, capacities, rankings }
    }

    pub fn capacity(&self, set: CardSet) -> u32 {
        self.capacities[set.bits()]
    }

    /// `among` has at least `size` cards.
    pub fn best_sets(
        &self,
        size: usize,
        among: CardSet,
        mut consider: impl FnMut(CardSet, Quality),
    ) {
        let ranking = self.rankings[size].get_or_init(|| self.rank(size));
        let best = usize::from(ranking.best_within[among.bits()]);
        let run = &ranking.sets[best..ranking.run_ends[best].into()];
        let quality = self.quality(run[0]);
        let outside = !(among.bits() as u16);
        for &set in run.iter().filter(|&set| set & outside == 0) {
            consider(CardSet::from_bits(set.into()), quality);
        }
    }

    fn quality(&self, set: u16) -> Quality {
        Quality { ring: self.rings[usize::from(set)], capacity: self.capacities[usize::from(set)] }
    }

    fn rank(&self, size: usize) -> Ranking {
        let subsets = self.rings.len();
        let of_size = (0..subsets).filter(|set| set.count_ones() as usize == size);
        let mut sets: Vec<u16> = of_size.map(|set| set as u16).collect();
        sets.sort_by_key(|&set| Reverse(self.quality(set)));

        let mut run_ends = Vec::with_capacity(sets.len());
        for run in sets.chunk_by(|&a, &b| self.quality(a) == self.quality(b)) {
            let end = run_ends.len() + run.len();
            run_ends.resize(end, end as u16);
        }

        let mut best_within = vec![u16::MAX; subsets];
        for (position, &set) in sets.iter().enumerate() {
            best_within[usize::from(set)] = position as u16;
        }
        for set in (0..subsets).filter(|set| set.count_ones() as usize > size) {
            let one_fewer = members(set).map(|card| best_within[set ^ (1 << card)]);
            best_within[set] = one_fewer.fold(u16::MAX, u16::min);
        }
        Ranking { sets, run_ends, best_within }
    }
}

/// Gives the tier's link to every set that has a ring within the tier (Held-Karp on bit sets).
fn mark_rings(tier: &Tier, rings: &mut [Link]) {
    let neighbours = |card: usize| tier.neighbours[card].bits();
    // Where a path can end that starts at a set's lowest card and visits all of the set.
    let mut ends = vec![0; rings.len()];
    for set in 1..rings.len() {
        let (start, rest) = (set.trailing_zeros() as usize, set & (set - 1));
        ends[set] = if rest == 0 {
            set
        } else {
            members(rest)
                .filter(|&last| ends[set ^ (1 << last)] & neighbours(last) != 0)
                .fold(0, |found, last| found | 1 << last)
        };
        if ends[set] & neighbours(start) != 0 {
            rings[set] = tier.link;
        }
    }
}

fn members(set: usize) -> impl Iterator<Item = usize> {
    CardSet::from_bits(set).iter()
}
