//! What both schedulers must get right about their extender.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Check, Context, Finding};
use crate::device::dra;
use crate::text::some_of;

/// Neither scheduler samples a cluster of this size or less.
pub const UNSAMPLED_NODES: usize = 100;

/// Every verb is called, and no failure is passed over.
pub fn calls(
    object: &str,
    verbs: &[(String, &str)],
    settings: &Value,
    prefix: &str,
) -> Vec<Finding> {
    let missing = verbs.iter().filter(|(key, verb)| settings[key] != *verb).map(|(key, verb)| {
        Check::ExtenderVerb.error(
            object,
            &format!("toposched's {verb} is never called"),
            &format!("set {key}: {verb}"),
        )
    });
    let ignorable = &settings[format!("{prefix}ignorable")];
    let ignorable = (*ignorable == true || *ignorable == "true").then(|| {
        Check::ExtenderIgnorable.error(
            object,
            "when a call fails, the scheduler places the pod without toposched",
            &format!("set {prefix}ignorable: false"),
        )
    });
    missing.chain(ignorable).collect()
}

/// An empty list sends us every pod.
pub fn unmanaged(context: &Context, object: &str, managed: &BTreeSet<&str>) -> Option<Finding> {
    let mut missing = BTreeSet::new();
    context.app.engine.view().ledger.nodes().for_each(|info| {
        let advertised = info
            .inventory()
            .and_then(|cards| cards.advertised.as_ref())
            .map(|advertised| &advertised.resource);
        let pools = info
            .inventory()
            .into_iter()
            .flat_map(|cards| cards.cards())
            .filter_map(|card| card.pool.as_ref());
        missing.extend(
            pools.chain(advertised).filter(|resource| !managed.contains(&***resource)).cloned(),
        );
    });
    let has_claims = context.app.engine.view().ledger.nodes().any(|info| info.is_dra());
    if has_claims
        && context.snapshot.settings.dra_drivers.is_some()
        && !context.app.options.dra_drivers.is_empty()
        && !managed.contains(dra::MARKER)
    {
        missing.insert(dra::MARKER.into());
    }
    let message = format!("pods that request {} never reach toposched", some_of(&missing, 6));
    (!managed.is_empty() && !missing.is_empty())
        .then(|| Check::UnmanagedResource.error(object, &message, "add that to managedResources"))
}
