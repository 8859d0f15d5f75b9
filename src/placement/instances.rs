//! Cards that are given out as instances, such as those of MIG, of which a container may get several
//! on one card.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Choice, Choices, EligibleCards};
use crate::model::{
    Assignment, Card, CardRequest, CardSet, ContainerRequest, Grant, InstanceProfile, Inventory,
    Lifetime, Load, Memory, Reason, Sharing,
};

/// How many dead ends a search may meet. A pod's instances rarely get in each other's way.
const DEAD_ENDS: u32 = 2048;

/// One instance of one container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// Its place in the request's containers.
    pub container: u8,
    /// Its place in the card's profiles.
    pub profile: u8,
    pub partitions: u8,
}

/// One choice for each instance.
pub fn pack(eligible: &EligibleCards, loads: &[Load], allowed: CardSet) -> Option<Choices> {
    let request = eligible.request;
    let is_open = |load: &Load| {
        matches!(load.sharing.class, 0 | Sharing::INSTANCES)
            && (load.is_idle() || !request.idle_only)
    };
    let allowed = allowed & CardSet::matching(loads, is_open);
    if request.pool.is_some() {
        return counted(request, loads, allowed);
    }
    match request.same_numa {
        true => (eligible.inventory.groups(|card| card.numa))
            .find_map(|group| among(eligible, loads, allowed & group)),
        false => among(eligible, loads, allowed),
    }
}

/// The kubelet picks these, so only their number matters.
fn counted(request: &CardRequest, loads: &[Load], allowed: CardSet) -> Option<Choices> {
    let peak = request.peak(|container| container.count as u64);
    let card = allowed.iter().find(|&card| u64::from(loads[card].left().slots) >= peak)?;
    let units = (0..).zip(&request.containers).flat_map(|(container, it)| {
        let instance = Some(Instance { container, profile: 0, partitions: 0 });
        std::iter::repeat_n(
            Choice { cards: CardSet::only(card), instance, ..Choice::default() },
            it.count,
        )
    });
    Some(units.collect())
}

fn among(eligible: &EligibleCards, loads: &[Load], allowed: CardSet) -> Option<Choices> {
    let (containers, cards) = (&eligible.request.containers, eligible.inventory.cards());
    let sample = &cards[allowed.first()?];
    let size = |at: usize| memory_needed(&containers[at], sample);
    // An init container's instances last as long as the pod, so a later container takes them over.
    let heir = |at: usize| {
        let own = &containers[at];
        (at + 1..containers.len()).filter(|_| own.lifetime == Lifetime::Init).find(|&later| {
            let other = &containers[later];
            other.lifetime == Lifetime::Lasting
                && other.count >= own.count
                && allowed.iter().all(|card| {
                    memory_needed(other, &cards[card]) >= memory_needed(own, &cards[card])
                })
        })
    };
    let own = (0..containers.len()).filter(|&at| heir(at).is_none());
    let mut wanted =
        Vec::from_iter(own.flat_map(|at| std::iter::repeat_n(at, containers[at].count)));
    wanted.sort_by_key(|&at| Reverse(size(at)));
    let slots: u64 = allowed.iter().map(|card| u64::from(loads[card].left().slots)).sum();
    let mut search =
        Search { eligible, allowed, loads: loads.into(), chosen: Choices::new(), dead_ends: 0 };
    (slots >= wanted.len() as u64 && search.place(&wanted)).then_some(())?;

    let mut choices = search.chosen;
    for (at, heir) in (0..containers.len()).filter_map(|at| Some((at, heir(at)?))) {
        let inherited = choices.iter().filter_map(|choice| {
            let instance = choice.instance.filter(|it| usize::from(it.container) == heir)?;
            Some(Choice { instance: Some(Instance { container: at as u8, ..instance }), ..*choice })
        });
        choices.extend(Vec::from_iter(inherited.take(containers[at].count)));
    }
    Some(choices)
}

struct Search<'a> {
    eligible: &'a EligibleCards<'a>,
    allowed: CardSet,
    loads: SmallVec<[Load; 8]>,
    chosen: Choices,
    dead_ends: u32,
}

