//! A node's score: a weighted sum of named terms, each from 0 (worst) to 1 (best) but `queue`.

use serde::Serialize;

use super::health::Health;
use super::waste::{FreeCapacity, WasteModel};
use super::{Choice, Choices, CycleState, EligibleCards, NodeInfoRef, Placement, cards_of};
use crate::model::{CardSet, Estimate, HostShare, Link, Packing, WHOLE};
use crate::policy::Weights;
use crate::topology::Links;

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

/// The terms of some cards, apart from what the pod's CPU and memory add to the node's waste.
#[derive(Clone, Copy)]
pub struct CardScore {
    terms: Terms,
    /// `None` if the term for fragmentation does not depend on it.
    waste: Option<WasteChange>,
}

#[derive(Clone, Copy)]
struct WasteChange {
    before: f32,
    after: FreeCapacity,
    /// For cards that a hard rule keeps in one group: what large pods lost before, and the slack.
    in_group: Option<(f32, u16)>,
}

impl CardScore {
    pub(super) fn of(eligible: &EligibleCards, choices: &[Choice]) -> Self {
        let cards = cards_of(choices);
        if eligible.is_divided {
            let is_single = eligible.request.containers.iter().all(|it| it.count == 1);
            let terms = Terms {
                links: f32::from(is_single),
                fragmentation: super::instances::fragmentation(eligible, choices),
                queue: -eligible.node.queue.cost(),
                ..node_terms(eligible.node, &eligible.health, cards)
            };
            return Self { terms, waste: None };
        }
        let estimate =
            eligible.inventory.estimates.iter().find(|estimate| estimate.count == cards.len());
        let estimated = |term: fn(&Estimate) -> Option<u16>| {
            Some(f32::from(term(estimate?)?) / f32::from(Estimate::BEST))
        };
        let fragmentation = estimated(|by| by.fragmentation).or(eligible.rough.then_some(0.0));
        let terms = Terms {
            links: estimated(|by| by.links)
                .unwrap_or_else(|| choices.iter().map(links).fold(1.0, f32::min)),
            fragmentation: fragmentation.unwrap_or_default(),
            queue: -eligible.node.queue.cost(),
            ..node_terms(eligible.node, &eligible.health, cards)
        };
        Self {
            terms,
            waste: fragmentation.is_none().then(|| WasteChange::of(eligible, choices, cards)),
        }
    }

    /// The terms and the score for the pod of `cycle`, on the node as it was when the cards were chosen.
    #[inline]
    pub fn complete(
        &self,
        waste_model: &WasteModel,
        links: &Links,
        cycle: &CycleState,
    ) -> (Terms, f32) {
        let fragmentation = self
            .waste
            .as_ref()
            .map_or(self.terms.fragmentation, |it| it.term(waste_model, links, cycle.request.host));
        let terms = Terms { fragmentation, ..self.terms };
        (terms, weigh(terms, cycle))
    }
}

pub fn with_cards(eligible: &EligibleCards, choices: Choices) -> Placement {
    let NodeInfoRef { waste_model, links, .. } = eligible.node;
    let (terms, score) =
        CardScore::of(eligible, &choices).complete(waste_model, links, eligible.cycle);
    Placement { alternative: eligible.alternative, choices, terms, score, displaces: false }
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

impl WasteChange {
    fn of(eligible: &EligibleCards, choices: &[Choice], cards: CardSet) -> Self {
        let node = eligible.node;
        let (now, before) = FreeCapacity::now(
            node,
            eligible.inventory.in_service() - eligible.health.isolated_cards,
        );
        let mut after = now;
        for card in cards.iter() {
            let (load, containers) = (node.usage.cards[card], eligible.request.containers.iter());
            let on_it = containers
                .zip(choices)
                .filter(|(_, choice)| choice.cards.meets(CardSet::only(card)));
            let taken = on_it
                .fold(load, |taken, (container, _)| taken.with(container.share_of(load.capacity)));
            after.take(node.waste_model, card, &load, &taken);
        }
        let slack = choices.iter().filter_map(|choice| choice.slack).max();
        let large_pods = || now.waste(node.waste_model, node.links).large_pods;
        Self { before, after, in_group: slack.map(|slack| (large_pods(), slack)) }
    }

    /// One half for a placement that adds no waste, a quarter for a card's worth, and more if it
    /// takes up capacity that was going to waste.
    #[inline]
    fn term(&self, waste_model: &WasteModel, links: &Links, host: HostShare) -> f32 {
        /// What each card weighs that is left in a group to which a hard rule keeps the pod.
        const PER_CARD_OF_SLACK: f32 = 300.0;
        let after = self.after.with_host(host).waste(waste_model, links);
        let added = after.total() - self.before;
        let added = match self.in_group {
            // The rule says what a large pod can use there, better than the links do.
            Some((large_pods, slack)) => {
                added - (after.large_pods - large_pods)
                    + PER_CARD_OF_SLACK * (f32::from(slack) - 2.0)
            }
            None => added,
        };
        0.5 - 0.5 * added / (added.abs() + WHOLE as f32)
    }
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
