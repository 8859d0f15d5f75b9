//! A card that falls off the bus just leaves its plugin's list, so we have to notice that it is gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Hold, Ledger, NodeInfo};
use crate::model::{
    CardId, Fault, FaultReport, FaultScope, Inventory, NodeName, Origin, amounts_of,
};

const SOURCE: &str = "inventory";

impl NodeInfo {
    /// The list of cards to compare with is the latest, unless that has only lost some.
    pub(super) fn remember_cards(&mut self) {
        let Some(inventory) = self.whole_inventory() else { return };
        let ids = inventory.of_pool(None).iter().map(|card| inventory.cards()[card].id.clone());
        let ids: Arc<[CardId]> = ids.collect();
        if ids.len() >= self.known_cards.len()
            || !ids.iter().any(|id| self.known_cards.contains(id))
        {
            self.known_cards = ids;
        }
    }

    /// Those that the node has listed before.
    pub fn lost_cards(&self) -> impl Iterator<Item = &CardId> {
        let shrunk = self
            .inventory()
            .filter(|it| !it.is_partial && it.of_pool(None).len() < self.known_cards.len());
        shrunk
            .into_iter()
            .flat_map(|inventory| self.known_cards.iter().filter(|id| inventory.card(id).is_none()))
    }

    /// A pod's record also tells of a card that went while we were not running.
    pub(super) fn review_missing_cards(&mut self) {
        let mut missing = BTreeSet::new();
        if let Some(inventory) = self.whole_inventory() {
            let is_of_plugin =
                |hold: &&Hold| hold.is_bound() && hold.card_type.as_ref() == Some(inventory.kind());
            let grants = self.holds.iter().filter(is_of_plugin).flat_map(|hold| &hold.grants);
            // Grants with no amounts are another plugin's reading of the same pod.
            let held = grants.filter(|it| amounts_of([*it]) != [0; 2]).map(|grant| &grant.card);
            missing.extend(held.filter(|id| inventory.card(id).is_none()).chain(self.lost_cards()));
        }
        let fault = |id: &CardId| {
            Fault::isolating("CardMissing", FaultScope::MissingCard { id: id.clone() })
        };
        let faults: Vec<Fault> = missing.into_iter().map(fault).collect();
        self.set_report(
            SOURCE,
            (!faults.is_empty()).then(|| FaultReport::new(SOURCE, Origin::Other, faults)),
        );
    }

    fn whole_inventory(&self) -> Option<&Inventory> {
        self.inventory().filter(|it| it.is_complete())
    }
}

impl Ledger {
    /// The node has had these cards besides those that it lists now, and no others.
    pub fn set_lost_cards(&mut self, node: &NodeName, lost: Vec<CardId>) {
        self.update(node, |info| {
            let listed = info
                .inventory()
                .into_iter()
                .flat_map(Inventory::cards)
                .filter(|card| card.pool.is_none());
            let ids: BTreeSet<CardId> = listed.map(|card| card.id.clone()).chain(lost).collect();
            info.known_cards = ids.into_iter().collect();
        });
    }
}
