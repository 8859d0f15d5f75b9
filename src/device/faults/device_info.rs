//! The device plugin's own report, in `kube-system/mindx-dl-deviceinfo-<node>`.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{NodeReport, document, level};
use crate::device::DeviceInfo;
use crate::device::mindcluster::{RESOURCES, chip_number};
use crate::k8s::objects;
use crate::model::{Fault, FaultLevel, FaultReport, FaultScope, Origin, Strings};
use crate::text::comma_list;

pub const SOURCE: &str = "deviceinfo";
pub const NAME_PREFIX: &str = "mindx-dl-deviceinfo-";

const SWITCH_KEY: &str = "SwitchInfoCfg";
const MANUAL_KEY: &str = "ManuallySeparateNPU";

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "DeviceInfo")]
    info: Devices,
    #[serde(rename = "SuperPodID")]
    super_pod: Option<i64>,
    #[serde(rename = "RackID")]
    rack: Option<i64>,
    #[serde(rename = "ServerIndex")]
    server_index: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Devices {
    device_list: Option<Strings>,
    /// In seconds, unlike the times of faults.
    update_time: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChipFault {
    fault_type: String,
    npu_name: String,
    fault_code: String,
    fault_handling: String,
    fault_level: String,
    fault_time_and_level_map: Option<BTreeMap<String, CodeDetails>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CodeDetails {
    fault_time: i64,
    fault_level: String,
}

/// The bus switch inside an A3 or A5 node.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Switch {
    /// Each a JSON object inside a string, or a bare code.
    fault_code: Option<Vec<String>>,
    fault_level: String,
    node_status: String,
}

pub fn parse(node: &str, data: &Strings) -> Result<NodeReport, String> {
    let Document { info, super_pod, rack, server_index } = document(data, "DeviceInfoCfg")?;
    let mut entry = info.entry(node, SOURCE, Origin::Agent);
    let faults = &mut entry.report.faults;
    let by_hand =
        comma_list(data.get(MANUAL_KEY).map_or("", String::as_str)).filter_map(chip_number);
    faults.extend(by_hand.map(|card| Fault::isolating(MANUAL_KEY, FaultScope::Card { card })));
    if data.get(SWITCH_KEY).is_some_and(|text| !text.trim().is_empty()) {
        match document::<Switch>(data, SWITCH_KEY) {
            Ok(switch) => faults.extend(switch.faults()),
            Err(why) => entry.damage = Some(why),
        }
    }
    let chips = RESOURCES
        .into_iter()
        .filter(|resource| info.lists().any(|(key, _)| key.split('-').next() == Some(resource)));
    let listed = |resource| {
        ["", "-Unhealthy", "-Recovering", "-NetworkUnhealthy"]
            .iter()
            .flat_map(|list| info.chips(resource, list))
            .collect()
    };
    let chips = chips.map(|resource| (resource, listed(resource))).collect();
    Ok(NodeReport {
        device_info: Some(DeviceInfo { chips, super_pod, rack, server_index }),
        ..entry
    })
}

impl Devices {
    pub fn entry(&self, node: &str, source: &str, origin: Origin) -> NodeReport {
        let (mut faults, mut damage) = (Vec::new(), None);
        // A plugin that is starting knows nothing yet, which is not the same as "healthy".
        if self.lists().next().is_none() {
            faults.push(Fault::isolating("DevicePluginStarting", FaultScope::Node).sparing());
        }
        for (key, text) in
            self.lists().filter(|(key, text)| key.ends_with("-Fault") && !text.trim().is_empty())
        {
            match objects::json::<Option<Vec<ChipFault>>>(text) {
                Ok(listed) => faults.extend(listed.iter().flatten().flat_map(ChipFault::faults)),
                Err(why) => damage = Some(format!("{}: {why}", crate::text::printable(key))),
            }
        }
        type ScopeOfCard = fn(u32) -> FaultScope;
        let lists: [(&str, ScopeOfCard); 3] = [
            ("-Unhealthy", |card| FaultScope::Card { card }),
            ("-Recovering", |card| FaultScope::Card { card }),
            ("-NetworkUnhealthy", |card| FaultScope::CardNetwork { card }),
        ];
        for (list, scope) in lists {
            for scope in RESOURCES.iter().flat_map(|resource| self.chips(resource, list)).map(scope)
            {
                // The list's name stands in for a code only where no fault explains the entry.
                if !faults
                    .iter()
                    .any(|fault| fault.scope == scope && fault.level == FaultLevel::Isolating)
                {
                    // A chip in a hot reset will be back, and its job may be waiting for just that.
                    let spares_running = list == "-Recovering";
                    faults.push(Fault { spares_running, ..Fault::isolating(&list[1..], scope) });
                }
            }
        }
        let updated = self.update_time.and_then(|seconds| Timestamp::from_second(seconds).ok());
        NodeReport {
            updated,
            damage,
            ..NodeReport::new(node, FaultReport::new(source, origin, faults))
        }
    }

    fn lists(&self) -> impl Iterator<Item = (&String, &String)> {
        self.device_list.iter().flatten()
    }

    fn chips(&self, resource: &str, list: &str) -> impl Iterator<Item = u32> + use<'_> {
        let names =
            self.device_list.as_ref().and_then(|lists| lists.get(&format!("{resource}{list}")));
        comma_list(names.map_or("", String::as_str))
            .filter_map(chip_number)
            .take(crate::model::MAX_CARDS)
    }
}

impl ChipFault {
    fn faults(&self) -> Vec<Fault> {
        let scope = match (self.fault_type.as_str(), chip_number(&self.npu_name)) {
            ("NodeUnhealthy", _) => FaultScope::Node,
            ("CardNetworkUnhealthy", Some(card)) => FaultScope::CardNetwork { card },
            (_, Some(card)) => FaultScope::Card { card },
            // A pre-cut slice, which the plugin withdraws from the kubelet itself.
            (_, None) => return Vec::new(),
        };
        let overall =
            if self.fault_handling.is_empty() { &self.fault_level } else { &self.fault_handling };
        let fault = |code: &str| {
            let details = self.fault_time_and_level_map.as_ref().and_then(|codes| codes.get(code));
            let own = details.map(|details| &details.fault_level).filter(|level| !level.is_empty());
            Fault {
                since: details.map(|details| details.fault_time / 1000),
                ..Fault::new(code, level(own.unwrap_or(overall)), scope.clone())
                    .sparing_if_precaution(overall)
            }
        };
        let mut faults: Vec<Fault> = comma_list(&self.fault_code).map(fault).collect();
        // The plugin may escalate a chip beyond the level of any one code.
        if faults.iter().all(|fault| fault.level < level(overall)) {
            faults.push(
                Fault::new(
                    comma_list(&self.fault_code).next().unwrap_or(overall),
                    level(overall),
                    scope,
                )
                .sparing_if_precaution(overall),
            );
        }
        faults
    }
}

impl Switch {
    pub fn faults(&self) -> Vec<Fault> {
        let level = match self.node_status.as_str() {
            "UnHealthy" => FaultLevel::Isolating,
            "SubHealthy" | "PreSeparate" => FaultLevel::SubHealth,
            // clusterd calls such a node healthy while it is in use.
            _ if self.fault_level.starts_with("PreSeparate") => FaultLevel::SubHealth,
            _ => return Vec::new(),
        };
        let code = |text: &String| {
            let object: Value = serde_json::from_str(text).unwrap_or_default();
            object["AssembledFaultCode"].as_str().unwrap_or(text).to_owned()
        };
        super::node_info::node_faults(
            self.fault_code.iter().flatten().map(code),
            &self.node_status,
            level,
        )
    }
}
