//! The objects beside the pods that say how large a gang is. A cluster may have none of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::core::DynamicObject;
use serde_json::Value;

use super::{job, recovery};
use crate::k8s::objects::Object;
use crate::model::{Strings, Workload};

/// Each is `<plural>.<group>/<version>`.
pub const VOLCANO: &str = "podgroups.scheduling.volcano.sh/v1beta1";
pub const COSCHEDULING: &str = "podgroups.scheduling.x-k8s.io/v1alpha1";
pub const JOB: &str = "jobs.batch/v1";
pub const JOB_SET: &str = "jobsets.jobset.x-k8s.io/v1alpha2";
pub const RAY_CLUSTER: &str = "rayclusters.ray.io/v1";
pub const LEADER_WORKER_SET: &str = "leaderworkersets.leaderworkerset.x-k8s.io/v1";
pub const ASCEND_JOB: &str = "ascendjobs.mindxdl.gitee.com/v1";
/// The kinds whose controllers are built on Kubeflow's, and label their pods alike.
pub const KUBEFLOW: [&str; 7] = [
    ASCEND_JOB,
    "pytorchjobs.kubeflow.org/v1",
    "tfjobs.kubeflow.org/v1",
    "paddlejobs.kubeflow.org/v1",
    "xgboostjobs.kubeflow.org/v1",
    "jaxjobs.kubeflow.org/v1",
    "mpijobs.kubeflow.org/v2beta1",
];

/// The two replicated jobs of Kubeflow Trainer's MPI runtimes, which work as one.
pub const MPI_ROLES: [&str; 2] = ["launcher", "node"];

/// MindCluster's users write these on the job, whose controller copies them only to the PodGroup.
const INHERITED: [&str; 10] = [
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
];

pub const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";

/// All that [`read`] looks at, beside the metadata.
pub const FIELDS: [&str; 24] = [
    "spec/minMember",
    "spec/minTaskMember",
    "spec/parallelism",
    "spec/completions",
    "spec/*ReplicaSpecs/*/replicas",
    "spec/*ReplicaSpecs/*/template/spec/containers/*/resources/limits",
    "spec/replicaSpecs/*/replicas",
    "spec/replicaSpecs/*/template/spec/containers/*/resources/limits",
    "spec/replicatedJobs/*/name",
    "spec/replicatedJobs/*/replicas",
    "spec/replicatedJobs/*/template/spec/parallelism",
    "spec/replicatedJobs/*/template/spec/completions",
    "spec/replicatedJobs/*/template/spec/template/spec/containers/*/resources/limits",
    "spec/workerGroupSpecs/*/groupName",
    "spec/workerGroupSpecs/*/numOfHosts",
    "spec/workerGroupSpecs/*/replicas",
    "spec/workerGroupSpecs/*/m*Replicas",
    "spec/workerGroupSpecs/*/suspend",
    "spec/leaderWorkerTemplate/subGroupPolicy",
    "spec/leaderWorkerTemplate/*Template/spec/containers/*/resources",
    "spec/leaderWorkerTemplate/*Template/spec/nodeSelector",
    "spec/leaderWorkerTemplate/*Template/spec/affinity/nodeAffinity",
    "spec/leaderWorkerTemplate/*Template/spec/tolerations",
    "status/succeeded",
];

pub fn all() -> impl Iterator<Item = &'static str> {
    [VOLCANO, COSCHEDULING, JOB, JOB_SET, RAY_CLUSTER, LEADER_WORKER_SET]
        .into_iter()
        .chain(KUBEFLOW)
}

pub fn key(namespace: &str, name: &str) -> Arc<str> {
    format!("{namespace}/{name}").into()
}

