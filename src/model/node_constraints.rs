//! The scheduler's own checks that need only the node: selector, required affinity and taints.

use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Toleration,
};

use super::Sentence::{self, DoesNot, Has, Is};
use super::{Labels, Strings, Taint};
use crate::text::line;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeConstraints {
    pub node_name: Option<String>,
    pub selector: Strings,
    pub affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
}

// The API's types hold no floats, but do not say so.
impl Eq for NodeConstraints {}

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Hurdle {
    Cordoned,
    Taint(Taint),
    NodeSelector(String, String),
    NodeAffinity,
    NodeName,
    Cpu,
    HostMemory,
}

impl NodeConstraints {
    pub fn hurdle(&self, node: &str, labels: &Labels, taints: &[Taint]) -> Option<Hurdle> {
        if self.node_name.as_deref().is_some_and(|named| !named.is_empty() && named != node) {
            return Some(Hurdle::NodeName);
        }
        let unmet = self.selector.iter().find(|(key, value)| !labels.has(key, Some(value)));
        if let Some((key, value)) = unmet {
            return Some(Hurdle::NodeSelector(key.clone(), value.clone()));
        }
        let terms = self.affinity.as_ref().map(|affinity| &affinity.node_selector_terms);
        if terms.is_some_and(|terms| !terms.iter().any(|term| meets(term, node, labels))) {
            return Some(Hurdle::NodeAffinity);
        }
        let is_tolerated = |taint: &Taint| self.tolerations.iter().any(|own| tolerates(own, taint));
        let taint = taints.iter().find(|taint| !is_tolerated(taint))?;
        Some(if taint.is_cordon() { Hurdle::Cordoned } else { Hurdle::Taint(taint.clone()) })
    }
}

/// Labels are kept as digests, so `Gt` and `Lt` only need the label to exist.
fn meets(term: &NodeSelectorTerm, node: &str, labels: &Labels) -> bool {
    let holds = |rule: &NodeSelectorRequirement, has: &dyn Fn(Option<&str>) -> bool| {
        let is_listed = || rule.values.iter().flatten().any(|value| has(Some(value)));
        match &*rule.operator {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "DoesNotExist" => !has(None),
            _ => has(None),
        }
    };
    let on_labels = term
        .match_expressions
        .iter()
        .flatten()
        .map(|rule| holds(rule, &|value| labels.has(&rule.key, value)));
    let on_name =
        term.match_fields.iter().flatten().map(|rule| holds(rule, &|value| value == Some(node)));
    // An empty term matches no node.
    on_labels.chain(on_name).reduce(|all, next| all && next).unwrap_or(false)
}

impl Taint {
    pub fn is_tolerated(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| tolerates(toleration, self))
    }

    /// It tolerates every taint.
    pub fn any_toleration() -> Toleration {
        Toleration { operator: Some("Exists".into()), ..Toleration::default() }
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |own: &Option<String>, theirs: &str| {
        own.as_deref().is_none_or(|own| own.is_empty() || own == theirs)
    };
    let any_value = toleration.operator.as_deref() == Some("Exists");
    covers(&toleration.key, &taint.key)
        && covers(&toleration.effect, &taint.effect)
        && (any_value || toleration.value.as_deref().unwrap_or_default() == taint.value)
}

impl Hurdle {
    pub fn sentence(&self) -> Sentence {
        match self {
            Self::Cordoned => Is("cordoned".into()),
            Self::Taint(taint) => {
                Has(format!("the taint {}, which the pod does not tolerate", line(&taint.key)))
            }
            Self::NodeSelector(key, value) => {
                DoesNot(format!("have the label {}={}", line(key), line(value)))
            }
            Self::NodeAffinity => DoesNot("match the pod's node affinity".into()),
            Self::NodeName => DoesNot("match the pod's nodeName".into()),
            Self::Cpu => Has("too little CPU free".into()),
            Self::HostMemory => Has("too little host memory free".into()),
        }
    }

    /// Whether the pod itself asks to stay off the node.
    pub fn is_pods_choice(&self) -> bool {
        matches!(self, Self::NodeSelector(..) | Self::NodeAffinity | Self::NodeName)
    }
}
