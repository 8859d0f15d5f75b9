//! The card list on a node, in the three encodings that HAMi's plugins have used.

use serde::Deserialize;

use crate::model::{Card, Outage, Share};
use crate::text::quoted;

const DEFAULT_MODE: &str = "hami-core";

/// Go leaves out zero values, so a card with no `health` is unhealthy.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    id: String,
    index: u32,
    count: u32,
    devmem: u32,
    devcore: u32,
    #[serde(rename = "type")]
    model: String,
    numa: i32,
    mode: String,
    health: bool,
    custominfo: serde_json::Value,
}

pub fn parse(text: &str) -> Result<Vec<Card>, String> {
    let text = text.trim();
    let mut entries: Vec<Entry> = if text.starts_with('[') {
        crate::k8s::objects::json(text)?
    } else {
        text.split(':')
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
            .map(fields)
            .collect::<Result<_, _>>()?
    };
    if entries.iter().all(|entry| entry.index == 0) {
        // The oldest encoding has no index; the place in the list is the best guess.
        (0..).zip(&mut entries).for_each(|(index, entry)| entry.index = index);
    }
    entries.into_iter().map(card).collect()
}

/// `id,count,devmem,devcore,type,numa,health`, and from v2.5 `,index,mode`.
fn fields(text: &str) -> Result<Entry, String> {
    let fields: Vec<&str> = text.split(',').map(str::trim).collect();
    let entry = || {
        let ([id, count, devmem, devcore, model, numa, health], rest) =
            fields.split_first_chunk()?;
        let (index, mode) = match rest {
            [] => (0, DEFAULT_MODE),
            [index, mode] => (index.parse().ok()?, *mode),
            _ => return None,
        };
        Some(Entry {
            id: (*id).into(),
            index,
            count: count.parse().ok()?,
            devmem: devmem.parse().ok()?,
            devcore: devcore.parse().ok()?,
            model: (*model).into(),
            numa: numa.parse().ok()?,
            mode: mode.into(),
            health: super::annotations::go_bool(health)?,
            custominfo: serde_json::Value::Null,
        })
    };
    entry().ok_or_else(|| {
        format!("{} is not id,count,memory,cores,type,numa,health[,index,mode]", quoted(text))
    })
}

fn card(entry: Entry) -> Result<Card, String> {
    let outage = match (entry.mode.as_str(), entry.health) {
        ("mig", _) => Some(Outage::UnsupportedMode("MIG")),
        (_, false) => Some(Outage::Unhealthy),
        (_, true) => None,
    };
    Ok(Card {
        id: super::card_id(&entry.id)?,
        index: entry.index,
        model: entry.model.into(),
        mode: if entry.mode.is_empty() { DEFAULT_MODE.into() } else { entry.mode.into() },
        // The Ascend plugin names groups of linked chips in place of NUMA nodes.
        numa: entry.custominfo["NetworkID"].as_f64().map_or(entry.numa, |group| group as i32),
        capacity: Share { memory: entry.devmem, cores: entry.devcore, slots: entry.count },
        outage,
        ..Card::default()
    })
}
