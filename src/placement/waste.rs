//! How much of a node's free capacity is likely never to be used, in thousandths of a card.
//! The best place for a pod is where it raises that least.

use serde::Serialize;

use super::NodeInfoRef;
use crate::model::{CardSet, HostShare, Load, WHOLE, WasteSummary};
use crate::topology::Links;

// Tuned on other seeds of the Alibaba traces than those reported, and on made-up mixes. Each pair is
// for a cluster that only fills, and for one where as many pods leave as arrive.
const STRANDING_WEIGHT: [f32; 2] = [2.0, 0.1];
const SCATTER_WEIGHT: [f32; 2] = [0.15, 0.03];
const REMAINDER_WEIGHT: f32 = 3.0;
/// Among equally good remainders, a card should be nearly full or nearly idle.
const HALF_FULL_WEIGHT: f32 = 0.03;
const LARGE_POD_WEIGHT: f32 = 0.5;
const ISLAND_WEIGHT: f32 = 2.0;
const SCARCITY_WEIGHT: f32 = 0.3;
const MAX_CONTENTION: f32 = 1.5;
/// With CPU or memory for exactly the free cards, e to the minus this of them count as stranded.
const STRANDING_STEEPNESS: f32 = 2.5;

/// What the recent mix of requests means for one class of card.
#[derive(Debug)]
pub struct WasteModel {
    /// By the thousandths that a card has free; weighted already.
    pub(super) remainders: Box<[f32; WHOLE + 1]>,
    pub(super) cpu_per_thousandth: f32,
    pub(super) memory_per_thousandth: f32,
    /// Smallest first.
    pub(super) large_pods: Vec<LargePod>,
    /// Demand that only some classes can serve, over their share of the cards.
    pub(super) contention: f32,
    pub(super) stranding_weight: f32,
    pub(super) scatter_weight: f32,
}

#[derive(Debug)]
pub struct LargePod {
    pub cards: usize,
    /// Such pods for each millicore and byte.
    per_cpu: f32,
    per_memory: f32,
    pub weight: f32,
}

impl LargePod {
    pub fn new(cards: usize, host: HostShare, weight: f32) -> Self {
        // A hair more, so that rounding does not lose a pod that fits exactly.
        let per = |amount: u64| 1.000_01 / amount.max(1) as f32;
        Self { cards, per_cpu: per(host.cpu_milli), per_memory: per(host.memory_bytes), weight }
    }
}

impl WasteModel {
    /// `worth` is by the thousandths that a card has free. The more often pods end (`turnover`), the
    /// sooner leftover parts of cards come free by themselves, so keeping whole nodes matters more.
    pub fn new(worth: &[f32], turnover: f32) -> Self {
        let remainder = |free: usize| {
            let lost = worth.get(free).map_or(0.0, |worth| free as f32 - worth);
            REMAINDER_WEIGHT * lost
                + HALF_FULL_WEIGHT * (free * (WHOLE - free)) as f32 / WHOLE as f32
        };
        let blend =
            |[filling, steady]: [f32; 2]| filling.powf(1.0 - turnover) * steady.powf(turnover);
        Self {
            remainders: Box::new(std::array::from_fn(remainder)),
            cpu_per_thousandth: 0.0,
            memory_per_thousandth: 0.0,
            large_pods: Vec::new(),
            contention: 0.0,
            stranding_weight: blend(STRANDING_WEIGHT),
            scatter_weight: blend(SCATTER_WEIGHT),
        }
    }

    /// What taking a card from `before` to `after` adds to its remainder.
    #[inline]
    pub(super) fn spoils(&self, before: &Load, after: &Load) -> f32 {
        self.remainders[after.free()] - self.remainders[before.free()]
    }
}

/// Each part is weighted already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waste {
    /// What the free parts of cards are worth less than their size.
    pub remainders: f32,
    /// Cards for which the node has too little CPU or memory left.
    pub stranded: f32,
    /// Capacity that pods of several cards could not use within one island of links.
    pub large_pods: f32,
    /// Negative: a free card of a model that some pods insist on is worth keeping.
    pub scarce_models: f32,
    /// Free capacity is worth more on few nodes than on many.
    pub scatter: f32,
}

/// A node as it is, or as it would be.
#[derive(Clone, Copy)]
pub(super) struct FreeCapacity {
    free: f32,
    remainders: f32,
    idle: CardSet,
    host_left: HostShare,
}

impl FreeCapacity {
    /// Only `usable` cards count.
    pub fn of(node: NodeInfoRef, usable: CardSet) -> Self {
        let mut capacity = Self {
            free: 0.0,
            remainders: 0.0,
            idle: node.usage.idle & usable,
            host_left: node.allocatable.minus(node.usage.host),
        };
        for free in usable.iter().map(|card| node.usage.cards[card].free()) {
            capacity.free += free as f32;
            capacity.remainders += node.waste_model.remainders[free];
        }
        capacity
    }

