//! Chooses the pods whose going leaves room for so many alike pods, at the least cost.
//!
//! Finding the cheapest pods on one node takes many placements. So every node first gets an
//! estimate from the sizes of its pods, and only the most promising nodes are searched.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Action;
use super::victims::{BoundHold, VictimSet, Victims};
use crate::ledger::{Choice, Hold, NodeInfo, Stage, Trials};
use crate::model::{Domain, Load, Uid, Usage};
use crate::placement::gang::{self, DraftNode};
use crate::placement::victims::{self, Cost};
use crate::placement::{self, CycleState};

/// How many nodes are searched beyond those that the pods need, before the best so far will do.
const EXTRA_NODES: usize = 64;
/// So many of the most promising nodes are searched thoroughly, whatever their estimates.
const THOROUGH_NODES: usize = 32;

/// The search for the pods of one shape.
pub struct Search<'a> {
    pub victims: &'a Victims<'a>,
    pub cycle: CycleState<'a>,
    /// No node needs room for more pods than this.
    most: usize,
    /// By the slot of their node: the job's other pods, which have been given room already.
    placed: RefCell<PlacedPods>,
    /// By the slot of each node that was searched thoroughly: the pods that were found.
    found: RefCell<HashMap<usize, Vec<&'a Uid>>>,
}

pub type PlacedPods = HashMap<usize, Vec<Hold>>;

/// A node that suits the pods.
#[derive(Clone)]
pub struct CandidateNode<'a> {
    pub node: &'a NodeInfo,
    /// How many of them it takes with no eviction.
    pub room: usize,
    /// What room for each further pod might cost.
    estimates: SmallVec<[Cost; 1]>,
}

/// The nodes of one group of a level, with what each place there might cost, cheapest first.
pub struct Group<'a> {
    pub candidates: Vec<CandidateNode<'a>>,
    costs: Vec<Cost>,
}

impl<'a> Search<'a> {
    pub fn new(victims: &'a Victims<'a>, cycle: CycleState<'a>, most: usize) -> Self {
        let most = if cycle.request.one_per_node { 1 } else { most };
        Self { victims, cycle, most, placed: RefCell::default(), found: RefCell::default() }
    }

    /// The node as the job would find it without the pods that `go`, and those that are ending.
    fn draft(&self, node: &NodeInfo, goes: impl Fn(&Uid) -> bool) -> DraftNode {
        let mut usage =
            self.usage(node, |hold| self.victims.job.can_wait_for(hold) || goes(&hold.pod.uid));
        for hold in self.placed.borrow().get(&node.slot).into_iter().flatten() {
            usage.add(node.inventory(), [(hold.host, &hold.grants[..])]);
            usage.scalars.add(&hold.scalars, node.to_ref().scalars);
        }
        DraftNode::beside(usage)
    }

    /// What is in the job's way on the node, without the bound pods that `go`.
    pub fn usage(&self, node: &NodeInfo, goes: impl Fn(&Hold) -> bool) -> Usage {
        let (uid, cycle) = (&self.victims.job.pod.uid, &self.cycle);
        node.tally(|hold| match hold.is_bound() {
            true => !goes(hold),
            false => {
                hold.blocks(uid, cycle, Trials::Ignored) && !hold.yields_to(cycle, Trials::Ignored)
            }
        })
    }

    /// From now on the search leaves the room of these pods alone.
    pub fn avoid(&self, placed: PlacedPods) {
        self.placed.replace(placed);
    }

