//! A ResourceClaim, and the cards that it holds once it is allocated.

use std::sync::Arc;

use kube::core::DynamicObject;
use smol_str::SmolStr;

use super::driver::{self, CORES, Driver, MEMORY};
use super::objects::{AllocationResult, ClaimSpec, ClaimStatus, DeviceResult};
use super::{Dra, read};
use crate::k8s::objects::Object;
use crate::model::{
    Card, ClaimAllocation, ClaimRef, Device, Grant, NodeName, PodRef, Share, Sharing, Uid,
};

/// A scheduler adds it just before it allocates a claim. Only with it does Kubernetes free the
/// claim when its last pod ends.
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

#[derive(Clone)]
pub struct Claim {
    pub reference: ClaimRef,
    pub resource_version: u64,
    has_finalizer: bool,
    /// The pod for which it was made, and with which it is deleted.
    owner: Option<Uid>,
    pub(super) spec: ClaimSpec,
    pub(super) status: ClaimStatus,
}

impl Claim {
    pub fn read(object: &DynamicObject) -> Self {
        // A file that was written by hand has no UIDs.
        let uid = object.metadata.uid.clone().unwrap_or_else(|| object.full_name()).into();
        let (namespace, name) = (object.namespace_name().into(), object.name().into());
        let mut owners = object.metadata.owner_references.iter().flatten();
        Self {
            reference: ClaimRef { namespace, name, uid },
            resource_version: object.resource_version().parse().unwrap_or_default(),
            has_finalizer: object.metadata.finalizers.iter().flatten().any(|it| it == FINALIZER),
            owner: owners.find(|it| it.kind == "Pod").map(|it| it.uid.as_str().into()),
            spec: read(&object.data["spec"]),
            status: read(&object.data["status"]),
        }
    }

    pub fn is_allocated(&self) -> bool {
        self.status.allocation.is_some()
    }

    /// A scheduler has begun to allocate it, and that write may still land.
    pub fn may_be_in_flight(&self) -> bool {
        self.has_finalizer && !self.is_allocated()
    }

    /// The pods that it is reserved for.
    pub fn pods(&self) -> impl Iterator<Item = PodRef> {
        let pods = self.status.reserved_for.iter().filter(|it| it.resource == "pods");
        let namespace = &self.reference.namespace;
        pods.map(|it| PodRef {
            namespace: namespace.clone(),
            name: it.name.as_str().into(),
            uid: it.uid.clone(),
        })
    }

    /// After a failed bind a claim stays allocated and is reserved for nobody, but is still its owner's.
    pub(super) fn users(&self) -> Vec<Uid> {
        match self.status.reserved_for.is_empty() {
            true => self.owner.iter().cloned().collect(),
            false => self.pods().map(|pod| pod.uid).collect(),
        }
    }

    /// Whether only its users keep it allocated.
    pub(super) fn ends_with_pods(&self) -> bool {
        match self.status.reserved_for.len() {
            0 => self.owner.is_some(),
            consumers => self.has_finalizer && self.pods().count() == consumers,
        }
    }

    fn node(&self) -> Option<NodeName> {
        let named = self.status.allocation.as_ref()?.node().map(Into::into);
        named.or_else(|| Some(self.results().first()?.pool.clone()))
    }

    pub(super) fn results(&self) -> &[DeviceResult] {
        self.status.allocation.as_ref().map_or(&[], |it| &it.devices.results)
    }

    pub(super) fn allocation(&self, node: NodeName, grants: Vec<Grant>) -> ClaimAllocation {
        let pods = self.users();
        let ends_with_pods = self.ends_with_pods();
        ClaimAllocation { claim: self.reference.clone(), node, grants, pods, ends_with_pods }
    }
}

impl Dra {
    /// Returns the nodes on which the claim had or has a device that is no longer published.
    pub(super) fn set_claim(&mut self, key: &Arc<str>, new: Option<Claim>) -> Vec<NodeName> {
        let old = self.claims.remove(key);
        if let Some(node) = old.as_ref().and_then(Claim::node) {
            self.allocated.entry(node.clone()).or_default().remove(key);
            if self.allocated[&node].is_empty() {
                self.allocated.remove(&node);
            }
        }
        if let Some(node) = new.as_ref().and_then(Claim::node) {
            self.allocated.entry(node).or_default().insert(key.clone());
        }
        let stranded = old.iter().chain(&new).filter(|it| self.withdrawn(it).next().is_some());
        let nodes = stranded.filter_map(Claim::node).collect();
        self.claims.extend(new.map(|claim| (key.clone(), claim)));
        nodes
    }

