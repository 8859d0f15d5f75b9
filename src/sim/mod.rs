//! The real server and engine on clusters that exist only in memory.

mod machine;
mod memory;
pub mod replay;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::StreamExt;
use kube::runtime::watcher::Event;
use serde_json::Value;

pub use machine::{Machine, ascend_node, metax_node, pod};
pub use memory::MemoryApi;

use crate::cluster::api::{Api, Watch};
use crate::cluster::{Cluster, Options};
use crate::objects::{Object, Pod};
use crate::server::Replica;
use crate::snapshot::Snapshot;

pub struct Sandbox {
    pub(crate) api: Arc<MemoryApi>,
    pub(crate) cluster: Arc<Cluster>,
}

impl Sandbox {
    /// Returns once the engine has read these Node, Pod and ConfigMap manifests.
    pub async fn start(manifests: impl IntoIterator<Item = Value>) -> anyhow::Result<Self> {
        let api = Arc::new(MemoryApi::default());
        for manifest in manifests {
            api.apply(manifest)?;
        }
        Ok(Self::over(api, Options::default()).await.with_kubelets())
    }

    /// Runs the engine on the copy. Whatever it writes stays in memory.
    pub(crate) async fn open(snapshot: Snapshot) -> anyhow::Result<Self> {
        Ok(Self::load(snapshot).await?.with_kubelets())
    }

    /// The ledger that the snapshot comes to, with nothing at work that could change it.
    pub(crate) async fn still(snapshot: Snapshot) -> anyhow::Result<Arc<Cluster>> {
        let Self { cluster, .. } = Self::load(snapshot).await?;
        cluster.stop().await;
        Ok(cluster)
    }

    async fn load(snapshot: Snapshot) -> anyhow::Result<Self> {
        let options = snapshot.options()?;
        Ok(Self::over(Arc::new(snapshot.into()), options).await)
    }

    fn with_kubelets(self) -> Self {
        tokio::spawn(start_bound_pods(self.api.clone(), self.api.watch_pods()));
        self
    }

    async fn over(api: Arc<MemoryApi>, options: Options) -> Self {
        let cluster = Cluster::new(api.clone(), options);
        cluster.start();
        while !cluster.is_ready() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Self { api, cluster }
    }

    pub fn extender(&self) -> Router {
        Replica::new(self.cluster.clone(), true).extender_routes()
    }

    pub fn volcano(&self) -> Router {
        Replica::new(self.cluster.clone(), true).volcano_routes(None)
    }

    /// A function that chooses this pod's cards on this node, and tells whether it fits.
    pub fn chooser(&self, pod: Value, node: &str) -> anyhow::Result<impl Fn() -> bool> {
        let request = self.cluster.request(&serde_json::from_value(pod)?)?;
        Ok(move || self.cluster.engine.preview(&request, node).is_ok())
    }
}

/// In place of every kubelet and device plugin: a pod that is bound from now on runs at once, and
/// its node is unlocked.
async fn start_bound_pods(api: Arc<MemoryApi>, mut events: Watch<Pod>) {
    let mut stuck = HashSet::new();
    while let Some(event) = events.next().await {
        let (Event::InitApply(pod) | Event::Apply(pod)) = &event else { continue };
        let Some(node) = pod.node().filter(|_| pod.status.phase != "Running") else { continue };
        if matches!(event, Event::InitApply(_)) {
            stuck.insert(pod.reference().uid);
        } else if !stuck.contains(&pod.reference().uid) {
            api.edit_pod(&pod.reference(), |pod| pod.status.phase = "Running".into());
            let holder = (pod.namespace_name(), pod.name());
            if let Some(lock) = api.lock(node).filter(|lock| lock.holder() == Some(holder)) {
                let _ = api.swap_lock(node, Some(&lock), None).await;
            }
        }
    }
}
