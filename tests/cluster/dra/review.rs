//! Writes of a claim's status by hand, as a scheduler or another controller would send them.

use super::*;

const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// Creates a claim as a scheduler leaves it just before it allocates.
pub async fn in_flight(bed: &Testbed, name: &str, spec: Value) -> Value {
    let mut claim = claim(name, spec);
    claim["metadata"]["finalizers"] = json!([FINALIZER]);
    bed.api.create(CLAIMS, &claim).await
}

/// This version of the claim, with these cards for this pod.
pub fn allocated(claim: &Value, node: &str, cards: &[usize], pod: Option<&Value>) -> Value {
    let result = |card| json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": format!("gpu-{card}")});
    let on_node = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
    let users = pod
        .map(|pod| json!({"resource": "pods", "name": name(pod), "uid": pod["metadata"]["uid"]}));
    let allocation = json!({"devices": {"results": Vec::from_iter(cards.iter().map(result))}, "nodeSelector": on_node});
    claim
        .clone()
        .and("status", json!({"allocation": allocation, "reservedFor": Vec::from_iter(users)}))
}

pub async fn write(bed: &Testbed, claim: &Value, query: &str) -> Result<Vec<usize>, String> {
    let path = format!("{CLAIMS}/{}/status{query}", name(claim));
    bed.api
        .send("PUT", &path, Some(claim))
        .await
        .map(|it| indices(&it))
        .map_err(|it| it.to_string())
}

#[tokio::test]
async fn another_controllers_pick_is_checked_and_never_swapped() {
    let bed = start(nodes_of("a1 b1", 8), Setup::args(&["--node-selector=rack=a"])).await;
    let not_7 = claim_of(
        gpus(2).and("selectors", selector("device.attributes['gpu.nvidia.com'].uuid != 'a1-7'")),
    );
    let claims =
        bed.api.create_all(CLAIMS, ["ant", "bee", "cat"].map(|it| claim(it, not_7.clone()))).await;
    let [ant, bee, cat] = claims.try_into().unwrap();
    assert_eq!(
        write(&bed, &allocated(&ant, "a1", &[0, 5], None), "?dryRun=All").await,
        Ok(vec![0, 5])
    );
    assert!(bed.extender.used().await.is_empty());
    assert_eq!(write(&bed, &allocated(&ant, "a1", &[0, 5], None), "").await, Ok(vec![0, 5]));
    for (cards, why) in [
        ([1, 5], "too few free cards"),
        ([1, 1], "containers"),
        ([1, 7], "does not allow"),
        ([1, 9], "no ResourceSlice"),
    ] {
        let denial = write(&bed, &allocated(&bee, "a1", &cards, None), "").await.unwrap_err();
        assert!(denial.contains(why), "{denial}");
    }
    // A scheduler that is behind picks a card that is taken, and gets another.
    let pod = bed.create(pod_with("bee", &["bee"])).await;
    let cards = write(&bed, &allocated(&bee, "a1", &[0, 5], Some(&pod)), "").await.unwrap();
    assert!(
        cards.iter().all(|card| ![0, 5, 7].contains(card)) && cards[0] / 4 == cards[1] / 4,
        "{cards:?}"
    );
    // The node b1 is another allocator's.
    let pod = bed.create(pod_with("cat", &["cat"])).await;
    assert_eq!(write(&bed, &allocated(&cat, "b1", &[3, 4], Some(&pod)), "").await, Ok(vec![3, 4]));
    bed.api.delete_all(&format!("{CLAIMS}/cat")).await;
    finish(bed).await;
}

#[tokio::test]
async fn an_allowed_write_that_does_not_land_is_fenced_and_so_is_one_from_before_a_restart() {
    let mut bed = start(nodes_of("a1", 2), Setup::default()).await;
    // Validation comes after our webhook, and turns down a consumer with no name.
    let ant = in_flight(&bed, "ant", claim_of(gpus(2))).await;
    let mut invalid = allocated(&ant, "a1", &[0, 1], None);
    invalid["status"]["reservedFor"] = json!([{"resource": "pods"}]);
    assert!(write(&bed, &invalid, "").await.unwrap_err().contains("is invalid"));
    assert_eq!(bed.extender.used().await.len(), 2);
    let bee = in_flight(&bed, "bee", claim_of(gpus(1))).await;
    assert!(
        write(&bed, &allocated(&bee, "a1", &[0], None), "")
            .await
            .unwrap_err()
            .contains("too few free cards")
    );
    eventually("the cards to be freed", async || bed.extender.used().await.is_empty()).await;
    let late = write(&bed, &allocated(&ant, "a1", &[0, 1], None), "").await.unwrap_err();
    assert!(late.contains("has been modified"), "{late}");

    bed.extender.process.kill();
    let down = write(&bed, &allocated(&bee, "a1", &[0], None), "").await.unwrap_err();
    assert!(down.contains("failed calling webhook"), "{down}");
    bed.extender.restart().await;
    let late = write(&bed, &allocated(&bee, "a1", &[0], None), "").await.unwrap_err();
    assert!(late.contains("has been modified"), "{late}");
    assert_eq!(
        write(&bed, &allocated(&bed.claim("bee").await, "a1", &[0], None), "").await,
        Ok(vec![0])
    );

    // A claim is freed even while toposched is down.
    bed.extender.process.kill();
    assert_eq!(write(&bed, &bed.claim("bee").await.and("status", json!({})), "").await, Ok(vec![]));
    bed.extender.restart().await;
    finish(bed).await;
}

#[tokio::test]
async fn a_pod_whose_second_claim_is_denied_moves_to_another_node_with_both() {
    let mut bed = start(nodes_of("a1 b1", 2), Setup::default()).await;
    // We cannot evaluate this selector, so the scheduler's pick must stay, and that card is faulty.
    let unsure = "device.capacity['gpu.nvidia.com'].memory.asInteger() > 0 && device.attributes['gpu.nvidia.com'].uuid.endsWith('-0') || device.attributes['gpu.nvidia.com'].uuid.size() > quantity('1k').asInteger()";
    bed.api
        .create(TEMPLATES, &template("first", claim_of(gpus(1).and("selectors", selector(unsure)))))
        .await;
    bed.api
        .create(
            SLICES,
            &resource_slice("a1", DRIVER, 4)
                .and("metadata", json!({"name": "more"}))
                .with("pool", json!({"name": "a1", "generation": 2, "resourceSliceCount": 1})),
        )
        .await;
    bed.report_faults("a1", &nic_fault("21000024", "SeparateDPU", &[0])).await;
    bed.wait_until_map_is_seen("kube-system", "dpuinfo-a1").await;
    bed.api.patch(&format!("{NODES}/b1"), json!({"spec": {"unschedulable": true}})).await;
    bed.start_scheduler();
    bed.create(pod_from("ant", &["gpu1", "first"])).await;
    bed.api.expect_event("ant", "cards that are isolated by fault 21000024").await;
    bed.api.patch(&format!("{NODES}/b1"), json!({"spec": {"unschedulable": false}})).await;
    assert_eq!(bed.cards_of("ant").await, ("b1".into(), vec![0, 1]));
    finish(bed).await;
}
