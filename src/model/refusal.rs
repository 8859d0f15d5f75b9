use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

use super::Sentence::{self, DoesNot, Has, Is, Whole};
use super::{ClosedReason, DevicePlugin, Fault, Layout, Memory, Outage};
use crate::text::{counted, printable, quoted};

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

impl Refusal {
    /// For a scheduler, which puts a number of nodes before it.
    pub fn after_count(&self) -> String {
        self.reason.sentence().after_count() + self.caveat()
    }

    fn caveat(&self) -> &'static str {
        if self.eviction_could_help { "" } else { " (eviction cannot help)" }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.reason, self.caveat())
    }
}

impl std::error::Error for Refusal {}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sentence().fmt(f)
    }
}

impl Reason {
    /// Whether the node's hardware rules the pod out, whatever runs there.
    pub fn is_wrong_hardware(&self) -> bool {
        matches!(
            self,
            Self::NoSuchCards(_)
                | Self::Unsupported(_)
                | Self::TooFewCards { .. }
                | Self::NotSelected
                | Self::CardsTooSmall(_)
                | Self::SizeNotAllowed(_)
        )
    }

    /// It has no percent sign, since kube-scheduler garbles those in Events.
    pub fn sentence(&self) -> Sentence {
        let too_few = |cards: &str| Has(format!("too few {cards}"));
        match self {
            Self::InvalidRequest(why) => Whole(format!("the pod's request is invalid: {why}")),
            Self::UnknownNode => Is("unknown to toposched".into()),
            Self::Closed(closed) => closed.sentence(),
            Self::NoSuchCards(plugin) => Has(format!("no {} that the pod can use", plugin.cards)),
            Self::Unsupported(why) => Whole(why.to_string()),
            Self::NodeFault(code) if **code == *Fault::MAINTENANCE => {
                Is("under maintenance".into())
            }
            Self::CardFault(code) if **code == *Fault::MAINTENANCE => {
                Has("cards that are under maintenance".into())
            }
            Self::NodeFault(code) => Is(format!("isolated by fault {code}")),
            Self::RdmaFault(code) => Has(format!("an RDMA NIC that is isolated by fault {code}")),
            Self::CardFault(code) => Has(format!("cards that are isolated by fault {code}")),
            Self::OutOfService(outage) => Has(format!("cards that are {outage}")),
            Self::TooFewCards { present: 0, .. } => Has("no cards of the requested kind".into()),
            Self::TooFewCards { needed, present } => {
                Has(format!("only {} and the pod needs {needed}", counted(*present, "card")))
            }
            Self::NotSelected => too_few("cards that match the pod's type, id or mode selectors"),
            Self::CardsTooSmall(memory) => {
                too_few(&format!("cards that each have at least {memory}"))
            }
            Self::Slots => too_few("cards that can be shared with one more container"),
            Self::Memory(memory) => too_few(&format!("cards with {memory} free")),
            Self::Cores(0) => too_few("cards with any cores free"),
            Self::Cores(cores) => {
                too_few(&format!("cards with {} free", counted(*cores as usize, "core")))
            }
            Self::NotIdle => too_few("idle cards for a pod that does not share"),
            Self::Taken => too_few("free cards"),
            Self::OtherClass => {
                Has("room only on cards that are shared under another policy or mode".into())
            }
            Self::NoPlacement(memory) => {
                too_few(&format!("cards with room for a MIG instance with {memory}"))
            }
            Self::SizeNotAllowed(count) => {
                DoesNot(format!("allow {} for a pod of this job", counted(*count, "card")))
            }
            Self::Layout(layout) => too_few(&format!("free cards {layout}")),
            Self::NumaSplit => Has("no NUMA node with enough free cards".into()),
            Self::NoDirectRing => Has("no free cards that form a ring of direct links".into()),
            Self::NoMatchingCards(attribute) => {
                too_few(&format!("free cards with the same {}", printable(attribute)))
            }
            Self::ClaimElsewhere => Is("not where the pod's claim is allocated".into()),
            Self::ClaimDenied => Has("recently failed to allocate one of the pod's claims".into()),
            Self::ContainersClash => {
                Has("room for each of the pod's containers but not for all of them together".into())
            }
            Self::NotAllocatable(resource) => too_few(&format!("allocatable {resource} left")),
            Self::PluginBusy => Has("a device plugin that is busy with earlier pods".into()),
            Self::KeptForGang(gang) => {
                Has(format!("free room that is kept for the gang {}", quoted(gang)))
            }
            Self::KeptForPod(pod) => Has(format!("free room that is kept for pod {pod}")),
            Self::NoSuchLevel(level) => Is(format!("in no group of the level {}", quoted(level))),
            Self::OutsideGroup(level) => {
                let level = level.as_deref().map_or("group".into(), printable);
                Is(format!("outside the {level} in which the pod must join its gang"))
            }
            Self::GangDoesNotFit { pods, level, run, kept_for } => {
                let mut text = match pods {
                    1 => "the one unplaced pod of the gang does not fit".into(),
                    _ => format!("the {pods} unplaced pods of the gang do not all fit"),
                };
                text.extend(level.as_ref().map(|level| format!(" in one {}", printable(level))));
                text.extend(
                    (*run > 1).then(|| format!(" with each block of {run} ranks in one group")),
                );
                let rival = |gang| format!(" while room is kept for the gang {}", quoted(gang));
                text.extend(kept_for.as_deref().map(rival));
                Whole(text)
            }
            Self::GangIncomplete { present, needed } => {
                Whole(format!("the gang has only {present} of the {needed} pods that it needs"))
            }
            Self::GangWaiting(pod) => Whole(format!(
                "the gang waits for the scheduler to find nodes for its pod {}",
                printable(pod)
            )),
            Self::Quota { needed: 0, unit, .. } => {
                Whole(format!("the namespace's quota leaves no {unit}"))
            }
            Self::Quota { needed, left, unit } => Whole(format!(
                "the namespace's quota leaves {left} {unit}, and the pod needs {needed}"
            )),
            Self::UnreadableKind(kind) => {
                Whole(format!("toposched cannot list {kind}, which this pod depends on"))
            }
            Self::GangRestarting => {
                Whole("the gang is restarting, and its earlier pods have not all ended".into())
            }
            Self::GangSizeUnknown => Whole("the gang's PodGroup does not exist".into()),
        }
    }
}

