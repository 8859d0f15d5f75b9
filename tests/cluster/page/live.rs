//! The page of a server on a real control plane.

use super::*;
use crate::gangs::{member, use_rack_labels};
use crate::make_room::{movable, on, run_all};

#[test_with::executable(chromedriver)]
#[tokio::test]
async fn jobs_are_found_after_a_restart_and_frozen_data_shows_its_age() {
    let nodes = ["elm", "fir", "oak"].map(|name| node(name, 4, 16_000).labelled("rack", "r1"));
    let mut bed = testbed!(nodes);
    use_rack_labels(&bed).await;
    run_all(&bed, [movable(on("ant", "oak", 0..2), "ants"), on("fixed", "elm", 0..2)]).await;
    bed.start_scheduler();
    let pinned = json!({"kubernetes.io/hostname": "fir"});
    bed.create_all(
        (0..2).map(|rank| member("red", rank, 2, whole(2)).with("nodeSelector", pinned.clone())),
    )
    .await;
    bed.create_all((0..2).map(|rank| member("blue", rank, 2, whole(4)))).await;
    bed.running("red-0").await;
    bed.running("red-1").await;
    bed.extender.restart().await;

    let directory = tempfile::tempdir().unwrap();
    let page = Browser::start(directory.path()).await;
    page.open(&bed.extender.admin_url).await;
    for (job, answer) in [
        ("red", "has 2 pods bound to fir, in rack r1"),
        ("blue", "has 2 pods waiting. Pod blue-0 does not fit"),
    ] {
        page.search(job).await;
        page.click(&format!("#results [href='#job/default/{job}']")).await;
        page.expect("#details", answer).await;
        assert!(text(&bed.explain(job)["summary"]).starts_with(answer));
    }

    for member in ["blue-0", "blue-1"] {
        bed.delete(member).await;
    }
    bed.set_policy("makeRoom: {moveAfter: 0s}").await;
    assert_eq!(bed.node_of(name(&bed.create(pod("large", whole(4))).await)).await, "oak");
    page.click("#details .back").await;
    page.expect("#held", "default/ant\t2\telm\tThe pod is moving from oak").await;

    bed.plane.signal_api_server("STOP");
    page.expect("#state", "seconds old, because toposched gets no updates from the API server")
        .await;
    let summary = bed.extender.api("summary").await;
    assert!(summary["ageSeconds"].as_f64().unwrap() > 10.0, "{summary}");
    for width in WIDTHS {
        page.set_width(width).await;
        page.eval("scrollTo(0, document.body.scrollHeight)").await;
        page.wait_until("scrollY > 0").await;
        page.expect_in_view("#state.stale").await;
        page.screenshot(&format!("stale-{width}")).await;
    }
    assert_eq!(bed.extender.api("summary").await["time"], summary["time"]);
    bed.plane.signal_api_server("CONT");
    page.wait_until("!document.querySelector('#state.stale')").await;
    drop(page);
    bed.create(movable(pod("ant-again", whole(2)), "ants")).await;
    bed.running("ant-again").await;
    bed.finish().await;
}
