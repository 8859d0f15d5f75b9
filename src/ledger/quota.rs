//! What each namespace holds of each type of card, against its ResourceQuotas.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::HashMap;

use super::{ClusterEvent, Hold, Ledger, Owner};
use crate::model::{Allowance, Amounts, CardType, PodScopes, Refusal};

pub(super) type Charge = Option<(CardType, PodScopes, Amounts)>;

#[derive(Clone, Default)]
pub(super) struct Quotas {
    /// By namespace. Of several limits on one type, all apply.
    limits: HashMap<Arc<str>, Vec<Allowance>>,
    used: HashMap<(Arc<str>, CardType), HashMap<PodScopes, Amounts>>,
}

impl Ledger {
    pub fn set_quotas(&mut self, limits: HashMap<Arc<str>, Vec<Allowance>>) {
        for (namespace, old) in std::mem::replace(&mut self.quotas.limits, limits) {
            if self.quotas(&namespace) != old {
                self.log.record(ClusterEvent::QuotaEased(namespace));
            }
        }
    }

    pub fn quotas(&self, namespace: &str) -> &[Allowance] {
        self.quotas.limits.get(namespace).map_or(&[], Vec::as_slice)
    }

    /// What the pods that this limit covers hold.
    pub fn quota_used(&self, namespace: &str, limit: &Allowance) -> Amounts {
        let used =
            self.quotas.used.get(&(namespace.into(), limit.kind.clone())).into_iter().flatten();
        used.filter(|(pods, _)| limit.covers(pods)).map(|(_, amounts)| *amounts).fold([0; 2], plus)
    }

    /// Those that have a quota or hold cards.
    pub fn quota_namespaces(&self) -> BTreeSet<Arc<str>> {
        let holding = self.quotas.used.keys().map(|(namespace, _)| namespace);
        self.quotas.limits.keys().chain(holding).cloned().collect()
    }

    /// What all its pods hold of this type, if they hold any.
    pub fn namespace_total(&self, namespace: &str, kind: &CardType) -> Option<Amounts> {
        self.quotas.used.get(&(namespace.into(), kind.clone()))?.values().copied().reduce(plus)
    }

    /// For a simulation.
    pub fn raise_quotas(&mut self, namespace: &str, more: Amounts) {
        for limit in self.quotas.limits.get_mut(namespace).into_iter().flatten() {
            limit.amounts = plus(limit.amounts, more);
        }
    }

    /// What the namespace could still take if the holds of these owners were not there.
    pub fn allowances(
        &self,
        namespace: &str,
        own: impl Iterator<Item = Owner> + Clone,
    ) -> Vec<Allowance> {
        let left = |limit: &Allowance| {
            let charges = own.clone().filter_map(|owner| self.hold(&owner)?.1.charge());
            let charges = charges.filter(|(kind, pod, _)| *kind == limit.kind && limit.covers(pod));
            let by_others = charges.map(|it| it.2).fold(self.quota_used(namespace, limit), minus);
            Allowance { amounts: minus(limit.amounts, by_others), ..limit.clone() }
        };
        self.quotas(namespace).iter().map(left).collect()
    }

    /// Checks a hold that would replace those of its owner and of its gang's rank, and its nominations.
    pub(super) fn check_quota(&self, hold: &Hold) -> Result<(), Refusal> {
        let rank = hold.choice.iter().filter_map(|choice| choice.rank.clone()).map(Owner::Rank);
        let nominations =
            hold.choice.iter().flat_map(|it| self.nominations_for(&hold.pod.uid, &it.request));
        let own = rank.chain([hold.owner.clone()]).chain(nominations.map(|it| it.1.owner.clone()));
        let left = self.allowances(&hold.pod.namespace, own);
        Allowance::check_all(
            &left,
            hold.charge().iter().map(|(kind, pod, needed)| (pod, kind, *needed)),
        )
    }

    /// Replaces what one hold counts for.
    pub(super) fn recharge(&mut self, namespace: &Arc<str>, old: Charge, new: Charge) {
        if old == new {
            return;
        }
        if old.is_some() && !self.quotas(namespace).is_empty() {
            self.log.record(ClusterEvent::QuotaEased(namespace.clone()));
        }
        for (charge, apply) in [(old, minus as fn(_, _) -> _), (new, plus)] {
            let Some((kind, pod, amounts)) = charge else { continue };
            let key = (namespace.clone(), kind);
            let mut by_scopes = self.quotas.used.remove(&key).unwrap_or_default();
            let used = apply(by_scopes.remove(&pod).unwrap_or_default(), amounts);
            by_scopes.extend((used != [0; 2]).then_some((pod, used)));
            self.quotas.used.extend((!by_scopes.is_empty()).then_some((key, by_scopes)));
        }
    }
}

fn plus(a: Amounts, b: Amounts) -> Amounts {
    [0, 1].map(|at| a[at].saturating_add(b[at]))
}

fn minus(a: Amounts, b: Amounts) -> Amounts {
    [0, 1].map(|at| a[at].saturating_sub(b[at]))
}
