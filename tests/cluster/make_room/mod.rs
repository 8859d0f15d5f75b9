//! Making room on a full cluster.

mod moves;
mod preemption;
mod reservations;

use std::ops::Range;

use crate::harness::*;

pub async fn define_classes(bed: &Testbed) {
    for (name, value) in [("urgent", 1000), ("low", 10)] {
        let class = json!({"metadata": {"name": name}, "value": value});
        // It outlives the test that made it.
        let _ =
            bed.api.send("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", Some(&class)).await;
    }
}

pub fn urgent(pod: Value) -> Value {
    pod.with("priorityClassName", json!("urgent"))
}

/// It has a controller, which the tests play, and agrees to be moved.
pub fn movable(mut pod: Value, controller: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": controller, "uid": controller, "controller": true});
    pod["metadata"]["ownerReferences"] = json!([owner]);
    pod.annotated("toposched.io/movable", "true")
}

/// A pod that has these whole cards of a node of 16,000 MiB cards.
pub fn on(name: &str, node: &str, cards: Range<usize>) -> Value {
    resident(name, node, &Vec::from_iter(cards), 16_000, 100)
}

/// Returns once toposched knows of them all.
pub async fn run_all(bed: &Testbed, pods: impl IntoIterator<Item = Value>) {
    define_classes(bed).await;
    let run = async |pod: Value| {
        bed.create_running(pod.clone()).await;
        bed.wait_until_pod_is_seen(name(&pod)).await;
    };
    futures::future::join_all(pods.into_iter().map(run)).await;
}

pub async fn survivors(bed: &Testbed) -> Vec<String> {
    let running = bed.api.list(&format!("{PODS}?fieldSelector=status.phase=Running")).await;
    running.iter().map(|pod| name(pod).into()).collect()
}

async fn events(bed: &Testbed, reason: &str) -> Vec<Value> {
    bed.api.list(&format!("/api/v1/events?fieldSelector=reason={reason}")).await
}
