//! Follows the ConfigMaps: the policy, the topology, HAMi's device configuration, and fault reports.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use kube::Resource;
use kube::runtime::watcher::Event;

use super::api::{self, Notice};
use super::last_good::LastGood;
use super::{Cluster, Role, Site};
use crate::model::NodeName;
use crate::objects::{ConfigMap, Object, Strings};
use crate::policy::{self, Policies};
use crate::topology::{self, Topology};
use crate::vendor::faults::Bulletin;
use crate::vendor::hami::DeviceConfig;
use crate::yaml;

pub async fn follow(cluster: Arc<Cluster>) {
    let options = &cluster.options;
    let own = options.namespace.as_str();
    let namespaces = options.namespaces();
    let watch =
        |namespace| cluster.api.watch_config_maps(namespace).map(move |event| (namespace, event));
    let mut settings = Settings {
        cluster: &cluster,
        last_good: LastGood::new(&cluster),
        unlisted: namespaces.clone(),
        listing: HashMap::new(),
        revisions: HashMap::new(),
        device_configs: HashMap::new(),
        reported_nodes: HashMap::new(),
    };

    // Our own namespace first, for the last good versions that the others may need.
    let mut own_events = watch(own);
    while settings.unlisted.contains(own)
        && let Some((namespace, event)) = own_events.next().await
    {
        settings.handle(namespace, event).await;
    }
    let mut events = futures::stream::SelectAll::new();
    events.push(own_events);
    for namespace in namespaces.into_iter().filter(|&namespace| namespace != own) {
        events.push(watch(namespace));
    }
    while let Some((namespace, event)) = events.next().await {
        settings.handle(namespace, event).await;
    }
}

struct Settings<'a> {
    cluster: &'a Arc<Cluster>,
    last_good: LastGood,
    /// The namespaces that have never been listed to the end.
    unlisted: BTreeSet<&'a str>,
    /// By namespace, the list in progress.
    listing: HashMap<&'a str, Vec<ConfigMap>>,
    /// By namespace and name, the version in force of each ConfigMap that matters.
    revisions: HashMap<(&'a str, String), String>,
    /// By namespace.
    device_configs: HashMap<&'a str, Option<DeviceConfig>>,
    /// By the name of a fault ConfigMap, the nodes that it speaks of.
    reported_nodes: HashMap<String, HashSet<NodeName>>,
}

impl<'a> Settings<'a> {
    async fn handle(&mut self, namespace: &'a str, event: Event<ConfigMap>) {
        match event {
            Event::Apply(map) => self.apply(namespace, map.name(), Some(&map)).await,
            Event::Delete(map) => self.apply(namespace, map.name(), None).await,
            Event::Init => drop(self.listing.remove(namespace)),
            Event::InitApply(map) if self.cluster.options.role(namespace, map.name()).is_some() => {
                self.listing.entry(namespace).or_default().push(map);
            }
            Event::InitApply(map) => {
                if namespace == self.cluster.options.namespace && self.unlisted.contains(namespace)
                {
                    self.last_good.restore(&map);
                }
            }
            Event::InitDone => self.finish_list(namespace).await,
        }
        if self.unlisted.is_empty() {
            self.publish_device_config();
        }
    }

    async fn finish_list(&mut self, namespace: &'a str) {
        let known = self
            .revisions
            .keys()
            .filter(|(home, _)| *home == namespace)
            .map(|(_, name)| name.clone());
        let mut vanished: BTreeSet<String> =
            known.chain(self.last_good.originals(namespace)).collect();
        for map in self.listing.remove(namespace).unwrap_or_default() {
            vanished.remove(map.name());
            self.apply(namespace, map.name(), Some(&map)).await;
        }
        for name in vanished {
            self.apply(namespace, &name, None).await;
        }
        self.unlisted.remove(namespace);
    }

    /// `map` is `None` once the ConfigMap is gone.
    async fn apply(&mut self, namespace: &'a str, name: &str, map: Option<&ConfigMap>) {
        let Some(role) = self.cluster.options.role(namespace, name) else { return };
        let id = (namespace, name.to_owned());
        let earlier = match map {
            Some(map) => self.revisions.insert(id, map.revision().into()),
            None => self.revisions.remove(&id),
        };
        if map.is_some() && earlier.as_deref() == map.map(Object::revision) {
            return;
        }
        let document = |reason| Document { namespace, name, map, reason };
        let cluster = self.cluster;
        match role {
            Role::Policy => {
                let (policies, _) =
                    self.read_yaml(document("InvalidPolicy"), policy::KEY, Policies::parse);
                cluster
                    .engine
                    .set_policies(policies.unwrap_or_else(|| cluster.options.policies.clone()));
            }
            Role::Topology => self.apply_topology(document("InvalidTopology")).await,
            Role::DeviceConfig => {
                let (config, _) = self.read_yaml(
                    document("InvalidDeviceConfig"),
                    DeviceConfig::KEY,
                    DeviceConfig::parse,
                );
                self.device_configs.insert(namespace, config);
            }
            Role::Faults(source) => {
                let has_faults = |bulletins: &Vec<Bulletin>| {
                    bulletins.iter().any(|bulletin| !bulletin.report.faults.is_empty())
                };
                let bulletins = match self.read(
                    document("InvalidFaultReport"),
                    |data| source.parse(data),
                    has_faults,
                ) {
                    (bulletins, Freshness::Current) => bulletins.unwrap_or_default(),
                    (last_good, Freshness::LastGood) => {
                        source.salvage(map.map_or(&Strings::new(), |map| &map.data), last_good)
                    }
                };
                let mut nodes = self.reported_nodes.remove(name).unwrap_or_default();
                cluster.take_bulletins(source, bulletins, &mut nodes);
                self.reported_nodes.extend(map.map(|_| (name.to_owned(), nodes)));
            }
        }
    }

