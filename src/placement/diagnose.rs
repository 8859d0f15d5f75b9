//! Finds the reason, once a pod is known not to fit.

use smallvec::SmallVec;

use super::{EligibleCards, allocatable, choose, fit, instances, pack};
use crate::model::{CardSet, Layout, Load, Reason, Refusal};

pub fn diagnose(eligible: &EligibleCards) -> Refusal {
    let loads = &eligible.node.usage.cards;
    let emptied =
        || loads.iter().map(|load| Load::idle(load.capacity)).collect::<SmallVec<[Load; 8]>>();
    if let Some(advertised) = allocatable::exceeded(eligible, loads)
        && pack::pack(eligible, loads, eligible.allowed).is_some()
    {
        let eviction_could_help = allocatable::exceeded(eligible, &emptied()).is_none();
        let reason = Reason::NotAllocatable(advertised.resource.clone());
        return Refusal { reason, eviction_could_help };
    }
    let eviction_could_help = match eligible.request.containers.as_slice() {
        // The common case needs no card choice.
        [only]
            if eligible.rules.is_none()
                && !eligible.is_divided
                && !eligible.request.same_numa
                && eligible.request.match_attributes.is_empty()
                && !eligible.request.direct_ring =>
        {
            let large_enough = |&card: &usize| {
                fit::fits(&Load::idle(loads[card].capacity), eligible.request, only)
            };
            eligible.allowed.iter().filter(large_enough).nth(only.count - 1).is_some()
        }
        _ => pack::pack(eligible, &emptied(), eligible.allowed).is_some(),
    };
    // If not even the empty node would do, that lasting obstacle is the one to report.
    let empty = (!eviction_could_help).then(emptied);
    let loads = empty.as_ref().unwrap_or(loads);
    let mut containers = 0..eligible.request.containers.len();
    let reason = sidelined(eligible, loads)
        .or_else(|| eligible.is_divided.then(|| instances::obstacle(eligible)))
        .or_else(|| containers.find_map(|container| obstacle(eligible, loads, container)))
        .or_else(|| unmatched(eligible, loads))
        .unwrap_or(Reason::ContainersClash);
    Refusal { reason, eviction_could_help }
}

/// Blames a fault or an outage if the pod would fit but for it.
fn sidelined(eligible: &EligibleCards, loads: &[Load]) -> Option<Reason> {
    let sidelined = eligible.selected - eligible.allowed;
    if sidelined.is_empty() {
        return None;
    }
    let needed = super::cards_of(&pack::pack(eligible, loads, eligible.selected)?) & sidelined;
    match eligible.health.fault_on(needed & eligible.inventory.in_service()) {
        Some(fault) => Some(Reason::CardFault(fault.code.clone())),
        None => eligible.inventory.cards()[needed.first()?].outage.map(Reason::OutOfService),
    }
}

fn unmatched(eligible: &EligibleCards, loads: &[Load]) -> Option<Reason> {
    let attribute = eligible.request.match_attributes.first()?;
    pack::ignoring_matches(eligible, loads, eligible.selected)?;
    Some(Reason::NoMatchingCards(attribute.clone()))
}

/// The first rule that leaves this container, taken alone, with too few cards.
fn obstacle(eligible: &EligibleCards, loads: &[Load], index: usize) -> Option<Reason> {
    let container = &eligible.request.containers[index];
    let needed = container.count;
    let present = eligible.inventory.of_pool(eligible.request.pool.as_deref()).len();
    if present < needed {
        return Some(Reason::TooFewCards { needed, present });
    }
    let layout = match eligible.rules.map(|rules| rules.layout(needed)) {
        Some(None) => return Some(Reason::SizeNotAllowed(needed)),
        layout => layout.flatten().unwrap_or(Layout::Any),
    };
    // Some cards may be out of service too, but the pod would not fit even with them.
    let mut left = eligible.selected_by(index, eligible.selected);
    if left.len() < needed {
        return Some(Reason::NotSelected);
    }
    let mut too_few = |rule: &dyn Fn(&Load) -> bool| {
        left = left & CardSet::matching(loads, rule);
        left.len() < needed
    };
    if too_few(&|load| container.share_of(load.capacity).memory <= load.capacity.memory) {
        return Some(Reason::CardsTooSmall(container.memory));
    }
    if too_few(&|load| fit::has_memory(load, container)) {
        return Some(Reason::Memory(container.memory));
    }
    if too_few(&|load| fit::has_cores(load, eligible.request, container)) {
        return Some(Reason::Cores(container.cores));
    }
    if too_few(&|load| fit::has_slots(load, container)) {
        let unsliced = loads.iter().all(|load| load.capacity.slots == 1);
        return Some(if unsliced { Reason::Taken } else { Reason::Slots });
    }
    if too_few(&|load| fit::admits_class(load, eligible.request)) {
        return Some(Reason::OtherClass);
    }
    if too_few(&|load| fit::is_private_enough(load, eligible.request, container)) {
        return Some(Reason::NotIdle);
    }
    if choose::ignoring_ring(eligible, loads, needed, left).is_none() {
        return Some(if layout == Layout::Any {
            Reason::NumaSplit
        } else {
            Reason::Layout(layout)
        });
    }
    choose::choose(eligible, loads, needed, left).is_none().then_some(Reason::NoDirectRing)
}
