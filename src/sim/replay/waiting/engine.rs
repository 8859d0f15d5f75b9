//! Plays the jobs' controllers and the loop that makes room, for the server's own engine.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{CARDS_PER_NODE, Job, Scheduler, Start};
use crate::engine::{Action, Limits, PodUpdate, RoomOutcome, RoomPlan};
use crate::ledger::Departure;
use crate::model::{CardSet, Membership, PodRef, Request, Size, WHOLE};
use crate::policy::{MakeRoom, Policies};
use crate::sim::replay::engine::{Cluster, request};
use crate::sim::replay::fleet::{Fleet, Node, Spot};
use crate::sim::replay::trace::{Machine, Shape};

/// As in the server: how many jobs are planned at a time, and how often.
const JOBS_PER_RUN: usize = 8;
const PLAN_AGAIN_AFTER: u64 = 10;

pub struct Server<'a> {
    cluster: Cluster,
    jobs: &'a [Job],
    policy: &'a str,
    make_room: MakeRoom,
    /// By job.
    pods: HashMap<usize, Vec<(PodRef, Request)>>,
    pods_made: usize,
    now: u64,
    next_reservations: u64,
}

impl<'a> Server<'a> {
    pub fn new(jobs: &'a [Job], nodes: usize, policies: &Policies, policy: &'a str) -> Self {
        let machine = Machine {
            name: String::new(),
            cpu: 0,
            memory: 0,
            cards: CARDS_PER_NODE,
            model: String::new(),
        };
        let fleet = Fleet { nodes: vec![Node::empty(machine); nodes], has_islands: false };
        Self {
            cluster: Cluster::new(&fleet, policies),
            jobs,
            policy,
            make_room: policies.get(Some(policy)).map(|it| it.make_room).unwrap_or_default(),
            pods: HashMap::new(),
            pods_made: 0,
            now: 0,
            next_reservations: 0,
        }
    }

    /// `None` if the job's first pod is refused.
    fn bind(&self, job: usize) -> Option<Vec<Spot>> {
        let nodes = self.cluster.names();
        self.pods
            .get(&job)?
            .iter()
            .map(|(pod, request)| self.cluster.schedule(pod, request, &nodes))
            .collect()
    }

    fn hold_room(&self, job: usize, action: Action) -> Option<RoomPlan> {
        let (view, (pod, _)) = (self.cluster.engine.view(), self.pods.get(&job)?.first()?);
        let job = view.job_of(view.pods.get(&pod.uid)?, timestamp(self.now))?;
        view.actions_for(&job).find(|due| *due == action)?;
        let RoomOutcome::Planned(plan) = view.plan_room(&job, action, Limits::NONE)? else {
            return None;
        };
        if !plan.is_in_force(&job, &view) {
            self.cluster.engine.commit(plan.statement.clone()).ok()?;
        }
        Some(*plan)
    }
}

impl Scheduler for Server<'_> {
    fn start(&mut self, job: usize, _: &[CardSet]) -> Option<Start> {
        if let Some(pods) = self.bind(job) {
            return Some(Start { pods, ..Start::default() });
        }
        let plan = self.hold_room(job, Action::Move)?;
        let moved: Vec<usize> =
            plan.victims.iter().filter_map(|it| it.pod.name.parse().ok()).collect();
        moved.iter().for_each(|&job| self.end(job));
        moved.iter().for_each(|&job| self.submit(job));
        let moves = moved.into_iter().map(|job| Some((job, *self.bind(job)?.first()?)));
        Some(Start { moves: moves.collect::<Option<_>>()?, pods: self.bind(job)? })
    }

    fn set_time(&mut self, now: u64) {
        if std::mem::replace(&mut self.now, now) < now {
            self.cluster.engine.tick(Duration::from_secs(now));
        }
    }

    fn submit(&mut self, job: usize) {
        let (sizes, mut pods) = (self.jobs[job].pods(), Vec::new());
        let (is_gang, name) = (sizes.len() > 1, Arc::<str>::from(format!("trace/{job}")));
        let membership = Membership {
            job: is_gang.then(|| name.clone()),
            size: Size::Declared(sizes.len() as u32),
            all_or_nothing: is_gang,
            created: timestamp(self.jobs[job].submitted),
            is_movable: !is_gang,
            controller: (!is_gang).then_some(name),
            constraints: crate::model::PodConstraints {
                is_by_node_alone: true,
                ..Default::default()
            },
            ..Membership::default()
        };
        for cards in sizes {
            self.pods_made += 1;
            let pod = PodRef {
                namespace: "trace".into(),
                name: job.to_string().into(),
                uid: self.pods_made.to_string().into(),
            };
            let shape = Shape { cpu: 0, memory: 0, cards, share: WHOLE as u32, models: Vec::new() };
            let request =
                Request { membership: membership.clone(), ..request(&shape, self.policy) };
            self.cluster.engine.set_pending(PodUpdate {
                is_confirmed: true,
                ..PodUpdate::scheduled(&pod, &request)
            });
            pods.push((pod, request));
        }
        self.pods.insert(job, pods);
    }

    fn end(&mut self, job: usize) {
        for (pod, _) in self.pods.remove(&job).unwrap_or_default() {
            self.cluster.engine.remove_pod(&pod.uid, Departure::Ended);
        }
    }

    /// The traces have no priorities, so only a reservation that keeps equals out changes anything.
    fn rest(&mut self, waiting: &BTreeSet<(u64, usize)>) {
        let Some(after) = self
            .make_room
            .reserve_from_equals_after
            .0
            .filter(|_| self.next_reservations <= self.now)
        else {
            return;
        };
        let due = waiting.iter().take_while(|(since, _)| since + after.as_secs() <= self.now);
        for &(_, job) in due.take(JOBS_PER_RUN) {
            self.next_reservations = self.now + PLAN_AGAIN_AFTER;
            if self.hold_room(job, Action::Reserve).is_none() {
                let pod = self.pods.get(&job).and_then(|pods| pods.first());
                let names =
                    pod.iter().map(|(pod, it)| it.membership.job.as_ref().unwrap_or(&pod.uid));
                names.for_each(|name| self.cluster.engine.withdraw_nominations(name));
            }
        }
    }

    fn delays(&self) -> Vec<u64> {
        let delays = [self.make_room.move_after, self.make_room.reserve_from_equals_after];
        delays.iter().filter_map(|it| Some(it.0?.as_secs())).filter(|&delay| delay > 0).collect()
    }
}

fn timestamp(seconds: u64) -> Timestamp {
    Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::MAX)
}
