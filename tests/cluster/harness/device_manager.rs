//! The part of a kubelet that speaks gRPC to a real device plugin, and counts its devices.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::device_protocol::{self as protocol, PluginClient, RegisterRequest};
use super::kubelet::{STATUS_PERIOD, ends_before_the_rest};
use super::{Api, NODES, text};

#[derive(Clone, Default)]
pub struct DeviceManager(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By resource: its plugin, and whether each device is healthy.
    resources: BTreeMap<String, (PluginClient, BTreeMap<String, bool>)>,
    /// By pod UID: its devices, each with whether a later container of it may use it again.
    in_use: HashMap<String, BTreeMap<String, bool>>,
}

impl DeviceManager {
    /// Serves `kubelet.sock` in `directory`, and keeps the node's status, until it is dropped.
    pub fn serve(
        &self,
        api: Api,
        node: &str,
        directory: &Path,
    ) -> impl Future<Output = ()> + use<> {
        let (registered, registrations) = mpsc::unbounded_channel();
        let server = protocol::serve_registration(&directory.join("kubelet.sock"), registered);
        let (manager, directory) = (self.clone(), directory.to_owned());
        let path = format!("{NODES}/{node}/status");
        async move {
            let periodic = async {
                loop {
                    tokio::time::sleep(STATUS_PERIOD).await;
                    manager.report(&api, &path).await;
                }
            };
            tokio::join!(server, manager.follow(&api, &path, directory, registrations), periodic);
        }
    }

    async fn follow(
        &self,
        api: &Api,
        path: &str,
        directory: PathBuf,
        mut registrations: mpsc::UnboundedReceiver<RegisterRequest>,
    ) {
        let follow = async |RegisterRequest { endpoint, resource }| {
            let plugin = PluginClient::new(&directory.join(endpoint));
            let Ok(mut lists) = plugin.list_and_watch().await else { return };
            let (mut is_first, mut own) = (true, BTreeMap::new());
            while let Some(Ok(list)) = lists.next().await {
                own = list.devices.into_iter().map(|it| (it.id, it.health == "Healthy")).collect();
                let earlier = self
                    .0
                    .lock()
                    .unwrap()
                    .resources
                    .insert(resource.clone(), (plugin.clone(), own.clone()));
                // A dead card shows at once. That the plugin went and came back takes a period.
                if !(std::mem::take(&mut is_first) && earlier.is_some()) {
                    self.report(api, path).await;
                }
            }
            own.values_mut().for_each(|healthy| *healthy = false);
            self.0.lock().unwrap().resources.insert(resource, (plugin, own));
        };
        futures::stream::poll_fn(|context| registrations.poll_recv(context))
            .for_each_concurrent(None, &follow)
            .await;
    }

    async fn report(&self, api: &Api, path: &str) {
        let count = |counts: fn(&&bool) -> bool| {
            let resources = &self.0.lock().unwrap().resources;
            Value::from_iter(resources.iter().map(|(name, (_, devices))| {
                (name.clone(), devices.values().filter(counts).count())
            }))
        };
        let status = json!({"status": {"capacity": count(|_| true), "allocatable": count(|healthy| **healthy)}});
        let _ = api.send("PATCH", path, Some(&status)).await;
    }

    pub fn free(&self, uid: &str) {
        self.0.lock().unwrap().in_use.remove(uid);
    }

    /// What the plugin's reply gives the container, written as an entry of a pod's record.
    pub async fn allocate(
        &self,
        pod: &Value,
        container: &Value,
        resource: &str,
        count: usize,
    ) -> Result<String, String> {
        let uid = text(&pod["metadata"]["uid"]);
        let (plugin, mut ids, free) = self.candidates(uid, resource, count)?;
        if ids.len() < count {
            let offered = ids.iter().chain(&free).cloned().collect();
            let preferred = plugin.preferred(offered, ids.clone(), count).await?;
            let preferred = preferred.into_iter().filter(|id| free.contains(id));
            for id in preferred.chain(free.iter().cloned()) {
                if ids.len() < count && !ids.contains(&id) {
                    ids.push(id);
                }
            }
        }
        let reusable = ends_before_the_rest(pod, container);
        let taken = ids.iter().map(|id| (id.clone(), reusable));
        self.0.lock().unwrap().in_use.entry(uid.into()).or_default().extend(taken);

        let variables = plugin.allocate(ids).await?;
        if variables["NVIDIA_VISIBLE_DEVICES"].starts_with("MIG-") {
            return Ok(variables["NVIDIA_VISIBLE_DEVICES"].clone());
        }
        let card = |(at, id)| {
            let memory = variables[&format!("CUDA_DEVICE_MEMORY_LIMIT_{at}")].trim_end_matches('m');
            format!("{id},NVIDIA,{memory},{}:", variables["CUDA_DEVICE_SM_LIMIT"])
        };
        Ok(variables["NVIDIA_VISIBLE_DEVICES"].split(',').enumerate().map(card).collect())
    }

    /// The devices that the pod's init containers leave to this one, and the free ones.
    fn candidates(
        &self,
        uid: &str,
        resource: &str,
        count: usize,
    ) -> Result<(PluginClient, Vec<String>, BTreeSet<String>), String> {
        let State { resources, in_use } = &*self.0.lock().unwrap();
        let (plugin, devices) = resources.get(resource).ok_or("no plugin has registered")?;
        let own = in_use.get(uid).into_iter().flatten().filter(|(_, reusable)| **reusable);
        let reused: Vec<String> = own.map(|(id, _)| id.clone()).take(count).collect();
        let is_free =
            |id: &&String| devices[*id] && in_use.values().all(|pod| !pod.contains_key(*id));
        let free: BTreeSet<String> = devices.keys().filter(is_free).cloned().collect();
        let plugin = Some(plugin.clone()).filter(|_| reused.len() + free.len() >= count);
        Ok((plugin.ok_or("too few healthy devices are free")?, reused, free))
    }
}
