//! Finds the best cards that lie as a machine's hard rules demand.

use super::Choice;
use super::choose::Judge;
use crate::model::{CardSet, Layout};

/// Enough for every way of taking pairs on 16 cards; on larger machines the first are compared.
const MAX_COMBINATIONS: usize = 128;

pub fn best(judge: &Judge, count: usize, eligible: CardSet) -> Option<Choice> {
    let Some(rules) = judge.site.rules else {
        return judge.best(count, eligible);
    };
    let inventory = judge.site.inventory;
    let groups = |size: u32| inventory.groups(move |card| card.index / size).collect::<Vec<_>>();
    match rules.layout(count)? {
        Layout::Any => judge.best(count, eligible),
        Layout::Within(size) => judge.best_of(groups(size).into_iter().filter_map(|group| {
            let choice = judge.best(count, eligible & group)?;
            let left = ((judge.idle & group) - choice.cards).len();
            Some(Choice {
                slack: Some((rules.stranded(left) * size as usize + left) as u16),
                ..choice
            })
        })),
        Layout::WholeGroups(size) => of_units(judge, count, eligible, &groups(size), size as usize),
        Layout::PairedAcross(size) => {
            let pairs: Vec<_> = inventory.groups(|card| card.index % size).collect();
            of_units(judge, count, eligible, &pairs, groups(size).len())
        }
        Layout::EvenlyAcross(size) => {
            let groups = groups(size);
            let each =
                count.checked_div(groups.len()).filter(|each| each * groups.len() == count)?;
            let add = |cards: CardSet, &group: &CardSet| {
                Some(cards | judge.best(each, eligible & group)?.cards)
            };
            judge.best(count, groups.iter().try_fold(CardSet::EMPTY, add)?)
        }
    }
}

/// Whole `units` of `size` cards each, and any remainder from one more unit.
fn of_units(
    judge: &Judge,
    count: usize,
    eligible: CardSet,
    units: &[CardSet],
    size: usize,
) -> Option<Choice> {
    let whole: Vec<CardSet> =
        units.iter().copied().filter(|&unit| (unit & eligible).len() == size).collect();
    let mut unions = Vec::new();
    combine(&whole, count.checked_div(size)?, CardSet::EMPTY, &mut unions);
    judge.best_of(unions.into_iter().filter_map(|cards| {
        let spare = match count % size {
            0 => CardSet::EMPTY,
            rest => {
                judge
                    .best_of(
                        units
                            .iter()
                            .filter_map(|&unit| judge.best(rest, (unit & eligible) - cards)),
                    )?
                    .cards
            }
        };
        judge.best(count, cards | spare)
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
