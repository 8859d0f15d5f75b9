use std::hash::BuildHasher;
use std::sync::Arc;

/// The nodes that passed the scheduler's own filters for a pod. It keeps sorted hashes of their
/// names, so that a long backlog on a large cluster stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offered(Arc<[u32]>);

impl Offered {
    pub fn of(nodes: &[&str]) -> Self {
        Self::sorted(nodes.iter().map(|node| hash(node)).collect())
    }

    pub fn contains(&self, node: &str) -> bool {
        self.0.binary_search(&hash(node)).is_ok()
    }

    pub fn union(&self, other: &Self) -> Self {
        if self == other { other.clone() } else { Self::sorted([&*self.0, &other.0].concat()) }
    }

    fn sorted(mut hashes: Vec<u32>) -> Self {
        hashes.sort_unstable();
        hashes.dedup();
        Self(hashes.into())
    }
}

fn hash(node: &str) -> u32 {
    foldhash::quality::FixedState::default().hash_one(node) as u32
}
