//! The two experiments: filling an empty cluster, and a steady state in which pods come and go.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::Serialize;

use super::Contender;
use super::fleet::{Fleet, Node, Spot};
use super::trace::{Shape, Trace};

const MAX_ARRIVALS: usize = 2_000_000;
/// Filling goes on until demand is this share of capacity.
const FINAL_DEMAND: f64 = 1.3;
/// Under churn: the offered load, the mean lifetimes that are run, and those left unmeasured.
const LOAD: f64 = 0.95;
const LIFETIMES: f64 = 7.0;
const WARM_UP: f64 = 4.0;

/// One seeded order of nodes and pods, the same for every policy.
pub struct Replay<'a> {
    pub trace: &'a Trace,
    nodes: Vec<Node>,
    /// Each pod's place in the trace, and the arrival before which it leaves.
    arrivals: Vec<(usize, Option<usize>)>,
    /// Set under churn: the first arrival that is measured.
    measured_from: Option<usize>,
}

pub struct Arrival<'a> {
    pub name: &'a str,
    pub shape: &'a Shape,
    /// The node's name and the cards.
    pub place: Option<(&'a str, Vec<usize>)>,
}

pub struct Outcome<'a> {
    pub figures: Figures,
    pub arrivals: Vec<Arrival<'a>>,
    /// After each arrival, in percent of capacity: the demand so far, and what is allocated.
    pub curve: Vec<(f64, f64)>,
}

