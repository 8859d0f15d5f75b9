//! How long a bind to a node would wait, so that none is sent where it will time out.

use super::{Awaiting, HandOver, Hold, NodeInfo, Nomination, Purpose, Stage, Time};
use crate::model::{Queue, Reason, Refusal};
use crate::placement::CycleState;

/// In seconds. Nearer to a bind's limit than [`Queue::LONGEST_WAIT`], to keep a gang together.
const LONGEST_WAIT_IN_GANG: f32 = 19.0;

impl NodeInfo {
    /// For a pod that fits, and has no bind yet. A bind that is sent all the same waits its turn.
    pub fn ensure_not_busy(&self, cycle: &CycleState) -> Result<(), Refusal> {
        refuse_if(self.is_busy && !cycle.request.cards.is_empty())
    }

    /// For a member of a gang that the scheduler starts whole or not at all. A gang that fills the
    /// queue by itself is let in, since it would gain nothing by waiting.
    pub fn ensure_not_busy_for_gang(&self, gang: &str) -> Result<(), Refusal> {
        let is_member = |hold: &Hold| hold.gang().is_some_and(|name| **name == *gang);
        let has_others = || self.holds.iter().any(|hold| work(hold) > 0.0 && !is_member(hold));
        let is_full = || self.queue.wait >= LONGEST_WAIT_IN_GANG && has_others();
        refuse_if(self.is_busy && (self.has_ending_instance() || is_full()))
    }

    /// The reservations of a simulation wait in no queue.
    pub(super) fn review_queue(&mut self, now: Time, is_simulation: bool) {
        let is_at_work = self.hand_over != HandOver::None
            || self.holds.iter().any(|hold| matches!(hold.stage, Stage::Binding { .. }));
        if !is_at_work {
            self.history.hand_over_time.interrupt();
        }
        let is_real =
            |hold: &&Hold| !(is_simulation && matches!(hold.stage, Stage::Reserved { .. }));
        let work: f32 = self.holds.iter().filter(is_real).map(work).sum();
        let pace = self.history.hand_over_time.seconds(now);
        let wait = self.history.pause_left(now).as_secs_f32() + pace * work;
        self.queue = Queue { wait, pace, rejects: self.history.is_avoided(now) };
        // Reservations alone refuse no pod, since the scheduler may never bind them.
        self.is_busy = (is_at_work && self.queue.is_long()) || self.has_ending_instance();
    }
}

fn refuse_if(is_busy: bool) -> Result<(), Refusal> {
    if is_busy { Err(Reason::PluginBusy.unresolvable()) } else { Ok(()) }
}

/// What the hold leaves for the plugin to do: see [`Queue::work`].
fn work(hold: &Hold) -> f32 {
    match hold.stage {
        Stage::Bound { awaiting: Awaiting::Plugin { left, .. }, .. } => Queue::work_of(left),
        Stage::Reserved { .. }
        | Stage::Binding { .. }
        | Stage::Nominated(Nomination { purpose: Purpose::Retry, .. })
        | Stage::Trial { hard: true, .. }
        | Stage::Trial { round_over: false, .. } => {
            let choice = hold.choice.as_ref();
            choice.and_then(|it| it.request.cards.get(it.alternative)).map_or(0.0, Queue::work)
        }
        _ => 0.0,
    }
}
