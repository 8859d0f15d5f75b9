//! Reads which pods a ResourceQuota is for, as the API server does.

use serde::Deserialize;
use serde_json::Value;

use super::containers;
use crate::k8s::objects::{Affinity, Pod};
use crate::model::{PodScopes, ScopeRequirement};

pub fn of_quota(spec: &Value) -> Vec<ScopeRequirement> {
    let plain = spec["scopes"].as_array().into_iter().flatten().map(|name| ScopeRequirement {
        scope_name: name.as_str().unwrap_or_default().into(),
        operator: "Exists".into(),
        values: Vec::new(),
    });
    plain
        .chain(Vec::deserialize(&spec["scopeSelector"]["matchExpressions"]).unwrap_or_default())
        .collect()
}

pub fn of_pod(pod: &Pod) -> PodScopes {
    let requirements = containers(pod).map(|(_, it)| &it.resources).chain([&pod.spec.resources]);
    let mut amounts = requirements.flat_map(|it| it.requests.iter().chain(&it.limits));
    PodScopes {
        priority_class: pod.spec.priority_class_name.as_str().into(),
        is_terminating: pod.spec.active_deadline_seconds.is_some(),
        is_best_effort: !amounts.any(|(name, amount)| {
            ["cpu", "memory"].contains(&name.as_str()) && amount.lenient(3) > 0
        }),
        has_cross_namespace_affinity: pod.spec.affinity.values().flatten().any(names_namespaces),
    }
}

fn names_namespaces(affinity: &Affinity) -> bool {
    let preferred = affinity.preferred.iter().map(|weighted| &weighted["podAffinityTerm"]);
    affinity
        .required
        .as_array()
        .into_iter()
        .flatten()
        .chain(preferred)
        .any(|term| term["namespaceSelector"].is_object() || term["namespaces"].get(0).is_some())
}
