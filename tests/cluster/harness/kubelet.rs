//! A stand-in for every node's kubelet. Like the real one, it admits a node's pods one at a time
//! as its watch showed them, counts their devices, and tells the plugin only how many it wants.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::device_manager::DeviceManager;
use super::plugins::{self, Plugin};
use super::{Api, NODES, name, text};

/// The time between two of a kubelet's reports on its node.
pub const STATUS_PERIOD: Duration = Duration::from_secs(10);
/// An admitted pod stays Pending this long, while its containers start.
const START_UP: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub struct Behaviour {
    /// How long a pod waits before it is admitted.
    pub delay: Duration,
    /// Of the pods that are waiting on a node, the newest goes first.
    pub newest_first: bool,
    /// These nodes admit nothing for now.
    pub stalled: Vec<&'static str>,
    /// On these nodes the stand-in plugin is down, so pods with cards are rejected.
    pub plugin_down: Vec<&'static str>,
    /// These pods stay Pending once they are admitted, as if their images were being pulled.
    pub pulling: Vec<&'static str>,
    /// Lifts the limit of five requests a second from the stand-ins for HAMi's plugins.
    pub fast_plugin: bool,
}

/// By pod UID and container name: what the container really got, in its plugin's words.
pub type Mounts = HashMap<(String, String), String>;

pub struct Kubelet {
    pub behaviour: watch::Sender<Behaviour>,
    shared: Arc<Mutex<Shared>>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    mounts: Mounts,
    /// How many pods are being admitted.
    admitting: usize,
    /// The names of the pods that were admitted before the test began.
    residents: HashSet<String>,
    /// The names of the pods that the watch has shown.
    seen: HashSet<String>,
    /// The nodes that run a real plugin.
    managers: HashMap<String, DeviceManager>,
}

impl Kubelet {
    pub fn start(api: Api) -> Self {
        let (behaviour, shared) = (watch::Sender::default(), Arc::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(dispatch(api, behaviour.subscribe(), Arc::clone(&shared)));
        Self { behaviour, shared, _tasks: tasks }
    }

    pub fn mounts(&self) -> Mounts {
        self.shared.lock().unwrap().mounts.clone()
    }

    /// Whether no plugin is being called.
    pub fn is_idle(&self) -> bool {
        self.shared.lock().unwrap().admitting == 0
    }

    pub fn has_seen(&self, pod: &str) -> bool {
        self.shared.lock().unwrap().seen.contains(pod)
    }

    /// The next pod of this name has its devices already, so no plugin is called for it.
    pub fn expect_resident(&self, pod: &str) {
        self.shared.lock().unwrap().residents.insert(pod.into());
    }

    /// From now on the node's pods are served by the plugin that registers with `manager`.
    pub fn attach(&self, node: &str, manager: DeviceManager) {
        self.shared.lock().unwrap().managers.insert(node.into(), manager);
    }
}

enum Change {
    Added(Value),
    /// The UID of a pod that has finished or is gone.
    Removed(String),
}

/// Sends each node's changes to a task of its own.
async fn dispatch(api: Api, behaviour: watch::Receiver<Behaviour>, shared: Arc<Mutex<Shared>>) {
    let active = watcher::Config::default()
        .fields("spec.nodeName!=,status.phase!=Failed,status.phase!=Succeeded");
    let mut events = watcher(kube::Api::<Pod>::all(api.0.clone()), active).boxed();
    let (mut queues, mut nodes) = (HashMap::new(), JoinSet::new());
    let mut send = |node: &String, change| {
        let queue = queues.entry(node.clone()).or_insert_with(|| {
            let (queue, changes) = mpsc::unbounded_channel();
            let admitter = Admitter {
                node: node.clone(),
                client: plugins::Client::new(api.clone(), behaviour.clone()),
                api: api.clone(),
                behaviour: behaviour.clone(),
                shared: shared.clone(),
                admitted: HashMap::new(),
            };
            nodes.spawn(admitter.run(changes));
            queue
        });
        queue.send(change).unwrap();
    };
    let (mut node_of, mut listed) = (HashMap::<String, String>::new(), HashSet::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                let uid = pod.metadata.uid.clone().unwrap();
                let node = pod.spec.as_ref().unwrap().node_name.clone().unwrap();
                listed.insert(uid.clone());
                if node_of.insert(uid, node.clone()).is_none() {
                    send(&node, Change::Added(json!(pod)));
                    shared.lock().unwrap().seen.extend(pod.metadata.name);
                }
            }
            Ok(Event::Delete(pod)) => {
                if let Some((uid, node)) = node_of.remove_entry(&pod.metadata.uid.unwrap()) {
                    send(&node, Change::Removed(uid));
                }
            }
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitDone) => {
                for (uid, node) in node_of.extract_if(|uid, _| !listed.contains(uid)) {
                    send(&node, Change::Removed(uid));
                }
            }
            Err(_) => sleep(Duration::from_millis(200)).await,
        }
    }
}