    /// A claim that holds a card of this vendor on the node, though its driver no longer lists the card.
    pub(super) fn stranded_claim(&self, node: &str, vendor: &str) -> Option<&Claim> {
        let mut claims = self.allocated.get(node)?.iter().filter_map(|key| self.claims.get(key));
        claims.find(|claim| self.withdrawn(claim).any(|it| it == vendor))
    }

    /// The vendor of each of the claim's devices that is in no slice.
    fn withdrawn(&self, claim: &Claim) -> impl Iterator<Item = SmolStr> {
        let node = claim.node().unwrap_or_default();
        let results = claim.results().iter();
        let unlisted =
            results.filter(move |it| !it.admin_access && self.device(&node, it).is_none());
        unlisted.filter_map(|it| Driver::named(&it.driver).vendor)
    }

    /// `None` unless it holds cards of a driver that we follow.
    pub fn allocation_of(&self, claim: &Claim) -> Option<ClaimAllocation> {
        let results = claim.results().iter();
        let ours = results.filter(|it| !it.admin_access && self.followed.contains_key(&it.driver));
        let node = self.node_of(claim.status.allocation.as_ref()?, ours.clone().next()?);
        // A device that its driver has withdrawn may come back, and is still the claim's.
        let grant = |result: &DeviceResult| match self.device(&node, result) {
            Some((device, is_card)) => is_card.then(|| result.grant(&node, Some(device))),
            None => Some(result.grant(&node, None)),
        };
        let grants: Vec<Grant> = ours.filter_map(grant).collect();
        (!grants.is_empty()).then(|| claim.allocation(node, grants))
    }

    /// Empty if several nodes can reach the device.
    pub(super) fn node_of(&self, allocation: &AllocationResult, result: &DeviceResult) -> NodeName {
        let by_pool = self.node_of_pool(&result.driver, &result.pool).cloned();
        by_pool.unwrap_or_else(|| allocation.node().map_or(result.pool.clone(), Into::into))
    }

    /// The device that the result names, and whether it is a card.
    pub(super) fn device(&self, node: &str, result: &DeviceResult) -> Option<(&Device, bool)> {
        let (device, is_card) = self.devices(node).find(|(device, _)| result.names(device))?;
        Some((device, *is_card))
    }
}

impl DeviceResult {
    pub(super) fn names(&self, device: &Device) -> bool {
        (&self.driver, &self.pool, &self.device) == (&device.driver, &device.pool, &device.name)
    }

    pub(super) fn is_share(&self) -> bool {
        self.share_id.is_some() || !self.consumed_capacity.is_empty()
    }

    pub(super) fn grant(&self, node: &str, device: Option<&Device>) -> Grant {
        let (id, capacity) =
            (driver::card_id(node, &self.pool, &self.device), device.map(driver::capacity));
        if self.is_share() {
            let consumed = |name: &str| {
                let mut amounts = self.consumed_capacity.iter();
                let own = |key: &str| {
                    key.strip_prefix(&format!("{}/", self.driver)).unwrap_or(key) == name
                };
                amounts.find(|(key, _)| own(key)).map_or(0, |(_, amount)| amount.lenient(0))
            };
            // Memory is rounded up for a claim and down for a card.
            let share = driver::share([MEMORY, CORES].map(consumed));
            let excess = capacity.is_some_and(|all| share.memory == all.memory.saturating_add(1));
            return Grant::new(id, Share { memory: share.memory - u32::from(excess), ..share });
        }
        let all = capacity.unwrap_or(Card::WHOLE);
        let sharing =
            if all.slots > 1 { Sharing::class(Sharing::ALONE) } else { Sharing::default() };
        Grant { sharing, ..Grant::new(id, Share { slots: 1, ..all }) }
    }
}
