//! The independent checker. It reads only the API server and what the kubelet mounted, and shares
//! no code with toposched.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::kubelet::{Mounts, card_count, containers, mount_key};
use super::{ALLOCATED, Api, NODES, PODS, REGISTER, annotation, name};

/// Memory, cores and slots, by card.
pub type Amounts = BTreeMap<String, [u64; 3]>;

/// Panics at any card that is over-promised and any container that got other cards than its
/// record says. Returns what is promised of each registered card in use.
pub async fn check(api: &Api, mounts: &Mounts) -> Amounts {
    let mut promised = Amounts::new();
    for pod in api.list(PODS).await {
        assert_ne!(
            pod["status"]["reason"],
            "UnexpectedAdmissionError",
            "{}: {}",
            name(&pod),
            pod["status"]
        );
        let finished = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        if pod["spec"]["nodeName"].is_string() && !finished {
            combine(&mut promised, &peak_use(&pod, mounts), |a, b| a + b);
        }
    }
    let capacities: Amounts = api.list(NODES).await.iter().flat_map(capacities).collect();
    promised.retain(|card, _| capacities.contains_key(card));
    for (card, used) in &promised {
        let capacity = capacities[card];
        assert!(
            (0..3).all(|at| used[at] <= capacity[at]),
            "{card} is over-promised: {used:?} of {capacity:?}"
        );
    }
    promised
}

fn peak_use(pod: &Value, mounts: &Mounts) -> Amounts {
    let init_count = pod["spec"]["initContainers"].as_array().map_or(0, Vec::len);
    let mut entries =
        annotation(pod, ALLOCATED).unwrap_or_default().split(';').filter(|entry| !entry.is_empty());
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for (position, container) in
        containers(pod).enumerate().filter(|(_, container)| card_count(container) > 0)
    {
        let entry = entries.next().unwrap_or_else(|| panic!("{} lacks a record", name(pod)));
        if let Some(mounted) = mounts.get(&mount_key(pod, container)) {
            assert_eq!(mounted, entry, "{} got other cards than its record says", name(pod));
        }
        let cards: Amounts = entry.split_terminator(':').map(parse_card).collect();
        assert_eq!(cards.len(), card_count(container), "{} has too few distinct cards", name(pod));
        let nodes: BTreeSet<_> =
            cards.keys().map(|card| card.rsplit_once('-').unwrap().0).collect();
        assert!(
            nodes.into_iter().eq(pod["spec"]["nodeName"].as_str()),
            "{} has another node's cards",
            name(pod)
        );

        let mut now = running.clone();
        combine(&mut now, &cards, |a, b| a + b);
        combine(&mut peak, &now, u64::max);
        if position >= init_count || container["restartPolicy"] == "Always" {
            running = now;
        }
    }
    peak
}

fn parse_card(text: &str) -> (String, [u64; 3]) {
    let [id, "NVIDIA", memory, cores] = text.split(',').collect::<Vec<_>>()[..] else {
        panic!("bad card {text:?}")
    };
    assert_ne!(memory, "0", "no memory limit on {id}");
    (id.into(), [memory.parse().unwrap(), cores.parse().unwrap(), 1])
}

fn capacities(node: &Value) -> Amounts {
    let text = annotation(node, REGISTER).unwrap_or_default();
    let from_json = |card: &Value| {
        (
            card["id"].as_str().unwrap().into(),
            ["devmem", "devcore", "count"].map(|key| card[key].as_u64().unwrap()),
        )
    };
    let from_fields = |card: &str| match card.split(',').collect::<Vec<_>>()[..] {
        [id, slots, memory, cores, ..] => {
            Some((id.into(), [memory.parse().ok()?, cores.parse().ok()?, slots.parse().ok()?]))
        }
        _ => None,
    };
    match serde_json::from_str::<Vec<Value>>(text) {
        Ok(cards) => cards.iter().map(from_json).collect(),
        Err(_) => text.split(':').filter_map(from_fields).collect(),
    }
}

fn combine(into: &mut Amounts, more: &Amounts, combine: fn(u64, u64) -> u64) {
    for (card, amounts) in more {
        let total = into.entry(card.clone()).or_default();
        *total = [0, 1, 2].map(|at| combine(total[at], amounts[at]));
    }
}
