//! What one scheduling decision costs: through the router with its JSON, and card choice alone.

mod common;

use std::hint::black_box;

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
        for (shape, pod) in [
            ("slice", pod("new", 1, 6000, 20)),
            ("2 cards", pod("new", 2, 0, 100)),
            ("4 cards", pod("new", 4, 0, 100)),
        ] {
            let filter = json!({"Pod": pod, "NodeNames": names}).to_string().into();
            let passed: Value =
                serde_json::from_slice(&runtime.block_on(post(&routes, "/filter", &filter)))
                    .unwrap();
            let fitting = passed["NodeNames"].as_array().unwrap().len();
            assert!(fitting > 1, "prioritize would be skipped");
            eprintln!("{shape}: {fitting} of {nodes} nodes fit");
            let prioritize =
                json!({"Pod": pod, "NodeNames": passed["NodeNames"]}).to_string().into();
            group.bench_function(BenchmarkId::new(shape, nodes), |bencher| {
                bencher.iter(|| {
                    runtime.block_on(async {
                        black_box(post(&routes, "/filter", &filter).await);
                        black_box(post(&routes, "/prioritize", &prioritize).await)
                    })
                });
            });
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

criterion_group!(benches, filter_and_prioritize, card_choice);
criterion_main!(benches);
