//! The link graph seen at each of its speeds.

use std::collections::BTreeSet;

use petgraph::graph::{NodeIndex, UnGraph};
use petgraph::visit::{Dfs, EdgeFiltered, IntoNeighbors, Walker};

use crate::model::{CardSet, Link, LinkMatrix};

/// What remains of the graph when every link slower than `link` is cut.
#[derive(Debug)]
pub struct Tier {
    pub link: Link,
    /// By card.
    pub neighbours: Vec<CardSet>,
    /// The connected components.
    pub islands: Vec<CardSet>,
}

/// Fastest first. In the last tier every two cards are neighbours.
pub fn of(matrix: &LinkMatrix) -> Vec<Tier> {
    let edges = matrix.pairs().map(|(a, b, link)| (NodeIndex::new(a), NodeIndex::new(b), link));
    let mut graph = UnGraph::<(), Link>::default();
    for _ in 0..matrix.cards() {
        graph.add_node(());
    }
    for (a, b, link) in edges {
        graph.add_edge(a, b, link);
    }
    let speeds: BTreeSet<Link> = graph.edge_weights().copied().collect();
    speeds.into_iter().rev().map(|link| tier(&graph, link)).collect()
}

fn tier(graph: &UnGraph<(), Link>, link: Link) -> Tier {
    let fast = EdgeFiltered::from_fn(graph, |edge| *edge.weight() >= link);
    let neighbours = (graph.node_indices())
        .map(|card| (&fast).neighbors(card).map(NodeIndex::index).collect())
        .collect();
    let mut islands = Vec::new();
    let mut unvisited = CardSet::first_n(graph.node_count());
    while let Some(card) = unvisited.first() {
        let reached = Dfs::new(&fast, NodeIndex::new(card)).iter(&fast);
        let island = reached.map(NodeIndex::index).collect();
        unvisited = unvisited - island;
        islands.push(island);
    }
    Tier { link, neighbours, islands }
}
