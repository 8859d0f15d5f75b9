//! Nodes as HAMi's plugin registers them, and pods as its users write them.

use serde_json::{Value, json};

pub const REGISTER: &str = "hami.io/node-nvidia-register";
pub const LOCK: &str = "hami.io/mutex.lock";
pub const ALLOCATED: &str = "hami.io/vgpu-devices-allocated";
pub const TO_ALLOCATE: &str = "hami.io/vgpu-devices-to-allocate";

/// Cards `<node>-0` and so on, of ten slots each. As Go does, it leaves out zero values.
pub fn cards(node: &str, count: usize, memory: u32) -> Vec<Value> {
    let card = |index: usize| {
        let mut card = json!({
            "id": format!("{node}-{index}"), "index": index, "count": 10, "devmem": memory, "devcore": 100,
            "type": "NVIDIA A10", "numa": index / 4, "mode": "hami-core", "health": true,
        });
        card.as_object_mut().unwrap().retain(|_, value| *value != 0);
        card
    };
    (0..count).map(card).collect()
}

pub fn bare_node(name: &str, devices: Value) -> Value {
    let resources = devices
        .and("cpu", "128")
        .and("memory", "1Ti")
        .and("pods", "250")
        .and("huawei.com/ub_rdma", 8);
    let (addresses, conditions) = (
        json!([{"type": "InternalIP", "address": "10.6.0.1"}]),
        json!([{"type": "Ready", "status": "True"}]),
    );
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": resources, "allocatable": resources, "addresses": addresses, "conditions": conditions},
    })
}

/// As the plugin does, it lists the cards in no fixed order.
pub fn node(name: &str, count: usize, memory: u32) -> Value {
    let mut cards = cards(name, count, memory);
    fastrand::Rng::with_seed(name.bytes().map(u64::from).sum()).shuffle(&mut cards);
    bare_node(name, whole(10 * count)).annotated(REGISTER, &json!(cards).to_string())
}

pub fn renamed(object: &Value, name: &str) -> Value {
    let mut copy = object.clone();
    copy["metadata"]["name"] = name.into();
    copy
}

/// The number of NVLinks between each two cards of a DGX-1.
pub const CUBE_MESH: [[u32; 8]; 8] = [
    [0, 1, 1, 2, 2, 0, 0, 0],
    [1, 0, 2, 1, 0, 2, 0, 0],
    [1, 2, 0, 2, 0, 0, 1, 0],
    [2, 1, 2, 0, 0, 0, 0, 1],
    [2, 0, 0, 0, 0, 1, 1, 2],
    [0, 2, 0, 0, 1, 0, 2, 1],
    [0, 0, 1, 0, 1, 2, 0, 2],
    [0, 0, 0, 1, 2, 1, 2, 0],
];

pub fn dgx_1(name: &str) -> Value {
    let row = |a: usize| {
        let score = |b: usize| {
            (
                format!("{name}-{b}"),
                json!(100 * CUBE_MESH[a][b] + if a / 4 == b / 4 { 30 } else { 10 }),
            )
        };
        json!({"uuid": format!("{name}-{a}"), "score": (0..8).filter(|&b| b != a).map(score).collect::<Value>()})
    };
    node(name, 8, 32768)
        .annotated("hami.io/node-nvidia-score", &(0..8).map(row).collect::<Value>().to_string())
}

pub fn whole(count: usize) -> Value {
    json!({"nvidia.com/gpu": count})
}

pub fn slice(memory: u32) -> Value {
    json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": memory})
}

pub fn container(name: &str, limits: Value) -> Value {
    json!({"name": name, "image": "pause", "resources": {"limits": limits}})
}

pub fn pod(name: &str, limits: Value) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"schedulerName": "toposched", "containers": [container("main", limits)], "terminationGracePeriodSeconds": 0},
    })
}

/// Pods `pod-0` and so on.
pub fn replicas(count: usize, limits: Value) -> impl Iterator<Item = Value> {
    (0..count).map(move |number| pod(&format!("pod-{number}"), limits.clone()))
}

