//! Follows the ConfigMaps: the policy, the topology, HAMi's device configuration, and fault reports.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use kube::Resource;

use super::last_good::LastGood;
use super::unmatched::OwnConfigMap;
use super::{Syncer, TopologyConfig};
use crate::device::Tors;
use crate::device::declared::{self, Declarations};
use crate::device::faults::NodeReport;
use crate::device::hami::DeviceConfig;
use crate::device::volcano_vgpu::VgpuConfig;
use crate::k8s::objects::{ConfigMap, Object, Strings};
use crate::k8s::{Change, Informer, api};
use crate::model::NodeName;
use crate::options::{OWN_NAMES, Role};
use crate::policy::{self, Policies};
use crate::topology::{self, Topology};
use crate::yaml;

pub async fn follow(syncer: Arc<Syncer>, last_good: LastGood) {
    let (own, namespaces) = (syncer.options.namespace.as_str(), syncer.options.namespaces());
    let watch = |namespace| {
        let informer =
            Informer::new(syncer.api.watch_config_maps(namespace), |map| map.name().into());
        let next = move |mut informer: Informer<ConfigMap>| async move {
            Some(((namespace, informer.next().await?), informer))
        };
        futures::stream::unfold(informer, next).boxed()
    };
    let mut settings = Settings {
        syncer: &syncer,
        last_good,
        unlisted: namespaces.clone(),
        revisions: HashMap::new(),
        device_configs: HashMap::new(),
        vgpu_configs: HashMap::new(),
        declared: Declarations::default(),
        reported_nodes: HashMap::new(),
    };

    // Our own namespace is listed to its end first, for the last good versions that are in it.
    let (mut own_changes, mut listed) = (watch(own), Vec::new());
    while let Some((_, change @ (Change::Applied(_) | Change::Deleted(..)))) =
        own_changes.next().await
    {
        if let Change::Applied(map) = &change {
            settings.last_good.restore(map);
        }
        listed.push(change);
    }
    for change in listed.into_iter().chain([Change::Synced]) {
        settings.handle(own, change).await;
    }
    let mut changes = futures::stream::select_all([own_changes]);
    for namespace in namespaces.into_iter().filter(|&namespace| namespace != own) {
        changes.push(watch(namespace));
    }
    while let Some((namespace, change)) = changes.next().await {
        settings.handle(namespace, change).await;
    }
}

struct Settings<'a> {
    syncer: &'a Syncer,
    last_good: LastGood,
    /// The namespaces that have never been listed to the end.
    unlisted: BTreeSet<&'a str>,
    /// By namespace and name, the version in force of each ConfigMap that matters.
    revisions: HashMap<(&'a str, String), String>,
    /// By namespace.
    device_configs: HashMap<&'a str, Option<DeviceConfig>>,
    vgpu_configs: HashMap<&'a str, Option<VgpuConfig>>,
    declared: Declarations,
    /// By the name of a fault ConfigMap, the nodes that it speaks of.
    reported_nodes: HashMap<String, HashSet<NodeName>>,
}

impl<'a> Settings<'a> {
    async fn handle(&mut self, namespace: &'a str, change: Change<ConfigMap>) {
        match change {
            Change::Applied(map) => self.apply(namespace, map.name(), Some(&map)).await,
            Change::Deleted(name, _) => self.apply(namespace, &name, None).await,
            // A ConfigMap that was deleted while no process ran leaves its last good copy behind.
            _ if self.unlisted.remove(namespace) => {
                for name in self.last_good.originals(namespace) {
                    if !self.revisions.contains_key(&(namespace, name.clone())) {
                        self.apply(namespace, &name, None).await;
                    }
                }
            }
            _ => {}
        }
        if self.unlisted.is_empty() {
            self.publish_device_config();
        }
    }

