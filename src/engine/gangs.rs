//! Keeps a gang's plan up to date, and applies it to the gang's members.

use super::planning::{FailedPlans, MemberCycle, Plan};
use super::scoring::Evaluation;
use super::{ClusterState, Engine, Statement};
use crate::ledger::{ClusterEvent, Hold, Operation, Owner, PlanBasis, ScheduleError, Time, Trials};
use crate::model::{Address, GangRank, NodeName, Reason, Refusal, Uid, closeness};
use crate::placement::CycleState;
use crate::placement::gang::Bounds;

/// How many times a gang is planned again if the cluster changes under the plan.
const ATTEMPTS: usize = 4;

/// What holds for a pod on every node: where it may go, and where it should.
#[derive(Default)]
pub struct PreFilter {
    pub bounds: Bounds,
    /// The node on which cards are kept for it.
    pub planned: Option<(NodeName, Address)>,
    /// Why it may go nowhere.
    pub refusal: Option<Refusal>,
}

impl Engine {
    /// Plans the pod's gang if it has no good plan, and returns the cluster with that plan.
    pub(super) fn pre_filter(
        &self,
        uid: &Uid,
        cycle: &CycleState,
        offered: &[&str],
        trials: Trials,
    ) -> Result<(ClusterState, PreFilter), ScheduleError> {
        let pod = MemberCycle::new(uid, cycle, offered, trials);
        for _ in 0..ATTEMPTS {
            let view = self.view();
            let (operations, outcome) = view.replan(pod.as_ref(), Some(&self.failed_plans));
            // A plan changes hundreds of nodes, so it is not tried out on the view first.
            let seen = view.ledger.log.generation();
            if self.commit_since(seen, &view.policies, operations.iter()).is_ok() {
                let view = self.view();
                let pre_filter = view.pre_filter_after(uid, cycle, pod, trials, outcome);
                return Ok((view, pre_filter));
            }
        }
        Err(ScheduleError::Conflict)
    }

    /// After a restart, plans the rest of each all-or-nothing gang that has begun.
    pub fn resume_gangs(&self) {
        let view = self.view();
        let nodes: Vec<&str> = view.ledger.nodes().map(|info| info.name.as_str()).collect();
        let mut pods: Vec<_> = view.pods.groups.half_bound().collect();
        pods.sort_by_key(|info| info.number);
        for info in pods {
            if let Some(Ok(cycle)) = info.request.as_ref().map(|it| view.cycle(&info.pod, it))
                && cycle.member.as_ref().is_some_and(|member| member.all_or_nothing)
            {
                // The pod's own filter call plans again if this fails.
                let _ = self.pre_filter(&info.pod.uid, &cycle, &nodes, Trials::Ignored);
            }
        }
    }
}

impl Statement {
    /// Plans the pod's gang on the `offered` nodes if it has no good plan.
    pub fn pre_filter(&mut self, uid: &Uid, cycle: &CycleState, offered: &[&str]) -> PreFilter {
        self.pre_filter_with(uid, cycle, offered, Trials::Ignored, None)
    }

    /// Whether filter would pass any of these nodes. Only a view of the engine may use its `failed` plans.
    pub fn would_pass(
        mut self,
        uid: &Uid,
        cycle: &CycleState,
        nodes: &[&str],
        failed: Option<&FailedPlans>,
    ) -> bool {
        let has_plan = |view: &ClusterState| {
            cycle.gang_rank().is_some_and(|it| view.ledger.gang_plan(&it.gang).is_some())
        };
        let had_plan = has_plan(&self);
        let mut pre_filter = self.pre_filter_with(uid, cycle, nodes, Trials::Ignored, failed);
        // It takes a call to make the plan for which the other members are asked again.
        pre_filter.refusal.take_if(|it| {
            matches!(it.reason, Reason::GangWaiting(_)) && !had_plan && has_plan(&self)
        });
        let passes =
            |node: &&str| self.evaluate(uid, cycle, &pre_filter, Trials::Ignored, node).is_ok();
        pre_filter.refusal.is_none() && nodes.iter().any(passes)
    }

