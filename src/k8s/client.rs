//! [`Api`] on a real API server.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use futures::TryFutureExt;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, TestOperation};
use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{
    DeleteParams, EvictParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::{DynamicObject, Selector, SelectorExt};
use kube::runtime::watcher;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use super::Election;
use super::api::{
    AnnotationChanges, Api, ApiError, Binding, Budget, Eviction, NewEvent, OWN_DEVICE_CLASS,
    PodPatch, StatusPatch, Watch, touch,
};
use super::watches::{dynamic, resource, watch_optional};
use crate::device::dra;
use crate::k8s::objects::{ConfigMap, Node, Object, Pod, Strings};
use crate::model::{ClaimRef, PodRef};

const NAME: &str = "toposched";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    pub(crate) kube: kube::Client,
    /// The lease's namespace, and the holder that we must still be.
    pub(super) tenure: Option<(String, String)>,
    pub(super) watch_failed: Arc<AtomicBool>,
    /// The lists that have begun and not ended.
    pub(super) lists: TaskTracker,
}

impl Client {
    /// Without a path: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<String>,
    ) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let mut config = match kubeconfig {
            Some(path) => {
                let describe = || format!("cannot use the kubeconfig {}", path.display());
                let file = Kubeconfig::read_from(path).with_context(describe)?;
                kube::Config::from_custom_kubeconfig(file, &options).await.with_context(describe)?
            }
            None if options.context.is_some() => {
                kube::Config::from_kubeconfig(&options).await.context("cannot use that context")?
            }
            None => kube::Config::infer().await.context("found no cluster; pass --kubeconfig")?,
        };
        // Whether a write may be sent twice is for the hand-over to decide.
        config.default_retry = false;
        let (watch_failed, lists) = (Arc::default(), TaskTracker::new());
        Ok(Self { kube: config.try_into()?, tenure: None, watch_failed, lists })
    }

    /// That of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    pub async fn list<K: DeserializeOwned>(&self, path: &str) -> Result<Vec<K>, ApiError> {
        Ok(self.list_if_served(path).await?.unwrap_or_default())
    }

    /// `kind` is `<plural>.<group>/<version>`. `None` if the cluster has no such kind.
    pub async fn list_optional(&self, kind: &str) -> Result<Option<Vec<DynamicObject>>, ApiError> {
        self.list_if_served(dynamic(&self.kube, kind).resource_url()).await
    }

    /// All objects at this path, a page at a time.
    async fn list_if_served<K: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<Vec<K>>, ApiError> {
        #[derive(serde::Deserialize)]
        struct Page<K> {
            metadata: ListMeta,
            items: Option<Vec<K>>,
        }

        let (mut objects, mut params) = (Vec::new(), ListParams::default().limit(500));
        loop {
            let request = kube::core::Request::new(path)
                .list(&params)
                .map_err(|error| ApiError::Rejected(error.to_string()))?;
            let Some(page) = call(unless_missing(self.kube.request::<Page<K>>(request))).await?
            else {
                return Ok(None);
            };
            objects.extend(page.items.into_iter().flatten());
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(Some(objects));
            }
        }
    }

    /// A conflict unless the node has the `expected` value at `path`. `Null` is no value.
    async fn change_node_if(
        &self,
        node: &str,
        path: PointerBuf,
        expected: Value,
        value: Value,
    ) -> Result<(), ApiError> {
        let test = PatchOperation::Test(TestOperation { path: path.clone(), value: expected });
        let change = match value {
            Value::Null => PatchOperation::Remove(RemoveOperation { path }),
            value => PatchOperation::Add(AddOperation { path, value }),
        };
        let (nodes, patch) =
            (self.nodes(), Patch::<()>::Json(json_patch::Patch(vec![test, change])));
        let as_conflict = |error| match error {
            // A failed test is reported as an invalid patch.
            kube::Error::Api(status) if status.code == 422 => {
                kube::Error::Api(status.with_code(409).boxed())
            }
            other => other,
        };
        call(nodes.patch(node, &patch_params(), &patch).map_err(as_conflict)).await.map(drop)
    }

    fn pods(&self, namespace: &str) -> kube::Api<Pod> {
        kube::Api::namespaced(self.kube.clone(), namespace)
    }

    fn nodes(&self) -> kube::Api<Node> {
        kube::Api::all(self.kube.clone())
    }

    fn config_maps(&self, namespace: &str) -> kube::Api<ConfigMap> {
        kube::Api::namespaced(self.kube.clone(), namespace)
    }
}

#[async_trait]
impl Api for Client {
    /// A watch on a server that hangs is silent, as on one with no news. So this reads from etcd.
    async fn is_in_sync(&self) -> bool {
        self.node(NAME).await.is_ok()
            && !self.watch_failed.swap(false, Ordering::Relaxed)
            && self.lists.is_empty()
    }

    fn watch_nodes(&self) -> Watch<Node> {
        self.watch(self.nodes(), watcher::Config::default())
    }

