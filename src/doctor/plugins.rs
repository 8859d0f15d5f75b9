//! Whether a device plugin is sent to a node with cards, and runs there.

use std::collections::HashMap;

use super::{Check, Finding, Patient};
use crate::model::Labels;
use crate::objects::{Constraints, Node, Object};
use crate::snapshot::{DAEMON_SETS, Installed, Program};
use crate::text::some_of;

pub struct Plugins<'a> {
    sets: Vec<(&'a Installed, Constraints<'a>)>,
    /// By node.
    pods: HashMap<&'a str, Vec<&'a Installed>>,
    sets_are_known: bool,
}

impl<'a> Plugins<'a> {
    pub fn new(patient: &'a Patient) -> Self {
        let mut plugins = Self {
            sets: Vec::new(),
            pods: HashMap::new(),
            sets_are_known: !patient.snapshot.unread.contains(DAEMON_SETS),
        };
        for plugin in
            patient.installed.iter().filter(|found| matches!(found.program, Program::Plugin(_)))
        {
            match plugin.pod.node() {
                Some(node) => plugins.pods.entry(node).or_default().push(plugin),
                None if plugin.kind == "DaemonSet" => {
                    plugins.sets.push((plugin, Constraints::of(&plugin.pod.spec)))
                }
                None => {}
            }
        }
        plugins
    }

    /// `evidence` says why the node is taken to have this vendor's cards.
    pub fn check(
        &self,
        node: &Node,
        vendor: &'static str,
        evidence: &str,
        has_registered: bool,
    ) -> Option<Finding> {
        let (object, program) = (format!("Node {}", node.name()), Program::Plugin(vendor));
        let pods =
            self.pods.get(node.name()).into_iter().flatten().filter(|pod| pod.program == program);
        if let Some(plugin) = pods.clone().find(|plugin| plugin.pod.is_up()) {
            let fix = format!("read the log of {}; the driver may not be loaded", plugin.title());
            let silent = || {
                Check::NoCardsRegistered.error(
                    &object,
                    "its device plugin runs, and has registered no cards",
                    &fix,
                )
            };
            return ignores_scheduler(&object, plugin).or_else(|| (!has_registered).then(silent));
        }
        if let Some(Installed { pod, .. }) = pods.clone().next() {
            let state = if pod.has_started() && pod.status.phase == "Running" {
                "not ready"
            } else {
                "not running"
            };
            let fix = format!("kubectl describe pod -n {} {}", pod.namespace_name(), pod.name());
            return Some(Check::PluginNotRunning.error(
                &object,
                &format!("its device plugin's pod is {state}"),
                &fix,
            ));
        }

        // A DaemonSet's pods are given tolerations for Kubernetes' own taints.
        let (labels, mut taints) = (Labels::of(node.labels()), node.hard_taints());
        taints.retain(|taint| !taint.is_passing());
        let mut misses = Vec::new();
        for (set, constraints) in self.sets.iter().filter(|(set, _)| set.program == program) {
            match constraints.hurdle(node.name(), &labels, &taints) {
                Some(hurdle) => misses.push(format!("for {}, the {hurdle}", set.title())),
                None => {
                    let fix = format!(
                        "kubectl describe daemonset -n {} {}",
                        set.pod.namespace_name(),
                        set.pod.name()
                    );
                    return Some(Check::PluginNotRunning.error(
                        &object,
                        &format!("{} selects it, and has no pod there", set.title()),
                        &fix,
                    ));
                }
            }
        }
        if !misses.is_empty() {
            let message =
                format!("{evidence}, but no device plugin selects it: {}", some_of(misses, 3));
            return Some(Check::PluginNotSelected.error(
                &object,
                &message,
                "label the node, or widen the DaemonSet's selector or tolerations",
            ));
        }
        let (check, message) = match self.sets_are_known {
            true => (
                Check::NoDevicePlugin,
                format!("{evidence}, but the cluster has no {vendor} device plugin"),
            ),
            false => {
                (Check::NoCardsRegistered, format!("{evidence}, but no device plugin runs there"))
            }
        };
        (!has_registered).then(|| {
            check.warning(
                &object,
                &message,
                &format!("install a device plugin for {vendor} cards that selects this node"),
            )
        })
    }
}

/// Only MindCluster's has this flag. Where a script passes the flags, none of them shows.
fn ignores_scheduler(object: &str, plugin: &Installed) -> Option<Finding> {
    let is_mindclusters = plugin
        .pod
        .spec
        .containers
        .iter()
        .any(|container| container.image.contains("k8sdeviceplugin"));
    let is_off = plugin
        .flag("volcanoType")
        .map_or(is_mindclusters && plugin.flag("logLevel").is_some(), |value| {
            value.eq_ignore_ascii_case("false")
        });
    is_off.then(|| {
        Check::PluginIgnoresScheduler.error(
            object,
            "its device plugin lets the kubelet pick the chips, whatever is recorded",
            "run the plugin with -volcanoType=true",
        )
    })
}
