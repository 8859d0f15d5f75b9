//! What a node's faults mean for one pod under one policy.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Goal, Host};
use crate::model::{CardSet, FaultReport, FaultScope, Reason, Refusal};
use crate::policy::{Action, Audience};

#[derive(Default)]
pub struct Health<'a> {
    pub isolated_cards: CardSet,
    /// The code of a fault that isolates cards.
    pub isolating_code: Option<&'a Arc<str>>,
    pub degraded_cards: CardSet,
    /// A fault degrades the node as a whole.
    pub degraded_node: bool,
}

impl<'a> Health<'a> {
    pub fn assess(host: Host<'a>, goal: &Goal) -> Result<Self, Refusal> {
        let mut health = Self::default();
        for report in host.faults {
            health.add(host, goal, report).map_err(Reason::for_good)?;
        }
        Ok(health)
    }

    fn add(&mut self, host: Host, goal: &Goal, report: &'a FaultReport) -> Result<(), Reason> {
        let (rules, request) = (&goal.policy.faults, goal.request);
        if report.nics_only && rules.nic_faults_apply_to == Audience::Rdma && !request.rdma {
            return Ok(());
        }
        let mut isolated_nics = BTreeSet::new();
        for fault in &report.faults {
            let code = || fault.code.clone();
            match (rules.action(fault), &fault.scope) {
                (Action::Ignore, _) => {}
                (Action::Avoid, FaultScope::Node) => self.degraded_node = true,
                (Action::Isolate, FaultScope::Node) => return Err(Reason::NodeFault(code())),
                (Action::Avoid, FaultScope::Nic { cards, .. }) => self.degrade(named(host, cards)),
                (Action::Isolate, FaultScope::Nic { nic, cards }) => {
                    isolated_nics.insert(nic);
                    let hit = named(host, cards);
                    if isolated_nics.len() == report.nics {
                        return Err(Reason::NodeFault(code()));
                    }
                    // A node without an inventory has no cards to match, yet the report names some.
                    let names_cards =
                        !hit.is_empty() || (request.cards.is_none() && !cards.is_empty());
                    if !names_cards && request.rdma {
                        return Err(Reason::RdmaFault(code()));
                    }
                    if hit.is_empty() || request.cards.is_none() {
                        self.degraded_node = true;
                    } else {
                        self.isolated_cards = self.isolated_cards | hit;
                        self.isolating_code.get_or_insert(&fault.code);
                    }
                }
            }
        }
        Ok(())
    }

    fn degrade(&mut self, cards: CardSet) {
        self.degraded_node |= cards.is_empty();
        self.degraded_cards = self.degraded_cards | cards;
    }
}

fn named(host: Host, indices: &[u32]) -> CardSet {
    let inventory = host.inventory;
    inventory.map_or(CardSet::EMPTY, |cards| cards.matching(|card| indices.contains(&card.index)))
}
