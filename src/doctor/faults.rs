//! The faults that keep cards from use, and the pods that still run on those cards.

use std::collections::HashSet;

use super::{Check, Context, Finding};
use crate::ledger::NodeInfo;
use crate::model::{Card, CardId, ClosedReason, Fault, FaultScope, PodRef};
use crate::text::some_of;

pub fn check(context: &Context) -> Vec<Finding> {
    let view = context.app.engine.view();
    let (rules, survey) = (view.policies.fault_rules(), view.survey_faults());
    let hit: HashSet<&str> =
        survey.pods.iter().filter(|(_, is_drain)| !is_drain).map(|(pod, _)| &*pod.uid).collect();
    let examine = |info: &NodeInfo| {
        let faults = info.faults.iter().flat_map(|report| {
            let own =
                report.faults.iter().filter(|it| rules.isolates(it) && !has_own_check(info, it));
            own.map(|fault| report.describe(fault, info.inventory()))
        });
        let faults = Some(some_of(faults, 3)).filter(|it| !it.is_empty())?;
        let pods: Vec<&PodRef> =
            info.holds.iter().map(|it| &it.pod).filter(|it| hit.contains(&*it.uid)).collect();
        let (running, fix) = match some_of(pods.iter().map(ToString::to_string), 4) {
            names if names.is_empty() => {
                (names, "repair the hardware, or put it under maintenance")
            }
            names => (
                format!("; still running there: {names}"),
                "delete those pods, or label them fault-scheduling=grace; then repair the hardware",
            ),
        };
        let message = format!("it has {faults}{running}");
        Some(
            Check::CardFault
                .error(&format!("Node {}", info.name), &message, fix)
                .grave_if(!pods.is_empty()),
        )
    };
    let ours = view.ledger.nodes().filter(|info| info.closed != Some(ClosedReason::NotManaged));
    ours.filter_map(examine).collect()
}

/// Maintenance is no finding, and `NodeNotReady`, `AllocatableMismatch` and `LostCard` tell of the rest.
fn has_own_check(info: &NodeInfo, fault: &Fault) -> bool {
    let is_held = |id: &CardId| {
        info.holds.iter().flat_map(|hold| &hold.grants).any(|grant| grant.card == *id)
    };
    match &fault.scope {
        _ if fault.is_maintenance() => true,
        FaultScope::Node => *fault.code == *Fault::NODE_NOT_READY,
        FaultScope::Card { card } => *card >= Card::FIRST_POOLED_INDEX,
        FaultScope::MissingCard { id } => is_held(id),
        _ => false,
    }
}
