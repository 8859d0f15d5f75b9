//! Fits all of a pod's containers onto a node together.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::choose::choose;
use super::{Choice, Choices, Site, cards_of, fit};
use crate::model::{CardSet, ContainerRequest, Lifetime, Load};

/// How often a container may be moved to make room for a later one.
const RETRIES: u32 = 64;

type Loads = SmallVec<[Load; 8]>;

pub fn pack(site: &Site, loads: &[Load], allowed: CardSet) -> Option<Choices> {
    let containers = site.request.containers.as_slice();
    let allowed = match site.request.idle_only {
        true => allowed & CardSet::matching(loads, Load::is_idle),
        false => allowed,
    };
    if let [only] = containers {
        let eligible = allowed & fit::with_room(loads, site.request, only);
        return Some(smallvec![choose(site, loads, only.count, eligible)?]);
    }

    // The hardest first. Init containers come last, to reuse the cards of the others.
    let capacity = loads[allowed.first()?].capacity;
    let mut order: SmallVec<[usize; 8]> = (0..containers.len()).collect();
    order.sort_by_key(|&index| {
        let container = &containers[index];
        let size = (container.count, container.share_of(capacity).memory, container.cores);
        (container.lifetime == Lifetime::Init, Reverse(size))
    });
    let choices = smallvec![Choice::default(); containers.len()];
    let mut packer = Packer { site, loads, allowed, choices, retries: RETRIES };
    packer.place(&order).then_some(packer.choices)
}

struct Packer<'a> {
    site: &'a Site<'a>,
    loads: &'a [Load],
    allowed: CardSet,
    /// Empty for a container that is not placed yet.
    choices: Choices,
    retries: u32,
}

impl Packer<'_> {
    fn place(&mut self, order: &[usize]) -> bool {
        let Some((&index, rest)) = order.split_first() else {
            return true;
        };
        let container = &self.site.request.containers[index];
        let loads = self.loads_beside(container);
        let mut eligible = self.allowed & fit::with_room(&loads, self.site.request, container);
        if self.site.request.separate_cards {
            eligible = eligible - cards_of(&self.choices);
        }
        while let Some(choice) = self.choose(container, &loads, eligible) {
            self.choices[index] = choice;
            if self.place(rest) {
                return true;
            }
            self.choices[index] = Choice::default();
            let (Some(retries), Some(card)) = (self.retries.checked_sub(1), choice.cards.first())
            else {
                break;
            };
            self.retries = retries;
            eligible = eligible.without(card);
        }
        false
    }

    fn choose(
        &self,
        container: &ContainerRequest,
        loads: &[Load],
        eligible: CardSet,
    ) -> Option<Choice> {
        let among = |cards| choose(self.site, loads, container.count, cards);
        match container.lifetime {
            Lifetime::Init => among(eligible & cards_of(&self.choices)).or_else(|| among(eligible)),
            Lifetime::Lasting => among(eligible),
        }
    }

    /// The node with those of the pod's placed containers that run at the same time as this one.
    fn loads_beside(&self, container: &ContainerRequest) -> Loads {
        let mut loads = Loads::from_slice(self.loads);
        for (other, choice) in self.site.request.containers.iter().zip(&self.choices) {
            let overlaps = other.lifetime == Lifetime::Lasting
                && (container.lifetime == Lifetime::Lasting || other.position < container.position);
            for card in choice.cards.iter().filter(|_| overlaps) {
                loads[card] = loads[card].with(other.share_of(loads[card].capacity));
            }
        }
        loads
    }
}
