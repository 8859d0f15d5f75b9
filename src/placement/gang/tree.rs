//! Lays ranks out on the fabric, knowing of each node only how many it could take.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::member::Run;
use crate::model::Domain;

const ROOT: usize = 0;

pub struct Spot<'a> {
    pub node: usize,
    pub address: &'a [Domain],
    pub room: usize,
    /// Settles ties.
    pub score: f32,
    /// The ranks that are here already.
    pub placed: Vec<u32>,
}

impl Spot<'_> {
    pub fn matters(&self) -> bool {
        self.room > 0 || !self.placed.is_empty()
    }
}

#[derive(Clone, Copy)]
pub struct Demand<'a> {
    /// In rising order.
    pub ranks: &'a [u32],
    /// Other ranks will follow, so a run that is begun should have room to be finished.
    pub more_to_come: bool,
}

pub struct Tree {
    /// Parents come before their children.
    groups: Vec<Group>,
    /// The ranks of the layout in progress, each with its leaf.
    layout: Vec<(u32, usize)>,
}

/// The cluster, a group of nodes, or a node.
#[derive(Default)]
struct Group {
    parent: usize,
    children: Vec<usize>,
    node: Option<usize>,
    tier: u8,
    /// It lies within one group of every level that the gang asks for.
    confined: bool,
    /// The length of the runs that must not straddle it, or 1.
    run: usize,
    /// The longest such run at or below it.
    unit: usize,
    room: usize,
    /// What its children can take in whole runs.
    room_in_runs: usize,
    score: f32,
    is_super_pod: bool,
    /// The room of its super-pod, if the gang wants the idlest.
    idleness: usize,
    /// In rising order.
    placed: Vec<u32>,
}

impl Group {
    fn capacity(&self) -> usize {
        self.room_in_runs / self.run * self.run
    }

    /// To the nearest rank that is here.
    fn distance(&self, rank: u32) -> Option<u32> {
        let after = self.placed.partition_point(|&other| other < rank);
        self.placed[after.saturating_sub(1)..]
            .iter()
            .take(2)
            .map(|other| other.abs_diff(rank))
            .min()
    }
}

