//! Places a gang as a whole: which nodes could take how many members, and who goes where.

mod affinity;
mod member;
mod room;
mod search;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

pub use member::{Bounds, GangMember, PlanKey, cards_per_pod, group_of};
pub use room::DraftNode;
pub(super) use room::room_alone;

use super::{CycleState, NodeInfoRef};
use crate::model::{Assignment, CardSet, Domain, Labels, MAX_SHAPES, Member, Reason, Refusal};
use affinity::Affinities;
use member::Run;
use room::Room;
use tree::{Demand, Spot, Tree};

/// How many groups are tried for a gang whose members differ, before only the widest is.
const MAX_SCOPES: usize = 32;
/// Fewer nodes than this are not worth another thread.
const MIN_NODES_PER_TASK: usize = 256;

/// A node, without anything that is only planned for this gang.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub node: NodeInfoRef<'a>,
    pub labels: &'a Labels,
    /// The ranks of the members that are here already, and their cards.
    pub placed: Vec<u32>,
    pub taken: CardSet,
}

/// Members that need the same, and that may go to the same nodes.
#[derive(PartialEq)]
pub struct Class {
    pub shape: usize,
    /// By candidate: whether the scheduler would put such a member there.
    pub nodes: Vec<bool>,
}

/// A member that needs a place.
#[derive(Clone, Copy)]
pub struct Missing<'a> {
    pub member: &'a Member,
    pub class: usize,
    /// The scheduler has not said where it may go.
    pub is_guess: bool,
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
    (classes, missing): (&[Class], &[Missing]),
    placed: usize,
    whole: bool,
    accept: &dyn Fn(&[PlannedPod]) -> Result<(), Refusal>,
) -> Result<Vec<PlannedPod>, Refusal> {
    let shapes =
        member.gang.shapes.iter().map(|request| CycleState::new(request, &cycle.policies, true));
    let mut planner = Planner {
        candidates,
        classes,
        reserve_nodes: member
            .super_pod_block
            .as_ref()
            .map_or(0, |_| cycle.policy.reserve_nodes as usize),
        affinities: (!member.gang.terms.is_empty())
            .then(|| Affinities::new(member, candidates, false)),
        member,
        shapes: shapes.collect::<Result<_, _>>()?,
        rooms: HashMap::new(),
    };
    let run = member.longest_hard_run();
    let mut members = missing.to_vec();
    let (own, own_run) = (member.id.rank, member.id.rank / run);
    let quorum =
        member.gang.declared.map_or(missing.len(), |declared| declared.saturating_sub(placed));
    // If some members may be left out, those that may fit nowhere are the first.
    let has_choice = run == 1 && quorum < missing.len();
    let lacks_room: Vec<bool> =
        (0..classes.len()).map(|class| has_choice && !planner.has_room(class)).collect();
    members.sort_by_key(|Missing { member: it, class, is_guess }| {
        let doubts = (it.rank != own).then_some((lacks_room[*class], has_choice && *is_guess));
        (
            doubts.filter(|_| has_choice),
            (it.rank / run).abs_diff(own_run),
            it.rank / run,
            it.rank != own,
        )
    });
    let own_run = members.iter().take_while(|it| it.member.rank / run == own_run).count();
    let least = if whole || member.required.is_some() { quorum.max(own_run) } else { own_run }
        .min(members.len());
    loop {
        let level = member.required.clone();
        let planned = planner.plan(&members).ok_or(
            Reason::GangDoesNotFit { pods: least, level, run, kept_for: None }.unresolvable(),
        );
        let planned = planned.and_then(|planned| accept(&planned).map(|()| planned));
        if planned.is_ok() || members.len() <= least.max(1) {
            return planned;
        }
        members.truncate(least.max(members.len() / 2));
    }
}

struct Planner<'a, 'c> {
    candidates: &'c [Candidate<'c>],
    classes: &'c [Class],
    /// How many nodes of each super-pod to leave free, if possible.
    reserve_nodes: usize,
    /// `None` if the gang has no terms.
    affinities: Option<Affinities<'a>>,
    member: &'a GangMember,
    shapes: Vec<CycleState<'a>>,
    /// By class and by whether members may share cards: each candidate's room before any planned hold.
    rooms: HashMap<(usize, bool), Vec<Room>>,
}

/// What one attempt insists on.
#[derive(Clone, Copy)]
struct Constraints<'a> {
    share_cards: bool,
    level: Option<&'a str>,
    runs: &'a [Run],
    reserve_nodes: usize,
}

/// The nodes that the planned holds so far have changed, with the ranks that they gained.
type Draft = BTreeMap<usize, (DraftNode, Vec<u32>)>;

