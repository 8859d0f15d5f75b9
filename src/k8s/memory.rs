//! An API server in memory, with the real one's versions and preconditions.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::channel::mpsc;
use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use serde_json::Value;

use crate::k8s::api::{
    AnnotationChanges, Api, ApiError, Binding, Eviction, NewEvent, PodPatch, StatusPatch,
    Unavailable, Watch,
};
use crate::k8s::objects::{ConfigMap, Node, Object, Pod, Strings};
use crate::model::PodRef;
use crate::snapshot::Snapshot;
use crate::sync::QUOTAS;

#[derive(Default)]
pub struct MemoryApi {
    nodes: Mutex<Store<Node>>,
    pods: Mutex<Store<Pod>>,
    config_maps: Mutex<Store<ConfigMap>>,
    /// By kind, for the optional kinds that the cluster has.
    others: Mutex<BTreeMap<&'static str, Store<DynamicObject>>>,
    /// The optional kinds that cannot be listed, each with its error.
    failing: BTreeMap<&'static str, String>,
    /// For a snapshot, time stands still.
    frozen_at: Option<Timestamp>,
    /// Pods will be listed only once, so each is freed as soon as it has been read.
    pub is_read_once: bool,
}

struct Store<K> {
    /// By namespace and name. A list shares them, and copies each only as it is read.
    objects: BTreeMap<(String, String), Arc<K>>,
    watchers: Vec<mpsc::UnboundedSender<Event<K>>>,
    resource_version: u64,
}

impl<K> Default for Store<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), watchers: Vec::new(), resource_version: 0 }
    }
}

impl<K: Object + Clone + Send + Sync + 'static> Store<K> {
    fn get(&self, namespace: &str, name: &str) -> Option<K> {
        self.objects.get(&(namespace.into(), name.into())).map(|it| K::clone(it))
    }

    fn put(&mut self, mut object: K) -> K {
        self.resource_version += 1;
        object.meta_mut().resource_version = Some(self.resource_version.to_string());
        self.insert(Arc::new(object.clone()));
        self.tell(Event::Apply(object.clone()));
        object
    }

    fn insert(&mut self, object: Arc<K>) {
        self.objects.insert((object.namespace_name().into(), object.name().into()), object);
    }

    fn delete(&mut self, namespace: &str, name: &str) {
        if let Some(object) = self.objects.remove(&(namespace.into(), name.into())) {
            self.tell(Event::Delete(Arc::unwrap_or_clone(object)));
        }
    }

    fn tell(&mut self, event: Event<K>) {
        self.watchers.retain(|watcher| watcher.unbounded_send(event.clone()).is_ok());
    }

    fn watch(&mut self) -> Watch<K> {
        let (watcher, changes) = mpsc::unbounded();
        self.watchers.push(watcher);
        let shared = Vec::from_iter(self.objects.values().cloned());
        let list = shared.into_iter().map(|object| Event::InitApply(Arc::unwrap_or_clone(object)));
        let list = [Event::Init].into_iter().chain(list).chain([Event::InitDone]);
        futures::stream::iter(list).chain(changes).map(Ok).boxed()
    }
}

impl Store<Pod> {
    fn find(&self, pod: &PodRef) -> Option<Pod> {
        self.get(&pod.namespace, &pod.name).filter(|found| found.reference() == *pod)
    }
}

impl From<Snapshot> for MemoryApi {
    fn from(
        Snapshot { taken_at, nodes, pods, config_maps, others, failing, .. }: Snapshot,
    ) -> Self {
        let api = Self { failing, frozen_at: Some(taken_at), ..Self::default() };
        others.into_iter().for_each(|(kind, objects)| api.apply_optional(kind, objects));
        nodes.into_iter().for_each(|node| drop(api.nodes.lock().put(node)));
        pods.into_iter()
            .filter(|pod| !pod.has_finished())
            .for_each(|pod| api.pods.lock().insert(pod));
        config_maps.into_iter().for_each(|map| drop(api.config_maps.lock().put(map)));
        api
    }
}

