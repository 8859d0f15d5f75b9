use serde::Serialize;

use super::{CardId, Lifetime, Share};

/// A part of one card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Grant {
    pub card: CardId,
    #[serde(flatten)]
    pub share: Share,
}

/// The cards of each container that wants some, in the order of the request.
pub type Assignment = Vec<Vec<Grant>>;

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
            Some(held) => held.share = combine(held.share, grant.share),
            None => into.push(grant.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Lifetime::{Init, Lasting};
    use super::*;

    fn peak_memory(containers: &[(Lifetime, u32)]) -> u32 {
        let grant =
            |memory| [Grant { card: "a".into(), share: Share { memory, cores: 0, slots: 1 } }];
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
