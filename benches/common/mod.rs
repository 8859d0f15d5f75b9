use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::Request;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use toposched::bench::{Machine, pod};
use tower::ServiceExt;

#[allow(dead_code, reason = "one benchmark needs several threads")]
pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub async fn post(routes: &Router, path: &str, body: &Bytes) -> Bytes {
    let request = Request::post(path).body(Body::from(body.clone())).unwrap();
    let response = routes.clone().oneshot(request).await.unwrap();
    assert!(response.status().is_success());
    to_bytes(response.into_body(), usize::MAX).await.unwrap()
}

/// Eight-card nodes of three shapes, each with its own random mix of ten running pods.
/// Returns their names, shuffled as a scheduler offers them, and all manifests.
pub fn busy_cluster(nodes: usize) -> (Vec<String>, Vec<Value>) {
    let mut dice = fastrand::Rng::with_seed(1);
    let mut names: Vec<String> = (0..nodes).map(|node| format!("gpu-node-{node:05}")).collect();
    let mut manifests = Vec::new();
    for node in &names {
        let machine = dice.choice([Machine::DGX_1, Machine::NVSWITCH, Machine::PCIE]).unwrap();
        manifests.push(machine.node(node));
        let mut cards: Vec<usize> = (0..8).collect();
        dice.shuffle(&mut cards);
        let shared = cards.split_off(8 - dice.usize(2..=3));
        for number in 0..10 {
            let (taken, memory, cores) = if number < 2 && dice.bool() {
                (cards.split_off(cards.len() - dice.usize(1..=2)), machine.memory, 100)
            } else {
                (
                    vec![shared[number % shared.len()]],
                    dice.u32(1000..=machine.memory / 5),
                    dice.u32(0..=20),
                )
            };
            let record: String = taken
                .iter()
                .map(|card| format!("{node}-gpu{card},NVIDIA,{memory},{cores}:"))
                .collect();
            let mut pod = pod(&format!("{node}-{number}"), taken.len(), memory, cores);
            pod["metadata"]["annotations"] =
                json!({"hami.io/vgpu-devices-allocated": record + ";"});
            pod["metadata"]["labels"] = json!({"hami.io/vgpu-node": node});
            pod["spec"]["nodeName"] = json!(node);
            pod["status"] = json!({"phase": "Running"});
            manifests.push(pod);
        }
    }
    dice.shuffle(&mut names);
    (names, manifests)
}
