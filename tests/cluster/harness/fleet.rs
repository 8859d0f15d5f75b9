//! Nodes and pods of every contract but HAMi's for NVIDIA.

use serde_json::{Value, json};

use super::manifests::{Edit, bare_node, cards, container, node, pod, slice};

pub const A910: &str = "huawei.com/Ascend910";
pub const B3: &str = "huawei.com/Ascend910B3";
pub const SOFT_SHARE: &str = "huawei.com/scheduler.chip1softsharedev.enable";
pub const CORE_QUOTA: &str = "huawei.com/scheduler.softShareDev.aicoreQuota";
pub const MEMORY_QUOTA: &str = "huawei.com/scheduler.softShareDev.hbmQuota";
pub const METAX_DEVICES: &str = "metax-tech.com/node-gpu-devices";
/// Of the 310P chips in [`templates`].
pub const CHIP_CORES: usize = 8;

pub fn chip_infos(resource: &str, count: usize) -> String {
    let prefix = resource.strip_prefix("huawei.com/").unwrap();
    let chip = |id: usize| {
        (
            format!("{prefix}-{id}"),
            json!({"IP": format!("10.8.0.{id}"), "SuperDeviceID": 4000 + id, "DeviceID": count - 1 - id}),
        )
    };
    (0..count).map(chip).collect::<Value>().to_string()
}

pub fn chips(name: &str, resource: &str, count: usize, machine: &str) -> Value {
    bare_node(name, json!({resource: count}))
        .annotated("baseDeviceInfos", &chip_infos(resource, count))
        .labelled("accelerator-type", machine)
}

/// A pod that is bound to this one 910 chip.
pub fn on_chip(node: &str, number: u32) -> Value {
    pod(&format!("chip-{number}"), json!({A910: 1}))
        .annotated(A910, &format!("Ascend910-{number}"))
        .with("nodeName", json!(node))
}

/// Its pods name chips by a `DeviceID` that runs against the physical order.
pub fn ascend_950(name: &str) -> Value {
    chips(name, "huawei.com/npu", 8, "850-Atlas-8p-8")
        .labelled("node.kubernetes.io/npu.chip.name", "Ascend950PR")
}

pub fn soft_share(name: &str, count: usize) -> Value {
    let node = bare_node(name, json!({A910: 100 * count}))
        .annotated("baseDeviceInfos", &chip_infos(A910, count));
    node.labelled(SOFT_SHARE, "true").labelled("mind-cluster/npu-chip-memory", "64G")
}

pub fn soft_pod(name: &str, cores: u32, memory: u32, policy: &str) -> Value {
    let pod = pod(name, json!({A910: cores}))
        .labelled(CORE_QUOTA, &cores.to_string())
        .labelled(MEMORY_QUOTA, &memory.to_string());
    pod.labelled("huawei.com/scheduler.softShareDev.policy", policy).labelled("deploy-name", name)
}

pub fn templates(name: &str, count: usize) -> Value {
    let node = bare_node(name, json!({"huawei.com/npu-core": CHIP_CORES * count}));
    node.annotated("baseDeviceInfos", &chip_infos("huawei.com/Ascend310P", count))
        .labelled("servertype", "Ascend310P-8")
}

pub fn template_pod(name: &str, cores: u32) -> Value {
    pod(name, json!({"huawei.com/npu-core": cores}))
        .labelled("ring-controller.atlas", "ascend-310P")
}

/// Four whole chips beside eight slices that were cut beforehand.
pub fn static_slices(name: &str) -> Value {
    let node = bare_node(name, json!({"huawei.com/Ascend310P": 4, "huawei.com/Ascend310P-2c": 8}));
    node.annotated("baseDeviceInfos", &chip_infos("huawei.com/Ascend310P", 4))
}

pub fn hami_chips(name: &str, word: &str, count: usize) -> Vec<Value> {
    cards(name, count, 65_536)
        .into_iter()
        .map(|card| card.and("type", word).and("count", 4))
        .collect()
}

