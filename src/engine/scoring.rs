//! Compares the nodes' scores, and normalizes them for the scheduler.

use std::cmp::Ordering;

use crate::model::Request;
use crate::placement::{Placement, Terms};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormalizedScore {
    /// The best node; or, for a pod with soft preferences, one as good on links and health.
    Winner,
    /// From 0 for the worst score among the fitting nodes to 1 for the best.
    Fits(f32),
    Refused,
}

impl NormalizedScore {
    /// 10 for a winner; the others share 0 to 9.
    pub fn points(self) -> u8 {
        match self {
            Self::Winner => 10,
            Self::Fits(share) => (share * 9.0) as u8,
            Self::Refused => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeScore {
    score: f32,
    links: f32,
    health: f32,
    /// The node is slow to take pods, or rejects them.
    is_slow: bool,
    /// The node is the one that the pod's gang has planned for it.
    planned: bool,
    displaces: bool,
}

impl From<(Terms, f32)> for NodeScore {
    fn from((Terms { links, health, queue, .. }, score): (Terms, f32)) -> Self {
        Self { score, links, health, is_slow: queue < 0.0, planned: false, displaces: false }
    }
}

impl From<&Placement> for NodeScore {
    fn from(&Placement { terms, score, displaces, .. }: &Placement) -> Self {
        Self { displaces, ..Self::from((terms, score)) }
    }
}

impl From<&Evaluation> for NodeScore {
    fn from(Evaluation { placement, score, planned, .. }: &Evaluation) -> Self {
        Self { score: *score, planned: *planned, ..Self::from(placement) }
    }
}

impl NodeScore {
    /// The better node is the greater.
    pub fn compare(&self, other: &Self) -> Ordering {
        (self.planned, !self.displaces)
            .cmp(&(other.planned, !other.displaces))
            .then(self.score.total_cmp(&other.score))
    }
}

/// A placement, and how it suits the pod's gang.
pub struct Evaluation {
    pub placement: Placement,
    /// The term for closeness to the planned node.
    pub fabric: f32,
    /// With that term.
    pub score: f32,
    /// The planned node wins, whatever the scores.
    pub planned: bool,
}

/// Ties go to the earliest node.
pub fn best(scores: &[Option<NodeScore>]) -> Option<usize> {
    let fitting =
        scores.iter().enumerate().filter_map(|(node, score)| Some((node, score.as_ref()?)));
    fitting.min_by(|(_, a), (_, b)| b.compare(a)).map(|(node, _)| node)
}

pub fn normalize(scores: &[Option<NodeScore>], request: &Request) -> Vec<NormalizedScore> {
    let Some((winner, top)) = best(scores).and_then(|node| Some((node, scores[node]?))) else {
        return vec![NormalizedScore::Refused; scores.len()];
    };
    let worst = scores.iter().flatten().map(|own| own.score).fold(top.score, f32::min);
    let range = top.score - worst;
    let as_good = |own: &NodeScore| {
        !top.planned
            && !own.is_slow
            && !own.displaces
            && own.links >= top.links
            && own.health >= top.health
    };
    (scores.iter().enumerate())
        .map(|(node, own)| match own {
            None => NormalizedScore::Refused,
            Some(own) if node == winner || (request.soft_preferences && as_good(own)) => {
                NormalizedScore::Winner
            }
            Some(own) if range > 0.0 => {
                NormalizedScore::Fits(((own.score - worst) / range).min(1.0))
            }
            Some(_) => NormalizedScore::Fits(1.0),
        })
        .collect()
}

/// Wastes within a hundred-thousandth of a card of the least count as equal to it.
pub fn least_first(wastes: &[f32]) -> Vec<NormalizedScore> {
    let (least, most) = wastes
        .iter()
        .fold((f32::MAX, f32::MIN), |(least, most), &waste| (least.min(waste), most.max(waste)));
    let score = |&waste: &f32| {
        if waste <= least + 0.01 {
            NormalizedScore::Winner
        } else {
            NormalizedScore::Fits((most - waste) / (most - least))
        }
    };
    wastes.iter().map(score).collect()
}
