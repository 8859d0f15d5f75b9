use proptest::prelude::*;

use super::*;
use crate::sim::Machine;

fn machine(nvlinks: impl Fn(usize, usize) -> usize, cards: usize) -> impl Fn(usize, usize) -> Link {
    move |a, b| match nvlinks(a, b) {
        0 if a * 2 / cards == b * 2 / cards => Link::SAME_NUMA,
        0 => Link::CROSS_NUMA,
        lanes => Link::direct(lanes as u8),
    }
}

/// Tries every order of the cards.
fn best_ring(cards: &[usize], link: &impl Fn(usize, usize) -> Link) -> Link {
    fn close(
        first: usize,
        last: usize,
        rest: &[usize],
        link: &impl Fn(usize, usize) -> Link,
    ) -> Link {
        let via = |&next: &usize| {
            let others: Vec<usize> = rest.iter().copied().filter(|&card| card != next).collect();
            link(last, next).min(close(first, next, &others, link))
        };
        rest.iter().map(via).max().unwrap_or_else(|| link(last, first))
    }
    close(cards[0], cards[0], &cards[1..], link)
}

fn capacity(cards: &[usize], link: &impl Fn(usize, usize) -> Link) -> u32 {
    cards
        .iter()
        .flat_map(|&a| cards.iter().filter(move |&&b| a < b).map(move |&b| link(a, b).bandwidth()))
        .sum()
}

#[test]
fn an_idle_dgx_1_has_a_direct_ring_of_every_size() {
    let link = machine(Machine::DGX_1.nvlinks, 8);
    let rig = Rig::linked(8, &link);
    for count in 2..=8 {
        let cards = &rig.cards(&whole(count))[0];
        assert!(cards.len() == count && best_ring(cards, &link).is_direct(), "{cards:?}");
    }
}

#[test]
fn required_links_refuse_cards_with_a_high_pair_sum_but_no_ring() {
    let rig = Rig::linked(8, machine(Machine::DGX_1.nvlinks, 8)).using([0, 2, 3, 4], 1, 0);
    assert_eq!(rig.cards(&whole(4)), [[1, 5, 6, 7]]);
    let required = with(whole(4), |cards| cards.direct_ring = true);
    assert_eq!(rig.refusal(&required), (Reason::NoDirectRing, true));
    assert_eq!(Rig::new(8).refusal(&required), (Reason::NoDirectRing, false));
}

#[test]
fn the_class_of_link_outweighs_packing_in_the_choice_of_node() {
    let tight =
        |rig: Rig, free: [usize; 2]| rig.using((0..8).filter(|card| !free.contains(card)), 1, 0);
    let pcie = || Rig::linked(8, machine(|_, _| 0, 8));
    let slices = wants(&[(2, 1000, 0)]);
    let roomy_nvlink = Rig::linked(8, |_, _| Link::direct(1));
    assert!(roomy_nvlink.score(&slices) > tight(pcie(), [0, 1]).score(&slices));
    assert!(pcie().score(&slices) > tight(pcie(), [3, 4]).score(&slices));
}

#[test]
fn sixteen_cards_are_still_exact() {
    // One hidden five-card ring, whose cards share no other fast link.
    let ring = [1, 7, 12, 4, 15];
    let fast = |a, b| (0..5).any(|at| [ring[at], ring[(at + 1) % 5]] == [a, b]);
    let rig = Rig::linked(16, machine(|a, b| usize::from(fast(a, b) || fast(b, a)), 16));
    assert_eq!(rig.cards(&whole(5)), [[1, 4, 7, 12, 15]]);
}

#[test]
fn large_machines_get_a_ring_in_the_tightest_island() {
    let rig = Rig::linked(128, machine(|a, b| usize::from(a / 8 == b / 8), 128)).using(
        [40, 41, 42],
        1,
        0,
    );
    assert_eq!(rig.cards(&whole(5)), [[43, 44, 45, 46, 47]]);
    assert_eq!(rig.cards(&whole(125))[0].len(), 125);

    let torus = |a: usize, b: usize| {
        let step = |x: usize, y: usize| x.abs_diff(y).min(8 - x.abs_diff(y));
        usize::from(step(a / 8, b / 8) + step(a % 8, b % 8) == 1)
    };
    let link = machine(torus, 64);
    let rig = Rig::linked(64, &link);
    for count in [2, 4, 6, 8] {
        assert!(best_ring(&rig.cards(&whole(count))[0], &link).is_direct(), "{count} cards");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn card_choice_agrees_with_brute_force(
        cards in 2..=8usize,
        palette in prop::collection::vec(0..5usize, 1..5),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 64),
        busy in prop::collection::vec(prop::bool::weighted(0.2), 8),
        count in 1..=6usize,
    ) {
        let kinds = [Link::CROSS_NUMA, Link::SAME_NUMA, Link::ONE_SWITCH, Link::direct(1), Link::direct(2)];
        let link = |a: usize, b: usize| kinds[*picks[a.min(b) * 8 + a.max(b)].get(&palette)];
        let free: Vec<usize> = (0..cards).filter(|&card| !busy[card]).collect();
        let rank = |set: &[usize]| {
            let rest: Vec<usize> = free.iter().copied().filter(|card| !set.contains(card)).collect();
            ((set.len() > 1).then(|| best_ring(set, &link)), capacity(set, &link), capacity(&rest, &link))
        };
        let best = (0..1usize << free.len())
            .filter(|bits| bits.count_ones() as usize == count)
            .map(|bits| rank(&(0..free.len()).filter(|at| bits >> at & 1 == 1).map(|at| free[at]).collect::<Vec<_>>()))
            .max();

        let rig = Rig::linked(cards, link).using((0..cards).filter(|&card| busy[card]), 1, 0);
        let chosen = rig.place(&whole(count)).ok().map(|_| rig.cards(&whole(count)).remove(0));
        prop_assert!(chosen.iter().flatten().all(|card| free.contains(card)));
        prop_assert_eq!(chosen.map(|set| rank(&set)), best);
    }
}
