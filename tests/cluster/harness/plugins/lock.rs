//! The node lock, as the plugins that know it use it.

use serde_json::{Value, json};

use super::Client;
use crate::harness::{LOCK, NODES, annotation, name};

/// The pod that the lock names, unchecked.
pub async fn holder(api: &Client, node: &str) -> Result<Option<Value>, String> {
    let object = api.get(&format!("{NODES}/{node}")).await?;
    match annotation(&object, LOCK).unwrap_or_default().split(',').collect::<Vec<_>>()[..] {
        [_] => Ok(None),
        [time, namespace, name] if time.parse::<k8s_openapi::jiff::Timestamp>().is_ok() => {
            api.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).await.map(Some)
        }
        _ => Err("malformed node lock".into()),
    }
}

/// It gives up after a few conflicts, and then leaves the lock behind.
pub async fn release(api: &Client, node: &str, pod: &Value) -> Result<(), String> {
    let path = format!("{NODES}/{node}");
    for _ in 0..5 {
        let object = api.get(&path).await?;
        let own =
            |lock: &str| !lock.contains(',') || lock.ends_with(&format!(",default,{}", name(pod)));
        let unlock = json!({"metadata": {"annotations": {LOCK: null}, "resourceVersion": object["metadata"]["resourceVersion"]}});
        if !annotation(&object, LOCK).is_some_and(own) || api.patch(&path, unlock).await.is_ok() {
            break;
        }
    }
    Ok(())
}
