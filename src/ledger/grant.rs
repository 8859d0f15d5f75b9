//! Changes that we decide. Each checks the fit and takes the cards under the one lock.

use std::sync::Arc;
use std::time::Duration;

use super::hold::Plan;
use super::node::is_own;
use super::{
    Books, Departure, HandOver, Hold, Ledger, NodeState, RESERVATION_TTL, Room, Stage, View,
};
use crate::model::{
    Allowance, Decision, Grant, NodeName, PodRef, Queue, Reason, Refusal, amounts_of,
};
use crate::placement::{self, Goal, Host};

/// The right to bind one pod to one node, once.
#[derive(Clone, Debug)]
pub struct Claim {
    pub pod: PodRef,
    pub node: NodeName,
    ticket: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("an earlier bind of this pod is still in progress")]
    InProgress,
    #[error("the pod is already bound to node {0}")]
    AlreadyBound(NodeName),
    #[error("the pod was deleted or bound elsewhere while it waited")]
    Overtaken,
    #[error("another pod is being handed over on this node")]
    NodeBusy,
    #[error("toposched is not ready: it is reading the cluster, or waiting for a leader")]
    NotReady,
}

impl Ledger {
    /// Drops the pod's reservation, because the scheduler is starting over with it.
    pub fn start_over(&self, uid: &str) -> Result<(), Denial> {
        let mut books = self.books.lock();
        self.ensure_unclaimed(&books, uid)?;
        if self.nominee_of(&books, uid).is_none() {
            self.give_up(&mut books, uid);
        }
        Ok(())
    }

    pub fn reserve(&self, pod: &PodRef, goal: &Goal, node: &str) -> Result<(), Denial> {
        let mut books = self.books.lock();
        self.ensure_unclaimed(&books, &pod.uid)?;
        let stage = Stage::Reserved { until: books.now + RESERVATION_TTL };
        self.grant(&mut books, pod, goal, node, stage, View::Firm).map(drop)
    }

    /// Takes the pod's cards on `node` for a bind, moving any reservation there.
    pub fn claim(
        &self,
        pod: &PodRef,
        goal: &Goal,
        node: &str,
        view: View,
    ) -> Result<Claim, Denial> {
        let mut books = self.books.lock();
        self.ensure_unclaimed(&books, &pod.uid)?;
        books.claims += 1;
        let ticket = books.claims;
        let granted =
            self.grant(&mut books, pod, goal, node, Stage::Binding { ticket, sent: None }, view);
        if granted.is_err() {
            // The scheduler has moved on from wherever the reservation was.
            self.give_up(&mut books, &pod.uid);
        }
        Ok(Claim { pod: pod.clone(), node: granted?.0, ticket })
    }

    /// Checks the claim one last time and starts its hand-over. From here on a Binding may land,
    /// so the claim may be released only once that has been ruled out.
    pub fn commit(&self, claim: &Claim, goal: &Goal) -> Result<Decision, Denial> {
        let mut books = self.books.lock();
        if !self.is_live(&books, claim) {
            return Err(Denial::Overtaken);
        }
        if self.read(&claim.node, NodeState::hand_over) == Some(HandOver::UnderWay) {
            return Err(Denial::NodeBusy);
        }
        let stage = Stage::Binding { ticket: claim.ticket, sent: Some(books.now) };
        let (_, plan) = self.grant(&mut books, &claim.pod, goal, &claim.node, stage, View::Firm)?;
        let (now, work) = (books.now, goal.request.cards.get(plan.way).map_or(0.0, Queue::work));
        self.change(&mut books, &claim.node, |state| {
            state.history.pace.begin(now, work);
            Room::NotGained
        });
        let inventory = self.read(&claim.node, |state| state.inventory().cloned()).flatten();
        let (inventory, request) =
            inventory.zip(goal.request.cards.get(plan.way).cloned()).ok_or(Denial::Overtaken)?;
        let assignment = plan.assignment.clone();
        let ring = |grants: &Vec<Grant>| {
            let cards = inventory.matching(|card| grants.iter().any(|grant| grant.card == card.id));
            self.read(&claim.node, |state| state.host().links.ring(cards)).flatten()
        };
        let rings = assignment.iter().map(ring).collect();
        let membership = &goal.request.membership;
        let rank_matters = membership.rank.or(membership.post.index).is_none()
            && goal.party.as_ref().is_some_and(|party| !party.runs.is_empty());
        Ok(Decision {
            request,
            assignment,
            inventory,
            rings,
            multi_pod: goal.multi_pod,
            rank: goal.rank,
            rank_matters,
        })
    }

