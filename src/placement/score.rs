//! A node's score: a weighted sum of named terms, each from 0 (worst) to 1 (best) but `queue`.

use serde::Serialize;

use super::health::Health;
use super::waste::FreeCapacity;
use super::{Choice, Choices, CycleState, EligibleCards, NodeInfoRef, Placement, cards_of};
use crate::model::{CardSet, Estimate, Link, Packing, WHOLE};
use crate::policy::Weights;

/// No policy can change it: a bind that times out is never the better choice.
pub const QUEUE_WEIGHT: u8 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Terms {
    pub links: f32,
    pub fragmentation: f32,
    pub binpack: f32,
    pub spread: f32,
    pub health: f32,
    /// 0, or minus the [cost](crate::model::Queue::cost) of a node that is slow to take pods.
    pub queue: f32,
}

pub fn with_cards(eligible: &EligibleCards, choices: Choices) -> Placement {
    let cards = cards_of(&choices);
    let estimate =
        eligible.inventory.estimates.iter().find(|estimate| estimate.count == cards.len());
    let estimated = |term: fn(&Estimate) -> Option<u16>| {
        Some(f32::from(term(estimate?)?) / f32::from(Estimate::BEST))
    };
    let terms = Terms {
        links: estimated(|by| by.links)
            .unwrap_or_else(|| choices.iter().map(links).fold(1.0, f32::min)),
        fragmentation: estimated(|by| by.fragmentation).unwrap_or_else(|| {
            if eligible.rough { 0.0 } else { fragmentation(eligible, &choices, cards) }
        }),
        queue: -eligible.node.queue.cost(),
        ..node_terms(eligible.node, &eligible.health, cards)
    };
    Placement {
        alternative: eligible.alternative,
        choices,
        terms,
        score: weigh(terms, eligible.cycle),
        displaces: false,
    }
}

pub fn without_cards(node: NodeInfoRef, cycle: &CycleState, health: &Health) -> Placement {
    let terms = node_terms(node, health, CardSet::EMPTY);
    Placement {
        alternative: 0,
        choices: Choices::new(),
        terms,
        score: weigh(terms, cycle),
        displaces: false,
    }
}

fn node_terms(node: NodeInfoRef, health: &Health, cards: CardSet) -> Terms {
    let fill = node.usage.fill;
    Terms {
        links: 1.0,
        fragmentation: 1.0,
        binpack: fill,
        spread: 1.0 - fill,
        health: self::health(health, cards),
        queue: 0.0,
    }
}

fn weigh(terms: Terms, cycle: &CycleState) -> f32 {
    let weights = cycle.weights;
    f32::from(weights.links) * terms.links
        + f32::from(weights.fragmentation) * terms.fragmentation
        + f32::from(weights.binpack) * terms.binpack
        + f32::from(weights.spread) * terms.spread
        + f32::from(weights.health) * terms.health
        + f32::from(QUEUE_WEIGHT) * terms.queue
}

/// A pod that asks for a fuller or an emptier node gets that as its only packing term.
pub fn weights_for(policy: Weights, preference: Option<Packing>) -> Weights {
    let weight = policy.fragmentation.max(policy.binpack).max(policy.spread).max(1);
    let unpacked = Weights { fragmentation: 0, binpack: 0, spread: 0, ..policy };
    match preference {
        None | Some(Packing::LeastWaste) => policy,
        Some(Packing::Binpack) => Weights { binpack: weight, ..unpacked },
        Some(Packing::Spread) => Weights { spread: weight, ..unpacked },
    }
}

/// The class of the ring sets the band, and the mean link settles ties within it.
fn links(choice: &Choice) -> f32 {
    const FASTEST_LANES: f32 = 18.0;
    let Some(quality) = choice.quality else {
        return 1.0;
    };
    let ring = match quality.ring {
        Link::CROSS_NUMA => 0.0,
        ring if ring.is_direct() => {
            0.7 + 0.29 * ((f32::from(ring.lanes()) - 1.0) / (FASTEST_LANES - 1.0)).min(1.0).sqrt()
        }
        ring => 0.3 + 0.02 * (ring.bandwidth() - Link::SAME_NUMA.bandwidth()) as f32,
    };
    let count = choice.cards.len() as f32;
    let mean_link = quality.capacity as f32 / (count * (count - 1.0) / 2.0);
    ring + 0.005 * mean_link / (mean_link + Link::direct(1).bandwidth() as f32)
}

/// One half for a placement that adds no waste, a quarter for a card's worth, and more if it takes
/// up capacity that was going to waste.
fn fragmentation(eligible: &EligibleCards, choices: &[Choice], cards: CardSet) -> f32 {
    /// What each card weighs that is left in a group to which a hard rule keeps the pod.
    const PER_CARD_OF_SLACK: f32 = 300.0;
    let node = eligible.node;
    let (before, waste) =
        FreeCapacity::now(node, eligible.inventory.in_service() - eligible.health.isolated_cards);
    let mut after = before.with_host(eligible.cycle.request.host);
    for card in cards.iter() {
        let load = node.usage.cards[card];
        let on_it = eligible
            .request
            .containers
            .iter()
            .zip(choices)
            .filter(|(_, choice)| choice.cards.meets(CardSet::only(card)));
        let taken =
            on_it.fold(load, |taken, (container, _)| taken.with(container.share_of(load.capacity)));
        after.take(node.waste_model, card, &load, &taken);
    }
    let after = after.waste(node);
    let added = match choices.iter().filter_map(|choice| choice.slack).max() {
        // The rule says what a large pod can use there, better than the links do.
        Some(slack) => {
            let for_large_pods = after.large_pods - before.waste(node).large_pods;
            after.total() - waste - for_large_pods + PER_CARD_OF_SLACK * (f32::from(slack) - 2.0)
        }
        None => after.total() - waste,
    };
    0.5 - 0.5 * added / (added.abs() + WHOLE as f32)
}

fn health(health: &Health, cards: CardSet) -> f32 {
    if health.degraded_node || cards.meets(health.degraded_cards) {
        0.0
    } else if health.degraded_cards.is_empty() {
        1.0
    } else {
        0.25
    }
}
