//! The pod annotations with which HAMi's users steer placement.
//!
//! HAMi passes over a policy name that it does not know, so manifests may carry such names, and
//! they are passed over here too.

use crate::k8s::objects::{Object, Pod};
use crate::model::{CardRequest, FillWeights, Packing, Selector};
use crate::text::{comma_list, quoted};

const NODE_POLICY: &str = "hami.io/node-scheduler-policy";
const CARD_POLICY: &str = "hami.io/gpu-scheduler-policy";
const SCORING_WEIGHTS: &str = "hami.io/device-scoring-weights";

/// Each item is compared with every card of every node.
const MAX_LIST_ITEMS: usize = 1024;

pub fn node_packing(pod: &Pod) -> Option<Packing> {
    packing(pod, NODE_POLICY)
}

/// Adds the pod's preferences for the choice among a node's cards.
pub fn steer(pod: &Pod, request: CardRequest) -> Result<CardRequest, String> {
    let idle_only = names(pod, CARD_POLICY).any(|name| name == "mutex");
    Ok(CardRequest {
        idle_only,
        packing: packing(pod, CARD_POLICY),
        fill_weights: fill_weights(pod)?,
        ..request
    })
}

pub fn id_selectors(pod: &Pod, wanted: &str, unwanted: &str) -> Result<Vec<Selector>, String> {
    let wanted = selector(pod, wanted, |ids| Selector::Id { ids, wanted: true })?;
    Ok(wanted
        .into_iter()
        .chain(selector(pod, unwanted, |ids| Selector::Id { ids, wanted: false })?)
        .collect())
}

fn packing(pod: &Pod, key: &str) -> Option<Packing> {
    names(pod, key).find_map(|name| match name.as_str() {
        "binpack" => Some(Packing::Binpack),
        "spread" => Some(Packing::Spread),
        _ => None,
    })
}

fn names(pod: &Pod, key: &str) -> impl Iterator<Item = String> {
    comma_list(pod.annotation(key).unwrap_or_default()).map(str::to_lowercase)
}

fn fill_weights(pod: &Pod) -> Result<FillWeights, String> {
    let Some(text) = pod.annotation(SCORING_WEIGHTS) else {
        return Ok(FillWeights::default());
    };
    let weight = |name: &str| {
        let mut pairs = comma_list(text).filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?.1.trim().parse::<u32>().ok()
    };
    match (weight("slot"), weight("core"), weight("memory")) {
        (Some(slots), Some(cores), Some(memory))
            if slots | cores | memory > 0 && comma_list(text).count() == 3 =>
        {
            Ok(FillWeights { memory, cores, slots })
        }
        _ => Err(format!(
            "{SCORING_WEIGHTS} is {}; write it like slot=1,core=1,memory=3",
            quoted(text)
        )),
    }
}

/// The selector that `make` builds from the comma list under `key`. A blank list is no constraint.
pub fn selector(
    pod: &Pod,
    key: &str,
    make: fn(Vec<String>) -> Selector,
) -> Result<Option<Selector>, String> {
    let items = comma_list(pod.annotation(key).unwrap_or_default());
    match items.clone().count() {
        0 => Ok(None),
        1..=MAX_LIST_ITEMS => Ok(Some(make(items.map(str::to_owned).collect()))),
        _ => Err(format!("{key} lists more than {MAX_LIST_ITEMS} items")),
    }
}

pub fn go_bool(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}
