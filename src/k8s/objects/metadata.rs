use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::Strings;

/// Shorthands for the metadata of any object.
pub trait Object: kube::Resource {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Empty for a node.
    fn namespace_name(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    /// `namespace/name`, or the name alone.
    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace_name(), self.name()).trim_start_matches('/').into()
    }

    fn resource_version(&self) -> &str {
        self.meta().resource_version.as_deref().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        debug_assert!(super::annotations::is_read(key), "a snapshot would drop {key}");
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// An annotation that gives a time in seconds since 1970.
    fn unix_time(&self, key: &str) -> Option<Timestamp> {
        Timestamp::from_second(self.annotation(key)?.parse().ok()?).ok()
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
pub fn slim_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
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

    let slim = Slim::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: slim.name,
        namespace: slim.namespace,
        uid: slim.uid,
        resource_version: slim.resource_version,
        creation_timestamp: slim.creation_timestamp,
        deletion_timestamp: slim.deletion_timestamp,
        owner_references: slim.owner_references,
        labels: slim.labels,
        annotations: slim.annotations,
        ..ObjectMeta::default()
    })
}
