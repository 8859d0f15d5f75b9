use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Address, Inventory, Scalars, Strings};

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

    pub fn minus(self, other: Self) -> Self {
        Self {
            cpu_milli: self.cpu_milli.saturating_sub(other.cpu_milli),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
        }
    }

    /// How many times this request fits in what is `left`.
    pub fn copies(self, left: Self) -> u64 {
        let copies = |left: u64, each| left.checked_div(each).unwrap_or(u64::MAX);
        copies(left.cpu_milli, self.cpu_milli).min(copies(left.memory_bytes, self.memory_bytes))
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
    pub scalars: Scalars,
    pub inventory: Option<Inventory>,
    pub closed: Option<ClosedReason>,
    pub address: Address,
    pub labels: Labels,
    /// They are the scheduler's to mind. We only explain them.
    pub taints: Vec<Taint>,
    /// By its condition, which comes before the taint.
    pub is_unready: bool,
}

impl Node {
    pub fn is_cordoned(&self) -> bool {
        self.taints.iter().any(Taint::is_cordon)
    }

    pub fn is_down(&self) -> bool {
        self.is_unready || self.is_unreachable() || self.has_taint("node.kubernetes.io/not-ready")
    }

    /// Its kubelet does not answer, and so ends no pod.
    pub fn is_unreachable(&self) -> bool {
        self.has_taint("node.kubernetes.io/unreachable")
    }

    fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Taint {
    pub key: SmolStr,
    pub value: SmolStr,
    pub effect: SmolStr,
}

impl Taint {
    const CORDON: &str = "node.kubernetes.io/unschedulable";

    pub fn cordon() -> Self {
        Self { key: Self::CORDON.into(), effect: "NoSchedule".into(), ..Self::default() }
    }

    pub fn is_cordon(&self) -> bool {
        self.key == Self::CORDON
    }

    /// Kubernetes itself sets it, for a state of the node that should pass.
    pub fn is_passing(&self) -> bool {
        self.key.starts_with("node.kubernetes.io/")
    }
}

/// Labels, kept only well enough to match a selector: digests of each key and its value, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<[(u32, u32)]>);

impl Labels {
    pub fn of(labels: &Strings) -> Self {
        let mut digests: Box<[_]> =
            labels.iter().map(|(key, value)| (digest(key), digest(value))).collect();
        digests.sort_unstable();
        Self(digests)
    }

    /// With this value, or with any.
    pub fn has(&self, key: &str, value: Option<&str>) -> bool {
        match value {
            Some(value) => self.0.binary_search(&(digest(key), digest(value))).is_ok(),
            None => self.value_digest(key).is_some(),
        }
    }

    pub fn value_digest(&self, key: &str) -> Option<u32> {
        Some(self.0[self.0.binary_search_by_key(&digest(key), |&(key, _)| key).ok()?].1)
    }
}

pub(super) fn digest(text: &str) -> u32 {
    FixedState::default().hash_one(text) as u32
}

/// Why a node takes no new pods that want cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum ClosedReason {
    /// Another allocator may own it.
    NotManaged,
    UnreadableInventory,
    PluginDown,
    /// Two device plugins claim its cards.
    Contested,
    /// The vendor's operator says that its driver or runtime is not ready.
    NotReady,
    /// Its plugin cuts a whole card anew for each MIG geometry.
    MigGeometries,
    /// A pod runs there on cards that we cannot name.
    UnrecordedPod,
    HandOverOverdue,
    /// Its lock names a pod that we cannot fence.
    StuckLock,
    /// A card has died, and the plugin has not said yet which.
    AllocatableMismatch,
    /// Its kubelet has rejected several pods in a row.
    PodsRejected,
    /// hami-scheduler runs, or some scheduler has just given out its cards without us.
    OtherAllocator,
}

impl ClosedReason {
    /// The node's pods are another scheduler's business.
    pub fn is_anothers(self) -> bool {
        matches!(self, Self::NotManaged | Self::OtherAllocator)
    }

    /// The reason in Events and metrics.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
