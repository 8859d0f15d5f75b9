//! Our own ConfigMaps, HAMi's, and the fault reports.

use std::collections::HashSet;

use super::{Check, Finding, Patient};
use crate::cluster::Role;
use crate::objects::{ConfigMap, Object};

pub fn check(patient: &Patient) -> Vec<Finding> {
    let Patient { snapshot, cluster, .. } = patient;
    let (nodes, invalid): (HashSet<&str>, _) =
        (snapshot.nodes.iter().map(Object::name).collect(), cluster.invalid_config_maps());
    let examine = |map: &ConfigMap| {
        let (namespace, name) = (map.namespace_name(), map.name());
        let (object, role) =
            (format!("ConfigMap {namespace}/{name}"), cluster.options().role(namespace, name)?);
        let (check, fix) = match role {
            Role::Faults(source) => match source.node().filter(|node| !nodes.contains(node)) {
                Some(node) => {
                    let message = format!(
                        "it reports on {node}, which is no node; one that takes the name would inherit its faults"
                    );
                    return Some(Check::OrphanedFaultReport.warning(
                        &object,
                        &message,
                        &format!("kubectl delete configmap -n {namespace} {name}"),
                    ));
                }
                None => (Check::InvalidFaultReport, "restart the component that writes it"),
            },
            Role::Policy => {
                (Check::InvalidPolicy, "correct it; `toposched policy check` tries a file first")
            }
            Role::Topology => (
                Check::InvalidTopology,
                "correct it; `toposched topology check` tries a file first",
            ),
            Role::DeviceConfig => {
                (Check::InvalidDeviceConfig, "correct it, or apply HAMi's chart again")
            }
        };
        let why = invalid.get(&(namespace.into(), name.into()))?;
        Some(check.error(&object, &format!("{why}; the last good version stays in force"), fix))
    };
    let silent = cluster.silences().into_iter().map(|(source, node, since)| {
        let message = format!("the fault source {source} has been silent since {since:.0}, and its last word still counts");
        Check::StaleFaultSource.warning(&format!("Node {node}"), &message, "restart the component that writes it, or delete its ConfigMap")
    });
    snapshot.config_maps.iter().filter_map(examine).chain(silent).collect()
}
