//! The Binding webhook, called by the real API server.

use std::time::Duration;

use futures::future::join_all;

use super::bridge::{ALLOCATED_STATUS, member};
use crate::harness::*;

#[tokio::test]
async fn f3_f7_members_on_one_node_take_turns_and_get_their_own_cards() {
    let bridge = bridge!([node("oak", 3, 20_000)], Setup::proxied());
    bridge.kubelet.behaviour.send_modify(|kubelet| {
        (kubelet.newest_first, kubelet.delay) = (true, Duration::from_millis(200))
    });
    // Neither has the watch seen these pods, nor was there a trial; and their records are stale.
    bridge.proxy.cause(|trouble| trouble.watches_stalled = true);
    let stale = |number| {
        member("gang", number, whole(1))
            .annotated(ALLOCATED, "oak-0,NVIDIA,1,0:;")
            .annotated("example.com/own", "kept")
    };
    let pods = bridge.create_all((0..3).map(stale)).await;
    let catch_up = async {
        eventually("all three claims", async || bridge.holds().await == 3).await;
        bridge.proxy.cause(|trouble| trouble.watches_stalled = false);
    };
    let (binds, ()) =
        tokio::join!(join_all(pods.iter().map(|pod| bridge.send_binding(pod, "oak"))), catch_up);
    assert_eq!(binds, [Ok(()), Ok(()), Ok(())]);
    assert_eq!(annotation(&bridge.running("gang-2").await, "example.com/own"), Some("kept"));
    eventually("the label", async || {
        bridge.api.pod("gang-2").await["metadata"]["labels"]["hami.io/vgpu-node"] == "oak"
    })
    .await;
    assert_eq!(bridge.check().await.len(), 3);
    bridge.finish().await;
}

#[tokio::test]
async fn f19_a_fault_between_trial_and_binding_moves_the_pod_or_denies_it() {
    let bridge = bridge!([node("oak", 2, 20_000)]);
    let pods = bridge.create_all([pod("ant", whole(1)), pod("bee", whole(1))]).await;
    bridge.event("allocate", &pods[0], "oak", ALLOCATED_STATUS).await;
    assert!(bridge.extender.used().await.contains_key("oak-0"));
    bridge.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[0])).await;
    eventually("the fault", async || bridge.extender.ledger().await[0]["faults"][0].is_object())
        .await;
    bridge.send_binding(&pods[0], "oak").await.unwrap();
    assert!(annotation(&bridge.running("ant").await, ALLOCATED).unwrap().starts_with("oak-1"));
    assert!(bridge.send_binding(&pods[1], "oak").await.unwrap_err().contains("21000024"));
    bridge.finish().await;
}

#[tokio::test]
async fn dry_runs_pods_without_cards_and_our_own_bindings_pass_untouched() {
    let bridge = bridge!([node("oak", 2, 20_000)]);
    bridge
        .register_webhook(&bridge.rotate_certificate(), |hook| hook["matchConditions"] = json!([]))
        .await;
    let pods = bridge
        .create_all([pod("ant", whole(1)), pod("too-big", whole(3)), pod("plain", json!({}))])
        .await;
    let dry_run = async |pod| {
        let path = format!("{PODS}/{}/binding?dryRun=All", name(pod));
        bridge.volcano.send("POST", &path, Some(&binding_of(pod, "oak"))).await.is_ok()
    };
    assert_eq!([dry_run(&pods[0]).await, dry_run(&pods[1]).await], [true, false]);
    assert_eq!((bridge.holds().await, bridge.api.lock("oak").await), (0, None));
    assert_eq!(bridge.api.pod("ant").await, pods[0]);

    bridge.send_binding(&pods[2], "oak").await.unwrap();
    assert!(bridge.running("plain").await["metadata"]["annotations"].is_null());
    bridge.extender.bind(&pods[0], "oak").await.unwrap();
    bridge.finish().await;
}

#[tokio::test]
async fn the_api_server_honours_the_fence_that_the_webhook_adds() {
    let bridge = bridge!([node("oak", 1, 20_000)], Setup::proxied());
    let ant = bridge.create(pod("ant", whole(1))).await;
    bridge.wait_until_pod_is_seen("ant").await;
    // The pod changes after its version was read, while the lock is on its way.
    bridge.proxy.take_requests();
    bridge.proxy.cause(|trouble| trouble.write_delay = Duration::from_secs(2));
    let edit = async {
        eventually("the lock", async || {
            bridge.proxy.take_requests().contains(&"PATCH /api/v1/nodes/oak".into())
        })
        .await;
        bridge.api.annotate_pod("ant", "example.com/edit", "1").await;
    };
    let error = tokio::join!(bridge.send_binding(&ant, "oak"), edit).0.unwrap_err();
    assert!(error.contains("Precondition failed: ResourceVersion"), "{error}");
    bridge.proxy.cause(|trouble| trouble.write_delay = Duration::ZERO);
    eventually("the cleanup", async || {
        bridge.holds().await == 0 && bridge.api.lock("oak").await.is_none()
    })
    .await;
    bridge.send_binding(&ant, "oak").await.unwrap();
    bridge.finish().await;
}