/// In percent. `None` where nothing of the kind happened.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Figures {
    Filling { allocated_at_100: f64, allocated_at_130: f64, first_rejection: Option<f64> },
    Churn { allocated: f64, in_one_island: Option<f64>, eight_card_accepted: Option<f64> },
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace, seed: u64, churn: bool) -> anyhow::Result<Self> {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut nodes: Vec<Node> = trace.nodes.iter().cloned().map(Node::empty).collect();
        dice.shuffle(&mut nodes);
        let capacity = nodes.iter().map(|node| f64::from(node.free())).sum::<f64>();
        let demand = |pod: usize| trace.shapes[trace.pods[pod].1].demand() as f64;
        let count = trace.pods.len();
        let mut total: f64 = (0..count).map(demand).sum();
        let pods_to_fill = capacity / (total / count as f64);
        let expected = pods_to_fill * if churn { LOAD * LIFETIMES } else { FINAL_DEMAND };
        ensure!(
            expected <= MAX_ARRIVALS as f64,
            "these pods are so small that the run would take more than {MAX_ARRIVALS} of them"
        );

        if churn {
            let lifetime = LOAD * pods_to_fill;
            let draw = |tick| {
                (
                    dice.usize(..count),
                    Some(tick + 1 + (-(1.0 - dice.f64()).ln() * lifetime) as usize),
                )
            };
            let arrivals = (0..expected.ceil() as usize).map(draw).collect();
            return Ok(Self {
                trace,
                nodes,
                arrivals,
                measured_from: Some((WARM_UP * lifetime) as usize),
            });
        }
        let mut order: Vec<usize> = (0..count).collect();
        dice.shuffle(&mut order);
        let limit = FINAL_DEMAND * capacity;
        if total <= limit {
            order.extend(std::iter::repeat_with(|| dice.usize(..count)).take_while(|&pod| {
                total += demand(pod);
                total <= limit
            }));
        } else {
            // The order is random, so these are random pods.
            while let Some(pod) = order.pop_if(|_| total > limit) {
                total -= demand(pod);
            }
        }
        Ok(Self {
            trace,
            nodes,
            arrivals: order.into_iter().map(|pod| (pod, None)).collect(),
            measured_from: None,
        })
    }

    /// The names of the pods that not even an empty node could hold.
    pub fn misfits(&self) -> Vec<&'a str> {
        let fits = |shape| self.nodes.iter().any(|node| node.fits(shape));
        let fitting: Vec<bool> = self.trace.shapes.iter().map(fits).collect();
        self.trace
            .pods
            .iter()
            .filter(|(_, shape)| !fitting[*shape])
            .map(|(name, _)| &**name)
            .collect()
    }

    pub fn arrivals(&self) -> usize {
        self.arrivals.len()
    }

    /// Fails if the policy gives a pod what is not there.
    pub fn run(
        &self,
        contender: &Contender,
        mut progress: impl FnMut(),
    ) -> anyhow::Result<Outcome<'_>> {
        let mut fleet =
            Fleet { nodes: self.nodes.clone(), has_islands: self.measured_from.is_some() };
        let mut placer = contender.placer(&fleet, self.trace);
        let percent = 100.0 / fleet.capacity() as f64;
        let mut departures = BTreeMap::<(usize, usize), (&Shape, Spot)>::new();
        let (mut arrived, mut allocated, mut curve, mut spots) = (0, 0, Vec::new(), Vec::new());
        for (tick, &(pod, leaves)) in self.arrivals.iter().enumerate() {
            for ((_, id), (shape, spot)) in departures.extract_if(..(tick + 1, 0), |_, _| true) {
                fleet.nodes[spot.node].give_back(shape, spot.cards);
                placer.remove(id);
                allocated -= shape.demand();
            }
            let (name, position) = &self.trace.pods[pod];
            let shape = &self.trace.shapes[*position];
            let spot = placer.place(tick, *position, &fleet);
            if let Some(spot) = spot {
                ensure!(
                    fleet.nodes[spot.node].take(shape, spot.cards),
                    "pod {name:?} was given a place that it does not fit"
                );
                allocated += shape.demand();
                departures.extend(leaves.map(|at| ((at, tick), (shape, spot))));
            }
            arrived += shape.demand();
            curve.push((arrived as f64 * percent, allocated as f64 * percent));
            spots.push((name.as_str(), shape, spot));
            progress();
        }
        let figures = match self.measured_from {
            None => self.filling_figures(&curve, &spots),
            Some(first) => churn_figures(&fleet, &curve[first..], &spots[first..]),
        };
        let place =
            |spot: Spot| (self.nodes[spot.node].machine.name.as_str(), spot.cards.iter().collect());
        let arrivals = spots.into_iter().map(|(name, shape, spot)| Arrival {
            name,
            shape,
            place: spot.map(place),
        });
        Ok(Outcome { figures, arrivals: arrivals.collect(), curve })
    }

    fn filling_figures(&self, curve: &[(f64, f64)], spots: &[Placed]) -> Figures {
        let at = |percent: f64| {
            let steps =
                curve.iter().filter(|(arrived, _)| arrived.round() == percent).map(|step| step.1);
            // On a small cluster, one pod may be several percent.
            mean(steps)
                .or(curve.iter().rfind(|(arrived, _)| *arrived <= percent).map(|step| step.1))
                .unwrap_or(0.0)
        };
        let is_missed = |(_, shape, spot): &Placed| {
            spot.is_none() && self.nodes.iter().any(|node| node.fits(shape))
        };
        let first_rejection = spots.iter().position(is_missed).map(|tick| curve[tick].0);
        Figures::Filling {
            allocated_at_100: at(100.0),
            allocated_at_130: at(130.0),
            first_rejection,
        }
    }
}

type Placed<'a> = (&'a str, &'a Shape, Option<Spot>);

fn churn_figures(fleet: &Fleet, curve: &[(f64, f64)], spots: &[Placed]) -> Figures {
    let of_size = |sizes: &'static [usize]| {
        spots.iter().filter(|(_, shape, _)| sizes.contains(&shape.cards)).map(|(.., spot)| *spot)
    };
    let in_one = |Spot { node, cards }| {
        cards.iter().all(|card| {
            Some(fleet.island(node, card)) == cards.first().map(|first| fleet.island(node, first))
        })
    };
    let percent = |is: bool| if is { 100.0 } else { 0.0 };
    Figures::Churn {
        allocated: mean(curve.iter().map(|step| step.1)).unwrap_or(0.0),
        in_one_island: mean(of_size(&[2, 4]).flatten().map(in_one).map(percent)),
        eight_card_accepted: mean(of_size(&[8]).map(|spot| percent(spot.is_some()))),
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}