    /// The node as it is, and its total waste.
    #[inline]
    pub fn now(node: NodeInfoRef, usable: CardSet) -> (Self, f32) {
        match node
            .usage
            .waste_summary
            .filter(|_| node.inventory.is_some_and(|inventory| inventory.in_service() == usable))
        {
            Some(WasteSummary { free, remainders, waste }) => {
                let host_left = node.allocatable.minus(node.usage.host);
                (Self { free, remainders, idle: node.usage.idle & usable, host_left }, waste)
            }
            None => {
                let capacity = Self::of(node, usable);
                (capacity, capacity.waste(node.waste_model, node.links).total())
            }
        }
    }

    #[inline]
    pub fn take(&mut self, waste_model: &WasteModel, card: usize, before: &Load, after: &Load) {
        let (before, after) = (before.free(), after.free());
        self.free += after as f32 - before as f32;
        self.remainders += waste_model.remainders[after] - waste_model.remainders[before];
        self.idle = self.idle.without(card);
    }

    pub fn with_host(self, more: HostShare) -> Self {
        Self { host_left: self.host_left.minus(more), ..self }
    }

    #[inline]
    pub fn waste(&self, waste_model: &WasteModel, links: &Links) -> Waste {
        let float = |amount: u64| amount.min(i64::MAX as u64) as i64 as f32;
        let (cpu, memory) = (float(self.host_left.cpu_milli), float(self.host_left.memory_bytes));
        let short = |left: f32, each: f32| {
            if each * self.free > 0.0 {
                decay(STRANDING_STEEPNESS * left / (each * self.free))
            } else {
                0.0
            }
        };
        let shortage = short(cpu, waste_model.cpu_per_thousandth)
            + short(memory, waste_model.memory_per_thousandth);
        Waste {
            remainders: self.remainders,
            stranded: waste_model.stranding_weight * self.free * shortage,
            large_pods: LARGE_POD_WEIGHT
                * self.lost_to(&waste_model.large_pods, links, cpu, memory),
            scarce_models: -SCARCITY_WEIGHT
                * self.free
                * waste_model.contention.min(MAX_CONTENTION),
            scatter: waste_model.scatter_weight * (WHOLE as f32 * self.free).sqrt(),
        }
    }

    #[inline]
    fn lost_to(&self, large_pods: &[LargePod], links: &Links, cpu: f32, memory: f32) -> f32 {
        let idle = self.idle.len() as u32;
        let mut lost = 0.0;
        for pods in large_pods.chunk_by(|a, b| a.cards == b.cards) {
            let cards = pods[0].cards as u32;
            let islands = links.islands(cards as usize);
            let sets = match islands {
                _ if idle < cards => 0,
                Some(islands) => {
                    islands.iter().map(|&island| (island & self.idle).len() as u32 / cards).sum()
                }
                None => idle / cards,
            };
            let importance = if islands.is_some() { ISLAND_WEIGHT } else { 1.0 };
            for pod in pods {
                let copies = if sets == 0 {
                    0
                } else {
                    sets.min((cpu * pod.per_cpu).min(memory * pod.per_memory) as u32)
                };
                lost +=
                    importance * pod.weight * (self.free - (copies * cards) as f32 * WHOLE as f32);
            }
        }
        lost
    }
}

impl Waste {
    #[inline]
    pub fn total(self) -> f32 {
        self.remainders + self.stranded + self.large_pods + self.scarce_models + self.scatter
    }
}

/// What a node's usage keeps, so that only the capacity after a placement need be worked out.
pub fn waste_summary(node: NodeInfoRef) -> Option<WasteSummary> {
    let capacity = FreeCapacity::of(node, node.inventory?.in_service());
    Some(WasteSummary {
        free: capacity.free,
        remainders: capacity.remainders,
        waste: capacity.waste(node.waste_model, node.links).total(),
    })
}

/// What a pod with no cards adds, through the CPU and memory that it takes.
pub fn added_by(node: NodeInfoRef, request: HostShare) -> f32 {
    let Some(inventory) = node.inventory else { return 0.0 };
    let (capacity, before) = FreeCapacity::now(node, inventory.in_service());
    capacity.with_host(request).waste(node.waste_model, node.links).total() - before
}

/// Close to e to the minus `x`, at a fraction of the cost.
fn decay(x: f32) -> f32 {
    (0..4).fold(1.0 / (1.0 + x / 16.0), |root, _| root * root)
}
