//! Trials: what they hold, against whom, and for how long.

use super::bridge::{ALLOCATED_STATUS, Bridge, PENDING, member};
use crate::harness::*;
use crate::make_room::{define_classes, urgent};

#[tokio::test]
async fn a_trial_writes_nothing_and_only_a_real_one_holds_cards() {
    let bridge = bridge!([node("oak", 1, 20_000), node("elm", 2, 20_000)], Setup::proxied());
    let [ant, bee] =
        [bridge.create(pod("ant", whole(1))).await, bridge.create(pod("bee", whole(1))).await];
    bridge.wait_until_pod_is_seen("bee").await;
    bridge.forget_requests().await;
    let scores = bridge
        .verb(
            "prioritize",
            json!({"task": {"Pod": ant}, "nodes": [{"Name": "elm"}, {"Name": "oak"}]}),
        )
        .await;
    assert_eq!(scores, json!({"nodeScore": {"oak": 100_000, "elm": 0}, "errorMessage": ""}));
    let (pipelined, running, releasing) = (4, 32, 64);
    for status in [pipelined, running] {
        assert_eq!(bridge.event("allocate", &ant, "oak", status).await, "");
    }
    assert_eq!(bridge.holds().await, 0);

    assert_eq!(bridge.event("allocate", &ant, "oak", ALLOCATED_STATUS).await, "");
    bridge.event("deallocate", &ant, "oak", releasing).await;
    assert_eq!(bridge.predicate(&ant, "oak", &[]).await, 0, "its own trial is not in a pod's way");
    assert_eq!(
        [bridge.predicate(&bee, "oak", &["ant"]).await, bridge.predicate(&bee, "ash", &[]).await],
        [2, 3]
    );
    assert!(bridge.event("allocate", &bee, "oak", ALLOCATED_STATUS).await.contains("memory"));
    bridge.event("deallocate", &ant, "oak", PENDING).await;
    assert_eq!(bridge.holds().await, 0);
    assert_eq!(bridge.proxy.take_requests(), [""; 0]);
    bridge.finish().await;
}

#[tokio::test]
async fn a_committed_trial_outlives_its_round_and_an_abandoned_one_expires() {
    let bridge = bridge!([node("oak", 1, 20_000), node("elm", 1, 20_000)]);
    let pods = bridge.create_all(["ant", "bee", "cat"].map(|name| pod(name, whole(1)))).await;
    // A gang that had to wait for room is not weakened by its discarded trials.
    for _ in 0..2 {
        bridge.event("allocate", &pods[0], "oak", ALLOCATED_STATUS).await;
        bridge.event("deallocate", &pods[0], "oak", PENDING).await;
        bridge.close().await;
    }
    bridge.place(pod("leaving", whole(1)), "elm").await;
    bridge.delete("leaving").await;
    eventually("room", async || bridge.holds().await == 0).await;
    bridge.event("allocate", &pods[0], "oak", ALLOCATED_STATUS).await;
    bridge.event("allocate", &pods[1], "elm", ALLOCATED_STATUS).await;
    for _ in 0..3 {
        assert!(bridge.extender.bind(&pods[2], "oak").await.unwrap_err().contains("memory"));
        bridge.close().await;
    }
    bridge.send_binding(&pods[0], "oak").await.unwrap();
    bridge.event("deallocate", &pods[0], "oak", PENDING).await;
    eventually("bee's trial to expire", async || {
        bridge.extender.used().await.into_keys().eq(["oak-0"])
    })
    .await;
    bridge.finish().await;
}

