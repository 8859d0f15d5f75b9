//! Follows the kinds that a cluster need not have or show us: workloads, HyperNodes and quotas.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::StreamExt;
use kube::core::DynamicObject;
use kube::runtime::watcher::Event;
use serde::Deserialize;

use super::Cluster;
use crate::objects::{Object, Resources};
use crate::vendor::fabric::{HYPER_NODES, HyperNode, HyperNodes};
use crate::vendor::workloads;

pub const QUOTAS: &str = "resourcequotas./v1";

pub fn optional_kinds() -> impl Iterator<Item = &'static str> {
    workloads::kinds().chain([HYPER_NODES, QUOTAS])
}

enum Change<T> {
    /// Everything there is; `None` if the cluster does not have the kind.
    All(Option<HashMap<Arc<str>, T>>),
    One(Arc<str>, Option<T>),
}

impl Cluster {
    pub(super) fn follow_optional_kinds(self: &Arc<Self>) {
        self.unlisted_kinds.send_replace(optional_kinds().collect());
        for kind in workloads::kinds() {
            let cluster = self.clone();
            self.spawn(async move {
                let apply = |change| match change {
                    Change::All(all) => cluster.engine.set_workloads(kind, all),
                    Change::One(name, workload) => {
                        cluster.engine.set_workload(kind, name, workload)
                    }
                };
                cluster.follow_kind(kind, |object| workloads::read(kind, object), apply).await;
            });
        }
        self.spawn(self.clone().follow_hyper_nodes());
        self.spawn(self.clone().follow_quotas());
    }

    async fn follow_quotas(self: Arc<Self>) {
        let read = |quota: &DynamicObject| {
            Resources::deserialize(&quota.data["spec"]["hard"]).unwrap_or_default()
        };
        let apply = |change| {
            let mut quotas = self.quotas.lock();
            match change {
                Change::All(all) => *quotas = all.into_iter().flatten().collect(),
                // Its status changes with every pod.
                Change::One(key, hard) if quotas.get(&key) == hard.as_ref() => return,
                Change::One(key, Some(hard)) => drop(quotas.insert(key, hard)),
                Change::One(key, None) => drop(quotas.remove(&key)),
            }
            drop(quotas);
            self.apply_quotas();
        };
        self.follow_kind(QUOTAS, read, apply).await;
    }

    /// Also after the resource names have changed.
    pub(super) fn apply_quotas(&self) {
        let (quotas, mut limits) = (self.quotas.lock(), HashMap::<Arc<str>, Vec<_>>::new());
        for (key, hard) in quotas.iter() {
            for allowance in self.codecs.load().quotas(hard) {
                limits
                    .entry(key.split('/').next().unwrap_or_default().into())
                    .or_default()
                    .push(allowance);
            }
        }
        self.engine.ledger.set_quotas(limits);
    }

    async fn follow_hyper_nodes(self: Arc<Self>) {
        let mut known = BTreeMap::new();
        let apply = |change: Change<HyperNode>| {
            let name = |key: Arc<str>| key.trim_start_matches('/').to_owned();
            let changed = match change {
                Change::All(all) => {
                    let all =
                        all.into_iter().flatten().map(|(key, spec)| (name(key), spec)).collect();
                    std::mem::replace(&mut known, all) != known
                }
                Change::One(key, Some(spec)) => known.insert(name(key), spec.clone()) != Some(spec),
                Change::One(key, None) => known.remove(&name(key)).is_some(),
            };
            if changed {
                self.site.send_modify(|site| site.hyper_nodes = Arc::new(HyperNodes::new(&known)));
            }
        };
        self.follow_kind(HYPER_NODES, HyperNode::read, apply).await;
    }

    async fn follow_kind<T>(
        &self,
        kind: &'static str,
        read: impl Fn(&DynamicObject) -> T,
        mut apply: impl FnMut(Change<T>),
    ) {
        let key = |object: &DynamicObject| workloads::key(object.namespace_name(), object.name());
        let mut listing = HashMap::new();
        let mut events = self.api.watch_optional(kind);
        while let Some(event) = events.next().await {
            match event {
                Some(Event::Init) => listing.clear(),
                Some(Event::InitApply(object)) => drop(listing.insert(key(&object), read(&object))),
                Some(Event::Apply(object)) => apply(Change::One(key(&object), Some(read(&object)))),
                Some(Event::Delete(object)) => apply(Change::One(key(&object), None)),
                Some(Event::InitDone) | None => {
                    apply(Change::All(event.and(Some(std::mem::take(&mut listing)))));
                    self.unlisted_kinds.send_if_modified(|kinds| kinds.remove(kind));
                }
            }
        }
    }
}