impl MemoryApi {
    /// Creates or replaces a Node, a ConfigMap, a ResourceQuota or a Pod.
    pub fn apply(&self, manifest: Value) -> serde_json::Result<()> {
        match manifest["kind"].as_str() {
            Some("Node") => drop(self.nodes.lock().put(serde_json::from_value(manifest)?)),
            Some("ConfigMap") => {
                drop(self.config_maps.lock().put(serde_json::from_value(manifest)?))
            }
            Some("ResourceQuota") => {
                self.apply_optional(QUOTAS, vec![serde_json::from_value(manifest)?])
            }
            _ => drop(self.pods.lock().put(serde_json::from_value(manifest)?)),
        }
        Ok(())
    }

    /// Creates or replaces objects of an optional kind, which the cluster has from now on.
    pub fn apply_optional(&self, kind: &'static str, objects: Vec<DynamicObject>) {
        let mut others = self.others.lock();
        let store = others.entry(kind).or_default();
        objects.into_iter().for_each(|object| drop(store.put(object)));
    }

    /// Adds the pod unless it exists, in place of any namesake.
    pub fn create_pod(&self, pod: Pod) {
        let mut pods = self.pods.lock();
        let reference = pod.reference();
        if pods.find(&reference).is_none() {
            pods.delete(&reference.namespace, &reference.name);
            pods.put(pod);
        }
    }

    pub fn edit_pod(&self, pod: &PodRef, edit: impl FnOnce(&mut Pod)) -> Option<Pod> {
        let mut pods = self.pods.lock();
        let mut found = pods.find(pod)?;
        edit(&mut found);
        Some(pods.put(found))
    }

    #[cfg(test)]
    pub fn edit_node(&self, name: &str, edit: impl FnOnce(&mut Node)) -> Node {
        let mut nodes = self.nodes.lock();
        let mut node = nodes.get("", name).unwrap();
        edit(&mut node);
        nodes.put(node)
    }

    #[cfg(test)]
    pub fn delete_pod(&self, pod: &PodRef) {
        self.pods.lock().delete(&pod.namespace, &pod.name);
    }

    #[cfg(test)]
    pub fn pods(&self) -> Vec<Pod> {
        self.pods.lock().objects.values().map(|it| Pod::clone(it)).collect()
    }

    pub fn node_now(&self, name: &str) -> Option<Node> {
        self.nodes.lock().get("", name)
    }
}

#[async_trait]
impl Api for MemoryApi {
    fn now(&self) -> Timestamp {
        self.frozen_at.unwrap_or_else(Timestamp::now)
    }

    fn is_snapshot(&self) -> bool {
        self.frozen_at.is_some()
    }

    fn watch_nodes(&self) -> Watch<Node> {
        self.nodes.lock().watch()
    }

    fn watch_pods(&self) -> Watch<Pod> {
        let mut pods = self.pods.lock();
        let events = pods.watch();
        if self.is_read_once {
            pods.objects.clear();
        }
        events
    }

    fn watch_config_maps(&self, namespace: &str) -> Watch<ConfigMap> {
        let namespace = namespace.to_owned();
        let in_namespace = move |event: &Result<Event<ConfigMap>, _>| match event {
            Ok(Event::Apply(map) | Event::InitApply(map) | Event::Delete(map)) => {
                map.namespace_name() == namespace
            }
            _ => true,
        };
        self.config_maps
            .lock()
            .watch()
            .filter(move |event| std::future::ready(in_namespace(event)))
            .boxed()
    }

    fn watch_optional(&self, kind: &'static str) -> Watch<DynamicObject> {
        let unavailable = match (self.others.lock().get_mut(kind), self.failing.get(kind)) {
            (Some(store), _) => return store.watch(),
            (None, Some(error)) => Unavailable::Failing(error.clone()),
            (None, None) => Unavailable::Absent,
        };
        futures::stream::iter([Err(unavailable)]).chain(futures::stream::pending()).boxed()
    }

