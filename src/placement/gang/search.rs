//! Tries layouts member by member, and backs up from dead ends. The tree places one class of
//! members after another, so it can miss a layout for members that differ or that have affinities.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::affinity::Affinities;
use super::member::cards_per_pod;
use super::room::DraftNode;
use super::{Missing, PlannedPod, Planner};

/// A search gives up after this much work, which takes about a tenth of a second.
const MAX_EFFORT: usize = 2_000_000;
/// Choosing cards takes this many times as long as passing a node over.
const EFFORT_OF_PLACING: usize = 20;

struct Search<'s> {
    planner: &'s Planner<'s, 's>,
    /// By shape and node: how many such members the node could take if it took no others.
    rooms: BTreeMap<usize, Vec<usize>>,
    effort: usize,
}

/// One member that has been given a node.
struct Step {
    /// Its position among the nodes that are open to the member.
    option: usize,
    before: Option<DraftNode>,
    planned: PlannedPod,
}

/// Keeps every hard rule, and no preference.
pub fn search(planner: &Planner, members: &[Missing]) -> Option<Vec<PlannedPod>> {
    let (candidates, mut rooms) = (planner.candidates, BTreeMap::new());
    for (shape, cycle) in planner.shapes.iter().enumerate() {
        let wanted = members.iter().filter(|it| it.member.shape == shape).count();
        let is_open =
            |node: usize| planner.classes.iter().any(|it| it.shape == shape && it.nodes[node]);
        let room = |node: usize| match is_open(node) {
            true => DraftNode::new(&candidates[node]).count(candidates[node].node, cycle, wanted),
            false => 0,
        };
        rooms.insert(shape, (0..candidates.len()).map(room).collect::<Vec<_>>());
    }
    let affinities = Affinities::new(planner.member, candidates, true);
    let plain: Vec<_> = members.iter().map(|it| it.member).collect();
    let domains = affinities.common_domains(&plain, candidates.first()?);
    let mut nodes: Vec<usize> = (0..candidates.len()).collect();
    nodes.retain(|&node| rooms.values().any(|rooms| rooms[node] > 0));
    // Neighbours in the fabric come together, so that the first layout is a close one.
    nodes.sort_by_key(|&node| candidates[node].node.address);
    let mut scopes = BTreeMap::<_, Vec<usize>>::new();
    for node in nodes {
        scopes.entry(domains(&candidates[node])).or_default().push(node);
    }
    let mut scopes: Vec<Vec<usize>> = scopes.into_values().collect();
    scopes.sort_by_key(|nodes| (nodes.len(), nodes.first().copied()));
    let mut search = Search { planner, rooms, effort: 0 };
    scopes.iter().find_map(|nodes| search.within(nodes, members, &affinities))
}

impl Search<'_> {
    fn within(
        &mut self,
        nodes: &[usize],
        members: &[Missing],
        affinities: &Affinities,
    ) -> Option<Vec<PlannedPod>> {
        let Planner { candidates, shapes, .. } = self.planner;
        let options = self.options(nodes, members)?;
        let mut members = members.to_vec();
        // The members with the least choice come first, so that dead ends show early.
        members.sort_by_key(|Missing { member, class, .. }| {
            let cards = cards_per_pod(shapes[member.shape].request);
            (options[*class].len(), Reverse(cards), *class, member.rank)
        });
        let (mut affinities, mut drafts) =
            (affinities.clone(), BTreeMap::<usize, DraftNode>::new());
        let (mut steps, mut option) = (Vec::<Step>::new(), 0);
        // Half of what is left, so that one hopeless group leaves effort for the next.
        let limit = self.effort.midpoint(MAX_EFFORT);
        while let Some(&Missing { member, class, .. }) = members.get(steps.len()) {
            self.effort += 1;
            if self.effort > limit {
                return None;
            }
            let Some(&node) = options[class].get(option) else {
                let Step { option: tried, before, planned } = steps.pop()?;
                affinities.count(members[steps.len()].member, &candidates[planned.node], -1);
                drafts.remove(&planned.node);
                drafts.extend(before.map(|before| (planned.node, before)));
                option = tried + 1;
                continue;
            };
            let (candidate, cycle) = (&candidates[node], &shapes[member.shape]);
            option += 1;
            if !affinities.admit(member, candidate) {
                continue;
            }
            self.effort += EFFORT_OF_PLACING;
            let mut draft = drafts.get(&node).cloned().unwrap_or_else(|| DraftNode::new(candidate));
            let Some(placement) = draft.add(candidate.node, cycle, true) else { continue };
            affinities.count(member, candidate, 1);
            let planned = PlannedPod {
                rank: member.rank,
                node,
                shape: member.shape,
                alternative: placement.alternative,
                assignment: placement.assignment(candidate.node, cycle),
            };
            steps.push(Step { option: option - 1, before: drafts.insert(node, draft), planned });
            // Two members that can swap places are tried in one order only.
            let run = self
                .planner
                .member
                .runs
                .iter()
                .find(|run| !run.soft)
                .map_or(u32::MAX, |run| run.pods);
            let can_swap = |next: &Missing| {
                (next.class, next.member.terms, next.member.rank / run)
                    == (class, member.terms, member.rank / run)
            };
            option = if members.get(steps.len()).is_some_and(can_swap) { option - 1 } else { 0 };
        }
        Some(steps.into_iter().map(|step| step.planned).collect())
    }

    /// By class, the nodes that could take such a member. `None` if they are plainly too few.
    fn options(&self, nodes: &[usize], members: &[Missing]) -> Option<Vec<Vec<usize>>> {
        let has_room = |shape: usize, nodes: &[usize], test: &dyn Fn(&&Missing) -> bool| {
            let room: usize = nodes.iter().map(|&node| self.rooms[&shape][node]).sum();
            members.iter().filter(test).nth(room).is_none()
        };
        self.rooms
            .keys()
            .all(|&shape| has_room(shape, nodes, &|it| it.member.shape == shape))
            .then_some(())?;
        let classes = self.planner.classes.iter().enumerate();
        classes
            .map(|(position, class)| {
                let is_open =
                    |node: &usize| class.nodes[*node] && self.rooms[&class.shape][*node] > 0;
                let open: Vec<usize> = nodes.iter().copied().filter(is_open).collect();
                has_room(class.shape, &open, &|it| it.class == position).then_some(open)
            })
            .collect()
    }
}
