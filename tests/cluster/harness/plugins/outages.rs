//! What a node shows when the stand-in for HAMi's NVIDIA plugin restarts, or a card dies.

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::kubelet::{Kubelet, STATUS_PERIOD};
use crate::harness::{Api, NODES, REGISTER, annotation, whole};

/// The kubelet rejects pods for a whole period before its node says so. The new process has
/// forgotten any dead card.
pub async fn restart(api: &Api, kubelet: &Kubelet, node: &'static str) {
    kubelet.behaviour.send_modify(|now| now.plugin_down.push(node));
    sleep(STATUS_PERIOD).await;
    offer(api, node, 0).await;
    sleep(STATUS_PERIOD / 10).await;
    kubelet.behaviour.send_modify(|now| now.plugin_down.retain(|down| *down != node));
    forget_dead_cards(api, node).await;
}

pub async fn forget_dead_cards(api: &Api, node: &str) {
    let cards = register(api, node, |card| card["health"] = json!(true)).await;
    offer(api, node, 10 * cards).await;
}

/// The kubelet hears of a fatal Xid at once, and withdraws the ten slots of one card.
pub async fn withdraw_card(api: &Api, node: &str) {
    let object = api.get(&format!("{NODES}/{node}")).await;
    let offered = object["status"]["allocatable"]["nvidia.com/gpu"].as_str().unwrap();
    offer(api, node, offered.parse::<usize>().unwrap() - 10).await;
}

/// Up to 30 s later, the registration says which card it was.
pub async fn name_dead_card(api: &Api, node: &str, card: usize) {
    let id = format!("{node}-{card}");
    let mark = |card: &mut Value| {
        if card["id"] == id {
            card.as_object_mut().unwrap().remove("health");
        }
    };
    register(api, node, mark).await;
}

pub async fn offer(api: &Api, node: &str, slots: usize) {
    api.patch(&format!("{NODES}/{node}/status"), json!({"status": {"allocatable": whole(slots)}}))
        .await;
}

/// Writes the node's cards again, in another order. Returns their number.
async fn register(api: &Api, node: &str, edit: impl FnMut(&mut Value)) -> usize {
    let object = api.get(&format!("{NODES}/{node}")).await;
    let mut cards: Vec<Value> =
        serde_json::from_str(annotation(&object, REGISTER).unwrap()).unwrap();
    cards.iter_mut().for_each(edit);
    cards.rotate_left(1);
    api.annotate_node(node, REGISTER, json!(cards).to_string()).await;
    cards.len()
}
