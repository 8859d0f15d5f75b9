use smallvec::SmallVec;

use super::{CardSet, FillWeights, Grant, HostShare, Inventory, Share, Sharing};

/// One card's capacity, and how much of it is promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub capacity: Share,
    pub used: Share,
    pub sharing: Sharing,
}

impl Load {
    pub fn idle(capacity: Share) -> Self {
        Self { capacity, used: Share::default(), sharing: Sharing::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.used.slots == 0
    }

    pub fn with(self, share: Share) -> Self {
        Self { used: self.used.plus(share), ..self }
    }

    /// From 0 (idle) to 1 (full in every dimension).
    pub fn fill(&self, weights: FillWeights) -> f32 {
        let by_slots =
            self.used.slots.min(self.capacity.slots) as f32 / self.capacity.slots.max(1) as f32;
        // A dimension that the card does not count follows its slots.
        let part =
            |used: u32, of: u32| if of == 0 { by_slots } else { used.min(of) as f32 / of as f32 };
        let (memory, cores, slots) =
            (weights.memory as f32, weights.cores as f32, weights.slots as f32);
        (memory * part(self.used.memory, self.capacity.memory)
            + cores * part(self.used.cores, self.capacity.cores)
            + slots * by_slots)
            / (memory + cores + slots)
    }
}

/// What is promised on one node, laid out so that a scheduling call follows no pointer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// In inventory order.
    pub cards: SmallVec<[Load; 8]>,
    pub idle: CardSet,
    /// The mean fill of the cards.
    pub fill: f32,
    pub host: HostShare,
}

impl Usage {
    /// A grant on a card that has left the inventory counts for nothing until the card returns.
    pub fn tally<'a>(
        inventory: Option<&Inventory>,
        holds: impl IntoIterator<Item = (HostShare, &'a [Grant])>,
    ) -> Self {
        let mut cards: SmallVec<[Load; 8]> = (inventory.into_iter().flat_map(Inventory::cards))
            .map(|card| Load::idle(card.capacity))
            .collect();
        let mut host = HostShare::default();
        for (host_share, grants) in holds {
            host = host.plus(host_share);
            for grant in grants {
                if let Some(card) =
                    inventory.and_then(|inventory| inventory.locate(&grant.card, &cards))
                {
                    cards[card] = cards[card].with(grant.share);
                    cards[card].sharing = cards[card].sharing.join(grant.sharing);
                }
            }
        }
        let total_fill: f32 = cards.iter().map(|load| load.fill(FillWeights::default())).sum();
        Self {
            idle: CardSet::matching(&cards, Load::is_idle),
            fill: total_fill / cards.len().max(1) as f32,
            cards,
            host,
        }
    }
}
