//! Chooses the cards of a ResourceClaim while its allocation is being written.

use std::sync::Arc;

use super::{ClusterState, Engine};
use crate::ledger::{Hold, NodeInfo, ScheduleError, Trials};
use crate::model::{
    Assignment, Card, CardId, CardRequest, ClaimAllocation, Grant, NodeName, PodRef, Reason,
    Refusal, Request, Rules, Selector, Uid,
};
use crate::placement::{self, CycleState, NodeInfoRef};

/// A write that would allocate a claim.
pub struct ClaimProposal<'a> {
    /// The cards that its writer has picked.
    pub picked: &'a ClaimAllocation,
    /// The version of the claim on which alone it can land.
    pub resource_version: u64,
    /// The requests that the claim's cards may answer, best first.
    pub alternatives: &'a [CardRequest],
    /// The claim with these cards, one for each that was picked.
    pub with_cards: &'a dyn Fn(&[CardId]) -> ClaimAllocation,
    pub pod: Option<(&'a PodRef, &'a Request)>,
    pub dry_run: bool,
}

impl Engine {
    /// The cards that the claim is to have, one for each that was picked. They are held from now
    /// on, until the watch shows a later version of the claim.
    pub fn allow_claim(&self, proposal: &ClaimProposal) -> Result<Vec<CardId>, ScheduleError> {
        self.ensure_ready()?;
        let mut state = self.lock();
        let (mut next, node) = (state.clone(), &proposal.picked.node);
        let outcome = next.allow_claim(proposal);
        match (&outcome, proposal.pod) {
            _ if proposal.dry_run => {}
            (Ok(_), _) => *state = next,
            (Err(ScheduleError::Refused(_)), Some((pod, _)))
                if state.has_hold_on(&pod.uid, node) =>
            {
                state.ledger.deny_claim(&pod.uid, node)
            }
            _ => {}
        }
        outcome
    }

    /// The watch shows this version of a claim. The last version of all is its deletion.
    pub fn set_claim(&self, uid: &Uid, resource_version: u64, allocation: Option<ClaimAllocation>) {
        let ClusterState { ledger, policies, .. } = &mut *self.lock();
        let node = allocation.as_ref().map(|it| it.node.clone());
        ledger.set_claim(uid, resource_version, allocation);
        node.iter().for_each(|node| ledger.move_overlapping_holds(node, policies));
    }

    /// A fence has found the claim unallocated at this version. The watch may be ahead of it.
    pub fn drop_unconfirmed_claim(&self, uid: &Uid, resource_version: u64) {
        let ledger = &mut self.lock().ledger;
        if ledger.unconfirmed_claim(uid).is_some() {
            ledger.set_claim(uid, resource_version, None);
        }
    }

    /// Keeps the pod off the node for a while.
    pub fn deny_claim(&self, pod: &Uid, node: &NodeName) {
        self.lock().ledger.deny_claim(pod, node);
    }

    /// The bind of a pod whose cards are in its claims. Those hold the cards whatever becomes of
    /// the Binding, so the pod needs no lock and no fence.
    pub fn confirm_claims(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
    ) -> Result<(), ScheduleError> {
        let cycle = self.start_cycle(pod, request, false)?.cycle(pod, request)?;
        let mut state = self.lock();
        state.ledger.reserve_for_binding(pod, &cycle, node)?;
        state.pods.activate(&pod.uid, None);
        Ok(())
    }
}

impl ClusterState {
    fn has_hold_on(&self, pod: &Uid, node: &str) -> bool {
        self.ledger.hold_of_pod(pod).is_some_and(|(there, hold)| there == node && !hold.is_bound())
    }

    fn allow_claim(&mut self, proposal: &ClaimProposal) -> Result<Vec<CardId>, ScheduleError> {
        let ClaimProposal { picked, resource_version, alternatives, .. } = proposal;
        let (uid, node) = (&picked.claim.uid, &picked.node);
        match self.ledger.claim(uid) {
            // Either write may land, so both must give the same cards.
            Some((earlier, at))
                if at == *resource_version && self.ledger.unconfirmed_claim(uid).is_some() =>
            {
                let cards: Vec<CardId> = earlier.grants.iter().map(|it| it.card.clone()).collect();
                let is_same = alternatives.iter().any(|alternative| lists(alternative, &cards))
                    && (proposal.with_cards)(&cards) == *earlier;
                return is_same.then_some(cards).ok_or(ScheduleError::ClaimInProgress);
            }
            Some((_, at)) if at > *resource_version => return Err(ScheduleError::ClaimInProgress),
            _ => self.ledger.set_claim(uid, u64::MAX, None),
        }

        let (nobody, plain) = (&picked.claim, Request::default());
        let (pod, request) = proposal.pod.unwrap_or((nobody, &plain));
        self.ensure_claims_readable()?;
        let cycle = self.cycle(pod, request)?;
        let info = self.ledger.node(node).ok_or(Reason::UnknownNode.unresolvable())?;
        self.ledger.bounds(&pod.uid, &cycle).admit(node, info.to_ref().address)?;
        let own = self.ledger.hold_of_pod(&pod.uid).filter(|_| self.has_hold_on(&pod.uid, node));
        let assignment = choose(info, (&pod.uid, own.map(|(_, hold)| hold)), &cycle, alternatives)?;

        let cards = in_place_of(picked, assignment);
        self.ledger.allow_claim((proposal.with_cards)(&cards), *resource_version);
        if !request.cards.is_empty() {
            // Its other claims and its CPU are kept for it too. Should that fail, each claim is judged alone.
            let _ = self.ledger.reserve(pod, &cycle, node);
        }
        self.ledger.move_overlapping_holds(node, &self.policies);
        Ok(cards)
    }
}

