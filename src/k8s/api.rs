//! Every request that we make of the API server.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use kube::runtime::watcher::Event;
use serde_json::Value;

use crate::k8s::objects::{ConfigMap, Node, Object, Pod, Strings};
use crate::model::{ClaimRef, PodRef, Uid};

/// We edit this class to wake the scheduler. It selects no device.
pub const OWN_DEVICE_CLASS: &str = "toposched-requeue";

/// It never ends: after a break it resumes, or lists again. Only an optional kind gives errors.
pub type Watch<K> = BoxStream<'static, Result<Event<K>, Unavailable>>;

#[derive(Clone)]
pub enum Unavailable {
    /// The cluster does not have the kind now.
    Absent,
    /// We may not read it.
    Forbidden,
    /// The API server answers with this error.
    Failing(String),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// A precondition did not hold.
    #[error("{0}")]
    Conflict(String),
    /// The same request would be turned down again.
    #[error("{0}")]
    Rejected(String),
    /// The request may have taken effect, and may yet.
    #[error("{0}")]
    Unknown(String),
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub pod: PodRef,
    /// The Binding lands only on this version of the pod.
    pub resource_version: Option<String>,
    pub node: String,
    pub annotations: Strings,
}

#[derive(Clone, Debug, Default)]
pub struct PodPatch {
    /// The patch lands only on this version of the pod.
    pub resource_version: Option<String>,
    pub labels: Strings,
    pub annotations: AnnotationChanges,
}

/// `None` removes a key.
pub type AnnotationChanges = BTreeMap<&'static str, Option<String>>;

/// `None` removes a key.
#[derive(Clone, Debug)]
pub struct StatusPatch {
    /// For both capacity and allocatable: the API server does not copy one to the other.
    pub resources: BTreeMap<String, Option<u64>>,
    pub annotations: AnnotationChanges,
}

#[derive(Clone, Debug)]
pub struct NewEvent {
    /// The same for an Event that repeats an earlier one.
    pub name: String,
    /// How many times it has happened. Above 1, the earlier Event is updated.
    pub count: i32,
    pub is_warning: bool,
    pub about: ObjectReference,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// Only asks whether the pod could be evicted.
    DryRun,
    Graceful,
    AtOnce,
}

/// A PodDisruptionBudget: how many more of these pods may be evicted.
pub struct Budget {
    pub allowed: usize,
    pub pods: HashSet<Uid>,
}

impl Budget {
    pub fn allows(&self, pods: &[&Uid]) -> bool {
        pods.iter().filter(|&&pod| self.pods.contains(pod)).count() <= self.allowed
    }
}

#[async_trait]
pub trait Api: Send + Sync {
    /// The time that goes into locks and records.
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// In a snapshot, time stands still.
    fn is_snapshot(&self) -> bool {
        false
    }

    /// Whether the API server answers, and no watch of a core kind has broken since the last call.
    async fn is_in_sync(&self) -> bool {
        true
    }

    fn watch_nodes(&self) -> Watch<Node>;

    /// A pod that succeeds is reported as deleted. One that fails is not, so that we see why.
    fn watch_pods(&self) -> Watch<Pod>;

    fn watch_config_maps(&self, namespace: &str) -> Watch<ConfigMap>;

