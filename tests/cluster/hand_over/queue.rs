//! Binds that wait for a plugin which takes 2 s for each pod.

use std::collections::BTreeSet;

use crate::harness::*;

async fn nodes_in_use(bed: &Testbed) -> BTreeSet<String> {
    bed.api.list(PODS).await.iter().map(|pod| text(&pod["spec"]["nodeName"]).into()).collect()
}

#[tokio::test]
async fn a_burst_goes_to_as_many_nodes_as_its_binds_need_and_later_pods_are_packed() {
    let mut bed = testbed!(["ash", "elm", "fir", "oak", "yew"].map(|name| node(name, 8, 32_768)));
    bed.create_all(replicas(30, slice(1000))).await;
    bed.start_scheduler();
    assert_eq!((bed.settle().await.len(), bed.extender.failed_binds().await), (0, 0));
    let used = nodes_in_use(&bed).await;
    assert_eq!(used.len(), 4);
    bed.create(pod("late", slice(1000))).await;
    assert!(used.contains(&bed.node_of("late").await));
    bed.finish().await;
}

#[tokio::test]
async fn pods_that_could_not_be_bound_in_time_wait_with_a_reason() {
    let mut bed = testbed!([node("oak", 8, 32_768)]);
    bed.set_policy("preemption: true").await;
    bed.create_all(replicas(16, slice(1000))).await;
    bed.start_scheduler();
    let waits = |pod: &Value| pod["status"].to_string().contains("busy with earlier pods");
    eventually("a reason", async || bed.api.list(PODS).await.iter().any(waits)).await;
    assert_eq!((bed.settle().await.len(), bed.extender.failed_binds().await), (0, 0));
    let events = bed.api.list("/api/v1/events?fieldSelector=reason=Preempting").await;
    assert_eq!(events, [Value::Null; 0], "a pod that only waits its turn preempts nobody");
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_of_slices_is_planned_so_that_its_binds_end_in_time() {
    let mut bed = testbed!(["ash", "elm", "fir", "oak"].map(|name| node(name, 2, 32_768)));
    let join = |pod: Value| {
        pod.annotated("toposched.io/gang", "gang").annotated("toposched.io/gang-size", "16")
    };
    bed.create_all(replicas(16, slice(1000)).map(join)).await;
    bed.start_scheduler();
    assert_eq!((bed.settle().await.len(), bed.extender.failed_binds().await), (0, 0));
    assert_eq!(nodes_in_use(&bed).await.len(), 2);
    bed.finish().await;
}

#[tokio::test]
async fn a_pod_of_many_containers_is_not_overdue_while_the_plugin_makes_progress() {
    let mut bed = testbed!([node("oak", 8, 32_768)]);
    let many = bed.create(pod_of("many", 24, slice(1000))).await;
    bed.extender.bind(&many, "oak").await.unwrap();
    for (served, restarts) in [(20, true), (24, false)] {
        eventually("the plugin's progress", async || {
            assert_eq!(bed.extender.ledger().await[0]["closed"], Value::Null);
            bed.kubelet.mounts().len() >= served
        })
        .await;
        if restarts {
            bed.extender.restart().await;
        }
    }
    bed.finish().await;
}
