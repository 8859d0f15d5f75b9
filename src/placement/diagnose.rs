//! Finds the reason, once a pod is known not to fit.

use smallvec::SmallVec;

use super::{Site, allocatable, choose, fit, pack};
use crate::model::{CardSet, ContainerRequest, Layout, Load, Reason, Refusal};

pub fn diagnose(site: &Site) -> Refusal {
    let loads = &site.host.usage.cards;
    let emptied =
        || loads.iter().map(|load| Load::idle(load.capacity)).collect::<SmallVec<[Load; 8]>>();
    if let Some(advert) = allocatable::exceeded(site, loads)
        && pack::pack(site, loads, site.allowed).is_some()
    {
        let eviction_could_help = allocatable::exceeded(site, &emptied()).is_none();
        let reason = Reason::NotAllocatable(advert.resource.clone());
        return Refusal { reason, eviction_could_help };
    }
    let eviction_could_help = match site.request.containers.as_slice() {
        // The common case needs no card choice.
        [only] if site.rules.is_none() && !site.request.same_numa && !site.request.direct_ring => {
            let large_enough =
                |&card: &usize| fit::fits(&Load::idle(loads[card].capacity), site.request, only);
            site.allowed.iter().filter(large_enough).nth(only.count - 1).is_some()
        }
        _ => pack::pack(site, &emptied(), site.allowed).is_some(),
    };
    // If not even the empty node would do, that lasting obstacle is the one to report.
    let empty = (!eviction_could_help).then(emptied);
    let loads = empty.as_ref().unwrap_or(loads);
    let mut containers = site.request.containers.iter();
    let reason = sidelined(site, loads)
        .or_else(|| containers.find_map(|container| obstacle(site, loads, container)))
        .unwrap_or(Reason::ContainersClash);
    Refusal { reason, eviction_could_help }
}

/// Blames a fault or an outage if the pod would fit but for it.
fn sidelined(site: &Site, loads: &[Load]) -> Option<Reason> {
    let sidelined = site.selected - site.allowed;
    if sidelined.is_empty() {
        return None;
    }
    let needed = super::cards_of(&pack::pack(site, loads, site.selected)?) & sidelined;
    let fault = site.health.code_for(needed);
    match fault {
        Some(code) => Some(Reason::CardFault(code.clone())),
        None => site.inventory.cards()[needed.first()?].outage.map(Reason::OutOfService),
    }
}

/// The first rule that leaves this container, taken alone, with too few cards.
fn obstacle(site: &Site, loads: &[Load], container: &ContainerRequest) -> Option<Reason> {
    let needed = container.count;
    let present = site.inventory.of_pool(site.request.pool.as_deref()).len();
    if present < needed {
        return Some(Reason::TooFewCards { needed, present });
    }
    let layout = match site.rules.map(|rules| rules.layout(needed)) {
        Some(None) => return Some(Reason::SizeNotAllowed(needed)),
        layout => layout.flatten().unwrap_or(Layout::Any),
    };
    // Some cards may be out of service too, but the pod would not fit even with them.
    let mut left = site.selected;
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
    if too_few(&|load| fit::has_cores(load, container)) {
        return Some(Reason::Cores(container.cores));
    }
    if too_few(&|load| fit::has_slots(load, container)) {
        let unsliced = loads.iter().all(|load| load.capacity.slots == 1);
        return Some(if unsliced { Reason::Taken } else { Reason::Slots });
    }
    if too_few(&|load| fit::admits_class(load, site.request)) {
        return Some(Reason::OtherClass);
    }
    if too_few(&|load| fit::is_private_enough(load, site.request, container)) {
        return Some(Reason::NotIdle);
    }
    if choose::ignoring_ring(site, loads, needed, left).is_none() {
        return Some(if layout == Layout::Any {
            Reason::NumaSplit
        } else {
            Reason::Layout(layout)
        });
    }
    choose::choose(site, loads, needed, left).is_none().then_some(Reason::NoDirectRing)
}
