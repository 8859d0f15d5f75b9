//! What claims get: the best links, healthy cards, gang plans and room.

use super::*;
use crate::gangs::{LEVEL, use_rack_labels};
use crate::make_room::{define_classes, urgent};
use crate::volcano::real;

/// No card is bridged to its neighbour.
const CROSSED: &str =
    "profiles: [{name: crossed, links: [{link: NV4, pairs: [[0, 3], [1, 6], [2, 5], [4, 7]]}]}]
machines: [{nodes: [a1], profile: crossed}]
levels: [{name: rack, nodeLabel: rack}]";
const PAIRS: [[usize; 2]; 4] = [[0, 3], [1, 6], [2, 5], [4, 7]];

async fn cross_the_bridges(bed: &Testbed) {
    bed.set_topology(CROSSED).await;
    eventually("the links", async || {
        bed.extender.api("nodes/a1").await.to_string().contains("direct x4")
    })
    .await;
}

fn on(node: &str, pod: Value) -> Value {
    pod.with("nodeSelector", json!({"kubernetes.io/hostname": node}))
}

fn assert_bridged((_, cards): (String, Vec<usize>)) {
    assert!(PAIRS.iter().any(|pair| pair[..] == cards), "{cards:?} are not bridged");
}

#[tokio::test]
async fn two_devices_are_a_bridged_pair_however_they_are_claimed() {
    let mut bed = start(nodes_of("a1", 8), Setup::default()).await;
    cross_the_bridges(&bed).await;
    bed.start_scheduler();
    let two_requests = json!({"devices": {"requests": [{"name": "a", "exactly": gpus(1)}, {"name": "b", "exactly": gpus(1)}]}});
    let options = json!([gpus(16).and("name", "many"), gpus(2).and("name", "few")]);
    let either = json!({"devices": {"requests": [{"name": "gpu", "firstAvailable": options}]}});
    bed.api.create_all(CLAIMS, [claim("pair", two_requests), claim("either", either)]).await;
    // Admission brings a pod here that names no scheduler.
    let unedited = pod_from("ant", &["gpu2"]).with("schedulerName", Value::Null);
    for pod in [
        unedited,
        pod_from("bee", &["gpu1", "gpu1"]),
        pod_with("cat", &["pair"]),
        pod_with("dog", &["either"]),
    ] {
        assert_bridged(bed.run_claiming(pod).await);
    }
    bed.api.expect_event("cat", "on a1: the claim pair gets gpu-").await;
    assert!(bed.extender.metric("toposched_claims_total{outcome=\"swapped\"}").await > 0);

    // The node is full, and a claim that is shared takes nothing more.
    assert_eq!(bed.run_claiming(pod_with("eel", &["pair"])).await, bed.cards_of("cat").await);
    let (waiting, freed) =
        (bed.create(pod_from("fox", &["gpu2"])).await, bed.cards_of("cat").await);
    bed.force_delete("cat").await;
    bed.wait_until_ledger_equals_claims(&bed.extender).await;
    assert_eq!(bed.extender.used().await.len(), 8);
    bed.force_delete("eel").await;
    assert_eq!(bed.cards_of(name(&waiting)).await, freed);
    finish(bed).await;
}

