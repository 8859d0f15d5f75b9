//! The configuration of the kube-scheduler that calls us.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::extender::{UNSAMPLED_NODES, calls, unmanaged};
use super::{Check, Context, Finding, each, text};
use crate::k8s::objects::{ConfigMap, Object};
use crate::text::some_of;
use crate::workload::containers;

/// The default plugins add up to 1200, and one point of ours is worth ten times the weight.
const LEAST_WEIGHT: u64 = 121;
const BIND_TIMEOUT: Duration = Duration::from_secs(30);

pub fn check(context: &Context) -> Vec<Finding> {
    configs(context)
        .iter()
        .flat_map(|(map, config)| {
            examine(context, &format!("ConfigMap {}", map.full_name()), config)
        })
        .collect()
}

pub fn profiles(context: &Context) -> Vec<String> {
    configs(context).iter().flat_map(|(_, config)| profiles_of(config)).map(Into::into).collect()
}

fn profiles_of(config: &Value) -> impl Iterator<Item = &str> {
    each(&config["profiles"])
        .map(|profile| profile["schedulerName"].as_str().unwrap_or("default-scheduler"))
}

fn looks_ours(extender: &Value) -> bool {
    ["toposched", ":9480"].iter().any(|part| text(&extender["urlPrefix"]).contains(part))
}

/// The one in our pod; else any that has our profile or our address.
fn configs<'a>(context: &'a Context) -> Vec<(&'a ConfigMap, Value)> {
    let all = context
        .snapshot
        .scheduler_configs()
        .filter(|(_, config)| config["kind"] == "KubeSchedulerConfiguration");
    let (mounted, mut others): (Vec<_>, Vec<_>) =
        all.partition(|(map, _)| context.own().any(|own| own.mounts(map)));
    let name = &context.app.options.scheduler_name;
    others.retain(|(_, config)| {
        profiles_of(config).any(|profile| profile == name)
            || each(&config["extenders"]).any(looks_ours)
    });
    if mounted.is_empty() { others } else { mounted }
}

fn examine(context: &Context, object: &str, config: &Value) -> Vec<Finding> {
    let entries = each(&config["extenders"])
        .filter(|extender| !text(&extender["urlPrefix"]).ends_with("/cardless"));
    let Some(extender) = entries.min_by_key(|extender| !looks_ours(extender)) else {
        return vec![Check::ExtenderVerb.error(
            object,
            "it has no extender, so pods are bound with no cards",
            "copy the entry from kube-scheduler.yaml in the chart",
        )];
    };
    let verbs = ["filter", "prioritize", "bind"].map(|verb| (format!("{verb}Verb"), verb));
    let mut findings = calls(object, &verbs, extender, "");
    if extender["weight"].as_u64() < Some(LEAST_WEIGHT) {
        findings.push(Check::ExtenderWeight.warning(
            object,
            "at this weight the scheduler's own scores can outweigh toposched's",
            "set weight: 200",
        ));
    }
    let timeout =
        text(&extender["httpTimeout"]).parse::<kube::core::Duration>().map(Duration::from);
    if !timeout.is_ok_and(|timeout| timeout >= BIND_TIMEOUT) {
        findings.push(Check::ExtenderTimeout.warning(
            object,
            "the scheduler times out while a bind is still queued for a device plugin",
            "set httpTimeout: 30s",
        ));
    }
    let share = |holder: &Value| holder["percentageOfNodesToScore"].as_u64();
    let mut profiles = each(&config["profiles"]).peekable();
    let samples = match profiles.peek() {
        None => share(config) < Some(100),
        Some(_) => profiles.any(|profile| share(profile).or(share(config)) < Some(100)),
    };
    if samples {
        let finding = Check::NodeSampling.error(
            object,
            "above 100 nodes the scheduler offers toposched only a sample of them, so pods that fit stay Pending",
            "set percentageOfNodesToScore: 100",
        );
        findings.push(finding.grave_if(context.snapshot.nodes.len() > UNSAMPLED_NODES));
    }
    let managed = each(&extender["managedResources"]);
    findings.extend(unmanaged(
        context,
        object,
        &managed.clone().map(|entry| text(&entry["name"])).collect(),
    ));
    let ignored = managed
        .filter(|entry| entry["ignoredByScheduler"] == true)
        .map(|entry| text(&entry["name"]));
    findings.extend(unlisted(context, object, &ignored.collect()));
    findings
}

/// Card memory and cores are on no node's list, so the scheduler must be told not to count them.
fn unlisted(context: &Context, object: &str, ignored: &BTreeSet<&str>) -> Option<Finding> {
    let pods = context.app.store.pending_pods();
    let of_cards: BTreeSet<String> = context
        .app
        .store
        .codecs()
        .slice_resources()
        .flat_map(|meter| [meter.memory.0, meter.cores])
        .collect();
    let requested = pods
        .iter()
        .flat_map(|pod| containers(pod))
        .flat_map(|(_, container)| container.extended_resources());
    let mut starved: BTreeSet<&String> =
        requested.map(|(name, _)| name).filter(|&name| of_cards.contains(name)).collect();
    starved.retain(|name| {
        !ignored.contains(name.as_str())
            && context.our_nodes().all(|node| node.offer(name).is_none())
    });
    let message = format!(
        "the scheduler refuses pods that request {}, which no node lists, before it asks toposched",
        some_of(&starved, 6)
    );
    (!starved.is_empty()).then(|| {
        Check::UnlistedResource.error(
            object,
            &message,
            "add that to managedResources, with ignoredByScheduler: true",
        )
    })
}
