//! Narrows a node down to the cards that one request may use.

use super::health::Health;
use super::{CycleState, NodeInfoRef};
use crate::model::{
    CardRequest, CardSet, FillWeights, Inventory, Outage, Packing, Reason, Refusal, RuleSet,
};

/// A node that is open to a request, and the cards there that the request may use.
pub struct EligibleCards<'a> {
    pub node: NodeInfoRef<'a>,
    pub cycle: &'a CycleState<'a>,
    pub inventory: &'a Inventory,
    pub alternative: usize,
    pub request: &'a CardRequest,
    pub packing: Packing,
    /// `None` on a machine that takes any set of cards.
    pub rules: Option<&'a RuleSet>,
    pub health: Health<'a>,
    /// The cards that anyone could be given.
    pub usable: CardSet,
    pub selected: CardSet,
    pub allowed: CardSet,
    /// They are given out as instances.
    pub is_divided: bool,
    /// Only whether and how well the pod fits is wanted, not what it would waste.
    pub rough: bool,
}

impl<'a> EligibleCards<'a> {
    /// `None` if the node's cards are not of the kind that this alternative needs.
    pub fn survey(
        node: NodeInfoRef<'a>,
        cycle: &'a CycleState<'a>,
        alternative: usize,
    ) -> Option<Result<Self, Refusal>> {
        let request = cycle.request.cards.get(alternative)?;
        let inventory = node.inventory.filter(|inventory| *inventory.kind() == request.kind)?;
        if let Some(closed) = node.closed {
            return Some(Err(Reason::Closed(closed).unresolvable()));
        }
        let of_pool = inventory.of_pool(request.pool.as_deref());
        let is_divided = of_pool.meets(inventory.divided());
        // Instances have no links, and may all be on one card.
        if is_divided && request.direct_ring && request.containers.iter().any(|it| it.count > 1) {
            return Some(Err(Reason::NoDirectRing.unresolvable()));
        }
        Some(Health::assess(node, cycle).map(|health| {
            let selected = (request.selectors.iter()).fold(of_pool, |selected, selector| {
                selected & inventory.matching(|card| selector.admits(card))
            });
            let usable = (of_pool & (inventory.in_service() | tolerated(inventory, request)))
                - health.isolated_cards;
            let rules = request
                .rules
                .as_ref()
                .or(inventory.rules.as_ref())
                .filter(|_| request.pool.is_none() && !wants_only_slices(request, node));
            let rules = rules.and_then(|rules| rules.for_pod(&request.labels, cycle.multi_pod));
            let packing = match request.packing.unwrap_or(cycle.policy.cards) {
                // The pod has its own idea of a full card.
                Packing::LeastWaste if request.fill_weights != FillWeights::default() => {
                    Packing::Binpack
                }
                packing => packing,
            };
            Self {
                node,
                cycle,
                inventory,
                alternative,
                request,
                packing,
                rules,
                health,
                usable,
                selected,
                allowed: selected & usable,
                is_divided,
                rough: false,
            }
        }))
    }
}

impl EligibleCards<'_> {
    /// Those of the `cards` that pass the container's own selectors.
    pub fn selected_by(&self, container: usize, cards: CardSet) -> CardSet {
        let selectors = self.request.selectors_of(container).iter();
        selectors.fold(cards, |cards, it| cards & self.inventory.matching(|card| it.admits(card)))
    }
}

fn tolerated(inventory: &Inventory, request: &CardRequest) -> CardSet {
    match &request.tolerations.0[..] {
        [] => CardSet::EMPTY,
        tolerations => inventory.matching(|card| {
            let mut taints = card.device.iter().flat_map(|device| &device.taints);
            card.outage == Some(Outage::Tainted) && taints.all(|it| it.is_tolerated(tolerations))
        }),
    }
}

/// Hard rules are about sets of whole cards.
fn wants_only_slices(request: &CardRequest, node: NodeInfoRef) -> bool {
    let capacity = node.usage.cards.first().map(|load| load.capacity).unwrap_or_default();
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
