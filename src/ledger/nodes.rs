//! The ledger's nodes, stored so that a clone is cheap and thousands can be looked up by name.

use std::sync::Arc;

use imbl::Vector;

use super::NodeInfo;
use super::prefetch::prefetch;
use crate::model::NodeName;

#[derive(Clone, Default)]
pub(super) struct Nodes {
    /// A free slot has an empty `NodeInfo`.
    slots: Vector<Arc<NodeInfo>>,
    free_slots: Vector<usize>,
    /// A flat map is faster to read, and is copied only when a node joins or leaves.
    slot_of: Arc<foldhash::HashMap<NodeName, usize>>,
}

impl Nodes {
    #[inline]
    pub fn slot_of(&self, name: &str) -> Option<usize> {
        self.slot_of.get(name).copied()
    }

    pub fn slots_of(&self, names: &[&str]) -> Vec<Option<usize>> {
        // Lookups jump about in the map. Before many of them, it is faster to fetch it in order.
        if names.len() > self.slot_of.len() / 4 {
            self.slot_of.keys().for_each(prefetch);
        }
        names.iter().map(|name| self.slot_of(name)).collect()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<NodeInfo>> {
        self.slots.get(self.slot_of(name)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &NodeInfo> + Clone {
        self.slots.iter().map(Arc::as_ref)
    }

    /// Adds the node if it is new. Copies it first if a clone of the ledger shares it.
    pub fn entry(&mut self, name: &NodeName) -> &mut NodeInfo {
        let slot = self.slot_of(name).unwrap_or_else(|| {
            let slot = self.free_slots.pop_back().unwrap_or_else(|| {
                self.slots.push_back(Arc::default());
                self.slots.len() - 1
            });
            self.slots.set(slot, Arc::new(NodeInfo::new(name, slot)));
            Arc::make_mut(&mut self.slot_of).insert(name.clone(), slot);
            slot
        });
        Arc::make_mut(&mut self.slots[slot])
    }

    pub fn remove(&mut self, name: &str) {
        self.free_slots.extend(Arc::make_mut(&mut self.slot_of).remove(name));
    }
}
