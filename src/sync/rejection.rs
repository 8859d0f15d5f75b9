//! Tells a pod that its node would not admit from one that ended in another way.

use crate::k8s::objects::Pod;
use crate::ledger::Departure;
use crate::text::line;

/// The kubelet's reasons that say nothing of how it would treat another pod.
const POD_FAULTS: [&str; 8] = [
    "AppArmor",
    "DeadlineExceeded",
    "NodeAffinity",
    "PodOSNotSupported",
    "PodOSSelectorNodeLabelDoesNotMatch",
    "SMTAlignmentError",
    "SysctlForbidden",
    "TopologyAffinityError",
];

/// For a pod that has finished. `was_served` is what its annotations say.
pub fn departure(pod: &Pod, was_served: bool) -> Departure {
    let (reason, message) = (&*pod.status.reason, &pod.status.message);
    // A pod whose containers have failed has no reason.
    let has_run = reason.is_empty() && was_served;
    if pod.status.phase != "Failed" || has_run || pod.is_leaving() || POD_FAULTS.contains(&reason) {
        return Departure::Ended;
    }
    let reason = if reason.is_empty() { "Failed" } else { reason };
    Departure::Rejected(line(&format!("{reason} {message:.300}")).trim_end().into())
}
