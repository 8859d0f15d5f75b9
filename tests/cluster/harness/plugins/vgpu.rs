//! Volcano's vGPU plugin serves the oldest pod that names its node, in whatever state that pod is.

use super::Client;
use crate::harness::{PODS, annotation, list};

pub const TO_ALLOCATE: &str = "volcano.sh/devices-to-allocate";
const TIME: &str = "volcano.sh/vgpu-time";
/// The tests' `gpuMemoryFactor`.
pub const UNIT_MIB: u64 = 1024;

pub async fn allocate(api: &Client, node: &str, count: usize) -> Result<String, String> {
    api.throttle(3).await;
    let pods = api.get(PODS).await?;
    let waiting = list(&pods["items"]).iter().filter(|pod| {
        annotation(pod, "volcano.sh/vgpu-node") == Some(node)
            && annotation(pod, TO_ALLOCATE).unwrap_or_default().matches(':').count() == count
    });
    let pod = waiting.min_by_key(|pod| annotation(pod, TIME).and_then(|it| it.parse::<u64>().ok()));
    let pod = pod.ok_or("cannot get valid pod")?;
    let entries = annotation(pod, TO_ALLOCATE).unwrap().split(';').enumerate();
    let (position, cards) = entries.into_iter().find(|(_, it)| !it.is_empty()).unwrap();
    assert!(position < list(&pod["spec"]["containers"]).len(), "the plugin would crash");
    api.annotate(pod, TO_ALLOCATE, "").await?;
    api.throttle(2).await;
    api.annotate(pod, TIME, &u64::MAX.to_string()).await?;
    api.annotate(pod, "volcano.sh/bind-phase", "success").await?;
    Ok(in_mebibytes(cards))
}

pub fn in_mebibytes(entry: &str) -> String {
    let card = |card: &str| {
        let fields: Vec<&str> = card.split(',').collect();
        format!(
            "{},NVIDIA,{},{}:",
            fields[0],
            fields[2].parse::<u64>().unwrap() * UNIT_MIB,
            fields[3]
        )
    };
    entry.split_terminator(':').map(card).collect()
}