/// First the cards that are reserved for the pod, and then any that are free. A pod that was
/// promised room here may also take the cards of other promises, which then move.
fn choose(
    info: &NodeInfo,
    (uid, own): (&Uid, Option<&Hold>),
    cycle: &CycleState,
    alternatives: &[CardRequest],
) -> Result<Assignment, Refusal> {
    let of_pod = cycle.request.cards.iter().find(|it| info.serves(it));
    let alternatives = alternatives.iter().map(|alternative| CardRequest {
        direct_ring: of_pod.is_some_and(|it| it.direct_ring),
        labels: of_pod.map(|it| it.labels.clone()).unwrap_or_default(),
        ..alternative.clone()
    });
    let reserved = own.zip(alternatives.clone().next()).map(|(hold, mut alternative)| {
        let ids = reserved_for(&alternative, hold, info).unwrap_or_default();
        alternative.selectors.push(Selector::Id { ids, wanted: true });
        // The reservation has met these as a whole, and a claim may be only a part of it.
        CardRequest { direct_ring: false, rules: Some(Arc::new(Rules(Vec::new()))), ..alternative }
    });
    let beside = |trials: Option<Trials>, alternative: CardRequest| {
        let usage = info.tally(|it| {
            it.is_bound() || trials.is_some_and(|trials| it.blocks(uid, cycle, trials))
        });
        let node = NodeInfoRef { usage: &usage, ..info.to_ref() };
        let request = Request { cards: vec![alternative], ..cycle.request.clone() };
        let cycle = CycleState::new(&request, &cycle.policies, cycle.multi_pod)?;
        Ok(placement::place(node, &cycle)?.assignment(node, &cycle))
    };
    let rounds =
        [Some(Trials::Counted), Some(Trials::Ignored)].into_iter().chain(own.map(|_| None));
    let others = rounds
        .flat_map(|trials| alternatives.clone().map(move |alternative| (trials, alternative)));
    let mut attempts =
        reserved.into_iter().map(|alternative| (Some(Trials::Ignored), alternative)).chain(others);
    if let Some(assignment) =
        attempts.find_map(|(trials, alternative)| beside(trials, alternative).ok())
    {
        return Ok(assignment);
    }
    let best = alternatives.clone().next().ok_or(Reason::NotSelected.unresolvable())?;
    beside(Some(Trials::Ignored), best)
}

/// Those of the pod's reserved cards that are meant for this claim, and not for a claim that asks
/// for another share or has fewer cards to choose from.
fn reserved_for(claim: &CardRequest, hold: &Hold, info: &NodeInfo) -> Option<Vec<String>> {
    let (choice, inventory) = (hold.choice.as_ref()?, info.inventory()?);
    let pod = choice.request.cards.get(choice.alternative)?;
    let admitted = |request: &CardRequest, at| inventory.matching(|card| request.admits(at, card));
    let is_meant = |at: usize, grant: &Grant| {
        let all = inventory.card(&grant.card).map(|card| card.capacity).unwrap_or_default();
        claim.containers.iter().enumerate().any(|(own, container)| {
            (admitted(claim, own) - admitted(pod, at)).is_empty()
                && (all.slots == 1 || container.share_of(all) == grant.share)
        })
    };
    let grants = choice.assignment.iter().enumerate().flat_map(|(at, grants)| {
        grants.iter().filter(move |grant| hold.grants.contains(grant) && is_meant(at, grant))
    });
    Some(grants.map(|grant| grant.card.to_string()).collect())
}

/// The chosen cards in the order of the picked ones. A card that is among both keeps its place.
fn in_place_of(picked: &ClaimAllocation, assignment: Assignment) -> Vec<CardId> {
    let mut picked = picked.grants.iter();
    let arrange = |grants: Vec<Grant>| {
        let mut cards: Vec<CardId> = grants.into_iter().map(|grant| grant.card).collect();
        for (place, grant) in picked.by_ref().take(cards.len()).enumerate() {
            if let Some(at) = cards.iter().position(|card| *card == grant.card) {
                cards.swap(place, at);
            }
        }
        cards
    };
    assignment.into_iter().flat_map(arrange).collect()
}

/// Whether each container's selectors list the cards that it would get of these.
fn lists(request: &CardRequest, cards: &[CardId]) -> bool {
    let containers = request.containers.iter().enumerate();
    let places = Vec::from_iter(containers.flat_map(|(at, it)| std::iter::repeat_n(at, it.count)));
    let is_listed = |(container, id): (&usize, &CardId)| {
        request.admits(*container, &Card { id: id.clone(), ..Card::default() })
    };
    places.len() == cards.len() && places.iter().zip(cards).all(is_listed)
}
