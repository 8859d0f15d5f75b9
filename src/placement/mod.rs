//! The one allocator: pure functions from a node and a request to cards and a score.

mod allocatable;
pub mod availability;
mod choose;
mod diagnose;
mod eligible;
mod fit;
pub mod gang;
mod health;
mod instances;
mod layout;
mod mix;
mod pack;
mod prices;
pub mod running;
mod score;
mod shortfall;
mod shortlist;
#[cfg(test)]
mod tests;
pub mod victims;
pub mod waste;

use std::sync::Arc;

use smallvec::SmallVec;

pub use mix::{Class, Mix, Supply};
pub use score::{QUEUE_WEIGHT, Terms, weights_for};
pub use shortfall::{Measure, Shortfall, allowed_sizes, shortfall};
pub use shortlist::Shortlist;
pub use waste::WasteModel;

use crate::model::{
    Allowance, Assignment, CardRequest, CardSet, ClosedReason, Domain, FaultReport, GangRank,
    Grant, HostShare, Inventory, Lifetime, Load, Queue, Reason, Refusal, Request, Scalars, Share,
    Sharing, Usage, WHOLE, amounts_of, footprint,
};
use crate::policy::{Policies, Policy, Weights};
use crate::topology::{Links, Quality};
use eligible::EligibleCards;
use gang::GangMember;
use health::Health;

/// One node, as placement sees it.
#[derive(Clone, Copy)]
pub struct NodeInfoRef<'a> {
    pub inventory: Option<&'a Inventory>,
    pub closed: Option<ClosedReason>,
    pub faults: &'a [FaultReport],
    pub links: &'a Links,
    pub waste_model: &'a WasteModel,
    pub usage: &'a Usage,
    pub allocatable: HostShare,
    pub scalars: &'a Scalars,
    pub address: &'a [Domain],
    pub queue: Queue,
}

/// One pod's request with its policy, gang and quota, resolved once for all nodes.
pub struct CycleState<'a> {
    pub request: &'a Request,
    pub policies: Policies,
    pub policy: Arc<Policy>,
    pub weights: Weights,
    /// Set for a pod that is placed with its gang.
    pub member: Option<GangMember>,
    /// The pod's job has other pods with cards.
    pub multi_pod: bool,
    /// In its job.
    pub rank: Option<u32>,
    /// What its namespace's quotas leave.
    pub allowances: Vec<Allowance>,
}

impl<'a> CycleState<'a> {
    pub fn new(
        request: &'a Request,
        policies: &Policies,
        multi_pod: bool,
    ) -> Result<Self, Refusal> {
        let policy = policies.get(request.policy.as_deref())?;
        Ok(Self {
            request,
            policies: policies.clone(),
            policy: policy.clone(),
            member: None,
            rank: None,
            allowances: Vec::new(),
            weights: score::weights_for(policy.weights, request.node_packing),
            multi_pod,
        })
    }

    pub fn gang_rank(&self) -> Option<&GangRank> {
        self.member.as_ref().map(|member| &member.id)
    }
}

/// The cards of one container, or one instance of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    pub cards: CardSet,
    /// `None` for a single card.
    pub quality: Option<Quality>,
    /// For cards that must lie in one group: how badly they fit it. 0 if they fill it up.
    slack: Option<u16>,
    instance: Option<instances::Instance>,
}

/// One for each container of the request; on cards with profiles, one for each instance.
type Choices = SmallVec<[Choice; 1]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// The position in [`Request::cards`] of the alternative that is served.
    pub alternative: usize,
    pub choices: Choices,
    pub terms: Terms,
    pub score: f32,
    /// It takes room that is kept for a pod of lower priority.
    pub displaces: bool,
}

/// The best cards for `cycle` on `node`, or why there are none.
pub fn place(node: NodeInfoRef, cycle: &CycleState) -> Result<Placement, Refusal> {
    let Some(usual) = cycle.request.cards.first() else {
        return Ok(score::without_cards(node, cycle, &Health::assess(node, cycle)?));
    };
    let mut refusal = None;
    for alternative in 0..cycle.request.cards.len() {
        match EligibleCards::survey(node, cycle, alternative).map(|eligible| place_at(&eligible?)) {
            Some(Err(latest)) => refusal = Some(latest),
            // The scheduler counts the node's own resources itself, but not those of pods to come.
            // Only the ledger knows whose those are, so it fills the name in.
            Some(Ok(_)) if node.usage.has_kept_room && host_room(node, cycle.request) == 0 => {
                return Err(Reason::KeptForGang("".into()).unresolvable());
            }
            Some(Ok(placed)) if !cycle.allowances.is_empty() => {
                let needed = amounts_of(&grants_of(
                    cycle.request,
                    alternative,
                    &placed.assignment(node, cycle),
                ));
                return Allowance::check(
                    &cycle.allowances,
                    &cycle.request.cards[alternative].kind,
                    needed,
                )
                .map(|()| placed);
            }
            Some(placed) => return placed,
            None => {}
        }
    }
    Err(refusal.unwrap_or_else(|| {
        let plugin = node.inventory.map(|inventory| &inventory.kind().plugin);
        let objection = cycle.request.objections.iter().find(|(whose, _)| Some(whose) == plugin);
        let reason = match (objection, node.closed.filter(|_| plugin.is_none())) {
            (Some((_, why)), _) => Reason::Unsupported(why.clone()),
            (None, Some(closed)) => Reason::Closed(closed),
            (None, None) => Reason::NoSuchCards(usual.kind.plugin.clone()),
        };
        reason.unresolvable()
    }))
}

