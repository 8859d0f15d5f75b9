//! `toposched status`.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Serialize;

use super::flags::name;
use super::output::{Output, paragraphs, section, table};
use super::source::Source;
use crate::inspect::{self, CardView, ModelTotal, NamespaceUsage, NodeView};
use crate::sim::Sandbox;
use crate::text::{line, unknown};

#[derive(clap::Args)]
pub struct Args {
    /// Only this node, with its links.
    node: Option<String>,
    /// List only this namespace's pods. The totals still include all pods.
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
    /// Empty where one node is asked for.
    namespaces: Vec<NamespaceUsage>,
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
                let nodes = engine.view().ledger.node_names();
                let unknown = unknown("node", name, nodes.iter().map(|known| known.as_str()));
                format!("{unknown} (for a pod or a job, use `toposched explain`)")
            };
            vec![inspect::node(engine, name).with_context(missing)?]
        }
    };
    if let Some(namespace) = &namespace {
        nodes.iter_mut().for_each(|node| node.name_only(namespace));
    }
    let mut namespaces = inspect::namespaces(&app);
    namespaces
        .retain(|it| only.is_none() && namespace.as_deref().is_none_or(|own| *own == *it.name));
    let status = Status {
        namespaces,
        models: inspect::models(engine, |name| only.is_none_or(|only| only == name)),
        nodes,
        failing_kinds: app.store.status().failing_kinds,
    };
    output.print(&status, || describe(&status))
}

fn describe(Status { models, nodes, namespaces, failing_kinds }: &Status) -> String {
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
        section("Problems:", nodes.iter().flat_map(troubles)),
        section(
            "Kinds that cannot be listed:",
            failing_kinds.iter().map(|(kind, why)| format!("{kind}: {why}")),
        ),
        (!namespaces.is_empty()).then(|| usage(namespaces)),
        has_cards.then(|| totals(models)),
    ])
}

/// A run of idle cards takes one row, as do the unnamed cards of one pod.
fn read_alike(a: &CardView, b: &CardView) -> bool {
    let holders = |card: &CardView| {
        Vec::from_iter(card.pods.iter().map(|it| (it.namespace.clone(), it.name.clone())))
    };
    let is_one_pods = a.pool.is_some() && a.pool == b.pool && holders(a) == holders(b);
    ((a.used.slots, b.used.slots) == (0, 0) || is_one_pods)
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
        line(card.pool.as_ref().filter(|_| card.model.is_empty()).unwrap_or(&card.model)),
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
            alike[0].name,
            if pairs.len() == all_pairs { "every pair".into() } else { pairs.join(" ") }
        )
    };
    links.chunk_by(|a, b| a.lanes == b.lanes).map(describe).collect()
}

fn troubles(node: &NodeView) -> Vec<String> {
    let faults = node.faults.iter().flat_map(|it| &it.faults).map(|fault| fault.summary.clone());
    let closed =
        node.trouble.clone().filter(|_| node.closed != Some("NotManaged") || node.links.is_some());
    let cordon = (node.cordoned && !node.cards.is_empty()).then(|| "the node is cordoned".into());
    closed
        .into_iter()
        .chain(cordon)
        .chain(faults)
        .map(|text| line(&format!("{}: {text}", node.name)))
        .collect()
}

fn usage(namespaces: &[NamespaceUsage]) -> String {
    let row = |it: &NamespaceUsage| {
        [line(&it.name), it.cards.to_string(), it.pods.to_string(), it.waiting.to_string()]
    };
    table(["NAMESPACE", "CARDS", "BOUND PODS", "WAITING PODS"], namespaces.iter().map(row))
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
