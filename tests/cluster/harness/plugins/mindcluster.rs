//! MindCluster's plugin knows no lock. Of the pods that ask for as much as the kubelet does, it
//! serves the one with the oldest `predicate-time`.

use serde_json::Value;

use super::{Plugin, annotate, get};
use crate::harness::fleet::{CHIP_CORES, CORE_QUOTA};
use crate::harness::{Api, PODS, annotation, name};

const TIME: &str = "predicate-time";
const REAL: &str = "huawei.com/AscendReal";

pub async fn allocate(
    mode: Plugin,
    api: &Api,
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
    let pods = get(
        api,
        &format!(
            "{PODS}?fieldSelector=spec.nodeName={},status.phase!=Failed,status.phase!=Succeeded",
            name(node)
        ),
    )
    .await?;
    let waiting = pods["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|pod| amount(pod) == Some(count) && time(pod) != Some(u64::MAX));
    let pod = waiting.min_by_key(|pod| time(pod).unwrap_or(u64::MAX)).ok_or("no pod is waiting")?;
    annotate(api, pod, TIME, &u64::MAX.to_string()).await?;

    let chips = annotation(pod, resource).unwrap();
    let real = match (mode, chips.split_once('-')) {
        (Plugin::Templates, Some((chip, _))) => format!("Ascend310P-{count}c-100-{chip}"),
        _ => physical(node, chips),
    };
    if annotation(pod, REAL).is_none() {
        annotate(api, pod, REAL, &real).await?;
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
