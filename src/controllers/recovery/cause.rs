//! Why a pod should go.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::app::App;
use crate::device::faults::is_of_host;
use crate::engine::Hit;
use crate::k8s::objects::{Object, Pod};
use crate::model::{Fault, FaultScope, Membership};
use crate::workload::membership;
use crate::workload::recovery::{Mark, Recovery};

pub struct Cause {
    /// With the labels that it inherits.
    pub pod: Pod,
    pub membership: Membership,
    pub recovery: Recovery,
    pub policy_evicts: bool,
    pub kind: CauseKind,
    /// Such as `fault XID79 on card 3`.
    pub words: String,
    /// The pod has failed, and no fault explains that.
    pub costs_a_retry: bool,
    /// What a source reports, and could report in error.
    fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CauseKind {
    CardFault,
    NodeFault,
    Maintenance,
    SubHealth,
    /// clusterd has traced a fault elsewhere to the pod.
    Separated,
    Switched,
    Failed,
}

impl Cause {
    pub fn of(app: &App, pod: Pod) -> Option<Self> {
        let (view, request, recovery) =
            (app.engine.view(), app.store.request(&pod).ok()?, Recovery::of(&pod));
        let bound = app.store.codecs().bound(&pod, app.api.now())?.bound;
        let hit = view.fault_of(&bound, &request, |source| !is_of_host(source));
        let costs_a_retry = recovery.has_failed && !hit.as_ref().is_some_and(|hit| hit.isolates);
        let labelled = |kind, words: &str| (kind, words.into(), None);
        let reported = |kind, Hit { fault, words, .. }| (kind, words, Some(fault));
        let exits = recovery.exits_on_sub_health();
        let (kind, words, fault) = match (hit, recovery.mark) {
            _ if recovery.has_failed => {
                (recovery.retries > 0).then(|| labelled(CauseKind::Failed, "the pod has failed"))?
            }
            (Some(hit), _) if hit.fault.is_maintenance() => {
                labelled(CauseKind::Maintenance, &hit.words)
            }
            (Some(hit), _) if hit.isolates && hit.fault.scope == FaultScope::Node => {
                reported(CauseKind::NodeFault, hit)
            }
            (Some(hit), _) if hit.isolates => reported(CauseKind::CardFault, hit),
            (_, Some(Mark::Switched)) => {
                labelled(CauseKind::Switched, "clusterd has ended its part in a hot switch")
            }
            (_, Some(Mark::Separate)) => {
                labelled(CauseKind::Separated, "clusterd has labelled it fault-type=Separate")
            }
            (_, Some(Mark::SubHealth)) if exits => {
                labelled(CauseKind::SubHealth, "clusterd's label fault-type=SubHealth")
            }
            (Some(hit), _) if exits => reported(CauseKind::SubHealth, hit),
            _ => return None,
        };
        let (membership, policy_evicts) = (membership(&pod).ok()?, view.policy_evicts(&request));
        Some(Self { pod, membership, recovery, policy_evicts, kind, words, costs_a_retry, fault })
    }

    pub fn node(&self) -> &str {
        self.pod.node().unwrap_or_default()
    }

    /// The same whenever this fault hits a pod of this workload on this node.
    pub fn identity(&self) -> Option<String> {
        let workload = self.membership.job.as_ref().or(self.membership.controller.as_ref());
        let workload = workload.map_or_else(|| self.pod.full_name(), Arc::to_string);
        let Fault { code, scope, .. } = self.fault.as_ref()?;
        Some(format!("{} {code} {scope:?} {workload}", self.node()))
    }

    /// In a hot switch, the job stands still until the old pod is gone.
    pub fn settle(&self) -> Duration {
        if self.kind == CauseKind::Switched { Duration::ZERO } else { super::SETTLE }
    }

    pub fn event_reason(&self) -> &'static str {
        match self.kind {
            CauseKind::Maintenance => "Maintenance",
            CauseKind::Switched => "HotSwitch",
            CauseKind::Failed => "PodFailed",
            _ => "CardFault",
        }
    }

    /// The reason of each victim's Event, and the label of the evictions metric.
    pub fn eviction_names(&self) -> (&'static str, &'static str) {
        match self.kind {
            CauseKind::Maintenance => ("EvictedForMaintenance", "maintenance"),
            CauseKind::Failed => ("EvictedForRetry", "retry"),
            _ => ("EvictedForFault", "fault"),
        }
    }

    /// What MindCluster's infer-operator looks for.
    pub fn pod_status(&self) -> &'static str {
        match self.kind {
            CauseKind::CardFault | CauseKind::Maintenance => "Unhealthy-CardUnhealthy",
            CauseKind::NodeFault => "Unhealthy-NodeUnhealthy",
            CauseKind::SubHealth | CauseKind::Switched => "Unhealthy-SubHealthFault",
            CauseKind::Separated => "Unhealthy-RelationFaultSeparate",
            CauseKind::Failed => "Unhealthy-pod-failed",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, words) = (self.node(), &self.words);
        match self.kind {
            CauseKind::CardFault | CauseKind::NodeFault => {
                write!(f, "its cards on {node} are isolated by {words}")
            }
            CauseKind::Maintenance => {
                write!(f, "its cards on {node} are being drained for {words}")
            }
            CauseKind::SubHealth => {
                write!(f, "its cards on {node} are degraded, according to {words}")
            }
            CauseKind::Separated | CauseKind::Switched | CauseKind::Failed => f.write_str(words),
        }
    }
}
