use std::sync::Arc;

use super::{Card, CardSet, CardType, Grant, Load, MAX_CARDS, Rules, Share, Strings};

/// One node's cards, in index order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    kind: CardType,
    /// Shared, since each write to a node copies the node.
    cards: Arc<[Card]>,
    in_service: CardSet,
    /// The cards that belong to no pool.
    named: CardSet,
    /// The cards that have profiles.
    divided: CardSet,
    pub rules: Option<Arc<Rules>>,
    /// How many cards the machine has.
    pub size: usize,
    /// The plugin leaves out the cards that are in use or cut up, so one that goes is not lost.
    pub is_partial: bool,
    pub estimates: Vec<Estimate>,
    pub advertised: Option<Advertised>,
    /// What the codec needs again at hand-over.
    pub details: Strings,
}

/// How the plugin offers the named cards to the kubelet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertised {
    pub resource: Arc<str>,
    /// A unit is a core of a card, and not a slot.
    pub in_cores: bool,
    /// The node's allocatable amount, if that is less than the cards come to.
    pub limit: Option<u64>,
}

impl Advertised {
    /// What this much of a card is to the kubelet.
    pub fn units(&self, share: Share) -> u64 {
        (if self.in_cores { share.cores } else { share.slots }).into()
    }
}

/// What a plugin that picks the cards itself says that it could do for a pod of `count` cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    pub count: usize,
    /// Score terms, from 0 to [`Self::BEST`].
    pub links: Option<u16>,
    pub fragmentation: Option<u16>,
}

impl Estimate {
    pub const BEST: u16 = 10_000;
}

impl Inventory {
    pub fn new(kind: CardType, mut cards: Vec<Card>) -> Result<Self, String> {
        if cards.len() > MAX_CARDS {
            return Err(format!("{} cards; the limit is {MAX_CARDS}", cards.len()));
        }
        cards.sort_by(|a, b| (a.index, &a.id).cmp(&(b.index, &b.id)));
        for (position, card) in cards.iter().enumerate() {
            // One card listed twice would be given away twice.
            let is_twin = |other: &Card| {
                other.id == card.id || (other.alias.is_some() && other.alias == card.alias)
            };
            if cards[..position].iter().any(is_twin) {
                return Err(format!("card {} is listed twice", crate::text::quoted(&card.id)));
            }
        }
        let in_service = CardSet::matching(&cards, |card| card.outage.is_none());
        let named = CardSet::matching(&cards, |card| card.pool.is_none());
        Ok(Self {
            kind,
            size: cards.len(),
            is_partial: false,
            divided: CardSet::matching(&cards, |card| !card.profiles.is_empty()),
            cards: cards.into(),
            in_service,
            named,
            rules: None,
            estimates: Vec::new(),
            advertised: None,
            details: Strings::new(),
        })
    }

    pub fn kind(&self) -> &CardType {
        &self.kind
    }

    pub fn cards(&self) -> &[Card] {
        &self.cards
    }

    /// The card that an operator or a fault report means by this id or index.
    pub fn card_called(&self, name: &str) -> Option<&Card> {
        self.cards().iter().find(|card| card.is_called(name))
    }

    /// Whether a card that is not listed is gone. An empty list says more of the plugin than of the cards.
    pub fn is_complete(&self) -> bool {
        !self.is_partial && !self.of_pool(None).is_empty()
    }

    pub fn in_service(&self) -> CardSet {
        self.in_service
    }

    /// The cards that are given out as instances.
    pub fn divided(&self) -> CardSet {
        self.divided
    }

    /// How many slots these cards have.
    pub fn slots(&self, cards: CardSet) -> u64 {
        cards.iter().map(|card| u64::from(self.cards[card].capacity.slots)).sum()
    }

    /// The units of this pool; or, for `None`, the cards that have names.
    pub fn of_pool(&self, pool: Option<&str>) -> CardSet {
        match pool {
            None => self.named,
            Some(_) => self.matching(|card| card.pool.as_deref() == pool),
        }
    }

    /// The card on which a grant counts. In a pool that is the first with a free slot, else the last.
    pub fn locate(&self, id: &str, loads: &[Load]) -> Option<usize> {
        let answering = (0..self.cards.len()).filter(|&card| self.cards[card].answers_to(id));
        let takes_it =
            |&card: &usize| self.cards[card].pool.is_none() || loads[card].left().slots > 0;
        answering.clone().find(takes_it).or_else(|| answering.clone().next_back())
    }

    /// The first card that answers to this id.
    pub fn card(&self, id: &str) -> Option<&Card> {
        self.cards.iter().find(|card| card.answers_to(id))
    }

    /// The cards that these grants are on. For a pool, that is all its units.
    pub fn granted(&self, grants: &[Grant]) -> CardSet {
        self.matching(|card| grants.iter().any(|grant| card.answers_to(&grant.card)))
    }

    pub fn matching(&self, test: impl Fn(&Card) -> bool) -> CardSet {
        CardSet::matching(&self.cards, test)
    }

    /// The named cards, grouped by `key`, in the order of each group's first card.
    pub fn groups<K: PartialEq>(&self, key: impl Fn(&Card) -> K) -> impl Iterator<Item = CardSet> {
        let mut rest = self.named;
        std::iter::from_fn(move || {
            let first = key(&self.cards[rest.first()?]);
            let group = rest & self.matching(|card| key(card) == first);
            rest = rest - group;
            Some(group)
        })
    }

    /// As it would be if every card were in service, and the kubelet offered them all.
    pub fn repair(&mut self) {
        self.amend(|card| card.outage = None);
        self.advertised.iter_mut().for_each(|advertised| advertised.limit = None);
    }

    /// `edit` must leave each card's id, index and pool alone.
    pub fn amend(&mut self, edit: impl FnMut(&mut Card)) {
        Arc::make_mut(&mut self.cards).iter_mut().for_each(edit);
        self.in_service = self.matching(|card| card.outage.is_none());
    }
}
