//! The demo's cluster and workload.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::device::faults::dpuinfo;
use crate::sim::{Machine, ascend_node, metax_node, pod};

const TOPOLOGY: &str = "\
levels: [{name: spine}, {name: rack}]
groups:
  - {name: s1, level: spine}
  - {name: s2, level: spine}
  - {name: r1, level: rack, parent: s1, nodes: [dgx-1, pcie-1]}
  - {name: r2, level: rack, parent: s1, nodes: ['hgx-[1-2]']}
  - {name: r3, level: rack, parent: s1, nodes: ['c500-[1-3]']}
  - {name: r4, level: rack, parent: s2, nodes: ['atlas-[1-4]']}
  - {name: r5, level: rack, parent: s2, nodes: ['atlas-[5-7]']}
";

pub fn cluster() -> impl Iterator<Item = Value> {
    let fault = json!({"FaultCode": "21000024", "FaultLevel": "SeparateDPU", "Description": "the port is down"});
    let report = json!({"DPUInfo": {"DPUList": [{"AffectedNPU": [0, 1], "FaultList": [fault]}, {"FaultList": []}]}});
    let config_maps = [
        ("kube-system", "dpuinfo-hgx-2", json!({dpuinfo::KEY: report.to_string()})),
        ("toposched", "toposched-topology", json!({"topology.yaml": TOPOLOGY})),
        ("toposched", "toposched-policy", json!({"policy.yaml": "makeRoom: {moveAfter: 0s}"})),
    ];
    let config_maps = config_maps.map(|(namespace, name, data)| json!({"kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": data}));
    let nvidia = [
        ("dgx-1", Machine::DGX_1),
        ("hgx-1", Machine::NVSWITCH),
        ("hgx-2", Machine::NVSWITCH),
        ("pcie-1", Machine::PCIE),
    ];
    let ascend = (1..=7).map(|number| ascend_node(&format!("atlas-{number}")));
    let metax = (1..=3).map(|number| metax_node(&format!("c500-{number}")));
    nvidia
        .map(|(name, machine)| machine.node(name))
        .into_iter()
        .chain(ascend)
        .chain(metax)
        .chain(config_maps)
}

/// What each pod asks for in words, and its manifest.
pub fn pods() -> Vec<(&'static str, Value)> {
    let annotated = |mut pod: Value, annotations: Value| {
        pod["metadata"]["annotations"] = annotations;
        pod
    };
    let other = |name: &str, limits: Value| {
        let mut pod = pod(name, 0, 0, 0);
        pod["spec"]["containers"][0]["resources"]["limits"] = limits;
        pod
    };
    let member = |rank: u32| {
        let gang = json!({"toposched.io/gang": "llm", "toposched.io/gang-size": "3", "toposched.io/required-level": "rack"});
        (
            "8 Ascend chips, gang of 3 in a rack",
            annotated(other(&format!("llm-{rank}"), json!({"huawei.com/Ascend910": 8})), gang),
        )
    };
    let sgpu = |cards: u32, gib: u32, cores: u32| json!({"metax-tech.com/sgpu": cards, "metax-tech.com/vmemory": gib, "metax-tech.com/vcore": cores});
    let movable = |name: &str| {
        let wishes = json!({"toposched.io/movable": "true", "toposched.io/policy": "spread"});
        let mut pod = annotated(other(name, sgpu(1, 16, 30)), wishes);
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "embed", "uid": "uid-embed", "controller": true});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        ("16 GiB of a MetaX card, movable", pod)
    };
    let mut pods = vec![
        ("8 cards", pod("pretrain", 8, 0, 100)),
        (
            "4 V100 cards",
            annotated(pod("finetune", 4, 0, 100), json!({"nvidia.com/use-gputype": "v100"})),
        ),
        ("8000 MiB of a card", pod("chat-1", 1, 8000, 25)),
        ("8000 MiB of a card", pod("chat-2", 1, 8000, 25)),
        (
            "4000 MiB, spread",
            annotated(pod("notebook", 1, 4000, 10), json!({"toposched.io/policy": "spread"})),
        ),
        (
            "8 linked cards",
            annotated(pod("pretrain-2", 8, 0, 100), json!({"toposched.io/links": "required"})),
        ),
        member(0),
        member(1),
        member(2),
        ("2 Ascend chips", other("eval", json!({"huawei.com/Ascend910": 2}))),
        ("4 MetaX cards", other("render", sgpu(4, 64, 100))),
        ("16 GiB of a MetaX card", other("speech", sgpu(1, 16, 30))),
        movable("embed-1"),
        movable("embed-2"),
        ("8 MetaX cards", other("video", sgpu(8, 64, 100))),
    ];
    pods.iter_mut()
        .for_each(|(_, pod)| pod["metadata"]["creationTimestamp"] = json!(Timestamp::now()));
    pods
}
