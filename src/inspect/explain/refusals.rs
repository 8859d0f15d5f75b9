//! Groups the nodes that refuse a pod by reason, and finds the numbers behind each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::simulator::{Obstacle, Simulator, host_left};
use crate::inspect::node::{cards_of, trouble};
use crate::k8s::objects::Pod;
use crate::ledger::NodeInfo;
use crate::model::{CardSet, HostShare, Hurdle, NodeName, PodRef, Reason};
use crate::placement::{self, CycleState, Measure, Shortfall, availability};
use crate::text::{counted, line, some_of};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    reason: &'static str,
    by: Judge,
    /// For our own, the words of the pod's Event.
    pub message: String,
    pub detail: Option<String>,
    eviction_could_help: bool,
    pub nodes: Vec<NodeName>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Judge {
    Toposched,
    Scheduler,
}

impl Group {
    pub(super) fn new(obstacle: &Obstacle, nodes: &[&str], detail: Option<String>) -> Self {
        let (reason, by, message) = match obstacle {
            Obstacle::Own(refusal) => {
                ((&refusal.reason).into(), Judge::Toposched, refusal.reason.to_string())
            }
            Obstacle::Scheduler(hurdle) => (hurdle.into(), Judge::Scheduler, hurdle.to_string()),
        };
        let nodes = nodes.iter().map(|&node| node.into()).collect();
        Self {
            reason,
            by,
            message,
            detail: detail.as_deref().map(line),
            eviction_could_help: obstacle.eviction_could_help(),
            nodes,
        }
    }
}

/// Nodes that come nearer to taking the pod say more about it.
fn remoteness((obstacle, nodes): &(&Obstacle, Vec<&str>)) -> impl Ord + use<> {
    let nearness = match obstacle.reason() {
        Some(Reason::GangDoesNotFit { .. }) => 0,
        Some(Reason::NoSuchCards(_)) => 3,
        _ => 2 - u8::from(obstacle.eviction_could_help()),
    };
    (nearness, Reverse(nodes.len()), matches!(obstacle.reason(), Some(Reason::CardFault(_))))
}

/// The most telling first. Without a cycle there are no numbers of ours.
pub fn group(
    simulator: &Simulator,
    pod: &Pod,
    host: HostShare,
    cycle: Option<&CycleState>,
    refused: &[(&str, Obstacle)],
) -> Vec<Group> {
    let mut by_text = BTreeMap::<String, (&Obstacle, Vec<&str>)>::new();
    for (node, obstacle) in refused {
        let text = match obstacle {
            Obstacle::Own(refusal) => refusal.to_string(),
            Obstacle::Scheduler(hurdle) => hurdle.to_string(),
        };
        by_text.entry(text).or_insert((obstacle, Vec::new())).1.push(node);
    }
    let describe = |(obstacle, nodes): (&Obstacle, Vec<&str>)| {
        let detail = match obstacle {
            Obstacle::Own(refusal) => {
                cycle.and_then(|cycle| card_detail(simulator, pod, cycle, &refusal.reason, &nodes))
            }
            Obstacle::Scheduler(hurdle) => {
                host_detail(simulator, &pod.reference(), host, hurdle, &nodes)
            }
        };
        Group::new(obstacle, &nodes, detail)
    };
    let mut groups: Vec<_> = by_text.into_values().collect();
    groups.sort_by_key(remoteness);
    groups.into_iter().map(describe).collect()
}

fn host_detail(
    simulator: &Simulator,
    pod: &PodRef,
    needed: HostShare,
    hurdle: &Hurdle,
    nodes: &[&str],
) -> Option<String> {
    let (amount, unit): (fn(HostShare) -> u64, _) = match hurdle {
        Hurdle::Cpu => (|host| host.cpu_milli, "millicores"),
        Hurdle::HostMemory => (|host| host.memory_bytes >> 20, "MiB of the node's memory"),
        _ => return None,
    };
    let left = |info| amount(host_left(info, |uid| *uid == pod.uid));
    let free = nodes.iter().filter_map(|&node| Some((Reverse(left(simulator.node(node)?)), node)));
    let (Reverse(most), node) = free.min()?;
    Some(format!("needs {} {unit}; the most free is {most}, on {node}", amount(needed)))
}