/// A pod of this many containers, each with these limits.
pub fn pod_of(name: &str, containers: usize, limits: Value) -> Value {
    let container = |number| container(&format!("c{number}"), limits.clone());
    pod(name, json!({})).with("containers", (0..containers).map(container).collect())
}

/// Slices, whole cards, several containers and init containers, in a seeded order.
pub fn mixed_pods(prefix: &str, count: usize, seed: u64) -> Vec<Value> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let one = |number| {
        let pod = |limits| pod(&format!("{prefix}-{number}"), limits);
        match dice.usize(..20) {
            0 => pod(whole(dice.choice([2, 4]).unwrap())),
            1..3 => pod(whole(1)),
            3..5 => pod(json!({"nvidia.com/gpu": 2, "nvidia.com/gpumem-percentage": 25})),
            5..7 => pod(slice(4000)).with(
                "containers",
                json!([container("a", slice(3000)), container("b", slice(9000))]),
            ),
            7..9 => {
                pod(slice(4000)).with("initContainers", json!([container("init", slice(8000))]))
            }
            _ => pod(slice(dice.u32(1000..12_000)).and("nvidia.com/gpucores", dice.u32(0..=40))),
        }
    };
    (0..count).map(one).collect()
}

/// As Volcano writes it: with the pod's UID and all its annotations, and no version.
pub fn binding_of(pod: &Value, node: &str) -> Value {
    let [name, uid, annotations] =
        ["name", "uid", "annotations"].map(|field| &pod["metadata"][field]);
    json!({"metadata": {"name": name, "uid": uid, "annotations": annotations}, "target": {"kind": "Node", "name": node}})
}

pub trait Edit {
    fn annotated(self, key: &str, value: &str) -> Self;
    fn labelled(self, key: &str, value: &str) -> Self;
    /// Sets a field of the spec.
    fn with(self, field: &str, value: Value) -> Self;
    /// Sets a top-level field.
    fn and(self, field: &str, value: impl Into<Value>) -> Self;
}

impl Edit for Value {
    fn annotated(mut self, key: &str, value: &str) -> Self {
        self["metadata"]["annotations"][key] = value.into();
        self
    }

    fn labelled(mut self, key: &str, value: &str) -> Self {
        self["metadata"]["labels"][key] = value.into();
        self
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self["spec"][field] = value;
        self
    }

    fn and(mut self, field: &str, value: impl Into<Value>) -> Self {
        self[field] = value.into();
        self
    }
}

/// A dpuinfo report with one healthy NIC and one that has this fault.
pub fn nic_fault(code: &str, level: &str, cards: &[u32]) -> String {
    let fault = json!({"FaultCode": code, "Time": 1_790_000_000_123u64, "Description": "port down", "FaultLevel": level});
    let nics = json!([{"HcaName": "hrn5_0", "FaultList": []}, {"HcaName": "hrn5_1", "AffectedNPU": cards, "FaultList": [fault]}]);
    json!({"DPUInfo": {"DPUList": nics, "NodeEvent": null}, "UpdateTime": 1_790_000_004_567u64})
        .to_string()
}

pub fn node_fault(code: &str) -> String {
    let event = json!({"FaultList": [{"FaultCode": code, "FaultLevel": "SeparateDPU"}]});
    json!({"DPUInfo": {"DPUList": null, "NodeEvent": event}}).to_string()
}

pub const NO_FAULT: &str = r#"{"DPUInfo":{"DPUList":[{"FaultList":[]}],"NodeEvent":null}}"#;

pub fn config_map(namespace: &str, name: &str, key: &str, text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": {key: text}})
}

/// A pod that runs on these cards of an NVIDIA node, with this much of each.
pub fn resident(name: &str, node: &str, cards: &[usize], memory: u32, cores: u32) -> Value {
    let record: String =
        cards.iter().map(|card| format!("{node}-{card},NVIDIA,{memory},{cores}:")).collect();
    let pod = pod(
        name,
        whole(cards.len()).and("nvidia.com/gpumem", memory).and("nvidia.com/gpucores", cores),
    );
    pod.annotated(ALLOCATED, &format!("{record};"))
        .with("nodeName", json!(node))
        .and("status", json!({"phase": "Running"}))
}
