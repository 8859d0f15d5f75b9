//! Which of the cards with room one container gets.

use std::cmp::Reverse;

use super::{Choice, Site, layout};
use crate::model::{CardSet, ContainerRequest, Load, Packing};
use crate::topology::Quality;

/// The best `count` of the `eligible` cards that meet the machine's rules and the pod's demands.
///
/// Sets are ranked by their best ring's slowest link, then by total link capacity. Among equals,
/// packing spares the links of the cards that stay idle and then takes the fullest cards;
/// spreading takes the emptiest and then spares links.
pub fn choose(site: &Site, loads: &[Load], count: usize, eligible: CardSet) -> Option<Choice> {
    let choice = ignoring_ring(site, loads, count, eligible)?;
    let direct = choice.quality.is_none_or(|quality| quality.ring.is_direct());
    (direct || !site.request.direct_ring).then_some(choice)
}

pub fn ignoring_ring(
    site: &Site,
    loads: &[Load],
    count: usize,
    eligible: CardSet,
) -> Option<Choice> {
    if eligible.len() < count {
        return None;
    }
    let judge = Judge { site, loads, idle: CardSet::matching(loads, Load::is_idle) & site.usable };
    if count > 1 && site.request.same_numa {
        let groups = site.inventory.groups(|card| card.numa);
        return judge
            .best_of(groups.filter_map(|group| layout::best(&judge, count, eligible & group)));
    }
    layout::best(&judge, count, eligible)
}

/// Greater is better.
type Merit = (Option<Quality>, i64, i64, i64);

pub struct Judge<'a> {
    pub site: &'a Site<'a>,
    loads: &'a [Load],
    pub idle: CardSet,
}

impl Judge<'_> {
    /// The first among equals.
    pub fn best_of(&self, choices: impl Iterator<Item = Choice>) -> Option<Choice> {
        choices.min_by_key(|&choice| Reverse(self.merit(choice)))
    }

    /// With no regard to rules.
    pub fn best(&self, count: usize, eligible: CardSet) -> Option<Choice> {
        let links = self.site.host.links;
        if count == 1 {
            return self.best_card(eligible).map(single);
        }
        if let Some(quality) = links.uniform_quality(count) {
            // Nothing tells idle cards apart here, so take them in order when they would win.
            let idle = eligible & self.idle;
            if idle.len() >= count && (idle == eligible || self.site.packing == Packing::Spread) {
                return Some(Choice {
                    cards: idle.iter().take(count).collect(),
                    quality: Some(quality),
                    slack: None,
                });
            }
            let cards = (0..count).try_fold(CardSet::EMPTY, |taken, _| {
                Some(taken.with(self.best_card(eligible - taken)?))
            })?;
            return Some(Choice { cards, quality: Some(quality), slack: None });
        }
        let mut best: Option<(Merit, Choice)> = None;
        links.best_sets(count, eligible, |cards, quality| {
            let choice = Choice { cards, quality: Some(quality), slack: None };
            let merit = self.merit(choice);
            if best.is_none_or(|(to_beat, _)| merit > to_beat) {
                best = Some((merit, choice));
            }
        });
        best.map(|(_, choice)| choice)
    }

    fn best_card(&self, eligible: CardSet) -> Option<usize> {
        // Packing, a used card beats every idle one; spreading, the reverse. Skip the losers.
        let favoured = match self.site.packing {
            Packing::Binpack | Packing::LeastWaste => eligible - self.idle,
            Packing::Spread => eligible & self.idle,
        };
        let contenders = if favoured.is_empty() { eligible } else { favoured };
        if contenders.len() == 1 {
            return contenders.first();
        }
        if let Some(container) = sole_slice(self.site).filter(|_| !contenders.meets(self.idle)) {
            let cost = |card: usize| {
                let load = &self.loads[card];
                // Among equals, the fullest.
                (card, spoils(self.site, container, load) + load.free() as f32 * 1e-4)
            };
            return contenders
                .iter()
                .map(cost)
                .min_by(|a, b| a.1.total_cmp(&b.1))
                .map(|(card, _)| card);
        }
        contenders.iter().min_by_key(|&card| Reverse(self.merit(single(card))))
    }

    fn merit(&self, choice: Choice) -> Merit {
        const FILL_STEPS: f32 = 1e6;
        let weights = self.site.request.fill_weights;
        let in_use = (choice.cards - self.idle).iter();
        let fill =
            in_use.map(|card| 1 + (self.loads[card].fill(weights) * FILL_STEPS) as i64).sum();
        let spared = match choice.cards.meets(self.idle) {
            true => -i64::from(self.site.host.links.damage(self.idle, choice.cards)),
            false => 0,
        };
        match self.site.packing {
            Packing::Binpack | Packing::LeastWaste => {
                (choice.quality, -i64::from(choice.slack.unwrap_or(0)), spared, fill)
            }
            Packing::Spread => (choice.quality, -fill, spared, 0),
        }
    }
}

/// The pod's only container, if it wants one card and that is chosen by what it leaves.
fn sole_slice<'a>(site: &Site<'a>) -> Option<&'a ContainerRequest> {
    match site.request.containers.as_slice() {
        [only] if only.count == 1 && site.packing == Packing::LeastWaste => Some(only),
        _ => None,
    }
}

fn spoils(site: &Site, container: &ContainerRequest, load: &Load) -> f32 {
    site.host.outlook.spoils(load, &load.with(container.share_of(load.capacity)))
}

/// Opening a card has other costs, so it is worth scoring only if it leaves clearly better remainders.
pub fn may_waste_less_if_idle(site: &Site, choices: &[Choice]) -> bool {
    const CLEARLY: f32 = 1.0;
    let usage = site.host.usage;
    let used = choices.first().and_then(|choice| (choice.cards - usage.idle).first());
    let (Some(container), Some(used), Some(idle)) =
        (sole_slice(site), used, (site.allowed & usage.idle).first())
    else {
        return false;
    };
    spoils(site, container, &usage.cards[idle]) + CLEARLY
        < spoils(site, container, &usage.cards[used])
}

fn single(card: usize) -> Choice {
    Choice { cards: CardSet::only(card), quality: None, slack: None }
}
