//! Reads the parts of a pod that the scheduler's own filters look at.

use std::hash::BuildHasher;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PodAffinityTerm;
use serde::Deserialize;
use serde_json::json;

use super::pod::containers;
use crate::k8s::objects::{Affinity, Object, Pod};
use crate::model::{
    AffinityTerm, LabelRequirement, Labels, NodeConstraints, PodConstraints, TermBits,
};

pub fn constraints(pod: &Pod) -> PodConstraints {
    let spec = &pod.spec;
    let claims: Vec<_> =
        spec.volumes.iter().filter_map(|it| it.persistent_volume_claim.as_ref()).collect();
    let mut spreads = spec.topology_spread_constraints.clone();
    spreads.retain(|spread| spread.when_unsatisfiable == "DoNotSchedule");
    let affinity: Vec<_> = spec
        .affinity
        .iter()
        .filter_map(|(kind, it)| Some((kind, &it.as_ref()?.required)))
        .collect();
    let takes: Vec<_> = containers(pod).map(|(_, it)| (&it.resources, &it.ports)).collect();
    let read = json!([
        spec.node_selector,
        affinity,
        spec.tolerations,
        spreads,
        claims,
        spec.resource_claims,
        takes,
        spec.resources,
        spec.overhead
    ]);
    PodConstraints {
        signature: foldhash::quality::FixedState::default().hash_one(read.to_string()),
        labels: Labels::of(pod.labels()),
        terms: terms(pod).collect(),
        node: Arc::new(NodeConstraints { node_name: None, ..spec.node_constraints() }),
        // A StatefulSet names each claim after its pod.
        has_own_claims: (claims.iter().filter_map(|claim| claim["claimName"].as_str()))
            .any(|claim| claim.ends_with(pod.name())),
        has_spread: !spreads.is_empty(),
        is_by_node_alone: spec.resource_claims.is_empty() && is_by_node_and_claims(pod),
    }
}

/// Whether labels, taints, free resources and the pod's claims alone decide where it may go.
pub fn is_by_node_and_claims(pod: &Pod) -> bool {
    let spec = &pod.spec;
    let has_terms = |it: &Option<Affinity>| {
        it.as_ref().and_then(|it| it.required.as_array()).is_some_and(|terms| !terms.is_empty())
    };
    spec.volumes.iter().all(|it| it.persistent_volume_claim.is_none() && it.ephemeral.is_none())
        && spec
            .topology_spread_constraints
            .iter()
            .all(|it| it.when_unsatisfiable != "DoNotSchedule")
        && spec.affinity.iter().all(|(kind, it)| kind == "nodeAffinity" || !has_terms(it))
}

/// The required terms that can select pods of the pod's own namespace.
pub fn terms(pod: &Pod) -> impl Iterator<Item = AffinityTerm> {
    let of_kind = move |(kind, is_anti): (&str, bool)| {
        let affinity = pod.spec.affinity.get(kind).and_then(Option::as_ref);
        let terms = affinity.and_then(|it| it.required.as_array()).into_iter().flatten();
        terms.filter_map(move |it| term(pod, PodAffinityTerm::deserialize(it).ok()?, is_anti))
    };
    let kinds = [("podAffinity", false), ("podAntiAffinity", true)];
    kinds.into_iter().flat_map(of_kind).take(TermBits::MAX_TERMS)
}

/// We do not see the labels of namespaces, so a namespace selector is taken to match.
fn term(pod: &Pod, term: PodAffinityTerm, is_anti: bool) -> Option<AffinityTerm> {
    let namespaces = term.namespaces.unwrap_or_default();
    let is_here = namespaces.is_empty() || namespaces.iter().any(|it| it == pod.namespace_name());
    let selector = term.label_selector.filter(|_| is_here || term.namespace_selector.is_some())?;
    let labels = selector.match_labels.into_iter().flatten().map(|(key, value)| LabelRequirement {
        key: key.into(),
        values: Some(vec![value.into()]),
        wanted: true,
    });
    let expressions =
        selector.match_expressions.into_iter().flatten().map(|rule| LabelRequirement {
            key: rule.key.into(),
            values: rule
                .operator
                .ends_with("In")
                .then(|| rule.values.into_iter().flatten().map(Into::into).collect()),
            wanted: matches!(&*rule.operator, "In" | "Exists"),
        });
    let selector = labels.chain(expressions).collect();
    Some(AffinityTerm { is_anti, topology_key: term.topology_key.into(), selector })
}
