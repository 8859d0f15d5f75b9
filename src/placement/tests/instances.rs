//! MIG placement against brute force.

use fastrand::Rng;

use crate::model::{
    Card, CardRequest, ContainerRequest, DevicePlugin, Grant, HostShare, InstanceProfile,
    Inventory, Lifetime, Link, LinkMatrix, Memory, Node, Request, Share, Sharing, Usage,
};
use crate::placement::{self, CycleState, NodeInfoRef};

/// Memory and placements of an A100, and of a card whose profiles do not nest.
const CARDS: [&[(u32, &[u8])]; 2] = [
    &[(5, &[1, 2, 4, 8, 16, 32, 64]), (10, &[3, 12, 48]), (20, &[0x0f, 0xf0]), (40, &[0xff])],
    &[(5, &[2, 16, 128]), (10, &[3, 6, 24, 96]), (20, &[0x07, 0x1c, 0x70])],
];

type Profiles = &'static [(u32, &'static [u8])];

/// Each way to add one instance with this much memory: its memory, and the cards afterwards.
fn additions(profiles: Profiles, cards: &[u8], memory: u32) -> Vec<(u32, Vec<u8>)> {
    let mut all = Vec::new();
    for &(own, placements) in profiles.iter().filter(|(own, _)| *own >= memory) {
        for card in 0..cards.len() {
            for placement in placements.iter().filter(|&it| it & cards[card] == 0) {
                let mut after = cards.to_vec();
                after[card] |= placement;
                all.push((own, after));
            }
        }
    }
    all
}

fn fits(profiles: Profiles, cards: &[u8], wanted: &[u32]) -> bool {
    wanted.split_first().is_none_or(|(&first, rest)| {
        additions(profiles, cards, first).iter().any(|(_, after)| fits(profiles, after, rest))
    })
}

/// How many placements are free, from the largest profile down.
fn possible(profiles: Profiles, cards: &[u8]) -> Vec<usize> {
    let free = |placements: &[u8]| {
        cards.iter().map(|card| placements.iter().filter(|&it| it & card == 0).count()).sum()
    };
    profiles.iter().rev().map(|(_, placements)| free(placements)).collect()
}

#[test]
fn instances_fit_whenever_they_can_and_spare_the_largest_places() {
    let (plugin, policies) = (DevicePlugin::hami("test", "test", "cards"), Default::default());
    let share = |memory| Share { memory, cores: 0, slots: 1 };
    let mut outcomes = [0; 2];
    for seed in 0..200 {
        let (mut dice, profiles) = (Rng::with_seed(seed), CARDS[seed as usize % 2]);
        let profile = |&(memory, placements): &(u32, &[u8])| InstanceProfile {
            name: "".into(),
            share: share(memory),
            placements: placements.into(),
        };
        let card = |index: u32| Card {
            id: index.to_string().into(),
            index,
            capacity: Share { memory: 100, cores: 0, slots: 7 },
            profiles: profiles.iter().map(profile).collect(),
            ..Card::default()
        };
        let inventory = Inventory::new(plugin.kind(""), (0..3).map(card).collect()).ok();
        let engine = crate::engine::Engine::default();
        let links = LinkMatrix::from_fn(3, |_, _| Link::CROSS_NUMA);
        engine.set_node(&"oak".into(), Node { inventory, ..Node::default() }, links, None);
        let (info, mut held) = (engine.node("oak").unwrap(), Vec::<Grant>::new());
        for _ in 0..16 {
            held.retain(|_| dice.usize(..8) > 0);
            let mut cards = [0u8; 3];
            held.iter()
                .for_each(|it| cards[it.card.parse::<usize>().unwrap()] |= it.sharing.partitions);
            let container = |position| ContainerRequest {
                memory: Memory::MiB(dice.choice([1, 5, 6, 6, 20, 40]).unwrap()),
                ..ContainerRequest::whole(
                    position,
                    Lifetime::Lasting,
                    dice.choice([1, 1, 2]).unwrap(),
                )
            };
            let containers = Vec::from_iter((0..1 + held.len() % 2).map(container));
            let wanted = Vec::from_iter(
                containers.iter().flat_map(|it| vec![it.share_of(Card::WHOLE).memory; it.count]),
            );
            let request = Request {
                cards: vec![CardRequest::new(plugin.kind(""), containers, 2)],
                ..Request::default()
            };
            let cycle = CycleState::new(&request, &policies, false).unwrap();
            let usage = Usage::tally(info.inventory(), [(HostShare::default(), &held[..])]);
            let node = NodeInfoRef { usage: &usage, ..info.to_ref() };
            let placed = placement::place(node, &cycle);
            assert_eq!(
                placed.is_ok(),
                fits(profiles, &cards, &wanted),
                "seed {seed}: {wanted:?} on {cards:?}"
            );
            outcomes[usize::from(placed.is_ok())] += 1;
            let Ok(placed) = placed else { continue };

            let (grants, mut after) = (placed.assignment(node, &cycle).concat(), cards.to_vec());
            assert_eq!(grants.len(), wanted.len());
            for (Grant { card, share, sharing: Sharing { partitions, .. } }, &memory) in
                grants.iter().zip(&wanted)
            {
                let earlier = after.clone();
                after[card.parse::<usize>().unwrap()] |= partitions;
                assert!(
                    additions(profiles, &earlier, memory).contains(&(share.memory, after.clone())),
                    "seed {seed}: {grants:?} on {cards:?}"
                );
            }
            if let [only] = wanted[..] {
                let rank = |(memory, after): (u32, Vec<u8>)| {
                    (std::cmp::Reverse(memory), possible(profiles, &after))
                };
                let best = additions(profiles, &cards, only).into_iter().map(rank).max();
                assert_eq!(
                    Some(rank((grants[0].share.memory, after))),
                    best,
                    "seed {seed}: {only} on {cards:?}"
                );
            }
            held.extend(grants);
        }
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
}
