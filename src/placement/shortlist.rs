//! The one or two sets of cards between which a node's score decides. They do not depend on a
//! pod's CPU and memory, so pods that differ only in those can share the search for them.

use super::score::{CardScore, Terms};
use super::{
    Choices, CycleState, EligibleCards, NodeInfoRef, WasteModel, allocatable, choose, pack,
};
use crate::model::CardSet;
use crate::topology::Links;

#[derive(Clone, Copy)]
pub struct Shortlist(CardScore, Option<CardScore>);

/// The best cards, and an idle card if that may waste less.
#[inline]
pub(super) fn choices(
    eligible: &EligibleCards,
    allowed: CardSet,
) -> Option<(Choices, Option<Choices>)> {
    let usage = eligible.node.usage;
    if allocatable::exceeded(eligible, &usage.cards).is_some() {
        return None;
    }
    let first = pack::pack(eligible, &usage.cards, allowed)?;
    let has_rival = !eligible.rough && choose::may_waste_less_if_idle(eligible, &first);
    Some((
        first,
        has_rival.then(|| pack::pack(eligible, &usage.cards, allowed & usage.idle)).flatten(),
    ))
}

impl Shortlist {
    /// `None` if the pod does not fit, or if more than the score has a say: then ask [`super::place`].
    pub fn of(node: NodeInfoRef, cycle: &CycleState) -> Option<Self> {
        (node.faults.is_empty() && !node.usage.has_kept_room && cycle.allowances.is_empty())
            .then_some(())?;
        let survey = |alternative| EligibleCards::survey(node, cycle, alternative);
        let eligible = (0..cycle.request.cards.len()).find_map(survey)?.ok()?;
        let (first, second) = choices(&eligible, eligible.allowed)?;
        Some(Self(CardScore::of(&eligible, &first), second.map(|it| CardScore::of(&eligible, &it))))
    }

    /// What [`super::place`] would give the pod of `cycle`, while the node has not changed.
    #[inline]
    pub fn best(
        &self,
        waste_model: &WasteModel,
        links: &Links,
        cycle: &CycleState,
    ) -> (Terms, f32) {
        let complete = |score: &CardScore| score.complete(waste_model, links, cycle);
        let (first, second) = (complete(&self.0), self.1.as_ref().map(complete));
        second.filter(|second| second.1 > first.1).unwrap_or(first)
    }
}
