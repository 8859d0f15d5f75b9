//! Turns scores into ranks.

use crate::model::Request;
use crate::placement::Placement;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    /// The best node; or, for a pod with soft preferences, one as good on links and health.
    Winner,
    /// From 0 for the worst score among the fitting nodes to 1 for the best.
    Fits(f32),
    Refused,
}

impl Rank {
    /// 10 for a winner; the others share 0 to 9.
    pub fn points(self) -> u8 {
        match self {
            Self::Winner => 10,
            Self::Fits(standing) => (standing * 9.0) as u8,
            Self::Refused => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Merit {
    score: f32,
    links: f32,
    health: f32,
    /// The node is slow to take pods, or rejects them.
    is_slow: bool,
    /// The node is the one that the pod's gang has planned for it.
    planned: bool,
}

impl From<&Placement> for Merit {
    fn from(placement: &Placement) -> Self {
        Self {
            score: placement.score,
            links: placement.terms.links,
            health: placement.terms.health,
            is_slow: placement.terms.queue < 0.0,
            planned: false,
        }
    }
}

impl From<Prospect> for Merit {
    fn from(Prospect { placement, score, planned, .. }: Prospect) -> Self {
        Self { score, planned, ..Self::from(&placement) }
    }
}

/// A placement, and how it suits the pod's gang.
pub struct Prospect {
    pub placement: Placement,
    /// The term for closeness to the planned node.
    pub fabric: f32,
    /// With that term.
    pub score: f32,
    /// The planned node wins, whatever the scores.
    pub planned: bool,
}

/// Ties go to the earliest node.
pub fn best(merits: &[Option<Merit>]) -> Option<usize> {
    let scores = merits
        .iter()
        .enumerate()
        .filter_map(|(node, merit)| Some((node, merit.map(|merit| (merit.planned, merit.score))?)));
    scores.reduce(|best, next| if next.1 > best.1 { next } else { best }).map(|(node, _)| node)
}

pub fn ranks(merits: &[Option<Merit>], request: &Request) -> Vec<Rank> {
    let Some((winner, top)) = best(merits).and_then(|node| Some((node, merits[node]?))) else {
        return vec![Rank::Refused; merits.len()];
    };
    let worst = merits.iter().flatten().map(|merit| merit.score).fold(top.score, f32::min);
    let range = top.score - worst;
    let as_good = |merit: &Merit| {
        !top.planned && !merit.is_slow && merit.links >= top.links && merit.health >= top.health
    };
    (merits.iter().enumerate())
        .map(|(node, merit)| match merit {
            None => Rank::Refused,
            Some(merit) if node == winner || (request.soft_preferences && as_good(merit)) => {
                Rank::Winner
            }
            Some(merit) if range > 0.0 => Rank::Fits(((merit.score - worst) / range).min(1.0)),
            Some(_) => Rank::Fits(1.0),
        })
        .collect()
}

/// Wastes within a hundred-thousandth of a card of the least count as equal to it.
pub fn least_first(wastes: &[f32]) -> Vec<Rank> {
    let (least, most) = wastes
        .iter()
        .fold((f32::MAX, f32::MIN), |(least, most), &waste| (least.min(waste), most.max(waste)));
    let rank = |&waste: &f32| {
        if waste <= least + 0.01 {
            Rank::Winner
        } else {
            Rank::Fits((most - waste) / (most - least))
        }
    };
    wastes.iter().map(rank).collect()
}
