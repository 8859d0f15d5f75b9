//! What an operator could do so that a refused pod fits.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::hearing::{Court, Obstacle, host_left, shortage};
use super::remedies::Misfit;
use crate::ledger::{Hold, NodeState, Stage};
use crate::model::{Amounts, Inventory, NodeName, PodRef, Reason, Taint, amounts_of};
use crate::objects::{Constraints, Hurdle};
use crate::placement::victims::Search;
use crate::placement::{self, Host};
use crate::text::{counted, some_of};

pub struct Step {
    pub words: String,
    deed: Deed,
}

enum Deed {
    Mend(NodeName),
    End(Vec<PodRef>),
    Raise(String, Amounts),
}

impl Step {
    pub fn suppose(&self, court: &Court) {
        match &self.deed {
            Deed::Mend(node) => court.inquiry.suppose_mended(node),
            Deed::End(pods) => pods.iter().for_each(|pod| court.inquiry.suppose_ended(&pod.uid)),
            Deed::Raise(namespace, more) => court.inquiry.suppose_quotas_raised(namespace, *more),
        }
    }
}

pub fn quota_raise(namespace: &str, more: Amounts) -> Step {
    let [memory, cores] = more;
    let memory = (memory > 0).then(|| format!("{memory} MiB of card memory"));
    let cores = (cores > 0).then(|| counted(cores as usize, "core"));
    let parts: Vec<String> = memory.into_iter().chain(cores).collect();
    Step {
        words: format!("raise the quota of namespace {namespace} by {}", parts.join(" and ")),
        deed: Deed::Raise(namespace.into(), more),
    }
}

pub fn repairs(misfit: &Misfit) -> impl Iterator<Item = Step> {
    misfit.refused.iter().filter_map(|(node, obstacle)| {
        let words = misfit.court.inquiry.read(node, |state| match obstacle {
            Obstacle::Scheduler(hurdle) => readmission(misfit, node, state, hurdle),
            Obstacle::Own(refusal) => repair(misfit, node, state, &refusal.reason),
        })??;
        Some(Step { words, deed: Deed::Mend((*node).into()) })
    })
}

fn readmission(
    Misfit { pod, goal, .. }: &Misfit,
    name: &str,
    state: &NodeState,
    hurdle: &Hurdle,
) -> Option<String> {
    let node = state.node.as_ref()?;
    let (passing, lasting): (Vec<Taint>, Vec<Taint>) =
        node.taints.iter().cloned().partition(Taint::is_passing);
    let words = match hurdle {
        Hurdle::Cordoned if passing.len() == 1 => format!("uncordon {name}"),
        Hurdle::Cordoned | Hurdle::Taint(_) => format!("return {name} to service"),
        _ => return None,
    };
    let other_hurdle = Constraints::of(&pod.spec)
        .hurdle(name, &node.labels, &lasting)
        .or(shortage(goal.request.host, host_left(state, |_| false)));
    (other_hurdle.is_none() && placement::place(state.host(), goal).is_ok()).then_some(words)
}

fn repair(misfit: &Misfit, node: &str, state: &NodeState, reason: &Reason) -> Option<String> {
    let words = match reason {
        Reason::NodeFault(_) | Reason::RdmaFault(_) | Reason::CardFault(_) => {
            let faults = state.faults.iter().flat_map(|report| &report.faults);
            let codes: BTreeSet<_> = faults.map(|fault| &fault.code).collect();
            format!("repair fault {} on {node}", some_of(codes, 3))
        }
        Reason::OutOfService(outage) => {
            format!("return the cards on {node} that are {outage} to service")
        }
        Reason::Closed(_) => format!("reopen {node}, as `toposched doctor` says"),
        _ => return None,
    };
    let mut inventory = state.inventory().cloned();
    inventory.iter_mut().for_each(Inventory::mend);
    let mended = Host { inventory: inventory.as_ref(), closure: None, faults: &[], ..state.host() };
    placement::place(mended, misfit.goal).is_ok().then_some(words)
}

/// The nodes with the fewest pods of the lowest priority in the way come first.
pub fn endings(misfit: &Misfit) -> impl Iterator<Item = Step> {
    let crowded = misfit.refused.iter().filter(|(_, obstacle)| obstacle.eviction_could_help());
    let search = |&(node, _)| {
        Some((misfit.court.inquiry.read(node, |state| in_the_way(misfit, state))??, node))
    };
    let mut found: Vec<_> = crowded.filter_map(search).collect();
    found.sort();
    found.into_iter().map(|((_, pods), node)| {
        let words = match pods.len() {
            0 => format!("wait for the pods on {node} that are being deleted"),
            count => format!(
                "let {} end on {node}: {}",
                counted(count, "pod"),
                some_of(pods.iter().map(ToString::to_string), 4)
            ),
        };
        Step { words, deed: Deed::End(pods) }
    })
}

fn in_the_way(
    Misfit { pod, goal, .. }: &Misfit,
    state: &NodeState,
) -> Option<(impl Ord + use<>, Vec<PodRef>)> {
    let is_peer = |hold: &Hold| {
        goal.party.as_ref().is_some_and(|party| party.gang.ranks.contains_key(&hold.pod.uid))
    };
    let mut running: Vec<(i32, &Hold)> = state
        .holds
        .iter()
        .filter_map(|hold| match hold.stage {
            Stage::Bound { standing, .. } if !standing.leaving && !is_peer(hold) => {
                Some((standing.priority, hold))
            }
            _ => None,
        })
        .collect();
    // The search spares the last ones first, and should keep the few large pods and not many small ones.
    running.sort_by_key(|&(priority, hold)| {
        (
            priority,
            Reverse((amounts_of(&hold.grants), hold.grants.len(), hold.host.cpu_milli)),
            &hold.pod,
        )
    });
    let own = pod.reference().uid;
    let frees = |set: &[usize]| {
        let goes = |uid: &_| *uid == own || set.iter().any(|&at| running[at].1.pod.uid == *uid);
        shortage(goal.request.host, host_left(state, goes)).is_none()
            && state.place_without(&own, goal, goes).is_ok()
    };
    let priorities: Vec<i32> = running.iter().map(|&(priority, _)| priority).collect();
    let search = Search { priorities: &priorities, frees: &frees, permitted: &|_| true };
    let victims = search.quick()?;
    Some((search.cost(&victims), victims.iter().map(|&at| running[at].1.pod.clone()).collect()))
}
