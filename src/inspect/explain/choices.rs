//! What a pod would get on one of its best nodes, and why that node scores as it does.

use serde::Serialize;

use crate::engine::Evaluation;
use crate::inspect::node::{cards_of, vendor_of};
use crate::ledger::NodeInfo;
use crate::model::{CardId, Grant, NodeName, Share};
use crate::placement::{CycleState, QUEUE_WEIGHT};

#[derive(Serialize)]
pub struct Candidate {
    pub node: NodeName,
    pub score: f32,
    /// The pod's gang has planned this node for it, so it wins whatever the scores.
    pub planned: bool,
    /// Those that want cards, in starting order.
    pub containers: Vec<Cards>,
    pub terms: Vec<Term>,
}

#[derive(Serialize)]
pub struct Cards {
    /// The device plugin picks the cards, so only their number is known.
    pub pooled: bool,
    pub cards: Vec<Part>,
    /// The slowest link of the best ring through them.
    ring: Option<String>,
    /// The same link, as the cards' vendor calls it.
    #[serde(rename = "ringName")]
    pub ring_name: Option<String>,
}

#[derive(Serialize)]
pub struct Part {
    id: CardId,
    pub index: u32,
    #[serde(flatten)]
    pub share: Share,
}

#[derive(Serialize)]
pub struct Term {
    pub name: &'static str,
    pub value: f32,
    pub weight: u8,
}

impl Candidate {
    pub(super) fn new(
        node: &str,
        info: &NodeInfo,
        cycle: &CycleState,
        evaluation: &Evaluation,
    ) -> Self {
        let Evaluation { placement, fabric, score, planned } = evaluation;
        let alternative = cycle.request.cards.get(placement.alternative);
        let part = |grant: Grant| {
            let card = cards_of(info).iter().find(|card| card.id == grant.card)?;
            Some(Part { id: grant.card, index: card.index, share: grant.share })
        };
        let assignment = placement.assignment(info.to_ref(), cycle).into_iter();
        let containers = assignment.zip(&placement.choices).map(|(grants, choice)| Cards {
            pooled: alternative.is_some_and(|alternative| alternative.pool.is_some()),
            cards: grants.into_iter().filter_map(part).collect(),
            ring: choice.quality.map(|quality| quality.ring.to_string()),
            ring_name: choice.quality.map(|quality| quality.ring.name(vendor_of(info))),
        });
        let (terms, weights) = (placement.terms, cycle.weights);
        let terms = [
            ("links", terms.links, weights.links),
            ("fragmentation", terms.fragmentation, weights.fragmentation),
            ("binpack", terms.binpack, weights.binpack),
            ("spread", terms.spread, weights.spread),
            ("health", terms.health, weights.health),
            ("fabric", *fabric, weights.fabric),
        ]
        .into_iter()
        .chain((terms.queue < 0.0).then_some(("queue", terms.queue, QUEUE_WEIGHT)));
        Self {
            node: node.into(),
            score: *score,
            planned: *planned,
            containers: containers.collect(),
            terms: terms.map(|(name, value, weight)| Term { name, value, weight }).collect(),
        }
    }
}
