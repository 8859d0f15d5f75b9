//! Finds the pods that should go: for a pod of higher priority, or because their cards have failed.

use std::sync::Arc;

use super::Engine;
use super::waiting::Refused;
use crate::ledger::{Denial, Hold, NodeState, Stage, View};
use crate::model::{NodeName, PodRef, Request, Uid};
use crate::placement::victims::{Cost, Search};
use crate::placement::{self, Goal};

/// Only so many nodes, the best by a quick search, are searched thoroughly.
const FINALISTS: usize = 32;

/// The running pods whose cards or node an isolating fault has hit.
#[derive(Default)]
pub struct Stricken {
    pub pods: Vec<(PodRef, NodeName)>,
    /// Of the nodes with cards: those with such a fault, and all.
    pub nodes: (usize, usize),
}

impl Engine {
    /// A refused pod that may preempt, and has not done so yet. Gangs do not.
    pub fn next_preemptor(&self) -> Option<Arc<Refused>> {
        let policies = self.policies.load();
        self.waiting.next_preemptor(|request| {
            request.may_preempt_below.is_some()
                && policies.get(request.policy.as_deref()).is_ok_and(|policy| policy.preemption)
        })
    }

    /// The node, and the pods there whose going would make room. `permitted` judges a set of them.
    pub fn find_victims(
        &self,
        (pod, request, offered): &Refused,
        permitted: &dyn Fn(&[&Uid]) -> bool,
    ) -> Option<(NodeName, Vec<PodRef>)> {
        let policies = self.policies.load();
        let goal = self.goal(pod, request, &policies).ok().filter(|goal| goal.party.is_none())?;
        if let Some(node) = self.ledger.nominee(&pod.uid) {
            let stands = self
                .ledger
                .read(&node, |state| state.place_without(&pod.uid, &goal, |_| false).is_ok());
            if stands == Some(true) && offered.may_include(&node) {
                return None;
            }
            self.ledger.withdraw_nomination(&pod.uid);
        }
        let search = |node: &NodeName, thorough| {
            let (cost, victims) = self
                .ledger
                .read(node, |state| victims_on(state, pod, &goal, permitted, thorough))??;
            Some((cost, node.clone(), victims))
        };
        let mut names = self.node_names();
        names.retain(|node| offered.may_include(node));
        // A pod that only waits for a device plugin needs nobody to go.
        let fits = |state: &NodeState| state.place_afresh(&pod.uid, &goal, View::Firm).is_ok();
        if names.iter().any(|node| self.ledger.read(node, fits) == Some(true)) {
            return None;
        }
        let mut nodes: Vec<_> = names.iter().filter_map(|node| search(node, false)).collect();
        nodes.sort();
        let finalists = nodes.iter().filter_map(|(_, node, _)| search(node, true)).take(FINALISTS);
        finalists.min().map(|(_, node, victims)| (node, victims))
    }

    pub fn nominate(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &NodeName,
        victims: &[PodRef],
    ) -> Result<(), Denial> {
        self.ledger.nominate(pod, &self.goal(pod, request, &self.policies.load())?, node, victims)
    }

    /// Whether the pod would fit the node without these others.
    pub fn would_fit_without(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
        victims: &[Uid],
    ) -> bool {
        let policies = self.policies.load();
        let fits = |goal: Goal| {
            self.ledger.read(node, |state| {
                state.place_without(&pod.uid, &goal, |uid| victims.contains(uid)).is_ok()
            })
        };
        self.goal(pod, request, &policies).ok().and_then(fits) == Some(true)
    }

    /// As the most demanding pod would see it under the default policy; see [`Self::fault_of`].
    pub fn stricken(&self) -> Stricken {
        let (policies, mut stricken) = (self.policies.load(), Stricken::default());
        let demanding = Request { rdma: true, ..Request::default() };
        let Ok(goal) = Goal::new(&demanding, &policies, true) else { return stricken };
        self.ledger.for_each_node(|node, state| {
            let Some(inventory) = state.inventory() else { return };
            stricken.nodes.1 += 1;
            if !state.faults.is_empty()
                && placement::isolating_fault(state.host(), &goal, inventory.matching(|_| true))
                    .is_some()
            {
                stricken.nodes.0 += 1;
                let hit = state.holds.iter().filter(|hold| hit_by(state, hold, &goal).is_some());
                stricken.pods.extend(hit.map(|hold| (hold.pod.clone(), node.clone())));
            }
        });
        stricken
    }

    /// The code of the fault that this running pod must mind, and whether its policy evicts for it.
    pub fn fault_of(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
    ) -> Option<(Arc<str>, bool)> {
        let policies = self.policies.load();
        let (goal, _) = self.goal_and_gang(&pod.uid, request, &policies).ok()?;
        let code = self.ledger.read(node, |state| {
            hit_by(state, state.holds.iter().find(|hold| hold.pod == *pod)?, &goal)
        })??;
        Some((code, goal.policy.faults.evict))
    }

    /// The running pods with cards of this pod's gang, or just itself if it is in none.
    pub fn gang_around(&self, pod: &PodRef, request: &Request) -> Vec<PodRef> {
        let gang = self
            .jobs
            .gang_of(&pod.uid, request)
            .filter(|(gang, _)| gang.declared.unwrap_or(gang.members.len()) > 1);
        let others =
            gang.iter().flat_map(|(gang, _)| gang.ranks.keys()).filter(|uid| **uid != pod.uid);
        [pod.clone()]
            .into_iter()
            .chain(others.filter_map(|uid| self.ledger.bound_pod(uid)))
            .collect()
    }
}

fn victims_on(
    state: &NodeState,
    pod: &PodRef,
    goal: &Goal,
    permitted: &dyn Fn(&[&Uid]) -> bool,
    thorough: bool,
) -> Option<(Cost, Vec<PodRef>)> {
    let evictable = |hold: &Hold| {
        let priority = running_priority(hold)?;
        (Some(priority) < goal.request.may_preempt_below && permitted(&[&hold.pod.uid]))
            .then(|| (priority, hold.pod.clone()))
    };
    let mut candidates: Vec<(i32, PodRef)> = state.holds.iter().filter_map(evictable).collect();
    candidates.sort();
    let uids = |set: &[usize]| set.iter().map(|&at| &candidates[at].1.uid).collect::<Vec<_>>();
    let search = Search {
        priorities: &candidates.iter().map(|(priority, _)| *priority).collect::<Vec<_>>(),
        frees: &|set| {
            state
                .place_without(&pod.uid, goal, |uid| {
                    set.iter().any(|&at| candidates[at].1.uid == *uid)
                })
                .is_ok()
        },
        permitted: &|set| permitted(&uids(set)),
    };
    let victims = if thorough { search.thorough() } else { search.quick() }?;
    Some((search.cost(&victims), victims.iter().map(|&at| candidates[at].1.clone()).collect()))
}

fn hit_by(state: &NodeState, hold: &Hold, goal: &Goal) -> Option<Arc<str>> {
    running_priority(hold)?;
    let cards = state.inventory()?.granted(&hold.grants);
    placement::isolating_fault(state.host(), goal, cards)
}

/// `None` unless the pod runs on cards and is not on its way out.
fn running_priority(hold: &Hold) -> Option<i32> {
    match hold.stage {
        Stage::Bound { standing, .. } if !standing.leaving && !hold.grants.is_empty() => {
            Some(standing.priority)
        }
        _ => None,
    }
}
