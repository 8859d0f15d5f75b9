//! A stand-in for every node's kubelet. It admits a node's pods one at a time, and tells the
//! device plugin only how many cards a container wants, as the real one does.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::plugins::Plugin;
use super::{Api, NODES, PODS, name};

#[derive(Clone, Default)]
pub struct Behaviour {
    /// How long a pod waits before it is admitted.
    pub delay: Duration,
    /// Of the pods that are waiting on a node, the newest goes first.
    pub newest_first: bool,
    /// These nodes admit nothing for now.
    pub stalled: Vec<&'static str>,
}

/// By pod UID and container name: what the container really got, in its plugin's words.
pub type Mounts = HashMap<(String, String), String>;

pub struct Kubelet {
    pub behaviour: watch::Sender<Behaviour>,
    mounts: Arc<Mutex<Mounts>>,
    _tasks: JoinSet<()>,
}

impl Kubelet {
    pub fn start(api: Api) -> Self {
        let (behaviour, mounts) = (watch::Sender::default(), Arc::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(dispatch(Admitter {
            api,
            behaviour: behaviour.subscribe(),
            mounts: Arc::clone(&mounts),
        }));
        Self { behaviour, mounts, _tasks: tasks }
    }

    pub fn mounts(&self) -> Mounts {
        self.mounts.lock().unwrap().clone()
    }
}

async fn dispatch(admitter: Admitter) {
    let bound = watcher::Config::default().fields("spec.nodeName!=,status.phase=Pending");
    let mut pods =
        watcher(kube::Api::<Pod>::all(admitter.api.0.clone()), bound).applied_objects().boxed();
    let (mut seen, mut queues, mut nodes) = (HashSet::new(), HashMap::new(), JoinSet::new());
    while let Some(event) = pods.next().await {
        let Ok(pod) = event else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        if seen.insert(pod.metadata.uid.clone()) {
            let node = pod.spec.as_ref().unwrap().node_name.clone().unwrap();
            let queue = queues.entry(node.clone()).or_insert_with(|| {
                let (queue, arrivals) = mpsc::unbounded_channel();
                nodes.spawn(admitter.clone().run(node, arrivals));
                queue
            });
            queue.send(json!(pod)).unwrap();
        }
    }
}

#[derive(Clone)]
struct Admitter {
    api: Api,
    behaviour: watch::Receiver<Behaviour>,
    mounts: Arc<Mutex<Mounts>>,
}

impl Admitter {
    async fn run(mut self, node: String, mut arrivals: mpsc::UnboundedReceiver<Value>) {
        let mut waiting = Vec::new();
        loop {
            if waiting.is_empty() {
                waiting.extend(arrivals.recv().await);
            }
            let behaviour = self
                .behaviour
                .wait_for(|now| !now.stalled.contains(&&*node))
                .await
                .unwrap()
                .clone();
            tokio::time::sleep(behaviour.delay).await;
            waiting.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            let pod = waiting.remove(if behaviour.newest_first { waiting.len() - 1 } else { 0 });
            let path = format!("{PODS}/{}", name(&pod));
            if self
                .api
                .send("GET", &path, None)
                .await
                .is_ok_and(|now| now["status"]["phase"] == "Pending")
            {
                let status = match self.admit(&node, &pod).await {
                    Ok(()) => json!({"phase": "Running"}),
                    Err(why) => {
                        json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": why})
                    }
                };
                let _ = self
                    .api
                    .send("PATCH", &format!("{path}/status"), Some(&json!({"status": status})))
                    .await;
            }
        }
    }

    async fn admit(&self, node: &str, pod: &Value) -> Result<(), String> {
        let node = self
            .api
            .send("GET", &format!("{NODES}/{node}"), None)
            .await
            .map_err(|error| error.to_string())?;
        for container in containers(pod) {
            if let Some((resource, count)) = device_request(container) {
                let cards =
                    Plugin::of(&node, resource).allocate(&self.api, &node, resource, count).await?;
                self.mounts.lock().unwrap().insert(mount_key(pod, container), cards);
            }
        }
        Ok(())
    }
}

/// Init containers first.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers"]
        .into_iter()
        .filter_map(|list| pod["spec"][list].as_array())
        .flatten()
}

/// The resource that a device plugin advertises, and how much of it the container wants.
pub fn device_request(container: &Value) -> Option<(&str, usize)> {
    const SCHEDULER_ONLY: [&str; 7] =
        ["gpumem", "percentage", "gpucores", "memory", "vcore", "B3-core", "ub_rdma"];
    let is_device =
        |name: &str| name.contains('/') && !SCHEDULER_ONLY.iter().any(|end| name.ends_with(end));
    let (resource, count) =
        container["resources"]["limits"].as_object()?.iter().find(|(name, _)| is_device(name))?;
    Some((resource.as_str(), count.as_str()?.parse().ok().filter(|&count| count > 0)?))
}

pub fn mount_key(pod: &Value, container: &Value) -> (String, String) {
    (pod["metadata"]["uid"].as_str().unwrap().into(), container["name"].as_str().unwrap().into())
}
