//! clusterd's aggregates in `mindx-dl`, which alone show public faults and its own isolations.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::device_info::{self, Devices, Switch};
use super::node_info::{self, NodeInfo};
use super::{NodeReport, document};
use crate::k8s::objects;
use crate::model::{FaultReport, Origin, Strings};
use crate::text::printable;

pub const DEVICES: &str = "cluster-info-device-";
const SWITCHES: &str = "cluster-info-switch-";
pub const NODES: &str = "cluster-info-node-cm";

pub fn is_aggregate(name: &str) -> bool {
    name.starts_with(DEVICES) || name.starts_with(SWITCHES) || name == NODES
}

pub fn parse(name: &str, data: &Strings) -> Result<Vec<NodeReport>, String> {
    let plain = |node: &str, faults| {
        NodeReport::new(node, FaultReport::new(name, Origin::Aggregate, faults))
    };
    if name.starts_with(DEVICES) {
        each_node(name, data, device_info::NAME_PREFIX, |node, devices: Devices| {
            devices.entry(node, name, Origin::Aggregate)
        })
    } else if name.starts_with(SWITCHES) {
        each_node(name, data, "mindx-dl-switchinfo-", |node, switch: Switch| {
            plain(node, switch.faults())
        })
    } else {
        each_node(name, data, node_info::NAME_PREFIX, |node, info: NodeInfo| {
            plain(node, info.faults())
        })
    }
}

/// The key is the ConfigMap's own name.
fn each_node<T: DeserializeOwned>(
    name: &str,
    data: &Strings,
    prefix: &str,
    read: impl Fn(&str, T) -> NodeReport,
) -> Result<Vec<NodeReport>, String> {
    if data.get(name).is_some_and(|text| text.trim().is_empty()) {
        return Ok(Vec::new());
    }
    let entries: Option<BTreeMap<String, &RawValue>> = document(data, name)?;
    let entry = |(key, entry): (String, &RawValue)| {
        let node = key.strip_prefix(prefix)?;
        let damaged = |why| {
            let damage = Some(format!("{name}: {}: {why}", printable(&key)));
            NodeReport {
                damage,
                ..NodeReport::new(node, FaultReport::new(name, Origin::Aggregate, Vec::new()))
            }
        };
        Some(objects::json(entry.get()).map_or_else(damaged, |entry| read(node, entry)))
    };
    Ok(entries.into_iter().flatten().filter_map(entry).collect())
}
