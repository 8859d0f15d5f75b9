//! Chooses victims for each class of a job's pods, and proves the choice by laying the job out without them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use super::search::{CandidateNode, Group, Search};
use super::victims::{VictimSet, Victims};
use super::{Action, Job, Limits, RoomOutcome};
use crate::engine::planning::MemberCycle;
use crate::engine::{ClusterState, Offered, Statement};
use crate::ledger::{Hold, Operation, Trials};
use crate::model::{Allowance, GangRank, Member, NodeName, PodRef, Request, Uid};
use crate::placement::CycleState;
use crate::placement::gang::cards_per_pod;

/// How many groups of a required level are searched, and how many of their plans are compared.
const MAX_GROUPS: usize = 16;
const FINALISTS: usize = 3;
/// If the gang planner cannot use the room, it is given room for so many more pods.
const EXTRA_PODS: [usize; 5] = [0, 1, 2, 4, 16];
/// Each class of alike pods takes a pass over all nodes.
const MAX_CLASSES: usize = 128;
/// How many times the search starts over without a pod that has no new place.
const MOVE_ATTEMPTS: usize = 12;

pub(super) struct Planner<'a> {
    /// Without the job's own holds.
    pub cluster: &'a Statement,
    pub job: &'a Job,
    pub cycle: &'a CycleState<'a>,
    pub victims: &'a Victims<'a>,
    /// The pods that need a place, by what they ask for and where they may go; largest first.
    pub demands: Vec<Demand<'a>>,
}

pub(super) struct Demand<'a> {
    pub search: Search<'a>,
    pub candidates: Vec<CandidateNode<'a>>,
    pub wanted: usize,
}

/// Where the job's pods go.
#[derive(Default)]
pub(super) struct Layout {
    pub pods: Vec<(NodeName, PodRef, Arc<Request>)>,
    /// The planned holds of lower priority that are in their way.
    pub displaced: Vec<GangRank>,
}

impl ClusterState {
    /// The cheapest way to make room for the job by this action, whatever its policy says.
    pub fn plan_room(&self, job: &Job, action: Action, limits: Limits) -> Option<RoomOutcome> {
        if action == Action::Restart {
            return self.plan_restart_for(job).map(|plan| RoomOutcome::Planned(plan.into()));
        }
        if action == Action::Reserve && self.reserved_ahead_of(job).1 >= self.reservation_limit(job)
        {
            return None;
        }
        // A gang that has begun has planned holds, which keep more pods out than a reservation would.
        if action == Action::Reserve
            && self.ledger.gang_plan(&job.name).is_some_and(|plan| plan.hard)
        {
            return Some(RoomOutcome::Free);
        }
        let cluster = self.without_holds_of(&job.name);
        let cycle = cluster.cycle(&job.pod, job.request()).ok()?;
        if cluster.is_over_quota(job) {
            return None;
        }
        let (mut unmovable, mut most_cards) = (HashSet::new(), usize::MAX);
        for attempt in 0..MOVE_ATTEMPTS {
            let (gangs, known) = (Default::default(), unmovable.clone());
            let victims =
                Victims { cluster: &cluster, job, action, limits, unmovable: &known, gangs };
            let planner = Planner::new(&cluster, &cycle, &victims)?;
            if planner.fits_now() {
                return Some(RoomOutcome::Free);
            }
            let (gone, layout) = planner.choose()?;
            let mut plan = planner.finish(self, &gone, layout)?;
            if action != Action::Move {
                return Some(RoomOutcome::Planned(plan.into()));
            }
            let cards = Some(plan.cards_moved(self)).filter(|&cards| cards <= most_cards)?;
            let Err(uid) = plan.place_replacements(self) else {
                let excess = plan.excess_of_moves(self, job);
                return Some(
                    excess.map_or(RoomOutcome::Planned(plan.into()), RoomOutcome::TooManyMoves),
                );
            };
            if plan.may_soon_place(self, &uid) {
                most_cards = cards;
            }
            // At first only that pod is ruled out, since its like may have a place.
            unmovable
                .extend(self.pods.movable_like(&uid).filter(|it| *it == uid || attempt % 3 == 2));
        }
        None
    }

    /// Without the job's nominations and planned holds.
    pub(super) fn without_holds_of(&self, job: &Arc<str>) -> Statement {
        let mut cluster = Statement::from(self.clone());
        let own = self.ledger.nominations(job).map(|(_, hold)| hold.owner.clone());
        own.for_each(|owner| cluster.apply(Operation::Release(owner)));
        if self.ledger.gang_plan(job).is_some() {
            cluster.apply(Operation::DropPlan(job.clone()));
        }
        cluster
    }
}

