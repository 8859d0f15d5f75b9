//! Stands in for what runs a Deployment and its Service: the controller, a kubelet and kube-proxy.
//! Each pod is real processes on a loopback address of its own.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::Request;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::harness::*;

/// How long a Service goes on sending callers to a pod that is being deleted.
const ENDPOINTS_LAG: Duration = Duration::from_secs(1);

/// Starts a pod's containers, given its spec, its directory and its address. The first one is probed.
pub type Runtime = Box<dyn Fn(&Value, &Path, &str) -> Vec<Process> + Send + Sync>;

pub struct Deployment {
    pub namespace: &'static str,
    pub name: &'static str,
    pub runtime: Runtime,
    /// Its Service's ports.
    pub ports: Vec<u16>,
    /// Of /readyz. A pod without one is ready once it listens.
    pub probe_port: Option<u16>,
    pub directory: PathBuf,
}

struct Replica {
    name: String,
    address: String,
    template: Value,
    processes: Vec<Process>,
    is_ready: bool,
}

/// The addresses to which the Service sends callers.
type Endpoints = Arc<Mutex<BTreeSet<String>>>;

impl Deployment {
    /// Rolls as a Deployment does by default: one new pod at a time, and then an old one less.
    pub async fn run(self, api: Api) {
        let (endpoints, mut tasks) = (Endpoints::default(), JoinSet::new());
        self.ports.iter().for_each(|&port| drop(tasks.spawn(forward(port, endpoints.clone()))));
        let path = format!("/apis/apps/v1/namespaces/{}/deployments/{}", self.namespace, self.name);
        let (mut replicas, mut started) = (Vec::<Replica>::new(), 1u8);
        loop {
            sleep(Duration::from_millis(300)).await;
            tasks.try_join_next().transpose().unwrap();
            let deployment = api.send("GET", &path, None).await.unwrap_or_default();
            self.point_service_here(&api).await;
            let spec = &deployment["spec"];
            let wanted = spec["replicas"].as_u64().unwrap_or_default() as usize;
            for replica in replicas.iter_mut().filter(|it| !it.is_ready) {
                replica.is_ready = self.probe(&replica.address).await;
                endpoints.lock().unwrap().extend(replica.is_ready.then(|| replica.address.clone()));
            }
            let is_current = |it: &&Replica| it.template == spec["template"];
            let (current, ready) = (
                replicas.iter().filter(is_current).count(),
                replicas.iter().filter(|it| it.is_ready).count(),
            );
            let status = json!({
                "observedGeneration": deployment["metadata"]["generation"], "replicas": replicas.len(),
                "updatedReplicas": current, "readyReplicas": ready, "availableReplicas": ready,
                "conditions": [{"type": "Available", "status": "True"}, {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}],
            });
            let _ = api
                .send("PATCH", &format!("{path}/status"), Some(&json!({"status": status})))
                .await;
            if current < wanted && replicas.len() <= wanted {
                started += 1;
                replicas.push(self.start(&api, &spec["template"], started).await);
            } else if ready > wanted || (wanted == 0 && !replicas.is_empty()) {
                let replica = replicas.remove(0);
                let path = format!("/api/v1/namespaces/{}/pods/{}", self.namespace, replica.name);
                tasks.spawn(terminate(api.clone(), path, replica, endpoints.clone()));
            }
        }
    }

    async fn start(&self, api: &Api, template: &Value, number: u8) -> Replica {
        let (name, address) = (format!("{}-{number}", self.name), format!("127.0.0.{number}"));
        let mut pod = template.clone().with("nodeName", json!("head"));
        pod["metadata"]["name"] = json!(name);
        api.create(&format!("/api/v1/namespaces/{}/pods", self.namespace), &pod).await;
        let root = self.directory.join(&name);
        fs::create_dir_all(&root).unwrap();
        for volume in template["spec"]["volumes"].as_array().into_iter().flatten() {
            mount(api, self.namespace, volume, &root).await;
        }
        let processes = (self.runtime)(&template["spec"], &root, &address);
        Replica { name, address, template: template.clone(), processes, is_ready: false }
    }

    async fn probe(&self, address: &str) -> bool {
        match self.probe_port {
            Some(port) => {
                http(
                    Request::get(format!("http://{address}:{port}/readyz"))
                        .body("".into())
                        .unwrap(),
                )
                .await
                .0 == 200
            }
            None => TcpStream::connect((address, self.ports[0])).await.is_ok(),
        }
    }

    /// The API server cannot reach a cluster IP here.
    async fn point_service_here(&self, api: &Api) {
        let path = format!("/api/v1/namespaces/{}/services/{}", self.namespace, self.name);
        if api.send("GET", &path, None).await.is_ok_and(|it| it["spec"]["type"] != "ExternalName") {
            let spec = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
            api.patch(&path, spec).await;
        }
    }
}

async fn terminate(api: Api, path: String, mut replica: Replica, endpoints: Endpoints) {
    let pre_stop = &replica.template["spec"]["containers"][0]["lifecycle"]["preStop"];
    let pause = Duration::from_secs(pre_stop["sleep"]["seconds"].as_u64().unwrap_or_default());
    let address = replica.address.clone();
    let leave_service = async {
        sleep(ENDPOINTS_LAG).await;
        endpoints.lock().unwrap().remove(&address);
    };
    let stop = async {
        replica.processes.iter().skip(1).for_each(|process| process.signal("TERM"));
        sleep(pause).await;
        replica.processes[0].signal("TERM");
        for process in &mut replica.processes {
            process.exit_code().await;
        }
    };
    tokio::join!(leave_service, stop);
    api.delete_all(&path).await;
}

async fn forward(port: u16, endpoints: Endpoints) {
    let (listener, mut connections) =
        (TcpListener::bind(("127.0.0.1", port)).await.unwrap(), JoinSet::new());
    while let Ok((mut caller, _)) = listener.accept().await {
        let Some(address) = fastrand::choice(endpoints.lock().unwrap().clone()) else { continue };
        connections.spawn(async move {
            let mut pod = TcpStream::connect((address, port)).await?;
            tokio::io::copy_bidirectional(&mut caller, &mut pod).await
        });
    }
}

async fn mount(api: &Api, namespace: &str, volume: &Value, root: &Path) {
    let secret = volume["secret"]["secretName"].as_str();
    let source = match secret {
        Some(name) => format!("secrets/{name}"),
        None => format!("configmaps/{}", text(&volume["configMap"]["name"])),
    };
    let directory = root.join(text(&volume["name"]));
    fs::create_dir_all(&directory).unwrap();
    let object = api.get(&format!("/api/v1/namespaces/{namespace}/{source}")).await;
    for (file, data) in object["data"].as_object().unwrap() {
        let contents =
            if secret.is_some() { super::cluster::decode(data) } else { text(data).into() };
        fs::write(directory.join(file), contents).unwrap();
    }
}
