//! How much longer a gang of 64 takes to plan on 5,000 full nodes than on empty ones.

use std::time::Instant;

use serde_json::{Value, json};
use toposched::bench::{Machine, Sandbox, pod};

const NODES: usize = 5000;

#[tokio::main]
async fn main() {
    for level in ["", "spine"] {
        let empty = plan(level, 0, Vec::new()).await;
        println!("required level {level:?}, empty nodes: {:.1} ms", empty.0);
        for (name, sizes, gang) in [
            ("pods of 1 card", &[1][..], 1),
            ("pods of 1, 2 and 4 cards", &[1, 2, 4], 1),
            ("gangs of 4 pods of 8 cards", &[8], 4),
        ] {
            let (time, victims) = plan(level, 1000, residents(sizes, gang)).await;
            println!(
                "  full of {name}: {time:.1} ms, {:.1} times as long, {victims} victims",
                time / empty.0
            );
        }
    }
}

/// The median time in ms, and the number of victims.
async fn plan(level: &str, priority: i32, residents: Vec<Value>) -> (f64, usize) {
    let nodes = (0..NODES).map(|number| {
        let mut node = Machine::NVSWITCH.node(&format!("n{number}"));
        for (level, size) in [("spine", 250), ("leaf", 25)] {
            node["metadata"]["labels"][format!("network.topology.nvidia.com/{level}")] =
                json!((number / size).to_string());
        }
        node
    });
    let members = (0..64).map(|rank| {
        let mut member = pod(&format!("train-{rank}"), 8, 0, 100);
        member["metadata"]["annotations"] = json!({"toposched.io/gang": "train", "toposched.io/gang-size": "64", "toposched.io/required-level": level});
        member["spec"]["priority"] = json!(priority);
        member
    });
    let sandbox = Sandbox::start(nodes.chain(residents).chain(members)).await.unwrap();
    let planner = sandbox.planner("uid-train-0");
    let timed = |_| {
        let start = Instant::now();
        let victims = planner().expect("the gang has a plan");
        (start.elapsed().as_secs_f64() * 1000.0, victims)
    };
    let mut runs: Vec<(f64, usize)> = (0..21).map(timed).collect();
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    runs[runs.len() / 2]
}

/// Pods of these sizes and of three priorities on every card. Each `gang` nodes share a gang.
fn residents(sizes: &[usize], gang: usize) -> Vec<Value> {
    let (mut dice, mut pods) = (fastrand::Rng::with_seed(1), Vec::new());
    for node in 0..NODES {
        let mut used = 0;
        while used < 8 {
            let cards = *dice.choice(sizes).unwrap().min(&(8 - used));
            let record: String = (used..used + cards)
                .map(|card| format!("n{node}-gpu{card},NVIDIA,81920,100:"))
                .collect();
            let mut pod = pod(&format!("n{node}-{used}"), cards, 0, 100);
            pod["metadata"]["labels"] = json!({"hami.io/vgpu-node": format!("n{node}")});
            pod["metadata"]["annotations"] =
                json!({"hami.io/vgpu-devices-allocated": record + ";"});
            if gang > 1 {
                pod["metadata"]["annotations"]["toposched.io/gang"] =
                    json!((node / gang).to_string());
            }
            (pod["spec"]["nodeName"], pod["spec"]["priority"]) =
                (json!(format!("n{node}")), json!(dice.i32(0..3)));
            pod["status"] = json!({"phase": "Running"});
            pods.push(pod);
            used += cards;
        }
    }
    pods
}
