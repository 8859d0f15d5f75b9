//! Follows the kinds that a cluster need not have: workloads, and Volcano's HyperNodes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::StreamExt;
use kube::core::DynamicObject;
use kube::runtime::watcher::Event;

use super::Cluster;
use crate::objects::Object;
use crate::vendor::fabric::{HYPER_NODES, HyperNode, HyperNodes};
use crate::vendor::workloads;

enum Change<T> {
    /// Everything there is; `None` if the cluster does not have the kind.
    All(Option<HashMap<Arc<str>, T>>),
    One(Arc<str>, Option<T>),
}

impl Cluster {
    pub(super) fn follow_optional_kinds(self: &Arc<Self>) {
        self.unlisted_kinds.send_replace(workloads::kinds().chain([HYPER_NODES]).collect());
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
