//! How near a node came to taking a pod that it refused.

use std::cmp::Reverse;

use super::{CycleState, EligibleCards, NodeInfoRef, fit};
use crate::model::{CardSet, ContainerRequest, Load, Memory, Reason};

pub struct Shortfall {
    pub measure: Measure,
    /// The container's number of cards.
    pub count: usize,
    /// Of each card; or, if cards are what is measured, in all.
    pub needed: u32,
    pub best: u32,
    /// The cards that came nearest.
    pub cards: CardSet,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Size,
    FreeMemory,
    FreeCores,
    FreeSlots,
    /// Cards that would each do.
    Cards,
}

impl Shortfall {
    /// Less is nearer.
    pub fn gap(&self) -> (u32, Reverse<u32>) {
        (self.needed.saturating_sub(self.best), Reverse(self.best))
    }
}

/// `None` for a reason that has nothing to do with amounts.
pub fn shortfall(node: NodeInfoRef, cycle: &CycleState, reason: &Reason) -> Option<Shortfall> {
    let eligible = (0..cycle.request.cards.len())
        .rev()
        .find_map(|alternative| EligibleCards::survey(node, cycle, alternative))?
        .ok()?;
    (!eligible.is_divided).then_some(())?;
    let is_meant = |container: &&ContainerRequest| match *reason {
        Reason::Memory(memory) | Reason::CardsTooSmall(memory) => container.memory == memory,
        Reason::Cores(cores) => container.cores == cores,
        _ => true,
    };
    let container = eligible
        .request
        .containers
        .iter()
        .filter(is_meant)
        .max_by_key(|container| container.count)?;
    let loads = &node.usage.cards;
    let with_memory =
        eligible.allowed & CardSet::matching(loads, |load| fit::has_memory(load, container));
    let ranked = |measure, among: CardSet, amounts: &dyn Fn(&Load) -> (u32, u32)| {
        let mut cards: Vec<usize> = among.iter().collect();
        cards.sort_by_key(|&card| Reverse(amounts(&loads[card]).1));
        let nearest = cards.get(..container.count)?;
        let (needed, best) = amounts(&loads[*nearest.last()?]);
        Some(Shortfall {
            measure,
            count: container.count,
            needed,
            best,
            cards: nearest.iter().copied().collect(),
        })
    };
    let memory = |load: &Load| container.share_of(load.capacity).memory;
    let measured = match reason {
        Reason::CardsTooSmall(_) => {
            ranked(Measure::Size, eligible.selected, &|load| (memory(load), load.capacity.memory))
        }
        Reason::Memory(Memory::Percent(100)) => None,
        Reason::Memory(_) => ranked(Measure::FreeMemory, eligible.allowed, &|load| {
            (memory(load), load.left().memory)
        }),
        Reason::Cores(cores) => {
            ranked(Measure::FreeCores, with_memory, &|load| ((*cores).max(1), load.left().cores))
        }
        Reason::Slots => {
            ranked(Measure::FreeSlots, with_memory, &|load| (container.slots, load.left().slots))
        }
        Reason::NotIdle
        | Reason::Taken
        | Reason::OtherClass
        | Reason::Layout(_)
        | Reason::NumaSplit
        | Reason::NoDirectRing
        | Reason::OutOfService(_) => None,
        _ => return None,
    };
    measured.or_else(|| {
        let cards = eligible.allowed & fit::with_room(loads, eligible.request, container);
        let count = container.count;
        // These may be the lasting obstacle on a node that is too full as well.
        let is_about_shape =
            matches!(reason, Reason::Layout(_) | Reason::NumaSplit | Reason::NoDirectRing);
        let shortfall = Shortfall {
            measure: Measure::Cards,
            count,
            needed: count as u32,
            best: cards.len() as u32,
            cards,
        };
        (!is_about_shape || cards.len() >= count).then_some(shortfall)
    })
}

/// The numbers of cards that the machine's rules let a container of this pod have.
pub fn allowed_sizes(node: NodeInfoRef, cycle: &CycleState) -> Vec<usize> {
    let Some(inventory) = node.inventory else { return Vec::new() };
    let alternative =
        cycle.request.cards.iter().find(|alternative| alternative.kind == *inventory.kind());
    let rules = alternative.and_then(|alternative| {
        alternative
            .rules
            .as_ref()
            .or(inventory.rules.as_ref())?
            .for_pod(&alternative.labels, cycle.multi_pod)
    });
    (1..=inventory.size)
        .filter(|&size| rules.is_none_or(|rules| rules.layout(size).is_some()))
        .collect()
}
