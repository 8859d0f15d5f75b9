//! Follows the ConfigMaps: the policy, HAMi's device configuration, and fault reports.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use futures::StreamExt;
use kube::Resource;
use kube::runtime::watcher::Event;

use super::Cluster;
use super::api::Warning;
use super::last_good::LastGood;
use crate::objects::{ConfigMap, Object};
use crate::policy::{self, Policies};
use crate::vendor::dpuinfo;
use crate::vendor::hami::DeviceConfig;

const POLICY_NAME: &str = "toposched-policy";

pub async fn follow(cluster: Arc<Cluster>) {
    let options = &cluster.options;
    let own = options.namespace.as_str();
    let namespaces = BTreeSet::from([own, &options.hami_namespace, dpuinfo::NAMESPACE]);
    let watch =
        |namespace| cluster.api.watch_config_maps(namespace).map(move |event| (namespace, event));
    let mut settings = Settings {
        cluster: &cluster,
        last_good: LastGood::new(&cluster),
        unlisted: namespaces.clone(),
        listing: HashMap::new(),
        revisions: HashMap::new(),
        device_configs: HashMap::new(),
    };

    // Our own namespace first, for the last good versions that the others may need.
    let mut own_events = watch(own);
    while settings.unlisted.contains(own)
        && let Some((namespace, event)) = own_events.next().await
    {
        settings.handle(namespace, event);
    }
    let mut events = futures::stream::SelectAll::new();
    events.push(own_events);
    for namespace in namespaces.into_iter().filter(|&namespace| namespace != own) {
        events.push(watch(namespace));
    }
    while let Some((namespace, event)) = events.next().await {
        settings.handle(namespace, event);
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
}

enum Role<'n> {
    Policy,
    DeviceConfig,
    NicFaults { node: &'n str },
}

impl<'a> Settings<'a> {
    fn handle(&mut self, namespace: &'a str, event: Event<ConfigMap>) {
        match event {
            Event::Apply(map) => self.apply(namespace, map.name(), Some(&map)),
            Event::Delete(map) => self.apply(namespace, map.name(), None),
            Event::Init => drop(self.listing.remove(namespace)),
            Event::InitApply(map) if self.role(namespace, map.name()).is_some() => {
                self.listing.entry(namespace).or_default().push(map);
            }
            Event::InitApply(map) => {
                if namespace == self.cluster.options.namespace && self.unlisted.contains(namespace)
                {
                    self.last_good.restore(&map);
                }
            }
            Event::InitDone => self.finish_list(namespace),
        }
        if self.unlisted.is_empty() {
            self.publish_device_config();
        }
    }

    fn finish_list(&mut self, namespace: &'a str) {
        let known = self
            .revisions
            .keys()
            .filter(|(home, _)| *home == namespace)
            .map(|(_, name)| name.clone());
        let mut vanished: BTreeSet<String> =
            known.chain(self.last_good.originals(namespace)).collect();
        for map in self.listing.remove(namespace).unwrap_or_default() {
            vanished.remove(map.name());
            self.apply(namespace, map.name(), Some(&map));
        }
        vanished.iter().for_each(|name| self.apply(namespace, name, None));
        self.unlisted.remove(namespace);
    }

    /// Only these namespaces count, so that a tenant cannot steer us with a namesake of their own.
    fn role<'n>(&self, namespace: &str, name: &'n str) -> Option<Role<'n>> {
        let options = &self.cluster.options;
        let ours = namespace == options.namespace;
        match name {
            POLICY_NAME if ours => Some(Role::Policy),
            _ if name == options.hami_config && (ours || namespace == options.hami_namespace) => {
                Some(Role::DeviceConfig)
            }
            _ if namespace == dpuinfo::NAMESPACE => {
                Some(Role::NicFaults { node: name.strip_prefix(dpuinfo::NAME_PREFIX)? })
            }
            _ => None,
        }
    }

    /// `map` is `None` once the ConfigMap is gone.
    fn apply(&mut self, namespace: &'a str, name: &str, map: Option<&ConfigMap>) {
        let Some(role) = self.role(namespace, name) else { return };
        let id = (namespace, name.to_owned());
        let earlier = match map {
            Some(map) => self.revisions.insert(id, map.revision().into()),
            None => self.revisions.remove(&id),
        };
        if map.is_some() && earlier.as_deref() == map.map(Object::revision) {
            return;
        }
        let document = |key, reason| Document { namespace, name, map, key, reason };
        let engine = &self.cluster.engine;
        match role {
            Role::Policy => {
                let (policies, _) =
                    self.read(&document(policy::KEY, "InvalidPolicy"), Policies::parse, |_| true);
                engine.set_policies(
                    policies.unwrap_or_else(|| self.cluster.options.policies.clone()),
                );
            }
            Role::DeviceConfig => {
                let (config, _) = self.read(
                    &document(DeviceConfig::KEY, "InvalidDeviceConfig"),
                    DeviceConfig::parse,
                    |_| true,
                );
                self.device_configs.insert(namespace, config);
            }
            Role::NicFaults { node } => {
                let document = document(dpuinfo::KEY, "InvalidFaultReport");
                let report = match self
                    .read(&document, dpuinfo::parse, |report| !report.faults.is_empty())
                {
                    (report, Freshness::Current) => report,
                    (report, Freshness::LastGood) => {
                        Some(report.unwrap_or_else(dpuinfo::healthy).outdated())
                    }
                };
                engine.ledger.set_faults(&node.into(), dpuinfo::SOURCE, report);
            }
        }
    }

    /// The document's value; or, if it cannot be read, which is then reported, its last good one.
    fn read<T, E: Display>(
        &mut self,
        document: &Document,
        parse: impl Fn(&str) -> Result<T, E>,
        worth_keeping: impl Fn(&T) -> bool,
    ) -> (Option<T>, Freshness) {
        let &Document { namespace, name, map, key, reason } = document;
        let id = (namespace.to_owned(), name.to_owned());
        let text = map.and_then(|map| map.data.get(key)).map(String::as_str);
        let (map, error) = match (map, text.map(&parse).transpose()) {
            (Some(map), Ok(None)) => (map, "the key is missing".to_owned()),
            (Some(map), Err(error)) => (map, error.to_string()),
            (_, parsed) => {
                let value = parsed.ok().flatten();
                self.last_good.set(
                    namespace,
                    name,
                    text.filter(|_| value.as_ref().is_some_and(worth_keeping)),
                );
                self.cluster.invalid_config_maps.lock().remove(&id);
                return (value, Freshness::Current);
            }
        };
        self.cluster.invalid_config_maps.lock().insert(id);
        let message = format!("{key}: {error} (the last good version stays in force)");
        self.cluster.warn(Warning { about: map.object_ref(&()), reason, message });
        (self.last_good.get(namespace, name).and_then(|text| parse(text).ok()), Freshness::LastGood)
    }

    fn publish_device_config(&self) {
        let options = &self.cluster.options;
        let in_namespace =
            |namespace: &String| self.device_configs.get(namespace.as_str())?.clone();
        let config =
            [&options.namespace, &options.hami_namespace].into_iter().find_map(in_namespace);
        let (found, config) = (config.is_some(), Some(config.unwrap_or_default()));
        if *self.cluster.device_config.borrow() != config {
            let source = if found { &options.hami_config } else { "built-in defaults" };
            tracing::info!("resource names come from {source}");
            self.cluster.device_config.send_replace(config);
        }
    }
}

/// One key of one ConfigMap, and the reason of the Event if it cannot be read.
struct Document<'d> {
    namespace: &'d str,
    name: &'d str,
    map: Option<&'d ConfigMap>,
    key: &'static str,
    reason: &'static str,
}

enum Freshness {
    Current,
    LastGood,
}
