//! A stand-in for HAMi's NVIDIA device plugin, with its flaw: it is not told which pod it serves,
//! so it believes the node lock, and without one takes the first pod that looks right.

use serde_json::{Value, json};

use super::{Api, LOCK, NODES, PODS, TO_ALLOCATE, annotation, name};

const PHASE: &str = "hami.io/bind-phase";

/// Serves one container, and returns the entry of the device list that it mounts.
pub async fn allocate(api: &Api, node: &str, count: usize) -> Result<String, String> {
    let pod = guess_pod(api, node).await?;
    let mut entries: Vec<&str> =
        annotation(&pod, TO_ALLOCATE).unwrap_or_default().split(';').collect();
    let next = entries.iter_mut().find(|entry| !entry.is_empty()).map(std::mem::take);
    let Some(cards) = next.filter(|cards| cards.matches(':').count() == count) else {
        finish(api, node, &pod, "failed").await?;
        return Err(format!("pod {} has no entry of {count} cards left", name(&pod)));
    };
    let rest = entries.join(";");
    annotate(api, &pod, TO_ALLOCATE, &rest).await?;
    if !rest.contains("NVIDIA") {
        finish(api, node, &pod, "success").await?;
    }
    Ok(cards.into())
}

async fn guess_pod(api: &Api, node: &str) -> Result<Value, String> {
    let object = get(api, &format!("{NODES}/{node}")).await?;
    match annotation(&object, LOCK).unwrap_or_default().split(',').collect::<Vec<_>>()[..] {
        [_] => {}
        [time, namespace, name] if time.parse::<k8s_openapi::jiff::Timestamp>().is_ok() => {
            return get(api, &format!("/api/v1/namespaces/{namespace}/pods/{name}")).await;
        }
        _ => return Err("malformed node lock".into()),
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
    let path = format!("{NODES}/{node}");
    // It gives up after a few conflicts, and then leaves the lock behind.
    for _ in 0..5 {
        let object = get(api, &path).await?;
        let own =
            |lock: &str| !lock.contains(',') || lock.ends_with(&format!(",default,{}", name(pod)));
        let unlock = json!({"metadata": {"annotations": {LOCK: null}, "resourceVersion": object["metadata"]["resourceVersion"]}});
        if !annotation(&object, LOCK).is_some_and(own)
            || api.send("PATCH", &path, Some(&unlock)).await.is_ok()
        {
            break;
        }
    }
    Ok(())
}

async fn get(api: &Api, path: &str) -> Result<Value, String> {
    api.send("GET", path, None).await.map_err(|error| error.to_string())
}

async fn annotate(api: &Api, pod: &Value, key: &str, value: &str) -> Result<(), String> {
    let patch = json!({"metadata": {"annotations": {key: value}}});
    api.send("PATCH", &format!("{PODS}/{}", name(pod)), Some(&patch))
        .await
        .map(drop)
        .map_err(|error| error.to_string())
}
