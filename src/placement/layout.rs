//! Finds the best cards that lie as a machine's hard rules demand.

use super::Choice;
use super::choose::SetRanker;
use crate::model::{CardSet, Layout};

/// Enough for every way of taking pairs on 16 cards; on larger machines the first are compared.
const MAX_COMBINATIONS: usize = 128;

pub fn best(ranker: &SetRanker, count: usize, with_room: CardSet) -> Option<Choice> {
    let Some(rules) = ranker.eligible.rules else {
        return ranker.best(count, with_room);
    };
    let inventory = ranker.eligible.inventory;
    let groups = |size: u32| inventory.groups(move |card| card.index / size).collect::<Vec<_>>();
    match rules.layout(count)? {
        Layout::Any => ranker.best(count, with_room),
        Layout::Within(size) => ranker.best_of(groups(size).into_iter().filter_map(|group| {
            let choice = ranker.best(count, with_room & group)?;
            let left = ((ranker.idle & group) - choice.cards).len();
            Some(Choice {
                slack: Some((rules.stranded(left) * size as usize + left) as u16),
                ..choice
            })
        })),
        Layout::WholeGroups(size) => {
            of_units(ranker, count, with_room, &groups(size), size as usize)
        }
        Layout::PairedAcross(size) => {
            let pairs: Vec<_> = inventory.groups(|card| card.index % size).collect();
            of_units(ranker, count, with_room, &pairs, groups(size).len())
        }
        Layout::EvenlyAcross(size) => {
            let groups = groups(size);
            let each =
                count.checked_div(groups.len()).filter(|each| each * groups.len() == count)?;
            let add = |cards: CardSet, &group: &CardSet| {
                Some(cards | ranker.best(each, with_room & group)?.cards)
            };
            ranker.best(count, groups.iter().try_fold(CardSet::EMPTY, add)?)
        }
    }
}

/// Whole `units` of `size` cards each, and any remainder from one more unit.
fn of_units(
    ranker: &SetRanker,
    count: usize,
    with_room: CardSet,
    units: &[CardSet],
    size: usize,
) -> Option<Choice> {
    let whole: Vec<CardSet> =
        units.iter().copied().filter(|&unit| (unit & with_room).len() == size).collect();
    let mut unions = Vec::new();
    combine(&whole, count.checked_div(size)?, CardSet::EMPTY, &mut unions);
    ranker.best_of(unions.into_iter().filter_map(|cards| {
        let spare = match count % size {
            0 => CardSet::EMPTY,
            rest => {
                ranker
                    .best_of(
                        units
                            .iter()
                            .filter_map(|&unit| ranker.best(rest, (unit & with_room) - cards)),
                    )?
                    .cards
            }
        };
        ranker.best(count, cards | spare)
    }))
}

fn combine(units: &[CardSet], wanted: usize, chosen: CardSet, unions: &mut Vec<CardSet>) {
    if wanted == 0 {
        return unions.push(chosen);
    }
    for first in 0..(units.len() + 1).saturating_sub(wanted) {
        if unions.len() < MAX_COMBINATIONS {
            combine(&units[first + 1..], wanted - 1, chosen | units[first], unions);
        }
    }
}