fn place_at(eligible: &EligibleCards) -> Result<Placement, Refusal> {
    place_among(eligible, eligible.allowed).ok_or_else(|| diagnose::diagnose(eligible))
}

fn place_among(eligible: &EligibleCards, allowed: CardSet) -> Option<Placement> {
    let scored = |choices| score::with_cards(eligible, choices);
    let (first, on_idle_card) = shortlist::choices(eligible, allowed)?;
    let first = scored(first);
    let best = on_idle_card.map(scored).filter(|it| it.score > first.score).unwrap_or(first);
    if !cards_of(&best.choices).meets(eligible.health.degraded_cards) {
        return Some(best);
    }
    let healthier =
        pack::pack(eligible, &eligible.node.usage.cards, allowed - eligible.health.degraded_cards)
            .map(scored);
    Some(healthier.filter(|other| other.score >= best.score).unwrap_or(best))
}

/// How many such pods the node's own resources would do for.
pub fn host_room(node: NodeInfoRef, request: &Request) -> u64 {
    let by_host = request.host.copies(node.allocatable.minus(node.usage.host));
    by_host.min(request.scalars.copies(&node.usage.scalars, node.scalars))
}

/// How good these very cards would be for the pod. `None` if it would not be given them.
pub fn terms_on(node: NodeInfoRef, cycle: &CycleState, cards: CardSet) -> Option<Terms> {
    (0..cycle.request.cards.len()).find_map(|alternative| {
        let eligible = EligibleCards::survey(node, cycle, alternative)?.ok()?;
        let among = if eligible.request.pool.is_some() { eligible.allowed } else { cards };
        Some(place_among(&eligible, among & eligible.allowed)?.terms)
    })
}

/// The thousandths of a card that a pod's lasting containers take, on cards of this capacity.
pub fn size_of_request(request: &CardRequest, capacity: Share) -> usize {
    let lasting = request.containers.iter().filter(|it| it.lifetime == Lifetime::Lasting);
    lasting.map(|it| it.count * size_of_share(it.share_of(capacity), capacity)).sum()
}

/// In thousandths of a card.
pub fn size_of_share(share: Share, capacity: Share) -> usize {
    WHOLE - Load::idle(capacity).with(share).free()
}

/// Whether cards chosen earlier may still be handed over. The node's usage includes them.
pub fn still_stands(
    node: NodeInfoRef,
    cycle: &CycleState,
    alternative: usize,
    assignment: &Assignment,
) -> bool {
    // Units of a pool have no identity to keep.
    let Some(eligible) = EligibleCards::survey(node, cycle, alternative)
        .and_then(Result::ok)
        .filter(|eligible| eligible.request.pool.is_none())
        .filter(|eligible| !allocatable::is_overdrawn(eligible, &node.usage.cards))
    else {
        return false;
    };
    let loads = &node.usage.cards;
    let sound = CardSet::matching(loads, |load| {
        load.used.within(load.capacity) && load.sharing.class != Sharing::ALONE
    });
    let has_instances =
        assignment.iter().flatten().any(|it| it.sharing.class == Sharing::INSTANCES);
    if has_instances || eligible.is_divided {
        let open = sound & eligible.allowed;
        let stands = |grant: &Grant| {
            open.meets(
                eligible
                    .inventory
                    .matching(|card| card.id == grant.card && card.profile_of(grant).is_some()),
            )
        };
        return assignment.iter().flatten().all(stands);
    }
    assignment.iter().all(|grants| {
        let cards =
            eligible.inventory.matching(|card| grants.iter().any(|grant| grant.card == card.id));
        choose::choose(&eligible, loads, grants.len(), cards & sound & eligible.allowed).is_some()
    })
}

/// Refuses cards that a pod already has, if it would not be given them now.
pub fn check_health(
    node: NodeInfoRef,
    cycle: &CycleState,
    grants: &[Grant],
) -> Result<(), Refusal> {
    let cards = node.inventory.map_or(CardSet::EMPTY, |inventory| inventory.granted(grants));
    let fault = Health::assess(node, cycle)?.fault_on(cards);
    fault.map_or(Ok(()), |fault| Err(Reason::CardFault(fault.code.clone()).unresolvable()))
}

impl Placement {
    /// Names the chosen cards and resolves each container's share of them.
    pub fn assignment(&self, node: NodeInfoRef, cycle: &CycleState) -> Assignment {
        let (Some(inventory), Some(request)) =
            (node.inventory, cycle.request.cards.get(self.alternative))
        else {
            return Assignment::new();
        };
        if self.choices.iter().any(|choice| choice.instance.is_some()) {
            return instances::assignment(inventory, request, &self.choices);
        }
        let sharing = Sharing::class(request.class);
        (request.containers.iter().zip(&self.choices))
            .map(|(container, choice)| {
                (choice.cards.iter().map(|position| &inventory.cards()[position]))
                    .map(|card| Grant {
                        card: card.id.clone(),
                        share: container.share_of(card.capacity),
                        sharing,
                    })
                    .collect()
            })
            .collect()
    }
}

/// The most that the pod uses of each card at any moment.
pub fn grants_of(request: &Request, alternative: usize, assignment: &Assignment) -> Vec<Grant> {
    let containers = request.cards.get(alternative).into_iter().flat_map(|cards| &cards.containers);
    footprint(
        containers.map(|container| container.lifetime).zip(assignment.iter().map(Vec::as_slice)),
    )
}

fn cards_of(choices: &[Choice]) -> CardSet {
    choices.iter().fold(CardSet::EMPTY, |cards, choice| cards | choice.cards)
}
