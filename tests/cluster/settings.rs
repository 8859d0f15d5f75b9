//! The policy, HAMi's device configuration and the node selector.

use crate::harness::*;

const PACK: &str = "weights: {fragmentation: 0, binpack: 50, spread: 0}";
const SPREAD: &str = "weights: {fragmentation: 0, binpack: 0, spread: 50}";

/// Waits until an unbound pod would go to `oak`, the fuller node, or would not.
async fn expect_packing(bed: &Testbed, packs: bool) {
    let mut probe = pod("probe", slice(1));
    probe["metadata"]["uid"] = json!("probe");
    eventually("the policy to apply", async || {
        (bed.extender.prioritize(&probe, &["oak", "elm"]).await == [10, 0]) == packs
    })
    .await;
    bed.extender.filter(&probe, &[]).await;
}

#[tokio::test]
async fn editing_the_weights_changes_the_next_placement() {
    let mut bed = testbed!([node("oak", 2, 20_000), node("elm", 2, 20_000)]);
    bed.place(pod("seed", slice(10_000)), "oak").await;
    bed.start_scheduler();
    for (name, policy, node) in [("ant", SPREAD, "elm"), ("bee", PACK, "oak")] {
        bed.set_policy(policy).await;
        expect_packing(&bed, policy == PACK).await;
        bed.create(pod(name, slice(1000))).await;
        assert_eq!(bed.node_of(name).await, node);
    }

    bed.create(pod("cat", slice(1000)).annotated("toposched.io/policy", "sprad")).await;
    bed.api.expect_event("cat", "unknown policy `sprad`; did you mean `spread`?").await;
    bed.set_policy(&format!("{PACK}\npolicies:\n  sprad:\n    {SPREAD}")).await;
    assert_eq!(bed.node_of("cat").await, "elm");
    bed.finish().await;
}

#[tokio::test]
async fn a_broken_policy_leaves_the_last_good_one_in_force_across_a_restart() {
    let file = repository("policies/binpack.yaml");
    let mut bed = testbed!(
        [node("oak", 2, 20_000), node("elm", 2, 20_000)],
        Setup::args(&["--policy", file.to_str().unwrap()])
    );
    bed.place(pod("seed", slice(10_000)), "oak").await;
    bed.set_policy(SPREAD).await;
    expect_packing(&bed, false).await;

    bed.set_policy("weights:\n  binpak: 50").await;
    bed.api
        .expect_event(
            "toposched-policy",
            "line 2, column 3: unknown key `binpak`; did you mean `binpack`?",
        )
        .await;
    bed.wait_for_last_good("toposched", "toposched-policy", "spread").await;
    bed.extender.restart().await;
    expect_packing(&bed, false).await;
    let metric = r#"toposched_invalid_configmap{namespace="toposched",name="toposched-policy"} 1"#;
    assert!(bed.extender.admin("/metrics").await.1.contains(metric));

    let config_maps = "/api/v1/namespaces/toposched/configmaps";
    bed.api.delete_all(&format!("{config_maps}/toposched-policy")).await;
    expect_packing(&bed, true).await;
    eventually("the copy to go too", async || bed.api.list(config_maps).await.is_empty()).await;
    bed.finish().await;
}

#[tokio::test]
async fn a_sites_resource_names_apply_live_but_a_tenants_do_not() {
    let mut bed = testbed!([node("oak", 2, 20_000)]);
    let api = bed.api.clone();
    let configure = async |namespace, text| {
        api.put_config_map(namespace, "hami-scheduler-device", "device-config.yaml", text).await
    };
    configure("default", "nvidia: {defaultMemory: 1}").await;
    // A new process is ready only once it has read every ConfigMap that it heeds.
    bed.extender.restart().await;
    assert_eq!(bed.place(pod("ant", whole(1)), "oak").await, "oak-0,NVIDIA,20000,0:;");

    configure(
        "kube-system",
        "nvidia:\n  resourceCountName: nvidia.com/gpualloc\n  defaultMemory: 3000\n",
    )
    .await;
    let offer = json!({"status": {"allocatable": {"nvidia.com/gpualloc": 20}}});
    bed.api.patch(&format!("{NODES}/oak/status"), offer).await;
    let probe = json!({"Pod": bed.create(pod("probe", json!({"nvidia.com/gpualloc": 3}))).await, "NodeNames": ["oak"]});
    eventually("the new name", async || {
        bed.extender.call("filter", probe.clone()).await.to_string().contains("the pod needs 3")
    })
    .await;
    assert_eq!(
        bed.place(pod("bee", json!({"nvidia.com/gpualloc": 1})), "oak").await,
        "oak-1,NVIDIA,3000,0:;"
    );
    bed.finish().await;
}

#[tokio::test]
async fn nodes_outside_the_selector_are_refused_and_left_alone() {
    let foreign_lock = "2020-01-01T00:00:00Z,default,vanished";
    let bed = testbed!(
        [node("oak", 1, 20_000).annotated(LOCK, foreign_lock)],
        Setup::args(&["--node-selector", "pool in (a,b)"])
    );
    bed.extender
        .expect_refusal(&bed.create(pod("ant", whole(1))).await, "oak", "node selector")
        .await;
    bed.let_controller_act("stale-locks").await;
    assert_eq!(bed.api.lock("oak").await.as_deref(), Some(foreign_lock));
    bed.api.patch(&format!("{NODES}/oak"), json!({"metadata": {"labels": {"pool": "a"}}})).await;
    bed.place(pod("bee", whole(1)), "oak").await;
    bed.finish().await;
}
