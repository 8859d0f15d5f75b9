//! `toposched status`.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Serialize;

use super::flags::name;
use super::output::{Output, paragraphs, section, table};
use super::source::Source;
use crate::inspect::{self, CardView, FaultView, ModelTotal, NodeView};
use crate::sim::Sandbox;
use crate::text::{line, unknown};

#[derive(clap::Args)]
pub struct Args {
    /// Only this node, with its links.
    node: Option<String>,
    /// Name only the pods of this namespace. All pods count.
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Status {
    models: Vec<ModelTotal>,
    nodes: Vec<NodeView>,
    /// The optional kinds that cannot be listed, each with its error.
    #[serde(rename = "failingKinds", skip_serializing_if = "BTreeMap::is_empty")]
    failing_kinds: BTreeMap<&'static str, String>,
}

pub async fn run(Args { node, namespace, output, source }: Args) -> anyhow::Result<()> {
    let app = Sandbox::still(source.read().await?.snapshot).await?;
    let (engine, only) =
        (&app.engine, node.as_deref().map(|node| node.trim_start_matches("node/")));
    let mut nodes = match only {
        None => inspect::nodes(engine),
        Some(name) => {
            let missing = || {
                unknown(
                    "node",
                    name,
                    engine.view().ledger.node_names().iter().map(|known| known.as_str()),
                )
            };
            vec![inspect::node(engine, name).with_context(missing)?]
        }
    };
    if let Some(namespace) = &namespace {
        nodes.iter_mut().for_each(|node| node.name_only(namespace));
    }
    let status = Status {
        models: inspect::models(engine, |name| only.is_none_or(|only| only == name)),
        nodes,
        failing_kinds: app.store.status().failing_kinds,
    };
    output.print(&status, || describe(&status))
}

fn describe(Status { models, nodes, failing_kinds }: &Status) -> String {
    let cards = nodes
        .iter()
        .flat_map(|node| node.cards.chunk_by(read_alike).map(|cards| card_row(node, cards)));
    let cards =
        table(["NODE", "CARD", "MODEL", "MEMORY MIB", "CORES", "SLOTS", "HEALTH", "PODS"], cards);
    let has_cards = !models.is_empty();
    paragraphs([
        Some(if has_cards {
            cards
        } else {
            "No cards are registered; `toposched doctor` may say why.".into()
        }),
        section("Links:", nodes.iter().flat_map(links)),
        section("Faults and closures:", nodes.iter().flat_map(troubles)),
        section(
            "Kinds that cannot be listed:",
            failing_kinds.iter().map(|(kind, why)| format!("{kind}: {why}")),
        ),
        has_cards.then(|| totals(models)),
    ])
}

/// A run of idle cards takes one row.
fn read_alike(a: &CardView, b: &CardView) -> bool {
    (a.used.slots, b.used.slots) == (0, 0)
        && a.index.checked_add(1) == Some(b.index)
        && (&a.model, a.capacity, a.health, &a.outage)
            == (&b.model, b.capacity, b.health, &b.outage)
}

fn card_row(node: &NodeView, cards: &[CardView]) -> [String; 8] {
    let card = &cards[0];
    let number = match (cards, &card.pool) {
        (_, Some(_)) => format!("any {}", cards.len()),
        ([_, .., last], None) => format!("{}-{}", card.index, last.index),
        _ => card.index.to_string(),
    };
    let pods = card.pods.iter().map(|pod| {
        let amounts = [(pod.share.memory, "MiB"), (pod.share.cores, "cores")]
            .into_iter()
            .filter(|&(amount, _)| amount > 0);
        let amounts = amounts
            .filter(|_| card.used.slots > 1)
            .map(|(amount, unit)| format!("{amount} {unit}"));
        let notes: Vec<String> =
            amounts.chain((pod.stage != "bound").then(|| pod.stage.into())).collect();
        let notes =
            if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
        line(&format!("{}/{}{notes}", pod.namespace, pod.name))
    });
    let (used, capacity) = (card.used, card.capacity);
    [
        line(&node.name),
        number,
        line(&card.model),
        part(used.memory.into(), capacity.memory.into()),
        part(used.cores.into(), capacity.cores.into()),
        part(used.slots.into(), capacity.slots.into()),
        card.outage.clone().unwrap_or_else(|| card.health.to_string()),
        pods.collect::<Vec<_>>().join("\n"),
    ]
}

fn part(used: u64, of: u64) -> String {
    if used == 0 && of == 0 { "-".into() } else { format!("{used}/{of}") }
}

/// The direct ones, by speed.
fn links(node: &NodeView) -> Vec<String> {
    let mut links: Vec<_> = node.links.iter().flatten().filter(|link| link.lanes > 0).collect();
    links.sort_by_key(|link| (std::cmp::Reverse(link.lanes), link.a, link.b));
    let all_pairs = node.links.as_ref().map_or(0, Vec::len);
    let describe = |alike: &[&inspect::LinkView]| {
        let pairs: Vec<String> =
            alike.iter().map(|link| format!("{}-{}", link.a, link.b)).collect();
        format!(
            "{}: {}",
            alike[0].path,
            if pairs.len() == all_pairs { "every pair".into() } else { pairs.join(" ") }
        )
    };
    links.chunk_by(|a, b| a.lanes == b.lanes).map(describe).collect()
}

fn troubles(node: &NodeView) -> Vec<String> {
    let faults = node.faults.iter().flat_map(|report| {
        report.faults.iter().map(|fault| format!("{}, from {}", fault_text(fault), report.source))
    });
    let closed =
        node.trouble.clone().filter(|_| node.closed != Some("NotManaged") || node.links.is_some());
    let cordon = (node.cordoned && !node.cards.is_empty()).then(|| "cordoned".into());
    closed
        .into_iter()
        .chain(cordon)
        .chain(faults)
        .map(|text| line(&format!("{}: {text}", node.name)))
        .collect()
}

fn fault_text(FaultView { fault, place }: &FaultView) -> String {
    let words = fault.description.as_ref().map(|words| format!(" ({words})")).unwrap_or_default();
    match (fault.is_maintenance(), fault.spares_running) {
        (true, true) => format!("Maintenance{words} on {place}"),
        (true, false) => format!("Maintenance{words} on {place}, with a drain"),
        (false, _) => format!("{:?} fault {}{words} on {place}", fault.level, fault.code),
    }
}

pub fn totals(models: &[ModelTotal]) -> String {
    let rows = models.iter().map(|total| {
        let room: Vec<String> = total.room.values().map(usize::to_string).collect();
        [
            line(&total.model),
            total.nodes.to_string(),
            total.cards.to_string(),
            total.idle.to_string(),
            total.unavailable.to_string(),
            part(total.used.memory, total.capacity.memory),
            part(total.used.cores, total.capacity.cores),
            room.join(" / "),
        ]
    });
    table(
        [
            "MODEL",
            "NODES",
            "CARDS",
            "IDLE",
            "UNAVAILABLE",
            "MEMORY MIB",
            "CORES",
            "ROOM FOR 1 / 2 / 4 / 8",
        ],
        rows,
    )
}
