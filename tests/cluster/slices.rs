//! HAMi's requests, annotations and inventories, through the whole server.

use crate::harness::*;

#[tokio::test]
async fn f2_two_containers_get_different_cards_in_any_order_under_any_policy() {
    let bed = testbed!([node("oak", 2, 12_000)]);
    for policy in ["default", "binpack", "spread", "topology"] {
        for sizes in [[12_000, 3000], [3000, 12_000]] {
            let name = format!("{policy}-{}", sizes[0]);
            let containers =
                json!([container("a", slice(sizes[0])), container("b", slice(sizes[1]))]);
            let record = bed
                .place(
                    pod(&name, whole(0))
                        .with("containers", containers)
                        .annotated("toposched.io/policy", policy),
                    "oak",
                )
                .await;
            assert!(record.contains("oak-0") && record.contains("oak-1"), "{record}");
            bed.delete(&name).await;
        }
    }
    bed.finish().await;
}

#[tokio::test]
async fn f12_a_sidecar_counts_for_the_life_of_its_pod() {
    let bed = testbed!([node("oak", 1, 16_000)]);
    let inits = json!([
        container("init", slice(8000)),
        container("sidecar", slice(4000)).and("restartPolicy", "Always")
    ]);
    bed.place(pod("ant", slice(6000)).with("initContainers", inits), "oak").await;
    let ended = json!({"name": "init", "image": "pause", "imageID": "", "ready": true, "restartCount": 0, "state": {"terminated": {"exitCode": 0}}});
    bed.api
        .patch(&format!("{PODS}/ant/status"), json!({"status": {"initContainerStatuses": [ended]}}))
        .await;
    bed.extender
        .expect_refusal(&bed.create(pod("too-big", slice(6001))).await, "oak", "6001 MiB")
        .await;
    bed.place(pod("bee", slice(6000)), "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn f13_every_container_has_an_entry_in_the_record() {
    let bed = testbed!([node("oak", 1, 16_000)]);
    let apps =
        json!([container("a", json!({})), container("b", slice(1000)), container("c", json!({}))]);
    let ant = pod("ant", whole(0))
        .with("containers", apps)
        .with("initContainers", json!([container("init", json!({}))]));
    assert_eq!(bed.place(ant, "oak").await, ";;oak-0,NVIDIA,1000,0:;;");
    bed.finish().await;
}

#[tokio::test]
async fn f14_f15_suffixes_and_percentages() {
    let bed = testbed!([node("oak", 1, 20_000)]);
    let memory = |amount: &str| whole(1).and("nvidia.com/gpumem", amount);
    let percent = |amount: u32| whole(1).and("nvidia.com/gpumem-percentage", amount);
    bed.extender
        .expect_refusal(
            &bed.create(pod("bytes", memory("16Gi"))).await,
            "oak",
            "its unit is already MiB",
        )
        .await;
    bed.extender
        .expect_refusal(
            &bed.create(pod("over", percent(150))).await,
            "oak",
            "must be from 0 to 100",
        )
        .await;
    for (name, limits, booked) in
        [("kilo", memory("4k"), 4000), ("unset", percent(0), 20_000), ("third", percent(33), 6600)]
    {
        assert_eq!(bed.place(pod(name, limits), "oak").await, format!("oak-0,NVIDIA,{booked},0:;"));
        bed.delete(name).await;
    }
    bed.finish().await;
}

#[tokio::test]
async fn f20_f22_only_the_current_inventory_is_offered_and_holds_outlast_it() {
    let bed = testbed!([node("oak", 8, 20_000)]);
    bed.place(pod("ant", whole(8)), "oak").await;
    bed.api.annotate_node("oak", REGISTER, json!(cards("oak", 8, 20_000)[2..]).to_string()).await;
    let pods = bed.create_all([pod("seven", whole(7)), pod("six", whole(6))]).await;
    bed.extender.expect_refusal(&pods[0], "oak", "only 6 cards").await;
    bed.extender.expect_refusal(&pods[1], "oak", "memory").await;
    bed.delete("ant").await;
    let record = bed.place(pod("bee", whole(6)), "oak").await;
    assert!(!record.contains("oak-0") && !record.contains("oak-1"), "{record}");
    bed.finish().await;
}

#[tokio::test]
async fn f21_a_cordoned_card_keeps_its_pods_and_takes_no_more() {
    let bed = testbed!([node("oak", 1, 20_000)]);
    bed.place(pod("ant", slice(1000)), "oak").await;
    bed.api.annotate_node("oak", "hami.io/device-cordon", " other, oak-0 ,").await;
    bed.extender
        .expect_refusal(&bed.create(pod("bee", slice(1000))).await, "oak", "cordoned")
        .await;
    assert_eq!(bed.extender.used().await["oak-0"], [1000, 0, 1]);
    bed.api.annotate_node("oak", "hami.io/device-cordon", Value::Null).await;
    bed.place(pod("cat", slice(1000)), "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn hamis_annotations_steer_on_old_registrations_too() {
    let mixed = "oak-0,10,20000,100,NVIDIA-A10,0,true:oak-1,10,20000,100,NVIDIA-L4,1,true:oak-2,10,20000,100,NVIDIA-L4,1,true:";
    let mig = node("elm", 1, 1).annotated(REGISTER, "elm-0,7,40000,100,NVIDIA-A100,0,true,0,mig:");
    let bed = testbed!([node("oak", 3, 1).annotated(REGISTER, mixed), mig, node("ash", 3, 20_000)]);
    let asking = |name: &str, key, value| pod(name, slice(1000)).annotated(key, value);
    for (name, key, value, card) in [
        ("by-id", "nvidia.com/use-gpuuuid", "x, oak-2", "oak-2"),
        ("by-type", "nvidia.com/use-gputype", "v100,l4", "oak-2"),
        ("not-type", "nvidia.com/nouse-gputype", "L4", "oak-0"),
        ("spread", "hami.io/gpu-scheduler-policy", "spread", "oak-1"),
    ] {
        assert_eq!(
            bed.place(asking(name, key, value), "oak").await,
            format!("{card},NVIDIA,1000,0:;"),
            "{name}"
        );
    }
    for (wish, scores) in [("binpack", [10, 0]), ("spread", [0, 10])] {
        let pod = bed
            .create(asking(&format!("node-{wish}"), "hami.io/node-scheduler-policy", wish))
            .await;
        assert_eq!(bed.extender.prioritize(&pod, &["oak", "ash"]).await, scores);
    }
    let bound =
        pod("numa", slice(1).and("nvidia.com/gpu", 3)).annotated("nvidia.com/numa-bind", "True");
    bed.extender.expect_refusal(&bed.create(bound).await, "oak", "NUMA").await;
    bed.extender
        .expect_refusal(&bed.create(pod("mig", whole(1))).await, "elm", "from fixed geometries")
        .await;
    bed.finish().await;
}

#[tokio::test]
async fn all_cores_mean_a_card_of_ones_own_however_cores_are_scaled() {
    let scaled = |name: &str, cores: u32| {
        let card = cards(name, 1, 20_000).remove(0).and("devcore", cores);
        node(name, 1, 20_000).annotated(REGISTER, &json!([card]).to_string())
    };
    let bed = testbed!([scaled("double", 200), scaled("half", 50)]);
    let with_cores =
        |name: &str, cores: u32| pod(name, slice(1000).and("nvidia.com/gpucores", cores));
    assert_eq!(bed.place(with_cores("ant", 100), "half").await, "half-0,NVIDIA,1000,50:;");
    assert_eq!(bed.place(with_cores("bee", 100), "double").await, "double-0,NVIDIA,1000,100:;");
    let [cat, dog] =
        [bed.create(with_cores("cat", 100)).await, bed.create(with_cores("dog", 0)).await];
    for (pod, node) in [(&cat, "double"), (&dog, "double"), (&dog, "half")] {
        bed.extender.expect_refusal(pod, node, "cores free").await;
    }

    // Smaller shares still add up to all that the card is scaled to.
    bed.delete("bee").await;
    for name in ["elk", "fox"] {
        bed.place(with_cores(name, 50), "double").await;
    }
    bed.extender.expect_refusal(&cat, "double", "idle").await;
    bed.place(with_cores("gnu", 99), "double").await;
    bed.finish().await;
}
