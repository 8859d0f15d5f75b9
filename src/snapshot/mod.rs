//! A copy of all that the engine and `doctor` read of a cluster, and of nothing else.

mod file;
mod programs;
mod redact;
mod settings;
mod take;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use serde_json::{Value, json};

pub use programs::{Installed, Program};
pub use settings::Settings;

use crate::k8s::objects::{ConfigMap, Node, Object, Pod};
use crate::options::{Options, TOPOLOGY_NAME};
use crate::sync::optional_kinds;
use crate::workload::train_job::{CLUSTER_RUNTIMES, RUNTIMES};

pub const DAEMON_SETS: &str = "daemonsets.apps/v1";
pub const DEPLOYMENTS: &str = "deployments.apps/v1";
pub const WEBHOOKS: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io/v1";
pub const NPU_POLICIES: &str = "npuclusterpolicies.npu.openfuyao.com/v1";

#[derive(Clone, Default)]
pub struct Snapshot {
    pub taken_at: Timestamp,
    pub settings: Settings,
    pub nodes: Vec<Node>,
    /// They are most of its memory, so a clone shares them.
    pub pods: Vec<Arc<Pod>>,
    pub config_maps: Vec<ConfigMap>,
    /// The other kinds that the cluster has, with their objects.
    pub others: BTreeMap<&'static str, Vec<DynamicObject>>,
    /// The kinds that it may have, and that could not be read or were left out of a dump.
    pub unread: BTreeSet<&'static str>,
    /// Those of them that the API server failed to list, each with its error.
    pub failing: BTreeMap<&'static str, String>,
}

/// Each is `<plural>.<group>/<version>`.
fn other_kinds() -> impl Iterator<Item = &'static str> {
    optional_kinds().chain([
        DAEMON_SETS,
        DEPLOYMENTS,
        WEBHOOKS,
        NPU_POLICIES,
        RUNTIMES,
        CLUSTER_RUNTIMES,
    ])
}

impl Snapshot {
    pub fn options(&self) -> anyhow::Result<Options> {
        let options = self.settings.options()?;
        let is_own =
            |it: &Installed| it.program == Program::Toposched && it.home() == options.namespace;
        Ok(Options { yields_to_hami: self.installed().iter().any(is_own), ..options })
    }

    pub fn objects(&self, kind: &str) -> &[DynamicObject] {
        self.others.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn training_runtimes(&self) -> Vec<Value> {
        let kinds = [(RUNTIMES, "TrainingRuntime"), (CLUSTER_RUNTIMES, "ClusterTrainingRuntime")];
        let of_kind = |(resource, kind)| {
            self.objects(resource).iter().map(
                move |it| json!({"kind": kind, "metadata": it.metadata, "spec": it.data["spec"]}),
            )
        };
        kinds.into_iter().flat_map(of_kind).collect()
    }

    pub fn set_topology(&mut self, text: String) -> anyhow::Result<()> {
        let mut map = ConfigMap {
            data: [(crate::topology::KEY.into(), text)].into(),
            ..ConfigMap::default()
        };
        (map.metadata.namespace, map.metadata.name) =
            (Some(self.options()?.namespace), Some(TOPOLOGY_NAME.into()));
        self.config_maps.retain(|old| old.full_name() != map.full_name());
        self.config_maps.push(map);
        Ok(())
    }
}
