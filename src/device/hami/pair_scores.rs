//! Recovers links from the score that the NVIDIA plugin gives each pair of cards:
//! 100 for each NVLink, plus a class for the PCIe path.

use std::collections::HashMap;

use serde::Deserialize;

use crate::model::{Card, Link, LinkMatrix};

pub struct PairScores(HashMap<String, HashMap<String, i64>>);

impl PairScores {
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Row {
            uuid: String,
            score: Option<HashMap<String, i64>>,
        }

        let rows: Option<Vec<Row>> = crate::k8s::objects::json(text)?;
        Ok(Self(
            rows.into_iter()
                .flatten()
                .map(|row| (row.uuid, row.score.unwrap_or_default()))
                .collect(),
        ))
    }

    /// Where there is no score, the cards' NUMA ids decide.
    pub fn links(&self, cards: &[Card]) -> LinkMatrix {
        // An unknown NUMA node reads as 0, so equal ids mean something only if some differ.
        let numa_is_known = cards.windows(2).any(|pair| pair[0].numa != pair[1].numa);
        LinkMatrix::from_fn(cards.len(), |a, b| {
            let (a, b) = (&cards[a], &cards[b]);

            let score = [self.score(a, b), self.score(b, a)].into_iter().flatten().min();
            match score.unwrap_or(0) {
                score @ 100.. => Link::direct((score / 100).min(64) as u8),
                60.. => Link::SAME_BOARD,
                50.. => Link::ONE_SWITCH,
                40.. => Link::SEVERAL_SWITCHES,
                30.. => Link::HOST_BRIDGE,
                20.. => Link::SAME_NUMA,
                // Some hosts call every path cross-CPU, and only the NUMA ids show the split.
                10.. if !numa_is_known => Link::CROSS_NUMA,
                _ => Link::by_numa(a, b),
            }
        })
    }

    fn score(&self, from: &Card, to: &Card) -> Option<i64> {
        self.0.get(&*from.id)?.get(&*to.id).copied()
    }
}