#[tokio::test]
async fn selectors_constraints_taints_and_faults_bound_the_choice() {
    let mut slices = nodes_of("a1 b1", 8);
    slices.push(resource_slice("b1", "nic.example.com", 8));
    let mut bed = start(slices, Setup::default()).await;
    cross_the_bridges(&bed).await;
    bed.api.create(CLASSES, &class("nic.example.com")).await;
    bed.start_scheduler();
    let by_uuid =
        selector("device.attributes['gpu.nvidia.com'].uuid in ['a1-0', 'a1-1', 'a1-2', 'a1-5']");
    let mut one_root = claim_of(gpus(2));
    one_root["devices"]["constraints"] = json!([{"matchAttribute": ROOT}]);
    let mut with_nic = one_root.clone();
    let nic = json!({"deviceClassName": "nic.example.com", "selectors": selector("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:1'")});
    with_nic["devices"]["requests"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "nic", "exactly": nic}));
    let tolerant = gpus(1)
        .and("tolerations", json!([{"operator": "Exists"}]))
        .and("selectors", selector("device.attributes['gpu.nvidia.com'].uuid == 'a1-0'"));
    let claims = [
        claim("listed", claim_of(gpus(2).and("selectors", by_uuid))),
        claim("rooted", one_root),
        claim("with-nic", with_nic),
        claim("tolerant", claim_of(tolerant)),
        claim("nic", claim_of(json!({"deviceClassName": "nic.example.com"}))),
    ];
    bed.api.create_all(CLAIMS, claims).await;
    let taint = json!({"deviceSelector": {"pool": "a1", "device": "gpu-0"}, "taint": {"key": "sick", "effect": "NoSchedule"}});
    bed.api.create(TAINT_RULES, &claim("sick", taint)).await;
    bed.wait_until_seen(&format!("{TAINT_RULES}/sick")).await;

    assert_eq!(bed.run_claiming(pod_with("ant", &["listed"])).await.1, [2, 5]);
    assert_eq!(bed.run_claiming(on("a1", pod_with("bee", &["rooted"]))).await.1, [4, 7]);
    assert_eq!(bed.run_claiming(pod_with("cat", &["tolerant"])).await.1, [0]);

    bed.report_faults("b1", &nic_fault("21000024", "SeparateDPU", &[4, 6])).await;
    bed.wait_until_map_is_seen("kube-system", "dpuinfo-b1").await;
    bed.run_claiming(pod_with("dog", &["with-nic"])).await;
    let mut gpus_only = bed.claim("with-nic").await;
    gpus_only["status"]["allocation"]["devices"]["results"].as_array_mut().unwrap().pop();
    assert_eq!(indices(&gpus_only), [5, 7]);

    // The first claim could have any card, and must leave the second its only one.
    let only =
        gpus(1).and("selectors", selector("device.attributes['gpu.nvidia.com'].uuid == 'b1-0'"));
    bed.api.create(TEMPLATES, &template("only", claim_of(only))).await;
    assert_eq!(bed.run_claiming(pod_from("doe", &["gpu1", "only"])).await.1[0], 0);
    assert_eq!(bed.extender.metric("toposched_claims_total{outcome=\"denied\"}").await, 0);

    let foreign = bed.create(pod_with("eel", &["nic"]).with("schedulerName", Value::Null)).await;
    assert_eq!(foreign["spec"]["schedulerName"], "default-scheduler");
    assert!(!foreign.to_string().contains("toposched.io/claims"));
    finish(bed).await;
}

#[tokio::test]
async fn shares_are_packed_and_extended_resources_get_our_cards() {
    let mut slices = nodes_of("a1", 8);
    slices.push(resource_slice("b1", SHARING_DRIVER, 4));
    let mut bed = start(slices, Setup::default()).await;
    cross_the_bridges(&bed).await;
    let backed = json!({"spec": {"extendedResourceName": "nvidia.com/gpu"}});
    bed.api.patch(&format!("{CLASSES}/{DRIVER}"), backed).await;
    bed.wait_until_seen(&format!("{CLASSES}/{DRIVER}")).await;
    let share = |memory: &str| {
        claim_of(
            json!({"deviceClassName": SHARING_DRIVER, "capacity": {"requests": {"memory": memory, "cores": "20"}}}),
        )
    };
    bed.api
        .create_all(TEMPLATES, [template("quarter", share("4Gi")), template("half", share("8Gi"))])
        .await;
    bed.start_scheduler();

    assert_bridged(bed.run_claiming(pod("plain", whole(2))).await);
    let mut cards = Vec::new();
    for (name, size) in [("ant", "half"), ("bee", "quarter"), ("cat", "quarter")] {
        cards.push(bed.run_claiming(pod_from(name, &[size])).await);
    }
    assert!(cards.iter().all(|it| *it == cards[0] && it.0 == "b1"), "{cards:?}");
    assert_eq!(
        bed.extender.used().await[&format!("b1/gpu-{}", cards[0].1[0])],
        [MEMORY_MIB, 60, 3]
    );
    finish(bed).await;
}

/// Only rack c has three nodes.
async fn racks() -> Bridge {
    let bed = start(nodes_of("a1 a2 b1 c1 c2 c3 d1 d2", 8), Setup::default()).await;
    use_rack_labels(&bed).await;
    bed
}

fn in_one_rack(rank: usize) -> Value {
    pod_from(&format!("red-{rank}"), &["gpu8"]).annotated(LEVEL, "rack")
}

