use super::{movable, on, run_all, survivors};
use crate::harness::*;

#[tokio::test]
async fn a_pod_that_opted_in_is_moved_once_and_both_places_are_kept() {
    let mut bed = testbed!(["elm", "fir", "oak"].map(|name| node(name, 4, 16_000)));
    let opted_in = on("orphan", "fir", 0..1).annotated("toposched.io/movable", "true");
    run_all(
        &bed,
        [
            movable(on("ant", "oak", 0..2), "ants"),
            on("fixed", "elm", 0..2),
            opted_in,
            on("rest", "fir", 1..4),
        ],
    )
    .await;
    bed.start_scheduler();
    bed.create(pod("large", whole(4))).await;
    bed.api.expect_event("large", "FailedScheduling").await;
    let step = bed.explain("large")["makeRoom"][0].take();
    let expected = "With `makeRoom.moveAfter: 0s` in the policy, toposched would move 1 pod: default/ant from oak to elm";
    assert_eq!(step["summary"], expected);
    assert_eq!(bed.count_running().await, 4);

    bed.set_policy("makeRoom: {moveAfter: 0s}").await;
    assert_eq!(bed.node_of("large").await, "oak");
    bed.api.expect_event("ant", "to make room for pod default/large").await;
    bed.create(pod("thief", whole(2))).await;
    bed.api.expect_event("thief", "kept for pod default/ant#replacement").await;
    let limits = on("", "", 0..2)["spec"]["containers"][0]["resources"]["limits"].take();
    bed.create(movable(pod("ant-again", limits), "ants")).await;
    assert_eq!(bed.node_of("ant-again").await, "elm");
    assert_eq!(bed.extender.metric("toposched_evictions_total{cause=\"move\"}").await, 1);

    // Moving it again would free elm, but it has only just arrived there.
    for gone in ["thief", "fixed", "rest"] {
        bed.delete(gone).await;
    }
    bed.set_policy("makeRoom: {moveAfter: 0s, reserveAfter: 0s}").await;
    bed.create(pod("next", whole(4))).await;
    bed.api.expect_event("next", "RoomReserved").await;
    assert_eq!(survivors(&bed).await, ["ant-again", "large", "orphan"]);
    bed.finish().await;
}

#[tokio::test]
async fn the_place_of_a_replacement_that_never_comes_goes_to_a_waiting_pod() {
    let mut bed = testbed!(["elm", "oak"].map(|name| node(name, 4, 16_000)));
    run_all(&bed, [movable(on("ant", "oak", 0..2), "ants"), on("fixed", "elm", 0..2)]).await;
    bed.start_scheduler();
    bed.set_policy("makeRoom: {moveAfter: 0s}").await;
    bed.create(pod("large", whole(4))).await;
    assert_eq!(bed.node_of("large").await, "oak");
    bed.create(pod("next", whole(2))).await;
    bed.api.expect_event("next", "kept for pod default/ant#replacement").await;
    assert_eq!(bed.node_of("next").await, "elm");
    bed.finish().await;
}

#[test]
fn simulate_replays_jobs_that_wait_and_writes_where_each_ran() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let [policy, timeline, plot] = ["policy.yaml", "timeline.csv", "waits.svg"].map(path);
    std::fs::write(&policy, "makeRoom: {moveAfter: 0s}").unwrap();
    let jobs = "job_id,submission_time,duration,num_gpu\na,0,100,4\nb,0,900,4\nc,0,100,4\nd,0,900,4\nlarge,10,50,8\n";
    let args = [
        "simulate",
        "--jobs=-",
        "--node-count=2",
        "--policy",
        &policy,
        "--timeline",
        &timeline,
        "--plot",
        &plot,
    ];
    let rows = toposched_json(&args, jobs);
    assert_eq!(
        list(&rows)[1..].iter().map(|row| text(&row["policy"])).collect::<Vec<_>>(),
        ["pooled", "spread", "best-fit"]
    );
    assert_eq!((&rows[0]["moves"], &rows[0]["by_size"]), (&json!(1), &rows[1]["by_size"]));
    let timeline = std::fs::read_to_string(timeline).unwrap();
    assert!(
        timeline.starts_with("job,node,cards,start,end\n") && timeline.lines().count() == 7,
        "{timeline}"
    );
    assert!(
        timeline.ends_with(",0|1|2|3|4|5|6|7,100,150\n") && timeline.contains(",100,1200\n"),
        "{timeline}"
    );
    assert!(std::fs::read_to_string(plot).unwrap().contains("Mean wait"));
}
