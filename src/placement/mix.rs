//! The requests that the cluster has been getting, and what they mean for each class of card.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::prices;
use super::waste::{LargePod, WasteModel};
use crate::model::{
    Card, CardRequest, CardType, ContainerRequest, HostShare, Inventory, Lifetime, Request,
    Selector, Share, WHOLE,
};

/// Old pods count half after this many new ones.
const HALF_LIFE: f32 = 16_000.0;
/// Waste models are drawn up at doubling numbers of pods, and then this often: while the cluster fills,
/// and in a steady state.
const LONGEST_INTERVAL: [u64; 2] = [2000, 4000];
const FEW_DEPARTURES: u64 = 64;
const MAX_SHAPES: usize = 4096;
const MAX_LARGE_PODS: usize = 12;
/// Until it is known better, pods of these numbers of whole cards are expected, one card's worth each.
const USUAL_SIZES: [usize; 4] = [1, 2, 4, 8];
/// How many times more a large pod counts on the few nodes that could hold it.
const MAX_RARITY: f32 = 3.0;

/// By class: how many nodes have so many cards and so much CPU and memory.
pub type Supply = HashMap<Class, HashMap<(usize, HostShare), usize>>;

#[derive(Clone, Default)]
pub struct Mix {
    positions: imbl::HashMap<Arc<Shape>, usize>,
    /// In order of first arrival, so that sums do not depend on hashing.
    shapes: Arc<Vec<(Arc<Shape>, f32)>>,
    arrivals: u64,
    /// Arrivals at the last review, and departures since.
    reviewed: u64,
    departures: u64,
    /// MoveHistory for each arrival, lately: 0 while the cluster only fills, 1 in a steady state.
    turnover: f32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Shape {
    alternatives: Vec<Alternative>,
    host: HostShare,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Alternative {
    kind: CardType,
    containers: Vec<ContainerRequest>,
    models: Vec<Selector>,
}

/// Nodes whose cards are alike. A node is classed by its first card.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Class {
    kind: CardType,
    model: Arc<str>,
    capacity: Share,
}

impl Class {
    pub fn of(inventory: &Inventory) -> Option<Self> {
        let card = inventory.cards().first()?;
        Some(Self {
            kind: inventory.kind().clone(),
            model: card.model.clone(),
            capacity: card.capacity,
        })
    }
}

impl Shape {
    fn alternative(&self, class: &Class) -> Option<&Alternative> {
        self.alternatives.iter().find(|alternative| alternative.kind == class.kind)
    }

    fn accepts(&self, class: &Class) -> bool {
        let card = Card { model: class.model.clone(), ..Card::default() };
        self.alternative(class).is_some_and(|alternative| {
            alternative.models.iter().all(|selector| selector.admits(&card))
        })
    }

    /// For each container, its number of cards and the thousandths that it takes of each.
    /// `None` if cards of this class are of another kind, or too small.
    fn parts(&self, class: &Class) -> Option<Vec<(usize, usize)>> {
        let part = |container: &ContainerRequest| {
            let share = container.share_of(class.capacity);
            // Rounded down, so that six sixths still fit a card.
            let of = |used: u32, of: u32| (u64::from(used) * WHOLE as u64).checked_div(of.into());
            let largest =
                of(share.memory, class.capacity.memory).max(of(share.cores, class.capacity.cores));
            let taken = largest.map_or(WHOLE, |taken| (taken as usize).clamp(1, WHOLE));
            share.within(class.capacity).then_some((container.count, taken))
        };
        self.alternative(class)?.containers.iter().map(part).collect()
    }
}

fn cards(parts: &[(usize, usize)]) -> f32 {
    parts.iter().map(|(count, share)| (count * share) as f32).sum::<f32>() / WHOLE as f32
}

impl Mix {
    pub fn arrive(&mut self, request: &Request) {
        let alternative = |alternative: &CardRequest| {
            let lasting = alternative
                .containers
                .iter()
                .filter(|container| container.lifetime == Lifetime::Lasting);
            let models = alternative
                .selectors
                .iter()
                .filter(|selector| matches!(selector, Selector::Model { .. }));
            Alternative {
                kind: alternative.kind.clone(),
                containers: lasting.copied().collect(),
                models: models.cloned().collect(),
            }
        };
        let shape = Arc::new(Shape {
            alternatives: request.cards.iter().map(alternative).collect(),
            host: request.host,
        });
        let shapes = Arc::make_mut(&mut self.shapes);
        self.arrivals += 1;
        if let Some(&position) = self.positions.get(&shape) {
            shapes[position].1 += 1.0;
        } else if shapes.len() < MAX_SHAPES {
            self.positions.insert(shape.clone(), shapes.len());
            shapes.push((shape, 1.0));
        }
    }

    pub fn depart(&mut self) {
        self.departures += 1;
    }

