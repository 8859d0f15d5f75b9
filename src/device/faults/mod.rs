//! The sources of faults, all read into the one fault model. This file lists MindCluster's ConfigMaps.

mod clusterd;
mod conditions;
mod device_info;
pub mod dpuinfo;
mod maintenance;
mod node_info;
pub mod on_node;

use k8s_openapi::jiff::Timestamp;

use super::DeviceInfo;
use crate::k8s::objects::Strings;
use crate::model::{Fault, FaultLevel, FaultReport, NodeName, Origin};

const SYSTEM: &str = "kube-system";
const MINDX: &str = "mindx-dl";
pub const NAMESPACES: [&str; 2] = [SYSTEM, MINDX];

/// What one ConfigMap says about one node.
#[derive(Debug)]
pub struct NodeReport {
    pub node: NodeName,
    pub report: FaultReport,
    pub device_info: Option<DeviceInfo>,
    /// Set by sources that write at least every five minutes.
    pub updated: Option<Timestamp>,
    /// Why a part of what it says cannot be read.
    damage: Option<String>,
}

impl NodeReport {
    fn new(node: &str, report: FaultReport) -> Self {
        Self { node: node.into(), report, device_info: None, updated: None, damage: None }
    }
}

/// A heartbeat is no news.
impl PartialEq for NodeReport {
    fn eq(&self, other: &Self) -> bool {
        self.node == other.node && self.report == other.report
    }
}

/// One fault ConfigMap.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    DpuInfo {
        node: &'a str,
    },
    DeviceInfo {
        node: &'a str,
    },
    NodeInfo {
        node: &'a str,
    },
    /// One shard of clusterd's view of the whole cluster.
    Aggregate {
        name: &'a str,
    },
}

impl<'a> Source<'a> {
    pub fn of(namespace: &str, name: &'a str) -> Option<Self> {
        let after = |prefix| name.strip_prefix(prefix);
        match namespace {
            SYSTEM => (after("dpuinfo-").map(|node| Self::DpuInfo { node }))
                .or(after(device_info::NAME_PREFIX).map(|node| Self::DeviceInfo { node })),
            MINDX if clusterd::is_aggregate(name) => Some(Self::Aggregate { name }),
            MINDX => after(node_info::NAME_PREFIX).map(|node| Self::NodeInfo { node }),
            _ => None,
        }
    }

    /// Each source has its own name, so that none can clear another's faults.
    pub fn name(self) -> &'a str {
        match self {
            Self::DpuInfo { .. } => dpuinfo::SOURCE,
            Self::DeviceInfo { .. } => device_info::SOURCE,
            Self::NodeInfo { .. } => node_info::SOURCE,
            Self::Aggregate { name } => name,
        }
    }

    fn origin(self) -> Origin {
        match self {
            Self::DpuInfo { .. } => Origin::Other,
            Self::DeviceInfo { .. } | Self::NodeInfo { .. } => Origin::Agent,
            Self::Aggregate { .. } => Origin::Aggregate,
        }
    }

    /// For a shard that lists every node that clusterd knows, healthy or not: its number.
    pub fn device_shard(self) -> Option<&'a str> {
        self.name().strip_prefix(clusterd::DEVICES)
    }

    pub fn parse(self, data: &Strings) -> Result<Vec<NodeReport>, String> {
        let reports = self.parse_parts(data)?;
        reports.iter().find_map(|entry| entry.damage.clone()).map_or(Ok(reports), Err)
    }

    /// What is in force while `data` has flaws: all of it that can be read, and for the nodes
    /// where some cannot, also what the source said last.
    pub fn salvage(self, data: &Strings, last_good: Option<Vec<NodeReport>>) -> Vec<NodeReport> {
        let mut earlier = last_good.unwrap_or_else(|| self.all_clear());
        let Ok(mut reports) = self.parse_parts(data) else {
            return earlier
                .into_iter()
                .map(|old| NodeReport { report: old.report.outdated(), device_info: None, ..old })
                .collect();
        };
        for entry in reports.iter_mut().filter(|entry| entry.damage.is_some()) {
            let old = earlier
                .extract_if(.., |old| old.node == entry.node)
                .flat_map(|old| old.report.faults);
            let missing: Vec<Fault> =
                old.filter(|fault| !entry.report.faults.contains(fault)).collect();
            entry.report.faults.extend(missing);
            entry.report = entry.report.clone().outdated();
        }
        reports
    }

    fn parse_parts(self, data: &Strings) -> Result<Vec<NodeReport>, String> {
        match self {
            Self::DpuInfo { node } => Ok(vec![dpuinfo::parse(node, data)?]),
            Self::DeviceInfo { node } => Ok(vec![device_info::parse(node, data)?]),
            Self::NodeInfo { node } => Ok(vec![node_info::parse(node, data)?]),
            Self::Aggregate { name } => clusterd::parse(name, data),
        }
    }

    /// What the source says when nothing is wrong.
    fn all_clear(self) -> Vec<NodeReport> {
        let report = FaultReport {
            nics_only: matches!(self, Self::DpuInfo { .. }),
            ..FaultReport::new(self.name(), self.origin(), Vec::new())
        };
        self.node().map(|node| NodeReport::new(node, report)).into_iter().collect()
    }

    /// `None` for a source that speaks of many.
    pub fn node(self) -> Option<&'a str> {
        match self {
            Self::DpuInfo { node } | Self::DeviceInfo { node } | Self::NodeInfo { node } => {
                Some(node)
            }
            Self::Aggregate { .. } => None,
        }
    }
}

/// Whether it reports on the host, and not on chips or their switch.
pub fn is_of_host(source: &str) -> bool {
    [node_info::SOURCE, clusterd::NODES].contains(&source)
}

/// As upstream: a level that is not known to be harmless isolates.
fn level(name: &str) -> FaultLevel {
    match name.trim().to_lowercase().as_str() {
        "nothandlefault" | "nothandle" => FaultLevel::Notice,
        "subhealthfault" | "subhealth" => FaultLevel::SubHealth,
        _ => FaultLevel::Isolating,
    }
}

fn document<'a, T: serde::Deserialize<'a>>(data: &'a Strings, key: &str) -> Result<T, String> {
    let text = data.get(key).ok_or_else(|| format!("the key {key} is missing"))?;
    crate::k8s::objects::json(text).map_err(|why| format!("{key}: {why}"))
}

/// The codes that toposched gives to faults whose source has none.
pub const OWN_CODES: [&str; 12] = [
    "AwaitingRelease",
    "CardMissing",
    "CardUnhealthy",
    "DevicePluginStarting",
    "DriverUpgrade",
    "DriverUpgradeFailed",
    "NetworkUnhealthy",
    "NodeHealthyStatus",
    "NodeNotReady",
    "OperandsRemoved",
    "Recovering",
    "Unhealthy",
];
