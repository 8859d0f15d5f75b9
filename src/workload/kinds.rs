//! The objects beside the pods that say how large a gang is. A cluster may have none of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::core::DynamicObject;
use serde_json::Value;

use super::job;
use crate::k8s::objects::Object;
use crate::model::{Strings, Workload};

/// Each is `<plural>.<group>/<version>`.
pub const VOLCANO: &str = "podgroups.scheduling.volcano.sh/v1beta1";
pub const COSCHEDULING: &str = "podgroups.scheduling.x-k8s.io/v1alpha1";
pub const JOB: &str = "jobs.batch/v1";
pub const KUBEFLOW: [&str; 6] = [
    "pytorchjobs.kubeflow.org/v1",
    "tfjobs.kubeflow.org/v1",
    "paddlejobs.kubeflow.org/v1",
    "xgboostjobs.kubeflow.org/v1",
    "jaxjobs.kubeflow.org/v1",
    "mpijobs.kubeflow.org/v2beta1",
];

/// MindCluster's users write these on the job, whose controller copies them only to the PodGroup.
const INHERITED: [&str; 13] = [
    "huawei.com/schedule_policy",
    "huawei.com/scheduler.softShareDev.aicoreQuota",
    "huawei.com/scheduler.softShareDev.hbmQuota",
    "huawei.com/scheduler.softShareDev.policy",
    "ring-controller.atlas",
    "vnpu-level",
    "vnpu-dvpp",
    "npu-310-strategy",
    "duo",
    "distributed",
    "subHealthyStrategy",
    "fault-scheduling",
    "pod-rescheduling",
];

pub const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";

/// All that [`read`] looks at, beside the metadata.
pub const FIELDS: [&str; 7] = [
    "spec/minMember",
    "spec/minTaskMember",
    "spec/parallelism",
    "spec/completions",
    "spec/*ReplicaSpecs/*/replicas",
    "spec/*ReplicaSpecs/*/template/spec/containers/*/resources/limits",
    "status/succeeded",
];

pub fn all() -> impl Iterator<Item = &'static str> {
    [VOLCANO, COSCHEDULING, JOB].into_iter().chain(KUBEFLOW)
}

pub fn key(namespace: &str, name: &str) -> Arc<str> {
    format!("{namespace}/{name}").into()
}

pub fn read(kind: &str, object: &DynamicObject) -> Workload {
    let spec = &object.data["spec"];
    let count = |value: &Value| value.as_u64().map(|count| count.try_into().unwrap_or(u32::MAX));
    let role = |name: &String, count| (name.to_lowercase().into(), count);
    let (size, roles): (u32, BTreeMap<_, u32>) = match kind {
        VOLCANO | COSCHEDULING => {
            let tasks = spec["minTaskMember"].as_object().into_iter().flatten();
            let roles = tasks.filter_map(|(name, least)| {
                Some(role(name, count(least).filter(|&least| least > 0)?))
            });
            (count(&spec["minMember"]).unwrap_or(1), roles.collect())
        }
        JOB => {
            let at_once = count(&spec["parallelism"]).unwrap_or(1);
            (at_once.min(count(&spec["completions"]).unwrap_or(at_once)), BTreeMap::new())
        }
        _ => {
            let specs = spec
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| key.ends_with("ReplicaSpecs"));
            let replicas = |replica: &Value| {
                if wants_devices(replica) { count(&replica["replicas"]).unwrap_or(1) } else { 0 }
            };
            let roles: BTreeMap<_, _> = specs
                .filter_map(|(_, specs)| specs.as_object())
                .flatten()
                .map(|(name, replica)| role(name, replicas(replica)))
                .collect();
            (roles.values().fold(0, |sum, &count| sum.saturating_add(count)), roles)
        }
    };
    let to_do = count(&spec["completions"])
        .map(|all| all.saturating_sub(count(&object.data["status"]["succeeded"]).unwrap_or(0)));
    let finished = to_do.map_or(0, |to_do| size.saturating_sub(to_do));
    let locality = job::locality(object).map_err(|why| format!("on {}: {why}", object.name()));
    Workload { size, roles, finished, locality }
}

/// The labels and annotations of a PodGroup that count as its pods' own.
pub fn inherited_labels(group: &DynamicObject) -> Strings {
    INHERITED.iter().filter_map(|&key| Some((key.into(), group.marker(key)?.into()))).collect()
}

fn wants_devices(replica: &Value) -> bool {
    let containers = replica["template"]["spec"]["containers"].as_array().into_iter().flatten();
    let mut limits =
        containers.filter_map(|container| container["resources"]["limits"].as_object()).flatten();
    limits.any(|(resource, amount)| resource.contains('/') && *amount != 0 && *amount != "0")
}
