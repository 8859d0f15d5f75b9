use std::fmt;

use serde::Serialize;
use smol_str::SmolStr;

use super::{CardId, CardRequest, Inventory, Lifetime, Link, Share, Sharing};
use crate::text::{numbered_cards, printable};

/// A part of one card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Grant {
    pub card: CardId,
    #[serde(flatten)]
    pub share: Share,
    #[serde(skip)]
    pub sharing: Sharing,
}

impl Grant {
    pub fn new(card: impl Into<CardId>, share: Share) -> Self {
        Self { card: card.into(), share, sharing: Sharing::default() }
    }
}

/// The cards of each container that wants some, in the order of the request.
pub type Assignment = Vec<Vec<Grant>>;

/// All that a codec needs to hand cards over.
pub struct Decision {
    pub request: CardRequest,
    pub assignment: Assignment,
    pub inventory: Inventory,
    /// For each container of several cards, the slowest link of their best ring.
    pub rings: Vec<Option<Link>>,
    /// The pod's job has other pods with cards.
    pub multi_pod: bool,
    pub rank: Option<u32>,
    /// The name of the node's super-pod.
    pub super_pod: Option<SmolStr>,
    /// The number of the pod's run of ranks there, counted over the whole job.
    pub super_pod_rank: Option<u32>,
    /// We made the rank up and the gang's layout rests on it, so it must outlast a restart.
    pub rank_matters: bool,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |(grants, ring): (&Vec<Grant>, &Option<Link>)| {
            let cards = self
                .inventory
                .cards()
                .iter()
                .filter(|card| grants.iter().any(|grant| grant.card == card.id));
            let mut text = match &self.request.pool {
                Some(pool) => format!("{} of {pool}, picked by the device plugin", grants.len()),
                None => numbered_cards(cards.map(|card| card.index)),
            };
            let profile =
                |grant: &Grant| Some(&*self.inventory.card(&grant.card)?.profile_of(grant)?.name);
            let profiles =
                Vec::from_iter(grants.iter().filter_map(profile).filter(|it| !it.is_empty()));
            if !profiles.is_empty() {
                return format!("{text} with the instances {}", printable(&profiles.join(",")));
            }
            let (share, each) = (grants.first(), if grants.len() > 1 { "each " } else { "" });
            let share = share.and_then(|grant| grant.share.describe());
            text.extend(share.map(|share| format!(", {each}with {share}")));
            let ring = ring.map(|ring| ring.name(&self.inventory.kind().plugin.vendor));
            text.extend(ring.map(|ring| format!(" (slowest link between them: {ring})")));
            text
        };
        f.write_str(
            &self.assignment.iter().zip(&self.rings).map(describe).collect::<Vec<_>>().join("; "),
        )
    }
}

/// The most that a pod uses of each card at any moment, given its containers in starting order.
pub fn footprint<'a>(containers: impl IntoIterator<Item = (Lifetime, &'a [Grant])>) -> Vec<Grant> {
    let mut running = Vec::new();
    let mut peak = Vec::new();
    for (lifetime, grants) in containers {
        let mut now = running.clone();
        merge(&mut now, grants, Share::plus);
        widen(&mut peak, &now);
        if lifetime == Lifetime::Lasting {
            running = now;
        }
    }
    peak
}

/// Grows `held` until it covers `more`.
pub fn widen(held: &mut Vec<Grant>, more: &[Grant]) {
    merge(held, more, Share::max);
}

fn merge(into: &mut Vec<Grant>, grants: &[Grant], combine: fn(Share, Share) -> Share) {
    for grant in grants {
        match into.iter_mut().find(|held| held.card == grant.card) {
            Some(held) => {
                held.share = combine(held.share, grant.share);
                held.sharing = held.sharing.join(grant.sharing);
            }
            None => into.push(grant.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Lifetime::{Init, Lasting};
    use super::*;

    fn peak_memory(containers: &[(Lifetime, u32)]) -> u32 {
        let grant = |memory| [Grant::new("a", Share { memory, cores: 0, slots: 1 })];
        let grants: Vec<_> =
            containers.iter().map(|&(life, memory)| (life, grant(memory))).collect();
        footprint(grants.iter().map(|(life, grant)| (*life, &grant[..])))[0].share.memory
    }

    #[test]
    fn an_init_container_overlaps_only_the_sidecars_before_it() {
        assert_eq!(peak_memory(&[(Init, 8000), (Lasting, 4000), (Lasting, 6000)]), 10_000);
        assert_eq!(peak_memory(&[(Lasting, 4000), (Init, 8000), (Lasting, 6000)]), 12_000);
        assert_eq!(peak_memory(&[(Init, 8000), (Init, 9000), (Lasting, 1000)]), 9000);
    }
}
