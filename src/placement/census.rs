//! What a node has to offer to plain pods of whole cards, under the default policy.

use super::health::Health;
use super::{Goal, Host, gang};
use crate::model::{Card, CardRequest, CardSet, ContainerRequest, Lifetime, Request, Selector};
use crate::policy::Policies;

/// What faults do to a node's cards.
#[derive(Default)]
pub struct Condition {
    pub isolated: CardSet,
    /// Avoided, or barred only to jobs of several pods.
    pub degraded: CardSet,
}

pub fn condition(host: Host, policies: &Policies) -> Condition {
    let cards = host.inventory.map_or(&[][..], |inventory| inventory.cards());
    let Some(first) = cards.first().filter(|_| !host.faults.is_empty()) else {
        return Condition::default();
    };
    let (request, all) = (whole_cards(host, first, 1), CardSet::first_n(cards.len()));
    let assess = |multi_pod| Health::assess(host, &Goal::new(&request, policies, multi_pod)?);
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

/// How many more pods would fit that each take `count` whole cards like this one.
pub fn room(host: Host, policies: &Policies, like: &Card, count: usize) -> usize {
    let request = whole_cards(host, like, count);
    Goal::new(&request, policies, false).map_or(0, |goal| gang::room_alone(host, &goal))
}

fn whole_cards(host: Host, like: &Card, count: usize) -> Request {
    let way = host.inventory.map(|inventory| {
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
    Request { cards: way.into_iter().collect(), ..Request::default() }
}