    fn pre_filter_with(
        &mut self,
        uid: &Uid,
        cycle: &CycleState,
        offered: &[&str],
        trials: Trials,
        failed: Option<&FailedPlans>,
    ) -> PreFilter {
        let pod = MemberCycle::new(uid, cycle, offered, trials);
        let (operations, outcome) = self.replan(pod.as_ref(), failed);
        operations.into_iter().for_each(|operation| self.apply(operation));
        self.pre_filter_after(uid, cycle, pod, trials, outcome)
    }
}

impl ClusterState {
    /// `outcome` is that of [`Self::replan`], whose operations have been applied.
    fn pre_filter_after(
        &self,
        uid: &Uid,
        cycle: &CycleState,
        pod: Option<MemberCycle>,
        trials: Trials,
        outcome: Result<(), Refusal>,
    ) -> PreFilter {
        let outcome = outcome.and_then(|()| {
            let since =
                |pod: &MemberCycle| Some(self.ledger.gang_plan(&pod.member.gang.name)?.since);
            pod.as_ref().map_or(Ok(()), |pod| self.ensure_all_seen(pod, since(pod)))
        });
        let rank = cycle.gang_rank().filter(|_| outcome.is_ok());
        let planned = rank.and_then(|id| self.ledger.planned_node(&id.gang, id.rank));
        let nominated = self
            .ledger
            .nominations_for(uid, cycle.request)
            .filter(|it| !it.1.is_for_starving_job());
        let has_room = |node: &&NodeName| {
            self.ledger.node(node).is_some_and(|it| it.place(uid, cycle, trials).is_ok())
        };
        let is_planned_whole = pod.as_ref().is_some_and(MemberCycle::needs_plan);
        let nominated =
            nominated.map(|(node, _)| node).filter(|_| !is_planned_whole).find(has_room);
        let planned = self.ledger.retry_node(uid).or(nominated).or(planned);
        let planned = planned.and_then(|node| self.ledger.node(node));
        // The pod waits for a busy node, or it would take a place that is planned for another.
        let busy = || planned.filter(|_| trials == Trials::Ignored)?.ensure_not_busy(cycle).err();
        PreFilter {
            bounds: self.ledger.bounds(uid, cycle),
            planned: planned.map(|info| (info.name.clone(), info.to_ref().address.to_vec())),
            refusal: outcome
                .err()
                .filter(|_| pod.is_some_and(|pod| pod.needs_plan()))
                .or_else(busy),
        }
    }

    /// The operations that give the pod's gang a good plan, and why it can have none.
    fn replan(
        &self,
        pod: Option<&MemberCycle>,
        failed: Option<&FailedPlans>,
    ) -> (Vec<Operation>, Result<(), Refusal>) {
        let Some(pod) = pod.filter(|pod| !self.has_good_plan(pod)) else {
            return (Vec::new(), Ok(()));
        };
        let (gang, has_begun) = (&pod.member.gang, self.has_begun(&pod.member.gang, pod.uid));
        // A member that the scheduler has never shown us may fit nowhere, so nothing is held yet.
        let planned = self.ensure_all_seen(pod, None).and_then(|()| match failed {
            Some(failed) => failed.plan(self, pod),
            None => self.plan_gang(pod),
        });
        match planned {
            Ok(Plan { holds, displaced, unplanned }) => {
                let basis = PlanBasis {
                    generation: self.ledger.log.generation(),
                    members: gang.members.len(),
                    shapes: gang.shapes.len(),
                    unplanned,
                    has_begun,
                    starts_in_order: pod.cycle.request.membership.starts_in_order,
                };
                let mut operations =
                    vec![Operation::StartPlan { gang: gang.name.clone(), hard: pod.hard, basis }];
                operations.extend(
                    displaced.into_iter().map(|rank| Operation::Release(Owner::Rank(rank))),
                );
                operations.extend(
                    holds.into_iter().map(|(node, hold)| Operation::Hold(node, hold.into())),
                );
                (operations, Ok(()))
            }
            Err(refusal) if self.ledger.gang_plan(&gang.name).is_none() => {
                (Vec::new(), Err(refusal))
            }
            // A gang that has begun keeps its holds, so that it can finish when the obstacle is gone.
            Err(refusal) if pod.hard && has_begun => (self.release_unoffered(pod), Err(refusal)),
            Err(refusal) => (vec![Operation::DropPlan(gang.name.clone())], Err(refusal)),
        }
    }

