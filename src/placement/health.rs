//! What a node's faults mean for one pod under one policy.

use super::{CycleState, NodeInfoRef};
use crate::model::{Card, CardSet, Fault, FaultLevel, FaultReport, FaultScope, Reason, Refusal};
use crate::policy::{Action, Audience};

#[derive(Default)]
pub struct Health<'a> {
    pub isolated_cards: CardSet,
    /// Each fault that isolates cards, with those cards.
    causes: Vec<(&'a Fault, CardSet)>,
    pub degraded_cards: CardSet,
    /// A fault degrades the node as a whole.
    pub degraded_node: bool,
}

impl<'a> Health<'a> {
    pub fn assess(node: NodeInfoRef<'a>, cycle: &CycleState) -> Result<Self, Refusal> {
        let mut health = Self::default();
        for report in node.faults {
            health.add(node, cycle, report).map_err(Reason::unresolvable)?;
        }
        Ok(health)
    }

    /// A fault that isolates one of these cards.
    pub fn fault_on(&self, cards: CardSet) -> Option<&'a Fault> {
        self.causes.iter().find(|(_, hit)| hit.meets(cards)).map(|&(fault, _)| fault)
    }

    fn add(
        &mut self,
        node: NodeInfoRef,
        cycle: &CycleState,
        report: &'a FaultReport,
    ) -> Result<(), Reason> {
        let (rules, request) = (&cycle.policy.faults, cycle.request);
        if report.nics_only && rules.nic_faults_apply_to == Audience::Rdma && !request.rdma {
            return Ok(());
        }
        for fault in &report.faults {
            let action = rules.action(fault);
            let shunned = request.shuns_sub_health && fault.level == FaultLevel::SubHealth;
            match (action, &fault.scope) {
                (Action::Ignore, _) | (_, FaultScope::MissingCard { .. }) => {}
                (Action::Avoid, _) if shunned => return Err(Reason::NodeFault(fault.code.clone())),
                (_, FaultScope::Network | FaultScope::CardNetwork { .. }) if !cycle.multi_pod => {}
                (Action::Isolate, FaultScope::Node | FaultScope::Network) => {
                    return Err(Reason::NodeFault(fault.code.clone()));
                }
                (Action::Avoid, FaultScope::Node | FaultScope::Network) => {
                    self.degraded_node = true
                }
                (
                    _,
                    &FaultScope::Card { card: index } | &FaultScope::CardNetwork { card: index },
                ) => {
                    let hit = cards(node, |card| card.index == index);
                    if action == Action::Isolate {
                        self.isolate(fault, hit)
                    } else {
                        self.degrade(hit)
                    }
                }
                (_, FaultScope::Nic { nic, cards }) => {
                    self.add_nic(node, cycle, report, fault, *nic, cards)?
                }
            }
        }
        Ok(())
    }

    fn add_nic(
        &mut self,
        node: NodeInfoRef,
        cycle: &CycleState,
        report: &FaultReport,
        fault: &'a Fault,
        nic: usize,
        affected: &[u32],
    ) -> Result<(), Reason> {
        let (rules, request) = (&cycle.policy.faults, cycle.request);
        let is_named = |nic: usize, name: &str| report.is_nic_named(nic, name);
        let hit =
            node.inventory.map_or(CardSet::EMPTY, |it| report.cards_behind(nic, affected, it));
        if rules.action(fault) == Action::Avoid {
            self.degrade(hit);
            return Ok(());
        }

        let is_up = |nic: usize| {
            let on_it = |fault: &&Fault| matches!(fault.scope, FaultScope::Nic { nic: theirs, .. } if theirs == nic);
            report.faults.iter().filter(on_it).all(|fault| rules.action(fault) != Action::Isolate)
        };
        let mut working = (0..report.nics.len()).filter(|&nic| is_up(nic));
        let backed_up = hit
            & cards(node, |card| {
                working.clone().any(|nic| card.nics.iter().any(|name| is_named(nic, name)))
            });
        let is_backup =
            !cards(node, |card| card.nics.iter().any(|name| is_named(nic, name))).is_empty();
        // A node without an inventory has no cards to match, yet the report names some.
        let names_cards =
            !hit.is_empty() || is_backup || (request.cards.is_empty() && !affected.is_empty());
        if working.next().is_none() {
            return Err(Reason::NodeFault(fault.code.clone()));
        }
        if !names_cards && request.rdma {
            return Err(Reason::RdmaFault(fault.code.clone()));
        }
        self.degraded_node |= hit.is_empty() || request.cards.is_empty();
        self.degraded_cards = self.degraded_cards | backed_up;
        self.isolate(fault, hit - backed_up);
        Ok(())
    }

    fn isolate(&mut self, fault: &'a Fault, cards: CardSet) {
        self.isolated_cards = self.isolated_cards | cards;
        self.causes.push((fault, cards));
    }

    fn degrade(&mut self, cards: CardSet) {
        self.degraded_node |= cards.is_empty();
        self.degraded_cards = self.degraded_cards | cards;
    }
}

fn cards(node: NodeInfoRef, test: impl Fn(&Card) -> bool) -> CardSet {
    node.inventory.map_or(CardSet::EMPTY, |inventory| inventory.matching(test))
}