    async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        Ok(self.node_now(name))
    }

    async fn pod(&self, namespace: &str, name: &str) -> Result<Option<Pod>, ApiError> {
        Ok(self.pods.lock().get(namespace, name))
    }

    async fn swap_annotation(
        &self,
        node: &str,
        key: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<(), ApiError> {
        let mut nodes = self.nodes.lock();
        let mut node = nodes.get("", node).ok_or(ApiError::Rejected("no such node".into()))?;
        let annotations = node.metadata.annotations.get_or_insert_default();
        if annotations.remove(key).as_deref() != from {
            return Err(ApiError::Conflict("the annotation has changed".into()));
        }
        annotations.extend(to.map(|value| (key.into(), value.into())));
        nodes.put(node);
        Ok(())
    }

    async fn annotate_node(&self, node: &str, changes: AnnotationChanges) -> Result<(), ApiError> {
        let mut nodes = self.nodes.lock();
        let mut node = nodes.get("", node).ok_or(ApiError::Rejected("no such node".into()))?;
        annotate(&mut node, changes);
        nodes.put(node);
        Ok(())
    }

    async fn patch_node_status(&self, _: &str, _: &StatusPatch) -> Result<(), ApiError> {
        Err(ApiError::Rejected("no scheduler reads capacity from a cluster in memory".into()))
    }

    async fn bind(&self, binding: Binding) -> Result<(), ApiError> {
        let mut pods = self.pods.lock();
        let mut pod = pods.find(&binding.pod).ok_or(ApiError::Rejected("no such pod".into()))?;
        if pod.node().is_some()
            || binding
                .resource_version
                .is_some_and(|resource_version| resource_version != pod.resource_version())
        {
            return Err(ApiError::Conflict("the pod has changed".into()));
        }
        pod.spec.node_name = Some(binding.node);
        pod.metadata.annotations.get_or_insert_default().extend(binding.annotations);
        pods.put(pod);
        Ok(())
    }

    async fn patch_pod(&self, pod: &PodRef, patch: PodPatch) -> Result<Option<Pod>, ApiError> {
        Ok(self.edit_pod(pod, |pod| {
            pod.metadata.labels.get_or_insert_default().extend(patch.labels);
            annotate(pod, patch.annotations);
        }))
    }

    async fn evict(&self, pod: &PodRef, how: Eviction) -> Result<(), ApiError> {
        if self.frozen_at.is_some() {
            return Err(ApiError::Rejected("nothing is evicted from a copy of a cluster".into()));
        }
        let mut pods = self.pods.lock();
        if how != Eviction::DryRun && pods.find(pod).is_some() {
            pods.delete(&pod.namespace, &pod.name);
        }
        Ok(())
    }

    async fn store(
        &self,
        namespace: &str,
        name: &str,
        data: Option<Strings>,
    ) -> Result<(), ApiError> {
        let mut maps = self.config_maps.lock();
        match data {
            None => maps.delete(namespace, name),
            Some(data) => {
                let mut map = ConfigMap { data, ..ConfigMap::default() };
                (map.metadata.namespace, map.metadata.name) =
                    (Some(namespace.into()), Some(name.into()));
                maps.put(map);
            }
        }
        Ok(())
    }

    /// Nobody reads Events here, and every warning is logged as well.
    async fn create_event(&self, _: NewEvent) -> Result<(), ApiError> {
        Ok(())
    }
}

fn annotate(object: &mut impl Object, changes: AnnotationChanges) {
    let annotations = object.meta_mut().annotations.get_or_insert_default();
    for (key, value) in changes {
        match value {
            Some(value) => annotations.insert(key.into(), value),
            None => annotations.remove(key),
        };
    }
}