    async fn apply_topology(&mut self, document: Document<'_>) {
        let cluster = self.cluster;
        let last_good = self.last_good.get(document.namespace, document.name);
        let edited = document
            .map
            .filter(|map| last_good != Some(&map.data))
            .and_then(|map| map.data.get(topology::KEY));
        let parsed = edited.and_then(|text| Topology::parse(text).ok());
        let mut misfit = None;
        if let Some(topology) =
            parsed.filter(|topology| topology.machines().any(|(_, matrix)| matrix.is_some()))
        {
            let nodes = api::list(cluster.api.watch_nodes()).await;
            misfit = Site { topology: Arc::new(topology), ..Site::default() }
                .check_matrices(&cluster.codecs.load(), &nodes)
                .err();
        }
        let source = document.map.map(|map| map.object_ref(&())).unwrap_or_default();
        let parse = |text: &str| match &misfit {
            Some(error) if edited.is_some_and(|edited| edited == text) => Err(error.clone()),
            _ => Topology::parse(text),
        };
        let (namespace, name, map) = (document.namespace, document.name, document.map);
        let (topology, freshness) = self.read_yaml(document, topology::KEY, parse);
        let topology = topology.unwrap_or_default();
        let data = match freshness {
            Freshness::Current => map.map(|map| &map.data),
            Freshness::LastGood => self.last_good.get(namespace, name),
        };
        *cluster.topology.lock() = data.and_then(|data| data.get(topology::KEY)).cloned();
        if *cluster.site.borrow().topology != topology {
            cluster
                .site
                .send_modify(|site| (site.topology, site.source) = (Arc::new(topology), source));
        }
    }

    fn read_yaml<T: PartialEq>(
        &mut self,
        document: Document,
        key: &str,
        parse: impl Fn(&str) -> Result<T, yaml::Error>,
    ) -> (Option<T>, Freshness) {
        let parse = |data: &Strings| {
            let text = data.get(key).ok_or_else(|| format!("the key {key} is missing"))?;
            parse(text).map_err(|error| format!("{key}: {error}"))
        };
        self.read(document, parse, |_| true)
    }

    /// The document's value; or, if it cannot be read, which is then reported, its last good one.
    fn read<T: PartialEq>(
        &mut self,
        Document { namespace, name, map, reason }: Document,
        parse: impl Fn(&Strings) -> Result<T, String>,
        worth_keeping: impl Fn(&T) -> bool,
    ) -> (Option<T>, Freshness) {
        let id = (namespace.to_owned(), name.to_owned());
        let last_good = self.last_good.get(namespace, name).and_then(|data| parse(data).ok());
        match (map, map.map(|map| parse(&map.data)).transpose()) {
            (Some(map), Err(error)) => {
                self.cluster.invalid_config_maps.lock().insert(id, error.clone());
                let message = format!("{error} (the last good version stays in force)");
                self.cluster.notify(Notice {
                    warns: true,
                    about: map.object_ref(&()),
                    reason,
                    message,
                });
                (last_good, Freshness::LastGood)
            }
            (_, parsed) => {
                let value = parsed.ok().flatten();
                let kept = map.filter(|_| value.as_ref().is_some_and(worth_keeping));
                // By meaning, not by text, so that a source's heartbeat causes no write.
                if kept.is_none() || value != last_good {
                    self.last_good.set(namespace, name, kept.map(|map| &map.data));
                }
                self.cluster.invalid_config_maps.lock().remove(&id);
                (value, Freshness::Current)
            }
        }
    }

    fn publish_device_config(&self) {
        let options = &self.cluster.options;
        static BUILT_IN: LazyLock<DeviceConfig> = LazyLock::new(DeviceConfig::default);
        let in_namespace =
            |namespace: &String| self.device_configs.get(namespace.as_str())?.clone();
        let config =
            [&options.namespace, &options.hami_namespace].into_iter().find_map(in_namespace);
        let (found, config) = (config.is_some(), Some(config.unwrap_or_else(|| BUILT_IN.clone())));
        if *self.cluster.device_config.borrow() != config {
            let source = if found { &options.hami_config } else { "built-in defaults" };
            tracing::info!("resource names come from {source}");
            self.cluster.device_config.send_replace(config);
        }
    }
}

/// One ConfigMap, and the reason of the Event if it cannot be read.
struct Document<'d> {
    namespace: &'d str,
    name: &'d str,
    map: Option<&'d ConfigMap>,
    reason: &'static str,
}

enum Freshness {
    Current,
    LastGood,
}
