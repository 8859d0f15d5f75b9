//! HAMi's plugins believe the node lock, and without one take the first pod that looks right.

use serde_json::Value;

use super::{Client, lock, mig};
use crate::harness::{PODS, annotation, name};

const PHASE: &str = "hami.io/bind-phase";

/// `stem` is the vendor's name in the keys of the pod's annotations.
pub async fn allocate(
    api: &Client,
    node: &str,
    stem: &str,
    count: usize,
) -> Result<String, String> {
    let ascend = Some(stem).filter(|it| it.starts_with("Ascend"));
    // For GetPreferredAllocation, the NVIDIA plugin reads the node and the pod once before.
    api.throttle(if ascend.is_some() { 1 } else { 3 }).await;
    let pod = guess_pod(api, node).await?;
    let [key, record] = super::lists(stem);
    let serve = async {
        let mut entries: Vec<_> = annotation(&pod, &key).unwrap_or_default().split(';').collect();
        let next = entries.iter_mut().find(|entry| !entry.is_empty()).map(std::mem::take);
        let cards = next.filter(|cards| cards.matches(':').count() == count);
        let cards =
            cards.ok_or(format!("pod {} has no entry of {count} cards left", name(&pod)))?;
        let mut mounted = ascend.map_or(Ok(cards.into()), |word| cut_slices(&pod, word, cards))?;
        let filled = |key| {
            annotation(&pod, key).unwrap_or_default().split(';').filter(|it| !it.is_empty()).count()
        };
        if let Some(devices) = mig::devices(&pod, filled(&record).saturating_sub(filled(&key))) {
            mig::cut(api, node, &pod).await?;
            mounted = devices;
        }
        // It reads the end of the list as one more entry, so the list grows at each call.
        let rest = entries.join(";") + ";";
        api.throttle(1).await;
        api.annotate(&pod, &key, &rest).await.map(|()| (mounted, rest))
    };
    let served: Result<_, String> = serve.await;
    let Ok((mounted, rest)) = served else {
        finish(api, node, &pod, "failed").await;
        return served.map(|(mounted, _)| mounted);
    };
    api.throttle(1).await;
    let still_exists = api.get(&format!("{PODS}/{}", name(&pod))).await.is_ok();
    // The Ascend plugin knows no vendor's word to look for, and so unlocks after one container.
    if still_exists && (ascend.is_some() || !rest.contains(',')) {
        finish(api, node, &pod, "success").await;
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

async fn guess_pod(api: &Client, node: &str) -> Result<Value, String> {
    let holder = lock::holder(api, node).await;
    api.throttle(1).await;
    if let Some(pod) = holder? {
        return Ok(pod);
    }
    let pods =
        api.get(&format!("{PODS}?fieldSelector=spec.nodeName={node},status.phase=Pending")).await?;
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

/// The plugin only logs a failure here.
async fn finish(api: &Client, node: &str, pod: &Value, phase: &str) {
    api.throttle(1).await;
    let _ = api.annotate(pod, PHASE, phase).await;
    api.throttle(3).await;
    let _ = lock::release(api, node, pod).await;
}
