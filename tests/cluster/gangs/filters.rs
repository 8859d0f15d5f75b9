//! A plan is one that kube-scheduler's own filters let it carry out.

use super::{LEVEL, holds, member, nodes_of, use_rack_labels};
use crate::harness::*;

/// `tests/cluster/explain` leaves these to the tests of gangs.
pub const REASONS: [&str; 3] = ["GangWaiting", "GangIncomplete", "KeptForPod"];

pub fn offering(mut node: Value, resource: &str, amount: usize) -> Value {
    for field in ["capacity", "allocatable"] {
        node["status"][field][resource] = amount.into();
    }
    node
}

/// Makes a bound local volume on the node, and returns a pod's `volumes` for it.
pub async fn local_volume(bed: &Testbed, node: &str) -> Value {
    let (name, size) = (format!("disk-{node}"), json!({"storage": "1Gi"}));
    let here = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let volume = json!({"capacity": size, "local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}});
    let claim = json!({"volumeName": name, "resources": {"requests": size}});
    let metadata = json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    for (path, spec) in
        [("persistentvolumes", volume), ("namespaces/default/persistentvolumeclaims", claim)]
    {
        let object = json!({"metadata": metadata, "spec": spec.and("accessModes", json!(["ReadWriteOnce"]))});
        // It outlives the test that made it.
        let _ = bed.api.send("POST", &format!("/api/v1/{path}"), Some(&object)).await;
    }
    json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}])
}

#[tokio::test]
async fn every_resource_that_a_node_lists_counts_in_the_plan() {
    const NIC: &str = "example.com/nic";
    let sized = |name: &str, cards, nics, pods| {
        offering(offering(node(name, cards, 20_000), NIC, nics), "pods", pods)
            .labelled("rack", name)
    };
    let mut bed =
        testbed!([sized("tight", 2, 1, 3), offering(sized("wide", 8, 8, 99), "cpu", 500)]);
    use_rack_labels(&bed).await;
    bed.start_scheduler();
    let pair = |gang, rank| member(gang, rank, 2, whole(1)).annotated(LEVEL, "rack");
    let with_nic = |rank| {
        pair("nic", rank).with("containers", json!([container("main", whole(1).and(NIC, 1))]))
    };
    let with_cpu = |rank| pair("cpu", rank).with("resources", json!({"requests": {"cpu": 100}}));
    bed.create_all([with_nic(0), with_nic(1), with_cpu(0), with_cpu(1)]).await;
    for gang in ["nic", "cpu"] {
        assert_eq!(nodes_of(&bed, gang, 2).await, ["wide"]);
    }
    for name in ["ant", "bee"] {
        bed.create_running(pod(name, json!({})).with("nodeName", json!("tight"))).await;
        bed.wait_until_pod_is_seen(name).await;
    }
    bed.create_all([pair("pods", 0), pair("pods", 1)]).await;
    assert_eq!(nodes_of(&bed, "pods", 2).await, ["wide"]);
    bed.finish().await;
}

#[tokio::test]
async fn a_neighbours_infeasible_resize_takes_no_room() {
    let mut bed = testbed!([node("oak", 2, 20_000)]);
    bed.create_running(pod("grown", json!({"cpu": 500})).with("nodeName", json!("oak"))).await;
    let has = json!({"name": "main", "resources": {"requests": {"cpu": 1}}, "allocatedResources": {"cpu": 1}});
    let condition = json!({"type": "PodResizePending", "status": "True", "reason": "Infeasible"});
    let status = json!({"status": {"containerStatuses": [has], "conditions": [condition]}});
    bed.api.patch(&format!("{PODS}/grown/status"), status).await;
    bed.create_all([0, 1].map(|rank| member("red", rank, 2, whole(1).and("cpu", 60)))).await;
    assert_eq!(bed.explain("red-0")["verdict"], "fits");
    bed.start_scheduler();
    assert_eq!(nodes_of(&bed, "red", 2).await, ["oak"]);
    bed.finish().await;
}

#[tokio::test]
async fn members_with_local_volumes_each_go_to_their_own_node() {
    let mut bed = testbed!(["oak", "elm", "fir"].map(|name| node(name, 2, 20_000)));
    for (rank, node) in ["oak", "elm"].into_iter().enumerate() {
        let volumes = local_volume(&bed, node).await;
        bed.create(member("red", rank, 2, whole(1)).with("volumes", volumes)).await;
    }
    bed.start_scheduler();
    assert_eq!([bed.node_of("red-0").await, bed.node_of("red-1").await], ["oak", "elm"]);
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_holds_nothing_while_the_scheduler_has_no_node_for_one_member() {
    let taints = json!([{"key": "team", "effect": "NoSchedule"}]);
    let mut bed = testbed!([node("oak", 2, 20_000), node("elm", 2, 20_000).with("taints", taints)]);
    let on_elm = json!({"kubernetes.io/hostname": "elm"});
    bed.create_all([
        member("red", 0, 2, whole(1)),
        member("red", 1, 2, whole(1)).with("nodeSelector", on_elm),
    ])
    .await;
    bed.wait_until_pod_is_seen("red-1").await;
    bed.start_scheduler();
    bed.api.expect_event("red-0", "waits for the scheduler to find nodes for its pod red-1").await;
    let refusals = bed.extender.api("pending/default/red-0").await["refusals"].take();
    assert!(list(&refusals).iter().any(|group| group["reason"] == REASONS[0]), "{refusals}");
    assert_eq!(holds(&bed).await, [] as [Value; 0]);
    // A restart forgets every verdict, and asks for them again.
    bed.extender.restart().await;
    bed.api.patch(&format!("{NODES}/elm"), json!({"spec": {"taints": null}})).await;
    bed.running("red-0").await;
    assert_eq!(bed.node_of("red-1").await, "elm");
    bed.finish().await;
}

#[tokio::test]
async fn a_member_to_come_is_planned_only_where_its_sibling_may_go() {
    let mut bed = testbed!([node("oak", 1, 20_000), node("elm", 2, 20_000)]);
    let volumes = local_volume(&bed, "oak").await;
    bed.start_scheduler();
    bed.create(member("red", 0, 2, whole(1)).with("volumes", volumes)).await;
    bed.api.expect_event("red-0", "do not all fit").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_above_its_minimum_leaves_out_the_member_that_fits_nowhere() {
    let mut bed = testbed!([node("oak", 2, 20_000)]);
    bed.create_all(
        [(0, 1), (1, 4), (2, 1)].map(|(rank, cards)| member("red", rank, 2, whole(cards))),
    )
    .await;
    bed.wait_until_pod_is_seen("red-2").await;
    bed.start_scheduler();
    assert_eq!([bed.node_of("red-0").await, bed.node_of("red-2").await], ["oak"; 2]);
    bed.finish().await;
}
