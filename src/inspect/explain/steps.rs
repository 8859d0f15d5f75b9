//! What an operator could do so that a refused pod fits.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::remedies::Misfit;
use super::simulator::{Obstacle, Simulator, host_left, shortage};
use crate::ledger::{Departure, Hold, NodeInfo};
use crate::model::{Amounts, Hurdle, Inventory, NodeName, PodRef, Reason, Taint, Uid};
use crate::placement::victims::{Cost, Search};
use crate::placement::{self, NodeInfoRef};
use crate::text::{counted, some_of};

pub struct Step {
    pub words: String,
    change: Change,
}

enum Change {
    Repair(NodeName),
    End(NodeName, Vec<PodRef>),
    Raise(String, Amounts),
}

impl Step {
    pub fn awaited_pods(&self) -> &[PodRef] {
        match &self.change {
            Change::End(_, pods) => pods,
            _ => &[],
        }
    }

    pub fn simulate(&self, simulator: &mut Simulator) {
        let cluster = simulator.statement.simulate();
        match &self.change {
            Change::Repair(node) => cluster.ledger.repair(node),
            Change::End(_, pods) => {
                pods.iter().for_each(|pod| cluster.ledger.remove_pod(&pod.uid, Departure::Ended))
            }
            Change::Raise(namespace, more) => cluster.ledger.raise_quotas(namespace, *more),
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
        change: Change::Raise(namespace.into(), more),
    }
}

pub fn repairs(misfit: &Misfit) -> impl Iterator<Item = Step> {
    misfit.refused.iter().filter_map(|(node, obstacle)| {
        let info = misfit.simulator.node(node)?;
        let words = match obstacle {
            Obstacle::Scheduler(hurdle) => readmission(misfit, node, info, hurdle),
            Obstacle::Own(refusal) => repair(misfit, node, info, &refusal.reason),
        }?;
        Some(Step { words, change: Change::Repair((*node).into()) })
    })
}

fn readmission(
    Misfit { pod, cycle, .. }: &Misfit,
    name: &str,
    info: &NodeInfo,
    hurdle: &Hurdle,
) -> Option<String> {
    let node = info.node.as_ref()?;
    let (passing, lasting): (Vec<Taint>, Vec<Taint>) =
        node.taints.iter().cloned().partition(Taint::is_passing);
    let words = match hurdle {
        Hurdle::Cordoned if passing.len() == 1 => format!("uncordon {name}"),
        Hurdle::Cordoned | Hurdle::Taint(_) => format!("return {name} to service"),
        _ => return None,
    };
    let other_hurdle = pod
        .spec
        .node_constraints()
        .hurdle(name, &node.labels, &lasting)
        .or(shortage(cycle.request.host, host_left(info, |_| false)));
    (other_hurdle.is_none() && placement::place(info.to_ref(), cycle).is_ok()).then_some(words)
}

fn repair(misfit: &Misfit, node: &str, info: &NodeInfo, reason: &Reason) -> Option<String> {
    let words = match reason {
        Reason::NodeFault(_) | Reason::RdmaFault(_) | Reason::CardFault(_) => {
            let faults = info.faults.iter().flat_map(|report| &report.faults);
            let codes: BTreeSet<_> = faults.map(|fault| &fault.code).collect();
            format!("repair fault {} on {node}", some_of(codes, 3))
        }
        Reason::OutOfService(outage) => {
            format!("return the cards on {node} that are {outage} to service")
        }
        Reason::Closed(_) => format!("reopen {node}, as `toposched doctor` says"),
        _ => return None,
    };
    let mut inventory = info.inventory().cloned();
    inventory.iter_mut().for_each(Inventory::repair);
    let repaired =
        NodeInfoRef { inventory: inventory.as_ref(), closed: None, faults: &[], ..info.to_ref() };
    placement::place(repaired, misfit.cycle).is_ok().then_some(words)
}

/// The nodes with the fewest pods of the lowest priority in the way come first.
pub fn endings(misfit: &Misfit) -> impl Iterator<Item = Step> {
    let crowded = misfit.refused.iter().filter(|(_, obstacle)| obstacle.eviction_could_help());
    let search = |&(node, _)| Some((in_the_way(misfit, misfit.simulator.node(node)?)?, node));
    let mut found: Vec<_> = crowded.filter_map(search).collect();
    found.sort();
    found.into_iter().map(|((_, pods), node)| {
        let words = match pods.len() {
            0 => format!("wait for the pods on {node} that are being deleted"),
            _ => wait_for(&pods, node),
        };
        Step { words, change: Change::End(node.into(), pods) }
    })
}

fn wait_for(pods: &[PodRef], nodes: &str) -> String {
    let names = some_of(pods.iter().map(ToString::to_string), 4);
    format!("wait for {} to end on {nodes}: {names}", counted(pods.len(), "pod"))
}

/// One sentence for all the `steps`, in which the waits on several nodes are said once.
pub fn describe(steps: &[Step]) -> Option<String> {
    let (mut nodes, mut pods, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for step in steps {
        match &step.change {
            Change::End(node, awaited) if !awaited.is_empty() => {
                nodes.push(node);
                pods.extend(awaited.iter().cloned());
            }
            _ => others.push(step.words.clone()),
        }
    }
    let wait = (!pods.is_empty()).then(|| wait_for(&pods, &some_of(nodes, 4)));
    wait.into_iter().chain(others).reduce(|first, next| format!("{first}, and {next}"))
}

/// Any pod but a member of the same gang may end, whatever its priority and whether or not it has cards.
fn in_the_way(Misfit { pod, cycle, .. }: &Misfit, info: &NodeInfo) -> Option<(Cost, Vec<PodRef>)> {
    let own = pod.reference().uid;
    let is_peer = |hold: &Hold| {
        cycle.member.as_ref().is_some_and(|it| it.gang.ranks.contains_key(&hold.pod.uid))
    };
    let mut holds: Vec<&Hold> =
        info.holds.iter().filter(|it| it.is_running() && !is_peer(it)).collect();
    let price = |hold: &Hold| Cost::of_pod(hold.priority, info.size_of(hold) as u64);
    holds.sort_by_key(|hold| {
        (price(hold).order_of_taking(), Reverse(hold.host.cpu_milli), &hold.pod)
    });
    let frees = |set: &[usize]| {
        let goes = |uid: &Uid| set.iter().any(|&at| holds[at].pod.uid == *uid);
        shortage(cycle.request.host, host_left(info, |uid| *uid == own || goes(uid))).is_none()
            && info.place_without(&own, cycle, |hold| goes(&hold.pod.uid)).is_ok()
    };
    let cost = |set: &[usize]| Some(set.iter().map(|&at| price(holds[at])).sum());
    let priorities: Vec<i32> = holds.iter().map(|hold| hold.priority).collect();
    let set = Search { priorities: &priorities, frees: &frees, cost: &cost }.quick()?;
    Some((cost(&set)?, set.iter().map(|&at| holds[at].pod.clone()).collect()))
}
