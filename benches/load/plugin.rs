//! How fast pods get their cards from HAMi's real device plugin, which `HAMI_PLUGIN_BIN` names.

use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::contender::{Contender, node_names};
use crate::harness::control_plane::ControlPlane;
use crate::harness::kubelet::Kubelet;
use crate::harness::real_plugin::RealPlugin;
use crate::harness::*;
use crate::report;

/// A slower contender is measured on the pods that it starts in this time.
const LONGEST: Duration = Duration::from_secs(75);

pub struct Burst {
    pub nodes: usize,
    pub pods: usize,
    /// The pods ask for emptier nodes, in place of each extender's default.
    pub spread: bool,
}

pub async fn run(plane: &ControlPlane, burst: Burst, rival: Option<Contender>, runs: u8) {
    let contenders: Vec<_> = [Contender::Toposched].into_iter().chain(rival).collect();
    let mut results = vec![Vec::new(); contenders.len()];
    for _ in 0..runs {
        for (contender, results) in contenders.iter().zip(&mut results) {
            results.push(measure(plane, &burst, contender).await);
        }
    }
    for (contender, results) in contenders.iter().zip(&results) {
        let labels = ["pods served a second", "pods served", "seconds", "failed binds"];
        report(contender.name(), labels, results);
    }
}

/// From the first Binding to the last reply of a plugin.
async fn measure(plane: &ControlPlane, burst: &Burst, contender: &Contender) -> [f64; 4] {
    let (api, nodes) = (plane.api().await, node_names(burst.nodes));
    api.delete_all(PODS).await;
    api.delete_all(NODES).await;
    let kubelet = Kubelet::start(api.clone());
    let start = |node| RealPlugin::start(plane, &kubelet, node, 8, json!({}));
    let _plugins = join_all(nodes.iter().map(String::as_str).map(start)).await;
    let running = contender.start(plane, &nodes).await;
    let steer = |pod: Value| match burst.spread {
        true => pod.annotated("hami.io/node-scheduler-policy", "spread"),
        false => pod,
    };
    api.create_all(PODS, replicas(burst.pods, slice(2000)).map(steer)).await;

    let scheduler = contender.start_scheduler(plane, &running);
    // Every run appends to the same log.
    let failures = || scheduler.log().matches("Error scheduling pod").count();
    let earlier_failures = failures();
    let tick = || tokio::time::sleep(Duration::from_millis(10));
    while kubelet.is_idle() && kubelet.mounts().is_empty() {
        tick().await;
    }
    let began = Instant::now();
    while kubelet.mounts().len() < burst.pods && began.elapsed() < LONGEST {
        tick().await;
    }
    let (served, seconds) = (kubelet.mounts().len() as f64, began.elapsed().as_secs_f64());
    if *contender == Contender::Toposched {
        checker::check(&api, &kubelet.mounts()).await;
    }
    [served / seconds, served, seconds, (failures() - earlier_failures) as f64]
}
