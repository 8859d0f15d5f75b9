use proptest::prelude::*;

use super::*;
use crate::model::{FillWeights, Outage, Selector, footprint};

#[test]
fn each_shortage_has_its_own_reason() {
    let slice = wants(&[(1, 500, 50)]);
    assert_eq!(
        Rig::new(8).refusal(&whole(12)),
        (Reason::TooFewCards { needed: 12, present: 8 }, false)
    );
    assert_eq!(
        Rig::new(1).refusal(&wants(&[(1, 1001, 0)])),
        (Reason::CardsTooSmall(Memory::MiB(1001)), false)
    );
    assert_eq!(
        Rig::new(1).using([0], 501, 0).refusal(&slice),
        (Reason::Memory(Memory::MiB(500)), true)
    );
    assert_eq!(Rig::new(1).using([0], 1, 51).refusal(&slice), (Reason::Cores(50), true));
    assert_eq!(
        Rig::new(1).using([0], 1, 100).refusal(&wants(&[(1, 1, 0)])),
        (Reason::Cores(0), true)
    );
    assert_eq!(Rig::new(1).using([0; 4], 1, 0).refusal(&slice), (Reason::Slots, true));
    assert_eq!(
        Rig::new(1).using([0], 1, 0).refusal(&wants(&[(1, 1, 100)])),
        (Reason::NotIdle, true)
    );
    assert_eq!(
        Rig::new(1).refusal(&wants(&[(1, 600, 0), (1, 600, 0)])),
        (Reason::ContainersClash, false)
    );
    let same_numa = with(whole(2), |cards| cards.same_numa = true);
    assert_eq!(Rig::new(4).using([0, 3], 1, 0).refusal(&same_numa), (Reason::NumaSplit, true));
    let other_model = Selector::Model { parts: vec!["model x".into()], wanted: false };
    assert_eq!(
        Rig::new(1).refusal(&with(slice, |cards| cards.selectors = vec![other_model])),
        (Reason::NotSelected, false)
    );
}

#[test]
fn an_outage_is_blamed_only_when_it_is_what_stands_in_the_alternative() {
    let rig = || Rig::new(2).edit(|cards| cards[0].outage = Some(Outage::Cordoned));
    assert_eq!(rig().cards(&whole(1)), [[1]]);
    assert_eq!(rig().refusal(&whole(2)), (Reason::OutOfService(Outage::Cordoned), false));
    assert_eq!(
        rig().using([1], 1, 0).refusal(&whole(1)),
        (Reason::OutOfService(Outage::Cordoned), true)
    );
    assert_eq!(
        rig().using([0, 1], 1, 0).refusal(&whole(1)),
        (Reason::Memory(Memory::MiB(1000)), true)
    );
}

#[test]
fn oversubscribed_cores_are_shared_except_by_a_container_that_asks_for_all() {
    let rig = |used| Rig::new(1).edit(|cards| cards[0].capacity.cores = 200).using([0], 1, used);
    assert_eq!(rig(99).cards(&wants(&[(1, 1, 99)])), [[0]]);
    assert_eq!(rig(99).refusal(&wants(&[(1, 1, 100)])), (Reason::NotIdle, true));
    assert_eq!(rig(100).refusal(&wants(&[(1, 1, 1)])), (Reason::Cores(1), true));
}

#[test]
fn packing_takes_the_fullest_card_and_spreading_the_emptiest() {
    let rig = Rig::new(3).using([0], 100, 40).using([1], 400, 0);
    let slice = wants(&[(1, 100, 0)]);
    assert_eq!(rig.cards(&under("binpack", slice.clone())), [[0]]);
    assert_eq!(rig.cards(&under("spread", slice.clone())), [[2]]);
    assert_eq!(
        rig.cards(&with(slice.clone(), |cards| cards.packing = Some(Packing::Spread))),
        [[2]]
    );
    assert_eq!(rig.cards(&with(slice.clone(), |cards| cards.idle_only = true)), [[2]]);
    let by_memory = FillWeights { memory: 1, cores: 0, slots: 0 };
    assert_eq!(rig.cards(&with(slice, |cards| cards.fill_weights = by_memory)), [[1]]);
}

#[test]
fn a_pods_own_preference_for_an_emptier_node_beats_its_policy() {
    let (fuller, emptier) = (Rig::new(2).using([0], 100, 0), Rig::new(2));
    let slice = under("binpack", wants(&[(1, 100, 0)]));
    assert!(fuller.score(&slice) > emptier.score(&slice));
    let spread = Request { node_packing: Some(Packing::Spread), ..slice };
    assert!(fuller.score(&spread) < emptier.score(&spread));
}

#[test]
fn a_container_is_moved_to_make_room_for_a_later_one() {
    // Only 600+400 and 500+400 works, and neither greedy order finds it.
    let rig = Rig::new(2).using([1], 100, 0);
    let cards = rig.cards(&wants(&[(1, 600, 0), (1, 400, 0), (1, 400, 0), (1, 500, 0)]));
    assert_eq!((&cards[0], &cards[3]), (&vec![0], &vec![1]));
}

#[test]
fn an_init_container_reuses_the_cards_of_its_pod() {
    let request = with(under("spread", wants(&[(1, 900, 100), (1, 900, 100)])), |cards| {
        cards.containers[0].lifetime = Lifetime::Init;
    });
    let cards = Rig::new(4).cards(&request);
    assert_eq!(cards[0], cards[1]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_run_of_pods_overfills_a_card(
        pods in prop::collection::vec(prop::collection::vec((1..3usize, 1..900u32, 0..=100u32, any::<bool>()), 1..4), 1..12),
        policy in prop::sample::select(vec!["default", "spread"]),
    ) {
        let mut rig = Rig::new(4);
        for containers in pods {
            let shapes: Vec<_> = containers.iter().map(|&(count, mib, cores, _)| (count, mib, cores)).collect();
            let lifetimes: Vec<_> = containers.iter().map(|shape| if shape.3 { Lifetime::Init } else { Lifetime::Lasting }).collect();
            let request = with(under(policy, wants(&shapes)), |cards| {
                cards.containers.iter_mut().zip(&lifetimes).for_each(|(container, &life)| container.lifetime = life);
            });
            if rig.place(&request).is_err() {
                continue;
            }
            let grants: Vec<Vec<Grant>> = (rig.cards(&request).into_iter().zip(&shapes))
                .map(|(cards, &(count, mib, cores))| {
                    assert_eq!(cards.len(), count);
                    Rig::new(1).using(cards, mib, cores).grants
                })
                .collect();
            rig.grants.extend(footprint(lifetimes.into_iter().zip(grants.iter().map(Vec::as_slice))));
        }
        let usage = Usage::tally(Some(&rig.inventory), [(HostShare::default(), &rig.grants[..])]);
        prop_assert!(usage.cards.iter().all(|load| load.used.within(load.capacity)));
    }
}
