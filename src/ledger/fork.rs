//! Copies of the ledger, for questions that need a change.

use parking_lot::Mutex;

use super::{Books, Hold, Ledger, RESERVATION_TTL, Stage};
use crate::model::{HostShare, Inventory, NodeName, PodRef};

impl Ledger {
    /// A copy of one moment, on which anything may be tried out.
    pub fn fork(&self) -> Self {
        let books = self.books.lock();
        Self {
            nodes: self.nodes.clone(),
            directory: self.directory.fork(),
            books: Mutex::new(Books { is_fork: true, ..books.clone() }),
            epoch: self.epoch().into(),
            ..Self::default()
        }
    }

    /// Only for a fork: a pod with no cards takes its CPU and memory.
    pub fn lodge(&self, pod: PodRef, host: HostShare, node: &NodeName) {
        let mut books = self.books.lock();
        let stage = Stage::Reserved { until: books.now + RESERVATION_TTL };
        let hold = Hold { pod, stage, grants: Vec::new(), host, charge: None, plan: None };
        self.put(&mut books, node, hold);
    }

    /// Only for a fork: the node as it would be if it were open, sound and uncordoned.
    pub fn mend(&self, name: &NodeName) {
        self.reshape(name, |state| {
            (state.faults, state.stuck_lock, state.history) = Default::default();
            if let Some(node) = &mut state.node {
                node.closure = None;
                node.taints.retain(|taint| !taint.is_passing());
                node.inventory.iter_mut().for_each(Inventory::mend);
            }
        });
    }
}
