//! Fits all of a pod's containers onto a node together.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::choose::choose;
use super::{Choice, Choices, EligibleCards, cards_of, fit, instances};
use crate::model::{Attribute, Card, CardSet, ContainerRequest, Lifetime, Load};

/// How many times a container may be moved to make room for a later one.
const RETRIES: u32 = 64;

type Loads = SmallVec<[Load; 8]>;

#[inline]
pub fn pack(eligible: &EligibleCards, loads: &[Load], allowed: CardSet) -> Option<Choices> {
    if eligible.is_divided {
        return instances::pack(eligible, loads, allowed);
    }
    let names = &eligible.request.match_attributes;
    if names.is_empty() {
        return ignoring_matches(eligible, loads, allowed);
    }
    let values = |card: &Card| -> Option<Vec<Attribute>> {
        names.iter().map(|name| card.device.as_ref()?.attribute(name).cloned()).collect()
    };
    let allowed = allowed & eligible.inventory.matching(|card| values(card).is_some());
    let packed = eligible.inventory.groups(values).filter_map(|group| {
        let choices = ignoring_matches(eligible, loads, allowed & group)?;
        let quality = choices.iter().filter_map(|choice| choice.quality).min();
        Some(((Reverse(quality), (group & eligible.node.usage.idle).len()), choices))
    });
    // The best links, and among equals the fullest group.
    packed.min_by_key(|(rank, _)| *rank).map(|(_, choices)| choices)
}

pub fn ignoring_matches(
    eligible: &EligibleCards,
    loads: &[Load],
    allowed: CardSet,
) -> Option<Choices> {
    let containers = eligible.request.containers.as_slice();
    let allowed = match eligible.request.idle_only {
        true => allowed & CardSet::matching(loads, Load::is_idle),
        false => allowed,
    };
    if let [only] = containers {
        let with_room = allowed & fit::with_room(loads, eligible.request, only);
        return Some(smallvec![choose(eligible, loads, only.count, with_room)?]);
    }

    // The hardest first. Init containers come last, to reuse the cards of the others.
    let capacity = loads[allowed.first()?].capacity;
    let mut order: SmallVec<[usize; 8]> = (0..containers.len()).collect();
    order.sort_by_key(|&index| {
        let container = &containers[index];
        let size = (container.count, container.share_of(capacity).memory, container.cores);
        let spare = eligible.selected_by(index, allowed).len();
        (container.lifetime == Lifetime::Init, spare, Reverse(size))
    });
    let choices = smallvec![Choice::default(); containers.len()];
    let mut packer = Packer { eligible, loads, allowed, choices, retries: RETRIES };
    packer.place(&order).then_some(packer.choices)
}

struct Packer<'a> {
    eligible: &'a EligibleCards<'a>,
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
        let container = &self.eligible.request.containers[index];
        let loads = self.loads_beside(container);
        let mut with_room = self.eligible.selected_by(index, self.allowed)
            & fit::with_room(&loads, self.eligible.request, container);
        if self.eligible.request.separate_cards {
            with_room = with_room - cards_of(&self.choices);
        }
        while let Some(choice) = self.choose(container, &loads, with_room) {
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
            with_room = with_room.without(card);
        }
        false
    }

    fn choose(
        &self,
        container: &ContainerRequest,
        loads: &[Load],
        with_room: CardSet,
    ) -> Option<Choice> {
        let among = |cards| choose(self.eligible, loads, container.count, cards);
        match container.lifetime {
            Lifetime::Init => {
                among(with_room & cards_of(&self.choices)).or_else(|| among(with_room))
            }
            Lifetime::Lasting => among(with_room),
        }
    }

    /// The node with those of the pod's placed containers that run at the same time as this one.
    fn loads_beside(&self, container: &ContainerRequest) -> Loads {
        let mut loads = Loads::from_slice(self.loads);
        for (other, choice) in self.eligible.request.containers.iter().zip(&self.choices) {
            let overlaps = other.lifetime == Lifetime::Lasting
                && (container.lifetime == Lifetime::Lasting || other.position < container.position);
            for card in choice.cards.iter().filter(|_| overlaps) {
                loads[card] = loads[card].with(other.share_of(loads[card].capacity));
            }
        }
        loads
    }
}