#[tokio::test]
async fn a_bind_that_fails_after_admission_is_cleaned_up() {
    let bridge = bridge!([node("oak", 1, 20_000)]);
    let ant = bridge.create(pod("ant", whole(1))).await;
    bridge.deny_writes_to("ant", &["pods/binding"]).await;
    for scheduler_reports_it in [false, true] {
        let fence = async || {
            annotation(&bridge.api.pod("ant").await, "toposched.io/touched").map(str::to_owned)
        };
        let before = fence().await;
        assert!(
            bridge
                .send_binding(&ant, "oak")
                .await
                .unwrap_err()
                .contains("ValidatingAdmissionPolicy")
        );
        assert_eq!(bridge.holds().await, 1);
        if scheduler_reports_it {
            // With the lock out of the way, nothing but an unconfirmed hold would be fenced.
            bridge.api.annotate_node("oak", LOCK, Value::Null).await;
            bridge
                .api
                .patch(&format!("{PODS}/ant/status"), json!({"status": {"message": "bind failed"}}))
                .await;
        }
        eventually("the cleanup", async || {
            bridge.holds().await == 0 && bridge.api.lock("oak").await.is_none()
        })
        .await;
        assert_eq!(fence().await == before, scheduler_reports_it);
    }
    bridge.place(pod("bee", whole(1)), "oak").await;
    bridge.finish().await;
}

#[tokio::test]
async fn while_toposched_is_down_only_volcanos_binds_wait() {
    let mut bridge = bridge!([node("oak", 1, 20_000)]);
    let pods = bridge.create_all([pod("ant", whole(1)), pod("other", json!({}))]).await;
    let own_pods = "/api/v1/namespaces/toposched/pods";
    let own = bridge.api.create(own_pods, &pod("toposched", json!({}))).await;
    bridge.extender.process.kill();

    assert!(
        bridge.send_binding(&pods[0], "oak").await.unwrap_err().contains("failed calling webhook")
    );
    let kube_scheduler = Api::connect(&bridge.plane.kubeconfig_of("system:kube-scheduler")).await;
    kube_scheduler.create(&format!("{PODS}/other/binding"), &binding_of(&pods[1], "oak")).await;
    bridge.volcano.create(&format!("{own_pods}/toposched/binding"), &binding_of(&own, "oak")).await;

    bridge.api.delete_all(own_pods).await;
    bridge.extender.restart().await;
    bridge.send_binding(&pods[0], "oak").await.unwrap();
    bridge.finish().await;
}

#[tokio::test]
async fn hundreds_of_waiting_bindings_leave_room_for_our_own_requests() {
    const BUSY: [&str; 8] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7"];
    let bridge =
        bridge!(BUSY.iter().chain(&["oak"]).map(|name| node(name, 8, 20_000)).collect::<Vec<_>>());
    bridge.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = BUSY.into());
    let pods = bridge.create_all((0..640).map(|number| member("gang", number, slice(100)))).await;
    let waiting = join_all(
        pods.iter().zip(BUSY.iter().cycle()).map(|(pod, node)| bridge.send_binding(pod, node)),
    );
    let meanwhile = async {
        let queued = async || {
            let levels =
                bridge.api.get("/debug/api_priority_and_fairness/dump_priority_levels").await;
            let waiting = |line: &str| line.split(',').nth(4)?.trim().parse::<u32>().ok();
            levels.as_str().unwrap().lines().filter_map(waiting).any(|requests| requests > 0)
        };
        eventually("the API server to run out of seats", queued).await;
        bridge.place(pod("ant", whole(1)), "oak").await;
    };
    tokio::select! {
        _ = waiting => panic!("the Bindings ended first"),
        () = meanwhile => {}
    }
    let closed = bridge.extender.ledger().await.iter().any(|node| !node["closed"].is_null());
    assert!(!closed, "our bind got through only once the waiting Bindings were turned away");
    bridge.finish().await;
}

#[tokio::test]
async fn a_binding_whose_sender_hangs_up_gives_up_its_place() {
    let bridge = bridge!([node("oak", 2, 20_000)]);
    bridge.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["oak"]);
    let pods = bridge.create_all([pod("ant", whole(1)), pod("bee", whole(1))]).await;
    bridge.send_binding(&pods[0], "oak").await.unwrap();
    tokio::select! {
        _ = bridge.send_binding(&pods[1], "oak") => panic!("bee did not wait"),
        () = eventually("bee to wait", async || bridge.holds().await == 2) => {}
    }
    eventually("bee's claim to go", async || bridge.holds().await == 1).await;
    assert!(
        bridge.extender.ledger().await[0]["closed"].is_null(),
        "it went only when the node closed"
    );
    bridge.finish().await;
}
