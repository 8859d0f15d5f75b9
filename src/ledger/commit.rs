//! Applies a plan that was made on a clone of the ledger, if it still fits.

use std::sync::Arc;

use super::{Hold, Ledger, NodeInfo, Owner, PlanBasis, ScheduleError, Trials};
use crate::model::{NodeName, Uid};
use crate::placement::{self, CycleState, NodeInfoRef};
use crate::policy::Policies;

/// One step of a plan.
#[derive(Clone)]
pub enum Operation {
    /// The later steps count on this bound pod being gone.
    Evict(Uid),
    /// Adds a planned hold or a nomination.
    Hold(NodeName, Arc<Hold>),
    /// Removes a planned hold or a nomination.
    Release(Owner),
    /// Replaces a gang's plan: see [`super::GangPlan`].
    StartPlan {
        gang: Arc<str>,
        hard: bool,
        basis: PlanBasis,
    },
    DropPlan(Arc<str>),
}

impl Ledger {
    /// Applies all of the operations or none. Each new hold is checked against its quota and its
    /// node as they are now. Evicted pods keep their holds, until the watch shows that they are gone.
    pub fn commit<'a>(
        &mut self,
        operations: impl IntoIterator<Item = &'a Operation>,
        policies: &Policies,
    ) -> Result<(), ScheduleError> {
        let (mut next, mut victims) = (self.clone(), Vec::new());
        for operation in operations {
            match operation {
                Operation::Hold(node, hold) if !next.admits(node, hold, policies) => {
                    return Err(ScheduleError::Conflict);
                }
                Operation::Evict(uid) => victims.extend(next.evict(uid)),
                _ => next.apply(operation),
            }
        }
        victims.into_iter().for_each(|(node, hold)| next.put(&node, hold));
        *self = next;
        Ok(())
    }

    /// Applies one operation unchecked, as a plan does on its own clone.
    pub fn apply(&mut self, operation: &Operation) {
        match operation {
            Operation::Evict(uid) => drop(self.evict(uid)),
            Operation::Hold(node, hold) => {
                if let Owner::Rank(id) = &hold.owner {
                    self.mark_planned(id, true);
                }
                self.put(node, Hold::clone(hold));
            }
            Operation::Release(Owner::Rank(id)) => self.release_rank(id),
            Operation::Release(owner) => drop(self.remove(owner)),
            Operation::StartPlan { gang, hard, basis } => self.start_plan(gang, *hard, *basis),
            Operation::DropPlan(gang) => self.drop_plan(gang),
        }
    }

    /// A plan may also count on the end of a claim whose pods are gone.
    fn evict(&mut self, uid: &Uid) -> Option<(NodeName, Hold)> {
        self.remove(&uid.into()).or_else(|| self.remove(&Owner::Claim(uid.clone(), None)))
    }

    fn admits(&self, node: &str, hold: &Hold, policies: &Policies) -> bool {
        let fits =
            |info: &Arc<NodeInfo>| info.has_room_for(hold, policies, |_| false) == Some(true);
        self.hold(&hold.owner).is_none()
            && (hold.is_soft_plan()
                || (self.check_quota(hold).is_ok() && self.node(node).is_some_and(fits)))
    }
}

impl NodeInfo {
    /// Whether a hold that is not on the node yet, or a nomination, fits without the holds that `go`.
    pub fn has_room_for(
        &self,
        hold: &Hold,
        policies: &Policies,
        goes: impl Fn(&Hold) -> bool,
    ) -> Option<bool> {
        let choice = hold.choice.as_ref()?;
        let cycle = CycleState::new(&choice.request, policies, choice.multi_pod).ok()?;
        let mut usage = self.tally(|other| {
            // A reservation takes no planned place away, but may wait for one.
            let is_ignored = goes(other)
                || (hold.is_for_starving_job() && other.yields_to(&cycle, Trials::Ignored));
            other.blocks(&hold.pod.uid, &cycle, Trials::Ignored) && !is_ignored
        });
        if self.kubelet_picks(&hold.grants) {
            return Some(
                placement::place(NodeInfoRef { usage: &usage, ..self.to_ref() }, &cycle).is_ok(),
            );
        }
        usage.add(self.inventory(), [(hold.host, &hold.grants[..])]);
        let node = NodeInfoRef { usage: &usage, ..self.to_ref() };
        Some(placement::still_stands(node, &cycle, choice.alternative, &choice.assignment))
    }
}
