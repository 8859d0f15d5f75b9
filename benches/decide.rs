//! What one scheduling decision costs: through the router with its JSON, and card choice alone.

mod common;

use std::hint::black_box;

use axum::body::Bytes;
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use serde_json::{Value, json};
use toposched::bench::{Machine, Sandbox, pod};

use common::{busy_cluster, post, runtime};

fn filter_and_prioritize(criterion: &mut Criterion) {
    let runtime = runtime();
    let mut group = criterion.benchmark_group("filter+prioritize");
    for nodes in [500, 5000] {
        let (names, manifests) = busy_cluster(nodes);
        let routes = runtime.block_on(Sandbox::start(manifests)).unwrap().extender();
        for (shape, mut pod) in [
            ("slice", pod("new", 1, 6000, 20)),
            ("2 cards", pod("new", 2, 0, 100)),
            ("4 cards", pod("new", 4, 0, 100)),
        ] {
            let call = |pod: &Value, nodes: &Value| {
                Bytes::from(json!({"Pod": pod, "NodeNames": nodes}).to_string())
            };
            let all = json!(names);
            let reply = runtime.block_on(post(&routes, "/filter", &call(&pod, &all)));
            let passed = serde_json::from_slice::<Value>(&reply).unwrap()["NodeNames"].take();
            let fitting = passed.as_array().unwrap().len();
            assert!(fitting > 1, "prioritize would be skipped");
            eprintln!("{shape}: {fitting} of {nodes} nodes fit");
            // Requests that differ in their CPU, or one that recurs.
            for (kind, requests) in [("new CPU", 300), ("recurring", 1)] {
                let calls = (0..requests).map(|cpu| {
                    pod["spec"]["containers"][0]["resources"]["requests"] =
                        json!({"cpu": format!("{}m", 1000 + cpu)});
                    (call(&pod, &all), call(&pod, &passed))
                });
                let mut calls = calls.collect::<Vec<_>>().into_iter().cycle();
                group.bench_function(
                    BenchmarkId::new(format!("{shape}, {kind}"), nodes),
                    |bencher| {
                        bencher.iter(|| {
                            let (filter, prioritize) = calls.next().unwrap();
                            runtime.block_on(async {
                                black_box(post(&routes, "/filter", &filter).await);
                                black_box(post(&routes, "/prioritize", &prioritize).await)
                            })
                        });
                    },
                );
            }
        }
    }
}

fn card_choice(criterion: &mut Criterion) {
    let two_meshes =
        Machine { cards: 16, nvlinks: |a, b| usize::from(a / 8 == b / 8), ..Machine::PCIE };
    let cube_meshes = Machine {
        nvlinks: |a, b| if a / 8 == b / 8 { (Machine::DGX_1.nvlinks)(a % 8, b % 8) } else { 0 },
        ..two_meshes
    };
    let runtime = runtime();
    let mut group = criterion.benchmark_group("card choice");
    for (shape, machine) in [
        ("8, cube-mesh", Machine::DGX_1),
        ("16, two cube-meshes", cube_meshes),
        ("16, two full meshes", two_meshes),
    ] {
        let sandbox = runtime.block_on(Sandbox::start([machine.node("idle")])).unwrap();
        for count in [2, 4, machine.cards - 2] {
            let choose = sandbox.chooser(pod("new", count, 0, 100), "idle").unwrap();
            assert!(choose());
            group.bench_function(BenchmarkId::new(shape, count), |bencher| bencher.iter(&choose));
        }
    }
}

/// Filter for the first pod of a gang, which plans all of it and commits its holds.
fn gang_plan(criterion: &mut Criterion) {
    let runtime = runtime();
    let (names, mut manifests) = busy_cluster(5000);
    let is_idle = |node: &str| node.ends_with(['0', '3', '7']);
    manifests.retain(|manifest| !manifest["spec"]["nodeName"].as_str().is_some_and(is_idle));
    for (number, node) in
        manifests.iter_mut().filter(|manifest| manifest["kind"] == "Node").enumerate()
    {
        let labels = [("core", 2000), ("spine", 250), ("leaf", 25)];
        let label = |(level, size): (&str, usize)| {
            (format!("network.topology.nvidia.com/{level}"), json!((number / size).to_string()))
        };
        node["metadata"]["labels"] = labels.into_iter().map(label).collect();
    }
    let routes = runtime.block_on(Sandbox::start(manifests)).unwrap().extender();
    let mut group = criterion.benchmark_group("plan 512 pods on 5000 nodes");
    for (shape, mut pod) in [
        ("8 cards", pod("new", 8, 0, 100)),
        ("2 cards", pod("new", 2, 0, 100)),
        ("slice", pod("new", 1, 6000, 20)),
    ] {
        pod["metadata"]["annotations"] =
            json!({"toposched.io/gang": "train", "toposched.io/gang-size": "512"});
        let call = |pod: &Value| Bytes::from(json!({"Pod": pod, "NodeNames": names}).to_string());
        let mut other = pod.clone();
        other["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": 1});
        // Each call changes the pod's request, so that the plan of the last is of no use.
        let mut calls = [call(&pod), call(&other)].into_iter().cycle();
        let mut filter = || runtime.block_on(post(&routes, "/filter", &calls.next().unwrap()));
        let reply: Value = serde_json::from_slice(&filter()).unwrap();
        assert!(reply["NodeNames"].as_array().unwrap().len() > 1, "the gang does not fit");
        group.bench_function(shape, |bencher| bencher.iter(&mut filter));
    }
}

criterion_group!(benches, filter_and_prioritize, card_choice, gang_plan);
criterion_main!(benches);
