//! Each node's chain, as far as its first broken link: driver, plugin, inventory, kubelet and lock.

use std::time::Duration;

use super::plugins::{Holder, Plugins};
use super::{Check, Context, Finding};
use crate::device::hami::NodeLock;
use crate::device::{self, age, hardware};
use crate::k8s::objects::{Node, Object};
use crate::ledger::{Mismatch, NodeInfo};
use crate::model::{ClosedReason, Outage};
use crate::text::counted;

/// Three times what a whole hand-over may take.
const LOCK_LIMIT: Duration = Duration::from_secs(60);

pub fn check(context: &Context) -> Vec<Finding> {
    let plugins = Plugins::new(context);
    let examine = |node: &Node| {
        let object = format!("Node {}", node.name());
        context.app.engine.node(node.name()).as_deref().map(|info| {
            let chain = kubelet(&object, info)
                .or_else(|| driver(&object, node))
                .or_else(|| {
                    let has_driver = |it: &Holder| {
                        context.app.store.dra.read().has_driver_for(node.name(), it.vendor)
                    };
                    plugins.check(
                        &object,
                        &holder(node, info).filter(|it| !info.is_dra() && !has_driver(it))?,
                    )
                })
                .or_else(|| closed(&object, info));
            [
                chain
                    .or_else(|| shortfall(&object, info))
                    .or_else(|| excess(&object, node, info))
                    .or_else(|| withdrawn(&object, info))
                    .or_else(|| surplus(&object, node, info)),
                lock(context, &object, node, info),
                unserved(context, &object, node),
            ]
        })
    };
    context.our_nodes().filter_map(examine).flatten().flatten().collect()
}

fn unserved(context: &Context, object: &str, node: &Node) -> Option<Finding> {
    let mut offered = node.status.allocatable.iter().filter(|(_, amount)| amount.lenient(0) > 0);
    let (resource, vendor) = offered.find_map(|(resource, _)| {
        let vendor = hardware::unserved_vendor(resource)?;
        (!context.app.store.codecs().serves(resource)).then_some((resource, vendor))
    })?;
    Some(Check::UnservedCards.warning(
        object,
        &format!("toposched does not serve {resource} of {vendor}"),
        "keep its present scheduler for those pods; if its plugin picks the cards itself, declare it as docs/vendors.md shows",
    ))
}

fn kubelet(object: &str, info: &NodeInfo) -> Option<Finding> {
    let is_down = info.inventory().is_some() && info.node.as_ref()?.is_down();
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
        &device::unreadiness(node)?,
        "read the log of the operator's pod for that part on this node",
    ))
}

fn holder<'a>(node: &'a Node, info: &'a NodeInfo) -> Option<Holder<'a>> {
    let registered = info.inventory().map(|cards| &*cards.kind().plugin.vendor);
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
        has_registered: registered.is_some() || info.closed.is_some(),
    })
}

fn closed(object: &str, info: &NodeInfo) -> Option<Finding> {
    let (closed, details) = info.trouble()?;
    let (check, fix) = match closed {
        None => {
            return Some(Check::InvalidNodeData.warning(
                object,
                &details,
                "correct that data; until then toposched ignores it",
            ));
        }
        Some(ClosedReason::UnreadableInventory) => (
            Check::UnreadableInventory,
            "restart the node's device plugin, so that it registers again",
        ),
        Some(ClosedReason::Contested) => (
            Check::Contested,
            "stop one of the two there, and remove its annotations, ConfigMap or ResourceSlices",
        ),
        Some(ClosedReason::MigGeometries) => {
            (Check::UnservedCards, "see docs/nvidia.md for the forms of MIG that are served")
        }
        Some(ClosedReason::PluginDown) => (Check::AllocatableMismatch, CHECK_CARDS),
        Some(ClosedReason::UnrecordedPod) => (
            Check::UnrecordedPod,
            "delete that pod, and give its workload a scheduler that calls toposched",
        ),
        Some(ClosedReason::HandOverOverdue) => (
            Check::HandOverOverdue,
            "read the logs of the node's kubelet and device plugin, or delete that pod",
        ),
        Some(ClosedReason::PodsRejected) => (
            Check::PodsRejected,
            "read the status of its Failed pods, and the logs of its kubelet and device plugin",
        ),
        Some(
            ClosedReason::NotManaged
            | ClosedReason::OtherAllocator
            | ClosedReason::NotReady
            | ClosedReason::StuckLock
            | ClosedReason::AllocatableMismatch,
        ) => return None,
    };
    Some(check.error(object, &format!("closed to new pods with cards: {details}"), fix))
}

