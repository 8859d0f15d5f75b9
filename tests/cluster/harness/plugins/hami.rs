//! HAMi's plugins believe the node lock, and without one take the first pod that looks right.

use serde_json::Value;

use super::{annotate, get, lock};
use crate::harness::{Api, PODS, annotation, name};

const PHASE: &str = "hami.io/bind-phase";

/// `ascend` is the chip's word, or `None` for NVIDIA.
pub async fn allocate(
    api: &Api,
    node: &str,
    ascend: Option<&str>,
    count: usize,
) -> Result<String, String> {
    let pod = guess_pod(api, node).await?;
    let key = format!("hami.io/{}-devices-to-allocate", ascend.unwrap_or("vgpu"));
    let mut entries: Vec<&str> = annotation(&pod, &key).unwrap_or_default().split(';').collect();
    let next = entries.iter_mut().find(|entry| !entry.is_empty()).map(std::mem::take);
    let Some(cards) = next.filter(|cards| cards.matches(':').count() == count) else {
        finish(api, node, &pod, "failed").await?;
        return Err(format!("pod {} has no entry of {count} cards left", name(&pod)));
    };
    let mounted = ascend.map_or(Ok(cards.into()), |word| cut_slices(&pod, word, cards))?;
    let rest = entries.join(";");
    annotate(api, &pod, &key, &rest).await?;
    // The Ascend plugin knows no vendor's word to look for, and so unlocks after one container.
    if !rest.contains("NVIDIA") {
        finish(api, node, &pod, "success").await?;
    }
    Ok(mounted)
}

/// Looks each chip up by its id, so that of two entries for one chip the last wins.
fn cut_slices(pod: &Value, word: &str, cards: &str) -> Result<String, String> {
    let infos = annotation(pod, &format!("huawei.com/{word}"))
        .and_then(|text| serde_json::from_str::<Vec<Value>>(text).ok());
    let cut = |card: &str| {
        let id = card.split(',').next()?;
        let info = infos.as_ref()?.iter().rfind(|info| info["UUID"] == id)?;
        Some(format!("{id},{word},{},{}:", info["memory"], info["core"].as_u64().unwrap_or(0)))
    };
    cards
        .split_terminator(':')
        .map(cut)
        .collect::<Option<_>>()
        .ok_or("a chip has no runtime info".into())
}

async fn guess_pod(api: &Api, node: &str) -> Result<Value, String> {
    if let Some(pod) = lock::holder(api, node).await? {
        return Ok(pod);
    }
    let pods = get(api, &format!("{PODS}?fieldSelector=spec.nodeName={node},status.phase=Pending"))
        .await?;
    let looks_right = |pod: &&Value| {
        annotation(pod, "hami.io/bind-time").is_some()
            && matches!(annotation(pod, PHASE), Some("allocating" | "success"))
            && annotation(pod, "hami.io/vgpu-node") == Some(node)
    };
    pods["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(looks_right)
        .cloned()
        .ok_or("no pod is being bound".into())
}

async fn finish(api: &Api, node: &str, pod: &Value, phase: &str) -> Result<(), String> {
    annotate(api, pod, PHASE, phase).await?;
    lock::release(api, node, pod).await
}
