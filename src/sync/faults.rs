//! Puts what the fault sources say into the ledger, and notices when one falls silent.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{Store, Syncer};
use crate::device::age;
use crate::device::faults::{NodeReport, Source};
use crate::model::NodeName;

/// Sources with a heartbeat write every five minutes.
const STALE_AFTER: Duration = Duration::from_secs(15 * 60);

/// By source and node.
pub(super) type Heartbeats = BTreeMap<(Arc<str>, NodeName), Timestamp>;

impl Syncer {
    /// `earlier` are the nodes that this ConfigMap spoke of last time, and becomes those of now.
    pub(super) fn apply_reports(
        &self,
        source: Source,
        reports: Vec<NodeReport>,
        is_readable: bool,
        earlier: &mut HashSet<NodeName>,
    ) {
        let name: Arc<str> = source.name().into();
        let mut silent =
            std::mem::replace(earlier, reports.iter().map(|entry| entry.node.clone()).collect());
        // Nodes move between the shards at each write, so one that is in none is not forgotten.
        match source.device_shard() {
            Some("0") if earlier.is_empty() && is_readable => self.engine.forget_aggregated_nodes(),
            Some(_) => self.engine.add_aggregated_nodes(earlier.iter()),
            None => {}
        }
        for NodeReport { node, report, device_info, updated, .. } in reports {
            silent.remove(&node);
            self.engine.set_faults(&node, &name, Some(report));
            if device_info.is_some() {
                self.set_device_info(&node, device_info);
            }
            self.store.heartbeats.lock().extend(updated.map(|at| ((name.clone(), node), at)));
        }
        for node in silent {
            self.engine.set_faults(&node, &name, None);
            if matches!(source, Source::DeviceInfo { .. }) {
                self.set_device_info(&node, None);
            }
            self.store.heartbeats.lock().remove(&(name.clone(), node));
        }
    }
}

impl Store {
    /// Each fault source that has fallen silent about a node of ours, the node, and since when.
    pub fn silences(&self, now: Timestamp) -> Vec<(Arc<str>, NodeName, Timestamp)> {
        let is_ours =
            |node| self.node_statuses.get(node).is_some_and(|status| status.notes.is_some());
        let heartbeats = self.heartbeats.lock();
        let silent = heartbeats
            .iter()
            .filter(|((_, node), at)| age(**at, now) > STALE_AFTER && is_ours(node));
        silent.map(|((source, node), at)| (source.clone(), node.clone(), *at)).collect()
    }
}
