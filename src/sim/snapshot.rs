//! A copy of all that the engine reads of a cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;

use super::{MemoryApi, Sandbox};
use crate::cluster::{Client, Options, TOPOLOGY_NAME, optional_kinds};
use crate::objects::{ConfigMap, Node, Object, Pod};
use crate::vendor::faults;

#[derive(Default)]
pub struct Snapshot {
    pub nodes: Vec<Node>,
    pub pods: Vec<Pod>,
    pub config_maps: Vec<ConfigMap>,
    /// The optional kinds that the cluster has, with their objects.
    pub others: Vec<(&'static str, Vec<kube::core::DynamicObject>)>,
}

impl Snapshot {
    /// Only lists, so it needs no right to write or to watch.
    pub async fn take(client: &Client, options: &Options) -> anyhow::Result<Self> {
        let mut snapshot = Self {
            nodes: client.list("/api/v1/nodes").await.context("cannot list the nodes")?,
            pods: client.list("/api/v1/pods").await.context("cannot list the pods")?,
            ..Self::default()
        };
        snapshot.pods.retain(|pod| !pod.has_finished());
        let namespaces: BTreeSet<&str> = [&*options.namespace, &options.hami_namespace]
            .into_iter()
            .chain(faults::NAMESPACES)
            .collect();
        for namespace in namespaces {
            let maps = client.list(&format!("/api/v1/namespaces/{namespace}/configmaps")).await;
            snapshot.config_maps.extend(
                maps.with_context(|| format!("cannot list the ConfigMaps in {namespace}"))?,
            );
        }
        for kind in optional_kinds() {
            let (name, version) = kind.split_once('/').unwrap_or_default();
            let (plural, group) = name.split_once('.').unwrap_or_default();
            let root = if group.is_empty() { "/api".into() } else { format!("/apis/{group}") };
            snapshot.others.extend(
                client
                    .list(&format!("{root}/{version}/{plural}"))
                    .await
                    .map(|objects| (kind, objects)),
            );
        }
        Ok(snapshot)
    }

    pub fn set_topology(&mut self, options: &Options, text: String) {
        let mut map = ConfigMap {
            data: [(crate::topology::KEY.into(), text)].into(),
            ..ConfigMap::default()
        };
        (map.metadata.namespace, map.metadata.name) =
            (Some(options.namespace.clone()), Some(TOPOLOGY_NAME.into()));
        self.config_maps
            .retain(|old| (old.namespace_name(), old.name()) != (map.namespace_name(), map.name()));
        self.config_maps.push(map);
    }

    /// Runs the engine on the copy. Whatever it writes stays in memory.
    pub async fn open(self, options: Options) -> Sandbox {
        Sandbox::over(Arc::new(MemoryApi::from(self)), options).await
    }
}
