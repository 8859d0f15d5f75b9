//! Places a gang as a whole: which nodes could take how many members, and who goes where.

mod member;
mod room;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, HashMap};

pub use member::{Bounds, GangMember, PlanKey};
pub(super) use room::room_alone;

use super::{CycleState, NodeInfoRef};
use crate::model::{Assignment, CardSet, Labels, Member, Reason, Refusal, Request};
use member::Run;
use room::{DraftNode, Room};
use tree::{Demand, Spot, Tree};

/// How many groups are tried for a gang whose members differ, before only the widest is.
const MAX_SCOPES: usize = 32;

/// A node, without anything that is only planned for this gang.
pub struct Candidate<'a> {
    pub node: NodeInfoRef<'a>,
    pub labels: &'a Labels,
    /// The scheduler would put the arriving pod here.
    pub offered: bool,
    /// The ranks of the members that are here already, and their cards.
    pub placed: Vec<u32>,
    pub taken: CardSet,
}

/// One member's place.
pub struct PlannedPod {
    pub rank: u32,
    /// Its position among the candidates.
    pub node: usize,
    /// Its request, among those of the gang.
    pub shape: usize,
    pub alternative: usize,
    pub assignment: Assignment,
}

/// A place for each of the `missing` members, among them the pod of `cycle`. If they do not all fit,
/// or `accept` refuses the plan, it tries fewer: down to the gang's minimum if it must be `whole`.
pub fn plan(
    candidates: &[Candidate],
    cycle: &CycleState,
    member: &GangMember,
    missing: &[&Member],
    whole: bool,
    accept: &dyn Fn(&[PlannedPod]) -> Result<(), Refusal>,
) -> Result<Vec<PlannedPod>, Refusal> {
    let shapes =
        member.gang.shapes.iter().map(|request| CycleState::new(request, &cycle.policies, true));
    let mut planner = Planner {
        candidates,
        own: cycle.request,
        member,
        shapes: shapes.collect::<Result<_, _>>()?,
        rooms: HashMap::new(),
    };
    let run = member.longest_hard_run();
    let mut members = missing.to_vec();
    let (own, own_run) = (member.id.rank, member.id.rank / run);
    members.sort_by_key(|it| ((it.rank / run).abs_diff(own_run), it.rank / run, it.rank != own));
    let own_run = members.iter().take_while(|it| it.rank / run == own_run).count();
    let placed = member.gang.members.len() - missing.len();
    let quorum =
        member.gang.declared.map_or(missing.len(), |declared| declared.saturating_sub(placed));
    let least = if whole || member.required.is_some() { quorum.max(own_run) } else { own_run }
        .min(members.len());
    loop {
        let level = member.required.clone();
        let planned = planner
            .plan(&members)
            .ok_or(Reason::GangDoesNotFit { pods: least, level, run }.unresolvable());
        let planned = planned.and_then(|planned| accept(&planned).map(|()| planned));
        if planned.is_ok() || members.len() <= least.max(1) {
            return planned;
        }
        members.truncate(least.max(members.len() / 2));
    }
}

struct Planner<'a, 'c> {
    candidates: &'c [Candidate<'c>],
    own: &'a Request,
    member: &'a GangMember,
    shapes: Vec<CycleState<'a>>,
    /// By shape and by whether members may share cards: each candidate's room before any planned hold.
    rooms: HashMap<(usize, bool), Vec<Room>>,
}

/// What one attempt insists on.
#[derive(Clone, Copy)]
struct Constraints<'a> {
    share_cards: bool,
    level: Option<&'a str>,
    runs: &'a [Run],
}

/// The nodes that the planned holds so far have changed, with the ranks that they gained.
type Draft = BTreeMap<usize, (DraftNode, Vec<u32>)>;

