//! The engine makes every scheduling decision. It does no I/O, and time is passed in.
//!
//! One lock guards the [`ClusterState`], and is held only to write it or to clone it. Nodes are
//! compared and plans are made on a clone, and the write that follows checks the fit again.

mod admission;
mod claims;
mod faults;
mod fit_cache;
mod gangs;
mod make_room;
mod observe;
mod offered;
mod planning;
mod pod_groups;
mod pods;
mod ranks;
mod requeue;
mod schedule;
mod scoring;
mod state;
mod statement;
#[cfg(test)]
mod tests;
mod trials;
mod verdicts;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

pub use claims::ClaimProposal;
pub use faults::{FaultSurvey, Hit};
pub use make_room::{Action, CALM_AFTER, Job, Limits, RoomOutcome, RoomPlan, UnplacedPods, Victim};
pub use offered::Offered;
pub use pods::PodUpdate;
pub use requeue::Requeuer;
pub use scoring::{Evaluation, NodeScore, NormalizedScore};
pub use state::{ClusterState, Dependency};
pub use statement::Statement;

use crate::ledger::{NodeInfo, ScheduleError};
use crate::topology::Shapes;

#[derive(Default)]
pub struct Engine {
    state: Mutex<ClusterState>,
    ready: AtomicBool,
    /// Volcano has called since the last tick.
    in_round: AtomicBool,
    fit_cache: fit_cache::FitCache,
    failed_plans: planning::FailedPlans,
    shapes: Shapes,
}

impl Engine {
    /// The cluster at this moment. Taking it is cheap, and no change to it reaches the engine.
    pub fn view(&self) -> ClusterState {
        self.lock().clone()
    }

    pub fn node(&self, name: &str) -> Option<Arc<NodeInfo>> {
        self.lock().ledger.node(name).cloned()
    }

    /// Until this is set, nothing is granted.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Release);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Acquire)
    }

    fn ensure_ready(&self) -> Result<(), ScheduleError> {
        self.is_ready().then_some(()).ok_or(ScheduleError::NotReady)
    }

    #[expect(
        clippy::expect_used,
        reason = "a panic has left a write half done, so the next tick must end the process"
    )]
    fn lock(&self) -> MutexGuard<'_, ClusterState> {
        self.state.lock().expect("an earlier write has panicked")
    }
}
