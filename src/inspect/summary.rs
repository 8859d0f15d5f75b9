//! The cluster at a glance: totals for each model of card, and a line for each node.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use super::held::{HeldRoom, held_room};
use super::node::{Health, cards_of, healths, is_cordoned, is_down, trouble};
use super::usage::{NamespaceUsage, model_name, namespaces};
use crate::app::App;
use crate::engine::Engine;
use crate::ledger::NodeInfo;
use crate::model::{ClosedReason, NodeName, WHOLE};
use crate::placement::availability;
use crate::policy::Policies;

const POD_SIZES: [usize; 4] = [1, 2, 4, 8];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// When the data was last known to be current.
    time: Timestamp,
    age_seconds: f64,
    is_snapshot: bool,
    namespaces: Vec<NamespaceUsage>,
    held: Vec<HeldRoom>,
    models: Vec<ModelTotal>,
    /// Those with cards, or with a reason to show none.
    nodes: Vec<NodeLine>,
}

#[derive(Default, Serialize)]
pub struct ModelTotal {
    pub vendor: SmolStr,
    pub model: Arc<str>,
    pub nodes: usize,
    pub cards: usize,
    /// Unused and available.
    pub idle: usize,
    pub unavailable: usize,
    pub capacity: Amounts,
    pub used: Amounts,
    /// By number of whole cards, how many such pods would still fit.
    pub room: BTreeMap<usize, usize>,
}

#[derive(Default, Serialize)]
pub struct Amounts {
    #[serde(rename = "memoryMiB")]
    pub memory: u64,
    pub cores: u64,
    pub slots: u64,
}

#[derive(Serialize)]
struct NodeLine {
    name: NodeName,
    model: Option<Arc<str>>,
    /// Each as its level and its name, widest first.
    groups: Vec<String>,
    cards: usize,
    /// Cards' worth that is taken, each card by its scarcest dimension.
    used: f32,
    /// Of its worst card, and at best degraded if some of its data cannot be read.
    health: Health,
    trouble: Option<String>,
    closed: Option<&'static str>,
    cordoned: bool,
}

pub fn summary(app: &App) -> Summary {
    let view = app.engine.view();
    let line = |info: &NodeInfo| {
        let taken: usize = info.promised().cards.iter().map(|load| WHOLE - load.free()).sum();
        let has_bad_data = matches!(info.trouble(), Some((None, _)));
        let healths = healths(info, &view.policies).max().unwrap_or(Health::Unavailable);
        let groups = info.to_ref().address.iter();
        NodeLine {
            name: info.name.clone(),
            model: cards_of(info).first().map(|card| card.model.clone()),
            groups: groups.map(|domain| format!("{} {}", domain.level, domain.name)).collect(),
            cards: cards_of(info).len(),
            used: taken as f32 / WHOLE as f32,
            health: if has_bad_data { healths.max(Health::Degraded) } else { healths },
            trouble: trouble(info),
            closed: info.closed.map(ClosedReason::name),
            cordoned: is_cordoned(info),
        }
    };
    let mut nodes = Vec::from_iter(view.ledger.nodes().filter(|it| is_listed(it)).map(line));
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let (time, age_seconds) = app.store.data_age().unwrap_or((app.api.now(), 0.0));
    Summary {
        time,
        age_seconds,
        is_snapshot: app.api.is_snapshot(),
        namespaces: namespaces(app),
        held: held_room(app, &view),
        models: models(&app.engine, |_| true),
        nodes,
    }
}

pub(super) fn is_listed(info: &NodeInfo) -> bool {
    info.inventory().is_some() || info.trouble().is_some()
}

pub fn models(engine: &Engine, counts: impl Fn(&str) -> bool) -> Vec<ModelTotal> {
    let (view, mut totals) = (engine.view(), BTreeMap::new());
    for info in view.ledger.nodes().filter(|info| counts(&info.name)) {
        add_node(&mut totals, info, &view.policies);
    }
    totals
        .into_iter()
        .map(|((vendor, model), total)| ModelTotal { vendor, model, ..total })
        .collect()
}

fn add_node(
    totals: &mut BTreeMap<(SmolStr, Arc<str>), ModelTotal>,
    info: &NodeInfo,
    policies: &Policies,
) {
    let Some(inventory) = info.inventory() else { return };
    let (promised, mut seen) = (info.promised(), Vec::new());
    let is_open = info.closed.is_none() && !is_cordoned(info) && !is_down(info);
    for ((card, load), health) in
        inventory.cards().iter().zip(&promised.cards).zip(healths(info, policies))
    {
        let model = model_name(inventory, card);
        let total =
            totals.entry((inventory.kind().plugin.vendor.clone(), model.clone())).or_default();
        if !seen.contains(&model) {
            seen.push(model);
            total.nodes += 1;
            for size in POD_SIZES {
                *total.room.entry(size).or_default() += if is_open {
                    availability::room(info.to_ref(), policies, card, size)
                } else {
                    0
                };
            }
        }
        let is_available = is_open && health != Health::Unavailable;
        total.cards += 1;
        total.idle += usize::from(is_available && load.is_idle());
        total.unavailable += usize::from(!is_available);
        for (sum, share) in [(&mut total.capacity, load.capacity), (&mut total.used, load.used)] {
            sum.memory += u64::from(share.memory);
            sum.cores += u64::from(share.cores);
            sum.slots += u64::from(share.slots);
        }
    }
}
