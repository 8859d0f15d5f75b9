//! Each node's chain, as far as its first broken link: driver, plugin, inventory, kubelet and lock.

use std::time::Duration;

use super::plugins::{Holder, Plugins};
use super::{Check, Finding, Patient};
use crate::ledger::NodeState;
use crate::model::{Card, Closure, MAX_CARDS, Outage};
use crate::objects::{Node, Object};
use crate::placement::census;
use crate::vendor::hami::NodeLock;
use crate::vendor::{self, age, hardware};

/// Three times what a whole hand-over may take.
const LOCK_LIMIT: Duration = Duration::from_secs(60);

pub fn check(patient: &Patient) -> Vec<Finding> {
    let plugins = Plugins::new(patient);
    let examine = |node: &Node| {
        let object = format!("Node {}", node.name());
        patient.cluster.engine.ledger.read(node.name(), |state| {
            let chain = kubelet(&object, state)
                .or_else(|| driver(&object, node))
                .or_else(|| plugins.check(&object, &holder(node, state)?))
                .or_else(|| closure(&object, state));
            [
                chain
                    .or_else(|| allocatable(patient, &object, node, state))
                    .or_else(|| withdrawn(&object, state))
                    .or_else(|| surplus(&object, node, state)),
                lock(patient, &object, node, state),
            ]
        })
    };
    patient.our_nodes().filter_map(examine).flatten().flatten().collect()
}

fn kubelet(object: &str, state: &NodeState) -> Option<Finding> {
    let is_down = state.inventory().is_some() && state.node.as_ref()?.is_down();
    is_down.then(|| {
        Check::NodeNotReady.warning(
            object,
            "it is not ready or not reachable, so its cards are out of use",
            "check its kubelet and its network",
        )
    })
}

fn driver(object: &str, node: &Node) -> Option<Finding> {
    Some(Check::DriverNotReady.error(
        object,
        &vendor::unreadiness(node)?,
        "read the log of the operator's pod for that part on this node",
    ))
}

fn holder<'a>(node: &'a Node, state: &NodeState) -> Option<Holder<'a>> {
    let registered = state.inventory().map(|cards| cards.kind().contract.vendor);
    if registered.is_none() && hardware::offers_other_forms(node) {
        return None;
    }
    let labelled = hardware::by_labels(node)
        .filter(|&(vendor, _)| registered.is_none_or(|known| known == vendor));
    let (vendor, evidence) = match labelled {
        Some((vendor, label)) => (vendor, format!("it has the label {label}")),
        None => (registered?, "it has registered cards".into()),
    };
    Some(Holder {
        node,
        vendor,
        evidence,
        has_registered: registered.is_some() || state.closure.is_some(),
    })
}

fn closure(object: &str, state: &NodeState) -> Option<Finding> {
    let (closure, details) = state.trouble()?;
    let (check, fix) = match closure {
        None => {
            return Some(Check::InvalidNodeData.warning(
                object,
                &details,
                "correct that data; until then it is passed over",
            ));
        }
        Some(Closure::UnreadableInventory) => (
            Check::UnreadableInventory,
            "restart the node's device plugin, so that it registers again",
        ),
        Some(Closure::Contested) => (
            Check::Contested,
            "stop one plugin there, and remove its annotations and its ConfigMap",
        ),
        Some(Closure::PluginDown) => (Check::AllocatableMismatch, RESTART),
        Some(Closure::UnrecordedPod) => (
            Check::UnrecordedPod,
            "delete that pod, and have its like placed by a scheduler that calls toposched",
        ),
        Some(Closure::HandOverOverdue) => (
            Check::HandOverOverdue,
            "read the logs of the node's kubelet and device plugin, or delete that pod",
        ),
        Some(Closure::NotManaged | Closure::NotReady | Closure::StuckLock) => return None,
    };
    Some(check.error(object, &format!("closed to new pods with cards: {details}"), fix))
}

const RESTART: &str =
    "restart the node's device plugin, so that it tells the kubelet and the scheduler the same";

/// A plugin may or may not have withdrawn its sick cards yet.
fn allocatable(patient: &Patient, object: &str, node: &Node, state: &NodeState) -> Option<Finding> {
    let inventory = state.inventory()?;
    let advert = inventory.advert.as_ref()?;
    let isolated = census::condition(state.host(), &patient.cluster.engine.policies()).isolated;
    let units = |card: &Card| {
        u64::from(if advert.in_cores { card.capacity.cores } else { card.capacity.slots })
    };
    let named = inventory.of_pool(None);
    let sound = (named - isolated)
        & inventory.matching(|card| {
            matches!(card.outage, None | Some(Outage::Cordoned | Outage::MarkedDown))
        });
    let [least, listed] = [sound, named]
        .map(|cards| cards.iter().map(|card| units(&inventory.cards()[card])).sum::<u64>());
    let unlisted = inventory.size.saturating_sub(inventory.cards().len()) as u64;
    let offered = node.offer(&advert.resource).unwrap_or(0);
    let message = format!(
        "the kubelet offers {offered} of {}, but its {} healthy registered cards come to {least}",
        advert.resource,
        sound.len()
    );
    (!(least..=listed + unlisted).contains(&offered))
        .then(|| Check::AllocatableMismatch.error(object, &message, RESTART))
}

/// A plugin that picks cards itself reports a sick one only by offering fewer.
fn withdrawn(object: &str, state: &NodeState) -> Option<Finding> {
    let inventory = state.inventory()?;
    let sick =
        inventory.matching(|card| card.pool.is_some() && card.outage == Some(Outage::Unhealthy));
    let pool = inventory.cards()[sick.first()?].pool.as_deref();
    let (all, pool_name) = (inventory.of_pool(pool), pool?);
    let message = format!(
        "its device plugin has withdrawn {} of its {} {pool_name}",
        (sick & all).len(),
        all.len()
    );
    Some(Check::AllocatableMismatch.warning(
        object,
        &message,
        "read the plugin's log, and check those cards with the vendor's tool",
    ))
}

/// Time-slicing can make a plugin offer more units than a node may have cards.
fn surplus(object: &str, node: &Node, state: &NodeState) -> Option<Finding> {
    let pool = state.inventory()?.cards().iter().find_map(|card| card.pool.as_deref())?;
    let offered = node.offer(pool).filter(|&offered| offered > MAX_CARDS as u64)?;
    Some(Check::AllocatableMismatch.warning(
        object,
        &format!("the kubelet offers {offered} of {pool}, and only {MAX_CARDS} are given out"),
        "lower the plugin's time-slicing replicas, or share cards through HAMi's plugin",
    ))
}

fn lock(patient: &Patient, object: &str, node: &Node, state: &NodeState) -> Option<Finding> {
    let lock = NodeLock::of(node).filter(|_| state.closure != Some(Closure::HandOverOverdue))?;
    let held_for = lock.taken_at().map(|at| age(at, patient.snapshot.taken_at));
    let since = lock.taken_at().map_or("an unreadable time".into(), |at| at.to_string());
    let holder = lock
        .holder()
        .map(|(namespace, name)| format!(" for pod {namespace}/{name}"))
        .unwrap_or_default();
    let fix = format!(
        "a running toposched clears it; otherwise: kubectl annotate node {} {}-",
        node.name(),
        NodeLock::KEY
    );
    let message = format!("it has been locked{holder} since {since}");
    held_for
        .is_none_or(|time| time > LOCK_LIMIT)
        .then(|| Check::StaleLock.error(object, &message, &fix))
}