pub fn read(kind: &str, object: &DynamicObject) -> Workload {
    let spec = &object.data["spec"];
    let role = |name: &str, count| (name.to_lowercase().into(), count);
    let sum = |roles| {
        let Workload { size, roles, .. } = Workload::of_roles(roles);
        (size, roles)
    };
    let (size, roles): (u32, BTreeMap<_, u32>) = match kind {
        VOLCANO | COSCHEDULING => {
            let tasks = spec["minTaskMember"].as_object().into_iter().flatten();
            let roles = tasks.filter_map(|(name, least)| {
                Some(role(name, count(least).filter(|&least| least > 0)?))
            });
            (count(&spec["minMember"]).unwrap_or(1), roles.collect())
        }
        JOB => (job_size(spec), BTreeMap::new()),
        JOB_SET => {
            let jobs = spec["replicatedJobs"].as_array().into_iter().flatten();
            let size = |job: &Value| if wants_devices(job) { job_size(job) } else { 0 };
            let mpi_role = |job: &Value| {
                let name = job["name"].as_str().filter(|name| MPI_ROLES.contains(name))?;
                (count(&job["replicas"]).unwrap_or(1) == 1)
                    .then(|| role(name, size(&job["template"]["spec"])))
            };
            sum(jobs.filter_map(mpi_role).collect())
        }
        RAY_CLUSTER => {
            let groups = spec["workerGroupSpecs"].as_array().into_iter().flatten();
            let sizes = |group: &Value| {
                let (name, (replicas, hosts)) =
                    (group["groupName"].as_str().unwrap_or_default(), ray_group_size(group));
                [role(name, replicas.saturating_mul(hosts)), role(&ray_replica_role(name), hosts)]
            };
            (0, groups.flat_map(sizes).collect())
        }
        _ => {
            let specs = spec
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| key.to_lowercase().ends_with("replicaspecs"));
            let replicas = |replica: &Value| {
                if wants_devices(replica) { count(&replica["replicas"]).unwrap_or(1) } else { 0 }
            };
            let roles: BTreeMap<_, _> = specs
                .filter_map(|(_, specs)| specs.as_object())
                .flatten()
                .map(|(name, replica)| role(name, replicas(replica)))
                .collect();
            sum(roles)
        }
    };
    let to_do = count(&spec["completions"])
        .map(|all| all.saturating_sub(count(&object.data["status"]["succeeded"]).unwrap_or(0)));
    let finished = to_do.map_or(0, |to_do| size.saturating_sub(to_do));
    let locality = job::locality(object).map_err(|why| format!("on {}: {why}", object.name()));
    let has_unlike_leader = has_unlike_leader(&spec["leaderWorkerTemplate"]);
    Workload { size, roles, finished, has_unlike_leader, locality }
}

fn has_unlike_leader(group: &Value) -> bool {
    let needs = |template: &str| {
        let spec = &group[template]["spec"];
        let containers = spec["containers"].as_array().into_iter().flatten();
        let resources = containers.map(|it| &it["resources"]);
        let resources = resources.filter(|it| it.as_object().is_some_and(|it| !it.is_empty()));
        let nodes =
            [&spec["nodeSelector"], &spec["affinity"]["nodeAffinity"], &spec["tolerations"]];
        resources.chain(nodes).collect::<Vec<_>>()
    };
    let has_own_template = !group["leaderTemplate"].is_null();
    !group["subGroupPolicy"].is_null()
        || (has_own_template && needs("leaderTemplate") != needs("workerTemplate"))
}

/// The replicas of a group of Ray's workers, and the pods of each replica.
pub fn ray_group_size(group: &Value) -> (u32, u32) {
    let wanted = count(&group["replicas"]).max(count(&group["minReplicas"])).unwrap_or(0);
    let most = if group["suspend"] == true { Some(0) } else { count(&group["maxReplicas"]) };
    (wanted.min(most.unwrap_or(u32::MAX)), count(&group["numOfHosts"]).unwrap_or(1))
}

/// The role whose size is that of one replica of the group.
pub fn ray_replica_role(group: &str) -> String {
    format!("{group}/replica")
}

fn job_size(spec: &Value) -> u32 {
    let at_once = count(&spec["parallelism"]).unwrap_or(1);
    at_once.min(count(&spec["completions"]).unwrap_or(at_once))
}

fn count(value: &Value) -> Option<u32> {
    value.as_u64().map(|count| count.try_into().unwrap_or(u32::MAX))
}

/// The labels and annotations of a PodGroup that count as its pods' own.
pub fn inherited_labels(group: &DynamicObject) -> Strings {
    let keys = INHERITED.iter().chain(&recovery::JOB_KEYS);
    keys.filter_map(|&key| Some((key.into(), group.marker(key)?.into()))).collect()
}

fn wants_devices(replica: &Value) -> bool {
    replica["template"]["spec"]["containers"].as_array().into_iter().flatten().any(limits_devices)
}

pub(super) fn limits_devices(container: &Value) -> bool {
    let mut limits = container["resources"]["limits"].as_object().into_iter().flatten();
    limits.any(|(resource, amount)| resource.contains('/') && *amount != 0 && *amount != "0")
}
