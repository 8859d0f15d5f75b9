//! The one allocator: pure functions from a node and a request to cards and a score.

mod allocatable;
pub mod census;
mod choose;
mod diagnose;
mod fit;
pub mod gang;
mod health;
mod layout;
mod mix;
mod pack;
mod prices;
mod score;
mod shortfall;
mod site;
#[cfg(test)]
mod tests;
pub mod victims;
pub mod waste;

use std::sync::Arc;

use smallvec::SmallVec;

pub use mix::{Class, Mix, Supply};
pub use score::{QUEUE_WEIGHT, Terms};
pub use shortfall::{Measure, Shortfall, allowed_sizes, shortfall};
pub use waste::Outlook;

use crate::model::{
    Allowance, Assignment, CardSet, Closure, Domain, FaultReport, Grant, HostShare, Inventory,
    Queue, Reason, Refusal, Request, Sharing, Uid, Usage, amounts_of, footprint,
};
use crate::policy::{Policies, Policy, Weights};
use crate::topology::{Links, Quality};
use gang::Party;
use health::Health;
use site::Site;

/// One node, as placement sees it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub inventory: Option<&'a Inventory>,
    pub closure: Option<Closure>,
    pub faults: &'a [FaultReport],
    pub links: &'a Links,
    pub outlook: &'a Outlook,
    pub usage: &'a Usage,
    pub allocatable: HostShare,
    pub address: &'a [Domain],
    pub queue: Queue,
}

/// A request with its policy, resolved once for all nodes.
pub struct Goal<'a> {
    pub request: &'a Request,
    pub policies: &'a Policies,
    pub policy: &'a Policy,
    pub weights: Weights,
    /// Set for a pod that is placed with its gang.
    pub party: Option<Party>,
    /// The pod's job has other pods with cards.
    pub multi_pod: bool,
    /// In its job.
    pub rank: u32,
    /// What its namespace's quotas leave.
    pub allowances: Vec<Allowance>,
}

impl<'a> Goal<'a> {
    pub fn new(
        request: &'a Request,
        policies: &'a Policies,
        multi_pod: bool,
    ) -> Result<Self, Refusal> {
        let policy = policies.get(request.policy.as_deref())?;
        Ok(Self {
            request,
            policies,
            policy,
            party: None,
            rank: 0,
            allowances: Vec::new(),
            weights: score::weights_for(policy.weights, request.node_packing),
            multi_pod,
        })
    }

    /// The holds that the pod's new one would replace.
    pub fn own_holds<'s>(&'s self, uid: &'s Uid) -> impl Iterator<Item = &'s Uid> {
        [uid].into_iter().chain(self.party.as_ref().map(|party| &party.seat))
    }
}

/// The cards of one container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    pub cards: CardSet,
    /// `None` for a single card.
    pub quality: Option<Quality>,
    /// For cards that must lie in one group: how badly they fit it. 0 if they fill it up.
    slack: Option<u16>,
}

/// One for each container of the request.
type Choices = SmallVec<[Choice; 1]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// Which of the request's ways of being served this is.
    pub way: usize,
    pub choices: Choices,
    pub terms: Terms,
    pub score: f32,
}

/// The best cards for `goal` on `host`, or why there are none.
pub fn place(host: Host, goal: &Goal) -> Result<Placement, Refusal> {
    let Some(usual) = goal.request.cards.first() else {
        return Ok(score::without_cards(host, goal, &Health::assess(host, goal)?));
    };
    let mut refusal = None;
    for way in 0..goal.request.cards.len() {
        match Site::survey(host, goal, way).map(|site| place_at(&site?)) {
            Some(Err(latest)) => refusal = Some(latest),
            // The scheduler counts CPU and memory itself, but not those of pods to come.
            Some(Ok(_)) if host.usage.awaits_gang && !has_host_room(host, goal) => {
                return Err(Reason::KeptForGang.for_good());
            }
            Some(Ok(placed)) if !goal.allowances.is_empty() => {
                let needed =
                    amounts_of(&grants_of(goal.request, way, &placed.assignment(host, goal)));
                return Allowance::check(&goal.allowances, &goal.request.cards[way].kind, needed)
                    .map(|()| placed);
            }
            Some(placed) => return placed,
            None => {}
        }
    }
    Err(refusal.unwrap_or_else(|| {
        let contract = host.inventory.map(|inventory| inventory.kind().contract);
        let objection = goal.request.objections.iter().find(|(whose, _)| Some(*whose) == contract);
        let reason = match (objection, host.closure.filter(|_| contract.is_none())) {
            (Some((_, why)), _) => Reason::Unsupported(why.clone()),
            (None, Some(closure)) => Reason::Closed(closure),
            (None, None) => Reason::NoSuchCards(usual.kind.contract),
        };
        reason.for_good()
    }))
}

