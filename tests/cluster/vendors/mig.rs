//! HAMi's dynamic MIG.

use std::collections::BTreeSet;

use crate::harness::plugins::mig::instances;
use crate::harness::real_plugin::RealPlugin;
use crate::harness::*;

pub const REASON: &str = "NoPlacement";

fn mig_node(name: &str, count: usize) -> Value {
    let profile = |name: &str, memory: u32, core: u32, size: u32, starts: &[u32]| {
        let placements =
            Value::from_iter(starts.iter().map(|start| json!({"start": start, "size": size})));
        json!({"name": name, "memoryMB": memory, "core": core, "placements": placements})
    };
    let profiles = json!([
        profile("7g.40gb", 40_192, 100, 8, &[0]),
        profile("1g.5gb", 4864, 15, 1, &[0, 1, 2, 3, 4, 5, 6]),
        profile("2g.10gb", 9856, 29, 2, &[0, 2, 4]),
        profile("3g.20gb", 19_968, 43, 4, &[0, 4]),
    ]);
    let card =
        |card: Value| card.and("mode", "mig").and("count", 7).and("migProfiles", profiles.clone());
    let cards = Value::from_iter(cards(name, count, 40_960).into_iter().map(card));
    node(name, count, 0).annotated(REGISTER, &cards.to_string())
}

/// Fills two cards exactly, and returns the devices that the containers got.
async fn fill_two_cards(bed: &mut Testbed) -> BTreeSet<String> {
    bed.start_scheduler();
    let two = slice(8000).and("nvidia.com/gpu", 2);
    let with_init =
        pod("bee", slice(4000)).with("initContainers", json!([container("init", slice(100))]));
    for pod in [pod("ant", two), with_init, pod("cat", whole(1)), pod("dog", slice(9000))] {
        bed.running(name(&bed.create(pod).await)).await;
    }
    let mounts = bed.kubelet.mounts();
    mounts.values().flat_map(|devices| devices.split(',')).map(Into::into).collect()
}

#[tokio::test]
async fn instances_fill_a_card_and_wait_for_one_that_is_ending() {
    let old = cards("elm", 1, 40_960).remove(0).and("mode", "mig");
    let mut bed = testbed!([
        mig_node("oak", 2),
        node("elm", 1, 0).annotated(REGISTER, &json!([old]).to_string())
    ]);
    assert_eq!(fill_two_cards(&mut bed).await.len(), 5);
    bed.api.expect_event("ant", "with the instances 2g.10gb,2g.10gb").await;
    eventually("the label", async || {
        bed.api.pod("ant").await["metadata"]["labels"]["hami.io/vgpu-node"] == "oak"
    })
    .await;

    let late = bed.create(pod("late", slice(100))).await;
    bed.extender.expect_refusal(&late, "elm", "from fixed geometries").await;
    bed.extender.expect_refusal(&late, "oak", "room for a MIG instance with 100 MiB").await;
    assert!(bed.explain("late").to_string().contains(REASON));
    bed.force_delete("late").await;
    let huge = bed.create(pod("huge", slice(40_500))).await;
    bed.extender.expect_refusal(&huge, "oak", "that each have at least").await;

    // With no finalizer and no real kubelet, a pod that is deleted gracefully stays terminating.
    bed.api.send("DELETE", &format!("{PODS}/dog?gracePeriodSeconds=600"), None).await.unwrap();
    bed.delete("cat").await;
    let next = bed.create(pod("next", slice(19_000))).await;
    bed.extender.expect_filtered_out(&next, "oak", "busy").await;
    bed.force_delete("dog").await;
    assert_eq!(instances(&bed.running("next").await).len(), 1);
    bed.finish().await;
}

#[test_with::env(HAMI_PLUGIN_BIN)]
#[tokio::test]
async fn the_real_plugin_cuts_the_recorded_instances_in_a_burst_with_forced_deletes() {
    let mut bed = testbed!([]);
    let _plugin =
        RealPlugin::start(&bed.plane, &bed.kubelet, "oak", 2, json!({"operatingmode": "mig"}))
            .await;
    assert_eq!(fill_two_cards(&mut bed).await.len(), 5);
    for pod in ["ant", "bee", "cat", "dog"] {
        bed.delete(pod).await;
    }
    let pods =
        (0..9).map(|number| pod(&format!("pod-{number}"), slice([4000, 4000, 9000][number % 3])));
    let delete = async || {
        bed.wait_until_bound("pod-2").await;
        bed.force_delete("pod-2").await;
    };
    tokio::join!(bed.create_all(pods), delete());
    assert_eq!(bed.settle().await, [Value::Null; 0]);
    let all = Vec::from_iter(bed.api.list(PODS).await.iter().flat_map(instances));
    let slices = Vec::from_iter(
        all.iter().flat_map(|(_, card, first, last)| (*first..=*last).map(move |it| (card, it))),
    );
    assert_eq!((slices.len(), BTreeSet::from_iter(&slices).len()), (10, 10));
    bed.finish().await;
}
