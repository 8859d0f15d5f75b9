//! Places a gang as a whole: which nodes could take how many members, and who goes where.

mod party;
mod room;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, HashMap};

pub use party::{Bounds, Party, seat_id};
pub(super) use room::room_alone;

use super::{Goal, Host};
use crate::model::{Assignment, CardSet, Labels, Member, Reason, Refusal, Request};
use party::Run;
use room::{Bench, Room};
use tree::{Demand, Spot, Tree};

/// How many groups are tried for a gang whose members differ, before only the widest is.
const MAX_SCOPES: usize = 32;

/// A node, without anything that is only planned for this gang.
pub struct Candidate<'a> {
    pub host: Host<'a>,
    pub labels: &'a Labels,
    /// The scheduler would put the arriving pod here.
    pub offered: bool,
    /// The ranks of the members that are here already, and their cards.
    pub placed: Vec<u32>,
    pub taken: CardSet,
}

/// One member's place.
pub struct Seat {
    pub rank: u32,
    /// Its position among the candidates.
    pub node: usize,
    /// Its request, among those of the gang.
    pub shape: usize,
    pub way: usize,
    pub assignment: Assignment,
}

/// Seats for the `missing` members, among them the pod of `goal`. If not all fit and `whole` does
/// not insist, seats for fewer.
pub fn plan(
    candidates: &[Candidate],
    goal: &Goal,
    party: &Party,
    missing: &[&Member],
    whole: bool,
) -> Result<Vec<Seat>, Refusal> {
    let shapes = party.gang.shapes.iter().map(|request| Goal::new(request, goal.policies, true));
    let mut planner = Planner {
        candidates,
        own: goal.request,
        party,
        shapes: shapes.collect::<Result<_, _>>()?,
        rooms: HashMap::new(),
    };
    let run = party.runs.iter().filter(|run| !run.soft).map(|run| run.pods).max().unwrap_or(1);
    let mut members = missing.to_vec();
    members.sort_by_key(|member| {
        (
            (member.rank / run).abs_diff(party.rank / run),
            member.rank / run,
            member.rank != party.rank,
        )
    });
    let own_run = members.iter().take_while(|member| member.rank / run == party.rank / run).count();
    let placed = party.gang.members.len() - missing.len();
    let quorum =
        party.gang.declared.map_or(missing.len(), |declared| declared.saturating_sub(placed));
    let least = if whole || party.required.is_some() { quorum.max(own_run) } else { own_run }
        .min(members.len());
    loop {
        if let Some(seats) = planner.seat(&members) {
            return Ok(seats);
        }
        if members.len() <= least.max(1) {
            return Err(Reason::GangDoesNotFit { pods: least, level: party.required.clone(), run }
                .for_good());
        }
        members.truncate(least.max(members.len() / 2));
    }
}

struct Planner<'a, 'c> {
    candidates: &'c [Candidate<'c>],
    own: &'a Request,
    party: &'a Party,
    shapes: Vec<Goal<'a>>,
    /// By shape and by whether members may share cards: each candidate's room before any seat.
    rooms: HashMap<(usize, bool), Vec<Room>>,
}

/// What one attempt insists on.
#[derive(Clone, Copy)]
struct Terms<'a> {
    share_cards: bool,
    level: Option<&'a str>,
    runs: &'a [Run],
}

/// The nodes that the seats so far have changed, with the ranks that they gained.
type Draft = BTreeMap<usize, (Bench, Vec<u32>)>;

