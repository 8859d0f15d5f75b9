//! The node annotations with which an operator takes cards, or the whole node, out of use.

use crate::k8s::objects::{Node, Object};
use crate::model::{Fault, FaultScope, Inventory, MAX_CARDS};
use crate::text::{line, quoted, unknown};

const REASON: &str = "toposched.io/maintenance";
const CARDS: &str = "toposched.io/maintenance-cards";
const DRAIN: &str = "toposched.io/maintenance-drain";

/// Also returns any mistake in the annotations. What can be read counts all the same.
pub fn read(node: &Node, inventory: &Inventory) -> (Vec<Fault>, Option<String>) {
    let [reason, cards, drain] =
        [REASON, CARDS, DRAIN].map(|key| node.annotation(key).map(str::trim));
    let names = cards.unwrap_or_default().split([',', ' ', '\t', '\r', '\n']);
    let names: Vec<&str> = names.filter(|name| !name.is_empty()).take(2 * MAX_CARDS).collect();
    if reason.is_none() && names.is_empty() {
        return (Vec::new(), drain.map(|_| format!("{DRAIN} does nothing without {REASON}")));
    }
    let drains = drain.map_or(Ok(false), |text| text.to_lowercase().parse());
    let fault = |scope| Fault {
        description: reason.filter(|it| !it.is_empty()).map(|it| line(it).into()),
        spares_running: drains != Ok(true),
        ..Fault::isolating(Fault::MAINTENANCE, scope)
    };
    let bad_drain = drain.filter(|_| drains.is_err());
    let mistake =
        bad_drain.map(|it| format!("{DRAIN}: {}", unknown("value", it, ["true", "false"])));
    if names.is_empty() {
        return (vec![fault(FaultScope::Node)], mistake);
    }
    if inventory.of_pool(None).is_empty() {
        let why = format!(
            "{CARDS}: the device plugin picks the cards itself, so the whole node is under maintenance"
        );
        return (vec![fault(FaultScope::Node)], Some(why));
    }
    let named = inventory.cards().iter().filter(|card| names.iter().any(|it| card.is_called(it)));
    let faults = named.map(|card| fault(FaultScope::Card { card: card.index })).collect();
    let stray = names.iter().find(|it| inventory.card_called(it).is_none());
    let stray = stray.map(|it| format!("{CARDS}: no card has the id or index {}", quoted(it)));
    (faults, stray.or(mistake))
}
