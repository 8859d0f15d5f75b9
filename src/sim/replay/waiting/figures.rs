//! What a replay's waits come to. All times are in hours.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Job;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Waits {
    /// Each job counts once for each of its cards.
    pub card_weighted_wait_hours: f64,
    pub moves: usize,
    pub by_size: Vec<OfSize>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OfSize {
    pub cards: usize,
    pub jobs: usize,
    pub mean_wait_hours: f64,
    pub p99_wait_hours: f64,
}

impl Waits {
    /// `waits` are by job, in seconds.
    pub(super) fn of(jobs: &[Job], waits: &[u64], moves: usize) -> Self {
        let mut sizes = BTreeMap::<usize, Vec<f64>>::new();
        for (job, &wait) in jobs.iter().zip(waits) {
            sizes.entry(job.cards).or_default().push(wait as f64 / 3600.0);
        }
        let summary = |(cards, mut waits): (usize, Vec<f64>)| {
            waits.sort_by(f64::total_cmp);
            let (jobs, p99) = (waits.len(), (99 * waits.len()).div_ceil(100) - 1);
            OfSize {
                cards,
                jobs,
                mean_wait_hours: waits.iter().sum::<f64>() / jobs as f64,
                p99_wait_hours: waits[p99],
            }
        };
        let by_size: Vec<OfSize> = sizes.into_iter().map(summary).collect();
        let weighted = |value: fn(&OfSize) -> f64| {
            by_size.iter().map(|it| (it.cards * it.jobs) as f64 * value(it)).sum::<f64>()
        };
        Self {
            card_weighted_wait_hours: weighted(|it| it.mean_wait_hours) / weighted(|_| 1.0),
            moves,
            by_size,
        }
    }
}
