//! A gang's plan is a *seat* for each member that has no place yet: a hold like any other, kept
//! under the member's rank, which the member takes over when it arrives.
//!
//! Firm seats are taken all at once or not at all, so gangs cannot deadlock over them. Other
//! seats keep nothing from anyone; they only make the next gang plan elsewhere if it can.

use std::collections::{BTreeSet, HashMap, HashSet};

use std::sync::Arc;
use std::time::Duration;

use super::hold::Plan;
use super::planning::Misfit;
use super::{Books, Hold, Ledger, NodeState, Stage, Time, View};
use crate::model::{Address, Member, NodeName, PodRef, Refusal};
use crate::placement::Goal;
use crate::placement::gang::{Bounds, Party, seat_id};

/// How long seats wait after they were planned or a member was last bound.
const SEAT_TTL: Duration = Duration::from_secs(60);

/// What the asking scheduler needs of a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Commitment {
    /// It binds each pod as it comes, so a gang that is all-or-nothing needs firm seats.
    PodByPod,
    /// It tries a whole gang out itself.
    InTrials,
}

/// Where a member may go, and where it should.
#[derive(Default)]
pub struct Steering {
    pub bounds: Bounds,
    pub seat: Option<(NodeName, Address)>,
    /// Why it may go nowhere.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Default)]
pub(super) struct Gangs {
    pub seatings: HashMap<Arc<str>, Seating>,
    /// So that the members of a gang that does not fit need not each find that out.
    pub misfits: HashMap<Arc<str>, Misfit>,
}

#[derive(Clone)]
pub(super) struct Seating {
    pub ranks: BTreeSet<u32>,
    pub firm: bool,
    until: Time,
    /// The ledger's epoch, and the gang's numbers of members and shapes, when it was planned.
    basis: (u64, usize, usize),
}

/// The arriving member.
pub(super) struct Arrival<'a> {
    pub uid: &'a str,
    pub goal: &'a Goal<'a>,
    pub party: &'a Party,
    pub offered: &'a [&'a str],
    pub view: View,
    pub firm: bool,
}

impl<'a> Arrival<'a> {
    fn new(
        uid: &'a str,
        goal: &'a Goal,
        offered: &'a [&'a str],
        commitment: Commitment,
    ) -> Option<Self> {
        let party = goal.party.as_ref()?;
        let (view, firm) = match commitment {
            Commitment::PodByPod => (View::Firm, party.all_or_nothing),
            Commitment::InTrials => (View::WithTrials, false),
        };
        Some(Self { uid, goal, party, offered, view, firm })
    }

    /// A gang that cannot be planned is otherwise placed pod by pod.
    fn needs_plan(&self) -> bool {
        self.firm || (self.view == View::Firm && self.party.has_bounds())
    }
}

impl Ledger {
    /// Finds the pod's seat, planning its gang afresh if that is missing or no longer any good.
    pub fn steer(
        &self,
        uid: &str,
        goal: &Goal,
        offered: &[&str],
        commitment: Commitment,
    ) -> Steering {
        let Some(arrival) = Arrival::new(uid, goal, offered, commitment) else {
            return Steering::default();
        };
        let mut books = self.books.lock();
        let planned = if self.is_seated(&books, &arrival) {
            Ok(())
        } else {
            self.replan(&mut books, &arrival)
        };
        let seat = books.homes.get(&arrival.party.seat).filter(|_| planned.is_ok());
        Steering {
            bounds: self.bounds(&books, uid, goal),
            seat: seat.and_then(|node| self.locate(node)),
            refusal: planned.err().filter(|_| arrival.needs_plan()),
        }
    }

    /// Whether [`Self::steer`] would let the pod go anywhere. Changes no hold.
    pub fn gang_would_fit(&self, uid: &str, goal: &Goal, offered: &[&str]) -> bool {
        Arrival::new(uid, goal, offered, Commitment::PodByPod)
            .filter(Arrival::needs_plan)
            .is_none_or(|arrival| {
                let mut books = self.books.lock();
                self.is_seated(&books, &arrival) || self.plan(&mut books, &arrival).is_ok()
            })
    }

    pub fn bounds_of(&self, uid: &str, goal: &Goal) -> Bounds {
        match goal.party.as_ref().is_some_and(Party::has_bounds) {
            true => self.bounds(&self.books.lock(), uid, goal),
            false => Bounds::default(),
        }
    }

    /// The gang has no pods left.
    pub fn disband(&self, gang: &str) {
        self.clear_seats(&mut self.books.lock(), gang);
    }

    /// Members that have a place fix the gang's groups; until one has, firm seats do.
    pub(super) fn bounds(&self, books: &Books, uid: &str, goal: &Goal) -> Bounds {
        let Some(party) = goal.party.as_ref().filter(|party| party.has_bounds()) else {
            return Bounds::default();
        };
        let firm = books.gangs.seatings.get(&party.gang.name).filter(|seating| seating.firm);
        party.bounds(|counts| {
            let members = party.gang.members.iter().filter(|member| counts(member.rank));
            let mut seats = firm
                .iter()
                .flat_map(|seating| &seating.ranks)
                .filter(|&&rank| rank != party.rank && counts(rank));
            let node = members.filter_map(|member| home(books, member, uid)).next();
            self.locate(node.or_else(|| {
                seats.find_map(|&rank| books.homes.get(&seat_id(&party.gang.name, rank)))
            })?)
        })
    }

    fn locate(&self, node: &NodeName) -> Option<(NodeName, Address)> {
        self.read(node, |state| (node.clone(), state.host().address.to_vec()))
    }