    /// Planned holds for pods like this one are of no use where the scheduler would not put it.
    fn release_unoffered(&self, pod: &MemberCycle) -> Vec<Operation> {
        let offered: foldhash::HashSet<&str> = pod.offered.iter().copied().collect();
        let gang = &pod.member.gang;
        let alike = gang.members.iter().filter(|it| it.signature() == Some(pod.signature()));
        let unoffered = alike.filter(|it| {
            self.ledger
                .planned_node(&gang.name, it.rank)
                .is_some_and(|node| !offered.contains(node.as_str()))
        });
        unoffered
            .map(|it| {
                Operation::Release(Owner::Rank(GangRank { gang: gang.name.clone(), rank: it.rank }))
            })
            .collect()
    }

    /// Whether the pod's rank has a planned hold that it can take, in a plan that is up to date.
    fn has_good_plan(&self, pod: &MemberCycle) -> bool {
        let (ledger, gang) = (&self.ledger, &pod.member.gang);
        let is_current = ledger.gang_plan(&gang.name).is_some_and(|plan| {
            let PlanBasis { generation, members, shapes, .. } = plan.basis;
            plan.hard == pod.hard
                && ledger.log.latest(&ClusterEvent::HardwareChanged) <= generation
                && members >= gang.members.len()
                && shapes >= gang.shapes.len()
        });
        let is_good = |(node, hold): (&NodeName, &Hold)| {
            pod.is_like(hold)
                && pod.offered.contains(&node.as_str())
                && ledger.node(node).is_some_and(|info| {
                    ledger.bounds(pod.uid, pod.cycle).admit(node, info.to_ref().address).is_ok()
                        && info.place(pod.uid, pod.cycle, pod.trials).is_ok()
                })
        };
        is_current
            && ledger.hold(&Owner::Rank(pod.member.id.clone())).is_some_and(is_good)
            && (!pod.hard || self.verdict_backs_plan(pod))
    }

    fn ensure_all_seen(&self, pod: &MemberCycle, since: Option<Time>) -> Result<(), Refusal> {
        self.awaited_pod(pod, since)
            .map_or(Ok(()), |name| Err(Reason::GangWaiting(name.into()).unresolvable()))
    }

    /// What the pod would get on the node, within what its gang allows.
    pub fn evaluate(
        &self,
        uid: &str,
        cycle: &CycleState,
        pre_filter: &PreFilter,
        trials: Trials,
        node: &str,
    ) -> Result<Evaluation, Refusal> {
        let info = self.ledger.node(node).ok_or(Reason::UnknownNode.unresolvable())?;
        let address = info.to_ref().address;
        let admitted = pre_filter.bounds.admit(node, address);
        let placement = info.place(uid, cycle, trials).map_err(|refusal| match &admitted {
            // Free cards would not help on a node that lacks the required level.
            Err(lack @ Refusal { reason: Reason::NoSuchLevel(_), .. })
                if refusal.eviction_could_help =>
            {
                lack.clone()
            }
            _ => refusal,
        })?;
        admitted?;
        self.ledger.check_claims(uid, cycle, info)?;
        let gang = cycle.member.as_ref().map(|member| &member.gang);
        match gang.filter(|gang| trials == Trials::Counted && gang.declared > Some(1)) {
            // Its siblings run, and its cards here are kept only for a while, so it joins the queue.
            Some(_) if self.ledger.retry_node(&uid.into()) == Some(&info.name) => {}
            Some(gang) => info.ensure_not_busy_for_gang(&gang.name)?,
            None => info.ensure_not_busy(cycle)?,
        }
        pre_filter.refusal.clone().map_or(Ok(()), Err)?;
        let planned = pre_filter.planned.as_ref();
        let fabric =
            planned.filter(|_| gang.is_some()).map_or(0.0, |(_, there)| closeness(address, there));
        Ok(Evaluation {
            planned: planned.is_some_and(|(planned, _)| planned == node),
            score: placement.score + f32::from(cycle.policy.weights.fabric) * fabric,
            fabric,
            placement,
        })
    }
}
