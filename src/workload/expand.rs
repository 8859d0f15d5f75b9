//! The pods that a workload's controller would make, with the markers that it would put on them.

use k8s_openapi::api::core::v1::Toleration;
use kube::core::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::RANK;
use super::kinds::{self, ASCEND_JOB, JOB, JOB_SET, RAY_CLUSTER, VOLCANO, VOLCANO_GROUP};
use crate::model::{MAX_GANG, Strings, Workload};

/// Other kinds have a `template` too, and not always of a pod.
const REPLICATORS: [&str; 4] = ["deployment", "statefulset", "replicaset", "replicationcontroller"];

/// What one object of a manifest comes to.
#[derive(Default)]
pub struct ExpandedWorkload {
    pub pods: Vec<Value>,
    /// Each with its kind and name.
    pub workloads: Vec<(&'static str, String, Workload)>,
    /// How many of the pods a Volcano job starts with.
    pub quorum: Option<usize>,
}

impl ExpandedWorkload {
    /// Empty for a kind that makes no pods. `name` stands for the object's own in job markers.
    pub fn of(object: &Value, name: &str) -> Result<Self, String> {
        let (mut expanded, spec) = (Self::default(), &object["spec"]);
        let kind = object["kind"].as_str().unwrap_or("pod").to_lowercase();
        let api = object["apiVersion"].as_str().unwrap_or_default();
        let mut fields = spec.as_object().into_iter().flatten();
        let roles = fields.find(|(key, _)| key.to_lowercase().ends_with("replicaspecs"));
        let known = kinds::all()
            .find(|known| known.starts_with(&format!("{kind}s.")) && known.ends_with(api));
        match (&*kind, roles) {
            ("pod", _) if spec["containers"].is_array() => expanded.pods.push(object.clone()),
            ("pod", _) if object["kind"].is_string() => return Err("it has no containers".into()),
            ("job", _) if spec["tasks"].is_array() => expanded.add_volcano_job(object, name)?,
            ("job", _) => expanded.add_job(object, name, &json!({}))?,
            ("cronjob", _) => expanded.add_job(&spec["jobTemplate"], name, &json!({}))?,
            ("jobset", _) => expanded.add_job_set(object, name)?,
            ("leaderworkerset", _) => expanded.add_leader_workers(spec, name)?,
            ("raycluster", _) => expanded.add_ray_cluster(object, spec, name)?,
            ("rayjob", _) if spec["rayClusterSpec"].is_object() => {
                expanded.add_ray_cluster(object, &spec["rayClusterSpec"], name)?
            }
            ("rayservice", _) => {
                expanded.add_ray_cluster(object, &spec["rayClusterConfig"], name)?
            }
            ("podgroup", _) => {
                let own_name = object["metadata"]["name"].as_str().unwrap_or_default();
                known.map_or(Ok(()), |kind| expanded.declare(kind, own_name, object).map(drop))?;
            }
            ("daemonset", _) => expanded.add(&spec["template"], 1, |_| json!({}))?,
            (_, Some((_, roles))) => {
                for (role, replicas) in roles.as_object().into_iter().flatten() {
                    expanded.add(
                        &replicas["template"],
                        count(&replicas["replicas"])?,
                        |index| {
                            json!({
                                "training.kubeflow.org/job-name": name,
                                "training.kubeflow.org/operator-name": format!("{kind}-controller"),
                                "training.kubeflow.org/replica-type": role.to_lowercase(),
                                "training.kubeflow.org/replica-index": index,
                            })
                        },
                    )?;
                }
                match known {
                    Some(ASCEND_JOB) => expanded.complete_ascend_job(object, name)?,
                    Some(kind) => drop(expanded.declare(kind, name, object)?),
                    None => {}
                }
            }
            _ if REPLICATORS.contains(&&*kind)
                || spec["template"]["spec"]["containers"].is_array() =>
            {
                expanded.add(
                    &spec["template"],
                    count(&spec["replicas"])?,
                    |index| match &*kind {
                        "statefulset" => {
                            json!({"statefulset.kubernetes.io/pod-name": format!("{name}-{index}")})
                        }
                        _ => json!({}),
                    },
                )?
            }
            _ => {}
        }
        Ok(expanded)
    }

