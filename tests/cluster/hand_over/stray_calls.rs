//! Allocate calls that could reach another pod than their own, and answers that no plugin gave.

use std::time::Duration;

use futures::future::join_all;

use crate::harness::kubelet::Behaviour;
use crate::harness::*;

/// For each plugin that is told which cards to give: a node, and a pod of which three fit there.
pub fn each_plugin() -> [(Value, Value); 6] {
    [
        (node("nvidia", 4, 20_000), pod("nvidia", slice(15_000))),
        (fleet::hami_ascend("hami", "Ascend910B3", 4), pod("hami", json!({fleet::B3: 1}))),
        (fleet::metax_slices("metax", 4), pod("metax", fleet::sgpu(40, 60))),
        (fleet::chips("chips", fleet::A910, 8, "module"), pod("chips", json!({fleet::A910: 1}))),
        (fleet::soft_share("soft", 4), fleet::soft_pod("soft", 60, 8000, "elastic")),
        (fleet::templates("cut", 4), fleet::template_pod("cut", 4)),
    ]
}

/// Binds a pod to each node, and deletes it before the kubelet gets to it. Returns the two pods
/// that come next on each node.
async fn lose_a_pod_on_each_node(bed: &Testbed) -> Vec<(Value, String)> {
    let mut next = Vec::new();
    for (node, pod) in each_plugin() {
        let copy = |number: u8| renamed(&pod, &format!("{}-{number}", name(&pod)));
        next.extend(
            bed.create_all([1, 2].map(copy)).await.into_iter().map(|pod| (pod, name(&node).into())),
        );
    }
    let lose = async |(node, pod): (Value, Value)| {
        bed.extender.bind(&bed.create(pod.clone()).await, name(&node)).await.unwrap();
        bed.force_delete(name(&pod)).await;
    };
    join_all(each_plugin().map(lose)).await;
    next
}

async fn bind_all(bed: &Testbed, pods: &[(Value, String)]) {
    // As a scheduler does, it tries again.
    let bind = async |(pod, node): &(Value, String)| {
        eventually("a bind", async || bed.extender.bind(pod, node).await.is_ok()).await
    };
    join_all(pods.iter().map(bind)).await;
}

#[tokio::test]
async fn a_pod_that_is_deleted_unserved_keeps_its_turn_under_every_plugin() {
    let bed = testbed!(each_plugin().map(|(node, _)| node));
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.delay = Duration::from_secs(2));
    bind_all(&bed, &lose_a_pod_on_each_node(&bed).await).await;
    assert_eq!(bed.settle().await, [Value::Null; 0]);
    assert_eq!(bed.extender.failed_binds().await, 0);
    bed.finish().await;
}

#[tokio::test]
async fn it_keeps_its_turn_across_our_restart() {
    let mut bed = testbed!(each_plugin().map(|(node, _)| node));
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.delay = Duration::from_secs(3));
    let next = lose_a_pod_on_each_node(&bed).await;
    bed.extender.restart().await;
    bind_all(&bed, &next).await;
    assert_eq!(bed.settle().await, [Value::Null; 0]);
    bed.finish().await;
}

#[tokio::test]
async fn a_call_that_comes_later_still_costs_one_pod_and_shifts_no_other() {
    let nodes = each_plugin().map(|(node, _)| node);
    let bed = testbed!(nodes.clone());
    bed.kubelet.behaviour.send_modify(|kubelet| {
        kubelet.stalled = nodes.iter().map(|node| &*name(node).to_owned().leak()).collect();
        kubelet.delay = Duration::from_secs(1);
    });
    let next = lose_a_pod_on_each_node(&bed).await;
    let resume = async {
        let bound = format!("{PODS}?fieldSelector=spec.nodeName!=");
        eventually("the next pods", async || bed.api.list(&bound).await.len() == nodes.len()).await;
        bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled.clear());
    };
    tokio::join!(bind_all(&bed, &next), resume);
    assert_eq!(bed.settle().await.len(), nodes.len());
    assert_eq!(bed.count_running().await, nodes.len());
    bed.finish().await;
}

