//! What the scheduler's own filters make of a member of a gang, as far as a plan must know it.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{Labels, NodeConstraints};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodConstraints {
    /// A digest of all that the filters read. Pods with the same one are offered the same nodes.
    pub signature: u64,
    pub labels: Labels,
    pub node: Arc<NodeConstraints>,
    /// Its required pod affinity and anti-affinity.
    pub terms: Vec<AffinityTerm>,
    /// It claims a volume or a device that its siblings do not share, so its nodes say nothing of theirs.
    pub has_own_claims: bool,
    /// It has a hard topology spread, so a node that is withheld now may be offered again.
    pub has_spread: bool,
    /// Labels, taints and free resources decide where it may go, so we can tell without the scheduler.
    pub is_by_node_alone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AffinityTerm {
    pub is_anti: bool,
    pub topology_key: SmolStr,
    pub selector: Vec<LabelRequirement>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelRequirement {
    pub key: SmolStr,
    /// `None` for any value.
    pub values: Option<Vec<SmolStr>>,
    pub wanted: bool,
}

impl AffinityTerm {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector.iter().all(|LabelRequirement { key, values, wanted }| {
            let has = |values: &Vec<SmolStr>| values.iter().any(|it| labels.has(key, Some(it)));
            values.as_ref().map_or_else(|| labels.has(key, None), has) == *wanted
        })
    }
}

/// One bit for each of a gang's [terms](super::Gang::terms).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TermBits {
    /// The member has the term.
    pub own: u32,
    /// The term selects the member.
    pub selecting: u32,
}

impl TermBits {
    pub const MAX_TERMS: usize = u32::BITS as usize;

    pub fn of(pod: &PodConstraints, terms: &[AffinityTerm]) -> Self {
        let bits = |test: &dyn Fn(&AffinityTerm) -> bool| {
            terms.iter().rev().fold(0, |bits, term| bits << 1 | u32::from(test(term)))
        };
        Self {
            own: bits(&|term| pod.terms.contains(term)),
            selecting: bits(&|term| term.selects(&pod.labels)),
        }
    }

    /// Whether the scheduler offers the member no node until another member is bound.
    pub fn follows_another(self, terms: &[AffinityTerm]) -> bool {
        let unmet = self.own & !self.selecting;
        terms.iter().enumerate().any(|(bit, term)| !term.is_anti && unmet >> bit & 1 == 1)
    }
}
