//! The demo's cluster and workload.

use serde_json::{Value, json};

use crate::sim::{Machine, pod};
use crate::vendor::faults::dpuinfo;

pub const NODES: [(&str, Machine, &str); 4] = [
    ("dgx-1", Machine::DGX_1, "NVLink cube-mesh"),
    ("hgx-1", Machine::NVSWITCH, "NVSwitch"),
    ("hgx-2", Machine::NVSWITCH, "NVSwitch; the NIC of cards 0 and 1 is down"),
    ("pcie-1", Machine::PCIE, "PCIe, two sockets"),
];

pub fn cluster() -> impl Iterator<Item = Value> {
    let down = json!({"AffectedNPU": [0, 1], "FaultList": [{"FaultCode": "21000024", "FaultLevel": "SeparateDPU"}]});
    let report = json!({"DPUInfo": {"DPUList": [down, {"FaultList": []}]}});
    let fault = json!({
        "kind": "ConfigMap",
        "metadata": {"namespace": "kube-system", "name": "dpuinfo-hgx-2"},
        "data": {dpuinfo::KEY: report.to_string()},
    });
    NODES.into_iter().map(|(name, machine, _)| machine.node(name)).chain([fault])
}

/// What each pod asks for in words, and its manifest.
pub fn pods() -> Vec<(&'static str, Value)> {
    let annotated = |mut pod: Value, key: &str, value: &str| {
        pod["metadata"]["annotations"] = json!({key: value});
        pod
    };
    vec![
        ("8 cards", pod("pretrain", 8, 0, 100)),
        ("4 V100 cards", annotated(pod("finetune", 4, 0, 100), "nvidia.com/use-gputype", "v100")),
        ("8000 MiB of a card", pod("chat-1", 1, 8000, 25)),
        ("8000 MiB of a card", pod("chat-2", 1, 8000, 25)),
        (
            "4000 MiB, spread",
            annotated(pod("notebook", 1, 4000, 10), "toposched.io/policy", "spread"),
        ),
        (
            "8 linked cards",
            annotated(pod("pretrain-2", 8, 0, 100), "toposched.io/links", "required"),
        ),
    ]
}