/// A restarted plugin offers a dead card again, and the log that named it is gone.
const CHECK_CARDS: &str = "look for a dead card in the device plugin's log and with the vendor's tool; restart the plugin only once the cards are repaired or cordoned, since a restart erases the error";

fn shortfall(object: &str, info: &NodeInfo) -> Option<Finding> {
    let mismatch @ Mismatch { offered, registered, cards } = info.mismatch()?;
    let resource = &info.inventory()?.advertised.as_ref()?.resource;
    let message = format!(
        "the kubelet offers {offered} of {resource}, but {registered} are registered, on {}",
        counted(cards, "healthy card")
    );
    let fix = if mismatch.is_whole_cards() { CHECK_CARDS } else { SPLIT_COUNT };
    Some(Check::AllocatableMismatch.error(object, &message, fix))
}

const SPLIT_COUNT: &str = "check that only one device plugin offers the resource there, and that it may update the node; its log says how it splits each card";

/// The kubelet offers more than all registered cards have, or does not list the resource.
fn excess(object: &str, node: &Node, info: &NodeInfo) -> Option<Finding> {
    let inventory = info.inventory()?;
    let named = inventory.of_pool(None);
    // Under dynamic MIG the kubelet offers as many slots as for slices.
    let advertised = inventory.advertised.as_ref().filter(|_| !named.meets(inventory.divided()))?;
    let listed: u64 =
        named.iter().map(|card| advertised.units(inventory.cards()[card].capacity)).sum();
    let unlisted = inventory.size.saturating_sub(inventory.cards().len()) as u64;
    let offered = node.offer(&advertised.resource);
    let message = format!(
        "the kubelet offers {} of {}, but {listed} are registered, on {}",
        offered.unwrap_or(0),
        advertised.resource,
        counted(named.len(), "card")
    );
    offered
        .map_or(listed > 0, |offered| offered > listed + unlisted)
        .then(|| Check::AllocatableMismatch.error(object, &message, SPLIT_COUNT))
}

/// A plugin that picks cards itself reports a sick one only by offering fewer.
fn withdrawn(object: &str, info: &NodeInfo) -> Option<Finding> {
    let inventory = info.inventory()?;
    let sick =
        inventory.matching(|card| card.pool.is_some() && card.outage == Some(Outage::Unhealthy));
    let pool = inventory.cards()[sick.first()?].pool.as_deref();
    let (all, pool_name) = (inventory.of_pool(pool), pool?);
    let message = format!(
        "its device plugin has withdrawn {} of its {} {pool_name}",
        inventory.slots(sick & all),
        inventory.slots(all)
    );
    Some(Check::AllocatableMismatch.warning(
        object,
        &message,
        "read the plugin's log, and check those cards with the vendor's tool",
    ))
}

/// A plugin of whole cards offers more than a node may have.
fn surplus(object: &str, node: &Node, info: &NodeInfo) -> Option<Finding> {
    let inventory = info.inventory()?;
    let pool = inventory.cards().iter().find_map(|card| card.pool.as_deref())?;
    let counted = inventory.slots(inventory.of_pool(Some(pool)));
    let offered = node.offer(pool).filter(|&offered| offered > counted)?;
    Some(Check::AllocatableMismatch.warning(
        object,
        &format!("the kubelet offers {offered} of {pool}, and only {counted} are given out"),
        "lower the plugin's time-slicing replicas, or share cards through HAMi's plugin",
    ))
}

fn lock(context: &Context, object: &str, node: &Node, info: &NodeInfo) -> Option<Finding> {
    let lock = NodeLock::of(node).filter(|_| info.closed != Some(ClosedReason::HandOverOverdue))?;
    let known_mismatch = lock.taken_at().map(|at| age(at, context.snapshot.taken_at));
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
    known_mismatch
        .is_none_or(|time| time > LOCK_LIMIT)
        .then(|| Check::StaleLock.error(object, &message, &fix))
}
