//! The parts of Kubernetes objects that we read. The rest is skipped while parsing, which makes a
//! watch event several times cheaper than with the full types.

mod quantity;
mod selector;

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as full;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

pub use quantity::Quantity;
pub use selector::LabelSelector;

use crate::model::PodRef;
pub use crate::model::Strings;

pub type Resources = BTreeMap<String, Quantity>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub addresses: Vec<NodeAddress>,
    pub capacity: Resources,
    pub allocatable: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    pub r#type: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub data: Strings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub node_selector: Strings,
    pub scheduler_name: String,
    pub priority: i32,
    pub preemption_policy: String,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub overhead: Resources,
    pub affinity: BTreeMap<String, Option<Affinity>>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub resources: Requirements,
    pub restart_policy: Option<String>,
    pub env: Vec<Variable>,
    pub ports: Vec<Port>,
    pub security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub host_port: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SecurityContext {
    pub privileged: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub limits: Resources,
    pub requests: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Affinity {
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<IgnoredAny>,
    /// Its form differs between node and pod affinity.
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: serde_json::Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub when_unsatisfiable: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub start_time: Option<IgnoredAny>,
    pub conditions: Vec<PodCondition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodCondition {
    pub reason: String,
}

impl Node {
    /// How much of the resource the kubelet offers, if it lists it at all.
    pub fn offer(&self, resource: &str) -> Option<u64> {
        self.status.allocatable.get(resource).map(|amount| amount.lenient(0))
    }

    pub fn internal_address(&self) -> Option<&str> {
        self.status
            .addresses
            .iter()
            .find(|entry| entry.r#type == "InternalIP")
            .map(|entry| &*entry.address)
    }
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

    /// The scheduler has tried the pod and set it aside.
    pub fn is_parked(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.reason == "Unschedulable")
    }
}

impl Container {
    /// The limit, else the request: for extended resources the two cannot differ.
    pub fn amount(&self, resource: &str) -> Option<&Quantity> {
        self.resources.limits.get(resource).or_else(|| self.resources.requests.get(resource))
    }
}

/// Shorthands for the metadata of any object.
pub trait Object: kube::Resource {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Empty for a node.
    fn namespace_name(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn revision(&self) -> &str {
        self.meta().resource_version.as_deref().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn labels(&self) -> &Strings {
        static NONE: Strings = Strings::new();
        self.meta().labels.as_ref().unwrap_or(&NONE)
    }

    /// For keys that some tools write as a label and others as an annotation.
    fn marker(&self, key: &str) -> Option<&str> {
        self.annotation(key).or_else(|| self.label(key))
    }
}

impl<K: kube::Resource> Object for K {}

/// Leaves out `managedFields`, which is often half of an object.
fn slim_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        owner_references: Option<Vec<OwnerReference>>,
        labels: Option<Strings>,
        annotations: Option<Strings>,
    }

    let Slim {
        name,
        namespace,
        uid,
        resource_version,
        creation_timestamp,
        deletion_timestamp,
        owner_references,
        labels,
        annotations,
    } = Slim::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name,
        namespace,
        uid,
        resource_version,
        creation_timestamp,
        deletion_timestamp,
        owner_references,
        labels,
        annotations,
        ..ObjectMeta::default()
    })
}

/// Lets the client fetch a slim type from the same place as its full counterpart.
macro_rules! served_as {
    ($($slim:ty => $full:ty),*) => {$(
        impl kube::Resource for $slim {
            type DynamicType = ();
            type Scope = <$full as kube::Resource>::Scope;

            fn kind(_: &()) -> Cow<'_, str> { <$full>::kind(&()) }
            fn group(_: &()) -> Cow<'_, str> { <$full>::group(&()) }
            fn version(_: &()) -> Cow<'_, str> { <$full>::version(&()) }
            fn plural(_: &()) -> Cow<'_, str> { <$full>::plural(&()) }
            fn meta(&self) -> &ObjectMeta { &self.metadata }
            fn meta_mut(&mut self) -> &mut ObjectMeta { &mut self.metadata }
        }
    )*};
}

served_as!(Node => full::Node, Pod => full::Pod, ConfigMap => full::ConfigMap);

/// Whether `text` could name an object. Only such text may go into a URL or a node lock.
pub fn is_name(text: &str) -> bool {
    let legal = |c: u8| c.is_ascii_alphanumeric() || c == b'-' || c == b'.';
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(legal)
}

/// Parses JSON. The error repeats only a little of the text, which may be huge.
pub fn json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        format!(
            "line {}, column {}: {}",
            error.line(),
            error.column(),
            crate::text::printable(cause)
        )
    })
}
