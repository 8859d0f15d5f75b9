use std::collections::BTreeSet;

use super::member::Run;
use super::tree::{Demand, Spot, Tree};
use crate::model::{Address, Domain};

/// A small fabric and a gang, with nodes named by their position.
#[derive(Debug)]
struct Case {
    addresses: Vec<Address>,
    rooms: Vec<usize>,
    /// By rank: the node of a member that is placed already.
    placed: Vec<Option<usize>>,
    required: Option<&'static str>,
    run: usize,
}

impl Case {
    fn random(dice: &mut fastrand::Rng) -> Self {
        let nodes = dice.usize(2..=6);
        let mut domain = |level, tier| Domain::new(level, &dice.u8(..2).to_string(), tier);
        let addresses = (0..nodes).map(|_| vec![domain("spine", 2), domain("rack", 1)]).collect();
        let mut placed = vec![None; dice.usize(2..=5)];
        if dice.bool() {
            let rank = dice.usize(..placed.len());
            placed[rank] = Some(dice.usize(..nodes));
        }
        let rooms = (0..nodes).map(|_| dice.usize(..=3)).collect();
        Self {
            addresses,
            rooms,
            placed,
            required: dice.choice([None, Some("spine"), Some("rack")]).unwrap(),
            run: dice.usize(1..=3),
        }
    }

    /// The node of each rank.
    fn plan(&self) -> Option<Vec<usize>> {
        let ranks_at = |node| {
            (0..self.placed.len() as u32).filter(move |&rank| self.placed[rank as usize] == node)
        };
        let spot = |node: usize| Spot {
            node,
            address: &self.addresses[node],
            room: self.rooms[node],
            score: 0.0,
            placed: ranks_at(Some(node)).collect(),
        };
        let runs = [Run { pods: self.run as u32, level: None, soft: false }];
        let mut tree = Tree::new(
            (0..self.rooms.len()).map(spot),
            self.required.as_slice(),
            &runs[..usize::from(self.run > 1)],
        );
        let ranks: Vec<u32> = ranks_at(None).collect();
        let layout = tree
            .scopes(ranks.len())
            .into_iter()
            .find_map(|scope| tree.lay_out(scope, Demand { ranks: &ranks, more_to_come: false }))?;
        let mut nodes = self.placed.clone();
        layout
            .into_iter()
            .for_each(|(rank, node)| assert!(nodes[rank as usize].replace(node).is_none()));
        Some(nodes.into_iter().map(Option::unwrap).collect())
    }

    /// The path to a node's group: of a spine for depth 1, a rack for 2, and itself for 3.
    fn group(&self, node: usize, depth: usize) -> (&[Domain], Option<usize>) {
        (&self.addresses[node][..depth.min(2)], (depth == 3).then_some(node))
    }

    fn groups(&self, nodes: &[usize], depth: usize) -> usize {
        nodes.iter().map(|&node| self.group(node, depth)).collect::<BTreeSet<_>>().len()
    }

    fn is_valid(&self, nodes: &[usize]) -> bool {
        let added = |node| {
            nodes.iter().zip(&self.placed).filter(|(at, old)| **at == node && old.is_none()).count()
        };
        let depth = self.required.map_or(0, |level| if level == "spine" { 1 } else { 2 });
        nodes.iter().zip(&self.placed).all(|(node, old)| old.is_none_or(|old| old == *node))
            && (0..self.rooms.len()).all(|node| added(node) <= self.rooms[node])
            && self.groups(nodes, depth) == 1
            && (self.run == 1 || nodes.chunks(self.run).all(|run| self.groups(run, 2) == 1))
    }

    /// Less is better: the width of the gang's group, and the room that it had.
    fn cost(&self, nodes: &[usize]) -> (usize, usize) {
        let depth = (0..=3).rfind(|&depth| self.groups(nodes, depth) == 1).unwrap();
        let inside = (0..self.rooms.len())
            .filter(|&node| self.group(node, depth) == self.group(nodes[0], depth));
        (3 - depth, inside.map(|node| self.rooms[node]).sum())
    }

    fn all_layouts(&self) -> impl Iterator<Item = Vec<usize>> {
        let (nodes, ranks) = (self.rooms.len(), self.placed.len() as u32);
        let layout =
            move |code: usize| (0..ranks).map(|rank| code / nodes.pow(rank) % nodes).collect();
        (0..nodes.pow(ranks)).map(layout).filter(|nodes: &Vec<usize>| self.is_valid(nodes))
    }
}

#[test]
fn the_planner_agrees_with_brute_force() {
    let mut dice = fastrand::Rng::with_seed(1);
    let mut planned = 0;
    for case in std::iter::repeat_with(|| Case::random(&mut dice)).take(1500) {
        let plan = case.plan();
        assert_eq!(
            plan.as_ref().map(|nodes| case.cost(nodes)),
            case.all_layouts().map(|nodes| case.cost(&nodes)).min(),
            "{case:?}"
        );
        let Some(nodes) = plan else { continue };
        planned += 1;
        assert!(case.is_valid(&nodes), "{case:?}");
        if case.run == 1 && case.placed.iter().all(Option::is_none) {
            let depth = 3 - case.cost(&nodes).0;
            let rivals = case.all_layouts().filter(|other| {
                other.iter().all(|&node| case.group(node, depth) == case.group(nodes[0], depth))
            });
            let below = (depth + 1).min(3);
            assert_eq!(
                Some(case.groups(&nodes, below)),
                rivals.map(|other| case.groups(&other, below)).min(),
                "{case:?}"
            );
            for depth in 1..=3 {
                let stretches =
                    nodes.chunk_by(|&a, &b| case.group(a, depth) == case.group(b, depth)).count();
                assert_eq!(
                    stretches,
                    case.groups(&nodes, depth),
                    "neighbouring ranks were parted in {case:?}"
                );
            }
        }
    }
    assert!((500..1400).contains(&planned), "{planned}");
}

#[test]
fn a_dragonfly_takes_the_fewest_groups_whatever_their_parents() {
    let plan = |dragonfly| {
        let address = |(spine, pod)| {
            vec![Domain::new("spine", spine, 2), Domain { dragonfly, ..Domain::new("pod", pod, 1) }]
        };
        let addresses = [("a", "1"), ("a", "2"), ("a", "3"), ("b", "1")].map(address).into();
        Case { addresses, rooms: vec![2, 1, 1, 2], placed: vec![None; 4], required: None, run: 1 }
            .plan()
            .unwrap()
    };
    assert_eq!(plan(false), [0, 0, 1, 2]);
    assert_eq!(plan(true), [0, 0, 3, 3]);
}
