//! Groups the nodes that refuse a pod by reason, and finds the numbers behind each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::hearing::{Court, Obstacle, host_left};
use crate::inspect::node::{cards_of, trouble};
use crate::ledger::NodeState;
use crate::model::{CardSet, HostShare, NodeName, PodRef, Reason};
use crate::objects::{Hurdle, Pod};
use crate::placement::{self, Goal, Measure, Shortfall, census};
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

/// The most telling first. Without a goal there are no numbers of ours.
pub fn group(
    court: &Court,
    pod: &Pod,
    host: HostShare,
    goal: Option<&Goal>,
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
                goal.and_then(|goal| card_detail(court, pod, goal, &refusal.reason, &nodes))
            }
            Obstacle::Scheduler(hurdle) => {
                host_detail(court, &pod.reference(), host, hurdle, &nodes)
            }
        };
        Group::new(obstacle, &nodes, detail)
    };
    let mut groups: Vec<_> = by_text.into_values().collect();
    groups.sort_by_key(remoteness);
    groups.into_iter().map(describe).collect()
}

fn host_detail(
    court: &Court,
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
    let free = nodes.iter().filter_map(|&node| {
        Some((
            Reverse(
                court
                    .inquiry
                    .read(node, |state| amount(host_left(state, |uid| *uid == pod.uid)))?,
            ),
            node,
        ))
    });
    let (Reverse(most), node) = free.min()?;
    Some(format!("needs {} {unit}; the most free is {most}, on {node}", amount(needed)))
}

fn card_detail(
    court: &Court,
    pod: &Pod,
    goal: &Goal,
    reason: &Reason,
    nodes: &[&str],
) -> Option<String> {
    let first = *nodes.first()?;
    let on_first = |describe: &dyn Fn(&NodeState) -> Option<String>| {
        Some(format!("{first}: {}", court.inquiry.read(first, describe)??))
    };
    let numbers = || {
        let measure = |&node| {
            Some((
                node,
                court
                    .inquiry
                    .read(node, |state| placement::shortfall(state.host(), goal, reason))??,
            ))
        };
        let (node, shortfall) =
            nodes.iter().filter_map(measure).min_by_key(|(_, shortfall)| shortfall.gap())?;
        court.inquiry.read(node, |state| in_words(&shortfall, node, state))
    };
    match reason {
        Reason::Closed(_) => on_first(&|state| state.trouble().and(trouble(state))),
        Reason::NodeFault(code) | Reason::RdmaFault(code) => on_first(&|state| fault(state, code)),
        Reason::CardFault(code) => court.inquiry.read(first, |state| {
            let cards = card_names(state, census::condition(state.host(), goal.policies).isolated);
            Some(format!("{first}{cards}: {}", fault(state, code)?))
        })?,
        Reason::SizeNotAllowed(_) => on_first(&|state| {
            Some(format!(
                "it allows {}",
                some_of(
                    placement::allowed_sizes(state.host(), goal).iter().map(usize::to_string),
                    32
                )
            ))
        }),
        Reason::GangDoesNotFit { .. } => court
            .gang_room(pod, goal)
            .map(|(room, size)| format!("there is room for {room} of its {size} pods")),
        Reason::NotSelected => {
            let models = |&node| {
                court.inquiry.read(node, |state| {
                    cards_of(state).iter().map(|card| card.model.clone()).collect::<Vec<_>>()
                })
            };
            let models: BTreeSet<_> = nodes.iter().filter_map(models).flatten().collect();
            Some(format!("the cards there are {}", some_of(models, 5)))
        }
        _ => numbers(),
    }
}

fn fault(state: &NodeState, code: &str) -> Option<String> {
    state.faults.iter().find_map(|report| {
        let fault = report.faults.iter().find(|fault| *fault.code == *code)?;
        let words = fault.description.as_ref().map(|words| format!(" ({words})"));
        Some(format!("{} reports {code}{}", report.source, words.unwrap_or_default()))
    })
}

fn in_words(
    &Shortfall { measure, count, needed, best, cards }: &Shortfall,
    node: &str,
    state: &NodeState,
) -> String {
    let place = format!("on {node}{}", card_names(state, cards));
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
pub fn card_names(state: &NodeState, set: CardSet) -> String {
    let cards = set
        .iter()
        .filter_map(|position| cards_of(state).get(position))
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
