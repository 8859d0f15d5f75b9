//! Volcano's prioritize call, which carries every pod of every node.

mod common;

use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use serde_json::{Value, json};
use toposched::bench::Sandbox;

use common::{busy_cluster, post, runtime};

const RECORDING: &str = include_str!("../tests/cluster/volcano/v1.15.jsonl");
const SIZE: usize = 40_000_000;
const NODES: usize = 100;

/// A call that a real Volcano made, with its node and its task repeated up to the size.
fn prioritize(criterion: &mut Criterion) {
    let mut calls = RECORDING.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut call = calls.find(|call| call["verb"] == "prioritize").unwrap()["request"].take();
    let task = call["task"].clone();
    let mut node = call["nodes"][0].take();
    node["Tasks"] = (0..SIZE / NODES / task.to_string().len())
        .map(|number| (format!("default/pod-{number}"), task.clone()))
        .collect();
    let (names, manifests) = busy_cluster(NODES);
    let named = |name: &String| {
        node["Name"] = json!(name);
        node.clone()
    };
    call["nodes"] = names.iter().map(named).collect();
    let body = axum::body::Bytes::from(call.to_string());

    let runtime = runtime();
    let routes = runtime.block_on(Sandbox::start(manifests)).unwrap().volcano();
    let ask = || runtime.block_on(post(&routes, "/volcano/prioritize", &body));
    let reply: Value = serde_json::from_slice(&ask()).unwrap();
    assert_eq!(reply["nodeScore"].as_object().unwrap().len(), NODES);

    let mut group = criterion.benchmark_group("volcano");
    group
        .throughput(Throughput::BytesDecimal(body.len() as u64))
        .sample_size(20)
        .measurement_time(Duration::from_secs(5));
    group.bench_function("prioritize, 40 MB", |bencher| bencher.iter(ask));
}

criterion_group!(benches, prioritize);
criterion_main!(benches);
