use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

use super::{ClosedReason, DevicePlugin, Fault, Layout, Memory, Outage};
use crate::text::{printable, quoted};

/// Why a pod cannot go to a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub eviction_could_help: bool,
}

/// Schedulers group nodes by the text of their reason, so a reason holds the pod's numbers and
/// next to nothing that varies from node to node.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Reason {
    /// The pod can run nowhere as it is written.
    InvalidRequest(Arc<str>),
    UnknownNode,
    Closed(ClosedReason),
    NoSuchCards(Arc<DevicePlugin>),
    /// The node's device plugin cannot serve the pod as it is written.
    Unsupported(Arc<str>),
    NodeFault(Arc<str>),
    RdmaFault(Arc<str>),
    CardFault(Arc<str>),
    OutOfService(Outage),
    TooFewCards {
        needed: usize,
        present: usize,
    },
    NotSelected,
    CardsTooSmall(Memory),
    Slots,
    Memory(Memory),
    Cores(u32),
    NotIdle,
    Taken,
    OtherClass,
    /// Of the largest instance that the pod wants.
    NoPlacement(Memory),
    SizeNotAllowed(usize),
    /// Enough cards are free, but not in a layout that the machine allows.
    Layout(Layout),
    NumaSplit,
    NoDirectRing,
    /// Enough cards are free, but they differ in this attribute.
    NoMatchingCards(SmolStr),
    /// A claim of the pod is allocated on another node.
    ClaimElsewhere,
    /// The devices that the scheduler picked here could be neither kept nor swapped.
    ClaimDenied,
    /// Each container fits alone, but not all of them together.
    ContainersClash,
    /// The cards have room, but the kubelet offers too little of this resource.
    NotAllocatable(Arc<str>),
    /// The pod fits, but its bind would time out behind those that are waiting.
    PluginBusy,
    /// The pod would fit, were it not for the planned holds of this gang.
    KeptForGang(Arc<str>),
    /// The pod would fit, were it not for the nomination of this pod.
    KeptForPod(Arc<str>),
    NoSuchLevel(SmolStr),
    /// The group of this level, or the narrowest, in which the pod must join others of its gang.
    OutsideGroup(Option<SmolStr>),
    GangDoesNotFit {
        pods: usize,
        level: Option<SmolStr>,
        /// The size of the runs of ranks that must stay together, or 1.
        run: u32,
        /// It would fit, were it not for the planned holds of this gang and perhaps of others.
        kept_for: Option<Arc<str>>,
    },
    GangIncomplete {
        present: usize,
        needed: usize,
    },
    /// The scheduler has yet to say which nodes suit this other member.
    GangWaiting(Arc<str>),
    GangSizeUnknown,
    /// The gang's earlier pods are being evicted, and its new ones must not join them.
    GangRestarting,
    /// The API server fails to list this kind, which may say something about the pod.
    UnreadableKind(&'static str),
    Quota {
        needed: u64,
        left: u64,
        unit: &'static str,
    },
}

impl Reason {
    pub fn invalid(message: String) -> Self {
        Self::InvalidRequest(message.into())
    }

    /// A refusal that would stand even on an empty node.
    pub fn unresolvable(self) -> Refusal {
        Refusal { reason: self, eviction_could_help: false }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)?;
        if !self.eviction_could_help {
            f.write_str(" (eviction cannot help)")?;
        }
        Ok(())
    }
}

impl std::error::Error for Refusal {}

