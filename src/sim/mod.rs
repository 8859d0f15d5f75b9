//! The real server and engine on clusters that exist only in memory.

mod machine;
pub mod replay;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::StreamExt;
use kube::runtime::watcher::Event;
use serde_json::Value;

pub use machine::{Machine, ascend_node, metax_node, pod};

use crate::app::App;
use crate::device::hami::NodeLock;
use crate::engine::{Action, Limits, RoomOutcome, Statement};
use crate::k8s::MemoryApi;
use crate::k8s::api::{Api, Watch};
use crate::k8s::objects::Pod;
use crate::options::Options;
use crate::server::Replica;
use crate::snapshot::Snapshot;
use crate::tasks::Tasks;

pub struct Sandbox {
    pub(crate) api: Arc<MemoryApi>,
    pub(crate) app: Arc<App>,
    pub(crate) tasks: Tasks,
}

impl Sandbox {
    /// Returns once the engine has read these Node, Pod and ConfigMap manifests.
    pub async fn start(manifests: impl IntoIterator<Item = Value>) -> anyhow::Result<Self> {
        let api = Arc::new(MemoryApi::default());
        for manifest in manifests {
            api.apply(manifest)?;
        }
        Ok(Self::over(api, Options::default()).await?.with_kubelets())
    }

    /// Runs the engine on the copy. Whatever it writes stays in memory.
    pub(crate) async fn open(snapshot: Snapshot) -> anyhow::Result<Self> {
        let options = snapshot.options()?;
        Ok(Self::over(Arc::new(snapshot.into()), options).await?.with_kubelets())
    }

    /// The ledger that the snapshot comes to, with nothing at work that could change it.
    pub(crate) async fn still(snapshot: Snapshot) -> anyhow::Result<Arc<App>> {
        let (options, mut api) = (snapshot.options()?, MemoryApi::from(snapshot));
        api.is_read_once = true;
        let Self { app, tasks, .. } = Self::over(Arc::new(api), options).await?;
        tasks.stop().await;
        Ok(app)
    }

    fn with_kubelets(mut self) -> Self {
        self.tasks.spawn("kubelets", start_bound_pods(self.api.clone(), self.api.watch_pods()));
        self
    }

    pub(crate) async fn over(api: Arc<MemoryApi>, options: Options) -> anyhow::Result<Self> {
        let app = App::new(api.clone(), options);
        let mut tasks = app.start();
        while !app.is_ready() {
            tasks.supervise(tokio::time::sleep(Duration::from_millis(1))).await?;
        }
        Ok(Self { api, app, tasks })
    }

    /// Creates or replaces an object.
    pub fn apply(&self, manifest: Value) -> anyhow::Result<()> {
        Ok(self.api.apply(manifest)?)
    }

    pub fn extender(&self) -> Router {
        Replica::new(self.app.clone(), true).extender_routes()
    }

    pub fn volcano(&self) -> Router {
        Replica::new(self.app.clone(), true).volcano_routes(None)
    }

    /// A function that plans this pending pod's gang, and counts its victims if it has a priority.
    pub fn planner(&self, uid: &str) -> impl Fn() -> Option<usize> {
        let view = self.app.engine.view();
        move || {
            let job = view.job_of(view.pods.get(uid)?, self.api.now())?;
            if job.request().priority == 0 {
                let nodes: Vec<&str> = view.ledger.nodes().map(|info| info.name.as_str()).collect();
                let cycle = view.cycle(&job.pod, job.request()).ok()?;
                return Statement::from(view.clone())
                    .pre_filter(&job.pod.uid, &cycle, &nodes)
                    .planned
                    .map(|_| 0);
            }
            match view.plan_room(&job, Action::Preempt, Limits::NONE)? {
                RoomOutcome::Planned(plan) => Some(plan.victims.len()),
                _ => None,
            }
        }
    }

    /// A function that chooses this pod's cards on this node, and tells whether it fits.
    pub fn chooser(&self, pod: Value, node: &str) -> anyhow::Result<impl Fn() -> bool> {
        let request = self.app.store.request(&serde_json::from_value(pod)?)?;
        Ok(move || self.app.engine.preview(&request, node).is_ok())
    }
}

/// In place of every kubelet and device plugin: a pod that is bound from now on runs at once, and
/// its node is unlocked.
async fn start_bound_pods(api: Arc<MemoryApi>, mut events: Watch<Pod>) {
    let mut stuck = HashSet::new();
    while let Some(Ok(event)) = events.next().await {
        let (Event::InitApply(pod) | Event::Apply(pod)) = &event else { continue };
        let Some(node) = pod.node().filter(|_| pod.status.phase != "Running") else { continue };
        if matches!(event, Event::InitApply(_)) {
            stuck.insert(pod.reference().uid);
        } else if !stuck.contains(&pod.reference().uid) {
            api.edit_pod(&pod.reference(), |pod| pod.status.phase = "Running".into());
            let lock = api.node_now(node).as_ref().and_then(NodeLock::of);
            if let Some(lock) = lock.filter(|lock| lock.names(&pod.reference())) {
                let _ = api.swap_annotation(node, NodeLock::KEY, Some(lock.text()), None).await;
            }
        }
    }
}
