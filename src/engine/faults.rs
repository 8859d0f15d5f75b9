//! Finds the running pods whose cards have failed.

use std::sync::Arc;

use super::ClusterState;
use crate::ledger::{Hold, NodeInfo};
use crate::model::{NodeName, PodRef, Request};
use crate::placement::{self, CycleState};

/// The running pods whose cards or node an isolating fault has hit.
#[derive(Default)]
pub struct FaultyPods {
    pub pods: Vec<(PodRef, NodeName)>,
    /// Of the nodes with cards: those with such a fault, and all.
    pub nodes: (usize, usize),
}

impl ClusterState {
    /// As the most demanding pod would see it under the default policy; see [`Self::fault_of`].
    pub fn faulty_pods(&self) -> FaultyPods {
        let (mut found, demanding) =
            (FaultyPods::default(), Request { rdma: true, ..Request::default() });
        let Ok(cycle) = CycleState::new(&demanding, &self.policies, true) else { return found };
        for (info, inventory) in
            self.ledger.nodes().filter_map(|info| Some((info, info.inventory()?)))
        {
            found.nodes.1 += 1;
            if !info.faults.is_empty()
                && placement::isolating_fault(info.to_ref(), &cycle, inventory.matching(|_| true))
                    .is_some()
            {
                found.nodes.0 += 1;
                let hit =
                    info.holds.iter().filter(|hold| fault_under(info, hold, &cycle).is_some());
                found.pods.extend(hit.map(|hold| (hold.pod.clone(), info.name.clone())));
            }
        }
        found
    }

    /// The code of the fault that this running pod must mind, and whether its policy evicts for it.
    pub fn fault_of(&self, pod: &PodRef, request: &Request) -> Option<(Arc<str>, bool)> {
        let (cycle, (node, hold)) =
            (self.cycle_alone(&pod.uid, request).ok()?, self.ledger.hold_of_pod(&pod.uid)?);
        Some((fault_under(self.ledger.node(node)?, hold, &cycle)?, cycle.policy.faults.evict))
    }

    /// The pod, and then the other bound pods with cards of its gang.
    pub fn gang_around(&self, pod: &PodRef) -> Vec<PodRef> {
        let gang = self.pods.gang_of(&pod.uid).map(|(gang, _)| gang);
        let gang = gang.filter(|gang| gang.declared.unwrap_or(gang.members.len()) > 1);
        let members = gang.iter().flat_map(|gang| &gang.members).filter_map(|it| it.pod.as_ref());
        let holds =
            members.filter(|uid| **uid != pod.uid).filter_map(|uid| self.ledger.hold_of_pod(uid));
        let others = holds.filter(|(_, hold)| hold.is_bound()).map(|(_, hold)| hold.pod.clone());
        [pod.clone()].into_iter().chain(others).collect()
    }
}

fn fault_under(info: &NodeInfo, hold: &Hold, cycle: &CycleState) -> Option<Arc<str>> {
    let inventory = info.inventory().filter(|_| hold.is_running() && hold.has_cards())?;
    placement::isolating_fault(info.to_ref(), cycle, inventory.granted(&hold.grants))
}