#[tokio::test]
async fn a_call_that_outlasts_the_lock_and_our_restart_shifts_no_pod_either() {
    let mut bed = testbed!([node("oak", 4, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["oak"]);
    let pods = bed.create_all(replicas(3, whole(1))).await;
    bed.extender.bind(&pods[0], "oak").await.unwrap();
    bed.force_delete("pod-0").await;
    eventually("the lock to go", async || bed.api.lock("oak").await.is_none()).await;
    bed.extender.restart().await;
    bed.extender.bind(&pods[1], "oak").await.unwrap();
    // Longer than we wait for the kubelet if we know of no deleted pod.
    bed.kubelet
        .behaviour
        .send_replace(Behaviour { delay: Duration::from_secs(5), ..Default::default() });
    bed.extender.bind(&pods[2], "oak").await.unwrap();
    assert_eq!(bed.settle().await.iter().map(name).collect::<Vec<_>>(), ["pod-1"]);
    eventually("our notes to go", async || {
        !bed.api.get(&format!("{NODES}/oak")).await["metadata"]["annotations"]
            .to_string()
            .contains("toposched.io/")
    })
    .await;
    bed.finish().await;
}

#[tokio::test]
async fn a_pod_that_another_nodes_late_call_marks_as_failed_keeps_its_turn() {
    let bed = testbed!([node("oak", 2, 20_000), node("elm", 2, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["oak", "elm"]);
    let pods = bed.create_all(replicas(3, whole(1))).await;
    bed.extender.bind(&pods[0], "elm").await.unwrap();
    bed.force_delete("pod-0").await;
    bed.extender.bind(&pods[1], "oak").await.unwrap();
    // The plugin on elm does this if its lock named the pod, from an earlier attempt to bind it.
    bed.api.annotate_pod("pod-1", "hami.io/bind-phase", "failed").await;
    let error = bed.extender.bind(&pods[2], "oak").await.unwrap_err();
    assert!(error.contains("has not finished giving cards"), "{error}");

    bed.kubelet.behaviour.send_replace(Default::default());
    bed.running("pod-1").await;
    bind_all(&bed, &[(pods[2].clone(), "oak".into())]).await;
    bed.running("pod-2").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_namesake_is_not_served_by_the_call_for_the_pod_that_it_replaces() {
    let bed = testbed!([node("oak", 2, 20_000), node("elm", 2, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["oak", "elm"]);
    bed.extender.bind(&bed.create(pod("web-0", whole(1))).await, "oak").await.unwrap();
    bed.force_delete("web-0").await;
    let again = bed.create(pod("web-0", whole(1))).await;
    let resume = async {
        eventually("the bind", async || bed.extender.used().await.contains_key("elm-0")).await;
        linger().await;
        bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["elm"]);
    };
    tokio::join!(bed.extender.bind(&again, "elm"), resume).0.unwrap();
    eventually("oak's turn to end", async || bed.api.lock("oak").await.is_none()).await;
    bed.kubelet.behaviour.send_replace(Default::default());
    bed.running("web-0").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_copy_of_a_served_pod_waits_for_its_own_answer_under_every_plugin() {
    let bed = testbed!(each_plugin().map(|(node, _)| node));
    let copy_and_bind = async |(node, pod): (Value, Value)| {
        let (node, original) = (name(&node), name(&pod));
        bed.place(pod.clone(), node).await;
        let mut copy = renamed(&pod, &format!("{original}-copy"));
        copy["metadata"]["annotations"] =
            bed.api.pod(original).await["metadata"]["annotations"].take();
        let pods = bed.create_all([copy, renamed(&pod, &format!("{original}-next"))]).await;
        bed.kubelet.behaviour.send_modify(|kubelet| kubelet.delay = Duration::from_secs(4));
        // These modes cannot overwrite the plugin's report, and say so.
        if matches!(node, "soft" | "cut") {
            bed.extender.expect_refusal(&pods[0], node, "remove the annotation").await;
            return;
        }
        bed.extender.bind(&pods[0], node).await.unwrap();
        let as_bound = bed.api.pod(name(&pods[0])).await["metadata"]["annotations"].take();
        bed.extender.bind(&pods[1], node).await.unwrap();
        let answered = bed.api.pod(name(&pods[0])).await["metadata"]["annotations"].take();
        assert_ne!(
            answered, as_bound,
            "the next pod was bound to {node} before the copy was served"
        );
    };
    join_all(each_plugin().map(copy_and_bind)).await;
    bed.finish().await;
}

#[tokio::test]
async fn an_ascend_pods_second_container_is_not_served_from_a_pod_that_is_pulling_its_image() {
    let bed = testbed!([fleet::hami_ascend("oak", "Ascend910B3", 4)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.pulling = vec!["ant"]);
    let ant = bed.create(pod("ant", fleet::b3_slice(9000))).await;
    bed.extender.bind(&ant, "oak").await.unwrap();
    bed.place(pod_of("bee", 2, fleet::b3_slice(9000)), "oak").await;
    bed.finish().await;
}
