//! All that is needed to read a node, beside the node itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;

use crate::device::fabric::{self, Switches};
use crate::device::{Codecs, NodeData, NodeReading};
use crate::k8s::objects::Node;
use crate::model::Address;
use crate::policy::FaultRules;
use crate::topology::Topology;
use crate::yaml;

#[derive(Clone, Default)]
pub struct TopologyConfig {
    pub topology: Arc<Topology>,
    /// The ConfigMap that the topology came from.
    pub source: ObjectReference,
    pub switches: Switches,
    pub fault_rules: Arc<FaultRules>,
}

impl TopologyConfig {
    pub fn read(&self, codecs: &Codecs, data: NodeData) -> NodeReading {
        codecs.node(data, &self.topology, &self.switches)
    }

    /// Whether a node's place in the fabric is all that the two can read differently.
    pub fn differs_only_in_fabric(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.topology, &other.topology) && self.fault_rules == other.fault_rules
    }

    pub fn address(&self, data: NodeData) -> Address {
        fabric::locate(data, &self.topology, &self.switches)
    }

    /// A matrix that fits none of its nodes is a mistake. One that fits some is not: a node may
    /// have lost a card, and that must not block every edit.
    pub fn check_matrices(&self, codecs: &Codecs, nodes: &[Node]) -> Result<(), yaml::Error> {
        let mut mismatches = BTreeMap::new();
        for fit in nodes
            .iter()
            .filter_map(|node| self.read(codecs, NodeData { node, device_info: None }).matrix)
        {
            match fit.mismatch {
                Some(error) => drop(mismatches.entry(fit.place).or_insert(Some(error))),
                None => drop(mismatches.insert(fit.place, None)),
            }
        }
        mismatches.into_values().flatten().next().map_or(Ok(()), Err)
    }
}