impl Tree {
    /// The whole gang must stay within one group of each of `levels`.
    pub fn new<'a>(spots: impl Iterator<Item = Spot<'a>>, levels: &[&str], runs: &[Run]) -> Self {
        let root = Group { tier: u8::MAX, confined: levels.is_empty(), run: 1, ..Group::default() };
        let mut tree = Self { groups: vec![root], layout: Vec::new() };
        let mut known = HashMap::default();
        for spot in spots {
            tree.add(spot, levels, runs, &mut known);
        }
        for id in (0..tree.groups.len()).rev() {
            let group = &mut tree.groups[id];
            group.placed.sort_unstable();
            group.unit = group.unit.max(group.run);
            let family = [id, group.parent];
            // The root is its own parent.
            if let Ok([child, parent]) = tree.groups.get_disjoint_mut(family) {
                parent.room += child.room;
                parent.room_in_runs += child.capacity();
                parent.unit = parent.unit.max(child.unit);
                parent.score = parent.score.max(child.score);
                parent.placed.extend(&child.placed);
            }
        }
        tree
    }

    /// From now on, of two groups the one in the super-pod with more room counts as the tighter.
    pub fn prefer_idlest(&mut self) {
        for id in 0..self.groups.len() {
            let Group { is_super_pod, room, parent, .. } = self.groups[id];
            self.groups[id].idleness =
                if is_super_pod { room } else { self.groups[parent].idleness };
        }
    }

    fn add<'a>(
        &mut self,
        spot: Spot<'a>,
        levels: &[&str],
        runs: &[Run],
        known: &mut HashMap<(&'a [Domain], bool), usize>,
    ) {
        let address = spot.address;
        let named =
            || levels.iter().copied().chain(runs.iter().filter_map(|run| run.level.as_deref()));
        let has =
            |domains: &[Domain], level: &str| domains.iter().any(|domain| domain.level == level);
        if !named().all(|level| has(address, level) || level == Domain::NODE) {
            return;
        }
        let run_at = |level: Option<&str>| {
            runs.iter()
                .filter(|run| run.level.as_deref() == level)
                .map(|run| run.pods as usize)
                .max()
        };
        let first_that_counts = address.iter().position(|domain| domain.dragonfly).unwrap_or(0);
        let mut parent = ROOT;
        for (depth, domain) in address.iter().enumerate() {
            if depth >= first_that_counts || named().any(|level| level == domain.level) {
                let path = &address[..=depth];
                parent = *known.entry((path, false)).or_insert_with(|| {
                    let confined = levels.iter().all(|level| has(path, level));
                    self.push(Group {
                        parent,
                        tier: domain.tier,
                        confined,
                        is_super_pod: domain.level == Domain::SUPER_POD,
                        run: run_at(Some(&domain.level)).unwrap_or(1),
                        ..Group::default()
                    })
                });
            }
        }
        // The nodes directly under a group are a narrowest group, even beside subgroups.
        if let Some(run) = run_at(None) {
            let Group { tier, confined, .. } = self.groups[parent];
            parent = *known.entry((address, true)).or_insert_with(|| {
                self.push(Group { parent, tier, confined, run, ..Group::default() })
            });
        }
        let Spot { node, room, score, placed, .. } = spot;
        self.push(Group {
            parent,
            node: Some(node),
            confined: true,
            run: 1,
            room,
            room_in_runs: room,
            score,
            placed,
            ..Group::default()
        });
    }

    fn push(&mut self, group: Group) -> usize {
        let id = self.groups.len();
        self.groups[group.parent].children.push(id);
        self.groups.push(group);
        id
    }

    /// The groups that might take `count` more beside the members so far: narrowest, then tightest.
    pub fn scopes(&self, count: usize) -> Vec<usize> {
        let might = |&id: &usize| self.groups[id].confined && self.groups[id].room >= count;
        // After a change of topology, no allowed group may have all the members so far.
        let confined = self.groups.iter().filter(|group| group.confined);
        let most = confined.map(|group| group.placed.len()).max().unwrap_or(0);
        let mut scopes: Vec<usize> = (0..self.groups.len())
            .filter(might)
            .filter(|&id| self.groups[id].placed.len() == most)
            .collect();
        scopes.sort_by_key(|&id| (self.groups[id].tier, self.tightness(id)));
        scopes
    }

    /// Less is tighter; the better node settles ties.
    fn tightness(&self, id: usize) -> impl Ord + use<> {
        let group = &self.groups[id];
        // Scores are never negative, so their bits are in their order.
        (Reverse(group.idleness), group.room, Reverse(group.score.to_bits()), id)
    }

    pub fn nodes(&self, scope: usize) -> Vec<usize> {
        let group = &self.groups[scope];
        group
            .node
            .into_iter()
            .chain(group.children.iter().flat_map(|&child| self.nodes(child)))
            .collect()
    }

    /// Each rank with its node. The tree is left as it was.
    pub fn lay_out(&mut self, scope: usize, demand: Demand) -> Option<Vec<(u32, usize)>> {
        let layout = self.fill(scope, demand).map(|()| {
            self.layout
                .iter()
                .filter_map(|&(rank, leaf)| Some((rank, self.groups[leaf].node?)))
                .collect()
        });
        self.undo_to(0);
        layout
    }

    fn fill(&mut self, id: usize, demand: Demand) -> Option<()> {
        let group = &self.groups[id];
        if group.room < demand.ranks.len() {
            return None;
        }
        if group.node.is_some() {
            demand.ranks.iter().for_each(|&rank| self.assign(rank, id));
            return Some(());
        }
        let children = group.children.clone();
        let unit = children.iter().map(|&child| self.groups[child].unit).max()?;
        let run_of = |rank: u32| rank as usize / unit;
        let (mut whole, mut partial) = (Vec::new(), Vec::new());
        for ranks in demand.ranks.chunk_by(|&a, &b| run_of(a) == run_of(b)) {
            let has_begun = |&&child: &&usize| {
                self.groups[child].placed.iter().any(|&other| run_of(other) == run_of(ranks[0]))
            };
            if ranks.len() == unit {
                whole.push(ranks);
            } else if let Some(&child) = children.iter().find(has_begun) {
                self.fill(child, Demand { ranks, ..demand })?;
            } else {
                partial.push(ranks);
            }
        }
        for (child, mut ranks) in self.share_out(id, whole, unit)? {
            ranks.sort_unstable();
            self.fill(child, Demand { ranks: &ranks, ..demand })?;
        }
        partial.into_iter().try_for_each(|ranks| {
            self.fill_one_of(children.clone(), Demand { ranks, ..demand }, unit)
        })
    }

    /// Whole runs go beside their neighbours, and the rest into as few children as possible:
    /// the roomiest first, and last the tightest that takes what is left.
    fn share_out(
        &self,
        id: usize,
        mut runs: Vec<&[u32]>,
        unit: usize,
    ) -> Option<BTreeMap<usize, Vec<u32>>> {
        let group = &self.groups[id];
        let mut free: Vec<(usize, usize)> = group
            .children
            .iter()
            .map(|&child| (child, self.groups[child].capacity() / unit))
            .collect();
        let mut shares = BTreeMap::<usize, Vec<u32>>::new();
        if !group.placed.is_empty() {
            let mut hosts: Vec<_> = free
                .iter_mut()
                .filter(|(child, _)| !self.groups[*child].placed.is_empty())
                .collect();
            runs.sort_by_key(|run| group.distance(run[0]));
            runs.retain(|run| {
                let open = hosts.iter_mut().filter(|(_, left)| *left > 0);
                let Some((child, left)) =
                    open.min_by_key(|(child, _)| self.groups[*child].distance(run[0]))
                else {
                    return true;
                };
                *left -= 1;
                shares.entry(*child).or_default().extend(*run);
                false
            });
            runs.sort_unstable();
        }
        free.sort_by_key(|&(child, left)| (Reverse(left), self.tightness(child)));
        let (mut runs, mut free) = (runs.as_slice(), free.as_slice());
        while !runs.is_empty() {
            let enough = free.iter().take_while(|(_, left)| *left >= runs.len());
            let &(child, left) =
                enough.min_by_key(|(child, _)| self.tightness(*child)).or(free.first())?;
            let taken;
            (taken, runs) = runs.split_at(left.min(runs.len()));
            shares.entry(child).or_default().extend(taken.concat());
            free = &free[1..];
        }
        Some(shares)
    }

    fn fill_one_of(&mut self, mut children: Vec<usize>, demand: Demand, unit: usize) -> Option<()> {
        children.sort_by_key(|&child| {
            let group = &self.groups[child];
            (
                demand.more_to_come && group.capacity() < unit,
                group.distance(demand.ranks[0]).unwrap_or(u32::MAX),
                self.tightness(child),
            )
        });
        let before = self.layout.len();
        children.into_iter().find_map(|child| {
            self.undo_to(before);
            self.fill(child, demand)
        })
    }

    fn assign(&mut self, rank: u32, leaf: usize) {
        self.layout.push((rank, leaf));
        self.update(leaf, -1, |placed| {
            placed.insert(placed.partition_point(|&other| other < rank), rank)
        });
    }

    fn undo_to(&mut self, length: usize) {
        for (rank, leaf) in self.layout.split_off(length).into_iter().rev() {
            self.update(leaf, 1, |placed| placed.retain(|&other| other != rank));
        }
    }

    /// Changes a leaf's room, and its ancestors with it.
    fn update(&mut self, leaf: usize, room: isize, edit: impl Fn(&mut Vec<u32>)) {
        let (mut id, mut in_runs) = (leaf, room);
        loop {
            let group = &mut self.groups[id];
            let before = group.capacity();
            group.room = group.room.saturating_add_signed(room);
            group.room_in_runs = group.room_in_runs.saturating_add_signed(in_runs);
            edit(&mut group.placed);
            if id == ROOT {
                return;
            }
            (id, in_runs) = (group.parent, group.capacity() as isize - before as isize);
        }
    }
}
