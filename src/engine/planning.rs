//! Runs the gang planner on the cluster as the gang would find it, without its own planned holds.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rayon::prelude::*;

use super::ClusterState;
use crate::ledger::{Choice, ClusterEvent, Generation, Hold, NodeInfo, Owner, Trials};
use crate::model::{
    Allowance, Amounts, CardRequest, CardSet, Gang, GangRank, Labels, Lifetime, Member, NodeName,
    Reason, Refusal, Share, Usage, amounts_of,
};
use crate::placement::gang::{self, Candidate, GangMember, PlanKey, PlannedPod};
use crate::placement::{CycleState, NodeInfoRef, grants_of};
use crate::telemetry::TELEMETRY;

/// The member of a gang that a scheduler is asking about.
pub(super) struct MemberCycle<'a> {
    pub uid: &'a str,
    pub cycle: &'a CycleState<'a>,
    pub member: &'a GangMember,
    pub offered: &'a [&'a str],
    pub trials: Trials,
    /// kube-scheduler binds pods one by one, so an all-or-nothing gang needs a hard plan. Volcano
    /// tries a whole gang out itself.
    pub hard: bool,
}

impl<'a> MemberCycle<'a> {
    /// `None` for a pod that is placed by itself.
    pub fn new(
        uid: &'a str,
        cycle: &'a CycleState,
        offered: &'a [&'a str],
        trials: Trials,
    ) -> Option<Self> {
        let member = cycle.member.as_ref()?;
        let hard = trials == Trials::Ignored && member.all_or_nothing;
        Some(Self { uid, cycle, member, offered, trials, hard })
    }

    /// Otherwise a gang that cannot be planned is placed pod by pod.
    pub fn needs_plan(&self) -> bool {
        self.hard || (self.trials == Trials::Ignored && self.member.has_bounds())
    }

    pub fn signature(&self) -> u64 {
        self.cycle.request.membership.constraints.signature
    }

    pub fn is_like(&self, hold: &Hold) -> bool {
        hold.choice.as_ref().is_some_and(|choice| choice.request.has_shape_of(self.cycle.request))
    }
}

pub(super) struct Plan {
    pub holds: Vec<(NodeName, Hold)>,
    /// The planned holds of lower priority that are in its way.
    pub displaced: Vec<GangRank>,
    /// How many members it leaves without a place.
    pub unplanned: usize,
}

type Planned = Result<Plan, Refusal>;

/// Which planned holds of other gangs a plan keeps clear of.
#[derive(Clone, Copy, PartialEq)]
enum Avoid {
    All,
    Hard,
    Unyielding,
    None,
}

/// The hard gangs that did not fit, so that their other members need not each find that out.
#[derive(Default)]
pub struct FailedPlans(Mutex<HashMap<PlanKey, FailedPlan>>);

#[derive(Clone)]
struct FailedPlan {
    /// Any change to the gang's pods makes a new `Gang`.
    gang: Weak<Gang>,
    /// A digest of the nodes that were offered.
    offered: u64,
    generation: Generation,
    refusal: Refusal,
    /// The quota alone rules the gang out, so freed room cannot help.
    is_over_quota: bool,
}

impl FailedPlans {
    /// Plans the gang, unless that has failed and nothing has happened since that could help.
    pub(super) fn plan(&self, view: &ClusterState, pod: &MemberCycle) -> Planned {
        let (gang, log) = (&pod.member.gang, &view.ledger.log);
        let hash = |node| foldhash::quality::FixedState::default().hash_one(node);
        let offered = pod.offered.iter().map(hash).fold(0, u64::wrapping_add);
        let key = pod.member.plan_key();
        let still_fails = |failed: &FailedPlan| {
            let could_help = |(_, event): (_, &ClusterEvent)| match event {
                ClusterEvent::RoomFreed(_) => !failed.is_over_quota,
                ClusterEvent::QuotaEased(namespace) => **namespace == *gang.namespace(),
                ClusterEvent::GangChanged(name) => *name == gang.name,
                ClusterEvent::HardwareChanged | ClusterEvent::SettingsChanged => true,
                ClusterEvent::NodeUpdated(_)
                | ClusterEvent::ClaimSettled
                | ClusterEvent::PodEnded
                | ClusterEvent::QueueMoved => false,
            };
            failed.gang.as_ptr() == Arc::as_ptr(gang)
                && (failed.is_over_quota || failed.offered == offered)
                && !log.since(failed.generation).any(could_help)
        };
        let known = self.0.lock().get(&key).cloned().filter(|_| pod.hard);
        let (refusal, is_over_quota) = match known.filter(still_fails) {
            Some(failed) => (failed.refusal, failed.is_over_quota),
            None => match view.check_least_quota(pod).map(|()| view.lay_out(pod)) {
                Ok(Ok(planned)) => return Ok(planned),
                Ok(Err(refusal)) => (refusal, false),
                Err(refusal) => (refusal, true),
            },
        };
        if pod.hard {
            let (gang, generation) = (Arc::downgrade(gang), log.generation());
            let failed =
                FailedPlan { gang, offered, generation, refusal: refusal.clone(), is_over_quota };
            self.0.lock().insert(key, failed);
        }
        Err(refusal)
    }

