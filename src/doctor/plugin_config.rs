//! Settings of HAMi's NVIDIA plugin under which containers get other cards than their records say.

use super::{Check, Context, Finding};
use crate::device::hami::plugin_config::{self, PREFERRED_ALLOCATION};
use crate::k8s::objects::{ConfigMap, Object};
use crate::snapshot::{Installed, Program};

pub fn check(context: &Context) -> Vec<Finding> {
    let is_plugin = |found: &&Installed| matches!(found.program, Program::Plugin(_));
    let plugins = context.installed.iter().filter(is_plugin);
    let has_settings = |map: &&ConfigMap| map.data.contains_key(plugin_config::KEY);
    let maps = context.snapshot.config_maps.iter().filter(has_settings);
    // Where a plugin shows which one it reads, the others are left over.
    let is_mounted = |map: &&ConfigMap| plugins.clone().any(|plugin| plugin.mounts(map));
    let any_is_mounted = maps.clone().any(|map| is_mounted(&map));
    let findings = |map: &ConfigMap| {
        let nodes = plugin_config::nodes_where_the_kubelet_picks(&map.data[plugin_config::KEY]);
        let message = format!(
            "ConfigMap {} sets {PREFERRED_ALLOCATION} for it, so a container may get other cards than are recorded",
            map.full_name()
        );
        let fix =
            format!("remove {PREFERRED_ALLOCATION} from that node's entry, and restart its plugin");
        let named = context.our_nodes().filter(|node| nodes.iter().any(|name| name == node.name()));
        named
            .map(|node| {
                Check::PluginIgnoresScheduler.error(
                    &format!("Node {}", node.name()),
                    &message,
                    &fix,
                )
            })
            .collect::<Vec<_>>()
    };
    maps.filter(|map| !any_is_mounted || is_mounted(map)).flat_map(findings).collect()
}
