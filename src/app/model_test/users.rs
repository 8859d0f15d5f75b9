//! What users and operators do to the cluster.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::NODES;
use super::flaky::World;
use crate::k8s::objects::Pod;
use crate::sim;

const LINKS: &str = "toposched.io/links";
const MOVABLE: &str = "toposched.io/movable";

/// One change that the dice choose. `step` makes new pods unique.
pub fn act(world: &World, step: usize) {
    let (bound, unbound): (Vec<Pod>, Vec<Pod>) =
        world.truth.pods().into_iter().partition(|pod| pod.node().is_some());
    let (with_cards, without): (Vec<Pod>, Vec<Pod>) =
        bound.into_iter().partition(|pod| pod.metadata.annotations.is_some());
    let delete = |pods: &[Pod]| {
        world.pick(pods).iter().for_each(|pod| world.truth.delete_pod(&pod.reference()))
    };
    match world.roll(24) {
        0 => flip_fault(world),
        1 => delete(&unbound),
        2..7 => delete(&with_cards),
        7..10 => delete(&without),
        10..12 => toggle_links(world, &unbound),
        12..15 if without.len() < 3 => create_without_cards(world, step),
        15..19 if unbound.len() < 6 => create_gang(world, step),
        19.. if unbound.len() < 6 => create(world, pod(world, step)),
        _ => {
            drop(world.pick(&with_cards).map(|pod| world.truth.edit_pod(&pod.reference(), |_| ())))
        }
    }
}

pub fn set_quota(world: &World) {
    let memory = world.pick(&[1500, 2500, 9000, 9000]).unwrap();
    let (metadata, hard) = (
        json!({"namespace": "default", "name": "cards"}),
        json!({"limits.nvidia.com/gpumem": memory}),
    );
    world.quota.store(memory, Relaxed);
    world.truth.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})).unwrap();
}

/// As its controller does for a pod that was evicted.
pub fn replace(world: &World, mut pod: Pod) {
    pod.metadata.uid = Some(format!("{}+", pod.reference().uid));
    pod.metadata
        .annotations
        .iter_mut()
        .for_each(|all| all.retain(|key, _| key.starts_with("toposched.io/")));
    (pod.spec.node_name, pod.status) = Default::default();
    world.truth.create_pod(pod);
}

fn create(world: &World, mut manifest: Value) {
    manifest["metadata"]["creationTimestamp"] = json!(world.now());
    manifest["spec"]["schedulerName"] = json!("toposched");
    world.truth.create_pod(serde_json::from_value(manifest).unwrap());
}

fn pod(world: &World, step: usize) -> Value {
    let (cards, memory, cores) = world
        .pick(&[
            (1, 600, 10),
            (1, 400, 60),
            (1, 0, 100),
            (2, 500, 0),
            (1, 300, 30),
            (1, 100, 10),
            (2, 0, 100),
        ])
        .unwrap();
    // Names come back with new UIDs, as a StatefulSet's do.
    let mut manifest = sim::pod(&format!("pod-{}", world.roll(24)), cards, memory, cores);
    manifest["metadata"]["uid"] = step.to_string().into();
    manifest["spec"]["priority"] = json!(u8::from(world.roll(4) == 0));
    if world.roll(3) > 0 {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": format!("set-{step}"), "controller": true});
        manifest["metadata"]["ownerReferences"] = json!([owner]);
        manifest["metadata"]["annotations"] =
            json!({MOVABLE: "true", "toposched.io/policy": "spread"});
    }
    manifest
}

/// Each member fits a node beside a pod with no card, and two together do not.
fn create_gang(world: &World, step: usize) {
    let (cards, memory) = world.pick(&[(1, 100), (1, 100), (2, 200), (1, 0)]).unwrap();
    let (size, priority) = (2 + world.roll(2), u8::from(world.roll(4) == 0));
    for member in 0..size {
        let mut manifest = sim::pod(&format!("gang-{step}-{member}"), cards, memory, 0);
        manifest["metadata"]["annotations"] = json!({"toposched.io/gang": step.to_string(), "toposched.io/gang-size": size.to_string()});
        manifest["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": 40});
        manifest["spec"]["priority"] = json!(priority);
        create(world, manifest);
    }
}

fn create_without_cards(world: &World, step: usize) {
    let mut manifest = sim::pod(&format!("batch-{step}"), 0, 0, 0);
    manifest["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": 30}});
    manifest["spec"]["nodeName"] = json!(world.pick(&NODES));
    manifest["status"] = json!({"phase": "Running"});
    create(world, manifest);
}

/// No node has a ring of direct links, so this makes a pod of two cards fit or stop fitting.
fn toggle_links(world: &World, unbound: &[Pod]) {
    let Some(pod) = world.pick(unbound) else { return };
    world.truth.edit_pod(&pod.reference(), |pod| {
        let annotations = pod.metadata.annotations.get_or_insert_default();
        if annotations.remove(LINKS).is_none() {
            annotations.insert(LINKS.into(), "required".into());
        }
    });
}

fn flip_fault(world: &World) {
    let level = world.pick(&["SeparateDPU", "SubHealthFault", "NotHandleFault"]);
    let nic = json!({"AffectedNPU": [world.roll(2)], "FaultList": [{"FaultCode": "1", "FaultLevel": level}]});
    let report = json!({"DPUInfo": {"DPUList": [nic, {}]}}).to_string();
    let metadata = json!({"namespace": "kube-system", "name": format!("dpuinfo-{}", world.pick(&NODES).unwrap())});
    world
        .truth
        .apply(json!({"kind": "ConfigMap", "metadata": metadata, "data": {"DpuInfoCfg": report}}))
        .unwrap();
}
