//! What HAMi's NVIDIA plugin does besides in MIG mode.

use serde_json::Value;

use super::Client;
use crate::harness::{PODS, annotation, list, text};

pub const ALLOCATIONS: &str = "hami.io/vgpu-mig-allocations";

/// The container's position, the card, and the first and last memory slice of each instance.
pub fn instances(pod: &Value) -> Vec<(u64, String, u64, u64)> {
    let all: Value = annotation(pod, ALLOCATIONS).unwrap_or("[]").parse().unwrap();
    let read = |it: &Value| {
        let [start, size] = ["start", "size"].map(|key| it["placement"][key].as_u64().unwrap());
        (
            it["containerIndex"].as_u64().unwrap(),
            text(&it["gpuUUID"]).into(),
            start,
            start + size - 1,
        )
    };
    list(&all).iter().map(read).collect()
}

/// The devices of the `nth` container that has any, named as the fake NVML names them.
pub fn devices(pod: &Value, nth: usize) -> Option<String> {
    let all = instances(pod);
    let own = all.chunk_by(|a, b| a.0 == b.0).nth(nth)?.iter();
    let name = |(_, card, first, last): &(u64, String, u64, u64)| {
        format!("MIG-{card}-{first}-{}", last - first + 1)
    };
    Some(Vec::from_iter(own.map(name)).join(","))
}

/// It fails beside a terminating pod's instance, and if the pod changes meanwhile.
pub async fn cut(api: &Client, node: &str, pod: &Value) -> Result<(), String> {
    let pods =
        api.get(&format!("{PODS}?fieldSelector=spec.nodeName={node},status.phase!=Failed")).await?;
    for other in list(&pods["items"]).iter().filter(|it| !instances(it).is_empty()) {
        if other["metadata"]["uid"] == pod["metadata"]["uid"] {
            if other["metadata"]["labels"]["hami.io/vgpu-node"].is_string() {
                return Err("the pod was labelled while its instances were cut".into());
            }
        } else if other["metadata"]["deletionTimestamp"].is_string() {
            return Err("an instance that is in use cannot be destroyed".into());
        } else {
            for (_, card, first, last) in instances(pod) {
                let overlaps =
                    |it: &(u64, String, u64, u64)| it.1 == card && it.2 <= last && first <= it.3;
                assert!(!instances(other).iter().any(overlaps), "two instances overlap on {card}");
            }
        }
    }
    Ok(())
}
