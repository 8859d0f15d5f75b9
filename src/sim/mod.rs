//! The real server and engine on clusters that exist only in memory.

mod machine;
mod memory;
pub mod replay;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::StreamExt;
use kube::runtime::watcher::Event;
use serde_json::Value;

pub use machine::{Machine, pod};
pub use memory::MemoryApi;
pub use snapshot::Snapshot;

use crate::cluster::api::Api;
use crate::cluster::{Cluster, Options};
use crate::objects::Object;
use crate::server::Replica;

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
        tokio::spawn(start_bound_pods(api.clone()));
        Ok(Self::over(api, Options::default()).await)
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

/// In place of every kubelet and device plugin: a bound pod runs at once, and its node is unlocked.
async fn start_bound_pods(api: Arc<MemoryApi>) {
    let mut events = api.watch_pods();
    while let Some(event) = events.next().await {
        if let Event::Apply(pod) = event
            && let Some(node) = pod.node().filter(|_| pod.status.phase != "Running")
        {
            api.edit_pod(&pod.reference(), |pod| pod.status.phase = "Running".into());
            let holder = (pod.namespace_name(), pod.name());
            if let Some(lock) = api.lock(node).filter(|lock| lock.holder() == Some(holder)) {
                let _ = api.swap_lock(node, Some(&lock), None).await;
            }
        }
    }
}
