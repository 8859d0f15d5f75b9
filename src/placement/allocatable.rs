//! The kubelet counts a node's devices itself, and rejects a pod for which it has too few.

use super::EligibleCards;
use crate::model::{Advertised, Load};

/// The offer that the pod would exceed, on top of these loads.
pub fn exceeded<'a>(eligible: &EligibleCards<'a>, loads: &[Load]) -> Option<&'a Advertised> {
    let (advertised, left) = left(eligible, loads)?;
    let capacity = loads.get(eligible.inventory.of_pool(None).first()?)?.capacity;
    let peak =
        eligible.request.peak(|it| it.count as u64 * advertised.units(it.share_of(capacity)));
    (i128::from(peak) > left).then_some(advertised)
}

pub fn is_overdrawn(eligible: &EligibleCards, loads: &[Load]) -> bool {
    left(eligible, loads).is_some_and(|(_, left)| left < 0)
}

pub fn is_limited(eligible: &EligibleCards) -> bool {
    left(eligible, &eligible.node.usage.cards).is_some()
}

/// `None` where the kubelet offers all that the cards have. Pods on dead cards count too, as they
/// do for the schedulers.
fn left<'a>(eligible: &EligibleCards<'a>, loads: &[Load]) -> Option<(&'a Advertised, i128)> {
    let advertised =
        eligible.inventory.advertised.as_ref().filter(|_| eligible.request.pool.is_none())?;
    let limit = advertised.limit?;
    let named = eligible.inventory.of_pool(None).iter();
    let used: u64 = named.map(|card| advertised.units(loads[card].used)).sum();
    Some((advertised, i128::from(limit) - i128::from(used)))
}
