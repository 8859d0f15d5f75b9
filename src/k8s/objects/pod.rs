use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{NodeSelector, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Quantity, Resources, Strings, slim_metadata};
use crate::model::{NodeConstraints, PodRef};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pod {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
    /// Only in a snapshot, which keeps no variables.
    pub job_hints: JobHints,
}

/// What a job's controller says in its pods' variables.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobHints {
    pub nodes: Option<u32>,
    pub processes: Option<u32>,
    pub index: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub node_selector: Strings,
    pub scheduler_name: String,
    pub service_account_name: String,
    pub priority: i32,
    pub priority_class_name: String,
    pub preemption_policy: String,
    pub active_deadline_seconds: Option<u64>,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub overhead: Resources,
    pub resources: Requirements,
    pub resource_claims: Vec<PodClaim>,
    pub affinity: BTreeMap<String, Option<Affinity>>,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    pub scheduling_gates: Vec<Named>,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub resources: Requirements,
    pub restart_policy: Option<String>,
    pub env: Vec<Variable>,
    pub ports: Vec<Port>,
    pub security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub config_map: Option<Named>,
    pub persistent_volume_claim: Option<Value>,
    /// A snapshot has no use for it.
    #[serde(skip_serializing)]
    pub ephemeral: Option<Value>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub host_port: u32,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<String>,
    pub protocol: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContext {
    pub privileged: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirements {
    pub limits: Resources,
    pub requests: Resources,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<Value>,
    /// Its form differs between node and pod affinity.
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Value,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub when_unsatisfiable: String,
    pub topology_key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_skew: Option<i32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    /// Why the kubelet has rejected or evicted the pod. A snapshot has no use for these two.
    #[serde(skip_serializing)]
    pub reason: String,
    #[serde(skip_serializing)]
    pub message: String,
    pub start_time: Option<String>,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
    /// The claims that were made from the pod's templates.
    pub resource_claim_statuses: Vec<PodClaim>,
    pub extended_resource_claim_status: Option<ExtendedResourceClaim>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: Option<String>,
}

/// The claim that the scheduler has made for the pod's extended resources.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtendedResourceClaim {
    pub request_mappings: Vec<RequestMapping>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestMapping {
    pub resource_name: String,
}

/// What a container has now, which differs from its spec during a resize.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub resources: Option<Requirements>,
    pub allocated_resources: Resources,
}

/// Of a pod or of a node.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Pod {
    pub fn reference(&self) -> PodRef {
        let text = |field: &Option<String>| field.as_deref().unwrap_or_default().into();
        let meta = &self.metadata;
        PodRef { namespace: text(&meta.namespace), name: text(&meta.name), uid: text(&meta.uid) }
    }

    pub fn node(&self) -> Option<&str> {
        self.spec.node_name.as_deref().filter(|node| !node.is_empty())
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0)
    }

    pub fn age(&self, now: Timestamp) -> Duration {
        self.created().and_then(|at| now.duration_since(at).try_into().ok()).unwrap_or_default()
    }

    /// For each of its claims: the claim's name once it has one, and its template's.
    pub fn claims(&self) -> impl Iterator<Item = (Option<&str>, Option<&str>)> {
        self.spec.resource_claims.iter().map(|claim| {
            let made = self.status.resource_claim_statuses.iter().find(|it| it.name == claim.name);
            let name = made.unwrap_or(claim).resource_claim_name.as_deref();
            (name, claim.resource_claim_template_name.as_deref())
        })
    }

    /// The kubelet has admitted the pod, so every device plugin is done with it.
    pub fn has_started(&self) -> bool {
        self.status.start_time.is_some() || !matches!(&*self.status.phase, "" | "Pending")
    }

    /// It is on its way out, and its job may already have made another in its place.
    pub fn is_leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// It runs, and has not been called unready.
    pub fn is_up(&self) -> bool {
        self.status.phase == "Running" && self.failed_condition("Ready").is_none()
    }

    pub fn failed_condition(&self, name: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.r#type == name && condition.status == "False")
    }

    pub fn has_infeasible_resize(&self) -> bool {
        self.status.conditions.iter().any(Condition::is_infeasible_resize)
    }

    /// The scheduler has tried the pod and set it aside.
    pub fn is_unschedulable(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.reason == "Unschedulable")
    }

    /// Volcano has looked for a node and found none. It says otherwise of a pod that its queue holds back.
    pub fn fits_no_node_of_volcanos(&self) -> bool {
        let condition = self.failed_condition("PodScheduled");
        // The second is said of a pod that fits a node's totals, and perhaps none of its cards.
        let signs = [" nodes are unavailable: ", ", once resource is released"];
        condition.is_some_and(|it| signs.iter().any(|sign| it.message.contains(sign)))
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.metadata.owner_references.iter().flatten().find(|it| it.controller == Some(true))
    }
}

impl Condition {
    pub fn is_infeasible_resize(&self) -> bool {
        self.r#type == "PodResizePending" && self.reason == "Infeasible"
    }
}

impl PodSpec {
    pub fn node_constraints(&self) -> NodeConstraints {
        let affinity = self.affinity.get("nodeAffinity").and_then(Option::as_ref);
        NodeConstraints {
            node_name: self.node_name.clone(),
            selector: self.node_selector.clone(),
            affinity: affinity.and_then(|it| NodeSelector::deserialize(&it.required).ok()),
            tolerations: self.tolerations.clone(),
        }
    }

    /// Init containers first.
    pub fn containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.init_containers.iter_mut().chain(&mut self.containers)
    }
}

impl Container {
    pub fn extended_resources(&self) -> impl Iterator<Item = (&String, &Quantity)> {
        let only_requested = self
            .resources
            .requests
            .iter()
            .filter(|(name, _)| !self.resources.limits.contains_key(*name));
        self.resources.limits.iter().chain(only_requested).filter(|(name, _)| name.contains('/'))
    }

    /// The limit, else the request: for extended resources the two cannot differ.
    pub fn amount(&self, resource: &str) -> Option<&Quantity> {
        self.resources.limits.get(resource).or_else(|| self.resources.requests.get(resource))
    }
}
