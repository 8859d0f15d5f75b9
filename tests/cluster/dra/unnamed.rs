//! With no driver named, and with no DRA at all.

use super::*;
use crate::harness::control_plane::ControlPlane;

#[tokio::test]
async fn an_extended_resource_of_a_class_is_let_through_and_a_card_offered_twice_closes_its_node() {
    let mut bed = testbed!([bare_node("a1", json!({})), node("oak", 2, 16_000)]);
    let other = "gpu.example.com";
    let mut backed = class(other);
    backed["spec"]["extendedResourceName"] = json!("nvidia.com/gpu");
    bed.api.create(CLASSES, &backed).await;
    bed.api
        .create_all(SLICES, [resource_slice("a1", other, 8), resource_slice("oak", DRIVER, 2)])
        .await;
    let ant = bed.create(pod("ant", whole(2))).await;
    bed.extender.expect_refusal(&ant, "oak", "two device plugins that claim").await;
    let trouble = bed.extender.api("nodes/oak").await["trouble"].take();
    assert!(text(&trouble).contains("also by the DRA driver gpu.nvidia.com"), "{trouble}");

    // A scheduler without the feature would bind the pod with no devices.
    let bee = bed.create(pod("bee", whole(2))).await;
    bed.extender.expect_fit(&bee, "a1").await;
    assert!(bed.extender.bind(&bee, "a1").await.unwrap_err().contains("DRAExtendedResource"));
    bed.force_delete("bee").await;

    bed.start_scheduler();
    let (node, cards) = bed.cards_of("ant").await;
    assert_eq!((&*node, cards.len()), ("a1", 2));
    assert_eq!(bed.extender.metric("toposched_claims_total{outcome=\"kept\"}").await, 0);
    bed.force_delete("ant").await;

    // The driver is stopped, and a claim that it has served lives on.
    bed.api.create(CLAIMS, &claim("held", claim_of(gpus(1)))).await;
    let result = json!({"request": "gpu", "driver": DRIVER, "pool": "oak", "device": "gpu-0"});
    bed.api
        .patch(
            &format!("{CLAIMS}/held/status"),
            json!({"status": {"allocation": {"devices": {"results": [result]}}}}),
        )
        .await;
    bed.api.delete_all(SLICES).await;
    eventually("the claim to keep the node closed", async || {
        let trouble = bed.extender.api("nodes/oak").await["trouble"].take();
        trouble.to_string().contains("default/held still holds one of its cards")
    })
    .await;
    let cat = bed.create(pod("cat", whole(2))).await;
    bed.extender.expect_refusal(&cat, "oak", "two device plugins that claim").await;
    clear(&bed.api).await;
    assert_eq!(bed.node_of("cat").await, "oak");
    bed.finish().await;
}

#[tokio::test]
async fn a_cluster_without_the_dra_api_runs_as_before() {
    let plane = ControlPlane::start("resource.k8s.io/v1=false").await;
    let bed = Testbed::start_on(plane, vec![node("oak", 2, 16_000)], Setup::args(&NAMED)).await;
    assert!(bed.api.send("GET", SLICES, None).await.is_err());
    assert_eq!(bed.place(pod("ant", slice(4000)), "oak").await, "oak-0,NVIDIA,4000,0:;");
    let kubeconfig = bed.plane.kubeconfig_of("admin");
    let report = toposched_json(&["doctor", "--kubeconfig", kubeconfig.to_str().unwrap()], "");
    assert_eq!((&report["errors"], &report["unread"]), (&json!(0), &json!([])), "{report}");
    assert!(!bed.extender.process.log().contains("watch"), "{}", bed.extender.process.log());
}
