//! Two replicas and one Lease.

use std::time::{Duration, Instant};

use axum::http::Request;

use crate::harness::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/toposched/leases/toposched";

/// Four renewals take longer than a standby waits before it takes over from a dead leader.
async fn wait_for_renewals(bed: &Testbed) {
    let renewed = async || bed.api.get(LEASE).await["spec"]["renewTime"].take();
    for _ in 0..4 {
        let last = renewed().await;
        eventually("a renewal of the Lease", async || renewed().await != last).await;
    }
}

#[tokio::test]
async fn f8_a_standby_relays_and_grants_nothing_until_it_has_caught_up() {
    let mut bed = testbed!([node("oak", 1, 20_000)], Setup::args(&["--leader-elect"]));
    let mut second = bed.start_replica(&[]).await;
    let pods = bed.create_all([pod("ant", whole(1)), pod("bee", whole(1))]).await;
    second.expect_fit(&pods[0], "oak").await;
    second.bind(&pods[0], "oak").await.unwrap();
    assert!(bed.extender.grants().await && !second.grants().await);

    let lease = bed.api.get(LEASE).await;
    let peer = annotation(&lease, "toposched.io/peer-address").unwrap();
    let stranger = Request::post(format!("http://{peer}/bind")).body("{}".into()).unwrap();
    assert_eq!(http(stranger).await.0, 401);

    bed.extender.process.kill();
    let start = Instant::now();
    eventually("the standby to lead", async || {
        assert!(second.bind(&pods[1], "oak").await.is_err());
        second.grants().await
    })
    .await;
    println!("failover after a crash: {:?}", start.elapsed());
    assert!(matches!(second.filter(&pods[1], &["oak"]).await[0], Verdict::Failed(_)));

    bed.extender.restart().await;
    wait_for_renewals(&bed).await;
    assert!(second.grants().await && !bed.extender.grants().await);
    second.process.signal("TERM");
    let start = Instant::now();
    eventually("the first to lead again", async || bed.extender.grants().await).await;
    println!("failover after a clean stop: {:?}", start.elapsed());
    assert_eq!(second.process.exit_code().await, 0);
    bed.finish().await;
}

#[tokio::test]
async fn a_paused_leader_that_wakes_cannot_give_a_card_away_again() {
    let setup = Setup { proxied: true, ..Setup::args(&["--leader-elect"]) };
    let bed = testbed!([node("oak", 1, 20_000)], setup);
    let mut second = bed.start_replica(&[]).await;
    let pods = bed.create_all([pod("ant", whole(1)), pod("bee", whole(1))]).await;
    bed.extender.expect_fit(&pods[1], "oak").await;
    bed.extender.process.signal("STOP");
    eventually("the standby to lead", async || second.grants().await).await;
    second.bind(&pods[0], "oak").await.unwrap();
    bed.running("ant").await;

    bed.proxy.cause(|trouble| trouble.watches_stalled = true);
    bed.extender.process.signal("CONT");
    assert!(bed.extender.bind(&pods[1], "oak").await.is_err());
    bed.proxy.cause(|trouble| trouble.watches_stalled = false);
    second.process.signal("TERM");
    second.process.exit_code().await;
    eventually("the first to lead again", async || bed.extender.grants().await).await;
    bed.finish().await;
}

#[tokio::test]
async fn a_pause_of_the_api_server_changes_no_leader() {
    let bed = testbed!([node("oak", 1, 20_000)], Setup::args(&["--leader-elect"]));
    let second = bed.start_replica(&[]).await;
    let lease = async || bed.api.get(LEASE).await["spec"].take();
    let before = lease().await;
    bed.plane.signal_api_server("STOP");
    // Longer than the Lease lasts.
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert_eq!(bed.extender.admin("/readyz").await.0, 503);
    bed.plane.signal_api_server("CONT");
    bed.place(pod("ant", whole(1)), "oak").await;
    bed.extender.wait_until_ready().await;
    wait_for_renewals(&bed).await;
    assert_eq!(lease().await["holderIdentity"], before["holderIdentity"]);
    assert!(!second.grants().await && !bed.extender.process.log().contains("no longer leads"));
    drop(second);
    bed.finish().await;
}
