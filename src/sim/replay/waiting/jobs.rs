//! Jobs, in the CSV format of Microsoft's ITP traces.

use std::collections::HashSet;

use anyhow::ensure;

use super::CARDS_PER_NODE;
use crate::model::MAX_GANG;
use crate::sim::replay::table::rows;
use crate::text::quoted;

const MAX_JOBS: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: String,
    /// Both in seconds.
    pub submitted: u64,
    pub duration: u64,
    pub cards: usize,
}

impl Job {
    pub fn read_all(text: &str) -> anyhow::Result<Vec<Self>> {
        let mut ids = HashSet::new();
        let jobs =
            rows(text, &["job_id", "submission_time", "duration", "num_gpu"], MAX_JOBS, |row| {
                let id = row.text("job_id");
                ensure!(
                    !id.is_empty() && ids.insert(id.to_owned()),
                    "a job needs a unique job_id, not {}",
                    quoted(id)
                );
                let cards = row.number("num_gpu", MAX_GANG * CARDS_PER_NODE as u32)? as usize;
                ensure!(cards > 0, "num_gpu is 0; remove the jobs that need no card");
                let seconds = |column| row.number(column, u32::MAX).map(u64::from);
                Ok(Self {
                    id: id.into(),
                    submitted: seconds("submission_time")?,
                    duration: seconds("duration")?,
                    cards,
                })
            })?;
        ensure!(!jobs.is_empty(), "the file has no jobs");
        let has_total = jobs.split_last().is_some_and(|(last, others)| {
            last.id.to_lowercase().contains("total")
                && last.cards == others.iter().map(|it| it.cards).sum::<usize>()
        });
        ensure!(!has_total, "the last row is a total; remove it");
        Ok(jobs)
    }

    /// The cards of each of its pods: whole nodes, and then what is left.
    pub(super) fn pods(&self) -> impl ExactSizeIterator<Item = usize> + use<> {
        let cards = self.cards;
        (0..cards).step_by(CARDS_PER_NODE).map(move |before| CARDS_PER_NODE.min(cards - before))
    }
}