    /// `kind` is `<plural>.<group>/<version>`.
    fn watch_optional(&self, kind: &'static str) -> Watch<DynamicObject>;

    async fn node(&self, name: &str) -> Result<Option<Node>, ApiError>;

    async fn pod(&self, namespace: &str, name: &str) -> Result<Option<Pod>, ApiError>;

    /// Compare and swap: a conflict unless the node's annotation is `from`.
    async fn swap_annotation(
        &self,
        node: &str,
        key: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<(), ApiError>;

    async fn annotate_node(&self, node: &str, changes: AnnotationChanges) -> Result<(), ApiError>;

    async fn patch_node_status(&self, node: &str, patch: &StatusPatch) -> Result<(), ApiError>;

    async fn bind(&self, binding: Binding) -> Result<(), ApiError>;

    /// The patched pod, or `None` if the pod with this UID is gone.
    async fn patch_pod(&self, pod: &PodRef, patch: PodPatch) -> Result<Option<Pod>, ApiError>;

    /// Through the Eviction API. A pod that is gone already counts as evicted.
    async fn evict(&self, pod: &PodRef, how: Eviction) -> Result<(), ApiError>;

    /// The pods of the namespace that have this label.
    async fn pods_labelled(&self, _namespace: &str, _label: &str) -> Result<Vec<Pod>, ApiError> {
        Ok(Vec::new())
    }

    /// Creates the pod unless it exists, and says in its status that it fits no node.
    async fn create_unschedulable_pod(
        &self,
        _namespace: &str,
        _pod: Value,
    ) -> Result<(), ApiError> {
        Ok(())
    }

    async fn delete_own_pod(&self, _pod: &PodRef) -> Result<(), ApiError> {
        Ok(())
    }

    async fn budgets(&self, _namespace: &str) -> Result<Vec<Budget>, ApiError> {
        Ok(Vec::new())
    }

    /// Changes the claim, so that no write of an earlier version can land. Returns it as it is
    /// then, or `None` if the claim with this UID is gone.
    async fn fence_claim(&self, _claim: &ClaimRef) -> Result<Option<DynamicObject>, ApiError> {
        Ok(None)
    }

    /// Creates or changes [`OWN_DEVICE_CLASS`].
    async fn touch_device_class(&self) -> Result<(), ApiError> {
        Ok(())
    }

    /// Asks the API server whether this process still holds the lease, if it works under one.
    async fn still_leads(&self) -> Result<bool, ApiError> {
        Ok(true)
    }

    /// Creates or replaces a ConfigMap; without data, deletes it.
    async fn store(
        &self,
        namespace: &str,
        name: &str,
        data: Option<Strings>,
    ) -> Result<(), ApiError>;

    /// `None` where there is none to read, as in a cluster in memory.
    async fn config_map(
        &self,
        _namespace: &str,
        _name: &str,
    ) -> Result<Option<ConfigMap>, ApiError> {
        Ok(None)
    }

    /// Sets these keys in another program's ConfigMap: a conflict unless that is still at the map's
    /// version. Without a version, it creates the ConfigMap.
    async fn write_config_map(&self, map: ConfigMap) -> Result<(), ApiError> {
        self.store(map.namespace_name(), map.name(), Some(map.data.clone())).await
    }

    async fn create_event(&self, event: NewEvent) -> Result<(), ApiError>;
}

/// An annotation whose value means nothing. Writing it changes an object's version.
pub fn touch(now: Timestamp) -> AnnotationChanges {
    static TOUCHES: AtomicU64 = AtomicU64::new(0);
    // Writing the value that is already there would change nothing.
    let unique = format!("{now}/{}", TOUCHES.fetch_add(1, Ordering::Relaxed));
    [("toposched.io/touched", Some(unique))].into()
}

/// The objects that a watch starts with.
pub async fn list<K>(watch: Watch<K>) -> Vec<K> {
    let listing =
        watch.take_while(|event| std::future::ready(!matches!(event, Ok(Event::InitDone))));
    let step = async |mut objects: Vec<K>, event| {
        match event {
            Ok(Event::InitApply(object)) => objects.push(object),
            _ => objects.clear(),
        }
        objects
    };
    listing.fold(Vec::new(), step).await
}

/// Repeats a write for about a minute while the API server is away.
pub async fn with_retries<F: Future<Output = Result<(), ApiError>>>(
    write: impl FnMut() -> F,
) -> Result<(), ApiError> {
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(7);
    write.retry(backoff).when(|error| !matches!(error, ApiError::Rejected(_))).await
}

/// Sets the keys that `change` returns for the ConfigMap's data, which is empty if there is none.
/// It starts over if someone else writes in between.
pub async fn edit_config_map(
    api: &dyn Api,
    (namespace, name): (&str, &str),
    mut change: impl FnMut(&Strings) -> Option<Strings>,
) -> Result<(), ApiError> {
    let mut attempts = 0..5;
    loop {
        let mut map = api.config_map(namespace, name).await?.unwrap_or_default();
        let Some(data) = change(&map.data) else { return Ok(()) };
        (map.metadata.namespace, map.metadata.name) = (Some(namespace.into()), Some(name.into()));
        match api.write_config_map(ConfigMap { data, ..map }).await {
            Err(ApiError::Conflict(_)) if attempts.next().is_some() => {}
            outcome => return outcome,
        }
    }
}

/// Runs a request for each item, a few at a time so that they never crowd out a bind.
pub async fn concurrently<T, F: Future<Output = ()>>(items: Vec<T>, request: impl FnMut(T) -> F) {
    futures::stream::iter(items).for_each_concurrent(16, request).await;
}
