//! The faults that a Node object shows by itself, whatever its vendor.

use super::{conditions, maintenance};
use crate::device::NodeReading;
use crate::k8s::objects::{Node, Object};
use crate::model::{Fault, FaultReport, FaultScope, Inventory, Origin, Outage};
use crate::policy::FaultRules;

pub const SOURCES: [&str; 5] =
    ["node", "device-plugin", "conditions", "gpu-operator", "maintenance"];
pub const CARD_UNHEALTHY: &str = "CardUnhealthy";

/// One report for each of the [`SOURCES`]. It also lowers the reading's faulty links.
pub fn read(node: &Node, reading: &mut NodeReading, rules: &FaultRules) -> Vec<FaultReport> {
    let mut faults = [clusterd_verdict(node), vec![], vec![], vec![], vec![]];
    if let Some(inventory) = &reading.node.inventory {
        let [of_node, of_plugin, of_conditions, of_operator, of_maintenance] = &mut faults;
        if reading.node.is_down() {
            of_node.push(Fault::isolating(Fault::NODE_NOT_READY, FaultScope::Node));
        }
        *of_plugin = unhealthy_cards(inventory);
        of_plugin.extend(withheld_chips(node));
        *of_conditions = conditions::read(node, inventory, &mut reading.links, rules);
        of_operator.extend(driver_upgrade(node));
        let (taken_out, mistake) = maintenance::read(node, inventory);
        (*of_maintenance, reading.data_error) = (taken_out, reading.data_error.take().or(mistake));
    }
    let report = |(source, faults)| FaultReport::new(source, Origin::Other, faults);
    SOURCES.into_iter().zip(faults).map(report).collect()
}

fn clusterd_verdict(node: &Node) -> Vec<Fault> {
    const KEY: &str = "NodeHealthyStatus";
    let is_unhealthy = node.annotation(KEY) == Some("UnHealthy");
    is_unhealthy.then(|| Fault::isolating(KEY, FaultScope::Node)).into_iter().collect()
}

fn unhealthy_cards(inventory: &Inventory) -> Vec<Fault> {
    let sick = inventory.cards().iter().filter(|card| card.outage == Some(Outage::Unhealthy));
    let faults = sick.map(|card| {
        // The kubelet withdraws a whole pool while its plugin restarts.
        let spares_running = card.pool.is_some()
            && !inventory.of_pool(card.pool.as_deref()).meets(inventory.in_service());
        let scope = FaultScope::Card { card: card.index };
        Fault { spares_running, ..Fault::isolating(CARD_UNHEALTHY, scope) }
    });
    faults.collect()
}

/// With `-autoStowing=false`, MindCluster's plugin lists the chips that have recovered in a label,
/// such as `0.3`, until an operator takes them off it.
fn withheld_chips(node: &Node) -> Vec<Fault> {
    let listed = |list: &str| {
        let labels =
            ["Ascend910", "npu"].map(|chip| node.label(&format!("huawei.com/{chip}-{list}")));
        labels.into_iter().flatten().flat_map(|ids| ids.split('.')).filter_map(|id| id.parse().ok())
    };
    let chips = listed("Recover").map(|card| FaultScope::Card { card });
    let networks = listed("NetworkRecover").map(|card| FaultScope::CardNetwork { card });
    chips
        .chain(networks)
        .map(|scope| Fault::isolating("AwaitingRelease", scope).sparing())
        .collect()
}

/// NVIDIA's GPU Operator drains the node itself, by its own rules.
fn driver_upgrade(node: &Node) -> Option<Fault> {
    let state = node.label("nvidia.com/gpu-driver-upgrade-state").unwrap_or_default();
    let (code, words) = match (state, node.label("nvidia.com/gpu.deploy.operands")) {
        (_, Some("false")) => ("OperandsRemoved", "nvidia.com/gpu.deploy.operands is false"),
        ("" | "upgrade-done" | "upgrade-required", _) => return None,
        ("upgrade-failed", _) => ("DriverUpgradeFailed", state),
        _ => ("DriverUpgrade", state),
    };
    let description = Some(crate::text::line(words).into());
    Some(Fault { description, ..Fault::isolating(code, FaultScope::Node).sparing() })
}
