//! The extenders that are compared, and calls to them over one kept connection.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use crate::harness::control_plane::ControlPlane;
use crate::harness::*;

/// Only NVIDIA's names, so that HAMi does no work for other vendors.
const HAMI_DEVICES: &str = "nvidia: {resourceCountName: nvidia.com/gpu, resourceMemoryName: nvidia.com/gpumem, \
    resourceMemoryPercentageName: nvidia.com/gpumem-percentage, resourceCoreName: nvidia.com/gpucores, \
    resourcePriorityName: nvidia.com/priority, defaultGPUNum: 1, memoryFactor: 1}";

#[derive(Clone, PartialEq)]
pub enum Contender {
    Toposched,
    Echo,
    Hami(PathBuf),
    Other(SocketAddr),
}

pub struct Running {
    pub url: String,
    pub process: Option<Process>,
    client: Client<HttpConnector, Body>,
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Toposched => "toposched",
            Self::Echo => "echo",
            Self::Hami(_) => "hami-scheduler",
            Self::Other(_) => "other",
        }
    }

    /// Returns once it lets a small pod onto every tenth node and the last.
    pub async fn start(&self, plane: &ControlPlane, nodes: &[String]) -> Running {
        let [mut address, admin] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let kubeconfig = plane.kubeconfig_of("admin").display().to_string();
        let spawn = |program: PathBuf, args: String| {
            Some(Process::spawn(plane.path(), program, args.split('|')))
        };
        let process = match self {
            Self::Toposched => spawn(
                env!("CARGO_BIN_EXE_toposched").into(),
                format!(
                    "serve|--kubeconfig={kubeconfig}|--listen={address}|--admin-listen={admin}"
                ),
            ),
            Self::Echo => spawn(std::env::current_exe().unwrap(), format!("echo|{address}")),
            Self::Hami(program) => {
                std::fs::write(plane.path().join("devices.yaml"), HAMI_DEVICES).unwrap();
                let flags = "--device-config-file=devices.yaml|--leader-elect=false|--kube-qps=5000|--kube-burst=10000|-v=0";
                let program = program.canonicalize().unwrap();
                spawn(
                    "/usr/bin/env".into(),
                    format!(
                        "KUBECONFIG={kubeconfig}|{}|--http_bind={address}|--metrics-bind-address={admin}|{flags}",
                        program.display()
                    ),
                )
            }
            Self::Other(theirs) => {
                eprintln!("waiting for {theirs}; its kubeconfig is {kubeconfig}");
                address = theirs.to_string();
                None
            }
        };
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let running = Running {
            url: format!("http://{address}"),
            process,
            client: Client::builder(TokioExecutor::new()).build(connector),
        };
        let api = plane.api().await;
        let probe = api.create(PODS, &pod("probe", slice(1))).await;
        for node in nodes.iter().step_by(10).chain(nodes.last()) {
            let passes = async || {
                running.call("filter", &json!({"Pod": probe, "NodeNames": [node]})).await.1["NodeNames"]
                    [0]
                    == *node
            };
            eventually(&format!("{} to know {node}", self.name()), passes).await;
        }
        api.delete_all(&format!("{PODS}/probe")).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        running
    }

    /// kube-scheduler, with only the verbs that this extender has.
    pub fn start_scheduler(&self, plane: &ControlPlane, running: &Running) -> Process {
        plane.start_scheduler(&running.url, |config| {
            (config["clientConnection"]["qps"], config["clientConnection"]["burst"]) =
                (json!(5000), json!(10_000));
            if *self != Self::Toposched {
                config["extenders"] = json!([config["extenders"][0].take()]);
            }
            if matches!(self, Self::Hami(_)) {
                config["extenders"][0]["prioritizeVerb"] = json!("");
            }
        })
    }
}

impl Running {
    /// The time from sending the request to the reply's last byte, and the reply, or null.
    pub async fn call(&self, verb: &str, body: &Value) -> (Duration, Value) {
        let request = Request::post(format!("{}/{verb}", self.url))
            .body(Body::from(body.to_string()))
            .unwrap();
        let start = Instant::now();
        let Ok(response) = self.client.request(request).await else {
            return (start.elapsed(), Value::Null);
        };
        let bytes = to_bytes(Body::new(response.into_body()), usize::MAX).await.unwrap();
        (start.elapsed(), serde_json::from_slice(&bytes).unwrap_or_default())
    }

    /// In MB; NaN where it cannot be read.
    pub fn memory(&self) -> f64 {
        #[cfg(target_os = "linux")]
        return self
            .process
            .as_ref()
            .map_or(f64::NAN, |process| process.memory("VmRSS") as f64 / 1e6);
        #[cfg(not(target_os = "linux"))]
        f64::NAN
    }
}

/// Eight cards of 24,000 MiB. With its handshakes under way, HAMi need not patch it at start.
pub fn plain_node(name: &str) -> Value {
    let handshakes = ["", "-biren", "-dcu", "-va", "-xpu"]
        .map(|vendor| format!("hami.io/node-handshake{vendor}"));
    handshakes.iter().fold(node(name, 8, 24_000), |node, key| {
        node.annotated(key, "Requesting_2099-01-01 00:00:00")
    })
}

pub fn node_names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("gpu-node-{number:05}")).collect()
}
