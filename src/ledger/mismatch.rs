//! A kubelet hears of a dead card before the plugin's registration says which one it is. Until
//! then any card could be the one, so the node is closed.

use std::time::Duration;

use super::{Ledger, NodeInfo, Time};
use crate::model::{Card, FaultLevel, FaultScope, NodeName, Origin, Outage};

/// HAMi's plugins register every 30 s, and try again after 5 s. A mismatch that outlasts this has
/// another cause, and the node opens with the kubelet's figure as its limit.
const CLOSED_FOR: Duration = Duration::from_secs(45);

/// The kubelet offers less than the cards that are not known to be dead come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub offered: u64,
    pub registered: u64,
    /// How many cards those are.
    pub cards: usize,
}

impl Mismatch {
    /// Else no dead card explains it: the two count a card's slots differently.
    pub fn is_whole_cards(&self) -> bool {
        (self.offered * self.cards as u64).is_multiple_of(self.registered)
    }
}

impl NodeInfo {
    pub fn mismatch(&self) -> Option<Mismatch> {
        let inventory = self.inventory()?;
        let advertised = inventory.advertised.as_ref()?;
        let offered = advertised.limit?;
        // Whatever the policy makes of a fault, the plugin withdraws the card.
        let reports = self.faults.iter().filter(|report| report.origin != Origin::Other);
        let faults = reports.flat_map(|report| &report.faults);
        let is_faulty = |card: &Card| {
            faults.clone().any(|fault| {
                fault.level == FaultLevel::Isolating
                    && fault.scope == FaultScope::Card { card: card.index }
            })
        };
        let sound = inventory.cards().iter().filter(|card| {
            card.pool.is_none()
                && matches!(card.outage, None | Some(Outage::Cordoned | Outage::MarkedDown))
                && !is_faulty(card)
        });
        let registered = sound.clone().map(|card| advertised.units(card.capacity)).sum();
        (offered < registered).then(|| Mismatch { offered, registered, cards: sound.count() })
    }

    /// The mismatch for which the node is closed, or has been.
    pub fn known_mismatch(&self) -> Option<Mismatch> {
        self.mismatch.map(|(mismatch, _)| mismatch)
    }

    pub(super) fn is_closed_by_mismatch(&self, now: Time) -> bool {
        self.mismatch.is_some_and(|(_, until)| now < until)
    }

    /// Other figures mean another dead card, which closes the node anew.
    pub(super) fn review_mismatch(&mut self, now: Time) {
        let mismatch = self.mismatch().filter(|it| it.offered > 0 && it.is_whole_cards());
        if mismatch != self.known_mismatch() {
            self.mismatch = mismatch.map(|mismatch| (mismatch, now + CLOSED_FOR));
        }
    }
}

impl Ledger {
    /// The node's present mismatch began this long ago, before this process saw it.
    pub fn backdate_mismatch(&mut self, node: &NodeName, age: Duration) {
        let until = self.now + CLOSED_FOR.saturating_sub(age);
        self.update(node, |info| {
            info.mismatch = info.known_mismatch().map(|mismatch| (mismatch, until))
        });
    }
}