impl Search<'_> {
    /// `wanted` has a container for each instance that is still to be placed.
    fn place(&mut self, wanted: &[usize]) -> bool {
        let Some((&container, rest)) = wanted.split_first() else { return true };
        for (card, instance) in self.candidates(container) {
            let before = self.loads[card];
            let profile =
                &self.eligible.inventory.cards()[card].profiles[usize::from(instance.profile)];
            self.loads[card] = before.with(profile.share);
            self.loads[card].sharing.partitions |= instance.partitions;
            let cards = CardSet::only(card);
            self.chosen.push(Choice { cards, instance: Some(instance), ..Choice::default() });
            if self.place(rest) {
                return true;
            }
            self.chosen.pop();
            (self.loads[card], self.dead_ends) = (before, self.dead_ends + 1);
            if self.dead_ends > DEAD_ENDS {
                break;
            }
        }
        false
    }

    /// Best first: the smallest profile, then the place that rules out the fewest large instances,
    /// then the fullest card.
    fn candidates(&self, container: usize) -> Vec<(usize, Instance)> {
        let (cards, mut ranked) = (self.eligible.inventory.cards(), Vec::new());
        for at in self.allowed.iter() {
            let (card, load) = (&cards[at], &self.loads[at]);
            let is_twin =
                |other: usize| self.loads[other] == *load && cards[other].profiles == card.profiles;
            if self.allowed.iter().take_while(|&other| other < at).any(is_twin) {
                continue;
            }
            let needed = memory_needed(&self.eligible.request.containers[container], card);
            let (taken, left) = (load.sharing.partitions, load.left());
            for (number, profile) in (0..).zip(card.profiles.iter()) {
                let fits = profile.share.memory >= needed && profile.share.within(left);
                for partitions in profile.free_placements(taken).filter(|_| fits) {
                    let lost = loss(&card.profiles, taken, taken | partitions);
                    let instance =
                        Instance { container: container as u8, profile: number, partitions };
                    ranked.push((
                        (profile.share.memory, lost, Reverse(taken.count_ones())),
                        at,
                        instance,
                    ));
                }
            }
        }
        ranked.sort_by_key(|(rank, ..)| *rank);
        ranked.into_iter().map(|(_, card, instance)| (card, instance)).collect()
    }
}

/// The placements that taking more of a card rules out. One of a profile outweighs all smaller ones.
fn loss(profiles: &[InstanceProfile], before: u8, after: u8) -> u64 {
    profiles.iter().rev().fold(0, |larger: u64, profile| {
        let lost = profile.free_placements(before).count() - profile.free_placements(after).count();
        larger.saturating_mul(InstanceProfile::MAX_PARTITIONS + 1).saturating_add(lost as u64)
    })
}

/// No profile has all of a card's memory, so a percentage asks for the largest at most.
fn memory_needed(container: &ContainerRequest, card: &Card) -> u32 {
    let asked = container.share_of(card.capacity).memory;
    match (container.memory, card.profiles.last()) {
        (Memory::Percent(_), Some(largest)) => asked.min(largest.share.memory),
        _ => asked,
    }
}

pub fn assignment(inventory: &Inventory, request: &CardRequest, choices: &[Choice]) -> Assignment {
    let grant = |container: usize, choice: &Choice| {
        let instance = choice.instance.filter(|it| usize::from(it.container) == container)?;
        let card = inventory.cards().get(choice.cards.first()?)?;
        let sharing = Sharing { class: Sharing::INSTANCES, partitions: instance.partitions };
        let share = card.profiles.get(usize::from(instance.profile))?.share;
        Some(Grant { card: card.id.clone(), share, sharing })
    };
    let grants = |container| choices.iter().filter_map(|it| grant(container, it)).collect();
    (0..request.containers.len()).map(grants).collect()
}

/// The score term, from one half for instances that rule out nothing beyond themselves.
pub fn fragmentation(eligible: &EligibleCards, choices: &[Choice]) -> f32 {
    let spoilt = |card: usize| {
        let on_it = choices.iter().filter(|it| it.cards.first() == Some(card));
        let own = on_it.filter_map(|it| it.instance).fold(0, |all, it| all | it.partitions);
        let before = eligible.node.usage.cards[card].sharing.partitions;
        let placements = eligible.inventory.cards()[card].profiles.iter();
        let lost = placements.flat_map(|it| it.free_placements(before)).filter(|it| it & own != 0);
        lost.map(|placement| (placement & !own).count_ones()).sum::<u32>()
    };
    let cards = super::cards_of(choices).iter().map(spoilt).sum::<u32>() as f32
        / InstanceProfile::MAX_PARTITIONS as f32;
    0.5 - 0.5 * cards / (cards + 1.0)
}

/// Why the pod does not fit, if no card is to blame for being out of service.
pub fn obstacle(eligible: &EligibleCards) -> Reason {
    let (containers, cards) = (eligible.request.containers.iter(), eligible.inventory.cards());
    let has_profile = |container: &ContainerRequest, card: &Card| {
        card.profiles.last().is_some_and(|it| it.share.memory >= memory_needed(container, card))
    };
    let is_too_large =
        |it: &&ContainerRequest| !eligible.selected.iter().any(|at| has_profile(it, &cards[at]));
    let capacity = eligible.selected.first().map(|card| cards[card].capacity);
    let largest =
        containers.clone().max_by_key(|it| it.share_of(capacity.unwrap_or_default()).memory);
    match (capacity.and(largest), containers.clone().find(is_too_large)) {
        (None, _) => Reason::NotSelected,
        _ if eligible.request.pool.is_some() => Reason::Taken,
        (_, Some(container)) => Reason::CardsTooSmall(container.memory),
        (Some(largest), None) => Reason::NoPlacement(largest.memory),
    }
}