/// One node's kubelet.
struct Admitter {
    node: String,
    api: Api,
    client: plugins::Client,
    behaviour: watch::Receiver<Behaviour>,
    shared: Arc<Mutex<Shared>>,
    /// By UID.
    admitted: HashMap<String, Value>,
}

impl Admitter {
    async fn run(mut self, mut changes: mpsc::UnboundedReceiver<Change>) {
        let (mut waiting, mut starting) = (Vec::new(), JoinSet::new());
        loop {
            if waiting.is_empty() {
                waiting.extend(changes.recv().await);
            }
            if matches!(waiting.first(), Some(Change::Added(_))) {
                let is_at_work = |now: &Behaviour| !now.stalled.contains(&&*self.node);
                let behaviour = self.behaviour.wait_for(is_at_work).await.unwrap().clone();
                if !behaviour.delay.is_zero() {
                    sleep(behaviour.delay).await;
                }
                waiting.extend(std::iter::from_fn(|| changes.try_recv().ok()));
                // Only pods that arrive together are sorted, so none overtakes a removal.
                let batch = waiting.iter().take_while(|next| matches!(next, Change::Added(_)));
                let batch = if behaviour.newest_first { batch.count() } else { 1 };
                waiting[..batch].rotate_right(1);
            }
            match waiting.remove(0) {
                Change::Added(pod) => self.add(pod, &mut starting).await,
                Change::Removed(uid) => {
                    self.manager().inspect(|manager| manager.free(&uid));
                    self.admitted.remove(&uid);
                }
            }
        }
    }

    /// The pod may have been deleted by now: the kubelet does not read it again.
    async fn add(&mut self, pod: Value, starting: &mut JoinSet<()>) {
        let uid = text(&pod["metadata"]["uid"]).to_owned();
        let is_resident = self.shared.lock().unwrap().residents.remove(name(&pod));
        if is_resident || pod["status"]["phase"] != "Pending" {
            self.admitted.insert(uid, pod);
            return;
        }
        self.shared.lock().unwrap().admitting += 1;
        let (outcome, now) = (self.admit(&pod).await, format!("{:.0}", Timestamp::now()));
        self.shared.lock().unwrap().admitting -= 1;
        let (api, mut behaviour) = (self.api.clone(), self.behaviour.clone());
        match outcome {
            Ok(()) => {
                self.admitted.insert(uid, pod.clone());
                starting.spawn(async move {
                    report(&api, &pod, json!({"startTime": now})).await;
                    sleep(START_UP).await;
                    let _ = behaviour.wait_for(|now| !now.pulling.contains(&name(&pod))).await;
                    report(&api, &pod, json!({"phase": "Running"})).await;
                });
            }
            Err(why) => {
                self.manager().inspect(|manager| manager.free(&uid));
                let status = json!({"phase": "Failed", "startTime": now, "reason": REJECTED, "message": format!("Pod was rejected: {why}")});
                starting.spawn(async move { report(&api, &pod, status).await });
            }
        }
    }