    pub fn forget_changed_gangs(&self) {
        self.0.lock().retain(|_, failed| failed.gang.strong_count() > 0);
    }
}

impl ClusterState {
    /// A planned hold for each member that has no node.
    pub(super) fn plan_gang(&self, pod: &MemberCycle) -> Planned {
        self.check_least_quota(pod).and_then(|()| self.lay_out(pod))
    }

    /// A gang keeps out of other gangs' plans if it can.
    fn lay_out(&self, pod: &MemberCycle) -> Planned {
        TELEMETRY.gang_plans.inc();
        let name = &pod.member.gang.name;
        let attempt =
            |is_worth_it: bool, avoid| is_worth_it.then(|| self.lay_out_among(pod, avoid).ok())?;
        let aside = attempt(self.ledger.has_soft_plans_besides(name), Avoid::All);
        aside.map_or_else(|| self.lay_out_among(pod, Avoid::Hard), Ok).or_else(|mut refusal| {
            let Some(alone) =
                attempt(pod.needs_plan() && self.ledger.has_hard_plans_besides(name), Avoid::None)
            else {
                return Err(refusal);
            };
            if let Reason::GangDoesNotFit { kept_for, .. } = &mut refusal.reason {
                let holds = alone
                    .holds
                    .iter()
                    .filter_map(|(node, _)| self.ledger.node(node))
                    .flat_map(|it| &it.holds);
                *kept_for = holds.filter_map(|hold| hold.rival_gang(pod.cycle)).min().cloned();
            }
            let mut holds = self.ledger.nodes().flat_map(|info| &info.holds);
            attempt(holds.any(|hold| hold.yields_to(pod.cycle, pod.trials)), Avoid::Unyielding)
                .ok_or(refusal)
        })
    }

    fn lay_out_among(&self, pod: &MemberCycle, avoid: Avoid) -> Planned {
        let &MemberCycle { uid, cycle, member, offered, trials, hard } = pod;
        let (gang, mut missing) = (&member.gang, Vec::new());
        let mut placed = HashMap::<&str, Vec<&Member>>::new();
        for member in &gang.members {
            match self.ledger.node_of_member(member, uid) {
                Some(node) => placed.entry(node).or_default().push(member),
                None => missing.push(member),
            }
        }
        let (unplaced, bound) = (missing.len(), gang.members.len() - missing.len());
        self.ledger.drop_overdue_members(gang, &mut missing);
        // The offered nodes come first and in their order, since ties go to the earliest.
        let order: foldhash::HashMap<&str, usize> = offered.iter().copied().zip(0..).collect();
        let position =
            |info: &NodeInfo| order.get(info.name.as_str()).copied().unwrap_or(usize::MAX);
        let mut nodes: Vec<_> = self.ledger.nodes().map(|info| (position(info), info)).collect();
        nodes.sort_unstable_by_key(|&(position, info)| (position, info.slot));

        let nodes: Vec<_> = nodes.into_iter().map(|(at, info)| (at != usize::MAX, info)).collect();
        let (classes, missing) = self.classify(pod, missing, &nodes);

        let counts = |hold: &Hold| {
            !matches!(&hold.owner, Owner::Rank(rank) if rank.gang == gang.name)
                && match avoid {
                    Avoid::All if hold.is_soft_plan() => true,
                    Avoid::Unyielding if hold.yields_to(cycle, trials) => false,
                    Avoid::None if hold.rival_gang(cycle).is_some() => false,
                    _ => hold.blocks(uid, cycle, trials),
                }
        };
        let recount =
            |info: &NodeInfo| info.has_tentative_holds.then(|| Box::new(info.tally(counts)));
        let usages: Vec<Option<Box<Usage>>> =
            nodes.par_iter().with_min_len(1000).map(|(_, info)| recount(info)).collect();
        let unlabelled = Labels::default();
        let candidates = nodes.iter().zip(&usages).map(|((_, info), usage)| {
            let members = placed.get(info.name.as_str()).map_or(&[][..], |members| members);
            Candidate {
                node: NodeInfoRef {
                    usage: usage.as_deref().unwrap_or(&info.usage),
                    ..info.to_ref()
                },
                labels: info.node.as_ref().map_or(&unlabelled, |node| &node.labels),
                name: &info.name,
                placed: members.iter().map(|member| member.rank).collect(),
                taken: cards_of(info, members),
            }
        });
        let allowances = self.gang_allowances(pod);
        let accept = |planned: &[PlannedPod]| check_quota(&allowances, gang, planned);
        let (candidates, whole) = (candidates.collect::<Vec<_>>(), hard || avoid == Avoid::All);
        let planned =
            gang::plan(&candidates, cycle, member, (&classes, &missing), bound, whole, &accept)?;
        let used: BTreeSet<usize> =
            planned.iter().map(|it| it.node).filter(|_| avoid == Avoid::Unyielding).collect();
        let displaced =
            used.iter().flat_map(|&node| nodes[node].1.ranks_yielding_to(cycle, trials)).collect();
        let hold = |PlannedPod { rank, node, shape, alternative, assignment }| {
            let (rank, request) =
                (GangRank { gang: gang.name.clone(), rank }, gang.shapes[shape].clone());
            let choice = Choice {
                request,
                alternative,
                assignment,
                multi_pod: true,
                rank: Some(rank.clone()),
            };
            (nodes[node].1.name.clone(), Hold::planned(rank, hard, Arc::new(choice)))
        };
        Ok(Plan {
            unplanned: unplaced - planned.len(),
            holds: planned.into_iter().map(hold).collect(),
            displaced,
        })
    }

