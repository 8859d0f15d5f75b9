//! MIG instances that come and go on A100 cards, under the engine and under HAMi's rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::engine::{Cluster, PLUGIN, request};
use super::trace::Shape;
use crate::ledger::Departure;
use crate::model::{Card, InstanceProfile, Inventory, Link, LinkMatrix, Node, PodRef, Share};
use crate::policy::Policies;

const NODES: usize = 8;
const CARDS: usize = 8;
const CAPACITY: Share = Share { memory: 40_960, cores: 0, slots: 7 };

struct Profile {
    name: &'static str,
    memory: u32,
    /// Of the card's seven compute slices.
    slices: u32,
    /// In the order in which HAMi tries them.
    placements: &'static [u8],
    /// In percent of the arrivals.
    share: u32,
}

const PROFILES: [Profile; 4] = [
    Profile {
        name: "1g.5gb",
        memory: 4864,
        slices: 1,
        placements: &[64, 32, 16, 8, 4, 2, 1],
        share: 40,
    },
    Profile {
        name: "2g.10gb",
        memory: 9856,
        slices: 2,
        placements: &[0x03, 0x0c, 0x30],
        share: 30,
    },
    Profile { name: "3g.20gb", memory: 19_968, slices: 3, placements: &[0xf0, 0x0f], share: 20 },
    Profile { name: "7g.40gb", memory: 40_192, slices: 7, placements: &[0xff], share: 10 },
];

pub enum Contender {
    Engine(Policies, String),
    /// The fullest node, and on it the first card with a free placement.
    FirstFit,
    /// HAMi's default: the fullest node, and on it the emptiest such card.
    Spread,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placed {
    pub instances: usize,
    /// In percent of those that were asked for.
    pub compute_slices: f64,
    /// By profile, in percent of its arrivals.
    pub accepted: BTreeMap<&'static str, f64>,
}

/// The demand equals the cards' capacity on average. An instance that finds no place is lost.
pub fn replay(contender: &Contender, seed: u64, arrivals: usize) -> Placed {
    let mean_slices = PROFILES.iter().map(|it| it.slices * it.share).sum::<u32>() as usize;
    let mean_life = 100 * 7 * NODES * CARDS / mean_slices;
    let engine = match contender {
        Contender::Engine(policies, name) => Some((cluster(policies), name)),
        _ => None,
    };
    let (mut dice, mut taken) = (fastrand::Rng::with_seed(seed), [[0u8; CARDS]; NODES]);
    let mut ends = BTreeMap::<usize, Vec<(usize, (usize, usize, u8))>>::new();
    let mut counts = [[0usize; 2]; PROFILES.len()];
    let weighted =
        Vec::from_iter((0..PROFILES.len()).flat_map(|at| vec![at; PROFILES[at].share as usize]));
    for id in 0..arrivals {
        for (ended, (node, card, partitions)) in ends.remove(&id).unwrap_or_default() {
            taken[node][card] &= !partitions;
            engine.iter().for_each(|(it, _)| {
                it.engine.remove_pod(&ended.to_string().into(), Departure::Ended)
            });
        }
        let (kind, life) = (weighted[dice.usize(..weighted.len())], dice.usize(1..2 * mean_life));
        let place = match &engine {
            Some((cluster, policy)) => by_engine(cluster, policy, id, &PROFILES[kind]),
            None => by_hami(&taken, &PROFILES[kind], matches!(contender, Contender::Spread)),
        };
        counts[kind][0] += 1;
        if let Some(place @ (node, card, partitions)) = place {
            debug_assert_eq!(taken[node][card] & partitions, 0, "two instances overlap");
            taken[node][card] |= partitions;
            counts[kind][1] += 1;
            ends.entry(id + life).or_default().push((id, place));
        }
    }
    let slices = |at: usize| {
        PROFILES.iter().zip(counts).map(|(it, counts)| it.slices as usize * counts[at]).sum()
    };
    let percent = |[asked, placed]: [usize; 2]| 100.0 * placed as f64 / asked.max(1) as f64;
    Placed {
        instances: counts.iter().map(|[_, placed]| placed).sum(),
        compute_slices: percent([0, 1].map(slices)),
        accepted: PROFILES
            .iter()
            .zip(counts)
            .map(|(it, counts)| (it.name, percent(counts)))
            .collect(),
    }
}

fn cluster(policies: &Policies) -> Cluster {
    let profile = |it: &Profile| InstanceProfile {
        name: it.name.into(),
        share: Share { memory: it.memory, cores: 0, slots: 1 },
        placements: it.placements.into(),
    };
    let profiles: Arc<[_]> = PROFILES.iter().map(profile).collect();
    let card = |index: u32| Card {
        id: index.to_string().into(),
        index,
        capacity: CAPACITY,
        profiles: profiles.clone(),
        ..Card::default()
    };
    let inventory = Inventory::new(PLUGIN.kind(""), (0..CARDS as u32).map(card).collect()).ok();
    let node = (
        Node { inventory, ..Node::default() },
        LinkMatrix::from_fn(CARDS, |_, _| Link::CROSS_NUMA),
    );
    Cluster::of_nodes(vec![node; NODES], policies)
}

fn by_engine(
    cluster: &Cluster,
    policy: &str,
    id: usize,
    profile: &Profile,
) -> Option<(usize, usize, u8)> {
    let uid: Arc<str> = id.to_string().into();
    let pod = PodRef { namespace: uid.clone(), name: uid.clone(), uid: uid.clone() };
    let shape = Shape { cpu: 0, memory: 0, cards: 1, share: profile.memory, models: Vec::new() };
    let Some(spot) = cluster.schedule(&pod, &request(&shape, policy), &cluster.names()) else {
        cluster.engine.remove_pod(&uid, Departure::Ended);
        return None;
    };
    let partitions =
        cluster.engine.view().ledger.hold_of_pod(&uid)?.1.grants.first()?.sharing.partitions;
    Some((spot.node, spot.cards.first()?, partitions))
}

fn by_hami(
    taken: &[[u8; CARDS]; NODES],
    profile: &Profile,
    spreads: bool,
) -> Option<(usize, usize, u8)> {
    let on_node = |node: usize| {
        let places = (0..CARDS).filter_map(|card| {
            Some((node, card, *profile.placements.iter().find(|&it| it & taken[node][card] == 0)?))
        });
        places.min_by_key(|&(_, card, _)| if spreads { taken[node][card].count_ones() } else { 0 })
    };
    let free = |node: usize| taken[node].iter().map(|it| it.count_zeros()).sum::<u32>();
    (0..NODES).filter_map(on_node).min_by_key(|&(node, ..)| free(node))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engine_keeps_more_whole_cards_possible_than_first_fit() {
        let ours = Contender::Engine(Policies::default(), "default".into());
        let [ours, first_fit] = [ours, Contender::FirstFit].map(|it| replay(&it, 1, 1500));
        assert!(ours.accepted["7g.40gb"] > first_fit.accepted["7g.40gb"]);
        assert!(ours.compute_slices > first_fit.compute_slices);
    }
}
