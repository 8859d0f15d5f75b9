//! The simulated cluster's own books, kept apart from those of any policy.

use super::trace::{Machine, Shape};
use crate::model::{CardSet, WHOLE};

/// With islands, an eight-card node is two of four.
const ISLAND: usize = 4;

pub struct Fleet {
    pub nodes: Vec<Node>,
    pub has_islands: bool,
}

#[derive(Clone)]
pub struct Node {
    pub machine: Machine,
    /// What is left.
    pub cpu: u32,
    pub memory: u32,
    pub cards: Vec<u32>,
    /// By card.
    pub pods: Vec<u32>,
    /// Counts changes.
    pub version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spot {
    pub node: usize,
    pub cards: CardSet,
}

impl Fleet {
    /// In thousandths of a card.
    pub fn capacity(&self) -> u64 {
        self.nodes.iter().map(|node| (node.machine.cards * WHOLE) as u64).sum()
    }

    pub fn island(&self, node: usize, card: usize) -> usize {
        if self.has_islands && self.nodes[node].cards.len() == 2 * ISLAND {
            card / ISLAND
        } else {
            0
        }
    }
}

impl Node {
    pub fn empty(machine: Machine) -> Self {
        let Machine { cpu, memory, cards, .. } = machine;
        Self {
            machine,
            cpu,
            memory,
            cards: vec![WHOLE as u32; cards],
            pods: vec![0; cards],
            version: 1,
        }
    }

    /// What the scheduler checks before it asks an extender.
    pub fn has_host_room(&self, shape: &Shape) -> bool {
        shape.cpu <= self.cpu && shape.memory <= self.memory
    }

    pub fn with_room(&self, shape: &Shape) -> CardSet {
        CardSet::matching(&self.cards, |&free| free >= shape.share)
    }

    pub fn fits(&self, shape: &Shape) -> bool {
        self.has_host_room(shape)
            && self.with_room(shape).len() >= shape.cards
            && shape.allows(&self.machine.model)
    }

    pub fn free(&self) -> u32 {
        self.cards.iter().sum()
    }

    /// Returns whether the pod fits on these cards.
    #[must_use]
    pub fn take(&mut self, shape: &Shape, cards: CardSet) -> bool {
        let fits = self.fits(shape)
            && cards.len() == shape.cards
            && (cards - self.with_room(shape)).is_empty();
        if fits {
            self.change(shape, cards, u32::wrapping_sub, u32::wrapping_add);
        }
        fits
    }

    pub fn give_back(&mut self, shape: &Shape, cards: CardSet) {
        self.change(shape, cards, u32::wrapping_add, u32::wrapping_sub);
    }

    fn change(
        &mut self,
        shape: &Shape,
        cards: CardSet,
        room: fn(u32, u32) -> u32,
        pods: fn(u32, u32) -> u32,
    ) {
        (self.cpu, self.memory) = (room(self.cpu, shape.cpu), room(self.memory, shape.memory));
        for card in cards.iter() {
            (self.cards[card], self.pods[card]) =
                (room(self.cards[card], shape.share), pods(self.pods[card], 1));
        }
        self.version += 1;
    }

    /// A stock kube-scheduler's score: least allocated, plus balanced.
    pub fn stock_score(&self, shape: &Shape) -> u32 {
        let left =
            |free: u32, wanted: u32, of: u32| f64::from(free - wanted) / f64::from(of.max(1));
        let (cpu, memory) = (
            left(self.cpu, shape.cpu, self.machine.cpu),
            left(self.memory, shape.memory, self.machine.memory),
        );
        (50.0 * (cpu + memory)) as u32 + (100.0 - 50.0 * (cpu - memory).abs()) as u32
    }
}
