//! The devices that a scheduler has picked for a claim, and which others would do in their place.
//!
//! Nobody checks an allocation after us. So a device stands in for a picked one only if we are sure
//! that the claim allows it, and that the rest of the result stays true of it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::driver::{self, CORES, MEMORY};
use super::expression::Expression;
use super::objects::{DeviceResult, ExactRequest, expressions};
use super::{Claim, Dra};
use crate::k8s::objects::Pod;
use crate::model::{
    Attribute, CardId, CardRequest, CardType, ClaimAllocation, ContainerRequest, Device, Grant,
    Lifetime, Memory, Selector, Taint, Tolerations,
};
use crate::text::quoted;

pub struct Pick {
    /// As it was picked. Its grants are in the order of the containers of both requests.
    pub allocation: ClaimAllocation,
    /// The requests that its cards may answer, best first: for any cards that would do, if the pick
    /// may be swapped, and for just the picked ones.
    pub alternatives: Vec<CardRequest>,
    /// The position among the claim's results of each grant.
    positions: Vec<usize>,
    cards: Vec<(CardId, Arc<Device>)>,
}

/// The results of one request, or of several that ask for the same.
struct Group {
    positions: Vec<usize>,
    grants: Vec<Grant>,
    container: ContainerRequest,
    /// The cards that may stand in for any of them.
    allowed: Option<Vec<String>>,
}

impl Dra {
    /// `None` if no card of a named driver was picked. An error is a reason to deny the write.
    /// `scheduled` is the pod, if a scheduler has made the pick. Only such a pick is swapped, and
    /// only another writer's is checked against the claim.
    pub fn pick(&self, claim: &Claim, scheduled: Option<&Pod>) -> Result<Option<Pick>, String> {
        let Some(allocation) = &claim.status.allocation else { return Ok(None) };
        let (mut ours, mut place) = (Vec::new(), None);
        for (position, result) in claim.results().iter().enumerate() {
            if result.admin_access || !self.named.contains(&result.driver) {
                continue;
            }
            let node = self.node_of(allocation, result);
            let (_, is_card) = self.device(&node, result).ok_or_else(|| {
                format!(
                    "no ResourceSlice that toposched has seen has the device {}",
                    quoted(&result.device)
                )
            })?;
            let driver = self.drivers_on(&node).into_iter().next();
            if let Some(driver) = driver.filter(|it| is_card && it.name == result.driver) {
                if place.get_or_insert_with(|| (node.clone(), driver)).0 != node {
                    return Err("the devices are on different nodes".into());
                }
                ours.push((position, result));
            }
        }
        let Some((node, driver)) = place else { return Ok(None) };
        let cards = self.cards(&node, &driver.name).into_iter();
        let cards: Vec<_> =
            cards.map(|it| (driver::card_id(&node, &it.pool, &it.name), it)).collect();
        let constraints = &claim.spec.devices.constraints;
        // Only a constraint on all of our cards, and on nothing else, leaves its value to us.
        let (free, fixed): (Vec<_>, Vec<_>) = constraints.iter().partition(|constraint| {
            let is_ours = |position| ours.iter().any(|(own, _)| *own == position);
            let mut results = claim.results().iter().enumerate();
            constraint.match_attribute.is_some()
                && results.all(|(position, it)| constraint.covers(&it.request) == is_ours(position))
        });
        let match_attributes: Vec<_> =
            free.iter().filter_map(|it| it.match_attribute.clone()).collect();

        let mut groups: Vec<Group> = Vec::new();
        for &(position, result) in &ours {
            let Some((_, picked)) = cards.iter().find(|(_, card)| result.names(card)) else {
                continue;
            };
            let request = claim.spec.request(&result.request);
            let allows = |card: &Device| request.map_or(Some(false), |it| self.allows(it, card));
            if scheduled.is_none() && allows(picked) == Some(false) {
                return Err(format!(
                    "the claim does not allow the device {}",
                    quoted(&result.device)
                ));
            }
            let keeps_constraints = |card: &Device| {
                let known =
                    |name: &str| card.attribute(name).filter(|it| **it != Attribute::Unknown);
                let mut covering = fixed.iter().filter(|it| it.covers(&result.request));
                match_attributes.iter().all(|name| known(name).is_some())
                    && covering.all(|it| {
                        let name = it.match_attribute.as_deref();
                        name.is_some_and(|it| {
                            known(it).is_some() && known(it) == picked.attribute(it)
                        })
                    })
            };
            let stands_in = |card: &Device| {
                allows(card) == Some(true)
                    && keeps_constraints(card)
                    && is_like(claim, result, picked, card)
            };
            let ids =
                cards.iter().filter(|(_, card)| stands_in(card)).map(|(id, _)| id.to_string());
            let allowed = stands_in(picked).then(|| ids.collect());
            let (grant, container) =
                (result.grant(&node, Some(picked)), container(result, picked, &node));
            let is_alike = |it: &&mut Group| {
                let is_same_request = claim.results()[it.positions[0]].request == result.request;
                (it.allowed == allowed && it.container == container)
                    && (is_same_request || !picked.is_shareable)
            };
            match groups.iter_mut().find(is_alike) {
                Some(group) => {
                    group.positions.push(position);
                    group.grants.push(grant);
                }
                None => groups.push(Group {
                    positions: vec![position],
                    grants: vec![grant],
                    container,
                    allowed,
                }),
            }
        }
        // A card that stays fixes the value that the others must match.
        let can_swap = scheduled.is_some()
            && groups.iter().any(|it| it.allowed.is_some())
            && (match_attributes.is_empty() || groups.iter().all(|it| it.allowed.is_some()));
        let swappable = CardRequest { match_attributes, ..request(driver.kind(), &groups, true) };
        let mut alternatives = Vec::from_iter(can_swap.then_some(swappable));
        // A swap could take the very card that the scheduler has picked for another claim of the pod.
        let is_needed = |pod| self.has_fixed_claims(pod, claim, &cards);
        alternatives.insert(
            if scheduled.is_some_and(is_needed) { 0 } else { alternatives.len() },
            request(driver.kind(), &groups, false),
        );
        Ok(Some(Pick {
            allocation: claim
                .allocation(node, groups.iter().flat_map(|it| it.grants.clone()).collect()),
            alternatives,
            positions: groups.iter().flat_map(|it| it.positions.clone()).collect(),
            cards,
        }))
    }