    fn add(
        &mut self,
        template: &Value,
        count: u32,
        labels: impl Fn(&str) -> Value,
    ) -> Result<(), String> {
        if !template["spec"]["containers"].is_array() {
            return Err("a pod template has no containers".into());
        }
        if self.pods.len() + count as usize > MAX_GANG as usize {
            return Err(format!("more than {MAX_GANG} pods"));
        }
        for index in 0..count {
            let mut pod = template.clone();
            json_patch::merge(
                &mut pod,
                &json!({"metadata": {"labels": labels(&index.to_string())}}),
            );
            self.pods.push(pod);
        }
        Ok(())
    }

    fn declare(
        &mut self,
        kind: &'static str,
        name: &str,
        object: &Value,
    ) -> Result<(Workload, Strings), String> {
        if self.workloads.len() >= MAX_GANG as usize {
            return Err(format!("more than {MAX_GANG} jobs"));
        }
        let object = json!({"metadata": object.get("metadata").unwrap_or(&json!({})), "spec": object["spec"]});
        let object = DynamicObject::deserialize(object).map_err(|error| error.to_string())?;
        let workload = kinds::read(kind, &object);
        self.workloads.push((kind, name.into(), workload.clone()));
        Ok((workload, kinds::inherited_labels(&object)))
    }

    fn add_job(&mut self, job: &Value, name: &str, more_labels: &Value) -> Result<(), String> {
        let spec = &job["spec"];
        count(&spec["parallelism"])?;
        // Any number of pods may run one after another.
        if !spec["completions"].is_u64() {
            count(&spec["completions"])?;
        }
        let size = self.declare(JOB, name, job)?.0.size;
        self.add(&spec["template"], size, |index| {
            let index = (spec["completionMode"] == "Indexed").then_some(index);
            let mut labels = json!({"batch.kubernetes.io/job-name": name, "batch.kubernetes.io/job-completion-index": index});
            json_patch::merge(&mut labels, more_labels);
            labels
        })
    }

    fn add_job_set(&mut self, set: &Value, name: &str) -> Result<(), String> {
        self.declare(JOB_SET, name, set)?;
        for part in set["spec"]["replicatedJobs"].as_array().into_iter().flatten() {
            let (part_name, copies) =
                (part["name"].as_str().unwrap_or_default(), count(&part["replicas"])?);
            for copy in 0..copies {
                let labels = json!({
                    "jobset.sigs.k8s.io/jobset-name": name,
                    "jobset.sigs.k8s.io/replicatedjob-name": part_name,
                    "jobset.sigs.k8s.io/replicatedjob-replicas": copies.to_string(),
                    "jobset.sigs.k8s.io/job-index": copy.to_string(),
                });
                self.add_job(&part["template"], &format!("{name}-{part_name}-{copy}"), &labels)?;
            }
        }
        Ok(())
    }

    fn add_leader_workers(&mut self, spec: &Value, name: &str) -> Result<(), String> {
        let templates = &spec["leaderWorkerTemplate"];
        let (worker, size) = (&templates["workerTemplate"], count(&templates["size"])?);
        for (group, index) in (0..count(&spec["replicas"])?)
            .flat_map(|group| (0..size).map(move |index| (group, index)))
        {
            let template = templates.get("leaderTemplate").filter(|_| index == 0).unwrap_or(worker);
            self.add(template, 1, |_| {
                json!({
                    "leaderworkerset.sigs.k8s.io/name": name,
                    "leaderworkerset.sigs.k8s.io/size": size.to_string(),
                    "leaderworkerset.sigs.k8s.io/group-index": group.to_string(),
                    "leaderworkerset.sigs.k8s.io/worker-index": index.to_string(),
                })
            })?;
        }
        Ok(())
    }

