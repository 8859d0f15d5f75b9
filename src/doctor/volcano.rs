//! Volcano's version, flags and configuration.

use serde_json::Value;

use super::extender::{UNSAMPLED_NODES, calls, unmanaged};
use super::{Check, Context, Finding, each, text};
use crate::device::VOLCANO_SCHEDULER;
use crate::k8s::objects::{ConfigMap, Object};
use crate::snapshot::{Installed, Program};

/// Earlier releases do not tell an extender what they allocate.
const OLDEST: (u32, u32) = (1, 13);
const VERBS: [(&str, &str); 5] = [
    ("predicate", "predicate"),
    ("prioritize", "prioritize"),
    ("allocateFunc", "allocate"),
    ("deallocateFunc", "deallocate"),
    ("onSessionClose", "close"),
];

pub fn check(context: &Context) -> Vec<Finding> {
    let is_wanted = context.own().any(|own| own.flag("volcano-listen").is_some());
    let has_bridge = bridges(context).next().is_some();
    let mut findings = Vec::new();
    for (map, config) in configs(context) {
        let object = format!("ConfigMap {}", map.full_name());
        match extender(&config) {
            Some(arguments) => findings.extend(examine(context, &object, &config, arguments)),
            // A second Volcano may be serving other nodes.
            None if has_bridge => {}
            None => {
                let message =
                    "Volcano does not call toposched, so it must be kept off toposched's nodes";
                findings.push(
                    Check::VolcanoNotBridged
                        .error(
                            &object,
                            message,
                            "give it the configuration in the Secret toposched-volcano",
                        )
                        .grave_if(is_wanted),
                );
            }
        }
    }
    for volcano in schedulers(context) {
        let calls_us = calls_us(context, volcano);
        let serves_others =
            context.own().next().is_some() && calls_us == Some(false) && (has_bridge || !is_wanted);
        findings.extend(too_old(volcano).map(|finding| finding.grave_if(!serves_others)));
        findings.extend(sampling(context, volcano).filter(|_| calls_us == Some(true)));
    }
    let silent = context.own().next().filter(|own| {
        has_bridge && own.flag("publish-capacity").is_none_or(|value| value == "false")
    });
    findings.extend(silent.map(|own| {
        Check::CapacityNotPublished.warning(
            &own.title(),
            "Volcano refuses pods that request card memory or cores, unless nodes list them",
            "run toposched with --publish-capacity",
        )
    }));
    findings
}

/// One for each Volcano: its Deployment, or else its pods.
pub fn schedulers<'a>(context: &'a Context) -> impl Iterator<Item = &'a Installed> {
    let all = || context.running(Program::Volcano);
    all().filter(move |volcano| {
        let owns_it = |other: &Installed| {
            other.kind != "Pod" && volcano.pod.full_name().starts_with(&other.pod.full_name())
        };
        volcano.kind != "Pod" || !all().any(owns_it)
    })
}

pub fn scheduler_names(context: &Context) -> impl Iterator<Item = String> {
    schedulers(context)
        .map(|volcano| volcano.flag("scheduler-name").unwrap_or(VOLCANO_SCHEDULER).into())
}

/// The configurations that call us.
pub fn bridges<'a>(context: &'a Context) -> impl Iterator<Item = &'a ConfigMap> {
    configs(context).filter(|(_, config)| extender(config).is_some()).map(|(map, _)| map)
}

/// `None` if its configuration is not known.
pub fn calls_us(context: &Context, volcano: &Installed) -> Option<bool> {
    configs(context)
        .find(|(map, _)| volcano.mounts(map))
        .map(|(_, config)| extender(&config).is_some())
}

fn configs<'a>(context: &'a Context) -> impl Iterator<Item = (&'a ConfigMap, Value)> {
    context.snapshot.scheduler_configs().filter(|(_, config)| config["kind"].is_null())
}

fn plugins(config: &Value) -> impl Iterator<Item = &Value> {
    each(&config["tiers"]).flat_map(|tier| each(&tier["plugins"]))
}

fn extender(config: &Value) -> Option<&Value> {
    let arguments = &plugins(config).find(|plugin| plugin["name"] == "extender")?["arguments"];
    text(&arguments["extender.urlPrefix"]).ends_with("/volcano").then_some(arguments)
}

fn examine(context: &Context, object: &str, config: &Value, arguments: &Value) -> Vec<Finding> {
    let verbs = VERBS.map(|(key, verb)| (format!("extender.{key}Verb"), verb));
    let mut findings = calls(object, &verbs, arguments, "extender.");
    if !text(&arguments["extender.onSessionOpenVerb"]).is_empty() {
        let message = "when the session-open call fails, Volcano places pods without toposched";
        findings.push(Check::SessionOpenVerb.error(
            object,
            message,
            "remove extender.onSessionOpenVerb",
        ));
    }
    let names = plugins(config).map(|plugin| text(&plugin["name"]));
    for name in names.filter(|name| *name == "deviceshare" || name.starts_with("volcano-npu")) {
        findings.push(Check::SecondAllocator.error(
            object,
            &format!("the plugin {name} gives out the same cards as toposched"),
            "remove that plugin",
        ));
    }
    findings.extend(unmanaged(
        context,
        object,
        &each(&arguments["extender.managedResources"]).map(text).collect(),
    ));
    findings
}

/// A tag such as `latest` says nothing. MindCluster's tags have its own version after Volcano's.
fn too_old(volcano: &Installed) -> Option<Finding> {
    let image = volcano
        .pod
        .spec
        .containers
        .iter()
        .map(|container| &container.image)
        .min_by_key(|image| !image.contains("scheduler"))?;
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    let mut numbers = tag.trim_start_matches('v').split(['.', '-']).map(str::parse::<u32>);
    let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    let message = format!("Volcano {tag} does not tell an extender what it allocates");
    (version < OLDEST).then(|| {
        Check::VolcanoTooOld.error(
            &volcano.title(),
            &message,
            "upgrade it to v1.13 or later; under the NPU Operator, set managed: false for it first",
        )
    })
}

fn sampling(context: &Context, volcano: &Installed) -> Option<Finding> {
    let number = |flag| volcano.flag(flag).and_then(|value| value.parse::<usize>().ok());
    let samples = number("percentage-nodes-to-find") < Some(100)
        && context.snapshot.nodes.len()
            > number("minimum-feasible-nodes").unwrap_or(UNSAMPLED_NODES);
    samples.then(|| {
        Check::NodeSampling.warning(
            &volcano.title(),
            "Volcano scores only some of the nodes that fit, so it may miss the best one",
            "run it with --percentage-nodes-to-find=100",
        )
    })
}
