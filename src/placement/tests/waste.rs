use super::*;

fn slice(mib: u32) -> Request {
    wants(&[(1, mib, 0)])
}

fn after_seeing(mut rig: Rig, request: &Request) -> Rig {
    (0..100).for_each(|_| rig.mix.arrive(request));
    rig
}

#[test]
fn a_slice_goes_where_it_leaves_room_for_the_usual_ones() {
    let rig = || Rig::new(2).using([0], 500, 0).using([1], 300, 0);
    assert_eq!(rig().cards(&slice(200)), [[0]], "with no history, the fullest card");
    assert_eq!(after_seeing(rig(), &slice(500)).cards(&slice(200)), [[1]]);
    assert_eq!(after_seeing(rig(), &slice(700)).cards(&slice(200)), [[0]]);
}

#[test]
fn a_hungry_pod_goes_where_it_strands_no_cards() {
    let with_cpu =
        |cpu_milli| Request { host: HostShare { cpu_milli, memory_bytes: 0 }, ..whole(1) };
    let node = |cpu_milli| {
        let rig = after_seeing(Rig::new(4), &with_cpu(8000));
        Rig { allocatable: HostShare { cpu_milli, ..rig.allocatable }, ..rig }
    };
    assert!(node(96_000).score(&with_cpu(30_000)) > node(32_000).score(&with_cpu(30_000)));
    assert!(node(96_000).score(&with_cpu(1000)) < node(32_000).score(&with_cpu(1000)));
}

#[test]
fn a_single_card_spares_a_whole_island() {
    let quads =
        || Rig::linked(8, |a, b| if a / 4 == b / 4 { Link::direct(1) } else { Link::CROSS_NUMA });
    let score =
        |used: [usize; 4]| after_seeing(quads(), &whole(4)).using(used, 1000, 100).score(&whole(1));
    assert!(score([0, 1, 4, 5]) > score([0, 1, 2, 3]));
}

#[test]
fn a_model_that_some_pods_insist_on_is_scarce() {
    let of_model = |model: &str| {
        Class::of(&Rig::new(1).edit(|cards| cards[0].model = model.into()).inventory).unwrap()
    };
    let only_h100 = with(whole(1), |alternative| {
        alternative.selectors =
            vec![crate::model::Selector::Model { parts: vec!["H100".into()], wanted: true }]
    });
    let nodes = |model, count| {
        (of_model(model), [((8, HostShare::default()), count)].into_iter().collect())
    };
    let waste_models = after_seeing(Rig::new(1), &only_h100)
        .mix
        .waste_models(&[nodes("H100", 1), nodes("L4", 10)].into_iter().collect());
    assert!(
        waste_models[&of_model("H100")].contention > 1.0
            && waste_models[&of_model("L4")].contention == 0.0
    );
}
