//! Our own ConfigMaps, HAMi's, the fault reports, and the kinds that cannot be listed.

use std::collections::HashSet;

use super::{Check, Context, Finding};
use crate::k8s::objects::{ConfigMap, Object};
use crate::options::Role;
use crate::sync::optional_kinds;

pub fn check(context: &Context) -> Vec<Finding> {
    let Context { snapshot, app, .. } = context;
    let (nodes, invalid): (HashSet<&str>, _) =
        (snapshot.nodes.iter().map(Object::name).collect(), app.store.status().invalid_config_maps);
    let examine = |map: &ConfigMap| {
        let (namespace, name) = (map.namespace_name(), map.name());
        let (object, role) =
            (format!("ConfigMap {namespace}/{name}"), app.options.role(namespace, name)?);
        let (check, fix) = match role {
            Role::Faults(source) => match source.node().filter(|node| !nodes.contains(node)) {
                Some(node) => {
                    let message = format!(
                        "it reports on the node {node}, which does not exist; a new node of that name would inherit its faults"
                    );
                    return Some(Check::OrphanedFaultReport.warning(
                        &object,
                        &message,
                        &format!("kubectl delete configmap -n {namespace} {name}"),
                    ));
                }
                None => (Check::InvalidFaultReport, "restart the component that writes it"),
            },
            Role::Tors => (Check::InvalidTopology, "correct its tor_info, or generate it again"),
            Role::Policy => (
                Check::InvalidPolicy,
                "correct it; `toposched policy check` tests a file before you apply it",
            ),
            Role::Topology => (
                Check::InvalidTopology,
                "correct it; `toposched topology check` tests a file before you apply it",
            ),
            Role::VgpuConfig | Role::DevicePlugins => (Check::InvalidDeviceConfig, "correct it"),
            Role::DeviceConfig => {
                (Check::InvalidDeviceConfig, "correct it, or apply HAMi's chart again")
            }
        };
        let why = invalid.get(&(namespace.into(), name.into()))?;
        Some(check.error(&object, &format!("{why}; the last good version stays in force"), fix))
    };
    let silent = app.store.silences(app.api.now()).into_iter().map(|(source, node, since)| {
        let message = format!("the fault source {source} has been silent since {since:.0}, and its last report is still in force");
        Check::StaleFaultSource.warning(&format!("Node {node}"), &message, "restart the component that writes it, or delete its ConfigMap")
    });
    let failing = snapshot.failing.iter().map(|(kind, why)| {
        let message = format!("it cannot be listed, so the pods that depend on it wait: {why}");
        let fix =
            "repair its conversion webhook or API service, or delete its CustomResourceDefinition";
        Check::FailingKind
            .error(&format!("Kind {kind}"), &message, fix)
            .grave_if(optional_kinds().any(|it| it == *kind))
    });
    let unmatched = app.store.status().unmatched.into_iter().map(|it| {
        let object = format!("ConfigMap {}/{}", app.options.namespace, it.config_map);
        let fix =
            "correct or remove that entry, unless it is meant for nodes that have yet to join";
        Check::MatchesNothing.warning(&object, &it.message, fix)
    });
    let invalid = snapshot.config_maps.iter().filter_map(examine);
    invalid.chain(silent).chain(failing).chain(unmatched).collect()
}
