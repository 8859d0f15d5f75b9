//! Bind: the node lock, the device plugin, and Bindings that go astray.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;

use crate::harness::*;

#[tokio::test]
async fn an_uncontended_bind_is_three_writes_of_what_the_plugin_and_monitor_read() {
    let bed = testbed!([node("oak", 1, 20_000), node("elm", 1, 20_000)], Setup::proxied());
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["oak"]);
    let ant = bed.create(pod("ant", slice(6000).and("nvidia.com/gpucores", 25))).await;
    bed.wait_until_pod_is_seen("ant").await;
    bed.proxy.take_requests();
    bed.extender.filter(&ant, &["oak", "elm"]).await;
    assert_eq!(bed.extender.prioritize(&ant, &["oak", "elm"]).await, [10, 9]);
    assert_eq!(bed.proxy.take_requests(), [""; 0]);

    bed.extender.bind(&ant, "oak").await.unwrap();
    eventually("the label", async || {
        bed.api.pod("ant").await["metadata"]["labels"]["hami.io/vgpu-node"] == "oak"
    })
    .await;
    let bound = bed.api.pod("ant").await;
    let time = annotation(&bound, "hami.io/bind-time").unwrap();
    let expected = json!({
        ALLOCATED: "oak-0,NVIDIA,6000,25:;", TO_ALLOCATE: "oak-0,NVIDIA,6000,25:;", "hami.io/vgpu-node": "oak",
        "hami.io/bind-phase": "allocating", "hami.io/bind-time": time, "hami.io/vgpu-time": time,
    });
    assert_eq!(bound["metadata"]["annotations"], expected);
    assert!(time.parse::<i64>().unwrap().abs_diff(Timestamp::now().as_second()) < 600);
    assert!(bed.api.lock("oak").await.unwrap().ends_with("Z,default,ant"));
    assert_eq!(bed.extender.bind(&ant, "oak").await, Ok(()), "a repeated bind is harmless");
    assert!(bed.extender.bind(&ant, "elm").await.unwrap_err().contains("already bound"));

    bed.kubelet.behaviour.send_replace(Default::default());
    bed.running("ant").await;
    let writes: Vec<_> = bed
        .proxy
        .take_requests()
        .into_iter()
        .filter(|request| !request.starts_with("GET") && !request.ends_with("/events"))
        .collect();
    assert_eq!(
        writes,
        [
            "PATCH /api/v1/nodes/oak".into(),
            format!("POST {PODS}/ant/binding"),
            format!("PATCH {PODS}/ant")
        ]
    );
    bed.finish().await;
}