#[tokio::test]
async fn a_gang_of_claims_lands_in_one_rack_and_one_too_big_takes_nothing() {
    let mut bed = racks().await;
    bed.start_scheduler();
    let gang = |gang: &'static str, size: usize| {
        (0..size).map(move |rank| {
            let pod = renamed(&in_one_rack(rank), &format!("{gang}-{rank}"));
            pod.annotated("toposched.io/gang", gang)
                .annotated("toposched.io/gang-size", &size.to_string())
        })
    };
    bed.create_all(gang("big", 4)).await;
    bed.api.expect_event("big-0", "do not all fit in one rack").await;
    bed.create_all(gang("red", 3)).await;
    assert_eq!(crate::gangs::nodes_of(&bed, "red", 3).await, ["c1", "c2", "c3"]);
    assert_eq!(check(&bed.api.list(CLAIMS).await).len(), 24);
    finish(bed).await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn under_volcano_a_pair_is_bridged_and_a_gang_lands_in_one_rack() {
    let mut bed = racks().await;
    cross_the_bridges(&bed).await;
    real::prepare(&bed).await;
    let _recorder = real::start_volcano(&mut bed).await;
    let of = |group: &str, pod: Value| {
        pod.with("schedulerName", json!("volcano")).annotated("scheduling.k8s.io/group-name", group)
    };
    let pairs =
        (0..3).map(|rank| of("pairs", on("a1", pod_from(&format!("pair-{rank}"), &["gpu2"]))));
    real::submit(&bed, "pairs", pairs.collect()).await;
    for rank in 0..3 {
        assert_bridged(bed.cards_of(&format!("pair-{rank}")).await);
    }
    real::submit(&bed, "red", (0..3).map(|rank| of("red", in_one_rack(rank))).collect()).await;
    assert_eq!(crate::gangs::nodes_of(&bed, "red", 3).await, ["c1", "c2", "c3"]);
    finish(bed).await;
}

#[tokio::test]
async fn a_claim_preempts_on_a_full_cluster_and_a_fault_evicts_its_pod() {
    let mut bed = start(nodes_of("a1 b1", 4), Setup::default()).await;
    define_classes(&bed).await;
    bed.set_policy("preemption: true").await;
    bed.api.create(CLAIMS, &claim("shared", claim_of(gpus(4)))).await;
    bed.start_scheduler();
    for pod in [
        on("a1", pod_with("ant", &["shared"])),
        pod_with("bee", &["shared"]),
        pod_from("cat", &["gpu2"]),
        pod_from("dog", &["gpu2"]),
    ] {
        bed.run_claiming(pod).await;
    }
    bed.create(pod_from("patient", &["gpu2"])).await;
    bed.api.expect_event("patient", "FailedScheduling").await;

    // The scheduler finds no devices, and so neither calls us nor preempts.
    assert_eq!(
        bed.run_claiming(urgent(pod_from("vip", &["gpu4"])).labelled("fault-scheduling", "grace"))
            .await
            .0,
        "b1"
    );
    assert_eq!(crate::make_room::survivors(&bed).await, ["ant", "bee", "vip"]);
    bed.force_delete("patient").await;
    bed.report_faults("b1", &nic_fault("21000024", "SeparateDPU", &[1])).await;
    bed.api.expect_event("vip", "EvictedForFault").await;
    finish(bed).await;
}

#[tokio::test]
async fn a_pod_with_a_claim_is_moved_to_make_room() {
    let mut bed = start(nodes_of("a1 b1", 2), Setup::default()).await;
    bed.start_scheduler();
    bed.run_claiming(on("a1", pod_from("fixed", &["gpu1"]))).await;
    bed.run_claiming(on("a1", pod_from("brief", &["gpu1"]))).await;
    // The garbage collector would delete a pod whose ReplicaSet does not exist.
    let movable = |name| {
        let mut pod = crate::make_room::movable(pod_from(name, &["gpu1"]), "ants");
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = json!("example.com/v1");
        pod
    };
    bed.run_claiming(movable("ant")).await;
    bed.delete("brief").await;
    bed.set_policy("makeRoom: {moveAfter: 0s}").await;
    assert_eq!(bed.run_claiming(pod_from("large", &["gpu2"])).await.0, "b1");
    bed.api.expect_event("ant", "to make room for pod default/large").await;
    assert_eq!(bed.run_claiming(movable("ant-again")).await.0, "a1");
    finish(bed).await;
}
