//! The NIC reports of MindCluster's RDMA plugin, in `kube-system/dpuinfo-<node>`.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::NodeReport;
use crate::model::{Fault, FaultReport, FaultScope, Origin, Strings};
use crate::text::line;

pub const SOURCE: &str = "dpuinfo";
pub const KEY: &str = "DpuInfoCfg";
pub const RDMA: &str = "huawei.com/ub_rdma";

// Go writes `null` for an empty list, hence the options.
#[derive(Deserialize)]
struct Document {
    #[serde(rename = "DPUInfo")]
    info: Info,
    /// Unix milliseconds; in early releases, RFC 3339.
    #[serde(default, rename = "UpdateTime")]
    updated: Value,
}

#[derive(Deserialize)]
struct Info {
    #[serde(rename = "DPUList")]
    nics: Option<Vec<Entry>>,
    #[serde(rename = "NodeEvent")]
    node: Option<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    eth_name: Option<String>,
    hca_name: Option<String>,
    #[serde(rename = "AffectedNPU")]
    cards: Option<Vec<i64>>,
    fault_list: Option<Vec<Item>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Item {
    fault_code: Value,
    fault_level: Option<String>,
    description: Value,
    time: Value,
}

pub(super) fn parse(node: &str, data: &Strings) -> Result<NodeReport, String> {
    let Document { info, updated } = super::document(data, KEY)?;
    let nics = info.nics.unwrap_or_default();
    let on_node = info.node.iter().flat_map(|entry| faults(entry, FaultScope::Node));
    let on_nics = nics.iter().enumerate().flat_map(|(nic, entry)| {
        let cards =
            entry.cards.iter().flatten().filter_map(|&index| index.try_into().ok()).collect();
        faults(entry, FaultScope::Nic { nic, cards })
    });
    let names = nics
        .iter()
        .map(|nic| nic.eth_name.iter().chain(&nic.hca_name).cloned().collect())
        .collect();
    let report = FaultReport {
        nics_only: true,
        nics: names,
        ..FaultReport::new(SOURCE, Origin::Other, on_node.chain(on_nics).collect())
    };
    Ok(NodeReport { updated: time(&updated), ..NodeReport::new(node, report) })
}

fn faults(entry: &Entry, scope: FaultScope) -> impl Iterator<Item = Fault> {
    entry.fault_list.iter().flatten().map(move |item| {
        let number = item.fault_code.as_number().map(ToString::to_string);
        let code = item.fault_code.as_str().or(number.as_deref()).unwrap_or_default();
        let level = super::level(item.fault_level.as_deref().unwrap_or_default());
        Fault {
            since: time(&item.time).map(Timestamp::as_second),
            description: item
                .description
                .as_str()
                .filter(|text| !text.is_empty())
                .map(|text| line(text).into()),
            ..Fault::new(code, level, scope.clone())
        }
    })
}

fn time(value: &Value) -> Option<Timestamp> {
    value
        .as_str()
        .map_or_else(|| Timestamp::from_millisecond(value.as_i64()?).ok(), |text| text.parse().ok())
}