    /// The placed pods, and `count` more of this search's: first where pods have gone for them.
    pub fn place(
        &self,
        candidates: &[CandidateNode],
        count: usize,
        gone: &VictimSet,
    ) -> PlacedPods {
        let is_cleared = |candidate: &&CandidateNode| {
            candidate.node.holds.iter().any(|it| gone.contains_key(&it.pod.uid))
        };
        let nodes = candidates
            .iter()
            .filter(is_cleared)
            .chain(candidates.iter().filter(|it| it.room > 0 && !is_cleared(it)));
        let places = nodes.flat_map(|&CandidateNode { node, .. }| {
            let mut draft = self.draft(node, |uid| gone.contains_key(uid));
            let places = std::iter::from_fn(move || draft.add(node.to_ref(), &self.cycle, true));
            places
                .take(self.most)
                .map(move |it| (node, Choice::new(&it, node.to_ref(), &self.cycle)))
        });
        let mut placed = self.placed.borrow().clone();
        for (node, choice) in places.take(count) {
            let hold = Hold::new(
                self.victims.job.pod.clone(),
                Stage::Planned { hard: true },
                choice.into(),
            );
            placed.entry(node.slot).or_default().push(hold);
        }
        placed
    }

    pub fn room(&self, node: &NodeInfo, gone: &VictimSet) -> usize {
        self.draft(node, |uid| gone.contains_key(uid)).count(node.to_ref(), &self.cycle, self.most)
    }

