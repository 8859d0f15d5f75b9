//! Shows the planner the ledger as a gang would find it, without the gang's own seats.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use super::hold::Plan;
use super::seats::{Arrival, home};
use super::{Books, Hold, Ledger, NodeState, Sequence, Stage};
use crate::model::{
    Allowance, CardSet, Gang, Labels, Member, NodeName, Reason, Refusal, Uid, Usage, amounts_of,
};
use crate::placement::gang::{self, Candidate, seat_id};
use crate::placement::{Host, grants_of};

#[derive(Clone)]
pub(super) struct Misfit {
    gang: Arc<Gang>,
    /// The last gain, and a digest of the nodes that were offered.
    basis: (Sequence, u64),
    refusal: Refusal,
}

impl Misfit {
    pub fn is_current(&self, sequence: Sequence) -> bool {
        self.basis.0 == sequence && Arc::strong_count(&self.gang) > 1
    }
}

impl Ledger {
    pub(super) fn plan(
        &self,
        books: &mut Books,
        arrival: &Arrival,
    ) -> Result<Vec<(NodeName, Plan)>, Refusal> {
        let gang = &arrival.party.gang;
        let hash = |node| foldhash::quality::FixedState::default().hash_one(node);
        let basis = (books.sequence, arrival.offered.iter().map(hash).fold(0, u64::wrapping_add));
        let is_same = |misfit: &&Misfit| {
            arrival.firm && misfit.basis == basis && Arc::ptr_eq(&misfit.gang, gang)
        };
        if let Some(misfit) = books.gangs.misfits.get(&gang.name).filter(is_same) {
            return Err(misfit.refusal.clone());
        }
        let others_wish = books.gangs.seatings.iter().any(|(name, seating)| {
            *name != gang.name && !seating.firm && !seating.ranks.is_empty()
        });
        let aside = others_wish.then(|| self.plan_in_view(books, arrival, true).ok()).flatten();
        aside.map_or_else(|| self.plan_in_view(books, arrival, false), Ok).inspect_err(|refusal| {
            // A quota can change with no gain on any node.
            if !matches!(refusal.reason, Reason::Quota { .. }) {
                books.gangs.misfits.insert(
                    gang.name.clone(),
                    Misfit { gang: gang.clone(), basis, refusal: refusal.clone() },
                );
            }
        })
    }

    /// Every writer needs the books, so holding all nodes at once blocks nobody.
    fn plan_in_view(
        &self,
        books: &Books,
        arrival: &Arrival,
        spare_wishes: bool,
    ) -> Result<Vec<(NodeName, Plan)>, Refusal> {
        let &Arrival { uid, goal, party, offered, view, firm } = arrival;
        let gang = &party.gang;
        let is_own_seat = |hold: &Hold| {
            let seat = || hold.plan.as_ref()?.seat.as_ref();
            matches!(hold.stage, Stage::Planned { .. })
                && seat().is_some_and(|(name, _)| *name == gang.name)
        };
        let counts = |hold: &Hold| {
            (view.counts(hold) || (spare_wishes && hold.is_wish()))
                && *hold.pod.uid != *uid
                && !is_own_seat(hold)
        };
        let mut placed = HashMap::<&str, Vec<&Member>>::new();
        let mut missing = Vec::new();
        for member in &gang.members {
            match home(books, member, uid) {
                Some(node) => placed.entry(node).or_default().push(member),
                None => missing.push(member),
            }
        }

        // The offered nodes come first and in their order, since ties go to the earliest.
        let order: foldhash::HashMap<&str, usize> =
            offered.iter().zip(0..).map(|(&node, at)| (node, at)).collect();
        let states = self.nodes.iter().filter(|state| state.node.is_some());
        let mut states: Vec<_> = states
            .map(|state| (order.get(state.key().as_str()).copied().unwrap_or(usize::MAX), state))
            .collect();
        states.sort_unstable_by_key(|(at, _)| *at);
        let recount =
            |state: &NodeState| (state.has_tentative_holds).then(|| Box::new(state.tally(counts)));
        let usages: Vec<Option<Box<Usage>>> =
            states.iter().map(|(_, state)| recount(state)).collect();
        let unlabelled = Labels::default();
        let candidates = states.iter().zip(&usages).map(|((at, state), usage)| {
            let members = placed.get(state.key().as_str()).map_or(&[][..], |members| members);
            Candidate {
                host: Host { usage: usage.as_deref().unwrap_or(&state.usage), ..state.host() },
                labels: state.node.as_ref().map_or(&unlabelled, |node| &node.labels),
                offered: *at != usize::MAX,
                placed: members.iter().map(|member| member.rank).collect(),
                taken: cards_of(state, members),
            }
        });
        let seats = gang::plan(
            &candidates.collect::<Vec<_>>(),
            goal,
            party,
            &missing,
            firm || spare_wishes,
        )?;
        if firm {
            self.check_quota(books, gang, &seats)?;
        }
        let plan = |seat: gang::Seat| {
            let request = gang.shapes[seat.shape].clone();
            let plan = Plan {
                request,
                way: seat.way,
                assignment: seat.assignment,
                seat: Some((gang.name.clone(), seat.rank)),
            };
            (states[seat.node].1.key().clone(), plan)
        };
        Ok(seats.into_iter().map(plan).collect())
    }

    fn check_quota(&self, books: &Books, gang: &Gang, seats: &[gang::Seat]) -> Result<(), Refusal> {
        let namespace = gang.name.split('/').next().unwrap_or_default().into();
        let held: Vec<Uid> = books
            .gangs
            .seatings
            .get(&gang.name)
            .iter()
            .flat_map(|seating| &seating.ranks)
            .map(|&rank| seat_id(&gang.name, rank))
            .collect();
        let allowances = self.allowances_in(books, &namespace, &held);
        for kind in allowances.iter().map(|allowance| &allowance.kind) {
            let of_kind =
                seats.iter().filter(|seat| gang.shapes[seat.shape].cards[seat.way].kind == *kind);
            let grants: Vec<_> = of_kind
                .flat_map(|seat| grants_of(&gang.shapes[seat.shape], seat.way, &seat.assignment))
                .collect();
            if !grants.is_empty() {
                Allowance::check(&allowances, kind, amounts_of(&grants))?;
            }
        }
        Ok(())
    }
}

fn cards_of(state: &NodeState, members: &[&Member]) -> CardSet {
    let is_theirs =
        |hold: &&Hold| members.iter().any(|member| member.pod.as_ref() == Some(&hold.pod.uid));
    let Some(inventory) = state.inventory().filter(|_| !members.is_empty()) else {
        return CardSet::EMPTY;
    };
    let grants = state.holds.iter().filter(is_theirs).flat_map(|hold| &hold.grants);
    // Units of a pool are never shared anyway.
    inventory.of_pool(None)
        & inventory.matching(|card| grants.clone().any(|grant| card.answers_to(&grant.card)))
}
