//! Keeps the cards that evictions free for the pod that they were made for.

use std::sync::Arc;
use std::time::Duration;

use super::hold::Plan;
use super::{Books, Denial, Hold, Ledger, NodeState, Stage};
use crate::model::{NodeName, PodRef, Reason, Refusal, Uid, Usage};
use crate::placement::{self, Goal, Host, Placement};

/// Longer than most pods take to end. After it, the pod may preempt again.
const NOMINATION_TTL: Duration = Duration::from_secs(600);

impl NodeState {
    /// Places the pod as if the pods that are leaving, and those that `go`, were gone.
    pub fn place_without(
        &self,
        uid: &str,
        goal: &Goal,
        goes: impl Fn(&Uid) -> bool,
    ) -> Result<Placement, Refusal> {
        let is_leaving =
            |hold: &Hold| matches!(hold.stage, Stage::Bound { standing, .. } if standing.leaving);
        let usage = self.tally(|hold| {
            hold.is_firm() && *hold.pod.uid != *uid && !is_leaving(hold) && !goes(&hold.pod.uid)
        });
        placement::place(Host { usage: &usage, ..self.host() }, goal)
    }

    /// The usage without nominations, which alone may overlap other holds.
    pub fn promised(&self) -> Usage {
        self.tally(|hold| hold.is_firm() && !matches!(hold.stage, Stage::Nominated { .. }))
    }
}

impl Ledger {
    pub fn nominate(
        &self,
        pod: &PodRef,
        goal: &Goal,
        node: &NodeName,
        victims: &[PodRef],
    ) -> Result<(), Denial> {
        let mut books = self.books.lock();
        if books.homes.contains_key(&pod.uid) {
            return Err(Denial::InProgress);
        }
        let plan = |state: &NodeState| {
            let placement = state.place_without(&pod.uid, goal, |uid| {
                victims.iter().any(|victim| victim.uid == *uid)
            })?;
            let assignment = placement.assignment(state.host(), goal);
            Ok(Plan {
                request: Arc::new(goal.request.clone()),
                way: placement.way,
                assignment,
                seat: None,
            })
        };
        let plan = self.read(node, plan).unwrap_or(Err(Reason::UnknownNode.for_good()))?;
        let stage = Stage::Nominated { until: books.now + NOMINATION_TTL };
        self.put(&mut books, node, Hold::of_plan(pod.clone(), stage, Arc::new(plan)));
        Ok(())
    }

    /// Ahead of the watch, so that the pod is not counted on or evicted a second time.
    pub fn note_leaving(&self, uid: &str) {
        let mut books = self.books.lock();
        if let Some((node, mut hold)) = self.find(&books, uid)
            && let Stage::Bound { standing, .. } = &mut hold.stage
        {
            standing.leaving = true;
            self.put(&mut books, &node, hold);
        }
    }

    pub fn withdraw_nomination(&self, uid: &str) {
        let mut books = self.books.lock();
        if self.nominee_of(&books, uid).is_some() {
            self.remove(&mut books, uid);
        }
    }

    /// The node on which cards are kept for this preemptor.
    pub fn nominee(&self, uid: &str) -> Option<NodeName> {
        self.nominee_of(&self.books.lock(), uid)
    }

    pub(super) fn nominee_of(&self, books: &Books, uid: &str) -> Option<NodeName> {
        self.find(books, uid)
            .filter(|(_, hold)| matches!(hold.stage, Stage::Nominated { .. }))
            .map(|(node, _)| node)
    }
}
