//! The device list on a pod: `id,vendor,memory,cores:` for each card, and `;` after each container.

use crate::model::{CardId, Grant, Lifetime, MAX_CARDS, Share, footprint};
use crate::text::quoted;

/// Far above any real pod; it bounds the work of adding a record up.
const MAX_GRANTS: usize = 8 * MAX_CARDS;

/// An id goes into these lists, where some characters mean something.
pub fn card_id(id: &str) -> Result<CardId, String> {
    let legal = (1..=256).contains(&id.len())
        && !id.contains([',', ':', ';', '['])
        && !id.contains(char::is_whitespace);
    legal.then(|| id.into()).ok_or_else(|| format!("{} is not a card id", quoted(id)))
}

/// Plugins from v2.9 find the container by position, so those without cards get an empty entry.
pub fn encode(vendor: &str, containers: &[impl AsRef<[Grant]>]) -> String {
    let card = |Grant { card, share, .. }: &Grant| {
        format!("{card},{vendor},{},{}:", share.memory, share.cores)
    };
    containers
        .iter()
        .map(|grants| grants.as_ref().iter().map(card).collect::<String>() + ";")
        .collect()
}

pub fn held(text: &str, lifetimes: &[Lifetime]) -> Result<Vec<Grant>, String> {
    peak_use(entries(text)?, lifetimes)
}

/// One for each container that has cards.
pub fn entries(text: &str) -> Result<Vec<Vec<Grant>>, String> {
    text.split(';').filter(|entry| has_cards(entry)).map(entry).collect()
}

/// Each grant of `entries` with its container's position in `text`, as hami-scheduler's metrics have
/// them. Empty if only the first container has cards, since the pod's hold then says the same.
pub fn by_container(text: &str, entries: &[Vec<Grant>]) -> Vec<(usize, Grant)> {
    let positions = text.split(';').enumerate().filter(|(_, entry)| has_cards(entry));
    let grants = positions
        .zip(entries)
        .flat_map(|((at, _), grants)| grants.iter().map(move |grant| (at, grant.clone())));
    let is_plain = entries.len() == 1 && text.split(';').next().is_some_and(has_cards);
    grants.take(if is_plain { 0 } else { MAX_GRANTS }).collect()
}

fn has_cards(entry: &str) -> bool {
    !entry.replace(':', "").trim().is_empty()
}

fn entry(text: &str) -> Result<Vec<Grant>, String> {
    text.split(':').map(str::trim).filter(|card| !card.is_empty()).map(grant).collect()
}

/// What a pod with these entries holds, given the lifetimes of its containers that request cards.
///
/// Positions in lists that HAMi wrote are unreliable, so filled entries are matched to those
/// containers in order. If the two differ in number, all entries are taken to run at once.
pub fn peak_use(
    mut entries: Vec<Vec<Grant>>,
    lifetimes: &[Lifetime],
) -> Result<Vec<Grant>, String> {
    entries.retain(|grants| !grants.is_empty());
    if !(1..=MAX_GRANTS).contains(&entries.iter().map(Vec::len).sum()) {
        return Err(format!("does not list 1 to {MAX_GRANTS} cards"));
    }
    let lifetime =
        |entry| if entries.len() == lifetimes.len() { lifetimes[entry] } else { Lifetime::Lasting };
    Ok(footprint(entries.iter().enumerate().map(|(entry, grants)| (lifetime(entry), &grants[..]))))
}

/// How many entries are left. The plugin blanks each as it serves it.
pub fn unserved(text: &str) -> usize {
    text.split(';').filter(|entry| entry.contains(',')).count()
}

fn grant(text: &str) -> Result<Grant, String> {
    let read = || {
        let mut fields = text.split(',').map(str::trim);
        // Releases to v2.9 append a MIG slot in brackets.
        let card = fields.next()?.split('[').next().filter(|id| !id.is_empty())?;
        let (memory, cores) = (fields.nth(1)?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Grant::new(card, Share { memory, cores, slots: 1 }))
    };
    read().ok_or_else(|| format!("has {}, which is not id,vendor,memory,cores", quoted(text)))
}