pub fn hami_ascend(name: &str, word: &str, count: usize) -> Value {
    let node = bare_node(name, json!({format!("huawei.com/{word}"): 4 * count}))
        .annotated("hami-vnpu-core", "true");
    node.annotated(
        &format!("hami.io/node-register-{word}"),
        &json!(hami_chips(name, word, count)).to_string(),
    )
}

pub fn b3_slice(memory: u32) -> Value {
    json!({B3: 1, "huawei.com/Ascend910B3-memory": memory})
}

/// In two link zones, of the even and of the odd cards.
pub fn metax_cards(name: &str, count: usize) -> Vec<Value> {
    let card = |card: usize| {
        json!({"uuid": format!("{name}-{card}"), "bdf": format!("0000:{card:02x}:00.0"), "model": "sgpu", "totalDevCount": 16,
            "totalCompute": 100, "totalVRam": 65_536, "healthy": true, "linkZone": 1 + card % 2})
    };
    (0..count).rev().map(card).collect()
}

pub fn metax_slices(name: &str, count: usize) -> Value {
    let node = bare_node(name, json!({"metax-tech.com/sgpu": 16 * count, "metax-tech.com/gpu": 0}));
    node.annotated(METAX_DEVICES, &json!(metax_cards(name, count)).to_string())
}

pub fn sgpu(gib: u32, cores: u32) -> Value {
    json!({"metax-tech.com/sgpu": 1, "metax-tech.com/vmemory": gib, "metax-tech.com/vcore": cores})
}

pub fn metax_whole(name: &str, count: usize) -> Value {
    bare_node(name, json!({"metax-tech.com/gpu": count}))
        .labelled("metax-tech.com/gpu.product", "MXC550")
}

pub fn count_only(name: &str, count: usize) -> Value {
    bare_node(name, json!({"nvidia.com/gpu": count}))
        .labelled("nvidia.com/gpu.product", "NVIDIA-L4")
}

/// Every contract in one cluster, with room for at least four of each of [`pods`].
pub fn nodes() -> Vec<Value> {
    vec![
        node("hami-nvidia", 8, 24_000),
        count_only("count-only", 8),
        chips("atlas-800", A910, 8, "module"),
        chips("atlas-a3", A910, 16, "module-a3-16"),
        ascend_950("atlas-850"),
        chips("atlas-300i", "huawei.com/Ascend310", 8, "card"),
        static_slices("static"),
        templates("dynamic", 4),
        soft_share("soft-share", 2),
        hami_ascend("hami-ascend", "Ascend910B3", 8),
        metax_slices("metax-sgpu", 4),
        metax_whole("metax-whole", 8),
    ]
}

pub fn pods() -> Vec<Value> {
    let two = |name: &str, first, second| {
        pod(name, json!({}))
            .with("containers", json!([container("a", first), container("b", second)]))
    };
    vec![
        pod("nvidia-slice", slice(6000)),
        pod("nvidia-whole", json!({"nvidia.com/gpu": 2})).annotated("nvidia.com/use-gputype", "L4"),
        pod("ascend-a3", json!({A910: 4})),
        pod("ascend-910", json!({A910: 2}))
            .with("nodeSelector", json!({"accelerator-type": "module"})),
        pod("ascend-950", json!({"huawei.com/npu": 2})),
        pod("ascend-310", json!({"huawei.com/Ascend310": 2})),
        pod("ascend-310p", json!({"huawei.com/Ascend310P": 1})),
        pod("static-vnpu", json!({"huawei.com/Ascend310P-2c": 1})),
        template_pod("dynamic-vnpu", 4),
        soft_pod("soft-share", 30, 8000, "elastic"),
        two("hard-slices", b3_slice(9000), b3_slice(20_000)),
        pod("soft-slice", b3_slice(9000).and("huawei.com/Ascend910B3-core", 30))
            .annotated("huawei.com/vnpu-mode", "hami-core"),
        two("sgpu", sgpu(8, 20), sgpu(4, 10)),
        pod("metax-whole", json!({"metax-tech.com/gpu": 2})),
    ]
}
