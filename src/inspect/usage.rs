//! Who has the cards, and who waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::app::App;
use crate::k8s::objects::Object;
use crate::ledger::{Hold, NodeInfo, Owner};
use crate::model::{Card, Grant, Inventory, WHOLE};
use crate::placement;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceUsage {
    pub name: Arc<str>,
    /// Those that are bound and have cards.
    pub pods: usize,
    pub cards: f64,
    /// The same cards, by model.
    pub models: BTreeMap<Arc<str>, f64>,
    pub waiting: usize,
    pub longest_wait_seconds: u64,
}

/// The namespaces with the most cards come first.
pub fn namespaces(app: &App) -> Vec<NamespaceUsage> {
    let (view, mut all) = (app.engine.view(), BTreeMap::<Arc<str>, NamespaceUsage>::new());
    for info in view.ledger.nodes() {
        for hold in info.holds.iter().filter(|hold| hold.is_bound() && hold.has_cards()) {
            let usage = all.entry(hold.pod.namespace.clone()).or_default();
            usage.pods += usize::from(matches!(hold.owner, Owner::Pod(_)));
            for (model, cards) in cards_by_model(info, hold) {
                add(&mut usage.cards, cards);
                add(usage.models.entry(model).or_default(), cards);
            }
        }
    }
    for pod in app.store.pending_pods().into_iter().filter(|pod| !pod.is_leaving()) {
        let usage = all.entry(pod.namespace_name().into()).or_default();
        usage.waiting += 1;
        usage.longest_wait_seconds =
            pod.age(app.api.now()).as_secs().max(usage.longest_wait_seconds);
    }
    let mut all =
        Vec::from_iter(all.into_iter().map(|(name, usage)| NamespaceUsage { name, ..usage }));
    all.sort_by(|a, b| b.cards.total_cmp(&a.cards));
    all
}

/// A slice counts as the larger of its shares of the card's memory and cores.
pub fn cards_by_model(info: &NodeInfo, hold: &Hold) -> BTreeMap<Arc<str>, f64> {
    let read = |grant: &Grant| {
        let inventory = info.inventory()?;
        let card = inventory.card(&grant.card)?;
        let size = match card.capacity {
            all if all.memory == 0 && all.cores == 0 => {
                f64::from(grant.share.slots) / f64::from(all.slots.max(1))
            }
            all => placement::size_of_share(grant.share, all) as f64 / WHOLE as f64,
        };
        Some((model_name(inventory, card), size))
    };
    let mut models = BTreeMap::new();
    for (model, size) in hold.grants.iter().filter_map(read) {
        add(models.entry(model).or_default(), size);
    }
    models
}

/// Slices that were cut beforehand are no whole cards of their chip's model.
pub(super) fn model_name(inventory: &Inventory, card: &Card) -> Arc<str> {
    let is_slice = |_: &Arc<str>| !inventory.of_pool(None).is_empty() || card.model.is_empty();
    card.pool.clone().filter(is_slice).unwrap_or_else(|| card.model.clone())
}

/// Rounds to thousandths, so that 0.1 and 0.2 cards come to 0.3.
pub(super) fn add(sum: &mut f64, cards: f64) {
    *sum = ((*sum + cards) * WHOLE as f64).round() / WHOLE as f64;
}

pub(super) fn cards_of_hold(info: &NodeInfo, hold: &Hold) -> f64 {
    cards_by_model(info, hold).values().sum()
}