impl ClosedReason {
    pub fn sentence(self) -> Sentence {
        let has = |what: &str| Has(what.into());
        match self {
            Self::NotManaged => Is("outside toposched's node selector".into()),
            Self::UnreadableInventory => has("a card inventory that is unreadable"),
            Self::PluginDown => has("a device plugin that offers no healthy card"),
            Self::Contested => has("two device plugins that claim the same cards"),
            Self::NotReady => has("a driver or runtime that is not ready"),
            Self::MigGeometries => has(
                "a device plugin that cuts MIG instances from fixed geometries, which toposched does not support",
            ),
            Self::OtherAllocator => has("cards that another scheduler is giving out"),
            Self::UnrecordedPod => has("a running pod with no readable record of its cards"),
            Self::StuckLock => has("a stale lock that cannot be cleared"),
            Self::AllocatableMismatch => {
                has("a kubelet that offers fewer cards than are registered")
            }
            Self::PodsRejected => has("a kubelet that is rejecting pods"),
            Self::HandOverOverdue => {
                has("a device plugin that has not finished giving cards to an earlier pod")
            }
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_reads_right_after_any_number_of_nodes() {
        let sick = Reason::OutOfService(Outage::Unhealthy).sentence();
        assert_eq!(sick.after_count(), "node(s) have cards that are unhealthy");
        assert_eq!(sick.about(1), "1 node has cards that are unhealthy");
        assert_eq!(sick.about(8), "8 nodes have cards that are unhealthy");
        let quota = Reason::Quota { needed: 0, left: 0, unit: "cores" }.sentence();
        assert_eq!(
            quota.after_count(),
            "node(s) cannot take the pod because the namespace's quota leaves no cores"
        );
        assert_eq!(quota.about(8), "the namespace's quota leaves no cores");
    }
}
