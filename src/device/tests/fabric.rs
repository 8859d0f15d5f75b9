use super::*;
use crate::device::fabric::{HyperNode, HyperNodes, Switches};

fn address(metadata: Value, topology: &str) -> String {
    let member = |kind: &str, selector: Value| json!({"type": kind, "selector": selector});
    let specs = json!({
        "top": {"tier": 2, "tierName": "Spine", "members": [member("HyperNode", json!({"exactMatch": {"name": "a"}}))]},
        "a": {"tier": 1, "members": [member("Node", json!({"regexMatch": {"pattern": "^gpu-[0-3]$"}}))]},
        "b": {"tier": 1, "members": [member("Node", json!({"labelMatch": {"matchLabels": {"tor": "b"}}}))]},
    });
    let hyper_nodes = HyperNodes::new(
        &serde_json::from_value::<std::collections::BTreeMap<_, HyperNode>>(specs).unwrap(),
    );
    let data = NodeData {
        node: &serde_json::from_value(json!({"metadata": metadata})).unwrap(),
        device_info: None,
    };
    let address = Codecs::default()
        .node(
            data,
            &Topology::parse(topology).unwrap(),
            &Switches { hyper_nodes: hyper_nodes.into(), ..Switches::default() },
        )
        .node
        .address;
    address
        .iter()
        .map(|domain| format!("{}={}", domain.level, domain.name))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_fabric_is_discovered() {
    assert_eq!(address(json!({"name": "gpu-2"}), ""), "spine=top tier-1=a");
    assert_eq!(address(json!({"labels": {"tor": "b"}}), ""), "tier-1=b");
    assert_eq!(
        address(json!({"annotations": {"superPodID": "3", "rackID": "0"}}), ""),
        "superpod=3 rack=0"
    );
    assert_eq!(address(json!({"annotations": {"superPodID": "-1", "rackID": "0"}}), ""), "");
    assert_eq!(
        address(
            json!({"labels": {"network.topology.nvidia.com/leaf": "l7", "nvidia.com/gpu.clique": "c"}}),
            ""
        ),
        "leaf=l7"
    );
}

#[test]
fn a_group_wins_over_a_label_and_a_label_over_discovery() {
    let topology = "levels: [{name: spine}, {name: rack, nodeLabel: rack}]
groups: [{name: s1, level: spine}, {name: r1, level: rack, parent: s1, nodes: [gpu-0]}]";
    let of = |name: &str, rack: &str| {
        address(json!({"name": name, "labels": {"rack": rack, "tor": "b"}}), topology)
    };
    assert_eq!(of("gpu-0", "r9"), "spine=s1 rack=r1");
    assert_eq!(of("gpu-1", "r1"), "spine=s1 rack=r1");
    assert_eq!(of("gpu-1", "r9"), "spine=top rack=r9");
    assert_eq!(of("other", ""), "tier-1=b");
}

#[test]
fn a_matrix_gives_links_and_numa_and_marks_take_them_down() {
    let cards: Vec<_> = (0..3).map(|index| json!({"id": format!("c{index}"), "index": index, "count": 1, "devmem": 1, "health": true})).collect();
    let node = json!({"metadata": {"name": "oak", "annotations": {"hami.io/node-nvidia-register": json!(cards).to_string()}}});
    let matrix = "machines:
  - nodes: [oak]
    matrix: |
            GPU0 GPU1 GPU2 CPU Affinity NUMA Affinity
      GPU0   X   SYS  NV2  0-7          0
      GPU1  SYS   X   SYS  0-7          0
      GPU2  NV2  SYS   X   8-15         1
";
    let links =
        |reading: &NodeReading| reading.links.pairs().map(|(.., link)| link).collect::<Vec<_>>();
    assert_eq!(
        links(&read_node(node.clone(), matrix)),
        [Link::SAME_NUMA, Link::direct(2), Link::CROSS_NUMA]
    );
    let marked = read_node(
        node,
        &format!("{matrix}down: [{{node: oak, links: [[2, 0]]}}, {{nodes: [oak], cards: [1]}}]"),
    );
    assert_eq!(links(&marked), [Link::SAME_NUMA, Link::CROSS_NUMA, Link::CROSS_NUMA]);
    assert!(marked.node.inventory.unwrap().in_service().iter().eq([0, 2]));
}
