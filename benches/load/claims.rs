//! DRA claims under a stock kube-scheduler, and under one with toposched.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};

use crate::contender::node_names;
use crate::harness::control_plane::ControlPlane;
use crate::harness::dra::*;
use crate::harness::*;
use crate::report;

const NODE_COUNT: usize = 100;
/// They come to a little over half of the cards.
const SMALL_PODS: usize = 240;
const SIZES: [usize; 7] = [1, 1, 1, 1, 2, 2, 4];
/// A pod that is not bound after so long a silence has no room.
const SILENCE: Duration = Duration::from_secs(8);

pub async fn run(plane: &ControlPlane, runs: u8) {
    let (api, mut results) = (plane.api().await, [Vec::new(), Vec::new()]);
    api.create_all(NODES, node_names(NODE_COUNT).iter().map(|name| bare_node(name, json!({}))))
        .await;
    for seed in 0..runs {
        for (is_ours, results) in [false, true].into_iter().zip(&mut results) {
            results.push(measure(plane, is_ours, seed.into()).await);
            api.delete_all(&format!("{ADMISSION}/mutatingwebhookconfigurations")).await;
            api.delete_all(PODS).await;
            clear(&api).await;
        }
    }
    let labels = ["percent in one link island", "8-card claims placed", "claims a second"];
    report("stock kube-scheduler", labels, &results[0]);
    report("toposched", labels, &results[1]);
}

async fn measure(plane: &ControlPlane, is_ours: bool, seed: u64) -> [f64; 3] {
    let (api, nodes) = (plane.api().await, node_names(NODE_COUNT));
    api.create(CLASSES, &class(DRIVER)).await;
    api.create_all(SLICES, nodes.iter().map(|node| resource_slice(node, DRIVER, 8))).await;
    let extender = match is_ours {
        true => Some(start_toposched(plane).await),
        false => None,
    };
    let mut dice = fastrand::Rng::with_seed(seed);
    create(&api, "small", (0..SMALL_PODS).map(|_| dice.choice(SIZES).unwrap()).collect()).await;
    let url = extender.as_ref().map_or("http://127.0.0.1:1", |it| &it.url);
    let _scheduler = plane.start_scheduler(url, |config| {
        (config["clientConnection"]["qps"], config["clientConnection"]["burst"]) =
            (json!(5000), json!(10_000));
        if !is_ours {
            config["extenders"] = json!([]);
        }
    });
    let (bound, time) = wait_for_binds(&api, SMALL_PODS).await;
    assert_eq!(bound, SMALL_PODS);

    let claims = api.list(CLAIMS).await;
    let several = Vec::from_iter(claims.iter().map(indices).filter(|cards| cards.len() > 1));
    let close = several.iter().filter(|cards| cards.iter().all(|card| card / 4 == cards[0] / 4));
    create(&api, "large", vec![8; NODE_COUNT / 2]).await;
    let large = wait_for_binds(&api, SMALL_PODS + NODE_COUNT / 2).await.0 - SMALL_PODS;
    check(&api.list(CLAIMS).await);
    [
        100.0 * close.count() as f64 / several.len() as f64,
        large as f64,
        (bound - 1) as f64 / time.as_secs_f64(),
    ]
}

async fn start_toposched(plane: &ControlPlane) -> Extender {
    let (authority, address) =
        (issue_certificate(plane.path()), format!("127.0.0.1:{}", free_port()));
    let args = format!(
        "serve --kubeconfig={} --dra-driver={DRIVER} --webhook-listen={address} --tls-cert=tls.crt --tls-key=tls.key",
        plane.kubeconfig_of("admin").display()
    );
    let extender = Extender::start(plane.path(), &Vec::from_iter(args.split(' '))).await;
    register_webhooks(&plane.api().await, &format!("https://{address}"), &authority).await;
    extender
}

/// One pod with one claim for each of these numbers of cards.
async fn create(api: &Api, prefix: &str, sizes: Vec<usize>) {
    let names = Vec::from_iter((0..sizes.len()).map(|number| format!("{prefix}-{number}")));
    api.create_all(
        CLAIMS,
        names.iter().zip(sizes).map(|(name, size)| claim(name, claim_of(gpus(size)))),
    )
    .await;
    api.create_all(PODS, names.iter().map(|name| pod_with(name, &[name]))).await;
}

/// How many pods are bound once `all` are or no more come, and the time from the first to the last.
async fn wait_for_binds(api: &Api, all: usize) -> (usize, Duration) {
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut pods = watcher(kube::Api::<Pod>::all(api.0.clone()), bound).applied_objects().boxed();
    let mut seen = HashSet::from([pods.next().await.unwrap().unwrap().metadata.uid]);
    let start = Instant::now();
    while seen.len() < all
        && let Ok(pod) = tokio::time::timeout(SILENCE, pods.next()).await
    {
        seen.insert(pod.unwrap().unwrap().metadata.uid);
    }
    (seen.len(), start.elapsed())
}
