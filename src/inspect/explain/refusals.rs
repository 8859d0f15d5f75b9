//! Groups the nodes that refuse a pod by reason, and finds the numbers behind each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::simulator::{Obstacle, Simulator, host_left};
use crate::inspect::node::{cards_of, trouble};
use crate::k8s::objects::Pod;
use crate::ledger::{Hold, NodeInfo};
use crate::model::{CardSet, HostShare, Hurdle, NodeName, PodRef, Reason, Usage};
use crate::placement::{self, CycleState, Measure, NodeInfoRef, Shortfall, availability};
use crate::text::{counted, did_you_mean, line, numbered_cards, quoted, some_of};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    reason: &'static str,
    by: Judge,
    /// For our own, the words of the pod's Event.
    message: String,
    /// The same, with the number of nodes as its subject.
    pub sentence: String,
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
        let (reason, by) = match obstacle {
            Obstacle::Own(refusal) => ((&refusal.reason).into(), Judge::Toposched),
            Obstacle::Scheduler(hurdle) => (hurdle.into(), Judge::Scheduler),
        };
        let nodes: Vec<NodeName> = nodes.iter().map(|&node| node.into()).collect();
        Self {
            reason,
            by,
            message: obstacle.sentence().after_count(),
            sentence: obstacle.sentence().about(nodes.len()),
            detail: detail.as_deref().map(line),
            eviction_could_help: obstacle.eviction_could_help(),
            nodes,
        }
    }
}

/// The nodes that could serve the pod say most about why it waits. `capable` counts those.
fn remoteness(obstacle: &Obstacle, nodes: usize, capable: usize) -> impl Ord + use<> {
    let nearness = match (obstacle, obstacle.reason()) {
        (_, Some(Reason::NoSuchCards(_))) => 6,
        (Obstacle::Scheduler(hurdle), _) if hurdle.is_pods_choice() => 5,
        (_, Some(Reason::GangDoesNotFit { .. })) => 0,
        _ if capable > 0 => 2 - u8::from(obstacle.eviction_could_help()),
        (Obstacle::Own(_), _) => 3,
        (Obstacle::Scheduler(_), _) => 4,
    };
    let is_fault = matches!(obstacle.reason(), Some(Reason::CardFault(_)));
    let missing_cards = match obstacle.reason() {
        Some(&Reason::TooFewCards { needed, present }) => needed.saturating_sub(present),
        _ => 0,
    };
    (nearness, Reverse(capable), missing_cards, Reverse(nodes), is_fault)
}

/// Whether the node's cards would do for the pod if they were all free and healthy.
fn is_capable(info: &NodeInfo, cycle: &CycleState) -> bool {
    let usage = Usage::tally(info.inventory(), []);
    let empty = NodeInfoRef { usage: &usage, closed: None, faults: &[], ..info.to_ref() };
    !placement::place(empty, cycle).is_err_and(|refusal| refusal.reason.is_wrong_hardware())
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
            Obstacle::Scheduler(hurdle) => hurdle.sentence().to_string(),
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
    groups.sort_by_cached_key(|(obstacle, nodes)| {
        let infos = nodes.iter().filter_map(|node| simulator.node(node));
        let capable = infos.filter(|info| cycle.is_none_or(|cycle| is_capable(info, cycle)));
        remoteness(obstacle, nodes.len(), capable.count())
    });
    groups.into_iter().map(describe).collect()
}

/// A note on a required level that no node has, if the nodes' other refusals hide that.
pub fn missing_level(
    simulator: &Simulator,
    pod: &Pod,
    cycle: &CycleState,
    groups: &[Group],
) -> Option<String> {
    let ledger = &simulator.statement.ledger;
    let bounds = ledger.bounds(&pod.reference().uid, cycle);
    let mut levels = ledger.nodes().map(|info| {
        match bounds.admit(&info.name, info.to_ref().address).err()?.reason {
            Reason::NoSuchLevel(level) => Some(level),
            _ => None,
        }
    });
    let level = levels.next()??;
    let is_hidden = groups.iter().all(|group| group.reason != "NoSuchLevel");
    (is_hidden && levels.all(|it| it.is_some())).then(|| {
        format!(
            "The pod also requires the level {}, which no node has. Define it in the ConfigMap toposched-topology.",
            quoted(&level)
        )
    })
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
        Hurdle::HostMemory => (|host| host.memory_bytes >> 20, "MiB"),
        _ => return None,
    };
    let left = |info| amount(host_left(info, |uid| *uid == pod.uid));
    let free = nodes.iter().filter_map(|&node| Some((Reverse(left(simulator.node(node)?)), node)));
    let (Reverse(most), node) = free.min()?;
    Some(format!(
        "the pod needs {} {unit}, and {node} comes closest with {most} free",
        amount(needed)
    ))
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
            let cards = cards.map(|cards| format!(", {cards}")).unwrap_or_default();
            Some(format!("{}{cards}: {}", first.name, fault(first, code)?))
        }
        Reason::SizeNotAllowed(_) => {
            let sizes = placement::allowed_sizes(first.to_ref(), cycle);
            on_first(Some(format!(
                "a pod may have these numbers of cards: {}",
                some_of(sizes.iter().map(usize::to_string), 32)
            )))
        }
        Reason::GangDoesNotFit { .. } => simulator
            .gang_room(pod, cycle)
            .map(|(room, size)| format!("there is room for {room} of its {size} pods")),
        Reason::NoSuchLevel(level) => {
            let addresses = simulator.statement.ledger.nodes().map(|it| it.to_ref().address);
            let levels: BTreeSet<&str> = addresses.flatten().map(|it| &*it.level).collect();
            (!levels.contains(&**level)).then(|| {
                let hint = did_you_mean(level, levels);
                format!(
                    "no node has that level, so define it in the ConfigMap toposched-topology{hint}"
                )
            })
        }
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
    let names = card_names(info, cards).map(|it| format!(" ({it})")).unwrap_or_default();
    let unit = match measure {
        Measure::Cards => {
            let found = match best {
                0 => "no card there has room for it".into(),
                _ if best >= needed => format!(
                    "{node} has {best} with room for it{names}, but no set of them meets the pod's other needs"
                ),
                _ => format!(
                    "{node} comes closest with {}{names}",
                    counted(best as usize, "usable card")
                ),
            };
            return format!("the pod needs {}, and {found}", counted(count, "card"));
        }
        Measure::Size | Measure::FreeMemory => "MiB",
        Measure::FreeCores => "cores",
        Measure::FreeSlots if needed == 1 => "slot",
        Measure::FreeSlots => "slots",
    };
    let free = if measure == Measure::Size { "in total" } else { "free" };
    let on = if count == 1 { "one card".into() } else { format!("each of {count} cards") };
    format!(
        "the pod needs {needed} {unit} on {on}, and {node} comes closest with {best} {free}{names}"
    )
}

/// Such as `cards 1,3`, or `2 cards` where the device plugin picks them.
pub fn held_cards(info: &NodeInfo, hold: &Hold) -> Option<String> {
    let named = card_names(info, info.inventory()?.granted(&hold.grants));
    named.or_else(|| hold.has_cards().then(|| counted(hold.grants.len(), "card")))
}

/// Such as `cards 1,3`. `None` for cards that have no numbers.
fn card_names(info: &NodeInfo, set: CardSet) -> Option<String> {
    let cards = set.iter().filter_map(|position| cards_of(info).get(position));
    let mut indices = cards.filter(|card| card.pool.is_none()).map(|card| card.index).peekable();
    indices.peek().is_some().then(|| numbered_cards(indices))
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
