//! Whether one device plugin is sent to a node with cards, and runs there.

use std::collections::{HashMap, HashSet};

use super::{Check, Context, Finding};
use crate::device::hardware::Plugin;
use crate::k8s::objects::{Node, Object};
use crate::model::Labels;
use crate::model::{Hurdle, NodeConstraints};
use crate::snapshot::{DAEMON_SETS, Installed, Program};
use crate::text::some_of;

#[derive(Default)]
pub struct Plugins<'a> {
    sets: Vec<(Plugin, &'a Installed, NodeConstraints)>,
    /// By node.
    pods: HashMap<&'a str, Vec<(Plugin, &'a Installed)>>,
    /// Those whose plugin has a pod on any node.
    vendors: HashSet<&'static str>,
    sets_are_known: bool,
}

/// A node that has a vendor's cards.
pub struct Holder<'a> {
    pub node: &'a Node,
    pub vendor: &'a str,
    /// Why it is taken to have them.
    pub evidence: String,
    pub has_registered: bool,
}

impl<'a> Plugins<'a> {
    pub fn new(context: &'a Context) -> Self {
        let mut plugins = Self {
            sets_are_known: !context.snapshot.unread.contains(DAEMON_SETS),
            ..Self::default()
        };
        for found in context.installed.iter().filter(|found| !found.pod.is_leaving()) {
            match (found.program, found.pod.node()) {
                (Program::Plugin(plugin), Some(node)) => {
                    plugins.pods.entry(node).or_default().push((plugin, found));
                    plugins.vendors.insert(plugin.vendor);
                }
                (Program::Plugin(plugin), None) if found.kind == "DaemonSet" => {
                    plugins.sets.push((plugin, found, found.pod.spec.node_constraints()))
                }
                _ => {}
            }
        }
        plugins
    }

    pub fn check(&self, object: &str, holder: &Holder) -> Option<Finding> {
        let pods = self
            .pods
            .get(holder.node.name())
            .into_iter()
            .flatten()
            .filter(|(plugin, _)| plugin.vendor == holder.vendor);
        let Some(&(plugin, found)) = pods.clone().max_by_key(|(_, found)| found.pod.is_up()) else {
            return self.without_pod(object, holder);
        };
        if let Some((_, rival)) = pods.clone().find(|(other, _)| *other != plugin) {
            let message = format!(
                "two device plugins claim its cards: {} and {}",
                found.title(),
                rival.title()
            );
            return Some(Check::Contested.error(
                object,
                &message,
                "keep one of them off this node",
            ));
        }
        if !found.pod.is_up() {
            let state =
                if found.pod.status.phase == "Running" { "not ready" } else { "not running" };
            return Some(Check::PluginNotRunning.error(
                object,
                &format!("its device plugin's pod is {state}"),
                &found.describe_command(),
            ));
        }
        if let Some(flag) = plugin.lacking_flag(|name| found.flag(name)) {
            let message = "its device plugin lets the kubelet pick the cards, whatever is recorded";
            return Some(Check::PluginIgnoresScheduler.error(
                object,
                message,
                &format!("run the plugin with {flag}"),
            ));
        }
        let fix = format!("read the log of {}; the driver may not be loaded", found.title());
        (!holder.has_registered).then(|| {
            Check::NoCardsRegistered.error(
                object,
                "its device plugin runs, and has registered no cards",
                &fix,
            )
        })
    }

    fn without_pod(
        &self,
        object: &str,
        Holder { node, vendor, evidence, has_registered }: &Holder,
    ) -> Option<Finding> {
        // A DaemonSet's pods are given tolerations for Kubernetes' own taints.
        let (labels, mut taints) = (Labels::of(node.labels()), node.hard_taints());
        taints.retain(|taint| !taint.is_passing());
        let (mut misses, mut is_switched_off) = (Vec::new(), false);
        for (_, set, constraints) in
            self.sets.iter().filter(|(plugin, ..)| plugin.vendor == *vendor)
        {
            let Some(hurdle) = constraints.hurdle(node.name(), &labels, &taints) else {
                let message = format!("{} selects it, and has no pod there", set.title());
                return Some(Check::PluginNotRunning.error(
                    object,
                    &message,
                    &set.describe_command(),
                ));
            };
            is_switched_off |= matches!(&hurdle, Hurdle::NodeSelector(key, _) if matches!(node.label(key), Some("false" | "off")));
            misses.push(format!("for {}, {}", set.title(), hurdle.sentence()));
        }
        if !misses.is_empty() {
            let message =
                format!("{evidence}, but no device plugin selects it: {}", some_of(misses, 3));
            let fix = "label the node, or widen the DaemonSet's selector or tolerations";
            return (*has_registered || !is_switched_off)
                .then(|| Check::PluginNotSelected.error(object, &message, fix));
        }
        let absent = format!("{evidence}, but no device plugin runs there");
        let install = format!("install a device plugin for {vendor} cards that selects this node");
        match (has_registered, self.sets_are_known) {
            // Where no plugin is seen at all, it may have a name that we do not know.
            (true, _) => self.vendors.contains(vendor).then(|| {
                Check::PluginNotRunning.error(object, &absent, "check the plugin's DaemonSet")
            }),
            (false, true) => Some(Check::NoDevicePlugin.warning(
                object,
                &format!("{evidence}, but the cluster has no {vendor} device plugin"),
                &install,
            )),
            (false, false) => Some(Check::NoCardsRegistered.warning(object, &absent, &install)),
        }
    }
}
