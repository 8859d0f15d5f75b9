use std::hash::BuildHasher;
use std::sync::Arc;

/// The nodes that passed the scheduler's own filters for a pod. It keeps sorted hashes of their
/// names, so that a long backlog on a large cluster stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offered(Arc<[u32]>);

impl Offered {
    pub fn of(nodes: &[&str]) -> Self {
        Self::sorted(nodes.iter().map(|node| Self::digest(node)).collect())
    }

    pub fn contains(&self, node: &str) -> bool {
        self.has(Self::digest(node))
    }

    pub fn has(&self, digest: u32) -> bool {
        self.0.binary_search(&digest).is_ok()
    }

    pub fn digest(node: &str) -> u32 {
        foldhash::quality::FixedState::default().hash_one(node) as u32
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
