use super::*;
use crate::model::FaultLevel::{Isolating, Notice, SubHealth};
use crate::model::{Fault, FaultLevel, FaultScope};

/// Two cards and three NICs.
fn faulty(faults: &[(FaultLevel, FaultScope)]) -> Rig {
    let faults =
        faults.iter().cloned().map(|(level, scope)| Fault::new("C0DE", level, scope)).collect();
    Rig {
        faults: vec![FaultReport {
            nics_only: true,
            nics: vec![vec!["eth0".into()], vec!["eth1".into()], vec!["eth2".into()]],
            ..FaultReport::new("test", crate::model::Origin::Other, faults)
        }],
        ..Rig::new(2)
    }
}

fn nic(nic: usize, cards: &[u32]) -> FaultScope {
    FaultScope::Nic { nic, cards: cards.into() }
}

fn rdma(request: Request) -> Request {
    Request { rdma: true, ..request }
}

#[test]
fn a_node_event_or_the_loss_of_every_nic_refuses_the_node() {
    for rig in [
        faulty(&[(Isolating, FaultScope::Node)]),
        faulty(&[(Isolating, nic(0, &[0])), (Isolating, nic(1, &[])), (Isolating, nic(2, &[]))]),
    ] {
        for request in [whole(1), rdma(Request::default())] {
            assert_eq!(rig.refusal(&request), (Reason::NodeFault("C0DE".into()), false));
        }
    }
    let one_nic_twice = faulty(&[(Isolating, nic(0, &[0])), (Isolating, nic(0, &[0]))]);
    assert_eq!(one_nic_twice.cards(&whole(1)), [[1]]);
}

#[test]
fn an_isolated_nic_takes_its_cards_out() {
    let rig = faulty(&[(Isolating, nic(0, &[0]))]);
    assert_eq!(rig.cards(&rdma(whole(1))), [[1]]);
    assert_eq!(rig.refusal(&whole(2)), (Reason::CardFault("C0DE".into()), false));
    assert_eq!(rig.using([1], 1, 0).refusal(&whole(1)), (Reason::CardFault("C0DE".into()), true));
}

#[test]
fn an_isolated_nic_with_no_known_card_refuses_only_rdma_pods() {
    for cards in [&[][..], &[99]] {
        let rig = faulty(&[(Isolating, nic(0, cards))]);
        assert_eq!(rig.refusal(&rdma(whole(1))), (Reason::RdmaFault("C0DE".into()), false));
        assert!(rig.score(&whole(1)) < Rig::new(2).score(&whole(1)));
    }
}

#[test]
fn a_healthy_node_wins_under_every_shipped_policy_however_badly_it_fits() {
    let best_but_ill = Rig {
        faults: faulty(&[(SubHealth, nic(0, &[0]))]).faults,
        ..Rig::linked(3, |_, _| Link::direct(18))
    };
    let best_but_ill = best_but_ill.using(0..3, 900, 90);
    let worst_but_healthy = Rig::linked(16, |_, _| Link::CROSS_NUMA);
    for (name, _) in Policies::default().iter() {
        let request = under(name, wants(&[(2, 100, 10)]));
        assert_eq!(best_but_ill.cards(&request), [[1, 2]]);
        assert!(worst_but_healthy.score(&request) > best_but_ill.score(&request), "{name}");
    }
}

#[test]
fn the_policy_decides_by_level_by_code_and_by_audience() {
    let healthy = Rig::new(2).score(&whole(1));
    let node = |level| faulty(&[(level, FaultScope::Node)]);
    assert_eq!(node(Notice).score(&whole(1)), healthy);
    assert!(
        node(SubHealth).policy("faults: {levels: {subHealth: isolate}}").place(&whole(1)).is_err()
    );
    assert!(node(Isolating).policy("faults: {codes: {c0de: avoid}}").score(&whole(1)) < healthy);
    let narrowed = node(Isolating).policy("faults: {nicFaultsApplyTo: rdma}");
    assert_eq!(narrowed.score(&whole(1)), healthy);
    assert!(narrowed.place(&rdma(whole(1))).is_err());
}

#[test]
fn a_healthy_backup_nic_keeps_its_card_usable_at_a_lower_score() {
    let wired = |faults: &[_]| {
        faulty(faults)
            .using([1], 1, 0)
            .edit(|cards| cards[0].nics = vec!["eth0".into(), "eth1".into()])
    };
    let (pod, healthy) = (rdma(whole(1)), wired(&[]).score(&whole(1)));
    assert!(wired(&[(Isolating, nic(0, &[]))]).score(&pod) < healthy);
    assert!(wired(&[(Isolating, nic(1, &[]))]).score(&pod) < healthy, "only the backup is down");
    let both = wired(&[(Isolating, nic(0, &[])), (Isolating, nic(1, &[]))]);
    assert_eq!(both.refusal(&pod), (Reason::CardFault("C0DE".into()), true));
}

#[test]
fn a_cards_network_matters_only_to_jobs_of_several_pods() {
    let rig = faulty(&[(Isolating, FaultScope::CardNetwork { card: 0 })]);
    assert_eq!(rig.score(&whole(2)), Rig::new(2).score(&whole(2)));
    assert_eq!(
        Rig { multi_pod: true, ..rig }.refusal(&whole(2)),
        (Reason::CardFault("C0DE".into()), false)
    );
}

#[test]
fn a_job_may_shun_any_node_with_sub_health() {
    let rig = faulty(&[(SubHealth, FaultScope::Card { card: 0 })]);
    assert_eq!(rig.cards(&whole(1)), [[1]]);
    assert_eq!(
        rig.refusal(&Request { shuns_sub_health: true, ..whole(1) }),
        (Reason::NodeFault("C0DE".into()), false)
    );
}
