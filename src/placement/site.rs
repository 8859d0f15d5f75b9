//! Narrows a node down to the cards that one request may use.

use super::health::Health;
use super::{Goal, Host};
use crate::model::{
    CardRequest, CardSet, FillWeights, Inventory, Packing, Reason, Refusal, RuleSet,
};

/// A node that is open to a request, and the cards there that the request may use.
pub struct Site<'a> {
    pub host: Host<'a>,
    pub goal: &'a Goal<'a>,
    pub inventory: &'a Inventory,
    pub way: usize,
    pub request: &'a CardRequest,
    pub packing: Packing,
    /// `None` on a machine that takes any set of cards.
    pub rules: Option<&'a RuleSet>,
    pub health: Health<'a>,
    /// The cards that anyone could be given.
    pub usable: CardSet,
    pub selected: CardSet,
    pub allowed: CardSet,
    /// Only whether and how well the pod fits is wanted, not what it would waste.
    pub rough: bool,
}

impl<'a> Site<'a> {
    /// `None` if the node's cards are not of the kind that this way of serving the pod needs.
    pub fn survey(host: Host<'a>, goal: &'a Goal<'a>, way: usize) -> Option<Result<Self, Refusal>> {
        let request = goal.request.cards.get(way)?;
        let inventory = host.inventory.filter(|inventory| *inventory.kind() == request.kind)?;
        if let Some(closure) = host.closure {
            return Some(Err(Reason::Closed(closure).for_good()));
        }
        Some(Health::assess(host, goal).map(|health| {
            let of_pool = inventory.of_pool(request.pool.as_deref());
            let selected = (request.selectors.iter()).fold(of_pool, |selected, selector| {
                selected & inventory.matching(|card| selector.admits(card))
            });
            let usable = (of_pool & inventory.in_service()) - health.isolated_cards;
            let rules = request
                .rules
                .as_ref()
                .or(inventory.rules.as_ref())
                .filter(|_| request.pool.is_none() && !wants_only_slices(request, host));
            let rules = rules.and_then(|rules| rules.for_pod(&request.labels, goal.multi_pod));
            let packing = match request.packing.unwrap_or(goal.policy.cards) {
                // The pod has its own idea of a full card.
                Packing::LeastWaste if request.fill_weights != FillWeights::default() => {
                    Packing::Binpack
                }
                packing => packing,
            };
            Self {
                host,
                goal,
                inventory,
                way,
                request,
                packing,
                rules,
                health,
                usable,
                selected,
                allowed: selected & usable,
                rough: false,
            }
        }))
    }
}

/// Hard rules are about sets of whole cards.
fn wants_only_slices(request: &CardRequest, host: Host) -> bool {
    let capacity = host.usage.cards.first().map(|load| load.capacity).unwrap_or_default();
    request.containers.iter().all(|container| {
        let share = container.share_of(capacity);
        let is_part = if capacity.memory > 0 {
            share.memory < capacity.memory
        } else {
            share.cores < capacity.cores
        };
        container.count == 1 && is_part
    })
}