impl<'a> Planner<'a> {
    pub fn new(
        cluster: &'a Statement,
        cycle: &'a CycleState,
        victims: &'a Victims<'a>,
    ) -> Option<Self> {
        let job = victims.job;
        let closed = match victims.action {
            Action::Reserve => cluster.reserved_ahead_of(job).0,
            _ => HashSet::new(),
        };
        let bounds = cluster.ledger.bounds_with(&job.pod.uid, cycle, job.is_last_run(cycle));
        let missing = cluster.missing_pods(job)?;
        let mut demands = Vec::new();
        for (uid, request, wanted) in missing {
            let own = CycleState::new(request, &cluster.policies, cycle.multi_pod).ok()?;
            let suits = cluster.suitable_nodes(Some(uid), request);
            let nodes = cluster.ledger.nodes().filter(|info| {
                !closed.contains(&info.name)
                    && suits(info)
                    && !job.shuns(info)
                    && (wanted > 1 || cluster.ledger.check_claims(uid, &own, info).is_ok())
                    && bounds.admit(&info.name, info.to_ref().address).is_ok()
            });
            let (nodes, search) = (Vec::from_iter(nodes), Search::new(victims, own, wanted));
            let candidates = nodes.into_iter().filter_map(|info| search.candidate(info)).collect();
            demands.push(Demand { search, candidates, wanted });
        }
        demands.sort_by_key(|it| {
            (Reverse(cards_per_pod(it.search.cycle.request)), it.candidates.len())
        });
        Some(Self { cluster, job, cycle, victims, demands })
    }

    pub fn fits_now(&self) -> bool {
        let has_room =
            |it: &Demand| it.candidates.iter().map(|it| it.room).sum::<usize>() >= it.wanted;
        self.demands.first().is_some_and(has_room) && self.lay_out([]).is_some()
    }

    /// The cheapest victims with which the job has a layout.
    pub fn choose(&self) -> Option<(VictimSet<'a>, Layout)> {
        let (largest, member) =
            (self.demands.first()?, self.job.gang.as_ref().and(self.cycle.member.as_ref()));
        let level = member.and_then(|member| member.required.as_deref());
        let mut groups: Vec<Group> = match level {
            Some(_) => Group::all(&largest.candidates, level).collect(),
            None => vec![Group::of(largest.candidates.clone())],
        };
        groups.sort_by_cached_key(|group| group.estimate(0, largest.wanted));
        let run = member.and_then(|member| member.runs.iter().rfind(|run| !run.soft));
        let fill = |group: &Group<'a>, extra: usize| {
            let (search, wanted) = (&largest.search, largest.wanted + extra);
            let mut gone = match run {
                Some(run) => search.fill_runs(
                    &group.candidates,
                    (run.level.as_deref(), run.pods as usize),
                    wanted,
                ),
                None => search.fill(&group.candidates, wanted, &VictimSet::new()),
            }?;
            let mut earlier = (largest, group.candidates.clone());
            for demand in &self.demands[1..] {
                demand.search.avoid(earlier.0.search.place(&earlier.1, earlier.0.wanted, &gone));
                let mut candidates = demand.candidates.clone();
                candidates
                    .retain(|candidate| level.is_none() || group.would_have(candidate, level));
                // Room for more is only a help, and a pod that is tied to one node may have none.
                let fill = |extra| demand.search.fill(&candidates, demand.wanted + extra, &gone);
                gone = fill(extra).or_else(|| fill(0))?;
                earlier = (demand, candidates);
            }
            Some(gone)
        };
        let ending: Vec<&Uid> = (self.demands.iter().flat_map(|it| &it.candidates))
            .flat_map(|it| &it.node.holds)
            .filter(|hold| self.victims.job.can_wait_for(hold))
            .map(|hold| &hold.pod.uid)
            .collect();
        let plans = groups.iter().take(MAX_GROUPS).filter_map(|group| {
            let mut choices = EXTRA_PODS.into_iter().map_while(|extra| fill(group, extra));
            choices.find_map(|gone| {
                let layout = self.lay_out(gone.keys().chain(&ending).copied())?;
                Some((gone, layout))
            })
        });
        plans.take(FINALISTS).min_by_key(|(gone, _)| self.victims.cost(gone.values()))
    }

    /// Places the job as its scheduler's calls would once these pods have ended.
    fn lay_out<'u>(&self, gone: impl IntoIterator<Item = &'u Uid>) -> Option<Layout> {
        let (mut cluster, job) = (self.cluster.clone(), self.job);
        gone.into_iter().for_each(|uid| cluster.evict(uid));
        let names = |demand: &Demand<'a>| -> Vec<&'a str> {
            demand.candidates.iter().map(|it| it.node.name.as_str()).collect()
        };
        let Some(gang) = &job.gang else {
            let place = |name: &str| {
                let info = cluster
                    .ledger
                    .node(name)
                    .filter(|it| self.demands[0].search.room(it, &VictimSet::new()) > 0)?;
                Some((info, info.place(&job.pod.uid, self.cycle, Trials::Ignored).ok()?))
            };
            let places = names(self.demands.first()?).into_iter().filter_map(place);
            let (info, best) = places.min_by(|a, b| b.1.score.total_cmp(&a.1.score))?;
            let displaced = info.ranks_yielding_to(self.cycle, Trials::Ignored);
            return Some(Layout {
                pods: vec![(info.name.clone(), job.pod.clone(), job.request().clone())],
                displaced: displaced.filter(|_| best.displaces).collect(),
            });
        };

        // The scheduler's own verdicts leave out the nodes whose CPU the victims have.
        let (mut offered, mut seen) = (Vec::new(), HashSet::new());
        for member in gang.members.iter().filter(|member| member.pod.is_some()) {
            let Some((request, signature)) = member.request.as_ref().zip(member.signature()) else {
                continue;
            };
            let is_own = member.pod.as_ref() == Some(&job.pod.uid);
            if seen.insert(signature) || is_own {
                let alike =
                    self.demands.iter().filter(|it| it.search.cycle.request.has_shape_of(request));
                let suits = self.cluster.suitable_nodes(member.pod.as_ref(), request);
                let candidates = alike.flat_map(|it| &it.candidates).filter(|it| suits(it.node));
                let nodes: Vec<&str> = candidates.map(|it| it.node.name.as_str()).collect();
                cluster.assume_verdict(&gang.name, signature, Offered::of(&nodes));
                if is_own {
                    offered = nodes;
                }
            }
        }
        let pod = MemberCycle::new(&job.pod.uid, self.cycle, &offered, Trials::Ignored)?;
        let plan = cluster.plan_gang(&MemberCycle { hard: true, ..pod }).ok()?;
        let with_node = |(node, hold): (NodeName, Hold)| {
            let choice = hold.choice?;
            let member = gang.member(choice.rank.as_ref()?.rank)?;
            let info = member.pod.as_ref().and_then(|uid| cluster.pods.get(uid));
            let request = member.request.clone().unwrap_or(choice.request.clone());
            Some((node, info.map_or(hold.pod, |info| info.pod.clone()), request))
        };
        Some(Layout {
            pods: plan.holds.into_iter().filter_map(with_node).collect(),
            displaced: plan.displaced,
        })
    }
}

