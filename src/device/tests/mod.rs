mod ascend;
mod conditions;
mod fabric;
mod faults;
mod fuzz;
mod jobs;
mod metax;
mod nvidia;
mod vendors;

use serde_json::{Value, json};

use super::*;
use crate::model::{CardRequest, Link, Memory, Outage, Share};

fn read_node(node: Value, topology: &str) -> NodeReading {
    let data = NodeData { node: &serde_json::from_value(node).unwrap(), device_info: None };
    Codecs::default().node(data, &Topology::parse(topology).unwrap(), &Default::default())
}

fn node(annotations: Value) -> NodeReading {
    read_node(json!({"metadata": {"annotations": annotations}}), "")
}

fn pod(spec: Value, annotations: Value) -> Pod {
    serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap()
}

fn container(limits: Value) -> Value {
    json!({"name": "main", "resources": {"limits": limits}})
}

/// The count, memory and cores of the first way to serve a pod of one container.
fn asks(codecs: &Codecs, limits: Value) -> Result<Option<(usize, Memory, u32)>, String> {
    let request = codecs
        .request(&pod(json!({"containers": [container(limits)]}), json!({})), &Default::default());
    let first = |cards: &CardRequest| {
        (cards.containers[0].count, cards.containers[0].memory, cards.containers[0].cores)
    };
    request.map(|request| request.cards.first().map(first)).map_err(|refusal| refusal.to_string())
}
