//! A trace of a real cluster: its nodes with cards, and its pods as the mix of requests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::ensure;

use super::trace::{Machine, Shape, Trace};
use crate::app::App;
use crate::k8s::objects::{Object, Pod};
use crate::model::{
    Card, CardRequest, CardType, HostShare, Lifetime, Load, Request, Selector, WHOLE,
};

/// By its name in the trace, a card that stands for all of its kind and model.
type Samples = BTreeMap<String, (CardType, Card)>;

impl Trace {
    pub fn observed(app: &App, pods: &[Arc<Pod>]) -> anyhow::Result<Self> {
        let (mut nodes, mut samples) = (BTreeMap::new(), Samples::new());
        for info in app.engine.view().ledger.nodes() {
            let Some((inventory, card)) =
                info.inventory().and_then(|cards| Some((cards, cards.cards().first()?)))
            else {
                continue;
            };
            let kind = inventory.kind();
            let model = format!(
                "{} {} {} {}",
                kind.plugin.cards, kind.variant, card.model, card.capacity.memory
            );
            samples.entry(model.clone()).or_insert_with(|| (kind.clone(), card.clone()));
            let ((cpu, memory), cards) =
                (amounts(info.to_ref().allocatable), inventory.of_pool(card.pool.as_deref()).len());
            nodes.insert(
                info.name.to_string(),
                Machine { name: info.name.to_string(), cpu, memory, cards, model },
            );
        }
        ensure!(!nodes.is_empty(), "no node has a card");

        let read = |pod: &Arc<Pod>| {
            let (request, home) =
                (app.store.request(pod).ok()?, pod.node().and_then(|node| nodes.get(node)));
            // A daemon takes its share of every node, and is no part of the workload.
            let is_daemon = pod
                .metadata
                .owner_references
                .iter()
                .flatten()
                .any(|owner| owner.kind == "DaemonSet");
            let counts = !request.cards.is_empty()
                || (home.is_some() && !is_daemon && request.host != HostShare::default());
            Some((pod.full_name(), shape(&request, home, &samples).filter(|_| counts)?))
        };
        let pods: Vec<(String, Shape)> =
            pods.iter().filter(|pod| !pod.has_finished()).filter_map(read).collect();
        ensure!(pods.iter().any(|(_, shape)| shape.cards > 0), "no pod wants a card");
        Ok(Self::new(nodes.into_values().collect(), pods))
    }
}

/// A trace gives a pod one share for all models, so it is measured on the cards that it has.
/// `None` if it wants cards that the cluster lacks.
fn shape(request: &Request, home: Option<&Machine>, samples: &Samples) -> Option<Shape> {
    let (cpu, memory) = amounts(request.host);
    let demands: BTreeMap<&String, (usize, u32)> = samples
        .iter()
        .filter_map(|(model, (kind, card))| {
            Some((
                model,
                request
                    .cards
                    .iter()
                    .filter(|alternative| alternative.kind == *kind)
                    .find_map(|alternative| demand(alternative, card))?,
            ))
        })
        .collect();
    let usual = home.and_then(|home| demands.get(&home.model)).or(demands.values().next());
    let (cards, share) = usual.copied().or(request.cards.is_empty().then_some((0, 0)))?;
    let models: BTreeSet<String> = demands
        .keys()
        .filter(|_| demands.len() < samples.len())
        .map(|&model| model.clone())
        .collect();
    Some(Shape { cpu, memory, cards, share, models: models.into_iter().collect() })
}

/// The number of cards, and the thousandths of each that the largest container takes.
fn demand(alternative: &CardRequest, card: &Card) -> Option<(usize, u32)> {
    let by_model =
        alternative.selectors.iter().filter(|selector| matches!(selector, Selector::Model { .. }));
    let lasting =
        alternative.containers.iter().filter(|container| container.lifetime == Lifetime::Lasting);
    let shares = alternative.containers.iter().map(|container| container.share_of(card.capacity));
    let suits = by_model.clone().all(|selector| selector.admits(card))
        && shares.clone().all(|share| share.within(card.capacity));
    let taken = shares
        .map(|share| WHOLE - Load::idle(card.capacity).with(share).free())
        .max()
        .filter(|_| suits)?;
    Some((lasting.map(|container| container.count).sum::<usize>().max(1), taken as u32))
}

/// Millicores and MiB.
fn amounts(host: HostShare) -> (u32, u32) {
    let capped = |amount: u64| amount.min(1_000_000_000) as u32;
    (capped(host.cpu_milli), capped(host.memory_bytes >> 20))
}