impl<'a> Planner<'a, '_> {
    /// Gives up preferences one by one: the preferred level, soft runs, and last a card for each member.
    fn plan(&mut self, members: &[&Member]) -> Option<Vec<PlannedPod>> {
        let member = self.member;
        let mut by_shape = BTreeMap::<usize, Vec<u32>>::new();
        for member in members {
            by_shape.entry(member.shape).or_default().push(member.rank);
        }
        by_shape.values_mut().for_each(|ranks| ranks.sort_unstable());
        let mut by_shape: Vec<(usize, Vec<u32>)> = by_shape.into_iter().collect();
        // The largest pods first: small ones fit in what they leave.
        by_shape.sort_by_key(|(shape, _)| {
            std::cmp::Reverse(member::cards_per_pod(self.shapes[*shape].request))
        });

        let hard: Vec<Run> = member.runs.iter().filter(|run| !run.soft).cloned().collect();
        let run_sets = [Some(&member.runs), (hard.len() < member.runs.len()).then_some(&hard)];
        let levels = [member.preferred.as_deref().map(Some), Some(None)];
        for share_cards in [false, true] {
            for runs in run_sets.into_iter().flatten() {
                for level in levels.into_iter().flatten() {
                    if let Some(planned) =
                        self.attempt(&by_shape, Constraints { share_cards, level, runs })
                    {
                        return Some(planned);
                    }
                }
            }
        }
        None
    }

    /// Tries the best nodes alone first, then also the next best, and so on.
    fn attempt(
        &mut self,
        by_shape: &[(usize, Vec<u32>)],
        constraints: Constraints,
    ) -> Option<Vec<PlannedPod>> {
        let ((shape, ranks), others) = by_shape.split_first()?;
        let key = (*shape, constraints.share_cards);
        if !self.rooms.contains_key(&key) {
            let rooms = (0..self.candidates.len())
                .map(|node| self.room(node, *shape, constraints, &Draft::new()));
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
            // A node with no room for this shape may be the only place for another.
            let mut tree =
                self.tree(spots.filter(|spot| spot.matters() || !others.is_empty()), constraints);
            let mut scopes = tree.scopes(ranks.len());
            if !others.is_empty() && scopes.len() > MAX_SCOPES {
                let widest = scopes.split_off(scopes.len() - MAX_SCOPES / 2);
                scopes.truncate(MAX_SCOPES / 2);
                scopes.extend(widest);
            }
            scopes.into_iter().find_map(|scope| {
                let (mut draft, mut planned) = (Draft::new(), Vec::new());
                let layout =
                    tree.lay_out(scope, Demand { ranks, more_to_come: !others.is_empty() })?;
                self.book(*shape, &layout, constraints, &mut draft, &mut planned)?;
                if !others.is_empty() {
                    self.add_others(
                        others,
                        &tree.nodes(scope),
                        constraints,
                        &mut draft,
                        &mut planned,
                    )?;
                }
                Some(planned)
            })
        })
    }

    fn add_others(
        &self,
        by_shape: &[(usize, Vec<u32>)],
        nodes: &[usize],
        constraints: Constraints,
        draft: &mut Draft,
        planned: &mut Vec<PlannedPod>,
    ) -> Option<()> {
        for (position, (shape, ranks)) in by_shape.iter().enumerate() {
            let spot = |&node: &usize| {
                let gained = draft.get(&node).map_or(&[][..], |(_, ranks)| ranks);
                self.spot(node, &self.room(node, *shape, constraints, draft), f32::MIN, gained)
            };
            let mut tree = self.tree(nodes.iter().map(spot).filter(Spot::matters), constraints);
            let demand = Demand { ranks, more_to_come: position + 1 < by_shape.len() };
            let layout = tree
                .scopes(ranks.len())
                .into_iter()
                .find_map(|scope| tree.lay_out(scope, demand))?;
            self.book(*shape, &layout, constraints, draft, planned)?;
        }
        Some(())
    }

    fn room(&self, node: usize, shape: usize, constraints: Constraints, draft: &Draft) -> Room {
        let (candidate, cycle) = (&self.candidates[node], &self.shapes[shape]);
        // The scheduler has said nothing of the nodes for pods that select other ones.
        let selector = &cycle.request.node_selector;
        if !candidate.labels.include(selector)
            || (!candidate.offered && *selector == self.own.node_selector)
        {
            return Room::default();
        }
        let draft_node = draft
            .get(&node)
            .map_or_else(|| DraftNode::new(candidate), |(draft_node, _)| draft_node.clone());
        draft_node.room(candidate.node, cycle, constraints.share_cards)
    }

    fn spot(&self, node: usize, room: &Room, floor: f32, gained: &[u32]) -> Spot<'_> {
        let candidate = &self.candidates[node];
        let placed = [&candidate.placed, gained].concat();
        Spot {
            node,
            address: candidate.node.address,
            room: room.at_least(floor),
            score: room.score,
            placed,
        }
    }

    fn tree<'s>(&self, spots: impl Iterator<Item = Spot<'s>>, constraints: Constraints) -> Tree {
        let levels: Vec<&str> =
            self.member.required.as_deref().into_iter().chain(constraints.level).collect();
        Tree::new(spots, &levels, constraints.runs)
    }

    fn book(
        &self,
        shape: usize,
        layout: &[(u32, usize)],
        constraints: Constraints,
        draft: &mut Draft,
        planned: &mut Vec<PlannedPod>,
    ) -> Option<()> {
        let cycle = &self.shapes[shape];
        for &(rank, node) in layout {
            let candidate = &self.candidates[node];
            let (draft_node, ranks) =
                draft.entry(node).or_insert_with(|| (DraftNode::new(candidate), Vec::new()));
            let placement = draft_node.add(candidate.node, cycle, constraints.share_cards)?;
            ranks.push(rank);
            let assignment = placement.assignment(candidate.node, cycle);
            planned.push(PlannedPod {
                rank,
                node,
                shape,
                alternative: placement.alternative,
                assignment,
            });
        }
        Some(())
    }
}
