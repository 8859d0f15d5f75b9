//! MetaX's plugin is closed. As far as can be seen, it serves the pod in the lock, answers in the
//! pod's annotations, and unlocks; it never touches HAMi's `bind-phase`.

use serde_json::{Value, json};

use super::{Client, lock};
use crate::harness::annotation;

const STATUS: &str = "metax-tech.com/gpu-allocated-status";

pub async fn allocate(api: &Client, node: &str, count: usize) -> Result<String, String> {
    let pod = lock::holder(api, node).await?.ok_or("the node is not locked")?;
    let list =
        |key| serde_json::from_str::<Vec<Value>>(annotation(&pod, key).unwrap_or("[]")).unwrap();
    let (mut served, wanted) = (list(STATUS), list("metax-tech.com/gpu-devices-allocated"));
    let mut waiting =
        wanted.iter().enumerate().filter(|(_, cards)| **cards != json!([])).skip(served.len());
    let (index, cards) = waiting
        .next()
        .filter(|(_, cards)| cards.as_array().unwrap().len() == count)
        .ok_or("no such container")?;
    served.push(json!({"index": index, "status": "finished"}));
    api.annotate(&pod, STATUS, &json!(served).to_string()).await?;
    if waiting.next().is_none() {
        lock::release(api, node, &pod).await?;
    }
    Ok(cards.to_string())
}