    fn watch_pods(&self) -> Watch<Pod> {
        let config = watcher::Config::default().fields("status.phase!=Succeeded");
        self.watch(kube::Api::all(self.kube.clone()), config)
    }

    fn watch_config_maps(&self, namespace: &str) -> Watch<ConfigMap> {
        self.watch(self.config_maps(namespace), watcher::Config::default())
    }

    fn watch_optional(&self, kind: &'static str) -> Watch<DynamicObject> {
        watch_optional(self.kube.clone(), kind)
    }

    async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        call(self.nodes().get_opt(name)).await
    }

    async fn pod(&self, namespace: &str, name: &str) -> Result<Option<Pod>, ApiError> {
        call(self.pods(namespace).get_opt(name)).await
    }

    /// Tests the annotation itself, not the node's version, which every plugin's heartbeat changes.
    async fn swap_annotation(
        &self,
        node: &str,
        key: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<(), ApiError> {
        let path = |tokens: &[&str]| PointerBuf::from_tokens(tokens.iter().copied());
        let own = path(&["metadata", "annotations", key]);
        match self.change_node_if(node, own, json!(from), json!(to)).await {
            // The node may have no annotations at all, and so no map to add to.
            Err(ApiError::Conflict(_)) if from.is_none() => {
                self.change_node_if(
                    node,
                    path(&["metadata", "annotations"]),
                    Value::Null,
                    json!({key: to}),
                )
                .await
            }
            swapped => swapped,
        }
    }

    async fn annotate_node(&self, node: &str, changes: AnnotationChanges) -> Result<(), ApiError> {
        let body = json!({"metadata": {"annotations": changes}});
        call(self.nodes().patch(node, &patch_params(), &Patch::Merge(body))).await.map(drop)
    }

    async fn patch_node_status(&self, node: &str, patch: &StatusPatch) -> Result<(), ApiError> {
        let status = json!({"capacity": patch.resources, "allocatable": patch.resources});
        let body = json!({"metadata": {"annotations": patch.annotations}, "status": status});
        call(self.nodes().patch_status(node, &patch_params(), &Patch::Merge(body))).await.map(drop)
    }

    async fn bind(
        &self,
        Binding { pod, resource_version, node, annotations }: Binding,
    ) -> Result<(), ApiError> {
        let body = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "resourceVersion": resource_version, "annotations": annotations},
            "target": {"kind": "Node", "name": node},
        });
        let params = PostParams { field_manager: Some(NAME.into()), dry_run: false };
        let pods = self.pods(&pod.namespace);
        call(pods.create_subresource::<_, IgnoredAny>("binding", &pod.name, &params, &body))
            .await
            .map(drop)
    }

    async fn patch_pod(&self, pod: &PodRef, patch: PodPatch) -> Result<Option<Pod>, ApiError> {
        let mut body = json!({"metadata": {"uid": pod.uid, "labels": patch.labels, "annotations": patch.annotations}});
        if let Some(resource_version) = patch.resource_version {
            body["metadata"]["resourceVersion"] = resource_version.into();
        }
        match call(self.pods(&pod.namespace).patch(&pod.name, &patch_params(), &Patch::Merge(body)))
            .await
        {
            Ok(patched) => Ok(Some(patched)),
            Err(error @ ApiError::Unknown(_)) => Err(error),
            // A namesake with another UID fails in several ways, so look.
            Err(error) => match self.pod(&pod.namespace, &pod.name).await? {
                Some(found) if found.reference() == *pod => Err(error),
                _ => Ok(None),
            },
        }
    }

    async fn evict(&self, pod: &PodRef, how: Eviction) -> Result<(), ApiError> {
        let options = DeleteParams {
            preconditions: Some(Preconditions {
                uid: Some(pod.uid.to_string()),
                resource_version: None,
            }),
            grace_period_seconds: (how == Eviction::AtOnce).then_some(0),
            ..DeleteParams::default()
        };
        let post_options = PostParams { dry_run: how == Eviction::DryRun, ..PostParams::default() };
        let params = EvictParams { delete_options: Some(options), post_options };
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            self.kube.clone(),
            &pod.namespace,
        );
        call(unless_missing(pods.evict(&pod.name, &params))).await.map(drop)
    }

    async fn pods_labelled(&self, namespace: &str, label: &str) -> Result<Vec<Pod>, ApiError> {
        Ok(call(self.pods(namespace).list(&ListParams::default().labels(label))).await?.items)
    }

    async fn create_unschedulable_pod(&self, namespace: &str, pod: Value) -> Result<(), ApiError> {
        let (pods, params) = (self.pods(namespace), patch_params());
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        call(pods.patch(name, &params, &Patch::Apply(&pod))).await?;
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let status = Patch::Merge(json!({"status": {"conditions": [condition]}}));
        call(pods.patch_status(name, &params, &status)).await.map(drop)
    }

    async fn delete_own_pod(&self, pod: &PodRef) -> Result<(), ApiError> {
        let pods = self.pods(&pod.namespace);
        call(unless_missing(pods.delete(&pod.name, &DeleteParams::default()))).await.map(drop)
    }

    async fn budgets(&self, namespace: &str) -> Result<Vec<Budget>, ApiError> {
        let budgets: Vec<PodDisruptionBudget> = self
            .list(&format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"))
            .await?;
        if budgets.is_empty() {
            return Ok(Vec::new());
        }
        let pods: Vec<Pod> = self.list(&format!("/api/v1/namespaces/{namespace}/pods")).await?;
        let read = |budget: PodDisruptionBudget| {
            let selector = Selector::try_from(budget.spec?.selector?).ok()?;
            let covered = pods.iter().filter(|pod| selector.matches(pod.labels()));
            let allowed = budget.status.map_or(0, |status| status.disruptions_allowed);
            Some(Budget {
                allowed: allowed.try_into().unwrap_or(0),
                pods: covered.map(|pod| pod.reference().uid).collect(),
            })
        };
        Ok(budgets.into_iter().filter_map(read).collect())
    }

    async fn fence_claim(&self, claim: &ClaimRef) -> Result<Option<DynamicObject>, ApiError> {
        let claims = kube::Api::<DynamicObject>::namespaced_with(
            self.kube.clone(),
            &claim.namespace,
            &resource(dra::CLAIMS),
        );
        // A namesake may be patched by mistake, which does it no harm.
        let patch = Patch::Merge(json!({"metadata": {"annotations": touch(self.now())}}));
        let patched =
            call(unless_missing(claims.patch(&claim.name, &patch_params(), &patch))).await?;
        Ok(patched.filter(|it| it.metadata.uid.as_deref() == Some(&claim.uid)))
    }

    async fn touch_device_class(&self) -> Result<(), ApiError> {
        let body = json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "DeviceClass",
            "metadata": {"name": OWN_DEVICE_CLASS, "annotations": touch(self.now())},
            "spec": {"selectors": [{"cel": {"expression": "false"}}]},
        });
        let (classes, params) = (dynamic(&self.kube, dra::CLASSES), patch_params().force());
        call(classes.patch(OWN_DEVICE_CLASS, &params, &Patch::Apply(body))).await.map(drop)
    }

    async fn still_leads(&self) -> Result<bool, ApiError> {
        match &self.tenure {
            Some((namespace, holder)) => {
                Ok(Election::new(self, namespace).holder().await?.as_ref() == Some(holder))
            }
            None => Ok(true),
        }
    }

    async fn store(
        &self,
        namespace: &str,
        name: &str,
        data: Option<Strings>,
    ) -> Result<(), ApiError> {
        let maps = self.config_maps(namespace);
        let Some(data) = data else {
            return call(maps.delete(name, &DeleteParams::default())).await.map(drop);
        };
        let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
        call(maps.patch(name, &patch_params().force(), &Patch::Apply(body))).await.map(drop)
    }

    async fn config_map(&self, namespace: &str, name: &str) -> Result<Option<ConfigMap>, ApiError> {
        call(self.config_maps(namespace).get_opt(name)).await
    }

    async fn write_config_map(&self, map: ConfigMap) -> Result<(), ApiError> {
        let maps = self.config_maps(map.namespace_name());
        let body =
            json!({"metadata": {"resourceVersion": map.resource_version()}, "data": map.data});
        match map.resource_version() {
            "" => call(maps.create(&PostParams::default(), &map)).await,
            _ => call(maps.patch(map.name(), &patch_params(), &Patch::Merge(body))).await,
        }
        .map(drop)
    }

    async fn create_event(
        &self,
        NewEvent { name, count, is_warning, about, reason, message }: NewEvent,
    ) -> Result<(), ApiError> {
        let events = kube::Api::<Event>::namespaced(
            self.kube.clone(),
            about.namespace.as_deref().unwrap_or("default"),
        );
        let now = Some(Time(Timestamp::now()));
        let (params, again) =
            (patch_params(), Patch::Merge(json!({"count": count, "lastTimestamp": now})));
        if count > 1 && call(unless_missing(events.patch(&name, &params, &again))).await?.is_some()
        {
            return Ok(());
        }
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: about,
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource { component: Some(NAME.into()), host: None }),
            count: Some(count),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        match call(events.create(&PostParams::default(), &event)).await {
            // An earlier attempt has landed after all.
            Err(ApiError::Conflict(_)) if count == 1 => Ok(()),
            created => created.map(drop),
        }
    }
}

fn patch_params() -> PatchParams {
    PatchParams::apply(NAME)
}

async fn unless_missing<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> kube::Result<Option<T>> {
    match request.await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            409 => ApiError::Conflict(status.message),
            408 | 429 | 500.. => ApiError::Unknown(status.message),
            _ => ApiError::Rejected(status.message),
        }),
        Ok(Err(error)) => Err(ApiError::Unknown(error.to_string())),
        Err(_) => Err(ApiError::Unknown(format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()))),
    }
}
