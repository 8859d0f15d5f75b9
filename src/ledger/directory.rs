//! Each node's number and version, packed so that thousands can be looked up from the CPU's cache.

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::model::NodeName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Small and the node's own, so that tables can be indexed by it. 0 for an unknown node.
    pub number: u32,
    /// Another after every change of the node, and never 0.
    pub version: u32,
}

#[derive(Default)]
pub struct Directory(RwLock<Entries>);

#[derive(Clone, Default)]
struct Entries {
    stamps: HashMap<NodeName, Stamp>,
    free_numbers: Vec<u32>,
    changes: u32,
}

impl Directory {
    pub(super) fn fork(&self) -> Self {
        Self(RwLock::new(self.0.read().clone()))
    }

    pub fn look_up(&self, nodes: &[&str]) -> Vec<Stamp> {
        let entries = self.0.read();
        nodes.iter().map(|&node| entries.stamps.get(node).copied().unwrap_or_default()).collect()
    }

    pub(super) fn note_change(&self, node: &NodeName) -> Stamp {
        let Entries { stamps, free_numbers, changes } = &mut *self.0.write();
        *changes = changes.checked_add(1).unwrap_or(1);
        let known = stamps.get(node).map(|stamp| stamp.number);
        let number = known.or_else(|| free_numbers.pop()).unwrap_or(stamps.len() as u32 + 1);
        let stamp = Stamp { number, version: *changes };
        stamps.insert(node.clone(), stamp);
        stamp
    }

    pub(super) fn remove(&self, node: &str) {
        let Entries { stamps, free_numbers, .. } = &mut *self.0.write();
        free_numbers.extend(stamps.remove(node).map(|stamp| stamp.number));
    }
}
