use super::{on, run_all, survivors, urgent};
use crate::gangs::{member, nodes_of};
use crate::harness::*;

#[tokio::test]
async fn a_gang_that_has_waited_keeps_what_comes_free_from_lower_pods_also_after_a_restart() {
    let mut bed = testbed!(["elm", "fir", "oak", "yew"].map(|name| node(name, 2, 16_000)));
    bed.set_policy("{preemption: false, makeRoom: {reserveAfter: 1h}}").await;
    bed.wait_until_map_is_seen("toposched", "toposched-policy").await;
    run_all(
        &bed,
        [
            on("ant", "elm", 0..1),
            on("bee", "oak", 0..1),
            on("cat", "fir", 0..2),
            on("dog", "yew", 0..2),
        ],
    )
    .await;
    bed.start_scheduler();
    bed.create_all([0, 1].map(|rank| urgent(member("red", rank, 2, whole(2))))).await;
    bed.api.expect_event("red-1", "FailedScheduling").await;
    assert!(bed.explain("red-0")["makeRoom"].to_string().contains("Once it has waited 1h"));
    bed.set_policy("{preemption: false, makeRoom: {reserveAfter: 3s}}").await;
    let is_reserved = async |bed: &Testbed| {
        bed.extender.admin("/metrics").await.1.contains("toposched_reserved_cards 4")
    };
    eventually("a reservation", async || is_reserved(&bed).await).await;
    bed.extender.restart().await;
    eventually("the same reservation", async || is_reserved(&bed).await).await;

    bed.create(pod("small", whole(1))).await;
    bed.api.expect_event("small", "kept for the gang `default/red`").await;
    // A pod of the same priority may still use the room.
    bed.running(name(&bed.create(urgent(pod("peer", whole(1)))).await)).await;
    for gone in ["ant", "bee", "peer"] {
        bed.delete(gone).await;
    }
    assert_eq!(nodes_of(&bed, "red", 2).await, ["elm", "oak"]);
    assert_eq!(survivors(&bed).await, ["cat", "dog", "red-0", "red-1"]);
    bed.finish().await;
}

#[tokio::test]
async fn a_reservation_from_equals_yields_to_a_higher_priority_and_ends_with_its_pod() {
    let mut bed = testbed!([node("oak", 4, 16_000)]);
    bed.set_policy("makeRoom: {reserveFromEqualsAfter: 0s}").await;
    run_all(&bed, [on("ant", "oak", 0..1)]).await;
    bed.start_scheduler();
    bed.create(pod("large", whole(4))).await;
    bed.api.expect_event("large", "RoomReserved").await;
    bed.create(pod("later", whole(1))).await;
    bed.api.expect_event("later", "kept for pod default/large").await;
    bed.running(name(&bed.create(urgent(pod("vip", whole(1)))).await)).await;
    bed.delete("large").await;
    bed.running("later").await;
    bed.finish().await;
}
