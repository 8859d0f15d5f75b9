use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use serde::Serialize;
use smol_str::SmolStr;

use super::{Address, Inventory, Strings};

/// Short names are stored in place, which saves a cache miss on every lookup.
pub type NodeName = SmolStr;

/// An amount of a node's own CPU and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostShare {
    pub cpu_milli: u64,
    pub memory_bytes: u64,
}

impl HostShare {
    pub fn plus(self, other: Self) -> Self {
        Self {
            cpu_milli: self.cpu_milli.saturating_add(other.cpu_milli),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            cpu_milli: self.cpu_milli.max(other.cpu_milli),
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
        }
    }

    pub fn within(self, limit: Self) -> bool {
        self.max(limit) == limit
    }
}

/// What a node says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub allocatable: HostShare,
    pub inventory: Option<Inventory>,
    pub closure: Option<Closure>,
    pub address: Address,
    pub labels: Labels,
}

/// Labels, kept only well enough to match a selector: a digest of each, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<[u64]>);

impl Labels {
    pub fn of(labels: &Strings) -> Self {
        let mut digests: Box<[u64]> =
            labels.iter().map(|label| FixedState::default().hash_one(label)).collect();
        digests.sort_unstable();
        Self(digests)
    }

    pub fn include(&self, selector: &Self) -> bool {
        selector.0.iter().all(|label| self.0.binary_search(label).is_ok())
    }
}

/// Why a node takes no new pods that want cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closure {
    /// Another allocator may own it.
    NotManaged,
    UnreadableInventory,
    PluginDown,
    /// Two device plugins claim its cards.
    Contested,
    /// The vendor's operator says that its driver or runtime is not ready.
    NotReady,
    /// A pod runs there on cards that we cannot name.
    UnrecordedPod,
    HandOverOverdue,
    /// Its lock names a pod that we cannot fence.
    StuckLock,
}

impl Closure {
    /// The reason in Events and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotManaged => "NotManaged",
            Self::UnreadableInventory => "UnreadableInventory",
            Self::PluginDown => "PluginDown",
            Self::Contested => "Contested",
            Self::NotReady => "NotReady",
            Self::UnrecordedPod => "UnrecordedPod",
            Self::HandOverOverdue => "HandOverOverdue",
            Self::StuckLock => "StuckLock",
        }
    }
}
