//! The operator's word on the cluster, hardware profiles, and the link graph within a node, boiled
//! down so that no graph search runs during a call.

mod fabric;
mod file;
mod hostlist;
mod machine;
mod matrix;
mod profile;
mod search;
mod shapes;
mod tables;
#[cfg(test)]
mod tests;
mod tiers;
mod unmatched;

pub use file::{KEY, MatrixFit, Topology};
pub use hostlist::Hostlists;
pub use matrix::Matrix;
pub use profile::rules_named;
pub use shapes::Shapes;
pub use unmatched::NodeFacts;

use crate::model::{CardSet, Link, LinkMatrix};
use tables::Tables;
use tiers::Tier;

/// How well a set of cards is connected. Better sets compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quality {
    /// The slowest link of the best ring through the set, which paces an all-reduce.
    pub ring: Link,
    /// The bandwidth of all links within the set.
    pub capacity: u32,
}

/// One machine shape, shared by all nodes that have it.
#[derive(Debug)]
pub struct Links {
    matrix: LinkMatrix,
    method: Method,
    /// Fastest first: the ways in which slow links split the node, each with its largest part.
    splits: Vec<(usize, Vec<CardSet>)>,
}

#[derive(Debug)]
enum Method {
    /// Every pair has this link, so all sets of one size are alike.
    Uniform(Link),
    Exact(Tables),
    Search(Vec<Tier>),
}

impl Links {
    pub fn new(matrix: LinkMatrix) -> Self {
        let tiers = tiers::of(&matrix);
        let largest =
            |tier: &Tier| tier.islands.iter().map(|island| island.len()).max().unwrap_or(0);
        let splits = tiers
            .iter()
            .filter(|tier| tier.islands.len() > 1)
            .map(|tier| (largest(tier), tier.islands.clone()))
            .collect();
        let method = match tiers.as_slice() {
            [] => Method::Uniform(Link::SAME_NUMA),
            [only] => Method::Uniform(only.link),
            _ if matrix.cards() <= tables::MAX_CARDS => Method::Exact(Tables::new(&matrix, &tiers)),
            _ => Method::Search(tiers),
        };
        Self { matrix, method, splits }
    }

    pub fn matrix(&self) -> &LinkMatrix {
        &self.matrix
    }

    /// The best linked parts of the node that are large enough for `size` cards, unless only the
    /// whole node is.
    pub fn islands(&self, size: usize) -> Option<&[CardSet]> {
        self.splits.iter().find(|(largest, _)| *largest >= size).map(|(_, islands)| &islands[..])
    }

    /// The quality that all sets of `size` cards have, if links make no difference here.
    pub fn uniform_quality(&self, size: usize) -> Option<Quality> {
        match self.method {
            Method::Uniform(ring) => {
                Some(Quality { ring, capacity: ring.bandwidth() * pairs(size) })
            }
            _ => None,
        }
    }

    /// The slowest link of the best ring through two or more cards.
    pub fn ring(&self, cards: CardSet) -> Option<Link> {
        let mut best = None;
        if cards.len() > 1 {
            self.best_sets(cards.len(), cards, |_, quality| best = best.max(Some(quality.ring)));
        }
        best
    }

    pub fn capacity(&self, set: CardSet) -> u32 {
        match &self.method {
            Method::Uniform(link) => link.bandwidth() * pairs(set.len()),
            Method::Exact(tables) => tables.capacity(set),
            Method::Search(_) => search::capacity(&self.matrix, set),
        }
    }

    /// The link capacity that the `free` cards lose when `taken` leave them.
    pub fn damage(&self, free: CardSet, taken: CardSet) -> u32 {
        match &self.method {
            Method::Search(_) => search::damage(&self.matrix, free, taken),
            _ => self.capacity(free) - self.capacity(free - taken),
        }
    }

    /// Offers `consider` the best connected sets of `size` cards, two or more, within `among`.
    ///
    /// Exact tables offer every set of the best quality. A uniform machine offers one, and a
    /// large machine those that a bounded search finds.
    pub fn best_sets(
        &self,
        size: usize,
        among: CardSet,
        mut consider: impl FnMut(CardSet, Quality),
    ) {
        if among.len() < size {
            return;
        }
        match &self.method {
            Method::Exact(tables) => tables.best_sets(size, among, consider),
            Method::Search(tiers) => search::best_sets(&self.matrix, tiers, size, among, consider),
            &Method::Uniform(ring) => {
                let set = among.iter().take(size).collect();
                consider(set, Quality { ring, capacity: self.capacity(set) });
            }
        }
    }
}

fn pairs(cards: usize) -> u32 {
    (cards * cards.saturating_sub(1) / 2) as u32
}