    fn add_ray_cluster(&mut self, owner: &Value, spec: &Value, name: &str) -> Result<(), String> {
        self.declare(
            RAY_CLUSTER,
            name,
            &json!({"metadata": owner.get("metadata").unwrap_or(&json!({})), "spec": spec}),
        )?;
        self.add(&spec["headGroupSpec"]["template"], 1, |_| json!({}))?;
        for (position, group) in
            spec["workerGroupSpecs"].as_array().into_iter().flatten().enumerate()
        {
            ["replicas", "minReplicas", "numOfHosts"]
                .iter()
                .try_for_each(|key| count(&group[key]).map(drop))?;
            let (replicas, hosts) = kinds::ray_group_size(group);
            let group_name = group["groupName"].as_str().map_or(position.to_string(), Into::into);
            for replica in 0..replicas {
                self.add(&group["template"], hosts, |host| {
                    json!({
                        "ray.io/cluster": name,
                        "ray.io/group": group_name,
                        "ray.io/worker-group-replica-index": replica.to_string(),
                        "ray.io/worker-group-replica-name": (hosts > 1).then(|| format!("{group_name}-{replica}")),
                        "ray.io/replica-host-index": (hosts > 1).then_some(host),
                    })
                })?;
            }
        }
        Ok(())
    }

    /// MindCluster's operator ranks the pods, and copies the job's own keys to a Volcano PodGroup.
    fn complete_ascend_job(&mut self, job: &Value, name: &str) -> Result<(), String> {
        let roles = self.declare(ASCEND_JOB, name, job)?.0.roles;
        let first_worker =
            u32::from(roles.iter().any(|(role, &pods)| role != "worker" && pods > 0));
        for pod in &mut self.pods {
            let label = |key: &str| {
                pod["metadata"]["labels"][format!("training.kubeflow.org/replica-{key}")].as_str()
            };
            let index: u32 = label("index").and_then(|index| index.parse().ok()).unwrap_or(0);
            let rank = if label("type") == Some("worker") { index + first_worker } else { index };
            json_patch::merge(
                pod,
                &json!({"metadata": {"annotations": {RANK: rank.to_string(), VOLCANO_GROUP: name}}}),
            );
        }
        self.add_volcano_group(
            job,
            &job["spec"]["runPolicy"]["schedulingPolicy"]["minAvailable"],
            name,
        )
    }

    fn add_volcano_job(&mut self, job: &Value, name: &str) -> Result<(), String> {
        let spec = &job["spec"];
        for task in spec["tasks"].as_array().into_iter().flatten() {
            self.add(&task["template"], count(&task["replicas"])?, |index| {
                json!({
                    VOLCANO_GROUP: name,
                    "volcano.sh/job-name": name,
                    "volcano.sh/task-spec": task["name"],
                    "volcano.sh/task-index": index,
                })
            })?;
        }
        self.add_volcano_group(job, &spec["minAvailable"], name)
    }

    fn add_volcano_group(&mut self, job: &Value, least: &Value, name: &str) -> Result<(), String> {
        let least = least.as_u64().filter(|&least| least > 0).unwrap_or(self.pods.len() as u64);
        self.quorum = least.try_into().ok();
        let group = json!({"metadata": job.get("metadata").unwrap_or(&json!({})), "spec": {"minMember": least}});
        let (_, inherited) = self.declare(VOLCANO, name, &group)?;
        let scheduler =
            job["spec"]["schedulerName"].as_str().unwrap_or(crate::device::VOLCANO_SCHEDULER);
        for pod in &mut self.pods {
            let mut heir =
                json!({"metadata": {"labels": inherited}, "spec": {"schedulerName": scheduler}});
            json_patch::merge(&mut heir, pod);
            *pod = heir;
        }
        Ok(())
    }
}

/// The tolerations that the DaemonSet controller gives every pod.
pub fn daemon_tolerations() -> impl Iterator<Item = Toleration> {
    let states = [
        "not-ready",
        "unreachable",
        "disk-pressure",
        "memory-pressure",
        "pid-pressure",
        "unschedulable",
    ];
    states.into_iter().map(|state| Toleration {
        key: Some(format!("node.kubernetes.io/{state}")),
        operator: Some("Exists".into()),
        ..Toleration::default()
    })
}

/// A number of replicas, which is 1 if it is not given.
fn count(value: &Value) -> Result<u32, String> {
    let number = if value.is_null() { Some(1) } else { value.as_u64() };
    number.filter(|&number| number <= MAX_GANG.into()).map(|number| number as u32).ok_or_else(
        || {
            format!(
                "{} is not a number of pods from 0 to {MAX_GANG}",
                crate::text::quoted(&value.to_string())
            )
        },
    )
}
