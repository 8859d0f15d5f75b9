//! Whether one container fits one card.

use crate::model::{CardRequest, CardSet, ContainerRequest, Load, Share, Sharing};

pub fn with_room(loads: &[Load], request: &CardRequest, container: &ContainerRequest) -> CardSet {
    CardSet::matching(loads, |load| fits(load, request, container))
}

#[inline]
pub fn fits(load: &Load, request: &CardRequest, container: &ContainerRequest) -> bool {
    // No short circuit: on a mixed cluster every branch here would be a coin toss.
    has_slots(load, container)
        & admits_class(load, request)
        & has_memory(load, container)
        & has_cores(load, request, container)
        & is_private_enough(load, request, container)
}

pub fn has_slots(load: &Load, container: &ContainerRequest) -> bool {
    container.slots <= load.capacity.slots.saturating_sub(load.used.slots)
}

pub fn admits_class(load: &Load, request: &CardRequest) -> bool {
    let Sharing { class, partitions } = load.sharing;
    let mixes = (class == 0) | (class == request.class) | (request.class == 0);
    let joins = (request.class == Sharing::ONLINE) & Sharing::is_offline(class);
    (mixes | joins)
        & (class != Sharing::ALONE)
        & ((partitions == 0) || partitions.count_ones() <= request.max_partitions)
}

pub fn has_memory(load: &Load, container: &ContainerRequest) -> bool {
    container.share_of(load.capacity).memory
        <= load.capacity.memory.saturating_sub(load.used.memory)
}

/// A container that names no cores still needs some to be left, if the card counts them at all.
pub fn has_cores(load: &Load, request: &CardRequest, container: &ContainerRequest) -> bool {
    let needed = container.share_of(load.capacity).cores.max(u32::from(load.capacity.cores > 0));
    (needed <= load.left().cores) | (request.class == Sharing::ONLINE)
}

pub fn is_private_enough(load: &Load, request: &CardRequest, container: &ContainerRequest) -> bool {
    load.is_idle() | !(request.idle_only | (container.cores == Share::ALL_CORES))
}
