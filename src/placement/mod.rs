//! The one allocator: pure functions from a node and a request to cards and a score.

mod choose;
mod diagnose;
mod fit;
mod health;
mod pack;
mod score;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

pub use score::Terms;

use crate::model::{
    Assignment, CardRequest, CardSet, Closure, FaultReport, Grant, Inventory, Packing, Reason,
    Refusal, Request, Usage,
};
use crate::policy::{Policies, Policy, Weights};
use crate::topology::{Links, Quality};
use health::Health;

/// One node, as placement sees it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub inventory: Option<&'a Inventory>,
    pub closure: Option<Closure>,
    pub faults: &'a [FaultReport],
    pub links: &'a Links,
    pub usage: &'a Usage,
}

/// A request with its policy, resolved once for all nodes.
pub struct Goal<'a> {
    pub request: &'a Request,
    policy: &'a Policy,
    weights: Weights,
    card_packing: Packing,
}

impl<'a> Goal<'a> {
    pub fn new(request: &'a Request, policies: &'a Policies) -> Result<Self, Refusal> {
        let policy = policies.get(request.policy.as_deref())?;
        let own_packing = request.cards.as_ref().and_then(|cards| cards.packing);
        Ok(Self {
            request,
            policy,
            weights: score::weights_for(policy.weights, request.node_packing),
            card_packing: own_packing.unwrap_or(policy.cards),
        })
    }
}

/// The cards of one container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    pub cards: CardSet,
    /// `None` for a single card.
    pub quality: Option<Quality>,
}

/// One for each container of the request.
type Choices = SmallVec<[Choice; 1]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub choices: Choices,
    pub terms: Terms,
    pub score: f32,
}

/// The best cards for `goal` on `host`, or why there are none.
pub fn place(host: Host, goal: &Goal) -> Result<Placement, Refusal> {
    let Some(request) = &goal.request.cards else {
        let health = Health::assess(host, goal)?;
        return Ok(score::placement(host, goal, &health, Choices::new()));
    };
    let site = Site::survey(host, goal, request)?;
    let place_among = |allowed| {
        let choices = pack::pack(&site, &host.usage.cards, allowed)?;
        Some(score::placement(host, goal, &site.health, choices))
    };
    let best = place_among(site.allowed).ok_or_else(|| diagnose::diagnose(&site))?;
    if !cards_of(&best.choices).meets(site.health.degraded_cards) {
        return Ok(best);
    }
    let healthier = place_among(site.allowed - site.health.degraded_cards);
    Ok(healthier.filter(|other| other.score >= best.score).unwrap_or(best))
}

/// Whether cards chosen earlier may still be handed over. The host's usage includes them.
pub fn still_stands(host: Host, goal: &Goal, assignment: &Assignment) -> bool {
    let Some(Ok(site)) = goal.request.cards.as_ref().map(|cards| Site::survey(host, goal, cards))
    else {
        return false;
    };
    assignment.iter().all(|grants| {
        let positions = grants.iter().filter_map(|grant| site.inventory.position(&grant.card));
        let cards: CardSet = positions.collect();
        let sound = CardSet::matching(&host.usage.cards, |load| load.used.within(load.capacity));
        choose::choose(&site, &host.usage.cards, grants.len(), cards & sound & site.allowed)
            .is_some()
    })
}

impl Placement {
    /// Names the chosen cards and resolves each container's share of them.
    pub fn assignment(&self, host: Host, goal: &Goal) -> Assignment {
        let (Some(inventory), Some(request)) = (host.inventory, &goal.request.cards) else {
            return Assignment::new();
        };
        (request.containers.iter().zip(&self.choices))
            .map(|(container, choice)| {
                (choice.cards.iter().map(|position| &inventory.cards()[position]))
                    .map(|card| Grant {
                        card: card.id.clone(),
                        share: container.share_of(card.capacity),
                    })
                    .collect()
            })
            .collect()
    }
}

/// A node that is open to a request, and the cards there that the request may use.
struct Site<'a> {
    host: Host<'a>,
    inventory: &'a Inventory,
    request: &'a CardRequest,
    packing: Packing,
    health: Health<'a>,
    selected: CardSet,
    allowed: CardSet,
}

impl<'a> Site<'a> {
    fn survey(host: Host<'a>, goal: &Goal, request: &'a CardRequest) -> Result<Self, Refusal> {
        let inventory = host.inventory.filter(|inventory| *inventory.kind() == request.kind);
        let inventory = match (host.closure, inventory) {
            (None, Some(inventory)) => inventory,
            (None, None) => {
                return Err(Reason::NoSuchCards(request.kind.clone()).for_good());
            }
            (Some(closure), _) => return Err(Reason::Closed(closure).for_good()),
        };
        let health = Health::assess(host, goal)?;
        let selected = (request.selectors.iter()).fold(inventory.all(), |selected, selector| {
            selected & inventory.matching(|card| selector.admits(card))
        });
        let allowed = (selected & inventory.in_service()) - health.isolated_cards;
        Ok(Self { host, inventory, request, packing: goal.card_packing, health, selected, allowed })
    }
}

fn cards_of(choices: &[Choice]) -> CardSet {
    choices.iter().fold(CardSet::EMPTY, |cards, choice| cards | choice.cards)
}