    /// Whether the pod has another claim to allocate whose pick we could not change.
    fn has_fixed_claims(&self, pod: &Pod, claim: &Claim, cards: &[(CardId, Arc<Device>)]) -> bool {
        let is_to_come = |it: &Claim| !it.is_allocated() && it.reference != claim.reference;
        let is_fixed = |request: &ExactRequest, card: &Device| {
            self.allows(request, card).is_none_or(|is_allowed| is_allowed && card.has_side_effects)
        };
        let mut others = self.claims_of(pod).flatten().filter(|(_, it)| it.is_none_or(is_to_come));
        others.any(|(spec, _)| {
            spec.devices
                .constraints
                .iter()
                .any(|it| it.match_attribute.is_none() || spec.devices.requests.len() > 1)
                || spec
                    .options()
                    .any(|request| cards.iter().any(|(_, card)| is_fixed(request, card)))
        })
    }

    /// Whether the request allows the card. `None` if we cannot be sure.
    fn allows(&self, request: &ExactRequest, card: &Device) -> Option<bool> {
        let class = self.classes.get(&request.device_class_name)?;
        let is_tolerated = |taint: &Taint| taint.is_tolerated(&request.tolerations);
        let selectors = expressions(&class.selectors).chain(expressions(&request.selectors));
        match Expression::all(selectors, card)? && card.taints.iter().all(is_tolerated) {
            true if !request.is_exact_count() => None,
            answer => Some(answer),
        }
    }
}

