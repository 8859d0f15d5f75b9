//! The steps from a reservation to a Binding. Each checks the fit and takes the cards in one write.

use std::sync::Arc;
use std::time::Duration;

use super::{Choice, Departure, HandOver, Hold, Ledger, NodeInfo, Owner, Stage, Trials};
use crate::model::{Decision, GangRank, Grant, NodeName, PodRef, Queue, Reason, Refusal, Uid};
use crate::placement::{self, CycleState, NodeInfoRef};

/// How long the cards on the winning node wait for the pod's bind.
const RESERVATION_TTL: Duration = Duration::from_secs(15);

/// The right to bind one pod to one node, once.
#[derive(Clone, Debug)]
pub struct AssumedPod {
    pub pod: PodRef,
    pub node: NodeName,
    ticket: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("an earlier bind of this pod is still in progress")]
    InProgress,
    #[error("another allocation of this claim is in progress")]
    ClaimInProgress,
    #[error("the pod is already bound to node {0}")]
    AlreadyBound(NodeName),
    #[error("the pod was deleted or bound elsewhere while it waited")]
    Overtaken,
    #[error("another pod is being handed over on this node")]
    NodeBusy,
    #[error("the cluster kept changing while the pod was planned; the scheduler will try again")]
    Conflict,
    #[error("toposched is not ready: it is reading the cluster, or waiting for a leader")]
    NotReady,
}

impl Ledger {
    /// Drops the pod's reservation or trial, because the scheduler is starting over with it.
    pub fn unreserve(&mut self, uid: &Uid) -> Result<(), ScheduleError> {
        self.ensure_not_assumed(uid)?;
        if self.retry_node(uid).is_none() {
            self.give_up(&uid.into());
        }
        Ok(())
    }

    pub fn reserve(
        &mut self,
        pod: &PodRef,
        cycle: &CycleState,
        node: &str,
    ) -> Result<(), ScheduleError> {
        self.ensure_not_assumed(&pod.uid)?;
        let stage = Stage::Reserved { until: self.now + RESERVATION_TTL };
        self.grant(pod, cycle, node, stage, Trials::Ignored).map(drop)
    }

    /// For a simulation: a pod that the scheduler places by itself takes its CPU and memory.
    pub fn reserve_without_cards(&mut self, pod: PodRef, cycle: &CycleState, node: &str) {
        let stage = Stage::Reserved { until: self.now + RESERVATION_TTL };
        self.put(&node.into(), Hold::new(pod, stage, Arc::new(Choice::of(cycle, 0, Vec::new()))));
    }

    /// Takes the pod's cards on `node` for a bind, and drops any reservation elsewhere.
    pub fn assume(
        &mut self,
        pod: &PodRef,
        cycle: &CycleState,
        node: &str,
        trials: Trials,
    ) -> Result<AssumedPod, ScheduleError> {
        self.ensure_not_assumed(&pod.uid)?;
        // Every grant moves the generation on, so no two binds get the same ticket.
        let ticket = self.log.generation();
        self.grant(pod, cycle, node, Stage::Binding { ticket, sent: None }, trials)
            .inspect_err(|_| self.give_up(&(&pod.uid).into()))?;
        self.use_nomination(&pod.uid, cycle.request, node);
        Ok(AssumedPod { pod: pod.clone(), node: node.into(), ticket })
    }

    /// As [`Self::assume`], for a bind that nothing waits for. The hold expires by itself.
    pub fn reserve_for_binding(
        &mut self,
        pod: &PodRef,
        cycle: &CycleState,
        node: &str,
    ) -> Result<(), ScheduleError> {
        let (AssumedPod { node, .. }, until) =
            (self.assume(pod, cycle, node, Trials::Ignored)?, self.now + RESERVATION_TTL);
        self.update(&node, |info| {
            let own = info.holds.iter_mut().filter(|hold| hold.owner == Owner::from(&pod.uid));
            own.for_each(|hold| hold.stage = Stage::Reserved { until });
        });
        Ok(())
    }

