//! Trying changes out on a copy of the cluster, as Volcano and KAI do with their `Statement`.

use std::ops::Deref;
use std::sync::Arc;

use imbl::Vector;

use super::{ClusterState, Engine};
use crate::ledger::{ClusterEvent, Generation, Hold, Operation, Purpose, ScheduleError};
use crate::model::{NodeName, Uid};
use crate::policy::Policies;

/// A copy of the cluster, and the operations that were applied to it. A clone is a checkpoint:
/// to roll back, go on with the clone. Nothing reaches the engine before [`Engine::commit`].
#[derive(Clone)]
pub struct Statement {
    state: ClusterState,
    operations: Vector<Operation>,
    /// The engine's generation when the copy was made.
    seen: Generation,
}

impl From<ClusterState> for Statement {
    fn from(state: ClusterState) -> Self {
        Self { seen: state.ledger.log.generation(), state, operations: Vector::new() }
    }
}

impl Deref for Statement {
    type Target = ClusterState;

    fn deref(&self) -> &ClusterState {
        &self.state
    }
}

impl Statement {
    pub fn evict(&mut self, uid: &Uid) {
        self.apply(Operation::Evict(uid.clone()));
    }

    pub fn place(&mut self, node: &NodeName, hold: Hold) {
        self.apply(Operation::Hold(node.clone(), Arc::new(hold)));
    }

    pub(super) fn apply(&mut self, operation: Operation) {
        self.state.ledger.apply(&operation);
        self.operations.push_back(operation);
    }

    /// For changes that only a simulation makes. A commit leaves them out.
    pub fn simulate(&mut self) -> &mut ClusterState {
        self.state.ledger.is_simulation = true;
        &mut self.state
    }
}

impl Engine {
    /// Applies the statement's operations if they all still fit. On a conflict, plan again.
    pub fn commit(
        &self,
        Statement { state, operations, seen }: Statement,
    ) -> Result<(), ScheduleError> {
        self.commit_since(seen, &state.policies, operations.iter())
    }

    /// As [`Self::commit`], for operations that were worked out on a view and not applied to it.
    pub(super) fn commit_since<'a>(
        &self,
        seen: Generation,
        policies: &Policies,
        operations: impl Iterator<Item = &'a Operation>,
    ) -> Result<(), ScheduleError> {
        let operations: Vec<&Operation> = operations.collect();
        if operations.is_empty() {
            return Ok(());
        }
        let ClusterState { ledger, pods, .. } = &mut *self.lock();
        // The pod or the gang may have been deleted, bound or edited since the view was taken.
        let is_still_wanted = |operation: &Operation| match operation {
            Operation::Hold(_, hold) => match hold.nomination() {
                Some(it) if it.purpose == Purpose::Replacement => true,
                Some(_) if pods.is_left_to_scheduler(&hold.pod.uid, ledger.now()) => false,
                Some(it) if it.nominee != hold.pod.uid => {
                    pods.groups.contains(&it.nominee)
                        && ledger.log.latest(&ClusterEvent::GangChanged(it.nominee.clone())) <= seen
                }
                Some(_) => {
                    let request = pods.get(&hold.pod.uid).and_then(|info| info.request.as_ref());
                    request.is_some()
                        && request == hold.choice.as_ref().map(|choice| &choice.request)
                        && ledger.ensure_not_assumed(&hold.pod.uid).is_ok()
                }
                None => true,
            },
            Operation::StartPlan { gang, .. } => pods.groups.contains(gang),
            _ => true,
        };
        match operations.iter().copied().all(is_still_wanted) {
            true => ledger.commit(operations, policies),
            false => Err(ScheduleError::Conflict),
        }
    }
}
