//! MetaX's slices and whole cards.

use crate::harness::fleet::{METAX_DEVICES, metax_cards, metax_slices, metax_whole, sgpu};
use crate::harness::*;

const QOS: &str = "metax-tech.com/sgpu-qos-policy";

#[tokio::test]
async fn a_card_runs_one_qos_policy_and_an_online_pods_card_takes_only_its_like() {
    let bed = testbed!([metax_slices("oak", 3)]);
    let online = pod("online", sgpu(1, 0)).annotated("metax-tech.com/sgpu-app-class", "online");
    let record = r#"[[{"uuid":"oak-2","vRam":1024,"compute":0}]]"#;
    bed.create_running(
        online
            .clone()
            .with("nodeName", json!("oak"))
            .annotated("metax-tech.com/gpu-devices-allocated", record),
    )
    .await;
    let beside = renamed(&online, "classed").annotated("metax-tech.com/use-gpuuuid", "oak-2");
    assert_eq!(bed.place(beside, "oak").await, r#"[{"compute":0,"uuid":"oak-2","vRam":1024}]"#);

    let slice = |name, policy| pod(name, sgpu(8, 25)).annotated(QOS, policy);
    assert_eq!(
        bed.place(pod("ant", sgpu(8, 25)), "oak").await,
        r#"[{"compute":25,"uuid":"oak-0","vRam":8192}]"#
    );
    let ant = bed.api.pod("ant").await;
    assert_eq!(annotation(&ant, QOS), Some("best-effort"));
    assert_eq!(
        annotation(&ant, "hami.io/metax-sgpu-devices-allocated"),
        Some("oak-0,Metax-SGPU,8192,25:;")
    );
    assert!(bed.place(slice("bee", "fixed-share"), "oak").await.contains("oak-1"));
    assert!(bed.place(slice("cat", "best-effort"), "oak").await.contains("oak-0"));
    bed.extender
        .expect_refusal(&bed.create(slice("dog", "burst-share")).await, "oak", "another policy")
        .await;
    bed.finish().await;
}

#[tokio::test]
async fn f19_f24_linked_healthy_cards_are_chosen_and_required_links_are_kept() {
    let bed = testbed!([metax_slices("oak", 4)]);
    let mut cards = metax_cards("oak", 4);
    cards[3].as_object_mut().unwrap().remove("healthy");
    bed.api.annotate_node("oak", METAX_DEVICES, json!(cards).to_string()).await;
    let exclusive = |name, count: u32| pod(name, json!({"metax-tech.com/sgpu": count}));
    bed.extender.expect_refusal(&bed.create(exclusive("all", 4)).await, "oak", "unhealthy").await;
    let linked =
        bed.create(exclusive("linked", 3).annotated("toposched.io/links", "required")).await;
    bed.extender.expect_refusal(&linked, "oak", "ring").await;
    bed.place(exclusive("ant", 2), "oak").await;
    assert!(bed.check().await.into_keys().eq(["oak-1", "oak-3"]));
    bed.api.annotate_node("oak", METAX_DEVICES, json!(metax_cards("oak", 4)).to_string()).await;
    bed.place(exclusive("bee", 2), "oak").await;

    bed.api
        .patch(
            &format!("{NODES}/oak"),
            json!({"metadata": {"labels": {"metax-tech.com/driver.ready": "false"}}}),
        )
        .await;
    bed.extender.expect_refusal(&linked, "oak", "driver or runtime that is not ready").await;
    bed.finish().await;
}

#[tokio::test]
async fn f22_a_node_that_switches_mode_offers_only_its_new_cards_once_its_old_pods_are_gone() {
    let bed = testbed!([metax_slices("oak", 2)]);
    bed.place(pod("old", sgpu(8, 25)), "oak").await;
    bed.check().await;
    let native = json!({"metax-tech.com/sgpu": 0, "metax-tech.com/gpu": 2});
    bed.api.patch(&format!("{NODES}/oak/status"), json!({"status": {"allocatable": native}})).await;
    let both = bed.create(pod("both", json!({"metax-tech.com/gpu": 2}))).await;
    bed.extender.expect_refusal(&both, "oak", "no readable record").await;
    bed.api.expect_event("oak", "before the node changed its mode").await;
    bed.delete("old").await;
    bed.extender
        .expect_refusal(
            &bed.create(pod("slice", sgpu(8, 25))).await,
            "oak",
            "no MetaX cards that the pod can use",
        )
        .await;
    bed.extender.expect_fit(&both, "oak").await;
    bed.extender.bind(&both, "oak").await.unwrap();
    bed.finish().await;
}

#[tokio::test]
async fn whole_card_nodes_are_ranked_by_the_plugins_scores_and_losses() {
    let rated = |name, score: u32, loss: u32| {
        let node = metax_whole(name, 8)
            .annotated("metax-tech.com/gpu.topology.scores", &json!({"2": score}).to_string());
        node.annotated("metax-tech.com/gpu.topology.losses", &json!({"2": loss}).to_string())
    };
    let bed = testbed!([rated("linked", 110, 840), rated("tidy", 10, 0)]);
    bed.set_policy("policies:\n  tidy: {weights: {links: 0}}").await;
    let pair = |name| pod(name, json!({"metax-tech.com/gpu": 2}));
    assert_eq!(
        bed.extender.prioritize(&bed.create(pair("ant")).await, &["tidy", "linked"]).await,
        [0, 10]
    );
    let bee = bed.create(pair("bee").annotated("toposched.io/policy", "tidy")).await;
    eventually("the policy", async || {
        bed.extender.prioritize(&bee, &["linked", "tidy"]).await == [0, 10]
    })
    .await;
    bed.finish().await;
}