    /// `None` for a node that can never have room.
    pub fn candidate(&self, node: &'a NodeInfo) -> Option<CandidateNode<'a>> {
        let request = self.cycle.request.cards.iter().find(|cards| node.serves(cards))?;
        let draft = match node.has_tentative_holds || node.holds.iter().any(Hold::is_leaving) {
            true => self.draft(node, |_| false),
            false => DraftNode::beside(node.usage.clone()),
        };
        let free: usize = draft.usage().cards.iter().map(Load::free).sum();
        let each = placement::size_of_request(request, node.usage.cards.first()?.capacity).max(1);
        let room = draft.count(node.to_ref(), &self.cycle, self.most);

        // What is free now does not make another place, or it would count in the room.
        let mut free = free.saturating_sub(room * each).min(each - 1);
        let (mut estimates, mut cost) = (SmallVec::new(), Cost::default());
        for (price, pod) in self.victims.candidates(node) {
            (cost, free) = (cost + price, free + node.size_of(pod.hold).max(1));
            while free >= each && room + estimates.len() < self.most {
                estimates.push(std::mem::take(&mut cost));
                free -= each;
            }
        }
        // Sizes are rough: many small slices can fill a card by its slots.
        estimates.extend((estimates.is_empty() && cost != Cost::default()).then_some(cost));
        (room > 0 || !estimates.is_empty()).then_some(CandidateNode { node, room, estimates })
    }

    /// Takes more pods, until the nodes have room for `wanted`.
    pub fn fill(
        &self,
        candidates: &[CandidateNode<'a>],
        wanted: usize,
        before: &VictimSet<'a>,
    ) -> Option<VictimSet<'a>> {
        let position: HashMap<usize, usize> = candidates
            .iter()
            .enumerate()
            .map(|(at, candidate)| (candidate.node.slot, at))
            .collect();
        let nodes_of = |pods: &mut dyn Iterator<Item = &BoundHold>| {
            let mut found: Vec<usize> =
                pods.filter_map(|pod| position.get(&pod.node.slot).copied()).collect();
            found.sort_unstable();
            found.dedup();
            found
        };
        let (mut gone, mut rooms): (VictimSet, Vec<usize>) =
            (before.clone(), candidates.iter().map(|candidate| candidate.room).collect());
        let mut queue = CandidateHeap::of(candidates, wanted + EXTRA_NODES);
        let mut changed = nodes_of(&mut before.values());
        changed.extend(self.placed.borrow().keys().filter_map(|slot| position.get(slot)));
        loop {
            for at in changed {
                rooms[at] = self.room(candidates[at].node, &gone);
                queue.search_next(at);
            }
            if rooms.iter().sum::<usize>() >= wanted {
                break;
            }
            let pods = queue.cheapest(|at| self.step(candidates[at].node, rooms[at], &gone))?;
            gone.extend(pods.iter().map(|pod| (pod.uid(), *pod)));
            changed = nodes_of(&mut pods.iter());
        }

        // A gang that went late may have left more room than the earlier victims did.
        let mut taken: Vec<BoundHold> =
            gone.values().filter(|pod| !before.contains_key(pod.uid())).copied().collect();
        taken.sort_by_key(|pod| Reverse(self.victims.cost([pod])));
        let mut surplus = rooms.iter().sum::<usize>() - wanted;
        for pod in taken {
            if surplus == 0 || !gone.contains_key(pod.uid()) {
                continue;
            }
            let (unit, mut fewer) = (self.victims.unit_of(&gone, pod), gone.clone());
            unit.iter().for_each(|pod| _ = fewer.remove(pod.uid()));
            let recount = |at: usize| (at, self.room(candidates[at].node, &fewer));
            let after: Vec<_> = nodes_of(&mut unit.iter()).into_iter().map(recount).collect();
            let lost: usize = after.iter().map(|&(at, room)| rooms[at].saturating_sub(room)).sum();
            if lost <= surplus {
                after.into_iter().for_each(|(at, room)| rooms[at] = room);
                (gone, surplus) = (fewer, surplus - lost);
            }
        }
        Some(gone)
    }

    /// As [`Self::fill`], with each `run` pods in one group of the level.
    pub fn fill_runs(
        &self,
        candidates: &[CandidateNode<'a>],
        (level, run): (Option<&str>, usize),
        wanted: usize,
    ) -> Option<VictimSet<'a>> {
        let mut groups: Vec<(Group, usize)> =
            Group::all(candidates, level).map(|it| (it, 0)).collect();
        let (mut gone, mut left) = (VictimSet::new(), wanted);
        while left > 0 {
            let count = run.min(left);
            let estimate = |at: &usize| groups[*at].0.estimate(groups[*at].1, count);
            let best = (0..groups.len()).min_by_key(estimate)?;
            let (group, placed) = &mut groups[best];
            match self.fill(&group.candidates, *placed + count, &gone) {
                Some(more) => (gone, *placed, left) = (more, *placed + count, left - count),
                None => drop(groups.remove(best)),
            }
        }
        Some(gone)
    }

    /// The cheapest pods whose going would add to the node's `room`.
    fn step(
        &self,
        node: &'a NodeInfo,
        room: usize,
        gone: &VictimSet<'a>,
    ) -> Option<(Cost, Vec<BoundHold<'a>>)> {
        let mut may_go = self.victims.candidates(node);
        may_go.retain(|(_, pod)| room < self.most && !gone.contains_key(pod.uid()));
        let all = |set: &[usize]| {
            let pods: Vec<BoundHold> = set.iter().map(|&at| may_go[at].1).collect();
            self.victims.with_gangs(gone, &pods)
        };
        let search = victims::Search {
            priorities: &may_go.iter().map(|(cost, _)| cost.priority()).collect::<Vec<_>>(),
            frees: &|set| {
                let is_taken = |uid: &Uid| set.iter().any(|&at| may_go[at].1.uid() == uid);
                let draft = self.draft(node, |uid| is_taken(uid) || gone.contains_key(uid));
                draft.count(node.to_ref(), &self.cycle, room + 1) > room
            },
            cost: &|set| {
                let pods = all(set)?;
                let uids = pods.iter().map(BoundHold::uid).chain(gone.keys().copied());
                self.victims.is_permitted(uids).then(|| self.victims.cost(&pods))
            },
        };
        let mut found = self.found.borrow_mut();
        let earlier = found.get(&node.slot).map(|uids| {
            (0..may_go.len()).filter(|&at| uids.contains(&may_go[at].1.uid())).collect::<Vec<_>>()
        });
        let is_thorough = self.victims.action != Action::Reserve
            && (earlier.is_some() || found.len() < THOROUGH_NODES);
        let best = match earlier.filter(|set| (search.cost)(set).is_some() && (search.frees)(set)) {
            Some(still_good) => still_good,
            None if is_thorough => search.thorough(search.quick()?),
            None => search.quick()?,
        };
        if is_thorough {
            found.insert(node.slot, best.iter().map(|&at| may_go[at].1.uid()).collect());
        }
        Some(((search.cost)(&best)?, all(&best)?))
    }
}

/// The nodes, by what their next place costs or is estimated to.
struct CandidateHeap {
    heap: BinaryHeap<Reverse<Entry>>,
    /// How many more results may be set aside for a node that promises better.
    searches_left: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// Its estimate is no longer worth a look, unless no searched node is left.
    is_last_resort: bool,
    cost: Cost,
    is_estimate: bool,
    candidate: usize,
}

impl CandidateHeap {
    fn of(candidates: &[CandidateNode], searches_left: usize) -> Self {
        let entry = |(candidate, it): (usize, &CandidateNode)| {
            let cost = *it.estimates.first()?;
            Some(Reverse(Entry { is_last_resort: false, cost, is_estimate: true, candidate }))
        };
        let mut queue =
            Self { heap: candidates.iter().enumerate().filter_map(entry).collect(), searches_left };
        let promising: Vec<_> =
            std::iter::from_fn(|| queue.heap.pop()).take(THOROUGH_NODES).collect();
        promising.into_iter().for_each(|Reverse(entry)| queue.search_next(entry.candidate));
        queue
    }

