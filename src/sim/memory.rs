//! An API server in memory, with the real one's versions and preconditions.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::StreamExt;
use futures::channel::mpsc;
use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use serde_json::Value;

use crate::cluster::api::{
    AnnotationChanges, Api, ApiError, Binding, Notice, OptionalWatch, PodPatch, StatusPatch, Watch,
};
use crate::model::PodRef;
use crate::objects::{ConfigMap, Node, Object, Pod, Strings};
use crate::snapshot::Snapshot;
use crate::vendor::hami::NodeLock;

#[derive(Default)]
pub struct MemoryApi {
    nodes: Mutex<Store<Node>>,
    pods: Mutex<Store<Pod>>,
    config_maps: Mutex<Store<ConfigMap>>,
    /// By kind. They never change.
    others: BTreeMap<&'static str, Vec<DynamicObject>>,
    /// For a snapshot, time stands still.
    frozen_at: Option<Timestamp>,
}

#[derive(Default)]
struct Store<K> {
    /// By namespace and name.
    objects: BTreeMap<(String, String), K>,
    watchers: Vec<mpsc::UnboundedSender<Event<K>>>,
    revision: u64,
}

impl<K: Object + Clone + Send + 'static> Store<K> {
    fn get(&self, namespace: &str, name: &str) -> Option<K> {
        self.objects.get(&(namespace.into(), name.into())).cloned()
    }

    fn put(&mut self, mut object: K) -> K {
        self.revision += 1;
        object.meta_mut().resource_version = Some(self.revision.to_string());
        self.objects.insert((object.namespace_name().into(), object.name().into()), object.clone());
        self.tell(Event::Apply(object.clone()));
        object
    }

    fn delete(&mut self, namespace: &str, name: &str) {
        if let Some(object) = self.objects.remove(&(namespace.into(), name.into())) {
            self.tell(Event::Delete(object));
        }
    }

    fn tell(&mut self, event: Event<K>) {
        self.watchers.retain(|watcher| watcher.unbounded_send(event.clone()).is_ok());
    }

    fn watch(&mut self) -> Watch<K> {
        let (watcher, changes) = mpsc::unbounded();
        self.watchers.push(watcher);
        let list: Vec<_> = self.objects.values().cloned().map(Event::InitApply).collect();
        let list = [Event::Init].into_iter().chain(list).chain([Event::InitDone]);
        futures::stream::iter(list).chain(changes).boxed()
    }
}

impl Store<Pod> {
    fn find(&self, pod: &PodRef) -> Option<Pod> {
        self.get(&pod.namespace, &pod.name).filter(|found| found.reference() == *pod)
    }
}

impl From<Snapshot> for MemoryApi {
    fn from(Snapshot { taken_at, nodes, pods, config_maps, others, .. }: Snapshot) -> Self {
        let api = Self { others, frozen_at: Some(taken_at), ..Self::default() };
        nodes.into_iter().for_each(|node| drop(api.nodes.lock().put(node)));
        pods.into_iter()
            .filter(|pod| !pod.has_finished())
            .for_each(|pod| drop(api.pods.lock().put(pod)));
        config_maps.into_iter().for_each(|map| drop(api.config_maps.lock().put(map)));
        api
    }
}

impl MemoryApi {
    /// Creates or replaces a Node, a ConfigMap or a Pod.
    pub fn apply(&self, manifest: Value) -> serde_json::Result<()> {
        match manifest["kind"].as_str() {
            Some("Node") => drop(self.nodes.lock().put(serde_json::from_value(manifest)?)),
            Some("ConfigMap") => {
                drop(self.config_maps.lock().put(serde_json::from_value(manifest)?))
            }
            _ => drop(self.pods.lock().put(serde_json::from_value(manifest)?)),
        }
        Ok(())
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
        self.pods.lock().objects.values().cloned().collect()
    }

    pub fn lock(&self, node: &str) -> Option<NodeLock> {
        NodeLock::of(&self.nodes.lock().get("", node)?)
    }
}

#[async_trait]
impl Api for MemoryApi {
    fn now(&self) -> Timestamp {
        self.frozen_at.unwrap_or_else(Timestamp::now)
    }

    fn watch_nodes(&self) -> Watch<Node> {
        self.nodes.lock().watch()
    }

    fn watch_pods(&self) -> Watch<Pod> {
        self.pods.lock().watch()
    }

    fn watch_config_maps(&self, namespace: &str) -> Watch<ConfigMap> {
        let namespace = namespace.to_owned();
        let in_namespace = move |event: &Event<ConfigMap>| match event {
            Event::Apply(map) | Event::InitApply(map) | Event::Delete(map) => {
                map.namespace_name() == namespace
            }
            Event::Init | Event::InitDone => true,
        };
        self.config_maps
            .lock()
            .watch()
            .filter(move |event| std::future::ready(in_namespace(event)))
            .boxed()
    }

    fn watch_optional(&self, kind: &'static str) -> OptionalWatch {
        let list: Vec<_> = match self.others.get(kind) {
            Some(objects) => objects
                .iter()
                .cloned()
                .map(Event::InitApply)
                .chain([Event::InitDone])
                .map(Some)
                .collect(),
            None => vec![None],
        };
        futures::stream::iter(list).chain(futures::stream::pending()).boxed()
    }

    async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        Ok(self.nodes.lock().get("", name))
    }

    async fn pod(&self, namespace: &str, name: &str) -> Result<Option<Pod>, ApiError> {
        Ok(self.pods.lock().get(namespace, name))
    }

    async fn swap_lock(
        &self,
        node: &str,
        from: Option<&NodeLock>,
        to: Option<&NodeLock>,
    ) -> Result<(), ApiError> {
        let mut nodes = self.nodes.lock();
        let mut node = nodes.get("", node).ok_or(ApiError::Rejected("no such node".into()))?;
        if NodeLock::of(&node).as_ref() != from {
            return Err(ApiError::Conflict("the lock has changed".into()));
        }
        let annotations = node.metadata.annotations.get_or_insert_default();
        annotations.remove(NodeLock::KEY);
        annotations.extend(to.map(|lock| (NodeLock::KEY.into(), lock.text().into())));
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
            || binding.revision.is_some_and(|revision| revision != pod.revision())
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
    async fn notify(&self, _: Notice) -> Result<(), ApiError> {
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