// No percent signs: kube-scheduler garbles them in Events.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidRequest(message) => write!(f, "invalid request: {message}"),
            Self::UnknownNode => f.write_str("node is unknown to toposched"),
            Self::Closed(closed) => closed.fmt(f),
            Self::NoSuchCards(plugin) => {
                write!(f, "node has no {} of the requested kind", plugin.cards)
            }
            Self::Unsupported(why) => f.write_str(why),
            Self::NodeFault(code) if **code == *Fault::MAINTENANCE => {
                f.write_str("node is under maintenance")
            }
            Self::CardFault(code) if **code == *Fault::MAINTENANCE => {
                f.write_str("cards are under maintenance")
            }
            Self::NodeFault(code) => write!(f, "node is isolated by fault {code}"),
            Self::RdmaFault(code) => write!(f, "an RDMA NIC is isolated by fault {code}"),
            Self::CardFault(code) => write!(f, "cards are isolated by fault {code}"),
            Self::OutOfService(outage) => write!(f, "cards are {outage}"),
            Self::TooFewCards { needed, present } => {
                write!(f, "needs {needed} distinct cards but the node has {present}")
            }
            Self::NotSelected => {
                f.write_str("too few cards match the pod's type, id or mode selectors")
            }
            Self::CardsTooSmall(memory) => write!(f, "too few cards have {memory} even when empty"),
            Self::Slots => f.write_str("too few cards have a free slot"),
            Self::Memory(memory) => write!(f, "too few cards have {memory} free"),
            Self::Cores(0) => f.write_str("too few cards have any cores free"),
            Self::Cores(cores) => {
                write!(f, "too few cards have {cores} cores free")
            }
            Self::NotIdle => f.write_str("too few cards are idle for exclusive use"),
            Self::Taken => f.write_str("too few cards are free"),
            Self::OtherClass => {
                f.write_str("the cards with room are shared under another policy or mode")
            }
            Self::NoPlacement(memory) => {
                write!(f, "too few cards have a free place for an instance with {memory}")
            }
            Self::SizeNotAllowed(count) => {
                write!(f, "the machine does not allow {count} cards for a pod of this job")
            }
            Self::Layout(layout) => write!(f, "too few free cards are {layout}"),
            Self::NumaSplit => f.write_str("no NUMA node has enough free cards"),
            Self::NoDirectRing => f.write_str("no free cards form a ring of direct links"),
            Self::NoMatchingCards(attribute) => {
                write!(f, "too few free cards have the same {}", printable(attribute))
            }
            Self::ClaimElsewhere => f.write_str("node is not where the pod's claim is allocated"),
            Self::ClaimDenied => f.write_str("node was just denied to one of the pod's claims"),
            Self::ContainersClash => f.write_str("the containers fit one by one but not together"),
            Self::NotAllocatable(resource) => {
                write!(f, "the kubelet has too few allocatable {resource} left")
            }
            Self::PluginBusy => f.write_str("node's device plugin is busy with earlier pods"),
            Self::KeptForGang(gang) => {
                write!(f, "the node's free room is kept for a gang, {}", quoted(gang))
            }
            Self::KeptForPod(pod) => write!(f, "the node's free room is kept for pod {pod}"),
            Self::NoSuchLevel(level) => {
                write!(f, "node is in no group of the level {}", quoted(level))
            }
            Self::OutsideGroup(level) => {
                let level = level.as_deref().map_or("group".into(), printable);
                write!(f, "node is outside the {level} in which the pod must join its gang")
            }
            Self::GangDoesNotFit { pods, level, run, kept_for } => {
                write!(f, "the {pods} pods of the gang that need a place do not all fit")?;
                level.iter().try_for_each(|level| write!(f, " in one {}", printable(level)))?;
                if *run > 1 {
                    write!(f, " with each {run} ranks in one group")?;
                }
                kept_for.iter().try_for_each(|gang| {
                    write!(f, " while room is kept for the gang {}", quoted(gang))
                })
            }
            Self::GangIncomplete { present, needed } => {
                write!(f, "only {present} of the {needed} pods that the gang needs exist")
            }
            Self::GangWaiting(pod) => write!(
                f,
                "the gang waits for the scheduler to find nodes for its pod {}",
                printable(pod)
            ),
            Self::Quota { needed, left, unit } => {
                write!(f, "needs {needed} {unit}, but the namespace's quota leaves {left}")
            }
            Self::UnreadableKind(kind) => {
                write!(f, "toposched cannot list {kind}, which this pod depends on")
            }
            Self::GangRestarting => {
                f.write_str("the gang is restarting, and its earlier pods have not all ended")
            }
            Self::GangSizeUnknown => f.write_str("the gang's PodGroup does not exist"),
        }
    }
}

impl fmt::Display for ClosedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotManaged => "node is outside toposched's node selector",
            Self::UnreadableInventory => "node's card inventory is unreadable",
            Self::PluginDown => "node's device plugin offers no healthy card",
            Self::Contested => "two device plugins claim the node's cards",
            Self::NotReady => "node's driver or runtime is not ready",
            Self::MigGeometries => "node cuts MIG instances from fixed geometries, as HAMi did before v2.10, which toposched does not serve",
            Self::OtherAllocator => "another scheduler is giving out the node's cards",
            Self::UnrecordedPod => "node runs a pod with no readable record of its cards",
            Self::StuckLock => "node has a stale lock that cannot be cleared",
            Self::AllocatableMismatch => "node's kubelet offers fewer cards than are registered",
            Self::PodsRejected => "node's kubelet is rejecting pods",
            Self::HandOverOverdue => "node's device plugin is overdue with an earlier pod",
        })
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnsupportedMode(mode) => write!(f, "in unsupported {mode} mode"),
            Self::Unhealthy => f.write_str("unhealthy"),
            Self::Cordoned => f.write_str("cordoned"),
            Self::Tainted => f.write_str("tainted"),
            Self::MarkedDown => f.write_str("marked as down in the topology"),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MiB(mib) => write!(f, "{mib} MiB of memory"),
            Self::Percent(100) => f.write_str("all their memory"),
            Self::Percent(percent) => write!(f, "{percent} percent of their memory"),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("anywhere"),
            Self::Within(size) => write!(f, "in one group of {size}"),
            Self::WholeGroups(size) => write!(f, "in whole groups of {size}"),
            Self::EvenlyAcross(size) => write!(f, "split evenly over groups of {size}"),
            Self::PairedAcross(size) => write!(f, "in pairs across groups of {size}"),
        }
    }
}
