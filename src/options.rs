//! How an instance is set up, and which ConfigMaps it therefore reads.

use std::collections::BTreeSet;

use crate::device::faults::{self, Source};
use crate::device::hami::DeviceConfig;
use crate::device::volcano_vgpu::VgpuConfig;
use crate::device::{Tors, declared};
use crate::k8s::objects::LabelSelector;
use crate::policy::{self, Policies};
use crate::topology;

/// Of our namespace, and of our scheduler.
pub const USUAL_NAME: &str = "toposched";
pub const POLICY_NAME: &str = "toposched-policy";
pub const DEVICE_PLUGINS_NAME: &str = "toposched-device-plugins";
pub const TOPOLOGY_NAME: &str = "toposched-topology";
pub const OWN_NAMES: [&str; 3] = [POLICY_NAME, TOPOLOGY_NAME, DEVICE_PLUGINS_NAME];

#[derive(Clone)]
pub struct Options {
    pub namespace: String,
    pub hami_namespace: String,
    pub hami_config: String,
    pub node_selector: LabelSelector,
    /// In force while there is no policy ConfigMap.
    pub policies: Policies,
    pub publish_capacity: bool,
    pub millicards: bool,
    /// The metrics have series for each pod.
    pub pod_metrics: bool,
    /// Waiting jobs get placeholder pods, for cluster-autoscaler.
    pub placeholders: bool,
    /// No pod with cards passes Volcano's predicate without [`crate::device::WANTS_CARDS`].
    pub annotates_volcano_pods: bool,
    /// Off in a trial, whose verdicts say what toposched would do if it were alone.
    pub yields_to_hami: bool,
    /// The name that admission gives pods with cards.
    pub scheduler_name: String,
    /// The DRA drivers whose devices we choose.
    pub dra_drivers: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            namespace: USUAL_NAME.into(),
            hami_namespace: "kube-system".into(),
            hami_config: DeviceConfig::USUAL_NAME.into(),
            node_selector: LabelSelector::default(),
            policies: Policies::default(),
            publish_capacity: false,
            millicards: false,
            pod_metrics: true,
            placeholders: false,
            annotates_volcano_pods: false,
            yields_to_hami: false,
            scheduler_name: USUAL_NAME.into(),
            dra_drivers: Vec::new(),
        }
    }
}

/// What we read a ConfigMap as.
pub enum Role<'n> {
    Policy,
    DeviceConfig,
    VgpuConfig,
    DevicePlugins,
    Topology,
    Tors,
    Faults(Source<'n>),
}

impl Role<'_> {
    /// The only key that is read, if there is just one.
    pub fn key(&self) -> Option<&'static str> {
        match self {
            Self::Policy => Some(policy::KEY),
            Self::DeviceConfig | Self::VgpuConfig => Some(DeviceConfig::KEY),
            Self::DevicePlugins => Some(declared::KEY),
            Self::Topology => Some(topology::KEY),
            Self::Tors | Self::Faults(_) => None,
        }
    }
}

impl Options {
    pub fn namespaces(&self) -> BTreeSet<&str> {
        [&*self.namespace, &self.hami_namespace]
            .into_iter()
            .chain(faults::NAMESPACES)
            .chain(VgpuConfig::NAMESPACES)
            .collect()
    }

    /// Only these namespaces count, so that a tenant cannot steer us with a namesake of their own.
    pub fn role<'n>(&self, namespace: &str, name: &'n str) -> Option<Role<'n>> {
        let ours = namespace == self.namespace;
        match name {
            POLICY_NAME if ours => Some(Role::Policy),
            _ if name == self.hami_config && (ours || namespace == self.hami_namespace) => {
                Some(Role::DeviceConfig)
            }
            TOPOLOGY_NAME if ours => Some(Role::Topology),
            DEVICE_PLUGINS_NAME if ours => Some(Role::DevicePlugins),
            VgpuConfig::NAME if VgpuConfig::NAMESPACES.contains(&namespace) => {
                Some(Role::VgpuConfig)
            }
            Tors::NAME if namespace == Tors::NAMESPACE => Some(Role::Tors),
            _ => Source::of(namespace, name).map(Role::Faults),
        }
    }
}
