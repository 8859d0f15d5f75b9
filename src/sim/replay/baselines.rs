//! Reimplementations of other policies, from their published descriptions, to compare with.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Placer;
use super::fleet::{Fleet, Node, Spot};
use super::trace::{Shape, Trace};
use crate::model::{CardSet, WHOLE};

/// Beyond this many shapes, bids are not remembered.
const MAX_REMEMBERED: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Baseline {
    /// Weng et al., "Beware of Fragmentation", USENIX ATC 2023. It knows the pod list beforehand.
    Fgd,
    /// That paper's BestFit.
    BestFit,
    /// The defaults of HAMi 2.10: the fullest node, and there the emptiest cards.
    Hami,
}

impl Baseline {
    pub const ALL: [(&str, Self); 3] =
        [("fgd", Self::Fgd), ("best-fit", Self::BestFit), ("hami", Self::Hami)];
}

/// A node's score for a pod, and the cards that it would give.
type Bid = Option<(i64, CardSet)>;

/// Takes the best bid; ties go to the earliest node.
pub struct Greedy<'a> {
    baseline: Baseline,
    shapes: &'a [Shape],
    /// For FGD: the commonest shapes, whatever their memory, and their frequencies.
    typical: Vec<(Shape, f64)>,
    /// By shape and node: the node's version, and its bid then.
    bids: Vec<Vec<(u32, Bid)>>,
}

impl Placer for Greedy<'_> {
    fn place(&mut self, _: usize, shape: usize, fleet: &Fleet) -> Option<Spot> {
        let mut bids = self.bids.get_mut(shape).map(std::mem::take).unwrap_or_default();
        bids.resize(fleet.nodes.len(), (0, None));
        for (node, bid) in
            fleet.nodes.iter().zip(&mut bids).filter(|(node, bid)| node.version != bid.0)
        {
            *bid = (node.version, self.bid(node, &self.shapes[shape]));
        }
        let made = bids.iter().enumerate().filter_map(|(node, (_, bid))| Some((node, (*bid)?)));
        let best = made
            .min_by_key(|(_, (score, _))| Reverse(*score))
            .map(|(node, (_, cards))| Spot { node, cards });
        if let Some(kept) = self.bids.get_mut(shape) {
            *kept = bids;
        }
        best
    }
}

impl<'a> Greedy<'a> {
    pub fn new(baseline: Baseline, trace: &'a Trace) -> Self {
        let bids = vec![Vec::new(); trace.shapes.len().min(MAX_REMEMBERED)];
        Self { baseline, shapes: &trace.shapes, typical: typical(trace), bids }
    }

    fn bid(&self, node: &Node, shape: &Shape) -> Bid {
        if !node.fits(shape) {
            return None;
        }
        let first_by = |key: fn(u32) -> i64| {
            let mut cards: Vec<usize> = node.with_room(shape).iter().collect();
            cards.sort_by_key(|&card| key(node.cards[card]));
            cards.into_iter().take(shape.cards).collect::<CardSet>()
        };
        Some(match self.baseline {
            Baseline::Fgd if shape.cards == 1 => {
                let bids = node
                    .with_room(shape)
                    .iter()
                    .map(|card| self.descent(node, shape, CardSet::only(card)));
                bids.min_by_key(|(score, _)| Reverse(*score))?
            }
            Baseline::Fgd => self.descent(node, shape, first_by(|_| 0)),
            Baseline::BestFit => {
                let cpu = f64::from(node.cpu - shape.cpu) / 128_000.0;
                let cards = (f64::from(node.free()) - shape.demand() as f64) / 8000.0;
                ((100.0 * (1.0 - cpu / 2.0 - cards / 2.0)).floor() as i64, first_by(i64::from))
            }
            Baseline::Hami if shape.cards == 0 => (node.stock_score(shape).into(), CardSet::EMPTY),
            Baseline::Hami => {
                // Used slots of ten a card, cores and memory, each as a fraction.
                let cards = node.cards.len() as f64;
                let slots = f64::from(node.pods.iter().sum::<u32>()) / (10.0 * cards);
                let used = 1.0 - f64::from(node.free()) / (WHOLE as f64 * cards);
                ((1e6 * (slots + 2.0 * used)) as i64, first_by(|free| -i64::from(free)))
            }
        })
    }

    fn descent(&self, node: &Node, shape: &Shape, cards: CardSet) -> (i64, CardSet) {
        let mut after = node.cards.clone();
        cards.iter().for_each(|card| after[card] -= shape.share);
        let drop = self.fragments(node, node.cpu, &node.cards)
            - self.fragments(node, node.cpu - shape.cpu, &after);
        ((100.0 / (1.0 + (-drop / 1000.0).exp())) as i64, cards)
    }

    /// The free capacity that a typical pod could not use.
    fn fragments(&self, node: &Node, cpu: u32, cards: &[u32]) -> f64 {
        let all: u32 = cards.iter().sum();
        let unusable = |(pod, frequency): &(Shape, f64)| {
            let too_small = cards.iter().filter(|&&free| free < pod.share);
            let fits = pod.cards > 0
                && pod.cpu <= cpu
                && cards.len() - too_small.clone().count() >= pod.cards
                && pod.allows(&node.machine.model);
            frequency * f64::from(if fits { too_small.sum() } else { all })
        };
        self.typical.iter().map(unusable).sum()
    }
}

/// Those that cover 95% of the pods, but no more than can be scored in good time.
fn typical(trace: &Trace) -> Vec<(Shape, f64)> {
    const MAX_TYPICAL: usize = 500;
    let mut counts = BTreeMap::new();
    for (_, shape) in &trace.pods {
        *counts.entry(Shape { memory: 0, ..trace.shapes[*shape].clone() }).or_insert(0) += 1;
    }
    let mut shapes: Vec<(Shape, usize)> = counts.into_iter().collect();
    shapes.sort_by_key(|(_, count)| Reverse(*count));
    shapes.truncate(MAX_TYPICAL);
    let mut covered = 0;
    shapes.retain(|(_, count)| {
        let is_needed = covered * 100 < trace.pods.len() * 95;
        covered += if is_needed { *count } else { 0 };
        is_needed
    });
    shapes.into_iter().map(|(shape, count)| (shape, count as f64 / covered as f64)).collect()
}
