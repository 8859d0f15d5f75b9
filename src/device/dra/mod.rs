//! Dynamic Resource Allocation: ResourceSlices are a node's cards, a pod's claims are its request,
//! and an allocated claim is the record of who has which cards.

mod claim;
mod driver;
mod expression;
mod objects;
mod pick;
mod requests;
mod slices;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use kube::core::DynamicObject;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use smol_str::SmolStr;

pub use claim::Claim;
pub use driver::built_in_drivers;
pub use pick::Pick;
pub use requests::{MARKER, without_claimed_resources};

use crate::k8s::objects::{Object, Pod};
use crate::model::{NodeName, Uid};
use crate::workload::kinds;
use driver::Driver;
use objects::{ClaimSpec, ClassSpec, TaintRuleSpec};
use slices::{Selection, Slice};

pub const SLICES: &str = "resourceslices.resource.k8s.io/v1";
pub const CLASSES: &str = "deviceclasses.resource.k8s.io/v1";
pub const CLAIMS: &str = "resourceclaims.resource.k8s.io/v1";
pub const TEMPLATES: &str = "resourceclaimtemplates.resource.k8s.io/v1";
/// A cluster has taint rules in any of these versions, or in none.
pub const KINDS: [&str; 7] = [
    SLICES,
    CLASSES,
    CLAIMS,
    TEMPLATES,
    "devicetaintrules.resource.k8s.io/v1",
    "devicetaintrules.resource.k8s.io/v1beta2",
    "devicetaintrules.resource.k8s.io/v1alpha3",
];

/// The cluster's DRA objects. Claims and templates are by `namespace/name`.
#[derive(Default)]
pub struct Dra {
    /// The drivers whose devices we choose.
    named: BTreeSet<SmolStr>,
    /// Those, and the drivers that stand in for a device plugin, whose devices we only count.
    followed: BTreeMap<SmolStr, Driver>,
    /// By node and then by name.
    slices: HashMap<NodeName, BTreeMap<Arc<str>, Slice>>,
    node_of_slice: HashMap<Arc<str>, NodeName>,
    classes: BTreeMap<String, ClassSpec>,
    taint_rules: BTreeMap<(&'static str, Arc<str>), TaintRuleSpec>,
    claims: HashMap<Arc<str>, Claim>,
    /// The keys of the claims that are allocated on each node.
    allocated: HashMap<NodeName, BTreeSet<Arc<str>>>,
    templates: HashMap<Arc<str>, ClaimSpec>,
    /// The pending pods that have claims, and which of them name each claim or template.
    claimants: HashMap<Uid, Arc<Pod>>,
    named_by: HashMap<Arc<str>, BTreeSet<Uid>>,
    /// What each class selects, until a slice or a class changes.
    selections: Mutex<HashMap<String, Arc<Selection>>>,
}

/// What must be read again after an object has changed.
pub enum Outdated {
    /// These nodes, the claims on them, and the requests of the pending pods.
    Nodes(Vec<NodeName>),
    Everything,
    Pods(Vec<Uid>),
}

impl Dra {
    pub fn new(named: &[String]) -> Self {
        let mut dra = Self { named: named.iter().map(Into::into).collect(), ..Self::default() };
        dra.review_drivers(|_| false);
        dra
    }

    /// `key` is the object's `namespace/name`, and `object` is `None` if it is gone.
    pub fn set(
        &mut self,
        kind: &'static str,
        key: Arc<str>,
        object: Option<&DynamicObject>,
    ) -> Outdated {
        let spec = object.map(|object| &object.data["spec"]);
        match kind {
            SLICES => return Outdated::Nodes(self.set_slice(key, spec.map(read))),
            CLASSES => {
                let name = key.trim_start_matches('/');
                self.classes.remove(name);
                self.classes.extend(spec.map(|spec| (name.into(), read(spec))));
                self.selections.get_mut().clear();
                return Outdated::Everything;
            }
            CLAIMS => {
                let nodes = self.set_claim(&key, object.map(Claim::read));
                if !nodes.is_empty() {
                    return Outdated::Nodes(nodes);
                }
            }
            TEMPLATES => {
                self.templates.remove(&key);
                self.templates.extend(spec.map(|spec| (key.clone(), read(&spec["spec"]))));
            }
            _ => {
                self.taint_rules.remove(&(kind, key.clone()));
                self.taint_rules.extend(spec.map(|spec| ((kind, key), read(spec))));
                return Outdated::Everything;
            }
        }
        Outdated::Pods(self.named_by.get(&key).into_iter().flatten().cloned().collect())
    }

    /// Works out which drivers we follow. `is_ours` says whether we place pods that request a
    /// resource. Returns whether they have changed.
    pub fn review_drivers(&mut self, is_ours: impl Fn(&str) -> bool) -> bool {
        let backing = self
            .classes
            .values()
            .filter(|it| it.extended_resource_name.as_deref().is_some_and(&is_ours));
        let standing_in = backing.filter_map(|class| self.first_driver_of(class));
        let names: BTreeSet<SmolStr> = standing_in.chain(self.named.iter().cloned()).collect();
        let is_changed = !names.iter().eq(self.followed.keys());
        if is_changed {
            self.followed = names.into_iter().map(|it| (it.clone(), Driver::named(&it))).collect();
            self.selections.get_mut().clear();
        }
        is_changed
    }

    pub fn follows_any_driver(&self) -> bool {
        !self.followed.is_empty()
    }

    pub fn nodes(&self) -> Vec<NodeName> {
        BTreeSet::from_iter(self.slices.keys().chain(self.allocated.keys()))
            .into_iter()
            .cloned()
            .collect()
    }

    pub fn claim(&self, key: &str) -> Option<&Claim> {
        self.claims.get(key)
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.values()
    }

    pub fn claimant(&self, uid: &str) -> Option<Arc<Pod>> {
        self.claimants.get(uid).cloned()
    }

    pub fn claimants(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.claimants.values()
    }

    /// Notes a pending pod, or with `None` that it is bound or gone. Returns the other pods whose
    /// requests that may change.
    pub fn set_claimant(&mut self, uid: &Uid, pod: Option<Arc<Pod>>) -> Vec<Uid> {
        let (old, new) = (self.claimants.remove(uid), pod.iter().flat_map(|pod| keys(pod)));
        let (old, new) = (BTreeSet::from_iter(old.iter().flat_map(|it| keys(it))), new.collect());
        self.claimants.extend(pod.map(|pod| (uid.clone(), pod)));
        let mut others = Vec::new();
        for key in old.symmetric_difference(&new) {
            let pods = self.named_by.entry(key.clone()).or_default();
            if !pods.remove(uid) {
                pods.insert(uid.clone());
            }
            others.extend(pods.iter().take(2).filter(|other| *other != uid).cloned());
            if pods.is_empty() {
                self.named_by.remove(key);
            }
        }
        others
    }
}

/// Of the claims and the templates that the pod names.
fn keys(pod: &Pod) -> impl Iterator<Item = Arc<str>> {
    let names = pod.claims().flat_map(|(claim, template)| claim.into_iter().chain(template));
    names.map(|name| kinds::key(pod.namespace_name(), name))
}

/// The API server has validated it. A part of a file that is malformed reads as empty.
fn read<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}
