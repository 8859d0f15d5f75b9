//! Against HAMi's own NVIDIA plugin, which `HAMI_PLUGIN_BIN` names. What a container got is what
//! the plugin's reply to Allocate says.

use futures::future::join_all;

use crate::harness::real_plugin::{RealPlugin, card_id};
use crate::harness::*;

pub async fn start_plugins(bed: &Testbed, nodes: &[&str], cards: usize) -> Vec<RealPlugin> {
    let start = |node| RealPlugin::start(&bed.plane, &bed.kubelet, node, cards, json!({}));
    join_all(nodes.iter().copied().map(start)).await
}

async fn allocatable(bed: &Testbed, node: &str) -> Value {
    bed.api.get(&format!("{NODES}/{node}")).await["status"]["allocatable"]["nvidia.com/gpu"].take()
}

/// Sends three waves of mixed pods through `submit`, and meanwhile deletes some just after they
/// are bound, restarts a plugin, kills a card, and kills toposched.
pub async fn burst_with_faults(bed: &mut Testbed, submit: impl AsyncFn(&Testbed, Vec<Value>)) {
    let mut plugins = start_plugins(bed, &["ash", "elm", "oak", "spare"], 16).await;
    let on =
        |node: &str, pod: Value| pod.with("nodeSelector", json!({"kubernetes.io/hostname": node}));
    let wave = async |bed: &Testbed, wave: &str, seed, node: &str| {
        // Each takes most of a card, so that a shift would put two on one.
        let large =
            (0..3).map(|number| on(node, pod(&format!("{wave}-large-{number}"), slice(20_000))));
        // The others keep off the other waves' nodes, or they could leave too little room there.
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node, "spare"]}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
        let others =
            mixed_pods(wave, 7, seed).into_iter().map(|pod| pod.with("affinity", affinity.clone()));
        submit(bed, large.chain(others).collect()).await;
    };
    let delete_once_bound = async |bed: &Testbed, pod: &str| {
        bed.wait_until_bound(pod).await;
        bed.force_delete(pod).await;
    };

    tokio::join!(wave(bed, "a", 1, "ash"), delete_once_bound(bed, "a-large-1"));
    bed.extender.restart().await;

    tokio::join!(wave(bed, "b", 2, "elm"), bed.wait_until_bound("b-large-1"));
    plugins[1].respawn();
    let mut lost = bed.settle().await;

    let dead = 0;
    plugins[2].raise_xid_79(dead);
    eventually("the kubelet to know", async || allocatable(bed, "oak").await == "150").await;
    tokio::join!(wave(bed, "c", 3, "oak"), delete_once_bound(bed, "c-large-1"));
    bed.extender.restart().await;
    lost.extend(bed.settle().await);

    let in_use = bed.check().await;
    println!(
        "{} pods run on {} cards; {} were lost",
        bed.count_running().await,
        in_use.len(),
        lost.len()
    );
    assert!(
        !in_use.contains_key(&format!("oak/{}", card_id("oak", dead))),
        "the dead card is in use"
    );
    assert!(lost.len() <= 4 && lost.iter().all(|pod| pod["spec"]["nodeName"] == "elm"), "{lost:?}");
    assert_eq!(bed.count_running().await + lost.len(), 28);
}

#[test_with::env(HAMI_PLUGIN_BIN)]
#[tokio::test]
async fn a_mixed_burst_with_faults_leaves_every_container_its_recorded_cards() {
    let mut bed = testbed!([]);
    bed.start_scheduler();
    burst_with_faults(&mut bed, async |bed, pods| drop(bed.create_all(pods).await)).await;
    bed.finish().await;
}