fn card_detail<'s>(
    simulator: &'s Simulator,
    pod: &Pod,
    cycle: &CycleState,
    reason: &Reason,
    nodes: &[&str],
) -> Option<String> {
    let infos = nodes.iter().filter_map(|node| simulator.node(node));
    let first = infos.clone().next()?;
    let on_first = |detail: Option<String>| Some(format!("{}: {}", first.name, detail?));
    match reason {
        Reason::Closed(_) => on_first(first.trouble().and(trouble(first))),
        Reason::NodeFault(code) | Reason::RdmaFault(code) => on_first(fault(first, code)),
        Reason::CardFault(code) => {
            let cards = card_names(
                first,
                availability::condition(first.to_ref(), &cycle.policies).isolated,
            );
            Some(format!("{}{cards}: {}", first.name, fault(first, code)?))
        }
        Reason::SizeNotAllowed(_) => {
            let sizes = placement::allowed_sizes(first.to_ref(), cycle);
            on_first(Some(format!("it allows {}", some_of(sizes.iter().map(usize::to_string), 32))))
        }
        Reason::GangDoesNotFit { .. } => simulator
            .gang_room(pod, cycle)
            .map(|(room, size)| format!("there is room for {room} of its {size} pods")),
        Reason::NotSelected => {
            let models: BTreeSet<_> = infos.flat_map(cards_of).map(|card| &card.model).collect();
            Some(format!("the cards there are {}", some_of(models, 5)))
        }
        _ => {
            let measure = |info: &'s NodeInfo| {
                Some((info, placement::shortfall(info.to_ref(), cycle, reason)?))
            };
            let (info, shortfall) =
                infos.filter_map(measure).min_by_key(|(_, shortfall)| shortfall.gap())?;
            Some(in_words(&shortfall, &info.name, info))
        }
    }
}

fn fault(info: &NodeInfo, code: &str) -> Option<String> {
    info.faults.iter().find_map(|report| {
        let fault = report.faults.iter().find(|fault| *fault.code == *code)?;
        let words = fault.description.as_ref().map(|words| format!(" ({words})"));
        Some(format!("{} reports {code}{}", report.source, words.unwrap_or_default()))
    })
}

fn in_words(
    &Shortfall { measure, count, needed, best, cards }: &Shortfall,
    node: &str,
    info: &NodeInfo,
) -> String {
    let place = format!("on {node}{}", card_names(info, cards));
    let unit = match measure {
        Measure::Cards => {
            let found = match best {
                0 => "none has room".into(),
                _ if best >= needed => format!("{best} have room, {place}"),
                _ => format!("the most with room is {best}, {place}"),
            };
            return format!("needs {}; {found}", counted(count, "card"));
        }
        Measure::Size | Measure::FreeMemory => "MiB",
        Measure::FreeCores => "cores",
        Measure::FreeSlots if needed == 1 => "slot",
        Measure::FreeSlots => "slots",
    };
    let most = match (measure, count) {
        (Measure::Size, _) => "the largest has".into(),
        (_, 1) => "the most free is".into(),
        _ => format!("the most that {count} cards each have free is"),
    };
    let on = if count == 1 { "one card".into() } else { format!("each of {count} cards") };
    format!("needs {needed} {unit} on {on}; {most} {best}, {place}")
}

/// Such as ` cards 1,3`, to follow a node's name. Nothing for cards that have no numbers.
pub fn card_names(info: &NodeInfo, set: CardSet) -> String {
    let cards = set
        .iter()
        .filter_map(|position| cards_of(info).get(position))
        .filter(|card| card.pool.is_none());
    let indices: Vec<String> = cards.map(|card| card.index.to_string()).collect();
    match indices.len() {
        0 => String::new(),
        1 => format!(" card {}", indices.join(",")),
        _ => format!(" cards {}", indices.join(",")),
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    /// The cluster tests compare every reason that the page lists with the server's or the scheduler's.
    #[test]
    fn every_reason_is_documented() {
        let page = include_str!("../../../docs/explain.md");
        for reason in [Reason::VARIANTS, Hurdle::VARIANTS].concat() {
            assert!(page.contains(&format!("`{reason}`")), "{reason}");
        }
    }
}