impl Job {
    /// Whether the bounds of the job's own pod are those of all its pods that need a place.
    fn is_last_run(&self, cycle: &CycleState) -> bool {
        self.gang.is_none() || cycle.member.as_ref().is_some_and(|it| it.lacks_only_own_run())
    }
}

impl ClusterState {
    /// Room is of no use to a job that would exceed its quota even on the smallest cards.
    pub(super) fn is_over_quota(&self, job: &Job) -> bool {
        let allowances = self.ledger.allowances(&job.pod.namespace, std::iter::empty());
        if allowances.is_empty() {
            return false;
        }
        let charges =
            self.missing_pods(job).into_iter().flatten().filter_map(|(_, request, pods)| {
                let served = |it| Some((it, self.least_amounts(it)?));
                let [(only, least)] = Vec::from_iter(request.cards.iter().filter_map(served))[..]
                else {
                    return None;
                };
                let needed = least.map(|each| each * pods as u64);
                (needed != [0; 2]).then_some((&request.scopes, &only.kind, needed))
            });
        Allowance::check_all(&allowances, Vec::from_iter(charges).into_iter()).is_err()
    }

    /// The pods without which the job cannot start. For alike ones: one of them, its request, and how many.
    pub(super) fn missing_pods<'j>(
        &self,
        job: &'j Job,
    ) -> Option<Vec<(&'j Uid, &'j Request, usize)>> {
        let Some(gang) = &job.gang else { return Some(vec![(&job.pod.uid, job.request(), 1)]) };
        let is_missing = |it: &&Member| self.ledger.node_of_member(it, &job.pod.uid).is_none();
        let mut missing: Vec<&Member> = gang.members.iter().filter(is_missing).collect();
        let placed = gang.members.len() - missing.len();
        self.ledger.drop_overdue_members(gang, &mut missing);
        missing.sort_by_key(|it| (it.pod.as_ref() != Some(&job.pod.uid), it.pod.is_none()));
        missing.truncate(
            gang.declared.map_or(usize::MAX, |least| least.saturating_sub(placed).max(1)),
        );
        let mut classes: Vec<(&Uid, &Request, usize)> = Vec::new();
        for member in missing {
            let uid = member.pod.as_ref().unwrap_or(&job.pod.uid);
            let request = member.request.as_ref().unwrap_or(job.request());
            let nodes = |uid: &Uid, request: &'j Request| {
                (self.pods.suitable_nodes(uid), &request.membership.constraints.node)
            };
            let is_alike = |it: &&mut (&Uid, &'j Request, usize)| {
                it.1.has_shape_of(request) && nodes(it.0, it.1) == nodes(uid, request)
            };
            match classes.iter_mut().find(is_alike) {
                Some((.., count)) => *count += 1,
                None => classes.push((uid, request, 1)),
            }
            (classes.len() <= MAX_CLASSES).then_some(())?;
        }
        Some(classes)
    }
}
