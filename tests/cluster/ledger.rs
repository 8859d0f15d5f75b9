//! Who holds what, while watches lag, break and list again.

use futures::future::join_all;

use crate::harness::*;

#[tokio::test]
async fn f1_of_three_halves_exactly_two_bind() {
    let bed = testbed!([node("oak", 1, 20_000), node("elm", 1, 20_000)], Setup::proxied());
    bed.proxy.cause(|trouble| trouble.watches_stalled = true);
    let pods = bed.create_all(["ant", "bee", "cat"].map(|name| pod(name, slice(10_000)))).await;
    for pod in &pods {
        // Two nodes fit, so filter reserves nothing and bind alone has to decide.
        assert_eq!(bed.extender.filter(pod, &["oak", "elm"]).await, [Verdict::Fits, Verdict::Fits]);
    }
    let catch_up = async {
        eventually("two binds to hold cards", async || {
            bed.extender.used().await.get("oak-0").is_some_and(|used| used[0] == 20_000)
        })
        .await;
        bed.proxy.cause(|trouble| trouble.watches_stalled = false);
    };
    let (binds, ()) =
        tokio::join!(join_all(pods.iter().map(|pod| bed.extender.bind(pod, "oak"))), catch_up);
    assert_eq!(binds.iter().filter(|bind| bind.is_ok()).count(), 2, "{binds:?}");
    bed.finish().await;
}

#[tokio::test]
async fn a_reservation_is_replaced_on_retry_dropped_with_its_pod_and_expires() {
    let bed = testbed!([node("oak", 1, 20_000), node("elm", 1, 20_000)]);
    let pods = bed.create_all(["ant", "bee", "cat"].map(|name| pod(name, whole(1)))).await;
    let held = async || bed.extender.used().await.into_keys().collect::<Vec<_>>();
    bed.extender.expect_fit(&pods[0], "oak").await;
    bed.extender.expect_refusal(&pods[1], "oak", "memory").await;
    bed.extender.expect_fit(&pods[0], "elm").await;
    assert_eq!(held().await, ["elm-0"]);

    assert_eq!(bed.extender.prioritize(&pods[2], &["elm", "oak"]).await, [0, 10]);
    bed.delete("cat").await;
    eventually("cat's reservation to go before ant's older one", async || {
        held().await == ["elm-0"]
    })
    .await;
    eventually("ant's reservation to expire", async || held().await.is_empty()).await;
    bed.finish().await;
}

#[tokio::test]
async fn f4_a_delete_that_the_watch_missed_is_found_by_the_relist() {
    let bed = testbed!([node("oak", 8, 20_000), node("elm", 1, 20_000)], Setup::proxied());
    bed.place(pod("ant", whole(8)), "oak").await;
    bed.report_faults("oak", &node_fault("22000026")).await;
    let bee = bed.create(pod("bee", whole(8))).await;
    bed.extender.expect_refusal(&bee, "oak", "22000026").await;

    bed.proxy.cause(|trouble| trouble.watches_stalled = true);
    bed.delete("ant").await;
    bed.api.delete_all(&format!("{NODES}/elm")).await;
    bed.api.delete_all("/api/v1/namespaces/kube-system/configmaps/dpuinfo-oak").await;
    bed.proxy.cause(|trouble| (trouble.watch_generation, trouble.watches_stalled) = (1, false));
    bed.extender.expect_refusal(&bee, "elm", "unknown").await;
    bed.extender.expect_fit(&bee, "oak").await;
    bed.extender.bind(&bee, "oak").await.unwrap();
    bed.finish().await;
}

#[tokio::test]
async fn f5_a_pod_seen_many_times_counts_once() {
    let bed = testbed!([node("oak", 8, 20_000)]);
    bed.place(pod("ant", whole(4)), "oak").await;
    for edit in 0..5 {
        bed.api.annotate_pod("ant", "example.com/edit", edit.to_string()).await;
    }
    bed.place(pod("bee", whole(4)), "oak").await;
    assert!(bed.extender.used().await.values().eq([&[20_000, 0, 1]; 8]));
    bed.finish().await;
}

#[tokio::test]
async fn hamis_pods_are_adopted_but_its_leftovers_and_forgeries_are_not() {
    let bed = testbed!([node("oak", 3, 20_000)]);
    let on_oak = |pod: Value| pod.with("nodeName", json!("oak"));
    bed.create(
        pod("unbound", whole(1))
            .annotated(ALLOCATED, "oak-1,NVIDIA,20000,0:;")
            .annotated("hami.io/vgpu-node", "oak"),
    )
    .await;
    bed.create_running(
        on_oak(pod("cardless", json!({"cpu": "1500m"})))
            .annotated(ALLOCATED, "oak-2,NVIDIA,20000,0:;"),
    )
    .await;
    let record = "oak-0,NVIDIA,7000,30:;";
    bed.create_running(
        on_oak(pod("adopted", slice(7000)))
            .annotated(ALLOCATED, record)
            .annotated(TO_ALLOCATE, record),
    )
    .await;
    let held = checker::Amounts::from([("oak-0".into(), [7000, 30, 1])]);
    eventually("the adoption", async || bed.extender.used().await == held).await;
    assert_eq!(bed.extender.ledger().await[0]["requested"]["cpuMilli"], 1500);

    bed.api.annotate_pod("adopted", ALLOCATED, "oak-0,NVIDIA,1,0:;").await;
    bed.wait_until_pod_is_seen("adopted").await;
    assert_eq!(bed.extender.used().await, held, "an edit never shrinks a hold");
    bed.api
        .patch(&format!("{PODS}/adopted/status"), json!({"status": {"phase": "Succeeded"}}))
        .await;
    bed.place(pod("bee", whole(3)), "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_pod_with_no_record_closes_only_its_own_node() {
    let bed = testbed!([node("oak", 2, 20_000), node("elm", 2, 20_000)]);
    bed.create_running(pod("intruder", whole(1)).with("nodeName", json!("oak"))).await;
    let ant = bed.create(pod("ant", whole(1))).await;
    bed.extender.expect_refusal(&ant, "oak", "no readable record").await;
    bed.extender.expect_fit(&ant, "elm").await;
    bed.api.expect_event("oak", "pod default/intruder").await;
    assert!(
        bed.extender
            .admin("/metrics")
            .await
            .1
            .contains(r#"toposched_closed_nodes{reason="UnrecordedPod"} 1"#)
    );
    bed.api.delete_all(&format!("{PODS}/intruder")).await;
    bed.extender.expect_fit(&ant, "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn an_api_server_restart_is_survived_and_nothing_is_granted_before_the_first_list() {
    let mut bed = testbed!([node("oak", 2, 20_000)]);
    bed.place(pod("ant", whole(1)), "oak").await;
    bed.plane.restart_api_server().await;
    bed.delete("ant").await;
    bed.place(pod("bee", whole(2)), "oak").await;

    let cat = bed.create(pod("cat", whole(1))).await;
    bed.plane.signal_api_server("STOP");
    bed.extender.respawn();
    eventually("a live extender", async || bed.extender.admin("/healthz").await.0 == 200).await;
    assert_eq!(bed.extender.admin("/readyz").await.0, 503);
    let filtered = bed.extender.call("filter", json!({"Pod": cat, "NodeNames": ["oak"]})).await;
    assert!(filtered["Error"].as_str().unwrap().contains("not ready"));
    assert!(bed.extender.bind(&cat, "oak").await.unwrap_err().contains("not ready"));
    bed.plane.signal_api_server("CONT");
    bed.extender.wait_until_ready().await;
    bed.finish().await;
}
