//! What each namespace holds of each kind of card, against its ResourceQuotas.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Books, Hold, Ledger};
use crate::model::{Allowance, Amounts, Kind, Uid};

#[derive(Clone, Default)]
pub(super) struct Quotas {
    /// By namespace. Of several limits on one kind, all hold.
    limits: HashMap<Arc<str>, Vec<Allowance>>,
    spent: HashMap<(Arc<str>, Kind), Amounts>,
    /// The namespaces that may have more left than when they were last asked for.
    eased: HashSet<Arc<str>>,
}

impl Quotas {
    pub fn charge(&mut self, hold: &Hold) {
        if let Some((kind, amounts)) = &hold.charge {
            let spent = self.spent.entry((hold.pod.namespace.clone(), kind.clone())).or_default();
            *spent = [0, 1].map(|at| spent[at] + amounts[at]);
        }
    }

    pub fn refund(&mut self, hold: &Hold) {
        let (namespace, Some((kind, amounts))) = (&hold.pod.namespace, &hold.charge) else {
            return;
        };
        let key = (namespace.clone(), kind.clone());
        let left = self.spent.remove(&key).map(|spent| less(spent, *amounts));
        self.spent.extend(left.filter(|left| *left != [0; 2]).map(|left| (key, left)));
        if self.limits.contains_key(namespace) {
            self.eased.insert(namespace.clone());
        }
    }
}

impl Ledger {
    pub fn set_quotas(&self, limits: HashMap<Arc<str>, Vec<Allowance>>) {
        let quotas = &mut self.books.lock().quotas;
        let changed =
            quotas.limits.iter().filter(|(namespace, old)| limits.get(*namespace) != Some(old));
        quotas.eased.extend(changed.map(|(namespace, _)| namespace.clone()));
        quotas.limits = limits;
    }

    pub fn quotas(&self, namespace: &str) -> Vec<Allowance> {
        self.books.lock().quotas.limits.get(namespace).cloned().unwrap_or_default()
    }

    pub fn spent(&self, namespace: &str, kind: &Kind) -> Amounts {
        let books = self.books.lock();
        books.quotas.spent.get(&(namespace.into(), kind.clone())).copied().unwrap_or_default()
    }

    /// Only for a fork.
    pub fn raise_quotas(&self, namespace: &str, more: Amounts) {
        for limit in self.books.lock().quotas.limits.get_mut(namespace).into_iter().flatten() {
            limit.amounts = [0, 1].map(|at| limit.amounts[at].saturating_add(more[at]));
        }
    }

    pub fn take_eased_namespaces(&self) -> HashSet<Arc<str>> {
        std::mem::take(&mut self.books.lock().quotas.eased)
    }

    /// What the namespace could still take if these holds were not there.
    pub fn allowances<'a>(
        &self,
        namespace: &Arc<str>,
        own: impl IntoIterator<Item = &'a Uid>,
    ) -> Vec<Allowance> {
        self.allowances_in(&self.books.lock(), namespace, own)
    }

    pub(super) fn allowances_in<'a>(
        &self,
        books: &Books,
        namespace: &Arc<str>,
        own: impl IntoIterator<Item = &'a Uid>,
    ) -> Vec<Allowance> {
        let Some(limits) = books.quotas.limits.get(namespace) else { return Vec::new() };
        let own: Vec<_> =
            own.into_iter().filter_map(|uid| self.find(books, uid)?.1.charge).collect();
        let left = |Allowance { kind, amounts }: &Allowance| {
            let spent = books
                .quotas
                .spent
                .get(&(namespace.clone(), kind.clone()))
                .copied()
                .unwrap_or_default();
            let by_others = own
                .iter()
                .filter(|(own, _)| own == kind)
                .fold(spent, |spent, (_, own)| less(spent, *own));
            Allowance { kind: kind.clone(), amounts: less(*amounts, by_others) }
        };
        limits.iter().map(left).collect()
    }
}

fn less(from: Amounts, taken: Amounts) -> Amounts {
    [0, 1].map(|at| from[at].saturating_sub(taken[at]))
}
