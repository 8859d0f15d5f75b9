//! Keeps what is known to be needed, so that a snapshot can be passed on. All else is dropped.

use std::mem::take;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::programs::{self, Program};
use super::{DAEMON_SETS, DEPLOYMENTS, NPU_POLICIES, Snapshot, WEBHOOKS};
use crate::device::hami::plugin_config;
use crate::device::{dra, fabric};
use crate::k8s::objects::{ConfigMap, Node, Object, Pod, annotations};
use crate::options::Options;
use crate::sync::{QUOTAS, original_of};
use crate::text::{glob, without_secrets};
use crate::workload::{self, JobObject, VolcanoGroup, kinds, train_job};
use crate::yaml;

const WEBHOOK_FIELDS: [&str; 8] = [
    "webhooks/*/name",
    "webhooks/*/rules",
    "webhooks/*/failurePolicy",
    "webhooks/*/timeoutSeconds",
    "webhooks/*/matchConditions",
    "webhooks/*/clientConfig/url",
    "webhooks/*/clientConfig/service/name",
    "webhooks/*/clientConfig/service/path",
];
/// A claim's opaque configuration may hold anything.
const CLAIM_FIELDS: [&str; 5] = [
    "spec/devices/requests",
    "spec/devices/constraints",
    "status/allocation/devices/results",
    "status/allocation/nodeSelector",
    "status/reservedFor",
];
const SCHEDULER_FIELDS: [&str; 15] = [
    "kind",
    "percentageOfNodesToScore",
    "profiles/*/schedulerName",
    "profiles/*/percentageOfNodesToScore",
    "extenders/*/urlPrefix",
    "extenders/*/*Verb",
    "extenders/*/weight",
    "extenders/*/httpTimeout",
    "extenders/*/ignorable",
    "extenders/*/managedResources",
    "tiers/*/plugins/*/name",
    "tiers/*/plugins/*/arguments/extender.urlPrefix",
    "tiers/*/plugins/*/arguments/extender.*Verb",
    "tiers/*/plugins/*/arguments/extender.ignorable",
    "tiers/*/plugins/*/arguments/extender.managedResources",
];

/// A pod that is redacted as it is read, so that the whole ones are never all in memory.
#[derive(Deserialize)]
#[serde(from = "Pod")]
pub(super) struct RedactedPod(pub Arc<Pod>);

impl From<Pod> for RedactedPod {
    fn from(mut whole: Pod) -> Self {
        // A file that was written by hand lacks what the API server would add.
        whole.metadata.namespace.get_or_insert_with(|| "default".into());
        let name = whole.full_name();
        whole.metadata.uid.get_or_insert(name);
        pod(&mut whole);
        // A clone has no spare capacity.
        Self(Arc::new(whole.clone()))
    }
}

impl Snapshot {
    /// Needs no settings, and leaves the programs' flags in the form in which they are read.
    pub(super) fn redact_objects(&mut self) {
        self.nodes.iter_mut().for_each(node);
        for (&kind, objects) in &mut self.others {
            objects.retain_mut(|object| other(kind, object).is_some());
        }
    }

    /// Each as the settings that were kept of it.
    pub fn scheduler_configs(&self) -> impl Iterator<Item = (&ConfigMap, Value)> {
        self.config_maps.iter().flat_map(|map| {
            let configs = map.data.iter().filter(|(key, text)| is_scheduler_config(key, text));
            configs.filter_map(move |(_, text)| Some((map, serde_json::from_str(text).ok()?)))
        })
    }

    pub(super) fn redact_config_maps(&mut self, options: &Options) {
        self.config_maps.retain_mut(|map| config_map(map, options));
    }
}

fn metadata(meta: &mut ObjectMeta) {
    meta.annotations.iter_mut().for_each(|all| all.retain(|key, _| annotations::is_read(key)));
    (meta.managed_fields, meta.finalizers) = (None, None);
}

fn node(node: &mut Node) {
    metadata(&mut node.metadata);
    // The kubelet's own conditions are on every node, and only one that is not ready is a fault.
    node.status.conditions.retain(|it| match &*it.r#type {
        "Ready" => it.status != "True",
        kind => !kind.ends_with("Pressure") && kind != "NetworkUnavailable",
    });
    for condition in &mut node.status.conditions {
        condition.message = without_secrets(&condition.message).into();
    }
}

fn pod(pod: &mut Pod) {
    let is_program = Program::of(pod).is_some();
    pod.job_hints = workload::job_hints(pod);
    metadata(&mut pod.metadata);
    for container in pod.spec.containers_mut() {
        container.args = if is_program { programs::known_arguments(container) } else { Vec::new() };
        (container.command, container.env) = (Vec::new(), Vec::new());
        if !is_program {
            container.image.clear();
        }
    }
    pod.spec.volumes.retain(|volume| is_program && volume.config_map.is_some());
    pod.status
        .conditions
        .retain(|condition| condition.status != "True" || condition.is_infeasible_resize());
    // The statuses say something only while the pod is being resized.
    let (requested, status) = (workload::requested(pod), &mut pod.status);
    let statuses =
        (take(&mut status.init_container_statuses), take(&mut status.container_statuses));
    if workload::requested(pod) != requested {
        (pod.status.init_container_statuses, pod.status.container_statuses) = statuses;
    }
    for condition in &mut pod.status.conditions {
        let is_shown = condition.r#type == "PodScheduled";
        condition.message =
            if is_shown { without_secrets(&condition.message).into() } else { String::new() };
    }
}

