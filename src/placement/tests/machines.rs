//! The shipped Ascend profiles against MindCluster's rules and preferences, restated here.

use super::*;
use crate::topology::Topology;

fn machine(profile: &str, chips: usize) -> Rig {
    let mut rig = Rig::new(chips).edit(|cards| cards.iter_mut().for_each(|card| card.numa = 0));
    let topology =
        Topology::parse(&format!("machines: [{{nodes: [n], profile: {profile}}}]")).unwrap();
    let mut links = LinkMatrix::from_fn(chips, |_, _| Link::SAME_NUMA);
    topology.describe("n", &Default::default(), &mut rig.inventory, &mut links, false);
    rig.links = Links::new(links);
    rig
}

fn labelled(count: usize, labels: &[(&str, &str)]) -> Request {
    with(whole(count), |cards| {
        cards.labels = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    })
}

/// How many chips of the set lie in each group of `size`, leaving out groups with none.
fn spread(set: u32, size: u32) -> Vec<u32> {
    (0..16 / size)
        .map(|group| (set >> (group * size) & ((1 << size) - 1)).count_ones())
        .filter(|&chips| chips > 0)
        .collect()
}

/// For every pattern of free chips and every size: a pod is placed exactly if some legal set is
/// free, and gets a legal one.
fn check(
    profile: &str,
    chips: usize,
    multi_pod: bool,
    labels: &[(&str, &str)],
    is_legal: impl Fn(u32, u32) -> bool,
) {
    let rig = Rig { multi_pod, ..machine(profile, chips) };
    // By pattern, a bit for each size that has a legal set within it.
    let mut possible = vec![0u32; 1 << chips];
    for set in 1..1u32 << chips {
        let smaller =
            (0..chips).fold(0, |sizes, chip| sizes | possible[(set & !(1 << chip)) as usize]);
        possible[set as usize] =
            smaller | u32::from(is_legal(set, set.count_ones())) << set.count_ones();
    }
    let requests: Vec<Request> = (1..=chips).map(|count| labelled(count, labels)).collect();
    let waste_model = rig.waste_model();
    let cycles: Vec<CycleState> = requests
        .iter()
        .map(|request| CycleState::new(request, &rig.policies, multi_pod).unwrap())
        .collect();
    let mut usage = Usage::tally(Some(&rig.inventory), []);
    for free in 0..1u32 << chips {
        usage.idle = CardSet::from_bits(free as usize);
        for (chip, load) in usage.cards.iter_mut().enumerate() {
            load.used = if free >> chip & 1 == 1 { Share::default() } else { load.capacity };
        }
        let host = NodeInfoRef {
            inventory: Some(&rig.inventory),
            closed: None,
            faults: &[],
            links: &rig.links,
            usage: &usage,
            waste_model: &waste_model,
            allocatable: HostShare::default(),
            scalars: &Default::default(),
            address: &[],
            queue: Default::default(),
        };
        for (count, cycle) in (1..=free.count_ones()).zip(&cycles) {
            let eligible = EligibleCards::survey(host, cycle, 0).unwrap().unwrap();
            let chosen = pack::pack(&eligible, &usage.cards, eligible.allowed)
                .map(|choices| choices[0].cards.bits() as u32);
            assert_eq!(
                chosen.is_some(),
                possible[free as usize] >> count & 1 == 1,
                "{profile}: {count} of {free:b}"
            );
            let sound =
                |set: u32| set & !free == 0 && set.count_ones() == count && is_legal(set, count);
            assert!(chosen.is_none_or(sound), "{profile}: {count} of {free:b} gave {chosen:?}");
        }
    }
}

fn whole_pairs(set: u32) -> bool {
    spread(set, 2).iter().all(|&chips| chips == 2)
}

fn mesh_rule(set: u32, count: u32) -> bool {
    match count {
        ..=4 => spread(set, 4).len() == 1,
        8 | 12 | 16 => spread(set, 4).iter().all(|&chips| chips == 4),
        _ => true,
    }
}

#[test]
fn hard_rules_of_machines_with_up_to_eight_chips() {
    for multi in [false, true] {
        check("atlas-800-910", 8, multi, &[], |set, count| {
            count == 8 || (count != 3 && spread(set, 4).len() == 1)
        });
        check("atlas-800-half", 4, multi, &[], |_, count| count != 3);
        for any_set in [
            "atlas-300t",
            "atlas-800-910b",
            "atlas-350",
            "atlas-300i-310",
            "atlas-300i-310p",
            "atlas-300i-duo",
        ] {
            check(any_set, 8, multi, &[], |_, _| true);
        }
        check("atlas-a3", 8, multi, &[], |set, count| whole_pairs(set) || (count == 1 && !multi));
        check("atlas-a3-super-pod-8", 8, multi, &[], |set, count| {
            if multi { count == 8 } else { count == 1 || whole_pairs(set) }
        });
        check("atlas-350-mesh", 8, multi, &[], mesh_rule);
        for super_pod in ["atlas-850-super-pod", "atlas-950"] {
            check(super_pod, 8, multi, &[], |_, count| !multi || count == 8);
        }
        check("atlas-300i-310", 8, multi, &[("npu-310-strategy", "card")], |set, _| {
            spread(set, 4).len() == 1
        });
        check(
            "atlas-300i-duo",
            8,
            multi,
            &[("duo", "true"), ("npu-310-strategy", "card")],
            |set, _| spread(set, 2).len() == 1,
        );
        let at_most_one_single =
            |set| spread(set, 2).iter().filter(|&&chips| chips == 1).count() <= 1;
        check("atlas-300i-duo", 8, multi, &[("duo", "true"), ("distributed", "true")], |set, _| {
            !multi && at_most_one_single(set)
        });
    }
}