    /// Whether enough has been learnt since the last time to draw up new waste models.
    pub fn review(&mut self) -> bool {
        let news = self.arrivals - self.reviewed;
        let is_steady = self.turnover > 0.5;
        // A restart sees only arrivals at first, and should not act as if the cluster were filling for long.
        let has_settled =
            !is_steady && self.departures >= FEW_DEPARTURES && 2 * self.departures > news;
        if !has_settled && news < self.reviewed.clamp(1, LONGEST_INTERVAL[usize::from(is_steady)]) {
            return false;
        }
        self.turnover = (self.departures as f32 / news as f32).min(1.0);
        (self.reviewed, self.departures) = (self.arrivals, 0);
        let fade = 0.5f32.powf(news as f32 / HALF_LIFE);
        let shapes = Arc::make_mut(&mut self.shapes);
        shapes.iter_mut().for_each(|(_, pods)| *pods *= fade);
        if shapes.len() > MAX_SHAPES / 2 {
            shapes.sort_by(|a, b| b.1.total_cmp(&a.1));
            shapes.truncate(MAX_SHAPES / 2);
            self.positions = shapes.iter().map(|(shape, _)| shape.clone()).zip(0..).collect();
        }
        true
    }

    pub fn waste_models(&self, supply: &Supply) -> HashMap<Class, Arc<WasteModel>> {
        let reaches: Vec<Reach> =
            self.shapes.iter().map(|(shape, _)| Reach::of(shape, supply)).collect();
        let mut worths = HashMap::default();
        let waste_model = |class: &Class| {
            let worth = worths
                .entry((class.kind.clone(), class.capacity))
                .or_insert_with(|| self.worth(class));
            (class.clone(), Arc::new(self.waste_model(class, worth, &reaches)))
        };
        supply.keys().map(waste_model).collect()
    }

    /// For a class that the last review did not know.
    pub fn first_waste_model(&self, class: &Class) -> WasteModel {
        self.waste_model(class, &self.worth(class), &[])
    }

    /// Slices count whichever model they insist on, so that models of one size share this work.
    fn worth(&self, class: &Class) -> Vec<f32> {
        let mut slices = BTreeMap::new();
        for (shape, pods) in self.shapes.iter() {
            for (count, share) in
                shape.parts(class).into_iter().flatten().filter(|&(_, share)| share < WHOLE)
            {
                *slices.entry(share).or_default() += f64::from(*pods) * count as f64;
            }
        }
        prices::worth(&slices)
    }

    fn waste_model(&self, class: &Class, worth: &[f32], reaches: &[Reach]) -> WasteModel {
        let mut large: Vec<_> = USUAL_SIZES[1..]
            .iter()
            .map(|&size| LargePod::new(size, HostShare::default(), 1.0))
            .collect();
        let (mut demand, mut cpu, mut memory, mut contention) =
            (USUAL_SIZES.len() as f32, 0.0, 0.0, 0.0);
        for (position, (shape, pods)) in self.shapes.iter().enumerate() {
            let Some(parts) = shape.parts(class) else { continue };
            let wanted = pods * cards(&parts);
            demand += wanted;
            cpu += pods * shape.host.cpu_milli as f32;
            memory += pods * shape.host.memory_bytes as f32;
            if shape.accepts(class) {
                let reach = reaches.get(position).copied().unwrap_or_default();
                contention += if reach.accepted < reach.all {
                    wanted * reach.rarity(reach.accepted)
                } else {
                    0.0
                };
                let weight = pods * reach.rarity(reach.roomy).clamp(1.0, MAX_RARITY);
                let several = parts.iter().filter(|&&(count, share)| count > 1 && share == WHOLE);
                large
                    .extend(several.map(|&(count, _)| {
                        LargePod::new(count, shape.host, weight * count as f32)
                    }));
            }
        }
        let thousandths = demand * WHOLE as f32;
        WasteModel {
            cpu_per_thousandth: cpu / thousandths,
            memory_per_thousandth: memory / thousandths,
            large_pods: commonest(large, demand),
            contention: contention / demand,
            ..WasteModel::new(worth, self.turnover)
        }
    }
}

/// Numbers of cards, for one shape.
#[derive(Clone, Copy, Default)]
struct Reach {
    /// Of the kinds that it asks for.
    all: usize,
    /// Large enough, and of a model that it accepts.
    accepted: usize,
    /// Those, on nodes that could hold the pod if they were empty.
    roomy: usize,
}

impl Reach {
    fn of(shape: &Shape, supply: &Supply) -> Self {
        let mut reach = Self::default();
        for (class, nodes) in supply.iter().filter(|(class, _)| shape.alternative(class).is_some())
        {
            let parts = shape.parts(class).filter(|_| shape.accepts(class));
            for (&(cards, host), count) in nodes {
                reach.all += cards * count;
                if let Some(parts) = &parts {
                    reach.accepted += cards * count;
                    let is_roomy =
                        shape.host.within(host) && parts.iter().all(|&(wanted, _)| wanted <= cards);
                    reach.roomy += if is_roomy { cards * count } else { 0 };
                }
            }
        }
        reach
    }

    fn rarity(&self, cards: usize) -> f32 {
        self.all as f32 / cards.max(1) as f32
    }
}

/// They stand for the rest, and their weights become shares of all `demand`.
fn commonest(mut pods: Vec<LargePod>, demand: f32) -> Vec<LargePod> {
    let total = |pods: &[LargePod]| pods.iter().map(|pod| pod.weight).sum::<f32>();
    let share = total(&pods) / demand;
    pods.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    pods.truncate(MAX_LARGE_PODS);
    let scale = share / total(&pods);
    pods.iter_mut().for_each(|pod| pod.weight *= scale);
    pods.sort_by_key(|pod| pod.cards);
    pods
}