impl<'a> Planner<'a, '_> {
    /// Gives up wishes one by one: the preferred level, soft runs, and last a card for each member.
    fn seat(&mut self, members: &[&Member]) -> Option<Vec<Seat>> {
        let party = self.party;
        let mut squads = BTreeMap::<usize, Vec<u32>>::new();
        for member in members {
            squads.entry(member.shape).or_default().push(member.rank);
        }
        squads.values_mut().for_each(|ranks| ranks.sort_unstable());
        let mut squads: Vec<(usize, Vec<u32>)> = squads.into_iter().collect();
        // The largest pods first: small ones fit in what they leave.
        squads.sort_by_key(|(shape, _)| {
            std::cmp::Reverse(party::cards_per_pod(self.shapes[*shape].request))
        });

        let hard: Vec<Run> = party.runs.iter().filter(|run| !run.soft).cloned().collect();
        let run_sets = [Some(&party.runs), (hard.len() < party.runs.len()).then_some(&hard)];
        let levels = [party.preferred.as_deref().map(Some), Some(None)];
        for share_cards in [false, true] {
            for runs in run_sets.into_iter().flatten() {
                for level in levels.into_iter().flatten() {
                    if let Some(seats) = self.attempt(&squads, Terms { share_cards, level, runs }) {
                        return Some(seats);
                    }
                }
            }
        }
        None
    }

    /// Tries the best nodes alone first, then also the next best, and so on.
    fn attempt(&mut self, squads: &[(usize, Vec<u32>)], terms: Terms) -> Option<Vec<Seat>> {
        let ((shape, ranks), others) = squads.split_first()?;
        let key = (*shape, terms.share_cards);
        if !self.rooms.contains_key(&key) {
            let rooms = (0..self.candidates.len())
                .map(|node| self.room(node, *shape, terms, &Draft::new()));
            self.rooms.insert(key, rooms.collect());
        }
        let rooms = &self.rooms[&key];
        let mut floors = room::floors(rooms, self.shapes[*shape].policy.weights.fabric.into());
        floors.retain(|&floor| {
            rooms.iter().map(|room| room.at_least(floor)).sum::<usize>() >= ranks.len()
        });
        floors.into_iter().find_map(|floor| {
            let spots =
                rooms.iter().enumerate().map(|(node, room)| self.spot(node, room, floor, &[]));
            // A node with no room for this squad may be the only place for another.
            let mut tree =
                self.tree(spots.filter(|spot| spot.matters() || !others.is_empty()), terms);
            let mut scopes = tree.scopes(ranks.len());
            if !others.is_empty() && scopes.len() > MAX_SCOPES {
                let widest = scopes.split_off(scopes.len() - MAX_SCOPES / 2);
                scopes.truncate(MAX_SCOPES / 2);
                scopes.extend(widest);
            }
            scopes.into_iter().find_map(|scope| {
                let (mut draft, mut seats) = (Draft::new(), Vec::new());
                let layout =
                    tree.lay_out(scope, Demand { ranks, more_to_come: !others.is_empty() })?;
                self.book(*shape, &layout, terms, &mut draft, &mut seats)?;
                if !others.is_empty() {
                    self.add_others(others, &tree.nodes(scope), terms, &mut draft, &mut seats)?;
                }
                Some(seats)
            })
        })
    }

    fn add_others(
        &self,
        squads: &[(usize, Vec<u32>)],
        nodes: &[usize],
        terms: Terms,
        draft: &mut Draft,
        seats: &mut Vec<Seat>,
    ) -> Option<()> {
        for (position, (shape, ranks)) in squads.iter().enumerate() {
            let spot = |&node: &usize| {
                let gained = draft.get(&node).map_or(&[][..], |(_, ranks)| ranks);
                self.spot(node, &self.room(node, *shape, terms, draft), f32::MIN, gained)
            };
            let mut tree = self.tree(nodes.iter().map(spot).filter(Spot::matters), terms);
            let demand = Demand { ranks, more_to_come: position + 1 < squads.len() };
            let layout = tree
                .scopes(ranks.len())
                .into_iter()
                .find_map(|scope| tree.lay_out(scope, demand))?;
            self.book(*shape, &layout, terms, draft, seats)?;
        }
        Some(())
    }

    fn room(&self, node: usize, shape: usize, terms: Terms, draft: &Draft) -> Room {
        let (candidate, goal) = (&self.candidates[node], &self.shapes[shape]);
        // The scheduler has said nothing of the nodes for pods that select other ones.
        let selector = &goal.request.node_selector;
        if !candidate.labels.include(selector)
            || (!candidate.offered && *selector == self.own.node_selector)
        {
            return Room::default();
        }
        let bench =
            draft.get(&node).map_or_else(|| Bench::new(candidate), |(bench, _)| bench.clone());
        bench.room(candidate.host, goal, terms.share_cards)
    }

    fn spot(&self, node: usize, room: &Room, floor: f32, gained: &[u32]) -> Spot<'_> {
        let candidate = &self.candidates[node];
        let placed = [&candidate.placed, gained].concat();
        Spot {
            node,
            address: candidate.host.address,
            room: room.at_least(floor),
            merit: room.merit,
            placed,
        }
    }

    fn tree<'s>(&self, spots: impl Iterator<Item = Spot<'s>>, terms: Terms) -> Tree {
        let levels: Vec<&str> =
            self.party.required.as_deref().into_iter().chain(terms.level).collect();
        Tree::new(spots, &levels, terms.runs)
    }

    fn book(
        &self,
        shape: usize,
        layout: &[(u32, usize)],
        terms: Terms,
        draft: &mut Draft,
        seats: &mut Vec<Seat>,
    ) -> Option<()> {
        let goal = &self.shapes[shape];
        for &(rank, node) in layout {
            let candidate = &self.candidates[node];
            let (bench, ranks) =
                draft.entry(node).or_insert_with(|| (Bench::new(candidate), Vec::new()));
            let placement = bench.add(candidate.host, goal, terms.share_cards)?;
            ranks.push(rank);
            let assignment = placement.assignment(candidate.host, goal);
            seats.push(Seat { rank, node, shape, way: placement.way, assignment });
        }
        Some(())
    }
}