#[tokio::test]
async fn f3_pods_admitted_out_of_order_get_their_own_cards() {
    let bed = testbed!([node("oak", 2, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| {
        (kubelet.newest_first, kubelet.delay) = (true, Duration::from_millis(300))
    });
    let pods = bed.create_all([pod("ant", whole(1)), pod("bee", whole(1))]).await;
    assert_eq!(
        join_all(pods.iter().map(|pod| bed.extender.bind(pod, "oak"))).await,
        [Ok(()), Ok(())]
    );
    bed.finish().await;
}

#[tokio::test]
async fn the_checker_catches_a_swap_when_nothing_takes_the_lock() {
    let bed = testbed!([node("oak", 2, 20_000)]);
    bed.kubelet
        .behaviour
        .send_modify(|kubelet| (kubelet.newest_first, kubelet.stalled) = (true, vec!["oak"]));
    for (name, record) in [("ant", "oak-0,NVIDIA,1,0:;"), ("bee", "oak-1,NVIDIA,1,0:;")] {
        let annotations = [
            (ALLOCATED, record),
            (TO_ALLOCATE, record),
            ("hami.io/vgpu-node", "oak"),
            ("hami.io/bind-time", "1"),
            ("hami.io/bind-phase", "allocating"),
        ];
        let unlocked = pod(name, slice(1)).with("nodeName", json!("oak"));
        bed.create(
            annotations.iter().fold(unlocked, |pod, (key, value)| pod.annotated(key, value)),
        )
        .await;
    }
    eventually("the kubelet to see both", async || bed.kubelet.has_seen("bee")).await;
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled.clear());
    bed.running("bee").await;
    // ant's admission fails on its drained entry, which the checker would report first.
    bed.api.delete_all(&format!("{PODS}/ant")).await;
    let complaint = AssertUnwindSafe(bed.check()).catch_unwind().await.unwrap_err();
    assert!(
        complaint
            .downcast_ref::<String>()
            .unwrap()
            .contains("bee got other cards than its record says")
    );
    bed.api.delete_all(PODS).await;
    bed.finish().await;
}

#[tokio::test]
async fn f6_forty_pods_queue_on_one_node_and_other_nodes_do_not_wait() {
    let bed = testbed!([node("oak", 4, 20_000), node("elm", 1, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| {
        (kubelet.delay, kubelet.stalled) = (Duration::from_millis(100), vec!["oak"]);
        kubelet.fast_plugin = true;
    });
    let pods =
        bed.create_all((0..40).map(|number| pod(&format!("pod-{number}"), slice(1000)))).await;
    let meanwhile = async {
        eventually("oak's queue to form", async || {
            bed.extender.used().await.values().map(|used| used[2]).sum::<u64>() == 40
        })
        .await;
        bed.place(pod("other", whole(1)), "elm").await;
        bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled.clear());
    };
    let (binds, ()) =
        tokio::join!(join_all(pods.iter().map(|pod| bed.extender.bind(pod, "oak"))), meanwhile);
    assert_eq!(binds, vec![Ok(()); 40]);
    bed.finish().await;
}

#[tokio::test]
async fn a_late_binding_cannot_land() {
    let bed = testbed!([node("oak", 1, 20_000)], Setup::proxied());
    let ant = bed.create(pod("ant", whole(1))).await;
    bed.proxy.cause(|trouble| trouble.bindings_swallowed = true);
    bed.extender.bind(&ant, "oak").await.unwrap_err();
    bed.proxy.cause(|trouble| trouble.bindings_swallowed = false);
    bed.place(pod("bee", whole(1)), "oak").await;

    let (path, binding) = bed.proxy.swallowed().remove(0);
    let late = bed.api.send("POST", &path, Some(&binding)).await;
    assert!(matches!(&late, Err(kube::Error::Api(status)) if status.code == 409), "{late:?}");
    bed.finish().await;
}

#[tokio::test]
async fn a_pod_edited_behind_the_watchs_back_still_binds() {
    let bed = testbed!([node("oak", 1, 20_000)], Setup::proxied());
    let ant = bed.create(pod("ant", whole(1))).await;
    bed.wait_until_pod_is_seen("ant").await;
    bed.proxy.cause(|trouble| trouble.watches_stalled = true);
    bed.api.annotate_pod("ant", "example.com/edit", "1").await;
    bed.extender.bind(&ant, "oak").await.unwrap();
    bed.finish().await;
}

#[tokio::test]
async fn a_strangers_lock_is_honoured_until_it_is_stale() {
    let bed = testbed!([node("oak", 8, 20_000)]);
    let [stranger, ant] =
        [bed.create(pod("stranger", whole(1))).await, bed.create(pod("ant", whole(1))).await];
    bed.api.annotate_node("oak", LOCK, format!("{:.0},default,stranger", Timestamp::now())).await;
    let release = async {
        linger().await;
        assert!(bed.api.pod("ant").await["spec"]["nodeName"].is_null());
        bed.api.annotate_node("oak", LOCK, Value::Null).await;
    };
    tokio::join!(bed.extender.bind(&ant, "oak"), release).0.unwrap();
    bed.running("ant").await;

    let vanished = format!("{:.0},default,vanished", Timestamp::now());
    for (number, stale) in [
        "2020-01-01T00:00:00Z,default,stranger",
        "2020-01-01T08:00:00+08:00",
        &vanished,
        "a,../b,c,d",
    ]
    .into_iter()
    .enumerate()
    {
        bed.api.annotate_node("oak", LOCK, stale).await;
        bed.place(pod(&format!("pod-{number}"), whole(1)), "oak").await;
    }
    let fenced = bed.api.pod("stranger").await;
    assert_ne!(fenced["metadata"]["resourceVersion"], stranger["metadata"]["resourceVersion"]);
    bed.finish().await;
}

#[tokio::test]
async fn an_overdue_hand_over_closes_its_node_until_the_pod_goes() {
    let bed = testbed!([node("oak", 2, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["oak"]);
    let pods = bed.create_all([pod("ant", whole(1)), pod("bee", whole(1))]).await;
    bed.extender.bind(&pods[0], "oak").await.unwrap();
    assert!(
        bed.extender
            .bind(&pods[1], "oak")
            .await
            .unwrap_err()
            .contains("has not finished giving cards")
    );
    bed.extender.expect_refusal(&pods[1], "oak", "has not finished giving cards").await;
    bed.api.expect_event("oak", "pod default/ant has not been given its cards").await;

    bed.delete("ant").await;
    bed.kubelet.behaviour.send_replace(Default::default());
    bed.extender.expect_fit(&pods[1], "oak").await;
    bed.extender.bind(&pods[1], "oak").await.unwrap();
    bed.finish().await;
}

#[tokio::test]
async fn a_shutdown_turns_waiting_binds_away_and_exits_cleanly() {
    let mut bed = testbed!([node("oak", 2, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["oak"]);
    let pods = bed.create_all([pod("ant", whole(1)), pod("bee", whole(1))]).await;
    bed.extender.bind(&pods[0], "oak").await.unwrap();
    let stop = async {
        eventually("bee to wait", async || bed.extender.used().await.len() == 2).await;
        bed.extender.process.signal("TERM");
    };
    assert!(
        tokio::join!(bed.extender.bind(&pods[1], "oak"), stop)
            .0
            .unwrap_err()
            .contains("shutting down")
    );
    assert_eq!(bed.extender.process.exit_code().await, 0);
    bed.extender.restart().await;
    bed.finish().await;
}

#[tokio::test]
async fn a_pod_that_admission_freezes_harms_at_most_the_node_whose_lock_names_it() {
    let mut bed = testbed!([node("oak", 1, 20_000)]);
    let frozen = bed.create(pod("frozen", whole(1))).await;
    bed.deny_writes_to("frozen", &["pods", "pods/binding"]).await;
    assert!(bed.extender.bind(&frozen, "oak").await.unwrap_err().contains("denied"));
    assert!(bed.extender.used().await.is_empty() && bed.api.lock("oak").await.is_none());

    bed.api.annotate_node("oak", LOCK, "2020-01-01T00:00:00Z,default,frozen").await;
    bed.extender.restart().await;
    bed.api.expect_event("oak", "pod default/frozen cannot be patched").await;
    bed.extender.expect_refusal(&bed.create(pod("ant", whole(1))).await, "oak", "stale lock").await;
    bed.delete("frozen").await;
    bed.place(pod("bee", whole(1)), "oak").await;
    bed.finish().await;
}
