//! Replays a round of a real Volcano's calls, then sends the Bindings that followed from it.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::recording::{expect_outcome, gangs, nodes};
use crate::harness::*;

#[tokio::test]
async fn a_round_of_volcano_1_13() {
    replay("v1.13").await;
}

#[tokio::test]
async fn a_round_of_volcano_1_15() {
    replay("v1.15").await;
}

async fn replay(version: &str) {
    let bridge = bridge!(nodes());
    let pods = bridge.create_all(gangs().into_iter().flat_map(|(_, members)| members)).await;
    let recording =
        std::fs::read_to_string(repository(&format!("tests/cluster/volcano/{version}.jsonl")))
            .unwrap();
    let mut committed = BTreeMap::new();
    for line in recording.lines() {
        let mut call: Value = serde_json::from_str(line).unwrap();
        let verb = call["verb"].as_str().unwrap().to_owned();
        if let Some(task) = call["request"].get_mut("task") {
            let pod = pods.iter().find(|pod| name(pod) == task["Name"]).unwrap();
            task["Pod"]["metadata"]["uid"] = pod["metadata"]["uid"].clone();
            match verb.as_str() {
                "allocate" => drop(committed.insert(name(pod), task.clone())),
                "deallocate" => drop(committed.remove(name(pod))),
                _ => {}
            }
        }
        assert_eq!(bridge.verb(&verb, call["request"].take()).await, call["reply"], "{verb}");
    }
    let bindings = committed
        .values()
        .map(|task| bridge.send_binding(&task["Pod"], task["NodeName"].as_str().unwrap()));
    assert_eq!(join_all(bindings).await, vec![Ok(()); 4]);
    expect_outcome(&bridge).await;
    bridge.finish().await;
}