/// Whether the rest of the result, which we leave as it is, would be the same with this card.
fn is_like(claim: &Claim, result: &DeviceResult, picked: &Device, card: &Device) -> bool {
    let is_counted = |(name, _): &(smol_str::SmolStr, _)| [MEMORY, CORES].contains(&name.as_str());
    let names_capacity =
        claim.spec.request(&result.request).is_none_or(|it| !it.capacity.requests.is_empty());
    !card.has_side_effects
        && card.is_shareable == result.is_share()
        && (!card.is_shareable || card.capacity.iter().all(is_counted))
        && (card.capacity == picked.capacity || !(card.is_shareable || names_capacity))
}

/// What the result takes of its card, or of one that stands in for it.
fn container(result: &DeviceResult, picked: &Device, node: &str) -> ContainerRequest {
    let (share, whole) =
        (result.grant(node, Some(picked)).share, ContainerRequest::whole(0, Lifetime::Lasting, 1));
    match (result.is_share(), picked.is_shareable) {
        (true, _) => {
            ContainerRequest { memory: Memory::MiB(share.memory), cores: share.cores, ..whole }
        }
        (false, true) => ContainerRequest { slots: driver::capacity(picked).slots, ..whole },
        (false, false) => whole,
    }
}

/// A container for each group. The scheduler may give one request two shares of a card, which a
/// container cannot have, so such a group is split if its cards must stay.
fn request(kind: CardType, groups: &[Group], may_swap: bool) -> CardRequest {
    let (mut containers, mut selectors) = (Vec::new(), Vec::new());
    for group in groups {
        let picked: Vec<String> = group.grants.iter().map(|it| it.card.to_string()).collect();
        let has_repeats = (1..picked.len()).any(|at| picked[..at].contains(&picked[at]));
        let allowed = group.allowed.as_ref().filter(|_| may_swap);
        for ids in picked.chunks(if has_repeats && allowed.is_none() { 1 } else { picked.len() }) {
            containers.push(ContainerRequest { count: ids.len(), ..group.container });
            let ids = allowed.map_or(ids, Vec::as_slice).to_vec();
            selectors.push(vec![Selector::Id { ids, wanted: true }]);
        }
    }
    // The lists of ids leave out the cards whose taints are not tolerated.
    CardRequest {
        tolerations: Tolerations(vec![Taint::any_toleration()]),
        ..CardRequest::selecting(kind, containers, selectors)
    }
}

impl Pick {
    /// The claim with these cards in place of the picked ones.
    pub fn with_cards(&self, cards: &[CardId]) -> ClaimAllocation {
        let swap = |(picked, card): (&Grant, &CardId)| {
            let is_whole = picked.sharing == Default::default()
                && self.device(card).is_some_and(|it| !it.is_shareable);
            let all = self.device(card).filter(|_| is_whole).map(|it| driver::capacity(it));
            Grant { card: card.clone(), share: all.unwrap_or(picked.share), ..*picked }
        };
        let grants = self.allocation.grants.iter().zip(cards).map(swap).collect();
        ClaimAllocation { grants, ..self.allocation.clone() }
    }

    /// The JSON patch that gives the claim these cards. It is empty if they are the picked ones.
    pub fn patch(&self, cards: &[CardId]) -> Vec<Value> {
        let picked = self.allocation.grants.iter().map(|grant| &grant.card);
        let changes =
            self.positions.iter().zip(picked.zip(cards)).filter(|(_, (old, new))| old != new);
        let devices =
            changes.filter_map(|(position, (_, new))| Some((position, self.device(new)?)));
        let replace = |(position, device): (&usize, &Arc<Device>)| {
            [("pool", &device.pool), ("device", &device.name)].map(|(field, value)| {
                let path = format!("/status/allocation/devices/results/{position}/{field}");
                json!({"op": "replace", "path": path, "value": value})
            })
        };
        devices.flat_map(replace).collect()
    }

    fn device(&self, card: &str) -> Option<&Arc<Device>> {
        self.cards.iter().find(|(id, _)| **id == *card).map(|(_, device)| device)
    }
}
