//! The independent checker. It reads only the API server and what the kubelet mounted, and shares
//! no code with toposched.

use std::collections::BTreeMap;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::Value;

use super::kubelet::{Mounts, REJECTED, containers, device_request, mount_key};
use super::records::{capacities, recorded};
use super::{Api, NODES, PODS, name};

/// Memory, cores and slots, by [`card_key`].
pub type Amounts = BTreeMap<String, [u64; 3]>;

/// Cards of the test nodes are called `<node>-<number>`, unless their contract names them.
pub fn card_key(node: &str, id: &str) -> String {
    if id.starts_with(&format!("{node}-")) { id.into() } else { format!("{node}/{id}") }
}

/// As [`check_cards`], and the kubelet has rejected no pod.
pub async fn check(api: &Api, mounts: &Mounts) -> Amounts {
    let promised = check_cards(api, mounts).await;
    if let Some(pod) = rejected(api).await.first() {
        panic!("{}: {}", name(pod), pod["status"]);
    }
    promised
}

pub async fn rejected(api: &Api) -> Vec<Value> {
    let mut failed = api.list(&format!("{PODS}?fieldSelector=status.phase=Failed")).await;
    failed.retain(|pod| pod["status"]["reason"] == REJECTED);
    failed
}

/// Panics at any card that is over-promised and any container that got other cards than its
/// record says. Returns what is promised of each registered card in use.
pub async fn check_cards(api: &Api, mounts: &Mounts) -> Amounts {
    let nodes = api.list(NODES).await;
    let mut promised = Amounts::new();
    for pod in api.list(PODS).await {
        let finished = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        if let Some(node) =
            nodes.iter().find(|node| pod["spec"]["nodeName"] == name(node) && !finished)
        {
            add(&mut promised, &peak_use(&pod, node, mounts));
        }
    }
    within_capacity(promised, &nodes)
}

/// Checks the cards of a pod's node at each change of any pod, until it is dropped.
pub async fn keep_checking(api: &Api) {
    let nodes = api.list(NODES).await;
    let bound = watcher::Config::default().fields("spec.nodeName!=,status.phase!=Failed");
    let mut events = watcher(kube::Api::<Pod>::all(api.0.clone()), bound).boxed();
    let mut held = BTreeMap::<(String, String), Amounts>::new();
    let key = |pod: &Pod| {
        (pod.spec.as_ref().unwrap().node_name.clone().unwrap(), pod.metadata.uid.clone().unwrap())
    };
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                let key = key(&pod);
                let node = nodes.iter().find(|node| name(node) == key.0).unwrap();
                held.insert(key, peak_use(&serde_json::json!(pod), node, &Mounts::new()));
                let mut promised = Amounts::new();
                held.iter()
                    .filter(|((on, _), _)| on == name(node))
                    .for_each(|(_, amounts)| add(&mut promised, amounts));
                within_capacity(promised, std::slice::from_ref(node));
            }
            Ok(Event::Delete(pod)) => drop(held.remove(&key(&pod))),
            Ok(Event::Init) => held.clear(),
            Ok(Event::InitDone) => {}
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

fn within_capacity(mut promised: Amounts, nodes: &[Value]) -> Amounts {
    let capacities: Amounts = nodes.iter().flat_map(capacities).collect();
    // A card may have left its node's inventory since; but it must have been that node's.
    promised.retain(|card, _| capacities.contains_key(card) || card.contains('/'));
    for (card, used) in &promised {
        let capacity = capacities.get(card).unwrap_or_else(|| panic!("there is no card {card}"));
        assert!(
            (0..3).all(|at| used[at] <= capacity[at]),
            "{card} is over-promised: {used:?} of {capacity:?}"
        );
    }
    promised
}

fn peak_use(pod: &Value, node: &Value, mounts: &Mounts) -> Amounts {
    let init_count = pod["spec"]["initContainers"].as_array().map_or(0, Vec::len);
    let requesting = containers(pod).enumerate().filter_map(|(position, container)| {
        Some((position, container, device_request(container)?))
    });
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for (nth, (position, container, (resource, count))) in requesting.enumerate() {
        let record = recorded(pod, node, nth, resource, count);
        let (entry, cards) = record.unwrap_or_else(|| {
            panic!("{} has no sound record: {}", name(pod), pod["metadata"]["annotations"])
        });
        if let Some(mounted) = mounts.get(&mount_key(pod, container)) {
            assert_eq!(*mounted, entry, "{} got other cards than its record says", name(pod));
        }
        let mut now = running.clone();
        add(&mut now, &cards);
        combine(&mut peak, &now, u64::max);
        if position >= init_count || container["restartPolicy"] == "Always" {
            running = now;
        }
    }
    peak
}

pub fn add(into: &mut Amounts, more: &Amounts) {
    combine(into, more, |a, b| a + b);
}

fn combine(into: &mut Amounts, more: &Amounts, combine: fn(u64, u64) -> u64) {
    for (card, amounts) in more {
        let total = into.entry(card.clone()).or_default();
        *total = [0, 1, 2].map(|at| combine(total[at], amounts[at]));
    }
}
