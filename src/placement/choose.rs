//! Which of the cards with room one container gets.

use std::cmp::Reverse;

use super::{Choice, EligibleCards, layout};
use crate::model::{CardSet, ContainerRequest, Load, Packing};
use crate::topology::Quality;

/// The best `count` of the `with_room` cards that meet the machine's rules and the pod's demands.
///
/// Sets are ranked by their best ring's slowest link, then by total link capacity. Among equals,
/// packing spares the links of the cards that stay idle and then takes the fullest cards;
/// spreading takes the emptiest and then spares links.
pub fn choose(
    eligible: &EligibleCards,
    loads: &[Load],
    count: usize,
    with_room: CardSet,
) -> Option<Choice> {
    let choice = ignoring_ring(eligible, loads, count, with_room)?;
    let direct = choice.quality.is_none_or(|quality| quality.ring.is_direct());
    (direct || !eligible.request.direct_ring).then_some(choice)
}

pub fn ignoring_ring(
    eligible: &EligibleCards,
    loads: &[Load],
    count: usize,
    with_room: CardSet,
) -> Option<Choice> {
    if with_room.len() < count {
        return None;
    }
    let ranker = SetRanker {
        eligible,
        loads,
        idle: CardSet::matching(loads, Load::is_idle) & eligible.usable,
    };
    if count > 1 && eligible.request.same_numa {
        let groups = eligible.inventory.groups(|card| card.numa);
        return ranker
            .best_of(groups.filter_map(|group| layout::best(&ranker, count, with_room & group)));
    }
    layout::best(&ranker, count, with_room)
}

/// Greater is better.
type SetRank = (Option<Quality>, i64, i64, i64);

pub struct SetRanker<'a> {
    pub eligible: &'a EligibleCards<'a>,
    loads: &'a [Load],
    pub idle: CardSet,
}

impl SetRanker<'_> {
    /// The first among equals.
    pub fn best_of(&self, choices: impl Iterator<Item = Choice>) -> Option<Choice> {
        choices.min_by_key(|&choice| Reverse(self.rank(choice)))
    }

    /// With no regard to rules.
    pub fn best(&self, count: usize, with_room: CardSet) -> Option<Choice> {
        let links = self.eligible.node.links;
        if count == 1 {
            return self.best_card(with_room).map(single);
        }
        if let Some(quality) = links.uniform_quality(count) {
            // Nothing tells idle cards apart here, so take them in order when they would win.
            let idle = with_room & self.idle;
            if idle.len() >= count
                && (idle == with_room || self.eligible.packing == Packing::Spread)
            {
                return Some(Choice {
                    cards: idle.iter().take(count).collect(),
                    quality: Some(quality),
                    ..Choice::default()
                });
            }
            let cards = (0..count).try_fold(CardSet::EMPTY, |taken, _| {
                Some(taken.with(self.best_card(with_room - taken)?))
            })?;
            return Some(Choice { cards, quality: Some(quality), ..Choice::default() });
        }
        let mut best: Option<(SetRank, Choice)> = None;
        links.best_sets(count, with_room, |cards, quality| {
            let choice = Choice { cards, quality: Some(quality), ..Choice::default() };
            let rank = self.rank(choice);
            if best.is_none_or(|(to_beat, _)| rank > to_beat) {
                best = Some((rank, choice));
            }
        });
        best.map(|(_, choice)| choice)
    }

    fn best_card(&self, with_room: CardSet) -> Option<usize> {
        // Packing, a used card beats every idle one; spreading, the reverse. Skip the losers.
        let favoured = match self.eligible.packing {
            Packing::Binpack | Packing::LeastWaste => with_room - self.idle,
            Packing::Spread => with_room & self.idle,
        };
        let contenders = if favoured.is_empty() { with_room } else { favoured };
        if contenders.len() == 1 {
            return contenders.first();
        }
        if let Some(container) = sole_slice(self.eligible).filter(|_| !contenders.meets(self.idle))
        {
            let cost = |card: usize| {
                let load = &self.loads[card];
                // Among equals, the fullest.
                (card, spoils(self.eligible, container, load) + load.free() as f32 * 1e-4)
            };
            return contenders
                .iter()
                .map(cost)
                .min_by(|a, b| a.1.total_cmp(&b.1))
                .map(|(card, _)| card);
        }
        contenders.iter().min_by_key(|&card| Reverse(self.rank(single(card))))
    }

    fn rank(&self, choice: Choice) -> SetRank {
        const FILL_STEPS: f32 = 1e6;
        let weights = self.eligible.request.fill_weights;
        let in_use = (choice.cards - self.idle).iter();
        let fill =
            in_use.map(|card| 1 + (self.loads[card].fill(weights) * FILL_STEPS) as i64).sum();
        let spared = match choice.cards.meets(self.idle) {
            true => -i64::from(self.eligible.node.links.damage(self.idle, choice.cards)),
            false => 0,
        };
        match self.eligible.packing {
            Packing::Binpack | Packing::LeastWaste => {
                (choice.quality, -i64::from(choice.slack.unwrap_or(0)), spared, fill)
            }
            Packing::Spread => (choice.quality, -fill, spared, 0),
        }
    }
}

/// The pod's only container, if it wants one card and that is chosen by what it leaves.
fn sole_slice<'a>(eligible: &EligibleCards<'a>) -> Option<&'a ContainerRequest> {
    match eligible.request.containers.as_slice() {
        [only] if only.count == 1 && eligible.packing == Packing::LeastWaste => Some(only),
        _ => None,
    }
}

fn spoils(eligible: &EligibleCards, container: &ContainerRequest, load: &Load) -> f32 {
    eligible.node.waste_model.spoils(load, &load.with(container.share_of(load.capacity)))
}

/// Opening a card has other costs, so it is worth scoring only if it leaves clearly better remainders.
pub fn may_waste_less_if_idle(eligible: &EligibleCards, choices: &[Choice]) -> bool {
    const CLEARLY: f32 = 1.0;
    let usage = eligible.node.usage;
    let used = choices.first().and_then(|choice| (choice.cards - usage.idle).first());
    let (Some(container), Some(used), Some(idle)) =
        (sole_slice(eligible), used, (eligible.allowed & usage.idle).first())
    else {
        return false;
    };
    spoils(eligible, container, &usage.cards[idle]) + CLEARLY
        < spoils(eligible, container, &usage.cards[used])
}

fn single(card: usize) -> Choice {
    Choice { cards: CardSet::only(card), ..Choice::default() }
}
