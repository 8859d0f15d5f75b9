//! Which of a node's faults hit a pod that already runs there.

use super::health::Health;
use super::{CycleState, NodeInfoRef};
use crate::model::{CardSet, Fault, FaultLevel, FaultReport, FaultScope, Grant, Inventory, Reason};
use crate::policy::Action;

pub type Finding<'a> = (&'a FaultReport, &'a Fault);

/// A fault that isolates the node, or a card of these grants.
pub fn isolating_fault<'a>(
    node: NodeInfoRef<'a>,
    cycle: &CycleState,
    grants: &[Grant],
) -> Option<Finding<'a>> {
    let isolates = |fault: &Fault| cycle.policy.faults.isolates(fault);
    let is_lost = |fault: &Fault| match &fault.scope {
        FaultScope::MissingCard { id } => grants.iter().any(|grant| grant.card == *id),
        _ => false,
    };
    let lost = || find(node, |fault| is_lost(fault) && isolates(fault));
    match Health::assess(node, cycle).map_err(|refusal| refusal.reason) {
        Ok(health) => {
            let hit = health.fault_on(surely_among(node.inventory?, grants, health.isolated_cards));
            find(node, |fault| Some(fault) == hit).or_else(lost)
        }
        Err(Reason::NodeFault(code) | Reason::RdmaFault(code)) => {
            let is_of_card = |fault: &Fault| matches!(fault.scope, FaultScope::Card { .. });
            find(node, |fault| fault.code == code && isolates(fault) && !is_of_card(fault))
        }
        Err(_) => None,
    }
}

/// Sub-health of the node, or of a card of these grants, that the policy does not ignore.
pub fn sub_health<'a>(
    node: NodeInfoRef<'a>,
    cycle: &CycleState,
    grants: &[Grant],
) -> Option<Finding<'a>> {
    let inventory = node.inventory?;
    let own = inventory.granted(grants) & inventory.of_pool(None);
    let hits = |scope: &FaultScope| match *scope {
        FaultScope::Node => true,
        FaultScope::Card { card } => own.meets(inventory.matching(|it| it.index == card)),
        _ => false,
    };
    find(node, |fault| {
        fault.level == FaultLevel::SubHealth
            && cycle.policy.faults.action(fault) != Action::Ignore
            && hits(&fault.scope)
    })
}

fn find<'a>(node: NodeInfoRef<'a>, test: impl Fn(&Fault) -> bool) -> Option<Finding<'a>> {
    node.faults.iter().find_map(|report| Some((report, report.faults.iter().find(|it| test(it))?)))
}

/// Those of the `cards` that the grants are on. Nobody says who has which unit of a pool, so that
/// is certain only of a pod with more units than the pool has besides.
fn surely_among(inventory: &Inventory, grants: &[Grant], cards: CardSet) -> CardSet {
    let is_sure = |&position: &usize| {
        let card = &inventory.cards()[position];
        let own = grants.iter().filter(|grant| card.answers_to(&grant.card));
        let units: u64 = own.map(|grant| u64::from(grant.share.slots)).sum();
        card.pool.is_none()
            || units > inventory.slots(inventory.of_pool(card.pool.as_deref()) - cards)
    };
    (inventory.granted(grants) & cards).iter().filter(is_sure).collect()
}
