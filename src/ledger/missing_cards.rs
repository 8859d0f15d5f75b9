//! A card that falls off the bus just leaves its plugin's list, so we have to notice that it is gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::NodeInfo;
use crate::model::{CardId, Fault, FaultReport, FaultScope, Inventory, Origin, amounts_of};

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

    /// After a restart, only the record of a pod still tells of such a card.
    pub(super) fn review_missing_cards(&mut self) {
        let missing: BTreeSet<&CardId> = (self.whole_inventory().into_iter())
            .flat_map(|inventory| {
                let holds = self.holds.iter().filter(|hold| {
                    hold.is_bound() && hold.card_type.as_ref() == Some(inventory.kind())
                });
                // Grants with no amounts are another plugin's reading of the same pod.
                let grants =
                    holds.flat_map(|hold| &hold.grants).filter(|it| amounts_of([*it]) != [0; 2]);
                let has_shrunk = inventory.of_pool(None).len() < self.known_cards.len();
                let known = self.known_cards.iter().filter(move |_| has_shrunk);
                known
                    .chain(grants.map(|grant| &grant.card))
                    .filter(|id| inventory.card(id).is_none())
            })
            .collect();
        let fault = |id: &CardId| {
            Fault::isolating("CardMissing", FaultScope::MissingCard { id: id.clone() })
        };
        let faults: Vec<Fault> = missing.into_iter().map(fault).collect();
        self.set_report(
            SOURCE,
            (!faults.is_empty()).then(|| FaultReport::new(SOURCE, Origin::Other, faults)),
        );
    }

    /// An empty list says more of the plugin than of the cards.
    fn whole_inventory(&self) -> Option<&Inventory> {
        self.inventory().filter(|it| !it.is_partial && !it.of_pool(None).is_empty())
    }
}
