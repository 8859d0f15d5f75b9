//! Puts what the fault sources say into the ledger, and notices when one falls silent.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::Cluster;
use crate::model::NodeName;
use crate::vendor::age;
use crate::vendor::faults::{Bulletin, Source};

/// Sources with a heartbeat write every five minutes.
const STALE_AFTER: Duration = Duration::from_secs(15 * 60);

/// By source and node.
pub(super) type Heartbeats = BTreeMap<(Arc<str>, NodeName), Heartbeat>;

pub(super) struct Heartbeat {
    at: Timestamp,
    reported_stale: bool,
}

impl Cluster {
    /// `earlier` are the nodes that this ConfigMap spoke of last time, and becomes those of now.
    pub(super) fn take_bulletins(
        self: &Arc<Self>,
        source: Source,
        bulletins: Vec<Bulletin>,
        earlier: &mut HashSet<NodeName>,
    ) {
        let name: Arc<str> = source.name().into();
        let mut silent = std::mem::replace(
            earlier,
            bulletins.iter().map(|bulletin| bulletin.node.clone()).collect(),
        );
        for Bulletin { node, report, device_info, updated, .. } in bulletins {
            silent.remove(&node);
            self.engine.ledger.set_faults(&node, &name, Some(report));
            if device_info.is_some() {
                self.set_device_info(&node, device_info);
            }
            let mut heartbeats = self.heartbeats.lock();
            let key = (name.clone(), node);
            if let Some(at) =
                updated.filter(|&at| heartbeats.get(&key).is_none_or(|last| last.at != at))
            {
                heartbeats.insert(key, Heartbeat { at, reported_stale: false });
            }
        }
        for node in silent {
            self.engine.ledger.set_faults(&node, &name, None);
            if matches!(source, Source::DeviceInfo { .. }) {
                self.set_device_info(&node, None);
            }
            self.heartbeats.lock().remove(&(name.clone(), node));
        }
    }

    /// A silent source keeps its last word and closes nothing, but the operator should know.
    pub(super) fn report_stale_sources(self: &Arc<Self>) {
        for ((source, node), heartbeat) in self.heartbeats.lock().iter_mut() {
            if !heartbeat.reported_stale && self.is_stale(node, heartbeat) {
                heartbeat.reported_stale = true;
                let message =
                    format!("the fault source {source} has been silent since {:.0}", heartbeat.at);
                self.warn_about_node(node, "StaleFaultSource", message);
            }
        }
    }

    /// Each source and node of ours about which it has fallen silent, and since when.
    pub fn silences(&self) -> Vec<(Arc<str>, NodeName, Timestamp)> {
        let heartbeats = self.heartbeats.lock();
        let silent =
            heartbeats.iter().filter(|((_, node), heartbeat)| self.is_stale(node, heartbeat));
        silent
            .map(|((source, node), heartbeat)| (source.clone(), node.clone(), heartbeat.at))
            .collect()
    }

    fn is_stale(&self, node: &str, heartbeat: &Heartbeat) -> bool {
        age(heartbeat.at, self.now()) > STALE_AFTER && self.gates.contains_key(node)
    }
}