    /// `map` is `None` once the ConfigMap is gone.
    async fn apply(&mut self, namespace: &'a str, name: &str, map: Option<&ConfigMap>) {
        let Some(role) = self.syncer.options.role(namespace, name) else { return };
        let id = (namespace, name.to_owned());
        let earlier = match map {
            Some(map) => self.revisions.insert(id, map.resource_version().into()),
            None => self.revisions.remove(&id),
        };
        if map.is_some() && earlier.as_deref() == map.map(Object::resource_version) {
            return;
        }
        let document = |reason| Document { namespace, name, map, reason };
        let (syncer, key) = (self.syncer, role.key());
        match role {
            Role::Policy => {
                let (policies, _) =
                    self.read_yaml(document("InvalidPolicy"), policy::KEY, Policies::parse);
                let policies = policies.unwrap_or_else(|| syncer.options.policies.clone());
                let rules = Arc::new(policies.fault_rules());
                syncer.engine.set_policies(policies);
                syncer.topology.send_if_modified(|it| {
                    std::mem::replace(&mut it.fault_rules, rules) != it.fault_rules
                });
            }
            Role::Topology => self.apply_topology(document("InvalidTopology")).await,
            Role::Tors => {
                let tors = self
                    .read(document("InvalidTopology"), Tors::parse, |_| true)
                    .0
                    .unwrap_or_default();
                syncer.engine.set_single_tor_layer(tors.is_single_layer);
                syncer.topology.send_modify(|it| it.switches.tors = Arc::new(tors));
            }
            Role::DeviceConfig => {
                let (config, _) = self.read_yaml(
                    document("InvalidDeviceConfig"),
                    DeviceConfig::KEY,
                    DeviceConfig::parse,
                );
                self.device_configs.insert(namespace, config);
            }
            Role::VgpuConfig => {
                let (config, _) = self.read_yaml(
                    document("InvalidDeviceConfig"),
                    DeviceConfig::KEY,
                    VgpuConfig::parse,
                );
                self.vgpu_configs.insert(namespace, config);
            }
            Role::DevicePlugins => {
                let (declared, _) = self.read_yaml(
                    document("InvalidDeviceConfig"),
                    declared::KEY,
                    Declarations::parse,
                );
                self.declared = declared.unwrap_or_default();
            }
            Role::Faults(source) => {
                let has_faults = |reports: &Vec<NodeReport>| {
                    // A shard also says on which nodes clusterd has the last word.
                    source.device_shard().is_some()
                        || reports.iter().any(|entry| !entry.report.faults.is_empty())
                };
                let (read, freshness) = self.read(
                    document("InvalidFaultReport"),
                    |data| source.parse(data),
                    has_faults,
                );
                let is_readable = matches!(freshness, Freshness::Current);
                let reports = match is_readable {
                    true => read.unwrap_or_default(),
                    false => source.salvage(map.map_or(&Strings::new(), |map| &map.data), read),
                };
                let mut nodes = self.reported_nodes.remove(name).unwrap_or_default();
                syncer.apply_reports(source, reports, is_readable, &mut nodes);
                self.reported_nodes.extend(map.map(|_| (name.to_owned(), nodes)));
            }
        }
        if let Some(name) = OWN_NAMES.into_iter().find(|&own| own == name) {
            let text = map.zip(key).and_then(|(map, key)| map.data.get(key));
            let is_empty = text.is_some_and(|text| yaml::is_empty(text));
            let own = map.map(|map| OwnConfigMap { reference: map.object_ref(&()), is_empty });
            let mut known = syncer.own_config_maps.lock();
            known.remove(name);
            known.extend(own.map(|own| (name, own)));
        }
    }

    async fn apply_topology(&mut self, document: Document<'_>) {
        let syncer = self.syncer;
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
            let nodes = api::list(syncer.api.watch_nodes()).await;
            misfit = TopologyConfig { topology: Arc::new(topology), ..TopologyConfig::default() }
                .check_matrices(&syncer.store.codecs(), &nodes)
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
        syncer.store.status.lock().topology =
            data.and_then(|data| data.get(topology::KEY)).cloned();
        if *syncer.topology.borrow().topology != topology {
            syncer
                .topology
                .send_modify(|it| (it.topology, it.source) = (Arc::new(topology), source));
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
                self.syncer.store.status.lock().invalid_config_maps.insert(id, error.clone());
                let message = format!("{error} (the last good version stays in force)");
                self.syncer.recorder.warn(map.object_ref(&()), reason, message);
                (last_good, Freshness::LastGood)
            }
            (_, parsed) => {
                let value = parsed.ok().flatten();
                let kept = map.filter(|_| value.as_ref().is_some_and(worth_keeping));
                // By meaning, not by text, so that a source's heartbeat causes no write.
                if kept.is_none() || value != last_good {
                    self.last_good.set(namespace, name, kept.map(|map| &map.data));
                }
                self.syncer.store.status.lock().invalid_config_maps.remove(&id);
                (value, Freshness::Current)
            }
        }
    }

    fn publish_device_config(&self) {
        let options = &self.syncer.options;
        static BUILT_IN: LazyLock<DeviceConfig> = LazyLock::new(DeviceConfig::default);
        let in_namespace =
            |namespace: &String| self.device_configs.get(namespace.as_str())?.clone();
        let config =
            [&options.namespace, &options.hami_namespace].into_iter().find_map(in_namespace);
        let (found, mut config) = (config.is_some(), config.unwrap_or_else(|| BUILT_IN.clone()));
        let vgpu = VgpuConfig::NAMESPACES.iter().find_map(|it| self.vgpu_configs.get(it)?.clone());
        (config.vgpu, config.declared) = (vgpu.unwrap_or_default(), self.declared.clone());
        let config = Some(config);
        if *self.syncer.device_config.borrow() != config {
            let source = if found { &options.hami_config } else { "built-in defaults" };
            tracing::info!("resource names come from {source}");
            self.syncer.device_config.send_replace(config);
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
