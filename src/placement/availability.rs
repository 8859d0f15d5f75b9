//! What a node has to offer to plain pods of whole cards, under the default policy.

use super::health::Health;
use super::{CycleState, NodeInfoRef, gang};
use crate::model::{
    Card, CardRequest, CardSet, ContainerRequest, FaultScope, Lifetime, Outage, Request, Selector,
};
use crate::policy::Policies;

/// What faults do to a node's cards.
#[derive(Default)]
pub struct Condition {
    pub isolated: CardSet,
    /// Avoided, or barred only to jobs of several pods.
    pub degraded: CardSet,
}

pub fn condition(node: NodeInfoRef, policies: &Policies) -> Condition {
    let cards = node.inventory.map_or(&[][..], |inventory| inventory.cards());
    let Some(first) = cards.first().filter(|_| !node.faults.is_empty()) else {
        return Condition::default();
    };
    let (request, all) = (whole_cards(node, first, 1), CardSet::first_n(cards.len()));
    let assess = |multi_pod| Health::assess(node, &CycleState::new(&request, policies, multi_pod)?);
    match assess(false).and_then(|alone| Ok((alone, assess(true)?))) {
        Ok((alone, in_job)) => Condition {
            isolated: alone.isolated_cards,
            degraded: if in_job.degraded_node {
                all
            } else {
                in_job.degraded_cards | in_job.isolated_cards
            },
        },
        Err(_) => Condition { isolated: all, degraded: all },
    }
}

/// The cards that faults keep from new pods, and those that an operator does.
pub fn out_of_use(node: NodeInfoRef, policies: &Policies) -> (CardSet, CardSet) {
    let Some(inventory) = node.inventory else { return Default::default() };
    let faults = node.faults.iter().flat_map(|report| &report.faults);
    let scopes: Vec<_> = faults.filter(|it| it.is_maintenance()).map(|it| &it.scope).collect();
    let taken_out = inventory.matching(|card| {
        matches!(card.outage, Some(Outage::Cordoned | Outage::MarkedDown))
            || scopes.contains(&&FaultScope::Node)
            || scopes.contains(&&FaultScope::Card { card: card.index })
    });
    let unhealthy =
        inventory.matching(|card| matches!(card.outage, Some(Outage::Unhealthy | Outage::Tainted)));
    ((condition(node, policies).isolated | unhealthy) - taken_out, taken_out)
}

/// How many more pods would fit that each take `count` whole cards like this one.
pub fn room(node: NodeInfoRef, policies: &Policies, like: &Card, count: usize) -> usize {
    let request = whole_cards(node, like, count);
    CycleState::new(&request, policies, false).map_or(0, |cycle| gang::room_alone(node, &cycle))
}

fn whole_cards(node: NodeInfoRef, like: &Card, count: usize) -> Request {
    let alternative = node.inventory.map(|inventory| {
        let others = inventory.cards().iter().filter(|card| card.model != like.model);
        let others =
            Selector::Id { ids: others.map(|card| card.id.to_string()).collect(), wanted: false };
        let container = ContainerRequest {
            cores: like.capacity.cores,
            ..ContainerRequest::whole(0, Lifetime::Lasting, count)
        };
        CardRequest {
            pool: like.pool.clone(),
            selectors: vec![others],
            idle_only: true,
            ..CardRequest::new(inventory.kind().clone(), vec![container], 1)
        }
    });
    Request { cards: alternative.into_iter().collect(), ..Request::default() }
}