    fn is_seated(&self, books: &Books, arrival: &Arrival) -> bool {
        let &Arrival { uid, goal, party, offered, view, firm } = arrival;
        let gang = &party.gang;
        let is_current = |seating: &Seating| {
            let (epoch, members, shapes) = seating.basis;
            seating.firm == firm
                && epoch == self.epoch()
                && members >= gang.members.len()
                && shapes >= gang.shapes.len()
        };
        let bounds = self.bounds(books, uid, goal);
        let is_good = |node: &NodeName| {
            let stands = |state: &NodeState| {
                bounds.admit(node, state.host().address).is_ok()
                    && state.place_afresh(uid, goal, view).is_ok()
            };
            offered.contains(&node.as_str()) && self.read(node, stands) == Some(true)
        };
        let is_its_size =
            |hold: &Hold| hold.plan.as_ref().is_some_and(|plan| plan.request.is_like(goal.request));
        books.gangs.seatings.get(&gang.name).is_some_and(is_current)
            && self
                .find(books, &party.seat)
                .is_some_and(|(node, hold)| is_its_size(&hold) && is_good(&node))
    }

    fn replan(&self, books: &mut Books, arrival: &Arrival) -> Result<(), Refusal> {
        let (gang, firm) = (&arrival.party.gang, arrival.firm);
        let planned = self.plan(books, arrival);
        // A gang that has begun keeps what it has, so that it can finish when the obstacle is gone.
        if planned.is_ok()
            || !firm
            || !gang.members.iter().any(|member| home(books, member, arrival.uid).is_some())
        {
            self.clear_seats(books, &gang.name);
        } else {
            self.drop_unoffered_seats(books, arrival);
        }
        let basis = (self.epoch(), gang.members.len(), gang.shapes.len());
        let seats = planned?;
        let seating = Seating { ranks: BTreeSet::new(), firm, until: books.now + SEAT_TTL, basis };
        books.gangs.seatings.insert(gang.name.clone(), seating);
        seats.into_iter().for_each(|(node, plan)| self.put_seat(books, &node, Arc::new(plan)));
        Ok(())
    }

    /// Seats for pods like this one are of no use where the scheduler would not put it.
    fn drop_unoffered_seats(&self, books: &mut Books, arrival: &Arrival) {
        let gang = &arrival.party.gang.name;
        let offered: HashSet<&str> = arrival.offered.iter().copied().collect();
        for rank in
            books.gangs.seatings.get(gang).map(|seating| seating.ranks.clone()).unwrap_or_default()
        {
            let seat = seat_id(gang, rank);
            let is_alike = |plan: Arc<Plan>| plan.request.is_like(arrival.goal.request);
            if self.find(books, &seat).is_some_and(|(node, hold)| {
                !offered.contains(node.as_str()) && hold.plan.is_some_and(is_alike)
            }) {
                self.remove(books, &seat);
            }
        }
    }

    fn put_seat(&self, books: &mut Books, node: &NodeName, plan: Arc<Plan>) {
        if let Some((gang, rank)) = &plan.seat
            && let Some(seating) = books.gangs.seatings.get_mut(gang)
        {
            seating.ranks.insert(*rank);
            let (uid, stage) = (seat_id(gang, *rank), Stage::Planned { firm: seating.firm });
            let (namespace, name) = uid.split_once('/').unwrap_or_default();
            let pod = PodRef { namespace: namespace.into(), name: name.into(), uid: uid.clone() };
            self.put(books, node, Hold::of_plan(pod, stage, plan.clone()));
        }
    }

    /// The member's own hold takes the place of its seat.
    pub(super) fn vacate_seat(
        &self,
        books: &mut Books,
        party: &Party,
        stage: &Stage,
    ) -> (Arc<str>, u32) {
        self.remove(books, &party.seat);
        if let Some(seating) = books.gangs.seatings.get_mut(&party.gang.name) {
            seating.ranks.remove(&party.rank);
            if matches!(stage, Stage::Binding { .. }) {
                seating.until = books.now + SEAT_TTL;
            }
        }
        (party.gang.name.clone(), party.rank)
    }

    /// Drops the hold of a pod that may come again. A gang keeps the place as a seat.
    pub(super) fn give_up(&self, books: &mut Books, uid: &str) {
        let held = self.find(books, uid);
        self.remove(books, uid);
        if let Some((node, Hold { plan: Some(plan), .. })) = held {
            self.put_seat(books, &node, plan);
        }
    }

    pub(super) fn age_seats(&self, books: &mut Books) {
        let (now, sequence) = (books.now, books.sequence);
        books.gangs.misfits.retain(|_, misfit| misfit.is_current(sequence));
        let expired = books.gangs.seatings.iter().filter(|(_, seating)| seating.until <= now);
        for gang in expired.map(|(gang, _)| gang.clone()).collect::<Vec<_>>() {
            self.clear_seats(books, &gang);
        }
    }

    fn clear_seats(&self, books: &mut Books, gang: &str) {
        for rank in books.gangs.seatings.remove(gang).into_iter().flat_map(|seating| seating.ranks)
        {
            self.remove(books, &seat_id(gang, rank));
        }
    }
}

/// The node of a member other than the one that is being placed.
pub(super) fn home<'a>(books: &'a Books, member: &Member, arriving: &str) -> Option<&'a NodeName> {
    books.homes.get(member.pod.as_ref().filter(|uid| ***uid != *arriving)?)
}