/// `None` if the object is of no interest.
fn other(kind: &str, object: &mut DynamicObject) -> Option<()> {
    let only = |fields: &[&str]| pick(&object.data, fields);
    object.data = match kind {
        DAEMON_SETS | DEPLOYMENTS => {
            let mut template =
                programs::template(object).filter(|pod| Program::of(pod).is_some())?;
            pod(&mut template);
            json!({"spec": {"replicas": object.data["spec"]["replicas"], "template": super::file::compact(&template)}})
        }
        WEBHOOKS => {
            let kept = only(&WEBHOOK_FIELDS);
            Some(kept.to_string()).filter(|text| {
                ["toposched", "hami.io", "/admit/"].iter().any(|part| text.contains(part))
            })?;
            kept
        }
        NPU_POLICIES => only(&[
            "status/phase",
            "status/conditions",
            "status/componentStatuses/*/name",
            "status/componentStatuses/*/state",
        ]),
        train_job::RUNTIMES | train_job::CLUSTER_RUNTIMES => runtime(&object.data),
        dra::CLAIMS => only(&CLAIM_FIELDS),
        dra::TEMPLATES => only(&["spec/spec/devices/requests", "spec/spec/devices/constraints"]),
        dra::CLASSES => only(&["spec/selectors", "spec/extendedResourceName"]),
        _ if dra::KINDS.contains(&kind) => only(&["spec"]),
        QUOTAS => only(&["spec/hard", "spec/scopes", "spec/scopeSelector"]),
        fabric::HYPER_NODES => only(&["spec"]),
        kinds::VOLCANO => only(&[&kinds::FIELDS[..], &VolcanoGroup::FIELDS].concat()),
        _ => only(&[&kinds::FIELDS[..], &JobObject::FIELDS].concat()),
    };
    object.types = None;
    let finalizers = object.metadata.finalizers.take().filter(|_| kind == dra::CLAIMS);
    metadata(&mut object.metadata);
    object.metadata.finalizers = finalizers;
    Some(())
}

/// Its pod templates are redacted as pods are.
fn runtime(whole: &Value) -> Value {
    const JOBS: &str = "/spec/template/spec/replicatedJobs";
    let mut kept = pick(whole, &train_job::FIELDS);
    let jobs = kept.pointer_mut(JOBS).and_then(Value::as_array_mut).into_iter().flatten();
    for (job, whole) in
        jobs.zip(whole.pointer(JOBS).and_then(Value::as_array).into_iter().flatten())
    {
        let mut template =
            Pod::deserialize(&whole["template"]["spec"]["template"]).unwrap_or_default();
        pod(&mut template);
        let labels = &whole["template"]["metadata"]["labels"];
        json_patch::merge(
            job,
            &json!({"template": {"metadata": {"labels": labels}, "spec": {"template": super::file::compact(&template)}}}),
        );
    }
    kept
}

/// Returns whether the ConfigMap is one of ours, a scheduler's or a device plugin's.
fn config_map(map: &mut ConfigMap, options: &Options) -> bool {
    map.metadata.annotations = None;
    let copied = original_of(map.name()).filter(|_| map.namespace_name() == options.namespace);
    let (namespace, name) = copied.unwrap_or((map.namespace_name(), map.name()));
    if let Some(key) = options.role(namespace, name).map(|role| role.key()) {
        map.data.retain(|own, _| key.is_none_or(|key| key == own));
        return true;
    }
    let plugin = map.data.get(plugin_config::KEY).and_then(|text| plugin_config::redacted(text));
    map.data.retain(|key, text| is_scheduler_config(key, text));
    for text in map.data.values_mut() {
        let config = yaml::parse::<Value>(text).unwrap_or_default();
        *text = pick(&config, &SCHEDULER_FIELDS).to_string();
    }
    map.data.extend(plugin.map(|text| (plugin_config::KEY.into(), text)));
    !map.data.is_empty()
}

/// kube-scheduler's, or Volcano's.
fn is_scheduler_config(key: &str, text: &str) -> bool {
    text.contains("KubeSchedulerConfiguration") || glob("*scheduler*.conf", key)
}

/// The parts of `value` at these paths, in which `*` stands for any run of characters.
fn pick(value: &Value, paths: &[&str]) -> Value {
    let within = |key: &str, part: &Value| {
        let steps = paths.iter().map(|path| path.split_once('/').unwrap_or((path, "")));
        let rests: Vec<&str> =
            steps.filter(|(step, _)| glob(step, key)).map(|(_, rest)| rest).collect();
        match part.as_str() {
            _ if rests.is_empty() => None,
            _ if !rests.contains(&"") => Some(pick(part, &rests)),
            Some(url) if key == "path" || key.to_lowercase().contains("url") => {
                Some(public_part(url).into())
            }
            _ => Some(part.clone()),
        }
    };
    match value {
        Value::Array(items) => items.iter().filter_map(|item| within("", item)).collect(),
        _ => value
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(key, part)| Some((key.clone(), within(key, part)?)))
            .collect(),
    }
}

/// A URL's host, and as much of its path as is one of our routes.
fn public_part(url: &str) -> String {
    let url = without_secrets(url);
    let start = url.find("//").map_or(0, |at| at + 2);
    let (origin, path) =
        url.split_at(url[start..].find(['/', '?']).map_or(url.len(), |at| start + at));
    let route = [
        "/volcano",
        "/cardless",
        "/admit/pod",
        "/admit/binding",
        "/admit/claim",
        "/admit/fallback",
    ]
    .into_iter()
    .find(|route| path.starts_with(route));
    format!("{origin}{}", route.unwrap_or_default())
}