#[tokio::test]
async fn trials_that_repeat_without_a_binding_yield_to_other_pods_and_wake_nobody() {
    let bridge = bridge!([node("oak", 2, 20_000)], Setup::proxied());
    let pods = bridge.create_all(["ant", "bee", "cat"].map(|name| pod(name, whole(2)))).await;
    let round = async |discard: bool| {
        assert_eq!(bridge.event("allocate", &pods[0], "oak", ALLOCATED_STATUS).await, "");
        if discard {
            bridge.event("deallocate", &pods[0], "oak", PENDING).await;
        }
        bridge.close().await;
    };
    round(false).await;
    // Refused by the first trial, the pod is woken once, when the trials begin to yield.
    assert_ne!(bridge.extender.filter(&pods[1], &["oak"]).await, [Verdict::Fits]);
    round(false).await;
    let woken = || bridge.proxy.take_requests().contains(&format!("PATCH {PODS}/bee"));
    eventually("the wake-up", async || woken()).await;
    for discard in [false, true, false, true] {
        assert_eq!(bridge.event("allocate", &pods[0], "oak", ALLOCATED_STATUS).await, "");
        assert_eq!(bridge.extender.filter(&pods[1], &["oak"]).await, [Verdict::Fits]);
        // Gives the reservation up again.
        bridge.extender.filter(&pods[1], &[]).await;
        round(discard).await;
        assert!(bridge.extender.used().await.is_empty());
    }

    // Volcano's other jobs get the cards too, once it shows that it has given the trial up.
    round(false).await;
    assert_eq!(bridge.predicate(&pods[2], "oak", &["ant"]).await, 2);
    assert_eq!(bridge.predicate(&pods[2], "oak", &[]).await, 0);
    round(false).await;
    bridge.extender.bind(&pods[1], "oak").await.unwrap();
    assert!(bridge.send_binding(&pods[0], "oak").await.unwrap_err().contains("memory"));
    bridge.finish().await;
}

#[tokio::test]
async fn room_that_is_reserved_for_a_waiting_job_is_not_tried_out_twice() {
    let bridge = bridge!([node("oak", 2, 20_000)]);
    bridge.set_policy("makeRoom: {reserveAfter: 0s}").await;
    bridge.place(pod("resident", whole(1)), "oak").await;
    let big = bridge.create(pod("big", whole(2))).await;
    assert_ne!(bridge.extender.filter(&big, &["oak"]).await, [Verdict::Fits]);
    bridge.api.expect_event("big", "RoomReserved").await;

    // A reservation lets equals in. The first round's trial is hard, and the later ones are soft.
    let pods = bridge.create_all(["ant", "bee"].map(|name| pod(name, whole(1)))).await;
    for _ in 0..3 {
        assert_eq!(bridge.event("allocate", &pods[0], "oak", ALLOCATED_STATUS).await, "");
        assert_eq!(bridge.predicate(&pods[1], "oak", &["ant"]).await, 2);
        assert!(
            bridge.event("allocate", &pods[1], "oak", ALLOCATED_STATUS).await.contains("memory")
        );
        bridge.event("deallocate", &pods[0], "oak", PENDING).await;
        bridge.close().await;
    }
    bridge.finish().await;
}

#[tokio::test]
async fn a_gang_that_was_pipelined_keeps_all_its_cards_once_its_last_member_is_placed() {
    let bridge = bridge!([node("oak", 1, 20_000), node("elm", 1, 20_000)]);
    let gang = bridge.create_all([0, 1].map(|rank| member("gang", rank, whole(1)))).await;
    let ant = bridge.create(pod("ant", whole(1))).await;
    for _ in 0..2 {
        assert_eq!(bridge.event("allocate", &gang[0], "oak", ALLOCATED_STATUS).await, "");
        bridge.close().await;
    }
    for (member, node) in gang.iter().zip(["oak", "elm"]) {
        assert_eq!(bridge.event("allocate", member, node, ALLOCATED_STATUS).await, "");
    }
    bridge.close().await;
    for (member, node) in gang.iter().zip(["oak", "elm"]) {
        assert!(bridge.extender.bind(&ant, node).await.unwrap_err().contains("memory"));
        bridge.send_binding(member, node).await.unwrap();
    }
    bridge.finish().await;
}

#[tokio::test]
async fn a_binding_is_admitted_although_its_trials_room_was_reserved_meanwhile() {
    let bridge = bridge!([node("oak", 2, 20_000)]);
    define_classes(&bridge).await;
    bridge.set_policy("makeRoom: {reserveAfter: 0s}").await;
    bridge.place(urgent(pod("resident", whole(1))), "oak").await;
    let big = bridge.create(urgent(pod("big", whole(2)))).await;
    let ant = bridge.create(pod("ant", whole(1))).await;
    // The second trial is soft, so the reservation is laid over it.
    bridge.event("allocate", &ant, "oak", ALLOCATED_STATUS).await;
    bridge.event("deallocate", &ant, "oak", PENDING).await;
    bridge.close().await;
    assert_eq!(bridge.event("allocate", &ant, "oak", ALLOCATED_STATUS).await, "");
    reserve_during_a_round(&bridge, &big, &ant).await;
    bridge.send_binding(&ant, "oak").await.unwrap();
    bridge.finish().await;
}

