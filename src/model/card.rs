use std::sync::Arc;

use serde::Serialize;

use super::{CardSet, MAX_CARDS};

pub type CardId = Arc<str>;

/// Names a device-plugin contract. A request is only ever served by an inventory of its own kind.
pub type Kind = Arc<str>;

/// An amount of one card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Share {
    #[serde(rename = "memoryMiB")]
    pub memory: u32,
    pub cores: u32,
    pub slots: u32,
}

impl Share {
    /// Saturates, because records are text that anyone may have written.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u32::saturating_add)
    }

    pub fn max(self, other: Self) -> Self {
        self.zip(other, u32::max)
    }

    pub fn within(self, limit: Self) -> bool {
        self.max(limit) == limit
    }

    fn zip(self, other: Self, combine: fn(u32, u32) -> u32) -> Self {
        Self {
            memory: combine(self.memory, other.memory),
            cores: combine(self.cores, other.cores),
            slots: combine(self.slots, other.slots),
        }
    }
}

/// Why a registered card takes no new pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// The card runs in the named mode, which we cannot allocate.
    UnsupportedMode(&'static str),
    Unhealthy,
    Cordoned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub id: CardId,
    /// The number that the vendor's tools and fault reports use.
    pub index: u32,
    pub model: Arc<str>,
    pub mode: Arc<str>,
    pub numa: i32,
    pub capacity: Share,
    pub outage: Option<Outage>,
}

/// One node's cards, in index order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    kind: Kind,
    cards: Vec<Card>,
    in_service: CardSet,
}

impl Inventory {
    pub fn new(kind: Kind, mut cards: Vec<Card>) -> Result<Self, String> {
        if cards.len() > MAX_CARDS {
            return Err(format!("{} cards; the limit is {MAX_CARDS}", cards.len()));
        }
        cards.sort_by(|a, b| (a.index, &a.id).cmp(&(b.index, &b.id)));
        for (position, card) in cards.iter().enumerate() {
            // One card listed twice would be given away twice.
            if cards[..position].iter().any(|other| other.id == card.id) {
                return Err(format!("card {} is listed twice", crate::text::quoted(&card.id)));
            }
        }
        let in_service = CardSet::matching(&cards, |card| card.outage.is_none());
        Ok(Self { kind, cards, in_service })
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    pub fn cards(&self) -> &[Card] {
        &self.cards
    }

    pub fn all(&self) -> CardSet {
        CardSet::first_n(self.cards.len())
    }

    pub fn in_service(&self) -> CardSet {
        self.in_service
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.cards.iter().position(|card| &*card.id == id)
    }

    pub fn matching(&self, test: impl Fn(&Card) -> bool) -> CardSet {
        CardSet::matching(&self.cards, test)
    }

    /// The cards of each NUMA node.
    pub fn numa_groups(&self) -> impl Iterator<Item = CardSet> {
        let mut rest = self.all();
        std::iter::from_fn(move || {
            let numa = self.cards[rest.first()?].numa;
            let group = self.matching(|card| card.numa == numa);
            rest = rest - group;
            Some(group)
        })
    }
}
