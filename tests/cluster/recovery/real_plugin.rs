//! An Xid under a running gang, from the plugin's first sight of it to Prometheus' alert.

use super::*;
use crate::gangs::{LEVEL, member, nodes_of, use_rack_labels};
use crate::hand_over::real_plugin::start_plugins;
use crate::monitoring::expect_alerts;

#[test_with::executable(promtool)]
#[tokio::test]
async fn the_alerts_fire_for_a_fault_and_not_for_maintenance() {
    let bed = testbed!([node("oak", 2, 16_000).annotated("toposched.io/maintenance-cards", "1")]);
    bed.place(pod("ant", whole(1)), "oak").await;
    expect_alerts(&bed.extender.admin("/metrics").await.1, &[]);
    set_health(&bed, "oak", 2, &[0]).await;
    bed.api.expect_event("ant", "CardFault").await;
    expect_alerts(
        &bed.extender.admin("/metrics").await.1,
        &["ToposchedFaultyCards", "ToposchedPodsOnFaultyCards"],
    );
    bed.finish().await;
}

#[test_with::env(HAMI_PLUGIN_BIN)]
#[test_with::executable(promtool)]
#[tokio::test]
async fn an_xid_under_a_gang_ends_with_the_gang_whole_on_healthy_cards() {
    let (mut bed, names) = (testbed!([]), ["a1", "a2", "b1", "b2"]);
    let plugins = start_plugins(&bed, &names, 2).await;
    for name in names {
        bed.api.patch(&format!("{NODES}/{name}"), json!({}).labelled("rack", &name[..1])).await;
    }
    use_rack_labels(&bed).await;
    bed.start_scheduler();
    let gang = || {
        (0..2).map(|rank| {
            member("job", rank, 2, whole(2)).annotated(LEVEL, "rack").labelled(OPT_IN, "grace")
        })
    };
    bed.create_all(gang()).await;
    let before = nodes_of(&bed, "job", 2).await;

    plugins.iter().find(|plugin| plugin.node == before[0]).unwrap().raise_xid_79(1);
    bed.api.expect_event(&before[0], "fault CardUnhealthy on card 1").await;
    bed.api.expect_event("job-0", "EvictedForFault").await;
    wait_until_gone(&bed, &["job-0", "job-1"]).await;
    bed.create_all(gang()).await;
    let after = nodes_of(&bed, "job", 2).await;
    assert!(after.iter().all(|node| !before.contains(node)), "{before:?}, then {after:?}");
    assert_eq!(bed.extender.metric("toposched_evictions_total{cause=\"fault\"}").await, 2);
    expect_alerts(&bed.extender.admin("/metrics").await.1, &["ToposchedFaultyCards"]);
    bed.finish().await;
}
