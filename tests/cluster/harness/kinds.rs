//! Custom resources, defined with no schema.

use serde_json::{Value, json};

use super::{Api, Testbed, eventually, text};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Group, version, kind, plural and scope.
pub type Kind = (&'static str, &'static str, &'static str, &'static str, &'static str);

pub const VOLCANO_GROUPS: Kind =
    ("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups", "Namespaced");
pub const POD_GROUPS: Kind =
    ("scheduling.x-k8s.io", "v1alpha1", "PodGroup", "podgroups", "Namespaced");
pub const HYPER_NODES: Kind =
    ("topology.volcano.sh", "v1alpha1", "HyperNode", "hypernodes", "Cluster");

pub struct Collection {
    api: Api,
    kind: Kind,
    pub path: String,
}

impl Collection {
    pub fn of(api: &Api, kind @ (group, version, _, plural, scope): Kind) -> Self {
        Self { api: api.clone(), kind, path: path(group, version, plural, scope) }
    }

    /// Deletes the objects of every kind that is defined, as far as the kind is served.
    pub async fn empty_all(api: &Api) {
        for definition in api.list(DEFINITIONS).await {
            let [group, version, plural, scope] =
                ["/spec/group", "/status/storedVersions/0", "/spec/names/plural", "/spec/scope"]
                    .map(|field| text(definition.pointer(field).unwrap()));
            let _ = api.send("DELETE", &path(group, version, plural, scope), None).await;
        }
    }

    pub async fn create(&self, mut object: Value) {
        let (group, version, kind, ..) = self.kind;
        (object["apiVersion"], object["kind"]) = (json!(format!("{group}/{version}")), json!(kind));
        self.api.create(&self.path, &object).await;
    }
}

fn path(group: &str, version: &str, plural: &str, scope: &str) -> String {
    let namespace = if scope == "Cluster" { "" } else { "/namespaces/default" };
    format!("/apis/{group}/{version}{namespace}/{plural}")
}

impl Testbed {
    pub async fn define(&self, kind: Kind) -> Collection {
        Collection::define(&self.api, kind).await
    }
}

impl Collection {
    /// Defines the kind, unless an earlier test has, and removes its objects.
    pub async fn define(api: &Api, kind @ (group, version, name, plural, scope): Kind) -> Self {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        // Volcano writes a PodGroup's status with the object itself.
        let subresources = if name == "PodGroup" { json!({}) } else { json!({"status": {}}) };
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources}]);
        let spec = json!({"group": group, "scope": scope, "names": {"kind": name, "plural": plural}, "versions": versions});
        let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
        let _ = api.send("POST", DEFINITIONS, Some(&definition)).await;
        let collection = Self::of(api, kind);
        eventually(plural, async || api.send("DELETE", &collection.path, None).await.is_ok()).await;
        collection
    }
}
