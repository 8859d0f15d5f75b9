//! A ResourceClaim that has cards.

use super::{Grant, NodeName, PodRef, Uid};

/// A claim is named as a pod is.
pub type ClaimRef = PodRef;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimAllocation {
    pub claim: ClaimRef,
    pub node: NodeName,
    /// One for each allocated device, so a card that is shared may come twice.
    pub grants: Vec<Grant>,
    /// The pods that it is reserved for.
    pub pods: Vec<Uid>,
    /// Kubernetes frees it once those pods have ended.
    pub ends_with_pods: bool,
}

impl ClaimAllocation {
    /// The one pod whose end would free the cards.
    pub fn sole_pod(&self) -> Option<&Uid> {
        self.pods.first().filter(|_| self.ends_with_pods && self.pods.len() == 1)
    }
}
