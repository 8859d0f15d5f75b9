//! MindCluster's plugin knows no lock. Of the pods that ask for as much as the kubelet does, it
//! serves the one with the oldest `predicate-time`. If there is none, it looks twice more.

use std::time::Duration;

use serde_json::Value;

use super::{Client, Plugin};
use crate::harness::fleet::{CHIP_CORES, CORE_QUOTA};
use crate::harness::{PODS, annotation, list, name};

const TIME: &str = "predicate-time";
const REAL: &str = "huawei.com/AscendReal";

pub async fn allocate(
    mode: Plugin,
    api: &Client,
    node: &Value,
    resource: &str,
    count: usize,
) -> Result<String, String> {
    if mode == Plugin::Chips && node["status"]["capacity"][resource] == *count.to_string() {
        let prefix = resource.strip_prefix("huawei.com/").unwrap();
        return Ok((0..count).map(|chip| format!("{prefix}-{chip}")).collect::<Vec<_>>().join(","));
    }
    let amount = |pod: &Value| {
        let chips = annotation(pod, resource)?;
        match (mode, chips.split_once("-vir")) {
            (Plugin::SoftShare, _) => annotation(pod, CORE_QUOTA)?.parse().ok(),
            (Plugin::Templates, Some((_, template))) => template[..2].parse().ok(),
            (Plugin::Templates, None) => Some(chips.split(',').count() * CHIP_CORES),
            _ => Some(chips.split(',').count()),
        }
    };
    let time = |pod: &Value| annotation(pod, TIME).and_then(|time| time.parse::<u64>().ok());
    let active = format!(
        "{PODS}?fieldSelector=spec.nodeName={},status.phase!=Failed,status.phase!=Succeeded",
        name(node)
    );
    let is_waiting = |pod: &&Value| {
        amount(pod) == Some(count)
            && time(pod) != Some(u64::MAX)
            && pod["metadata"]["deletionTimestamp"].is_null()
    };
    let mut tries = 1..3;
    let pod = &loop {
        let pods = api.get(&active).await?;
        let waiting = list(&pods["items"]).iter().filter(is_waiting);
        match (waiting.min_by_key(|pod| time(pod).unwrap_or(u64::MAX)), tries.next()) {
            (Some(pod), _) => break pod.clone(),
            (None, Some(_)) => tokio::time::sleep(Duration::from_secs(1)).await,
            (None, None) => return Err("no pod is waiting".into()),
        }
    };
    api.annotate(pod, TIME, &u64::MAX.to_string()).await?;

    let chips = annotation(pod, resource).unwrap();
    let real = match (mode, chips.split_once('-')) {
        (Plugin::Templates, Some((chip, _))) => format!("Ascend310P-{count}c-100-{chip}"),
        _ => physical(node, chips),
    };
    if annotation(pod, REAL).is_none() {
        api.annotate(pod, REAL, &real).await?;
    }
    Ok(chips.into())
}

/// On Ascend 950 a pod names its chips by `DeviceID`.
fn physical(node: &Value, chips: &str) -> String {
    let infos: Value =
        serde_json::from_str(annotation(node, "baseDeviceInfos").unwrap_or("{}")).unwrap();
    let translate = |chip| {
        let renumbered = infos
            .as_object()
            .unwrap()
            .iter()
            .find(|(_, info)| format!("npu-{}", info["DeviceID"]) == chip);
        renumbered.map_or(chip, |(name, _)| name.as_str())
    };
    chips.split(',').map(translate).collect::<Vec<&str>>().join(",")
}