    /// Checks the cards one last time and starts the pod's hand-over. From here on a Binding may
    /// land, so the pod may be forgotten only once that has been ruled out.
    pub fn pre_bind(
        &mut self,
        assumed: &AssumedPod,
        cycle: &CycleState,
    ) -> Result<Decision, ScheduleError> {
        let AssumedPod { pod, node, ticket, .. } = assumed;
        if !self.is_assumed(assumed) {
            return Err(ScheduleError::Overtaken);
        }
        if self.node(node).is_some_and(|info| info.hand_over == HandOver::UnderWay) {
            return Err(ScheduleError::NodeBusy);
        }
        let (now, stage) = (self.now, Stage::Binding { ticket: *ticket, sent: Some(self.now) });
        let choice = self.grant(pod, cycle, node, stage, Trials::Ignored)?;
        let request =
            cycle.request.cards.get(choice.alternative).ok_or(ScheduleError::Overtaken)?;
        self.update(node, |info| info.history.hand_over_time.begin(now, Queue::work(request)));

        let info = self.node(node).ok_or(ScheduleError::Overtaken)?;
        let inventory = info.inventory().ok_or(ScheduleError::Overtaken)?;
        let ring = |grants: &Vec<Grant>| {
            let cards = inventory.matching(|card| grants.iter().any(|grant| grant.card == card.id));
            info.to_ref().links.ring(cards)
        };
        let membership = &cycle.request.membership;
        Ok(Decision {
            request: request.clone(),
            assignment: choice.assignment.clone(),
            inventory: inventory.clone(),
            rings: choice.assignment.iter().map(ring).collect(),
            multi_pod: cycle.multi_pod,
            rank: cycle.rank,
            super_pod: self.super_pod_of(node).map(|domain| domain.name.clone()),
            super_pod_rank: self
                .super_pod_of(node)
                .and(cycle.rank)
                .and_then(|_| self.super_pod_rank(cycle)),
            rank_matters: membership.rank.or(membership.replica.index).is_none()
                && cycle.member.as_ref().is_some_and(|member| !member.runs.is_empty()),
        })
    }

    /// Ends the bind, unless the watch or a newer bind has taken the hold over. The cards are
    /// freed, or kept for the retry of a gang's member.
    pub fn forget(&mut self, assumed: &AssumedPod) {
        let uid = &assumed.pod.uid;
        let Some((_, hold)) = self.hold_of_pod(uid).filter(|_| self.is_assumed(assumed)) else {
            return;
        };
        if hold.choice.as_ref().is_some_and(|choice| choice.multi_pod) {
            self.allow_retries(uid);
        }
        self.give_up(&uid.into());
    }

    /// As [`Self::forget`], for a pod that is gone, and whose Binding may have landed first.
    pub fn forget_deleted(&mut self, assumed: &AssumedPod) {
        if self.is_assumed(assumed) {
            self.remove_pod(&assumed.pod.uid, Departure::Deleted);
        }
    }

    pub fn is_assumed(&self, assumed: &AssumedPod) -> bool {
        self.hold_of_pod(&assumed.pod.uid).is_some_and(
            |(_, hold)| matches!(hold.stage, Stage::Binding { ticket, .. } if ticket == assumed.ticket),
        )
    }

    /// The pods whose Binding was sent at least `age` ago, and that the watch has not shown as bound.
    pub fn unconfirmed(&self, age: Duration) -> Vec<AssumedPod> {
        let nodes = self.timed.iter().filter_map(|node| self.nodes.get(node));
        let holds = nodes.flat_map(|info| info.holds.iter().map(|hold| (&info.name, hold)));
        let overdue = |(node, hold): (&NodeName, &Hold)| match hold.stage {
            Stage::Binding { ticket, sent: Some(at) } if at + age <= self.now => {
                Some(AssumedPod { pod: hold.pod.clone(), node: node.clone(), ticket })
            }
            _ => None,
        };
        holds.filter_map(overdue).collect()
    }

