//! Replays training jobs that wait until they fit, and measures how long they wait.

mod baselines;
mod engine;
mod figures;
mod jobs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::ensure;

pub use baselines::Reference;
pub use figures::Waits;
pub use jobs::Job;

use super::fleet::Spot;
use crate::engine::CALM_AFTER;
use crate::model::CardSet;
use crate::policy::Policies;
use crate::text::quoted;

const CARDS_PER_NODE: usize = 8;
/// A moved job runs so many seconds longer.
const MOVE_PENALTY: u64 = 300;

pub enum Contender {
    Reference(Reference),
    Engine { policies: Policies, name: String },
}

/// One pod's time in one place.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// Its position in the trace.
    pub job: usize,
    pub spot: Spot,
    pub start: u64,
    pub end: u64,
}

pub struct Outcome {
    pub waits: Waits,
    pub runs: Vec<Run>,
}

/// Where a job's pods go, and the new place of each job that was moved for it.
#[derive(Default)]
struct Start {
    pods: Vec<Spot>,
    moves: Vec<(usize, Spot)>,
}

/// Whatever decides. The replay keeps its own books, and checks each decision against them.
trait Scheduler {
    /// `free` is by node.
    fn start(&mut self, job: usize, free: &[CardSet]) -> Option<Start>;

    fn set_time(&mut self, _now: u64) {}
    fn submit(&mut self, _job: usize) {}
    fn end(&mut self, _job: usize) {}
    /// Nothing more fits. `waiting` is oldest first.
    fn rest(&mut self, _waiting: &BTreeSet<(u64, usize)>) {}

    /// The waiting times at which it does more for a job.
    fn delays(&self) -> Vec<u64> {
        Vec::new()
    }
}

struct Replay<'a> {
    jobs: &'a [Job],
    now: u64,
    free: Vec<CardSet>,
    runs: Vec<Run>,
    /// By job: its current runs.
    running: BTreeMap<usize, Vec<usize>>,
    ends: BTreeSet<(u64, usize)>,
    /// By job.
    waits: Vec<u64>,
    moves: usize,
}

/// `progress` is called as each job starts.
pub fn replay(
    jobs: &[Job],
    nodes: usize,
    contender: &Contender,
    progress: impl Fn(),
) -> anyhow::Result<Outcome> {
    for job in jobs {
        ensure!(
            job.cards <= nodes * CARDS_PER_NODE,
            "job {} needs {} cards, and so --node-count {} or more",
            quoted(&job.id),
            job.cards,
            job.cards.div_ceil(CARDS_PER_NODE)
        );
    }
    let mut scheduler: Box<dyn Scheduler> = match contender {
        Contender::Reference(reference) => Box::new(baselines::Greedy(*reference, jobs)),
        Contender::Engine { policies, name } => {
            Box::new(engine::Server::new(jobs, nodes, policies, name))
        }
    };
    let (runs, running, ends) = Default::default();
    let (free, waits) = (vec![(0..CARDS_PER_NODE).collect(); nodes], vec![0; jobs.len()]);
    let mut replay = Replay { jobs, now: 0, free, runs, running, ends, waits, moves: 0 };

    let mut arrivals: BTreeSet<(u64, usize)> =
        jobs.iter().map(|job| job.submitted).zip(0..).collect();
    let (mut waiting, mut alarms) = (BTreeSet::new(), BTreeSet::new());
    let mut calm = (0, usize::MAX);
    // If the oldest job of a size does not fit, no later one does.
    let mut by_size = BTreeMap::<usize, VecDeque<(u64, usize)>>::new();
    while let Some(&(now, _)) =
        [&replay.ends, &arrivals, &alarms].iter().filter_map(|it| it.first()).min()
    {
        replay.now = now;
        scheduler.set_time(now);
        while let Some(job) = pop_due(&mut replay.ends, now) {
            replay.stop(job);
            scheduler.end(job);
            alarms.remove(&calm);
            calm.0 = now + CALM_AFTER.as_secs();
            alarms.insert(calm);
        }
        while let Some(job) = pop_due(&mut arrivals, now) {
            scheduler.submit(job);
            waiting.insert((now, job));
            by_size.entry(jobs[job].cards).or_default().push_back((now, job));
            alarms.extend(scheduler.delays().into_iter().map(|delay| (now + delay, job)));
        }
        alarms = alarms.split_off(&(now + 1, 0));
        loop {
            let mut oldest: Vec<(u64, usize)> =
                by_size.values().filter_map(|it| it.front().copied()).collect();
            let free: usize = replay.free.iter().map(|cards| cards.len()).sum();
            oldest.retain(|&(_, job)| jobs[job].cards <= free);
            oldest.sort_unstable();
            let started = |(since, job)| Some((since, job, scheduler.start(job, &replay.free)?));
            let Some((since, job, start)) = oldest.into_iter().find_map(started) else { break };
            waiting.remove(&(since, job));
            scheduler
                .delays()
                .into_iter()
                .for_each(|delay| _ = alarms.remove(&(since + delay, job)));
            by_size.entry(jobs[job].cards).or_default().pop_front();
            replay.start(job, start)?;
            progress();
        }
        scheduler.rest(&waiting);
    }
    ensure!(waiting.is_empty(), "{} jobs never started, even on an empty cluster", waiting.len());
    Ok(Outcome { waits: Waits::of(jobs, &replay.waits, replay.moves), runs: replay.runs })
}

fn pop_due(events: &mut BTreeSet<(u64, usize)>, now: u64) -> Option<usize> {
    events.first().filter(|(at, _)| *at <= now)?;
    events.pop_first().map(|(_, job)| job)
}

impl Replay<'_> {
    fn start(&mut self, job: usize, Start { pods, moves }: Start) -> anyhow::Result<()> {
        let ends: Vec<u64> = moves.iter().map(|&(moved, _)| self.stop(moved)).collect();
        self.moves += moves.len();
        for ((moved, spot), end) in moves.into_iter().zip(ends) {
            self.run(moved, &[spot], end + MOVE_PENALTY)?;
        }
        self.waits[job] = self.now - self.jobs[job].submitted;
        self.run(job, &pods, self.now + self.jobs[job].duration)
    }

    fn run(&mut self, job: usize, pods: &[Spot], end: u64) -> anyhow::Result<()> {
        let (Job { id, cards, .. }, given) =
            (&self.jobs[job], pods.iter().map(|it| it.cards.len()));
        ensure!(given.sum::<usize>() == *cards, "job {} got the wrong number of cards", quoted(id));
        for &spot in pods {
            let free = &mut self.free[spot.node];
            ensure!(
                (spot.cards - *free).is_empty(),
                "job {} got a card that is in use",
                quoted(id)
            );
            *free = *free - spot.cards;
            self.running.entry(job).or_default().push(self.runs.len());
            self.runs.push(Run { job, spot, start: self.now, end });
        }
        self.ends.insert((end, job));
        Ok(())
    }

    /// Returns when the job would have ended.
    fn stop(&mut self, job: usize) -> u64 {
        let mut planned = self.now;
        for at in self.running.remove(&job).unwrap_or_default() {
            let Run { spot, end, .. } = &mut self.runs[at];
            self.free[spot.node] = self.free[spot.node] | spot.cards;
            planned = std::mem::replace(end, self.now);
        }
        self.ends.remove(&(planned, job));
        planned
    }
}