    fn push(&mut self, candidate: usize, cost: Cost) {
        self.heap.push(Reverse(Entry {
            is_last_resort: false,
            cost,
            is_estimate: false,
            candidate,
        }));
    }

    /// Has the node searched before any is chosen.
    fn search_next(&mut self, candidate: usize) {
        self.push(candidate, Cost::default());
    }

    fn cheapest<T>(&mut self, search: impl Fn(usize) -> Option<(Cost, T)>) -> Option<T> {
        loop {
            let Reverse(entry) = self.heap.pop()?;
            let Some((cost, found)) = search(entry.candidate) else { continue };
            let next = self.heap.peek().filter(|Reverse(next)| !next.is_last_resort);
            if next.is_none_or(|Reverse(next)| cost <= next.cost) {
                return Some(found);
            }
            self.push(entry.candidate, cost);
            self.searches_left = self.searches_left.saturating_sub(entry.is_estimate.into());
            if self.searches_left == 0 && entry.is_estimate && !entry.is_last_resort {
                let demote = |Reverse(it): Reverse<Entry>| {
                    Reverse(Entry { is_last_resort: it.is_estimate, ..it })
                };
                self.heap = self.heap.drain().map(demote).collect();
            }
        }
    }
}

impl<'a> CandidateNode<'a> {
    fn group(&self, level: Option<&str>) -> Option<(&'a [Domain], &'a str)> {
        gang::group_of(&self.node.name, self.node.to_ref().address, level)
    }
}

impl<'a> Group<'a> {
    /// The groups of this level, or the narrowest ones.
    pub fn all(
        candidates: &[CandidateNode<'a>],
        level: Option<&str>,
    ) -> impl Iterator<Item = Self> + use<'a> {
        let mut groups = BTreeMap::<_, Vec<CandidateNode>>::new();
        for candidate in candidates {
            candidate
                .group(level)
                .into_iter()
                .for_each(|key| groups.entry(key).or_default().push(candidate.clone()));
        }
        groups.into_values().map(Self::of)
    }

    pub fn of(candidates: Vec<CandidateNode<'a>>) -> Self {
        let free = candidates
            .iter()
            .flat_map(|candidate| std::iter::repeat_n(Cost::default(), candidate.room));
        let mut costs: Vec<Cost> = free
            .chain(candidates.iter().flat_map(|candidate| candidate.estimates.iter().copied()))
            .collect();
        costs.sort_unstable();
        Self { candidates, costs }
    }

    /// Whether this node, which may suit other pods than the group's own do, lies in it.
    pub fn would_have(&self, candidate: &CandidateNode<'a>, level: Option<&str>) -> bool {
        self.candidates.first().is_some_and(|own| own.group(level) == candidate.group(level))
    }

    /// For `count` places after the first `taken`: how many it seems to lack, and what the rest cost.
    pub fn estimate(&self, taken: usize, count: usize) -> (usize, Cost) {
        let costs = self.costs.iter().skip(taken).take(count);
        (count - costs.len(), costs.copied().sum())
    }
}
