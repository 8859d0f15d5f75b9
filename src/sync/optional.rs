//! Follows the kinds that a cluster need not have or show us: workloads, HyperNodes and quotas.
//! One that fails delays only the pods that need it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::core::DynamicObject;
use tokio::time::timeout;

use super::Syncer;
use crate::device::dra;
use crate::device::fabric::{HYPER_NODES, HyperNode, HyperNodes};
use crate::engine::Dependency;
use crate::k8s::api::Unavailable;
use crate::k8s::objects::Object;
use crate::k8s::{Change, Informer};
use crate::text::{line, without_secrets};
use crate::workload::{JobObject, VolcanoGroup, kinds};

pub const QUOTAS: &str = "resourcequotas./v1";

/// A first list that is silent for this long no longer holds up our start.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub fn optional_kinds() -> impl Iterator<Item = &'static str> {
    plain_kinds().chain(dra::KINDS)
}

/// Those that each have a task of their own.
pub(super) fn plain_kinds() -> impl Iterator<Item = &'static str> {
    kinds::all().chain([HYPER_NODES, QUOTAS])
}

impl Syncer {
    pub(super) async fn follow_kind(self: Arc<Self>, kind: &'static str) {
        let key = |object: &DynamicObject| kinds::key(object.namespace_name(), object.name());
        let mut informer = Informer::new(self.api.watch_optional(kind), key);
        let (mut hyper_nodes, mut was_listed, mut is_changed) = (BTreeMap::new(), false, false);
        loop {
            let outcome = match self.next_change(kind, &mut informer).await {
                Some(Change::Applied(object)) => {
                    is_changed |=
                        self.apply_object(kind, key(&object), Some(&object), &mut hyper_nodes);
                    None
                }
                Some(Change::Deleted(key, _)) => {
                    is_changed |= self.apply_object(kind, key, None, &mut hyper_nodes);
                    None
                }
                Some(Change::Synced) => Some(Ok(())),
                Some(Change::Unavailable(why)) => Some(Err(why)),
                None => return,
            };
            was_listed |= matches!(outcome, Some(Ok(())));
            if was_listed && std::mem::take(&mut is_changed) {
                match kind {
                    QUOTAS => self.apply_quotas(),
                    _ => self.topology.send_modify(|it| {
                        it.switches.hyper_nodes = Arc::new(HyperNodes::new(&hyper_nodes))
                    }),
                }
            }
            if let Some(outcome) = outcome {
                self.set_kind_status(kind, outcome, was_listed);
            }
        }
    }

    pub(super) async fn next_change(
        &self,
        kind: &str,
        informer: &mut Informer<DynamicObject>,
    ) -> Option<Change<DynamicObject>> {
        let is_awaited = self.awaited_kinds.borrow().contains(kind);
        let silence =
            || Change::Unavailable(Unavailable::Failing("the list gets no answer".into()));
        match is_awaited {
            true => {
                timeout(ANSWER_WITHIN, informer.next()).await.unwrap_or_else(|_| Some(silence()))
            }
            false => informer.next().await,
        }
    }

    /// Returns whether the quotas or the tree of HyperNodes must be built again.
    fn apply_object(
        &self,
        kind: &'static str,
        key: Arc<str>,
        object: Option<&DynamicObject>,
        hyper_nodes: &mut BTreeMap<String, HyperNode>,
    ) -> bool {
        match kind {
            QUOTAS => {
                replace(&mut self.quotas.lock(), key, object.map(|it| it.data["spec"].clone()))
            }
            HYPER_NODES => replace(
                hyper_nodes,
                key.trim_start_matches('/').into(),
                object.map(HyperNode::read),
            ),
            _ => {
                if kind == kinds::VOLCANO {
                    let groups = &self.store.volcano_groups;
                    match object {
                        Some(group) => drop(groups.insert(key.clone(), VolcanoGroup::read(group))),
                        None => drop(groups.remove(&key)),
                    }
                }
                match object.and_then(|object| JobObject::read(kind, object)) {
                    Some(job) => drop(self.store.job_objects.insert((kind, key.clone()), job)),
                    None => drop(self.store.job_objects.remove(&(kind, key.clone()))),
                }
                let labels = object.filter(|_| kind == kinds::VOLCANO).map(kinds::inherited_labels);
                let known = &self.store.inherited_labels;
                let is_changed = match labels.filter(|labels| !labels.is_empty()) {
                    Some(labels) => known.insert(key.clone(), labels.clone()) != Some(labels),
                    None => kind == kinds::VOLCANO && known.remove(&key).is_some(),
                };
                if is_changed {
                    self.read_pods_again(|stale| stale.of_volcano = true);
                }
                self.engine.set_workload(kind, key, object.map(|object| kinds::read(kind, object)));
                false
            }
        }
    }

    pub(super) fn set_kind_status(
        &self,
        kind: &'static str,
        outcome: Result<(), Unavailable>,
        was_listed: bool,
    ) {
        let error = match &outcome {
            Err(Unavailable::Failing(error)) => Some(line(&without_secrets(error))),
            _ => None,
        };
        // Quotas, HyperNodes and DRA objects that were listed before stay in force.
        let missing = match kind {
            QUOTAS => (!was_listed).then_some(Dependency::Quotas),
            HYPER_NODES => (!was_listed).then_some(Dependency::Fabric),
            _ if dra::KINDS.contains(&kind) => (!was_listed).then_some(Dependency::Claims),
            _ => Some(Dependency::Workloads),
        };
        let exists = !matches!(outcome, Err(Unavailable::Absent | Unavailable::Forbidden));
        self.engine.set_kind(kind, exists, missing.filter(|_| error.is_some()));
        if replace(&mut self.store.status.lock().failing_kinds, kind, error.clone())
            && error.is_some()
        {
            tracing::warn!(kind, error, "cannot list this kind; the pods that need it will wait");
        }
        self.awaited_kinds.send_if_modified(|kinds| kinds.remove(kind));
    }

    /// Also called after the resource names have changed.
    pub(super) fn apply_quotas(&self) {
        let (quotas, mut limits) = (self.quotas.lock(), imbl::HashMap::<Arc<str>, Vec<_>>::new());
        for (key, spec) in quotas.iter() {
            for allowance in self.store.codecs().quotas(spec) {
                limits
                    .entry(key.split('/').next().unwrap_or_default().into())
                    .or_default()
                    .push(allowance);
            }
        }
        self.engine.set_quotas(limits);
    }
}

/// Returns whether the map has changed.
fn replace<K: Ord, V: Clone + PartialEq>(
    map: &mut BTreeMap<K, V>,
    key: K,
    value: Option<V>,
) -> bool {
    value
        != match &value {
            Some(value) => map.insert(key, value.clone()),
            None => map.remove(&key),
        }
}
