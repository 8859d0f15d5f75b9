use std::sync::Arc;

use serde::Deserialize;
use smol_str::SmolStr;

use super::{CardType, Grant, Reason, Refusal};

/// MiB and cores, summed over cards.
pub type Amounts = [u64; 2];

pub fn amounts_of<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> Amounts {
    grants.into_iter().fold([0; 2], |[memory, cores], Grant { share, .. }| {
        [memory + u64::from(share.memory), cores + u64::from(share.cores)]
    })
}

/// All about a pod by which a ResourceQuota's scopes select it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodScopes {
    pub priority_class: SmolStr,
    /// It has `activeDeadlineSeconds`.
    pub is_terminating: bool,
    pub is_best_effort: bool,
    pub has_cross_namespace_affinity: bool,
}

/// An item of a ResourceQuota's `scopeSelector`. One of its `scopes` has the operator `Exists`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScopeRequirement {
    pub scope_name: SmolStr,
    pub operator: SmolStr,
    pub values: Vec<SmolStr>,
}

impl ScopeRequirement {
    fn selects(&self, pod: &PodScopes) -> bool {
        let has_class = !pod.priority_class.is_empty();
        let is_listed = has_class && self.values.contains(&pod.priority_class);
        match (&*self.scope_name, &*self.operator) {
            ("Terminating", _) => pod.is_terminating,
            ("NotTerminating", _) => !pod.is_terminating,
            ("BestEffort", _) => pod.is_best_effort,
            ("NotBestEffort", _) => !pod.is_best_effort,
            ("CrossNamespacePodAffinity", _) => pod.has_cross_namespace_affinity,
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", "DoesNotExist") => !has_class,
            ("PriorityClass", _) => has_class,
            _ => false,
        }
    }
}

/// How much a namespace may have of one kind of card, or may still take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub kind: CardType,
    /// The most for no limit.
    pub amounts: Amounts,
    /// It limits and counts only the pods that meet all of these.
    pub scopes: Arc<[ScopeRequirement]>,
}

impl Allowance {
    pub const UNITS: [&str; 2] = ["MiB of card memory", "cores"];

    pub fn covers(&self, pod: &PodScopes) -> bool {
        self.scopes.iter().all(|scope| scope.selects(pod))
    }

    /// Checks one pod against allowances that all cover it. A limit that is used up also stops a
    /// pod that names no amount, since that could take any.
    pub fn check(allowances: &[Self], kind: &CardType, needed: Amounts) -> Result<(), Refusal> {
        let left = allowances
            .iter()
            .filter(|allowance| allowance.kind == *kind)
            .map(|allowance| allowance.amounts);
        let short = left
            .flat_map(|left| needed.into_iter().zip(left).zip(Self::UNITS))
            .find(|((needed, left), _)| needed.max(&1) > left);
        short.map_or(Ok(()), |((needed, left), unit)| {
            Err(Reason::Quota { needed, left, unit }.unresolvable())
        })
    }

    /// Checks several pods together, each against the allowances that cover it.
    pub fn check_all<'a>(
        allowances: &[Self],
        pods: impl Iterator<Item = (&'a PodScopes, &'a CardType, Amounts)> + Clone,
    ) -> Result<(), Refusal> {
        allowances.iter().try_for_each(|limit| {
            let covered =
                pods.clone().filter(|(pod, kind, _)| **kind == limit.kind && limit.covers(pod));
            let sum =
                covered.map(|it| it.2).reduce(|a, b| [0, 1].map(|at| a[at].saturating_add(b[at])));
            sum.map_or(Ok(()), |sum| Self::check(std::slice::from_ref(limit), &limit.kind, sum))
        })
    }
}
