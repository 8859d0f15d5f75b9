//! Finds a node's place in the fabric from what others have published.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{DynamicObject, Selector, SelectorExt};
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use super::{NodeData, Tors};
use crate::k8s::objects::{Node, Object};
use crate::model::{Address, Domain};
use crate::topology::Topology;

pub const HYPER_NODES: &str = "hypernodes.topology.volcano.sh/v1alpha1";

const MAX_DEPTH: usize = 16;

/// Each family's level names and labels, widest first. The first that a node has is its fabric.
const LABELS: [&[(&str, &str)]; 6] = [
    &[
        ("tier-2", "fabric.topograph.run/tier-2"),
        ("tier-1", "fabric.topograph.run/tier-1"),
        ("tier-0", "fabric.topograph.run/tier-0"),
        ("accelerator", "accelerator.topograph.run/domain"),
    ],
    &[
        ("core", "network.topology.nvidia.com/core"),
        ("spine", "network.topology.nvidia.com/spine"),
        ("leaf", "network.topology.nvidia.com/leaf"),
        ("accelerator", "network.topology.nvidia.com/accelerator"),
    ],
    &[
        ("layer-1", "topology.k8s.aws/network-node-layer-1"),
        ("layer-2", "topology.k8s.aws/network-node-layer-2"),
        ("layer-3", "topology.k8s.aws/network-node-layer-3"),
        ("ultraserver", "topology.k8s.aws/ultraserver-id"),
    ],
    &[
        ("block", "cloud.google.com/gce-topology-block"),
        ("subblock", "cloud.google.com/gce-topology-subblock"),
    ],
    &[
        ("block", "oci.oraclecloud.com/host.network_block_id"),
        ("rack", "oci.oraclecloud.com/host.rack_id"),
    ],
    &[("clique", "nvidia.com/gpu.clique")],
];

/// The objects beside the nodes that say which nodes are close.
#[derive(Clone, Default)]
pub struct Switches {
    pub hyper_nodes: Arc<HyperNodes>,
    pub tors: Arc<Tors>,
}

/// What the operator's topology says wins over what is discovered.
pub fn locate(data: NodeData, topology: &Topology, switches: &Switches) -> Address {
    topology.fabric.address(data.node.name(), data.node.labels(), discover(data, switches))
}

/// Ascend's ids come first: hccl.json is built from them, whatever HyperNodes were derived.
fn discover(data: NodeData, switches: &Switches) -> Address {
    let in_super_pod = super_pod(data);
    if !in_super_pod.is_empty() {
        return in_super_pod;
    }
    let by_labels = LABELS.iter().map(|levels| {
        address(levels.iter().map(|&(level, key)| (level, data.node.label(key).map(Into::into))))
    });
    let mut sources = [switches.hyper_nodes.address(data.node)].into_iter().chain(by_labels);
    let mut found = sources.find(|address| !address.is_empty()).unwrap_or_default();
    if let Some(tor) = switches
        .tors
        .switch_of(data.node)
        .filter(|_| found.iter().all(|it| it.level != Domain::TOR))
    {
        found.iter_mut().for_each(|domain| domain.tier = (domain.tier + 1).min(254));
        found.push(Domain::new(Domain::TOR, tor, 1));
    }
    found
}

fn address<'a>(levels: impl ExactSizeIterator<Item = (&'a str, Option<String>)>) -> Address {
    let tiers = (1..=levels.len() as u8).rev();
    levels
        .zip(tiers)
        .filter_map(|((level, name), tier)| {
            Some(Domain::new(level, &name.filter(|name| !name.is_empty())?, tier))
        })
        .collect()
}

/// A negative id means that the node is in no super-pod.
fn super_pod(NodeData { node, device_info }: NodeData) -> Address {
    let id = |reported: Option<i64>, label, annotation| {
        let written = || node.label(label).or(node.annotation(annotation))?.trim().parse().ok();
        reported
            .filter(|&id| id >= 0)
            .or_else(written)
            .filter(|&id| id >= 0)
            .map(|id| id.to_string())
    };
    let pod = id(
        device_info.and_then(|info| info.super_pod),
        "huawei.com/topotree.superpodid",
        "superPodID",
    );
    let rack = id(device_info.and_then(|info| info.rack), "huawei.com/topotree.rackid", "rackID")
        .filter(|_| pod.is_some());
    address([(Domain::SUPER_POD, pod), (Domain::RACK, rack)].into_iter())
}

/// Volcano's tree of node groups.
#[derive(Default)]
pub struct HyperNodes {
    domains: HashMap<String, Domain>,
    /// By the name of a HyperNode, and of a node: its parent.
    parents: HashMap<String, String>,
    leaves: HashMap<String, String>,
    selectors: Vec<(Members, String)>,
}

enum Members {
    Named(Regex),
    Labelled(Selector),
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HyperNode {
    tier: i64,
    tier_name: String,
    members: Vec<Member>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Member {
    r#type: String,
    selector: MemberSelector,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemberSelector {
    exact_match: BTreeMap<String, String>,
    regex_match: BTreeMap<String, String>,
    label_match: Option<LabelSelector>,
}

impl HyperNode {
    /// One that cannot be read has no members.
    pub fn read(object: &DynamicObject) -> Self {
        Self::deserialize(&object.data["spec"]).unwrap_or_default()
    }
}

impl HyperNodes {
    pub fn new(by_name: &BTreeMap<String, HyperNode>) -> Self {
        let mut tree = Self::default();
        for (name, HyperNode { tier, tier_name, members }) in by_name {
            let level =
                if tier_name.is_empty() { format!("tier-{tier}") } else { tier_name.clone() };
            tree.domains
                .insert(name.clone(), Domain::new(&level, name, (*tier).clamp(1, 254) as u8));
            for Member { r#type, selector } in members {
                let exact =
                    selector.exact_match.get("name").map(|member| (member.clone(), name.clone()));
                if r#type != "Node" {
                    tree.parents.extend(exact);
                    continue;
                }
                tree.leaves.extend(exact);
                let pattern = selector.regex_match.get("pattern").and_then(|pattern| {
                    RegexBuilder::new(pattern).size_limit(1 << 20).build().ok()
                });
                let labels = selector.label_match.clone().and_then(|labels| labels.try_into().ok());
                tree.selectors.extend(
                    pattern
                        .map(Members::Named)
                        .or(labels.map(Members::Labelled))
                        .map(|members| (members, name.clone())),
                );
            }
        }
        tree
    }

    fn address(&self, node: &Node) -> Address {
        let selects = |members: &Members| match members {
            Members::Named(pattern) => pattern.is_match(node.name()),
            Members::Labelled(selector) => selector.matches(node.labels()),
        };
        let selected =
            || self.selectors.iter().find(|(members, _)| selects(members)).map(|(_, name)| name);
        let names = std::iter::successors(self.leaves.get(node.name()).or_else(selected), |name| {
            self.parents.get(*name)
        });
        let mut address: Address =
            names.take(MAX_DEPTH).filter_map(|name| self.domains.get(name).cloned()).collect();
        address.reverse();
        address
    }
}