#[tokio::test]
async fn a_binding_is_admitted_beside_a_nomination_that_lies_on_other_holds() {
    for (oak, large, small) in [
        (node("oak", 1, 20_000), slice(12_000), slice(8000)),
        (fleet::count_only("oak", 3), whole(2), whole(1)),
    ] {
        let bridge = bridge!([oak]);
        define_classes(&bridge).await;
        bridge.set_policy("makeRoom: {reserveAfter: 0s}").await;
        bridge.place(urgent(pod("resident", large.clone())), "oak").await;
        let big = bridge.create(urgent(pod("big", large))).await;
        let ant = bridge.create(pod("ant", small)).await;
        assert_eq!(bridge.event("allocate", &ant, "oak", ALLOCATED_STATUS).await, "");
        reserve_during_a_round(&bridge, &big, &ant).await;
        bridge.send_binding(&ant, "oak").await.unwrap();
        bridge.finish().await;
    }
}

/// Has room on `oak` reserved for `waiting`, while calls about `tried` keep its trial alive.
async fn reserve_during_a_round(bridge: &Bridge, waiting: &Value, tried: &Value) {
    assert_ne!(bridge.extender.filter(waiting, &["oak"]).await, [Verdict::Fits]);
    let is_kept_out = async || bridge.predicate(tried, "oak", &[name(tried)]).await == 2;
    eventually("the reservation", is_kept_out).await;
}

#[tokio::test]
async fn a_long_round_keeps_its_first_trials() {
    let bridge = bridge!([node("oak", 1, 20_000)]);
    let pods = bridge.create_all(["ant", "bee"].map(|name| pod(name, whole(1)))).await;
    bridge.event("allocate", &pods[0], "oak", ALLOCATED_STATUS).await;
    // Longer in all than a trial lasts once Volcano falls silent.
    for _ in 0..7 {
        linger().await;
        assert_eq!(bridge.predicate(&pods[1], "oak", &["ant"]).await, 2);
    }
    bridge.finish().await;
}

#[tokio::test]
async fn a_pod_that_no_node_takes_in_a_round_is_listed_once_among_the_decisions() {
    let nodes = [bare_node("ash", json!({})), node("oak", 1, 20_000), node("elm", 2, 20_000)];
    let bridge = bridge!(nodes);
    let pods = bridge.create_all([pod("ant", whole(2)), pod("bee", whole(3))]).await;
    for order in [["ash", "oak", "elm"], ["elm", "oak", "ash"]] {
        for (pod, node) in pods.iter().flat_map(|pod| order.map(|node| (pod, node))) {
            bridge.predicate(pod, node, &[]).await;
        }
        bridge.close().await;
    }
    let decisions = bridge.extender.api("decisions").await;
    let refused = list(&decisions).iter().filter(|entry| entry["outcome"] == "Refused");
    let [only] = refused.collect::<Vec<_>>()[..] else { panic!("{decisions}") };
    assert_eq!((&only["name"], &only["count"]), (&json!("bee"), &json!(1)));
    assert!(text(&only["message"]).contains("on oak, the node has only 1 card"), "{only}");
    bridge.finish().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_40_mb_call_takes_less_than_twice_its_size_in_memory() {
    let bridge = bridge!([node("oak", 1, 20_000)]);
    let ant = bridge.create(pod("ant", whole(1))).await;
    let tasks: Value = (0..40_000_000 / 100 / ant.to_string().len())
        .map(|number| (number.to_string(), json!({"Pod": ant})))
        .collect();
    let body =
        json!({"task": {"Pod": ant}, "nodes": vec![json!({"Name": "oak", "Tasks": tasks}); 100]});
    let (size, before) = (body.to_string().len(), bridge.extender.process.memory("VmHWM"));
    assert_eq!(bridge.verb("prioritize", body).await["errorMessage"], "");
    let growth = bridge.extender.process.memory("VmHWM") - before;
    println!("a call of {size} bytes took {growth} bytes");
    assert!(size >= 40_000_000 && growth < 2 * size);
    bridge.finish().await;
}