impl<'a> Planner<'a, '_> {
    fn plan(&mut self, members: &[Missing]) -> Option<Vec<PlannedPod>> {
        let mut by_class = BTreeMap::<usize, Vec<u32>>::new();
        for Missing { member, class, .. } in members {
            by_class.entry(*class).or_default().push(member.rank);
        }
        by_class.values_mut().for_each(|ranks| ranks.sort_unstable());
        let mut by_class: Vec<(usize, Vec<u32>)> = by_class.into_iter().collect();
        // The largest pods first: small ones fit in what they leave.
        by_class.sort_by_key(|(class, _)| {
            let request = self.cycle(*class).request;
            (std::cmp::Reverse(member::cards_per_pod(request)), self.classes[*class].shape)
        });
        let is_exact = by_class.len() == 1
            && self.affinities.is_none()
            && !self.shapes.iter().any(|shape| shape.request.one_per_node);
        let planned =
            (by_class.len() <= MAX_SHAPES).then(|| self.plan_on_tree(&by_class)).flatten();
        planned.or_else(|| (!is_exact).then(|| search::search(self, members))?)
    }

    /// Gives up preferences one by one: the preferred level, the reserve of nodes, soft runs, and
    /// last a card for each member.
    fn plan_on_tree(&mut self, by_class: &[(usize, Vec<u32>)]) -> Option<Vec<PlannedPod>> {
        let member = self.member;
        let hard: Vec<Run> = member.runs.iter().filter(|run| !run.soft).cloned().collect();
        let run_sets = [Some(&member.runs), (hard.len() < member.runs.len()).then_some(&hard)];
        let reserves = [Some(self.reserve_nodes), (self.reserve_nodes > 0).then_some(0)];
        let levels = [member.preferred.as_deref().map(Some), Some(None)];
        for share_cards in [false, true] {
            for runs in run_sets.into_iter().flatten() {
                for reserve_nodes in reserves.into_iter().flatten() {
                    let constraints =
                        |level| Constraints { share_cards, level, runs, reserve_nodes };
                    let mut attempts = levels.into_iter().flatten().map(constraints);
                    if let Some(planned) = attempts.find_map(|it| self.attempt(by_class, it)) {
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
        by_class: &[(usize, Vec<u32>)],
        constraints: Constraints,
    ) -> Option<Vec<PlannedPod>> {
        let ((class, ranks), others) = by_class.split_first()?;
        let key = (*class, constraints.share_cards);
        if !self.rooms.contains_key(&key) {
            let rooms = (0..self.candidates.len())
                .into_par_iter()
                .with_min_len(MIN_NODES_PER_TASK)
                .map(|node| self.room(node, *class, constraints, &Draft::new()));
            let rooms = rooms.collect();
            self.rooms.insert(key, rooms);
        }
        let rooms = &self.rooms[&key];
        let mut floors = room::floors(rooms, self.cycle(*class).policy.weights.fabric.into());
        floors.retain(|&floor| {
            rooms.iter().map(|room| room.at_least(floor)).sum::<usize>() >= ranks.len()
        });
        floors.into_iter().find_map(|floor| {
            let spots =
                rooms.iter().enumerate().map(|(node, room)| self.spot(node, room, floor, &[]));
            // A node with no room for this class may be the only place for another.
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
                self.book(*class, &layout, constraints, &mut draft, &mut planned)?;
                if !others.is_empty() {
                    self.add_others(
                        others,
                        &tree.nodes(scope),
                        constraints,
                        &mut draft,
                        &mut planned,
                    )?;
                }
                self.keeps_terms(&planned).then_some(planned)
            })
        })
    }

    fn has_room(&self, class: usize) -> bool {
        let mut open = self.candidates.iter().zip(&self.classes[class].nodes).filter(|it| *it.1);
        open.any(|(it, _)| DraftNode::new(it).count(it.node, self.cycle(class), 1) > 0)
    }

    fn cycle(&self, class: usize) -> &CycleState<'a> {
        &self.shapes[self.classes[class].shape]
    }

    fn keeps_terms(&self, planned: &[PlannedPod]) -> bool {
        self.affinities.clone().is_none_or(|mut affinities| {
            planned.iter().all(|pod| {
                let node = &self.candidates[pod.node];
                let member =
                    self.member.gang.member(pod.rank).filter(|it| affinities.admit(it, node));
                member.inspect(|member| affinities.count(member, node, 1)).is_some()
            })
        })
    }

    fn add_others(
        &self,
        by_class: &[(usize, Vec<u32>)],
        nodes: &[usize],
        constraints: Constraints,
        draft: &mut Draft,
        planned: &mut Vec<PlannedPod>,
    ) -> Option<()> {
        for (position, (class, ranks)) in by_class.iter().enumerate() {
            let spot = |&node: &usize| {
                let gained = draft.get(&node).map_or(&[][..], |(_, ranks)| ranks);
                self.spot(node, &self.room(node, *class, constraints, draft), f32::MIN, gained)
            };
            let mut tree = self.tree(nodes.iter().map(spot).filter(Spot::matters), constraints);
            let demand = Demand { ranks, more_to_come: position + 1 < by_class.len() };
            let layout = tree
                .scopes(ranks.len())
                .into_iter()
                .find_map(|scope| tree.lay_out(scope, demand))?;
            self.book(*class, &layout, constraints, draft, planned)?;
        }
        Some(())
    }

    fn room(&self, node: usize, class: usize, constraints: Constraints, draft: &Draft) -> Room {
        let (candidate, cycle) = (&self.candidates[node], self.cycle(class));
        if !self.classes[class].nodes[node] {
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
        let mut reserved = HashMap::<&str, usize>::new();
        let spots = spots.filter(|spot| {
            let is_free = constraints.reserve_nodes > 0 && spot.room > 0 && spot.placed.is_empty();
            let super_pod = spot.address.iter().find(|it| is_free && it.level == Domain::SUPER_POD);
            super_pod.is_none_or(|super_pod| {
                let count = reserved.entry(&super_pod.name).or_default();
                *count += 1;
                *count > constraints.reserve_nodes
            })
        });
        let mut tree = Tree::new(spots, &levels, constraints.runs);
        if self.member.idlest {
            tree.prefer_idlest();
        }
        tree
    }

    fn book(
        &self,
        class: usize,
        layout: &[(u32, usize)],
        constraints: Constraints,
        draft: &mut Draft,
        planned: &mut Vec<PlannedPod>,
    ) -> Option<()> {
        let cycle = self.cycle(class);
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
                shape: self.classes[class].shape,
                alternative: placement.alternative,
                assignment,
            });
        }
        Some(())
    }
}
