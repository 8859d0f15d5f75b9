use std::sync::{Arc, LazyLock};

use super::hand_over::{Caution, History};
use super::{HandOver, Hold, Mismatch, Sequence, Stage, Stamp, Time};
use crate::model::{
    Closure, FaultReport, Grant, Inventory, LinkMatrix, Node, Queue, Refusal, Usage,
};
use crate::placement::{self, Goal, Host, Outlook, Placement};
use crate::topology::Links;

/// All that is known of one node. Pods and faults may be seen before the node itself.
#[derive(Clone, Default)]
pub struct NodeState {
    pub stamp: Stamp,
    pub node: Option<Node>,
    pub faults: Vec<FaultReport>,
    pub holds: Vec<Hold>,
    /// Of the firm holds.
    pub usage: Usage,
    pub closure: Option<Closure>,
    /// Seats, trials or reservations, which not every pod sees alike.
    pub(super) has_tentative_holds: bool,
    pub(super) links: Option<Arc<Links>>,
    pub(super) outlook: Option<Arc<Outlook>>,
    /// What is wrong with the node's own data.
    pub(super) complaint: Option<String>,
    /// Why the node's lock cannot be cleared.
    pub(super) stuck_lock: Option<String>,
    pub(super) last_gain: Sequence,
    pub(super) history: History,
    pub(super) hand_over: HandOver,
    pub(super) queue: Queue,
    /// One more bind would probably time out.
    pub(super) is_busy: bool,
    /// The mismatch that holds the node, and until when.
    pub(super) held: Option<(Mismatch, Time)>,
    /// The kubelet's last rejection, while that closes the node.
    rejection: Option<String>,
}

/// Which holds stand in a pod's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Firm,
    WithTrials,
}

impl View {
    pub(super) fn counts(self, hold: &Hold) -> bool {
        hold.is_firm() || (self == Self::WithTrials && hold.is_yielding_trial())
    }
}

impl NodeState {
    pub fn inventory(&self) -> Option<&Inventory> {
        self.node.as_ref()?.inventory.as_ref()
    }