#[test]
fn hard_rules_of_box16() {
    let small = |set, count| count <= 8 && spread(set, 8).len() == 1;
    check("atlas-200t-box16", 16, false, &[], |set, count| {
        small(set, count) || (count >= 10 && set >> 8 == set & 255)
    });
    check("atlas-200t-box16", 16, true, &[], |set, count| {
        small(set, count) || (count >= 10 && spread(set, 8) == [count / 2; 2] && count % 2 == 0)
    });
}

#[test]
fn hard_rules_of_a3() {
    for multi in [false, true] {
        check("atlas-a3", 16, multi, &[], |set, count| whole_pairs(set) || (count == 1 && !multi));
        check("atlas-a3-super-pod-16", 16, multi, &[], |set, count| {
            if multi { count == 16 } else { count == 1 || whole_pairs(set) }
        });
    }
}

#[test]
fn hard_rules_of_atlas_350_with_sixteen_chips() {
    check("atlas-350-mesh", 16, false, &[], mesh_rule);
    check("atlas-350", 16, false, &[], |_, _| true);
}

/// Checks that a request takes a group with `order[0]` free chips before one with `order[1]`, and
/// so on: between the groups of one node, and between nodes.
fn prefers(profile: &str, group: usize, request: &Request, order: &[usize]) {
    let with_free = |first: usize, second: usize| {
        machine(profile, 2 * group).using(
            (first..group).chain(group + second..2 * group),
            1000,
            100,
        )
    };
    for (rank, &better) in order.iter().enumerate() {
        for &worse in &order[rank + 1..] {
            let context = format!("{profile}: {better} free before {worse}");
            assert!(with_free(better, worse).cards(request)[0][0] < group, "{context}");
            assert!(with_free(worse, better).cards(request)[0][0] >= group, "{context}");
            assert!(
                with_free(better, 0).score(request) > with_free(worse, 0).score(request),
                "{context}"
            );
        }
    }
}

#[test]
fn mindclusters_preferences_fall_out_of_the_general_scoring() {
    prefers("atlas-800-910", 4, &whole(1), &[1, 3, 2, 4]);
    prefers("atlas-800-910", 4, &whole(2), &[2, 4, 3]);
    prefers("atlas-200t-box16", 8, &whole(2), &[2, 3, 4, 5, 6, 7, 8]);
    prefers("atlas-350-mesh", 4, &whole(1), &[1, 2, 3, 4]);
    // Between 2 and 3 free, the mix of requests decides.
    prefers("atlas-300i-310", 4, &whole(1), &[1, 2, 4]);
    prefers("atlas-300i-310", 4, &whole(1), &[1, 3, 4]);
    let on_one_card = |count| labelled(count, &[("npu-310-strategy", "card")]);
    prefers("atlas-300i-310", 4, &on_one_card(2), &[2, 3, 4]);
    prefers("atlas-300i-310", 4, &on_one_card(3), &[3, 4]);
    // MindCluster has 1, 3, 2, 4 here; but on this card three chips are as good a set as two.
    prefers("atlas-300i-310", 4, &on_one_card(1), &[1, 2, 3, 4]);
    for paired in ["atlas-a3", "atlas-300i-duo"] {
        prefers(paired, 2, &whole(1), &[1, 2]);
    }
    let distributed = labelled(3, &[("duo", "true"), ("distributed", "true")]);
    assert_eq!(machine("atlas-300i-duo", 8).using([6], 1000, 100).cards(&distributed), [[0, 1, 7]]);
    assert!(
        machine("atlas-800-910b", 8).using(0..3, 1000, 100).score(&whole(2))
            > machine("atlas-800-910b", 8).score(&whole(2))
    );
}

#[test]
fn f24_free_chips_in_different_modules_are_no_pairs() {
    let rig = machine("atlas-a3", 8).using([0, 2, 4, 6], 1000, 100);
    assert_eq!(
        rig.refusal(&whole(4)),
        (Reason::Layout(crate::model::Layout::WholeGroups(2)), true)
    );
    assert_eq!(rig.refusal(&whole(3)), (Reason::SizeNotAllowed(3), false));
}