fn place_at(site: &Site) -> Result<Placement, Refusal> {
    place_among(site, site.allowed).ok_or_else(|| diagnose::diagnose(site))
}

fn place_among(site: &Site, allowed: CardSet) -> Option<Placement> {
    if allocatable::exceeded(site, &site.host.usage.cards).is_some() {
        return None;
    }
    let among =
        |allowed| Some(score::with_cards(site, pack::pack(site, &site.host.usage.cards, allowed)?));
    let mut best = among(allowed)?;
    if !site.rough && choose::may_waste_less_if_idle(site, &best.choices) {
        best = among(allowed & site.host.usage.idle)
            .filter(|fresh| fresh.score > best.score)
            .unwrap_or(best);
    }
    if !cards_of(&best.choices).meets(site.health.degraded_cards) {
        return Some(best);
    }
    let healthier = among(allowed - site.health.degraded_cards);
    Some(healthier.filter(|other| other.score >= best.score).unwrap_or(best))
}

fn has_host_room(host: Host, goal: &Goal) -> bool {
    host.usage.host.plus(goal.request.host).within(host.allocatable)
}

/// The code of a fault that a running pod must mind, on its node or on these cards that it has.
pub fn isolating_fault(host: Host, goal: &Goal, cards: CardSet) -> Option<Arc<str>> {
    let mut faults = host.faults.to_vec();
    faults.iter_mut().for_each(|report| report.faults.retain(|fault| !fault.spares_running));
    match Health::assess(Host { faults: &faults, ..host }, goal).map_err(|refusal| refusal.reason) {
        Ok(health) => health.code_for(cards).cloned(),
        Err(Reason::NodeFault(code) | Reason::RdmaFault(code)) => Some(code),
        Err(_) => None,
    }
}

/// Whether cards chosen earlier may still be handed over. The host's usage includes them.
pub fn still_stands(host: Host, goal: &Goal, way: usize, assignment: &Assignment) -> bool {
    // Units of a pool have no identity to keep.
    let Some(site) = Site::survey(host, goal, way)
        .and_then(Result::ok)
        .filter(|site| site.request.pool.is_none())
        .filter(|site| !allocatable::is_overdrawn(site, &host.usage.cards))
    else {
        return false;
    };
    let loads = &host.usage.cards;
    let sound = CardSet::matching(loads, |load| {
        load.used.within(load.capacity) && load.sharing.class != Sharing::ALONE
    });
    assignment.iter().all(|grants| {
        let cards =
            site.inventory.matching(|card| grants.iter().any(|grant| grant.card == card.id));
        choose::choose(&site, loads, grants.len(), cards & sound & site.allowed).is_some()
    })
}

impl Placement {
    /// Names the chosen cards and resolves each container's share of them.
    pub fn assignment(&self, host: Host, goal: &Goal) -> Assignment {
        let (Some(inventory), Some(request)) = (host.inventory, goal.request.cards.get(self.way))
        else {
            return Assignment::new();
        };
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
pub fn grants_of(request: &Request, way: usize, assignment: &Assignment) -> Vec<Grant> {
    let containers = request.cards.get(way).into_iter().flat_map(|cards| &cards.containers);
    footprint(
        containers.map(|container| container.lifetime).zip(assignment.iter().map(Vec::as_slice)),
    )
}

fn cards_of(choices: &[Choice]) -> CardSet {
    choices.iter().fold(CardSet::EMPTY, |cards, choice| cards | choice.cards)
}