    pub fn host(&self) -> Host<'_> {
        static NO_CARDS: LazyLock<Links> = LazyLock::new(|| Links::new(LinkMatrix::default()));
        static NO_OUTLOOK: LazyLock<Outlook> = LazyLock::new(|| Outlook::new(&[], 0.0));
        Host {
            outlook: self.outlook.as_deref().unwrap_or_else(|| &NO_OUTLOOK),
            inventory: self.inventory(),
            closure: self.closure,
            faults: &self.faults,
            links: self.links.as_deref().unwrap_or_else(|| &NO_CARDS),
            usage: &self.usage,
            allocatable: self.node.as_ref().map(|node| node.allocatable).unwrap_or_default(),
            address: self.node.as_ref().map_or(&[], |node| &node.address),
            queue: self.queue,
        }
    }

    /// Places an unbound pod as if it held nothing here yet.
    pub fn place_afresh(&self, uid: &str, goal: &Goal, view: View) -> Result<Placement, Refusal> {
        let has_own = || self.holds.iter().any(|hold| is_own(hold, uid, goal));
        if !self.has_tentative_holds || (view == View::Firm && !has_own()) {
            return placement::place(self.host(), goal);
        }
        let usage = self.tally(|hold| view.counts(hold) && !is_own(hold, uid, goal));
        placement::place(Host { usage: &usage, ..self.host() }, goal)
    }

    /// What calls for an operator here: the closure, if it came to that, and the details.
    pub fn trouble(&self) -> Option<(Option<Closure>, String)> {
        let details = match self.closure {
            Some(Closure::UnrecordedPod) => {
                self.unrecorded().map(|(hold, why)| format!("pod {}: {why}", hold.pod))
            }
            Some(Closure::HandOverOverdue) => (self.holds.iter())
                .find(|hold| hold.hand_over_due().is_some())
                .map(|hold| match hold.caution() {
                    Caution::Strict => format!("the kubelet has not reported on pod {}", hold.pod),
                    _ => format!("pod {} has not been given its cards", hold.pod),
                }),
            Some(Closure::AllocatableMismatch) => self.held_for().map(|it| {
                format!(
                    "its allocatable is {} of {}, so a card may be dead",
                    it.offered, it.registered
                )
            }),
            Some(Closure::PodsRejected) => self.rejection.clone(),
            Some(Closure::StuckLock) => self.stuck_lock.clone(),
            _ => self.complaint.clone(),
        };
        Some((self.closure, details?))
    }

    pub(super) fn tally(&self, counts: impl Fn(&Hold) -> bool) -> Usage {
        let holds = self.holds.iter().filter(|hold| counts(hold));
        let awaits_gang = holds.clone().any(|hold| hold.stage == Stage::Planned { firm: true });
        Usage {
            awaits_gang,
            ..Usage::tally(self.inventory(), holds.map(|hold| (hold.host, &hold.grants[..])))
        }
    }

    pub(super) fn recount(&mut self, now: Time) {
        self.usage = self.tally(Hold::is_firm);
        self.usage.stock = placement::waste::stock(self.host());
        self.has_tentative_holds =
            self.holds.iter().any(|hold| !matches!(hold.stage, Stage::Bound { .. }));
        self.review_mismatch(now);
        self.rejection = self.history.closing_rejection(now).map(Into::into);
        let overdue = self.hand_over == HandOver::Overdue;
        // Where we place nothing, it is not our business how other pods got their cards.
        let ours = self.inventory().is_some();
        self.closure = (self.node.as_ref().and_then(|node| node.closure))
            .or(self.unrecorded().is_some().then_some(Closure::UnrecordedPod))
            .or((ours && overdue).then_some(Closure::HandOverOverdue))
            .or(self.stuck_lock.as_ref().map(|_| Closure::StuckLock))
            .or(self.is_held(now).then_some(Closure::AllocatableMismatch))
            .or((ours && self.rejection.is_some()).then_some(Closure::PodsRejected));
    }

    /// Whether time alone can change it.
    pub(super) fn is_restless(&self, now: Time) -> bool {
        self.holds.iter().any(Hold::is_restless)
            || self.history.is_restless(now)
            || self.is_held(now)
    }

    /// Whether these are units of a pool, which the kubelet picks with no word from us.
    pub(super) fn is_counted(&self, grants: &[Grant]) -> bool {
        self.inventory()
            .is_some_and(|cards| !(cards.granted(grants) - cards.of_pool(None)).is_empty())
    }

    pub(super) fn take(&mut self, uid: &str) -> Option<Hold> {
        let position = self.holds.iter().position(|hold| &*hold.pod.uid == uid)?;
        Some(self.holds.swap_remove(position))
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.node.is_none() && self.holds.is_empty() && self.faults.is_empty()
    }

    /// A pod on this vendor's cards that has no readable record under the node's contract.
    fn unrecorded(&self) -> Option<(&Hold, &str)> {
        let contract = self.inventory()?.kind().contract;
        self.holds.iter().find_map(|hold| {
            let Stage::Bound { records, .. } = &hold.stage else { return None };
            let why = match records.iter().find(|(whose, _)| *whose == contract) {
                Some((_, why)) => why.as_deref()?,
                None if records.iter().any(|(whose, _)| whose.vendor == contract.vendor) => {
                    "it was placed before the node changed its mode"
                }
                None => return None,
            };
            Some((hold, why))
        })
    }
}

/// The pod's hold, or its seat.
pub(super) fn is_own(hold: &Hold, uid: &str, goal: &Goal) -> bool {
    *hold.pod.uid == *uid || goal.party.as_ref().is_some_and(|party| hold.pod.uid == party.seat)
}
