//! Kubeflow Trainer makes a JobSet of a TrainJob and the runtime that the job names.

use serde_json::{Value, json};

use super::kinds::{MPI_ROLES, VOLCANO_GROUP};

pub const RUNTIMES: &str = "trainingruntimes.trainer.kubeflow.org/v1alpha1";
pub const CLUSTER_RUNTIMES: &str = "clustertrainingruntimes.trainer.kubeflow.org/v1alpha1";

/// All that is read of a runtime, but for its pod templates.
pub const FIELDS: [&str; 6] = [
    "spec/mlPolicy/numNodes",
    "spec/mlPolicy/mpi/runLauncherAsNode",
    "spec/podGroupPolicy",
    "spec/template/spec/replicatedJobs/*/name",
    "spec/template/spec/replicatedJobs/*/replicas",
    "spec/template/spec/replicatedJobs/*/template/spec/parallelism",
];

const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";

pub fn is_runtime(object: &Value) -> bool {
    ["TrainingRuntime", "ClusterTrainingRuntime"].iter().any(|kind| object["kind"] == *kind)
}

/// The runtime that the job names. One with no namespace is taken to be in the job's.
pub fn runtime<'r>(job: &Value, namespace: &str, runtimes: &'r [Value]) -> Option<&'r Value> {
    let reference = &job["spec"]["runtimeRef"];
    let kind = reference["kind"].as_str().unwrap_or("ClusterTrainingRuntime");
    runtimes.iter().find(|it| {
        let (name, own) = (&it["metadata"]["name"], it["metadata"]["namespace"].as_str());
        it["kind"] == kind && *name == reference["name"] && own.is_none_or(|own| own == namespace)
    })
}

/// The JobSet, and the PodGroup if the runtime asks for one. `name` stands for the job's own.
pub fn objects(job: &Value, runtime: &Value, name: &str) -> Vec<Value> {
    let (spec, policy) = (&job["spec"], &runtime["spec"]["podGroupPolicy"]);
    let mut set = json!({"kind": "JobSet"});
    merge(&mut set, &runtime["spec"]["template"]);
    merge(
        &mut set,
        &json!({"metadata": {"labels": spec["labels"], "annotations": spec["annotations"]}}),
    );
    for patch in items(&spec["runtimePatches"]) {
        merge(&mut set, &patch["trainingRuntimeSpec"]["template"]);
    }
    let group = match (policy.get("coscheduling"), policy.get("volcano")) {
        (Some(_), _) => Some(("scheduling.x-k8s.io/v1alpha1", "scheduling.x-k8s.io/pod-group")),
        (_, Some(_)) => Some(("scheduling.volcano.sh/v1beta1", VOLCANO_GROUP)),
        _ => None,
    };
    let mut total = 0u64;
    let parts = set.pointer_mut("/spec/replicatedJobs").and_then(Value::as_array_mut);
    for part in parts.into_iter().flatten() {
        resize(part, &spec["trainer"], &runtime["spec"]["mlPolicy"]);
        let overrides = ["podSpecOverrides", "podTemplateOverrides"].map(|key| items(&spec[key]));
        for change in overrides.into_iter().flatten() {
            if items(&change["targetJobs"]).any(|target| target["name"] == part["name"]) {
                merge_into_pods(
                    part,
                    json!({"metadata": change["metadata"], "spec": change.get("spec").unwrap_or(change)}),
                );
            }
        }
        merge_into_pods(
            part,
            json!({"metadata": {"labels": group.map(|(_, key)| json!({key: name}))}}),
        );
        total = total.saturating_add(part["template"]["spec"]["parallelism"].as_u64().unwrap_or(1));
    }
    let group = group.map(|(api, _)| json!({"apiVersion": api, "kind": "PodGroup", "metadata": {"name": name}, "spec": {"minMember": total}}));
    group.into_iter().chain([set]).collect()
}

/// Gives one replicated job the number of pods and the resources that the TrainJob asks for.
fn resize(part: &mut Value, trainer: &Value, policy: &Value) {
    let [_, node] = MPI_ROLES;
    let is_trainer = part["template"]["metadata"]["labels"][STEP] == "trainer";
    let is_mpi_node = policy.get("mpi").is_some() && part["name"] == node;
    let launcher_works = policy["mpi"]["runLauncherAsNode"] == true;
    let nodes = trainer["numNodes"].as_u64();
    let pods = match (is_mpi_node, is_trainer && policy.get("mpi").is_none()) {
        (true, _) => nodes.map(|nodes| nodes.saturating_sub(launcher_works.into()).max(1)),
        (_, true) => nodes.or(policy["numNodes"].as_u64()),
        _ => None,
    };
    merge(part, &json!({"template": {"spec": {"parallelism": pods, "completions": pods}}}));
    if is_trainer || (is_mpi_node && launcher_works) {
        merge_into_pods(
            part,
            json!({"spec": {"containers": [{"name": node, "resources": trainer["resourcesPerNode"]}]}}),
        );
    }
}

fn merge_into_pods(part: &mut Value, template: Value) {
    merge(part, &json!({"template": {"spec": {"template": template}}}));
}

/// As a strategic merge patch does, it merges the items of a list by their names. Null changes nothing.
fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (_, Value::Null) => {}
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch.iter().filter(|(_, value)| !value.is_null()) {
                merge(target.entry(key).or_insert(json!({})), value);
            }
        }
        (Value::Array(target), Value::Array(patch))
            if patch.iter().all(|it| it["name"].is_string()) =>
        {
            for item in patch {
                match target.iter_mut().find(|known| known["name"] == item["name"]) {
                    Some(known) => merge(known, item),
                    None => target.push(item.clone()),
                }
            }
        }
        (target, _) => *target = patch.clone(),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
