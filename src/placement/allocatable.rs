//! The kubelet counts a node's devices itself, and rejects a pod for which it has too few.

use super::Site;
use crate::model::{Advert, Lifetime, Load};

/// The offer that the pod would exceed, on top of these loads.
pub fn exceeded<'a>(site: &Site<'a>, loads: &[Load]) -> Option<&'a Advert> {
    let (advert, left) = left(site, loads)?;
    let capacity = loads.get(site.inventory.of_pool(None).first()?)?.capacity;
    // Later containers reuse the devices of init containers.
    let (mut running, mut peak) = (0, 0);
    for container in &site.request.containers {
        let now = running + container.count as u64 * advert.units(container.share_of(capacity));
        peak = peak.max(now);
        if container.lifetime == Lifetime::Lasting {
            running = now;
        }
    }
    (i128::from(peak) > left).then_some(advert)
}

pub fn is_overdrawn(site: &Site, loads: &[Load]) -> bool {
    left(site, loads).is_some_and(|(_, left)| left < 0)
}

pub fn is_limited(site: &Site) -> bool {
    left(site, &site.host.usage.cards).is_some()
}

/// `None` where the kubelet offers all that the cards have. Pods on dead cards count too, as they
/// do for the schedulers.
fn left<'a>(site: &Site<'a>, loads: &[Load]) -> Option<(&'a Advert, i128)> {
    let advert = site.inventory.advert.as_ref().filter(|_| site.request.pool.is_none())?;
    let limit = advert.limit?;
    let named = site.inventory.of_pool(None).iter();
    let used: u64 = named.map(|card| advert.units(loads[card].used)).sum();
    Some((advert, i128::from(limit) - i128::from(used)))
}
