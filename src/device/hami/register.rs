//! The card list on a node, in the three encodings that HAMi's plugins have used.

use serde::Deserialize;

use super::mig;
use crate::model::{Card, MAX_CARDS, Outage, Share};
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
    #[serde(rename = "migProfiles")]
    profiles: Option<Vec<mig::Profile>>,
}

pub fn parse(text: &str) -> Result<Vec<Card>, String> {
    parse_grouped(text, None)
}

/// Cards with the same `group_by` in their `custominfo` count as one NUMA node.
pub fn parse_grouped(text: &str, group_by: Option<&str>) -> Result<Vec<Card>, String> {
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
    let groups = Vec::from_iter(
        entries.iter().take(MAX_CARDS).filter_map(|it| it.custominfo.get(group_by?).cloned()),
    );
    for entry in entries.iter_mut().filter(|_| !groups.is_empty()) {
        let own = group_by.and_then(|key| entry.custominfo.get(key));
        entry.numa = groups.iter().position(|group| Some(group) == own).map_or(-1, |at| at as i32);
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
            ..Entry::default()
        })
    };
    entry().ok_or_else(|| {
        format!("{} is not id,count,memory,cores,type,numa,health[,index,mode]", quoted(text))
    })
}

fn card(entry: Entry) -> Result<Card, String> {
    let is_mig = entry.mode == mig::MODE;
    let profiles = mig::profiles(entry.profiles.filter(|_| is_mig).unwrap_or_default())?;
    // Each instance's cores are rounded up, so they may add up to more than the card's.
    let spare = if profiles.is_empty() { 0 } else { entry.count.saturating_sub(1) };
    let outage = match (is_mig && profiles.is_empty(), entry.health) {
        (true, _) => Some(Outage::UnsupportedMode("MIG")),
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
        capacity: Share {
            memory: entry.devmem,
            cores: entry.devcore.saturating_add(spare),
            slots: entry.count,
        },
        profiles,
        outage,
        ..Card::default()
    })
}
