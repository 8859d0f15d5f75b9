//! Leaves to hami-scheduler the nodes that it serves, for as long as it has a pod.
//!
//! It never checks again when it binds, so nothing that we do could make sharing a node safe. Its
//! pod appears before it can grant, and goes after its last Binding, on the watch that shows both.

use super::Syncer;
use crate::device::hami;
use crate::k8s::Change;
use crate::k8s::objects::{LabelSelector, Node, Object, Pod};
use crate::model::Inventory;
use crate::snapshot::{Installed, Program};

pub(super) struct HamiScheduler {
    pod: String,
    nodes: LabelSelector,
}

impl Syncer {
    pub(super) fn note_hami_scheduler(&self, change: Option<&Change<Pod>>) {
        let (uid, found) = match change.filter(|_| self.options.yields_to_hami) {
            Some(Change::Applied(pod)) => (pod.reference().uid, self.as_hami_scheduler(pod)),
            Some(Change::Deleted(uid, _)) => (uid.clone(), None),
            _ => return,
        };
        let has_changed = match found {
            Some(found) => self.hami_schedulers.lock().insert(uid, found).is_none(),
            None => self.hami_schedulers.lock().remove(&uid).is_some(),
        };
        if has_changed {
            crate::tasks::blocking(|| {
                self.read_nodes(&self.engine.view().ledger.node_names(), false)
            });
        }
    }

    /// Only HAMi's namespace counts, so that a tenant cannot close nodes with a namesake.
    fn as_hami_scheduler(&self, pod: &Pod) -> Option<HamiScheduler> {
        (pod.namespace_name() == self.options.hami_namespace && !pod.has_finished())
            .then_some(())?;
        let found = Installed::of_pod(pod).filter(|it| it.program == Program::HamiScheduler)?;
        Some(HamiScheduler { pod: pod.full_name(), nodes: found.hami_nodes(&self.options) })
    }

    /// Why the node is not ours to grant on, if it is hami-scheduler's.
    pub(super) fn left_to_hami(&self, node: &Node, cards: Option<&Inventory>) -> Option<String> {
        let schedulers = self.hami_schedulers.lock();
        let HamiScheduler { pod, .. } = schedulers.values().find(|it| it.nodes.matches(node))?;
        hami::scheduler_serves(cards?).then(|| {
            format!("toposched leaves the node to hami-scheduler while the pod {pod} exists")
        })
    }
}