#[test_with::env(HAMI_PLUGIN_BIN)]
#[tokio::test]
async fn the_pods_after_one_that_is_deleted_unserved_keep_their_cards() {
    let bed = testbed!([]);
    let _plugins = start_plugins(&bed, &["oak"], 8).await;
    let pods = bed.create_all(replicas(7, slice(20_000))).await;
    bed.extender.expect_fit(&pods[0], "oak").await;
    for (number, pod) in pods.iter().enumerate() {
        bed.extender.bind(pod, "oak").await.unwrap();
        if number == 2 {
            bed.force_delete(name(pod)).await;
        }
    }
    assert_eq!((bed.settle().await.len(), bed.check().await.len()), (0, 6));
    bed.finish().await;
}

#[test_with::env(HAMI_PLUGIN_BIN)]
#[tokio::test]
async fn a_plugin_that_is_down_for_a_status_period_costs_at_most_four_pods() {
    let mut bed = testbed!([]);
    let mut plugins = start_plugins(&bed, &["oak"], 8).await;
    bed.create_all(replicas(16, slice(1000))).await;
    bed.start_scheduler();
    eventually("the burst to begin", async || bed.count_running().await > 0).await;
    plugins[0].kill();
    eventually("the kubelet's report", async || allocatable(&bed, "oak").await == "0").await;
    plugins[0].respawn();
    let lost = bed.settle().await.len();
    assert!(lost <= 4, "{lost} pods were lost");
    bed.finish().await;
}

#[test_with::env(HAMI_PLUGIN_BIN)]
#[tokio::test]
async fn thirty_slices_on_four_idle_nodes_start_with_no_failed_bind() {
    let mut bed = testbed!([]);
    let _plugins = start_plugins(&bed, &["ash", "elm", "fir", "oak"], 8).await;
    bed.create_all(replicas(30, slice(1000))).await;
    bed.start_scheduler();
    assert_eq!((bed.settle().await.len(), bed.extender.failed_binds().await), (0, 0));
    bed.finish().await;
}

#[test_with::env(HAMI_PLUGIN_BIN)]
#[tokio::test]
async fn scaled_cores_still_give_a_whole_card_to_a_pod_that_asks_for_all() {
    let bed = testbed!([]);
    let all_cores = slice(1000).and("nvidia.com/gpucores", 100);
    for (node, scaling, cores) in [("double", 2.0, 100), ("half", 0.5, 50)] {
        let settings = json!({"devicecorescaling": scaling});
        let _plugin = RealPlugin::start(&bed.plane, &bed.kubelet, node, 1, settings).await;
        let record = bed.place(pod(node, all_cores.clone()), node).await;
        assert_eq!(record, format!("{},NVIDIA,1000,{cores}:;", card_id(node, 0)));
        let other = bed.create(pod(&format!("{node}-other"), slice(1000))).await;
        bed.extender.expect_refusal(&other, node, "cores free").await;
    }
    bed.finish().await;
}

/// This is why `doctor` reports the setting.
#[test_with::env(HAMI_PLUGIN_BIN)]
#[tokio::test]
async fn with_preferred_allocation_a_container_gets_its_init_containers_card() {
    let bed = testbed!([]);
    let settings = json!({"enablegetpreferredallocation": true});
    let _plugin = RealPlugin::start(&bed.plane, &bed.kubelet, "oak", 2, settings).await;
    let [first, second] = [0, 1].map(|card| format!("{},NVIDIA,1000,0:", card_id("oak", card)));
    let record = format!("{first};{second};");
    bed.api
        .annotate_node(
            "oak",
            LOCK,
            format!("{:.0},default,ant", k8s_openapi::jiff::Timestamp::now()),
        )
        .await;
    let ant = pod("ant", slice(1000))
        .with("initContainers", json!([container("init", slice(1000))]))
        .with("nodeName", json!("oak"));
    bed.create(ant.annotated(ALLOCATED, &record).annotated(TO_ALLOCATE, &record)).await;
    bed.running("ant").await;
    assert_eq!(bed.kubelet.mounts().into_values().collect::<Vec<_>>(), [&*first; 2]);
    bed.force_delete("ant").await;
    bed.finish().await;
}
