//! Which chips a node has, and in which mode its plugin runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{DOMAIN, RESOURCES, chip_number, chip_of_slice};
use crate::device::codec::NodeData;
use crate::k8s::objects::{self, Node, Object, Strings};
use crate::model::Card;
use crate::text::comma_list;

const INVENTORIES: [&str; 2] = ["huawei.com/npu.base-device-infos", "baseDeviceInfos"];
pub const CORES: &str = "huawei.com/npu-core";
/// The key in an inventory's details of what the node adds to a pod's part of hccl.json.
pub const SERVER: &str = "server";

/// What the device-info ConfigMap says beside faults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceInfo {
    /// By resource, every chip that any of its lists names.
    pub chips: BTreeMap<&'static str, BTreeSet<u32>>,
    pub super_pod: Option<i64>,
    pub rack: Option<i64>,
    pub server_index: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Chips,
    SoftShare,
    Templates,
}

/// `None` if the plugin has published nothing about this node.
pub fn mode(NodeData { node, device_info }: NodeData) -> Option<Mode> {
    let published = INVENTORIES.iter().chain(&RESOURCES).any(|key| node.annotation(key).is_some())
        || device_info.is_some_and(|info| !info.chips.is_empty());
    published.then(|| match node.label("huawei.com/scheduler.chip1softsharedev.enable") {
        Some("true") => Mode::SoftShare,
        // A plugin that is down offers 0, as does one that has left this mode for another.
        _ if node.offer(CORES).is_some_and(|cores| {
            cores > 0 || RESOURCES.iter().all(|chips| node.offer(chips).is_none())
        }) =>
        {
            Mode::Templates
        }
        _ => Mode::Chips,
    })
}

/// Whether [`chips`] can leave out a chip that the node has.
pub fn is_partial(node: &Node) -> bool {
    let list = INVENTORIES.iter().find_map(|key| node.annotation(key));
    let chips = list.and_then(|list| objects::json::<BTreeMap<String, IgnoredAny>>(list).ok());
    chips.is_none_or(|chips| chips.keys().any(|name| chip_number(name).is_none()))
}

pub fn chip_name(node: &Node) -> Option<&str> {
    node.label("huawei.com/npu.chip.name").or(node.label("node.kubernetes.io/npu.chip.name"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "IP")]
    ip: String,
    #[serde(rename = "SuperDeviceID")]
    super_device_id: u32,
    #[serde(rename = "DeviceID")]
    device_id: Option<u32>,
    #[serde(rename = "levelList")]
    level_list: Option<Value>,
}

/// The node's resource, and its chips as whole cards. One that was cut when the plugin started is
/// listed only through its slices, and counts only if the plugin can cut it anew.
pub fn chips(
    data @ NodeData { node, device_info }: NodeData,
) -> Result<(&'static str, Vec<Card>), String> {
    let Some((key, text)) = INVENTORIES.iter().find_map(|key| Some((key, node.annotation(key)?)))
    else {
        // These list only chips that are unused or sick, which is all that placement needs.
        let from_map = device_info
            .and_then(|info| info.chips.iter().next())
            .map(|(&resource, chips)| (resource, chips.clone()));
        let from_node = || {
            RESOURCES.into_iter().find_map(|resource| {
                Some((
                    resource,
                    comma_list(node.annotation(resource)?).filter_map(chip_number).collect(),
                ))
            })
        };
        let (resource, numbers) = from_map.or_else(from_node).ok_or("no chips are listed")?;
        return Ok((
            resource,
            numbers.into_iter().map(|number| card(node, resource, number, None)).collect(),
        ));
    };
    let entries: BTreeMap<String, Entry> =
        objects::json(text).map_err(|why| format!("{key}: {why}"))?;
    let is_of =
        |resource: &str, name: &str| name.split('-').next() == resource.strip_prefix(DOMAIN);
    let resource =
        RESOURCES.into_iter().find(|resource| entries.keys().any(|name| is_of(resource, name)));
    let resource = resource.ok_or_else(|| format!("{key} names no chip of a known kind"))?;
    let recut = mode(data) == Some(Mode::Templates);
    let number = |name: &str| chip_number(name).or_else(|| chip_of_slice(name).filter(|_| recut));
    let listed = entries.iter().filter(|(name, _)| is_of(resource, name));
    let chips: BTreeMap<u32, &Entry> =
        listed.filter_map(|(name, entry)| Some((number(name)?, entry))).collect();
    Ok((
        resource,
        chips
            .into_iter()
            .map(|(number, entry)| card(node, resource, number, Some(entry)))
            .collect(),
    ))
}

fn card(node: &Node, resource: &str, number: u32, entry: Option<&Entry>) -> Card {
    let prefix = resource.trim_start_matches(DOMAIN);
    let renumbered = chip_name(node).is_some_and(|name| name.starts_with("Ascend950"));
    let for_plugin =
        entry.and_then(|entry| entry.device_id).filter(|_| renumbered).unwrap_or(number);
    let details = entry.map(|entry| {
        let mut device = json!({"device_id": number.to_string(), "device_ip": entry.ip, "super_device_id": entry.super_device_id.to_string()});
        if let Some(levels) = &entry.level_list {
            device["levelList"] = levels.clone();
        }
        device.to_string().into()
    });
    Card {
        id: format!("{prefix}-{number}").into(),
        alias: Some(super::handshake::alias(&format!("{prefix}-{for_plugin}"))),
        index: number,
        model: chip_name(node).unwrap_or(prefix).into(),
        capacity: Card::WHOLE,
        details,
        ..Card::default()
    }
}

/// The node's place in the fabric, as hccl.json wants it.
pub fn server_details(NodeData { node, device_info }: NodeData) -> Strings {
    let number = |from_map: fn(&DeviceInfo) -> Option<i64>, key| {
        device_info.and_then(from_map).or_else(|| node.annotation(key)?.parse().ok())
    };
    let address = node.internal_address().unwrap_or_default();
    let server = json!({
        "server_ip": address,
        "host_ip": address,
        "super_pod_id": number(|info| info.super_pod, "superPodID").unwrap_or(-1),
        "rack_id": number(|info| info.rack, "rackID").unwrap_or(0),
        "server_index": number(|info| info.server_index, "serverIndex").map(|index| index.to_string()).unwrap_or_default(),
    });
    [(SERVER.into(), server.to_string())].into()
}
