use smallvec::SmallVec;

use super::{CardSet, FillWeights, Grant, HostShare, Inventory, Scalars, Share, Sharing};

/// A card, in thousandths.
pub const WHOLE: usize = 1000;

/// One card's capacity, and how much of it is promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub capacity: Share,
    pub used: Share,
    pub sharing: Sharing,
    /// One container has all the cores, though the card may count more than it was given.
    exclusive: bool,
}

impl Load {
    pub fn idle(capacity: Share) -> Self {
        Self { capacity, used: Share::default(), sharing: Sharing::default(), exclusive: false }
    }

    pub fn is_idle(&self) -> bool {
        self.used.slots == 0
    }

    pub fn left(&self) -> Share {
        let left = self.capacity.minus(self.used);
        Share { cores: if self.exclusive { 0 } else { left.cores }, ..left }
    }

    pub fn with(self, share: Share) -> Self {
        let exclusive = self.exclusive | ((share.cores == Share::ALL_CORES) & (share.slots == 1));
        Self { used: self.used.plus(share), exclusive, ..self }
    }

    /// Thousandths of the card that are free in its scarcest dimension. All only if it is idle.
    #[inline]
    pub fn free(&self) -> usize {
        if self.is_idle() {
            return WHOLE;
        }
        let part = |used: u32, of: u32| {
            if of == 0 { 1.0 } else { of.saturating_sub(used) as f32 / of as f32 }
        };
        let scarcest = part(self.used.memory, self.capacity.memory)
            .min(part(self.used.cores, self.capacity.cores));
        let is_open = self.used.slots < self.capacity.slots
            && !self.exclusive
            && self.sharing.class != Sharing::ALONE;
        if is_open { ((scarcest * WHOLE as f32 + 0.5) as usize).min(WHOLE - 1) } else { 0 }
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
    pub scalars: Scalars,
    /// Some of it is for pods that the scheduler does not know to be coming.
    pub has_kept_room: bool,
    /// Kept for speed, until the usage changes.
    pub waste_summary: Option<WasteSummary>,
}

/// What is free on a node, in thousandths of a card, and how much of that may go to waste.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WasteSummary {
    pub free: f32,
    /// The part of the waste that lies on single cards.
    pub remainders: f32,
    pub waste: f32,
}

impl Usage {
    /// A grant on a card that has left the inventory counts for nothing until the card returns.
    pub fn tally<'a>(
        inventory: Option<&Inventory>,
        holds: impl IntoIterator<Item = (HostShare, &'a [Grant])>,
    ) -> Self {
        let cards = inventory.into_iter().flat_map(Inventory::cards);
        let mut usage = Self {
            cards: cards.map(|card| Load::idle(card.capacity)).collect(),
            ..Self::default()
        };
        usage.add(inventory, holds);
        usage
    }

    pub fn add<'a>(
        &mut self,
        inventory: Option<&Inventory>,
        holds: impl IntoIterator<Item = (HostShare, &'a [Grant])>,
    ) {
        self.waste_summary = None;
        for (host, grants) in holds {
            self.host = self.host.plus(host);
            for grant in grants {
                if let Some(card) =
                    inventory.and_then(|inventory| inventory.locate(&grant.card, &self.cards))
                {
                    self.take(card, grant.share, grant.sharing);
                }
            }
        }
        self.idle = CardSet::matching(&self.cards, Load::is_idle);
        let total_fill: f32 = self.cards.iter().map(|load| load.fill(FillWeights::default())).sum();
        self.fill = total_fill / self.cards.len().max(1) as f32;
    }

    /// Whether everything that `earlier` had taken is still taken.
    pub fn covers(&self, earlier: &Self) -> bool {
        let covers = |(now, then): (&Load, &Load)| {
            then.used.within(now.used)
                && now.sharing.join(then.sharing) == now.sharing
                && now.exclusive >= then.exclusive
        };
        earlier.host.within(self.host)
            && earlier.scalars.within(&self.scalars)
            && self.has_kept_room >= earlier.has_kept_room
            && self.cards.iter().zip(&earlier.cards).all(covers)
    }

    /// Leaves the mean fill as it was.
    pub fn take(&mut self, card: usize, share: Share, sharing: Sharing) {
        let load = &mut self.cards[card];
        let overlaps = sharing.class == Sharing::INSTANCES
            && load.sharing.partitions & sharing.partitions != 0;
        let sharing =
            Sharing { class: if overlaps { Sharing::ALONE } else { sharing.class }, ..sharing };
        *load = Load { sharing: load.sharing.join(sharing), ..load.with(share) };
        (self.idle, self.waste_summary) = (self.idle.without(card), None);
    }
}
