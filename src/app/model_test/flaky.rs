//! An API server behind a bad network: requests are slow, lost, unanswered or very late, and
//! watches lag and break.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::device::hami::NodeLock;
use crate::k8s::MemoryApi;
use crate::k8s::api::{
    AnnotationChanges, Api, ApiError, Binding, Eviction, NewEvent, PodPatch, StatusPatch, Watch,
};
use crate::k8s::objects::{ConfigMap, Node, Pod, Strings};
use crate::model::PodRef;

/// What outlives a crash of the extender.
pub struct World {
    pub truth: Arc<MemoryApi>,
    pub stormy: AtomicBool,
    pub late_requests: AtomicUsize,
    /// The reason and the message of each Event.
    pub events: Mutex<Vec<(&'static str, String)>>,
    /// In MiB.
    pub quota: AtomicUsize,
    dice: Mutex<fastrand::Rng>,
    start: Instant,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self {
            truth: Arc::default(),
            stormy: true.into(),
            late_requests: 0.into(),
            events: Mutex::default(),
            quota: 0.into(),
            dice: fastrand::Rng::with_seed(seed).into(),
            start: Instant::now(),
        })
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.start.elapsed()
    }

    pub fn lock(&self, node: &str) -> Option<NodeLock> {
        NodeLock::of(&self.truth.node_now(node)?)
    }

    pub fn roll(&self, sides: usize) -> usize {
        self.dice.lock().usize(..sides)
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> Option<T> {
        items.get(self.roll(items.len().max(1))).cloned()
    }

    pub async fn pause(&self, up_to_ms: usize) {
        sleep(Duration::from_millis(self.roll(up_to_ms) as u64)).await;
    }

    fn mishap(&self, one_in: usize) -> bool {
        self.stormy.load(Relaxed) && self.roll(one_in) == 0
    }
}

/// One process's connection.
pub struct Flaky {
    pub world: Arc<World>,
    /// The process has been killed: it sends and hears nothing more.
    pub dead: AtomicBool,
}

impl Flaky {
    async fn call<T, F>(&self, request: impl FnOnce(Arc<MemoryApi>) -> F) -> Result<T, ApiError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, ApiError>> + Send + 'static,
    {
        self.unless_dead().await;
        let lost = || Err(ApiError::Unknown("connection reset".into()));
        let world = self.world.clone();
        if world.mishap(25) {
            return lost();
        }
        let late = world.mishap(12);
        let request = request(world.truth.clone());
        // On its own task, so that it lands even if the sender dies or gives up.
        let landing = tokio::spawn(async move {
            world.late_requests.fetch_add(late.into(), Relaxed);
            world.pause(if late { 8000 } else { 60 }).await;
            request.await
        });
        if late {
            return lost();
        }
        let answer = landing.await.unwrap();
        self.world.pause(60).await;
        self.unless_dead().await;
        if self.world.mishap(25) { lost() } else { answer }
    }

    async fn unless_dead(&self) {
        if self.dead.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    }

    fn watch<K: Send + 'static>(
        &self,
        open: impl Fn(&MemoryApi) -> Watch<K> + Send + 'static,
    ) -> Watch<K> {
        let start = (self.world.clone(), open(&self.world.truth), open);
        let events = futures::stream::unfold(start, |(world, mut events, open)| async move {
            if world.mishap(80) {
                world.pause(3000).await;
                events = open(&world.truth);
            }
            let event = events.next().await?;
            world.pause(if world.mishap(30) { 2000 } else { 5 }).await;
            Some((event, (world, events, open)))
        });
        events.boxed()
    }
}

#[async_trait]
impl Api for Flaky {
    fn now(&self) -> Timestamp {
        self.world.now()
    }

    fn watch_nodes(&self) -> Watch<Node> {
        self.watch(MemoryApi::watch_nodes)
    }

    fn watch_pods(&self) -> Watch<Pod> {
        self.watch(MemoryApi::watch_pods)
    }

    fn watch_config_maps(&self, namespace: &str) -> Watch<ConfigMap> {
        let namespace = namespace.to_owned();
        self.watch(move |truth| truth.watch_config_maps(&namespace))
    }

    fn watch_optional(&self, kind: &'static str) -> Watch<DynamicObject> {
        self.world.truth.watch_optional(kind)
    }

    async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        let name = name.to_owned();
        self.call(|api| async move { api.node(&name).await }).await
    }

    async fn pod(&self, namespace: &str, name: &str) -> Result<Option<Pod>, ApiError> {
        let (namespace, name) = (namespace.to_owned(), name.to_owned());
        self.call(|api| async move { api.pod(&namespace, &name).await }).await
    }

    async fn swap_annotation(
        &self,
        node: &str,
        key: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<(), ApiError> {
        let (node, key, from, to) =
            (node.to_owned(), key.to_owned(), from.map(String::from), to.map(String::from));
        self.call(|api| async move {
            api.swap_annotation(&node, &key, from.as_deref(), to.as_deref()).await
        })
        .await
    }

    async fn evict(&self, pod: &PodRef, how: Eviction) -> Result<(), ApiError> {
        let (pod, world) = (pod.clone(), self.world.clone());
        self.call(|api| async move {
            let found = api.pod(&pod.namespace, &pod.name).await?;
            if let Some(victim) =
                found.filter(|it| it.reference() == pod && how != Eviction::DryRun)
            {
                let is_movable = victim.controller().is_some();
                assert!(
                    victim.spec.priority == 0 || is_movable,
                    "a pod of the highest priority was preempted"
                );
                api.delete_pod(&pod);
                if is_movable {
                    super::users::replace(&world, victim);
                }
            }
            Ok(())
        })
        .await
    }

    async fn annotate_node(&self, node: &str, changes: AnnotationChanges) -> Result<(), ApiError> {
        let node = node.to_owned();
        self.call(|api| async move { api.annotate_node(&node, changes).await }).await
    }

    async fn patch_node_status(&self, node: &str, patch: &StatusPatch) -> Result<(), ApiError> {
        self.world.truth.patch_node_status(node, patch).await
    }

    async fn bind(&self, binding: Binding) -> Result<(), ApiError> {
        self.call(|api| async move { api.bind(binding).await }).await
    }

    async fn patch_pod(&self, pod: &PodRef, patch: PodPatch) -> Result<Option<Pod>, ApiError> {
        let pod = pod.clone();
        self.call(|api| async move { api.patch_pod(&pod, patch).await }).await
    }

    async fn store(
        &self,
        namespace: &str,
        name: &str,
        data: Option<Strings>,
    ) -> Result<(), ApiError> {
        self.world.truth.store(namespace, name, data).await
    }

    async fn create_event(&self, event: NewEvent) -> Result<(), ApiError> {
        self.world.events.lock().push((event.reason, event.message));
        Ok(())
    }
}