    async fn admit(&self, pod: &Value) -> Result<(), String> {
        let node = self.api.send("GET", &format!("{NODES}/{}", self.node), None).await;
        let node = node.map_err(|error| error.to_string())?;
        super::dra::prepare(&self.api, pod).await?;
        for container in containers(pod) {
            let Some((resource, count)) = device_request(container) else { continue };
            if self.behaviour.borrow().plugin_down.contains(&&*self.node) {
                return Err("no healthy devices present".into());
            }
            let offered = node["status"]["allocatable"][resource].as_str().unwrap_or("0");
            let pods = self.admitted.values().chain([pod]);
            if pods.map(|pod| devices_of(pod, resource)).sum::<usize>() > amount(offered) {
                return Err(format!("requested number of devices unavailable for {resource}"));
            }
            let cards = match self.manager() {
                Some(manager) => manager.allocate(pod, container, resource, count).await?,
                None => {
                    let plugin = Plugin::of(&node, resource);
                    plugin.allocate(&self.client, &node, resource, count).await?
                }
            };
            self.shared.lock().unwrap().mounts.insert(mount_key(pod, container), cards);
        }
        Ok(())
    }

    fn manager(&self) -> Option<DeviceManager> {
        self.shared.lock().unwrap().managers.get(&self.node).cloned()
    }
}

/// The reason in the status of a pod that got no devices.
pub const REJECTED: &str = "UnexpectedAdmissionError";

/// Writes the status of this very pod, if it still exists, as soon as the API server answers.
async fn report(api: &Api, pod: &Value, status: Value) {
    let namespace = text(&pod["metadata"]["namespace"]);
    let path = format!("/api/v1/namespaces/{namespace}/pods/{}/status", name(pod));
    let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
    loop {
        match api.send("PATCH", &path, Some(&patch)).await {
            Ok(_) => return,
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) => return,
            Err(_) => sleep(Duration::from_millis(200)).await,
        }
    }
}

/// The API server writes 1000 as `1k`.
fn amount(quantity: &str) -> usize {
    quantity.replace('k', "000").parse().unwrap()
}

/// How many devices the pod keeps from others. Later containers reuse those of init containers.
fn devices_of(pod: &Value, resource: &str) -> usize {
    let (mut running, mut peak) = (0, 0);
    for container in containers(pod) {
        let wanted = device_request(container).filter(|(name, _)| *name == resource);
        let now = running + wanted.map_or(0, |(_, count)| count);
        peak = peak.max(now);
        if !ends_before_the_rest(pod, container) {
            running = now;
        }
    }
    peak
}

/// Whether this is an init container, and not a sidecar.
pub fn ends_before_the_rest(pod: &Value, container: &Value) -> bool {
    let init = pod["spec"]["initContainers"].as_array();
    init.is_some_and(|init| init.contains(container)) && container["restartPolicy"] != "Always"
}

/// Init containers first. A pod whose extended resources are in a claim has none for a plugin.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainers", "containers"].into_iter();
    let lists = lists.filter(|_| pod["status"]["extendedResourceClaimStatus"].is_null());
    lists.filter_map(|list| pod["spec"][list].as_array()).flatten()
}

/// The resource that a device plugin advertises, and how much of it the container wants.
pub fn device_request(container: &Value) -> Option<(&str, usize)> {
    const SCHEDULER_ONLY: [&str; 11] = [
        "example.com/nic",
        "millicards",
        "mem",
        "vMem",
        "percentage",
        "cores",
        "vCore",
        "memory",
        "vcore",
        "B3-core",
        "ub_rdma",
    ];
    let is_device =
        |name: &str| name.contains('/') && !SCHEDULER_ONLY.iter().any(|end| name.ends_with(end));
    let (resource, count) =
        container["resources"]["limits"].as_object()?.iter().find(|(name, _)| is_device(name))?;
    Some((resource.as_str(), count.as_str()?.parse().ok().filter(|&count| count > 0)?))
}

pub fn mount_key(pod: &Value, container: &Value) -> (String, String) {
    (pod["metadata"]["uid"].as_str().unwrap().into(), container["name"].as_str().unwrap().into())
}