    /// The node on which the pod keeps its cards after a denied Binding.
    pub fn retry_node(&self, uid: &Uid) -> Option<&NodeName> {
        let (node, hold) = self.hold_of_pod(uid)?;
        hold.is_nominated().then_some(node)
    }

    pub fn ensure_not_assumed(&self, uid: &Uid) -> Result<(), ScheduleError> {
        match self.hold_of_pod(uid).map(|(node, hold)| (node, &hold.stage)) {
            Some((_, Stage::Binding { .. })) => Err(ScheduleError::InProgress),
            Some((node, Stage::Bound { .. })) => Err(ScheduleError::AlreadyBound(node.clone())),
            _ => Ok(()),
        }
    }

    /// Keeps the cards that the pod has on this node if they are still good, and else chooses anew.
    pub(super) fn grant(
        &mut self,
        pod: &PodRef,
        cycle: &CycleState,
        node: &str,
        stage: Stage,
        trials: Trials,
    ) -> Result<Arc<Choice>, ScheduleError> {
        let info = self.node(node).ok_or(Reason::UnknownNode.unresolvable())?;
        self.bounds(&pod.uid, cycle).admit(node, info.to_ref().address)?;
        self.check_claims(&pod.uid, cycle, info)?;
        let mut displaced = Vec::new();
        let choice = Arc::new(match info.earlier_choice(&pod.uid, cycle, &stage, trials) {
            Some(earlier) => earlier,
            None => {
                let placement = info.place(&pod.uid, cycle, trials)?;
                displaced
                    .extend(info.ranks_yielding_to(cycle, trials).filter(|_| placement.displaces));
                Choice::new(&placement, info.to_ref(), cycle)
            }
        });
        let mut hold = Hold::new(pod.clone(), stage, choice.clone());
        self.apply_claims(node, &mut hold);
        self.check_quota(&hold)?;
        displaced.iter().for_each(|rank| self.release_rank(rank));
        if let Some(rank) = cycle.gang_rank() {
            self.take_over(rank, &hold.stage);
        }
        self.put(&node.into(), hold);
        Ok(choice)
    }
}

impl NodeInfo {
    /// The gang members whose planned places this pod may take.
    pub fn ranks_yielding_to(
        &self,
        cycle: &CycleState,
        trials: Trials,
    ) -> impl Iterator<Item = GangRank> {
        let yielding = self.holds.iter().filter(move |hold| hold.yields_to(cycle, trials));
        yielding.filter_map(|hold| hold.choice.as_ref()?.rank.clone())
    }

    /// The cards that the pod or its rank has here, if they may still be handed over.
    fn earlier_choice(
        &self,
        uid: &str,
        cycle: &CycleState,
        next: &Stage,
        trials: Trials,
    ) -> Option<Choice> {
        let own = self.holds.iter().filter(|hold| hold.is_for(uid, cycle) && !hold.is_bound());
        let own = own.min_by_key(|hold| matches!(hold.owner, Owner::Nominee { .. }))?;
        let Choice { request, alternative, assignment, .. } = own.choice.as_deref()?;
        let is_bind = matches!(next, Stage::Binding { .. });
        let blocks = |hold: &Hold| {
            hold.blocks(uid, cycle, trials) && !(is_bind && own.binds_in_spite_of(hold))
        };
        // Units of a pool have no identity to keep, so any that are free will do.
        if is_bind && self.kubelet_picks(&own.grants) {
            let placement = self.place_beside(cycle, blocks).ok()?;
            return Some(Choice::new(&placement, self.to_ref(), cycle));
        }
        let usage = self.tally(|hold| hold.owner == own.owner || blocks(hold));
        let node = NodeInfoRef { usage: &usage, ..self.to_ref() };
        let is_good =
            request.cards.get(*alternative)?.takes_the_same(cycle.request.cards.get(*alternative)?)
                && placement::still_stands(node, cycle, *alternative, assignment);
        is_good.then(|| Choice::of(cycle, *alternative, assignment.clone()))
    }
}