    /// Does nothing if the watch or a newer claim has taken the hold over.
    pub fn release(&self, claim: &Claim) {
        let mut books = self.books.lock();
        if self.is_live(&books, claim) {
            self.give_up(&mut books, &claim.pod.uid);
        }
    }

    /// As [`Self::release`], for a pod that is gone, and whose Binding may have landed first.
    pub fn release_deleted(&self, claim: &Claim) {
        let mut books = self.books.lock();
        if self.is_live(&books, claim) {
            self.depart(&mut books, &claim.pod.uid, Departure::Deleted);
        }
    }

    /// Whether the claim has been neither released nor overtaken.
    pub fn is_open(&self, claim: &Claim) -> bool {
        self.is_live(&self.books.lock(), claim)
    }

    /// Claims committed at least `age` ago whose pods the watch has not shown as bound.
    pub fn unconfirmed(&self, age: Duration) -> Vec<Claim> {
        let books = self.books.lock();
        let mut claims = Vec::new();
        for state in books.restless.iter().filter_map(|node| self.nodes.get(node)) {
            for hold in &state.holds {
                if let Stage::Binding { ticket, sent: Some(at) } = hold.stage
                    && at + age <= books.now
                {
                    claims.push(Claim { pod: hold.pod.clone(), node: state.key().clone(), ticket });
                }
            }
        }
        claims
    }

    fn is_live(&self, books: &Books, claim: &Claim) -> bool {
        self.find(books, &claim.pod.uid).is_some_and(
            |(_, hold)| matches!(hold.stage, Stage::Binding { ticket, .. } if ticket == claim.ticket),
        )
    }

    pub(super) fn ensure_unclaimed(&self, books: &Books, uid: &str) -> Result<(), Denial> {
        match self.find(books, uid).map(|(node, hold)| (node, hold.stage)) {
            Some((_, Stage::Binding { .. })) => Err(Denial::InProgress),
            Some((node, Stage::Bound { .. })) => Err(Denial::AlreadyBound(node)),
            _ => Ok(()),
        }
    }

    /// Keeps the cards that the pod has on this node if they still stand, else chooses afresh.
    pub(super) fn grant(
        &self,
        books: &mut Books,
        pod: &PodRef,
        goal: &Goal,
        node: &str,
        stage: Stage,
        view: View,
    ) -> Result<(NodeName, Arc<Plan>), Denial> {
        let bounds = self.bounds(books, &pod.uid, goal);
        let state = self.nodes.get(node).filter(|state| state.node.is_some());
        let state = state.ok_or(Reason::UnknownNode.for_good())?;
        bounds.admit(node, state.host().address)?;
        let (way, assignment) = match state.standing_plan(&pod.uid, goal, view) {
            Some(plan) => (plan.way, plan.assignment.clone()),
            None => {
                let placement = state.place_afresh(&pod.uid, goal, view)?;
                (placement.way, placement.assignment(state.host(), goal))
            }
        };
        let node = state.key().clone();
        drop(state);
        if let Some(cards) = goal.request.cards.get(way) {
            let allowances = self.allowances_in(books, &pod.namespace, goal.own_holds(&pod.uid));
            Allowance::check(
                &allowances,
                &cards.kind,
                amounts_of(&placement::grants_of(goal.request, way, &assignment)),
            )?;
        }

        let seat = goal.party.as_ref().map(|party| self.vacate_seat(books, party, &stage));
        let plan =
            Arc::new(Plan { request: Arc::new(goal.request.clone()), way, assignment, seat });
        self.put(books, &node, Hold::of_plan(pod.clone(), stage, plan.clone()));
        Ok((node, plan))
    }
}

impl NodeState {
    /// The cards that the pod or its seat has here, if they may still be handed over.
    pub(super) fn standing_plan(&self, uid: &str, goal: &Goal, view: View) -> Option<&Arc<Plan>> {
        let own = self.holds.iter().find(|hold| is_own(hold, uid, goal))?;
        own.plan.as_ref().filter(|plan| {
            let usage = self.tally(|hold| {
                hold.pod.uid == own.pod.uid || (view.counts(hold) && !is_own(hold, uid, goal))
            });
            let ways = plan.request.cards.get(plan.way).zip(goal.request.cards.get(plan.way));
            ways.is_some_and(|(then, now)| then.takes_the_same(now))
                && placement::still_stands(
                    Host { usage: &usage, ..self.host() },
                    goal,
                    plan.way,
                    &plan.assignment,
                )
        })
    }
}