    /// What the quota leaves for a new plan. A soft plan counts against no quota.
    fn gang_allowances(&self, pod: &MemberCycle) -> Vec<Allowance> {
        let gang = &pod.member.gang;
        match pod.hard {
            true => {
                let nominations = self.ledger.nominations(&gang.name).map(|it| it.1.owner.clone());
                let own = self.ledger.planned_ranks(&gang.name).chain(nominations);
                self.ledger.allowances(gang.namespace(), own)
            }
            false => Vec::new(),
        }
    }

    /// Refuses a gang whose minimum is over its quota even on the smallest cards, without planning.
    fn check_least_quota(&self, pod: &MemberCycle) -> Result<(), Refusal> {
        let (gang, mut allowances) = (&pod.member.gang, self.gang_allowances(pod));
        allowances.retain(|it| gang.shapes.iter().all(|shape| it.covers(&shape.scopes)));
        if allowances.is_empty() {
            return Ok(());
        }
        let alternatives = gang.shapes.iter().flat_map(|shape| &shape.cards);
        let least: Vec<_> = alternatives
            .filter_map(|cards| Some((&cards.kind, self.least_amounts(cards)?)))
            .collect();
        let Some(&(kind, first)) =
            least.first().filter(|(kind, _)| least.iter().all(|it| it.0 == *kind))
        else {
            return Ok(());
        };
        let placed =
            gang.members.iter().filter_map(|it| self.ledger.node_of_member(it, pod.uid)).count();
        let size = gang.declared.unwrap_or(gang.members.len());
        let has_stalled = placed > 0 && self.ledger.has_stalled(&gang.name);
        let size = if has_stalled { size.min(gang.ranks.len()) } else { size };
        let pods = size.saturating_sub(placed).max(1) as u64;
        let each = |at: usize| least.iter().fold(first[at], |least, it| least.min(it.1[at]));
        Allowance::check(&allowances, kind, [0, 1].map(|at| each(at).saturating_mul(pods)))
    }

    /// The least that a pod takes on any node. `None` if no node has such cards.
    pub(super) fn least_amounts(&self, request: &CardRequest) -> Option<Amounts> {
        let nodes = self.ledger.nodes().filter(|info| info.serves(request));
        let smallest = nodes
            .flat_map(|info| &info.usage.cards)
            .map(|load| load.capacity)
            .reduce(Share::min)?;
        let lasting = request.containers.iter().filter(|it| it.lifetime == Lifetime::Lasting);
        Some(lasting.fold([0; 2], |[memory, cores], container| {
            let (share, count) = (container.share_of(smallest), container.count as u64);
            [memory + count * u64::from(share.memory), cores + count * u64::from(share.cores)]
        }))
    }
}

fn check_quota(
    allowances: &[Allowance],
    gang: &Gang,
    planned: &[PlannedPod],
) -> Result<(), Refusal> {
    let charge = |pod: &PlannedPod| {
        let request = &gang.shapes[pod.shape];
        let amounts = amounts_of(&grants_of(request, pod.alternative, &pod.assignment));
        (&request.scopes, &request.cards[pod.alternative].kind, amounts)
    };
    Allowance::check_all(allowances, planned.iter().map(charge))
}

/// The named cards that these members have on the node. Units of a pool are never shared anyway.
fn cards_of(info: &NodeInfo, members: &[&Member]) -> CardSet {
    let Some(inventory) = info.inventory().filter(|_| !members.is_empty()) else {
        return CardSet::EMPTY;
    };
    let is_theirs = |hold: &&Hold| members.iter().any(|it| it.pod.as_ref() == Some(&hold.pod.uid));
    let held = info.holds.iter().filter(is_theirs).map(|hold| inventory.granted(&hold.grants));
    held.fold(CardSet::EMPTY, |all, cards| all | cards) & inventory.of_pool(None)
}
