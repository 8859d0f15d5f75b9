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
        let now = self.api.now();
        for ((source, node), heartbeat) in self.heartbeats.lock().iter_mut() {
            if !heartbeat.reported_stale
                && age(heartbeat.at, now) > STALE_AFTER
                && self.gates.contains_key(node)
            {
                heartbeat.reported_stale = true;
                let message =
                    format!("the fault source {source} has been silent since {:.0}", heartbeat.at);
                self.warn_about_node(node, "StaleFaultSource", message);
            }
        }
    }

    /// By source, the number of our nodes about which it has fallen silent.
    pub fn stale_sources(&self) -> BTreeMap<Arc<str>, i64> {
        let mut counts = BTreeMap::new();
        for ((source, _), _) in
            self.heartbeats.lock().iter().filter(|(_, heartbeat)| heartbeat.reported_stale)
        {
            *counts.entry(source.clone()).or_default() += 1;
        }
        counts
    }
}
