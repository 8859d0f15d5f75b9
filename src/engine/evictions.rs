//! Finds the pods that should go: for a pod of higher priority, or because their cards have failed.

use std::cmp::Reverse;
use std::sync::Arc;

use super::offered::Offered;
use super::{ClusterState, Engine, Statement};
use crate::ledger::{Choice, Hold, NodeInfo, Operation, Stage, Time, Trials};
use crate::model::{NodeName, PodRef, Request, Uid, amounts_of};
use crate::placement::victims::{Cost, Search};
use crate::placement::{self, CycleState};

/// Only so many nodes, the best by a quick search, are searched thoroughly.
const FINALISTS: usize = 32;
/// Longer than most pods take to end. After it, the pod may preempt again.
const NOMINATION_TTL: Time = Time::from_secs(600);

/// Which running pods a search may take.
#[derive(Clone, Copy)]
pub struct VictimFilter<'a> {
    pub is_candidate: &'a dyn Fn(&Hold) -> bool,
    /// Whether these pods may all go together.
    pub is_permitted: &'a dyn Fn(&[&Uid]) -> bool,
    /// Whether the node passes the scheduler's own checks without these pods.
    pub is_enough: &'a dyn Fn(&[&Uid]) -> bool,
}

/// The pods to evict for a preemptor, and the statement that keeps their cards for it.
pub struct Preemption {
    pub node: NodeName,
    pub victims: Vec<PodRef>,
    pub statement: Statement,
}

/// The running pods whose cards or node an isolating fault has hit.
#[derive(Default)]
pub struct FaultyPods {
    pub pods: Vec<(PodRef, NodeName)>,
    /// Of the nodes with cards: those with such a fault, and all.
    pub nodes: (usize, usize),
}

impl ClusterState {
    pub fn may_preempt(&self, request: &Request) -> bool {
        !request.never_preempts
            && self.policies.get(request.policy.as_deref()).is_ok_and(|it| it.preemption)
    }

    /// `None` if the pod needs no eviction, or none would help. Gangs do not preempt.
    pub fn plan_preemption(
        &self,
        pod: &PodRef,
        request: &Request,
        offered: &Offered,
        is_permitted: &dyn Fn(&[&Uid]) -> bool,
    ) -> Option<Preemption> {
        let (uid, mut statement) = (&pod.uid, Statement::from(self.clone()));
        let cycle = self.cycle(pod, request).ok().filter(|cycle| cycle.member.is_none())?;
        let nodes = self.ledger.nodes().filter(|info| offered.contains(&info.name));
        // A pod that waits only for its victims, or for a device plugin, needs nobody else to go.
        let fits = |info: &NodeInfo| match self.ledger.nominated_node(uid) == Some(&info.name) {
            true => info.place_without(uid, &cycle, |_| false).is_ok(),
            false => info.place(uid, &cycle, Trials::Ignored).is_ok(),
        };
        if nodes.clone().any(fits) {
            return None;
        }
        let is_candidate = |hold: &Hold| hold.has_cards() && hold.priority < request.priority;
        let filter =
            VictimFilter { is_candidate: &is_candidate, is_permitted, is_enough: &|_| true };
        let search = |info: &NodeInfo, thorough| victims_on(info, uid, &cycle, filter, thorough);
        let mut nodes: Vec<_> =
            nodes.filter_map(|info| Some((search(info, false)?.0, info))).collect();
        nodes.sort_by_key(|(cost, info)| (*cost, &info.name));
        let finalists =
            nodes.iter().filter_map(|(_, info)| Some((search(info, true)?, info))).take(FINALISTS);
        let ((_, victims), info) = finalists.min_by_key(|((cost, _), info)| (*cost, &info.name))?;

        let goes = |hold: &Hold| hold.is_leaving() || victims.contains(&hold.pod);
        let choice =
            Choice::new(&info.place_without(uid, &cycle, goes).ok()?, info.to_ref(), &cycle);
        statement.apply(Operation::Release(uid.into()));
        info.holds.iter().filter(|hold| goes(hold)).for_each(|hold| statement.evict(&hold.pod.uid));
        let stage = Stage::Nominated { until: self.ledger.now() + NOMINATION_TTL };
        statement.place(&info.name, Hold::new(pod.clone(), stage, Arc::new(choice)));
        Some(Preemption { node: info.name.clone(), victims, statement })
    }

    /// Whether the pod would fit the node without these others.
    pub fn would_fit_without(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
        victims: &[Uid],
    ) -> bool {
        self.cycle(pod, request).ok().zip(self.ledger.node(node)).is_some_and(|(cycle, info)| {
            info.place_without(&pod.uid, &cycle, |hold| victims.contains(&hold.pod.uid)).is_ok()
        })
    }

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

impl Engine {
    pub fn withdraw_nomination(&self, uid: &Uid) {
        self.lock().ledger.withdraw_nomination(uid);
    }
}

/// The cheapest running pods whose going would let the pod onto this node.
pub fn victims_on(
    info: &NodeInfo,
    uid: &str,
    cycle: &CycleState,
    filter: VictimFilter,
    thorough: bool,
) -> Option<(Cost, Vec<PodRef>)> {
    let may_go = |hold: &&Hold| {
        hold.is_running() && (filter.is_candidate)(hold) && (filter.is_permitted)(&[&hold.pod.uid])
    };
    let mut holds: Vec<&Hold> = info.holds.iter().filter(may_go).collect();
    // The search spares the last ones first, so it takes a few large pods and not many small ones.
    holds.sort_by_key(|hold| {
        (
            hold.priority,
            Reverse((amounts_of(&hold.grants), hold.grants.len(), hold.host.cpu_milli)),
            &hold.pod,
        )
    });
    let uids = |set: &[usize]| set.iter().map(|&at| &holds[at].pod.uid).collect::<Vec<_>>();
    let frees = |set: &[usize]| {
        let uids = uids(set);
        (filter.is_enough)(&uids)
            && info.place_without(uid, cycle, |hold| uids.contains(&&hold.pod.uid)).is_ok()
    };
    let search = Search {
        priorities: &holds.iter().map(|hold| hold.priority).collect::<Vec<_>>(),
        frees: &frees,
        permitted: &|set| (filter.is_permitted)(&uids(set)),
    };
    let victims = if thorough { search.thorough() } else { search.quick() }?;
    Some((search.cost(&victims), victims.iter().map(|&at| holds[at].pod.clone()).collect()))
}

fn fault_under(info: &NodeInfo, hold: &Hold, cycle: &CycleState) -> Option<Arc<str>> {
    let inventory = info.inventory().filter(|_| hold.is_running() && hold.has_cards())?;
    placement::isolating_fault(info.to_ref(), cycle, inventory.granted(&hold.grants))
}
