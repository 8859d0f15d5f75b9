//! How fast pods are handed to a stand-in device plugin that has no rate limit.

use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::{WatchStreamExt, watcher};

use crate::contender::{Contender, Running, node_names, plain_node};
use crate::harness::control_plane::ControlPlane;
use crate::harness::kubelet::Kubelet;
use crate::harness::*;
use crate::report;

const BURST: usize = 1000;
/// A slower contender is measured on the pods that it binds in this time.
const LONGEST_BURST: Duration = Duration::from_secs(45);
const QUEUE: usize = 40;

async fn reset(api: &Api, nodes: &[String]) {
    api.delete_all(PODS).await;
    api.delete_all(NODES).await;
    api.create_all(NODES, nodes.iter().map(|name| plain_node(name))).await;
}

fn packed(number: usize, memory: u32) -> Value {
    pod(&format!("pod-{number}"), slice(memory))
        .annotated("hami.io/gpu-scheduler-policy", "binpack")
}

pub async fn burst(plane: &ControlPlane, rival: Option<Contender>, runs: u8) {
    let (api, nodes) = (plane.api().await, node_names(200));
    let contenders: Vec<_> = [Contender::Toposched].into_iter().chain(rival).collect();
    let mut results = vec![Vec::new(); contenders.len()];
    for _ in 0..runs {
        for (contender, results) in contenders.iter().zip(&mut results) {
            reset(&api, &nodes).await;
            let running = contender.start(plane, &nodes).await;
            api.create_all(PODS, (0..BURST).map(|number| packed(number, 6000))).await;
            let kubelet = Kubelet::start(api.clone());
            kubelet.behaviour.send_modify(|kubelet| kubelet.fast_plugin = true);
            let _scheduler = contender.start_scheduler(plane, &running);
            let (bound, time) = time_binds(&api).await;
            if *contender == Contender::Toposched {
                checker::check(&api, &kubelet.mounts()).await;
            }
            results.push([(bound - 1) as f64 / time.as_secs_f64(), bound as f64]);
        }
    }
    for (contender, results) in contenders.iter().zip(&results) {
        report(contender.name(), ["pods bound a second", "pods bound"], results);
    }
}

/// How many pods were bound, and the time from the first to the last or to the limit.
async fn time_binds(api: &Api) -> (usize, Duration) {
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut pods = watcher(kube::Api::<Pod>::all(api.0.clone()), bound)
        .applied_objects()
        .map_ok(|pod| pod.metadata.uid)
        .boxed();
    let mut seen = std::collections::HashSet::from([pods.next().await.unwrap().unwrap()]);
    let start = Instant::now();
    let rest = async {
        while seen.len() < BURST {
            seen.extend(pods.next().await.unwrap());
        }
    };
    let _ = tokio::time::timeout(LONGEST_BURST, rest).await;
    (seen.len(), start.elapsed())
}

pub async fn queue(plane: &ControlPlane, rival: Option<Contender>, runs: u8) {
    let (api, nodes) = (plane.api().await, node_names(1));
    let contenders: Vec<_> =
        [None, Some(Contender::Toposched)].into_iter().chain(rival.map(Some)).collect();
    let mut results = vec![Vec::new(); contenders.len()];
    for _ in 0..runs {
        for (contender, results) in contenders.iter().zip(&mut results) {
            reset(&api, &nodes).await;
            let running = futures::future::OptionFuture::from(
                contender.as_ref().map(|contender| contender.start(plane, &nodes)),
            )
            .await;
            let pods = api.create_all(PODS, (0..QUEUE).map(|number| packed(number, 2000))).await;
            let kubelet = Kubelet::start(api.clone());
            kubelet.behaviour.send_modify(|kubelet| {
                (kubelet.fast_plugin, kubelet.delay) = (true, Duration::from_millis(100))
            });
            tokio::time::sleep(Duration::from_millis(500)).await;
            let start = Instant::now();
            let failed = match &running {
                Some(running) => all_at_once(running, &pods, &nodes[0]).await,
                None => bare_loop(&api, &pods, &nodes[0]).await,
            };
            while kubelet.mounts().len() < QUEUE - failed {
                assert!(start.elapsed() < LONGEST_BURST, "bound pods were never served");
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            results.push([start.elapsed().as_secs_f64(), failed as f64]);
        }
    }
    for (contender, results) in contenders.iter().zip(&results) {
        report(
            contender.as_ref().map_or("bare loop", Contender::name),
            ["seconds for those bound", "failed binds"],
            results,
        );
    }
}

/// Filters one by one and binds all at once, as the scheduler does. Returns how many binds failed.
async fn all_at_once(running: &Running, pods: &[Value], node: &str) -> usize {
    for pod in pods {
        running.call("filter", &json!({"Pod": pod, "NodeNames": [node]})).await;
    }
    let bind = async |pod: &Value| {
        let body = json!({"PodName": name(pod), "PodNamespace": "default", "PodUID": pod["metadata"]["uid"], "Node": node});
        let (_, reply) = running.call("bind", &body).await;
        reply.is_null() || reply["Error"].as_str().is_some_and(|error| !error.is_empty())
    };
    join_all(pods.iter().map(bind)).await.into_iter().filter(|&failed| failed).count()
}

/// The same hand-overs with no decision: lock, bind, and watch for the plugin to unlock.
async fn bare_loop(api: &Api, pods: &[Value], node: &str) -> usize {
    let mut locks = watcher(kube::Api::<Node>::all(api.0.clone()), watcher::Config::default())
        .applied_objects()
        .map_ok(|node| node.metadata.annotations.unwrap().contains_key(LOCK))
        .boxed();
    locks.next().await;
    for (number, pod) in pods.iter().enumerate() {
        api.annotate_node(node, LOCK, format!("2026-01-01T00:00:00Z,default,{}", name(pod))).await;
        let record = format!("{node}-{},NVIDIA,2000,0:;", number / 10);
        let binding =
            binding_of(pod, node).annotated(ALLOCATED, &record).annotated(TO_ALLOCATE, &record);
        api.create(&format!("{PODS}/{}/binding", name(pod)), &binding).await;
        for locked in [true, false] {
            while locks.next().await.unwrap().unwrap() != locked {}
        }
    }
    0
}
