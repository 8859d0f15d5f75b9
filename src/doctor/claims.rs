//! The webhook through which claims get their cards, and whether the schedulers accept its work.

use std::time::Duration;

use serde_json::Value;

use super::{Check, Context, Finding, each, text, webhooks};
use crate::device::age;
use crate::k8s::objects::{Object, Pod};
use crate::snapshot::WEBHOOKS;

/// A scheduler binds a pod within a second or two of allocating its claims.
const BIND_WITHIN: Duration = Duration::from_secs(60);

pub fn check(context: &Context) -> Vec<Finding> {
    let pods = context.app.store.pending_pods();
    let mut findings = Vec::from_iter(pods.iter().filter_map(|pod| not_accepted(context, pod)));
    let drivers = &context.app.options.dra_drivers;
    // Where toposched is not installed, the drivers are only those that it could serve.
    if drivers.is_empty()
        || context.snapshot.settings.dra_drivers.is_none()
        || context.snapshot.unread.contains(WEBHOOKS)
    {
        return findings;
    }
    match webhooks::find(context, "/admit/claim") {
        Some((object, hook)) => findings.extend(webhook(context, &object, hook, drivers)),
        None => findings.push(Check::ClaimWebhook.error(
            "Cluster",
            "no webhook reviews the allocations of claims, so the scheduler picks their devices",
            "install the chart with dra.drivers",
        )),
    }
    findings
}

fn webhook(context: &Context, object: &str, hook: &Value, drivers: &[String]) -> Option<Finding> {
    let mut resources = each(&hook["rules"]).flat_map(|rule| each(&rule["resources"]));
    let conditions = each(&hook["matchConditions"]).map(|it| text(&it["expression"]));
    let by_driver = conditions.filter(|rule| rule.contains(".driver"));
    let is_left_out = |driver: &&String| {
        by_driver.clone().any(|rule| !rule.split(['"', '\'']).any(|quoted| quoted == *driver))
    };
    let (message, fix) = if !resources
        .any(|it| ["resourceclaims/status", "resourceclaims/*", "*/*"].contains(&text(it)))
    {
        (
            "it is not called for allocations".into(),
            "give it a rule for UPDATE on resourceclaims/status",
        )
    } else if webhooks::fails_open(context, hook) {
        (
            "a claim that toposched has not seen may get a card that is held for another".into(),
            "set failurePolicy: Fail",
        )
    } else {
        let driver = drivers.iter().find(is_left_out)?;
        (
            format!("it is not called for the claims of the driver {driver}"),
            "add the driver to dra.drivers in the chart",
        )
    };
    Some(Check::ClaimWebhook.error(object, &message, fix))
}

/// A scheduler that rejects a changed allocation fails the pod in its DRA plugin, or leaves it unbound.
fn not_accepted(context: &Context, pod: &Pod) -> Option<Finding> {
    let view = context.app.engine.view();
    let said = pod.failed_condition("PodScheduled").map_or("", |condition| &condition.message);
    let is_in_plugin = said.contains("PreBind") && said.contains("DynamicResources");
    let is_passing = ["denied the request", "has been modified"].iter().any(|it| said.contains(it));
    let created = pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
    let is_late = created.is_some_and(|at| age(at, context.snapshot.taken_at) > BIND_WITHIN);
    let message = match view.ledger.own_claims(&pod.reference().uid).next() {
        _ if is_in_plugin && !is_passing => "the scheduler fails to write its claim".into(),
        Some(own) if is_late && !said.is_empty() => {
            format!(
                "its claim {} is allocated on {}, and the scheduler does not bind it",
                own.claim.name, own.node
            )
        }
        _ => return None,
    };
    Some(Check::ClaimNotAccepted.error(
        &format!("Pod {}", pod.full_name()),
        &format!("{message}; the scheduler says: {said}"),
        "check that the webhook answers; if the scheduler rejects the devices that toposched chose, remove the driver from dra.drivers",
    ))
}
