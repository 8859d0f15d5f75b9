//! Whose turn it is on a node.
//!
//! A device plugin is not told which pod an Allocate call is for, so it must only ever find one
//! pod to serve. A pod's turn begins at [`Ledger::pre_bind`], and ends in one of three ways:
//!
//! - The plugin answers in the pod's annotations. That is enough unless the answer may have been
//!   given to another pod's call: then the turn lasts until the kubelet reports on the pod.
//! - The kubelet rejects the pod. The node then gets a pause, which grows with each rejection.
//! - The pod is deleted. The kubelet may still make its call, so the turn is kept for a while.

use std::time::Duration;

use super::hand_over_time::HandOverTime;
use super::{Hold, Ledger, NodeInfo, Stage, Time};
use crate::model::{Admission, NodeName, Sharing};
use crate::text::counted;

/// How long a device plugin may make no progress with a pod before its node is closed.
pub const HAND_OVER_LIMIT: Duration = Duration::from_secs(20);
/// How long a pod that is deleted unserved keeps its turn. MindCluster's plugin alone looks for a
/// pod for 3 s, and the binds that wait meanwhile have 24 s.
pub const DELETED_POD_TURN: Duration = Duration::from_secs(10);
/// How long a healthy kubelet may take to report on a pod that its plugin has served.
const REPORT_WITHIN: Duration = Duration::from_secs(3);
/// How many pods may await the kubelet's report where it picks the cards, and so may be rejected
/// before we know.
const MAX_UNREPORTED: usize = 3;

/// The pause after a rejection triples, so that a plugin's restart of 10 s costs three pods.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// Binds sit out a pause up to this long. A longer one closes the node, so that they go elsewhere.
const SHORT_PAUSE: Duration = Duration::from_secs(3);
/// Other nodes are preferred for this many times the pause, unless the node admits a pod before.
const AVOIDED_FOR: u32 = 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HandOver {
    #[default]
    None,
    UnderWay,
    Overdue,
    /// No pod has the turn, and none gets it yet, since the kubelet has just rejected one or would.
    Paused,
}

/// What a bound pod still waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaiting {
    /// The device plugin, which has this many containers left to serve.
    Plugin {
        left: usize,
        due: Time,
    },
    /// The kubelet's report that it has admitted the pod.
    Kubelet {
        since: Time,
        report_wait: ReportWait,
    },
    Nothing,
}

/// Whether the next pod waits for the kubelet's report on this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportWait {
    None,
    /// Only if [`MAX_UNREPORTED`] pods are unreported, and for no longer than [`REPORT_WITHIN`].
    IfManyUnreported,
    /// For no longer than [`REPORT_WITHIN`]: we may have missed something.
    Brief,
    /// Until it comes: a pod before this one was rejected, or was deleted unserved.
    Strict,
}

/// What a node's past hand-overs mean for the next.
#[derive(Clone, Default)]
pub(super) struct History {
    pub hand_over_time: HandOverTime,
    /// This process has seen a hand-over here, so no call that it knows nothing of is pending.
    witnessed: bool,
    /// A pod was deleted unserved, and the kubelet has admitted no later one. Its turn ends then.
    deleted_pod_turn: Option<Time>,
    /// Since the last pod that the kubelet admitted.
    rejections: Option<Rejections>,
}

#[derive(Clone)]
struct Rejections {
    count: u32,
    /// When the pause ends, and when other nodes are no longer preferred.
    paused_until: Time,
    avoided_until: Time,
    details: String,
}

impl Rejections {
    /// The last of them was this long `ago`.
    fn new(count: u32, now: Time, ago: Duration, details: String) -> Self {
        let pause = Self::pause(count);
        let until = |time: Duration| now + time.saturating_sub(ago);
        Self {
            count,
            paused_until: until(pause),
            avoided_until: until(pause * AVOIDED_FOR),
            details,
        }
    }

    fn pause(count: u32) -> Duration {
        LONGEST_PAUSE.min(FIRST_PAUSE * 3u32.saturating_pow(count.saturating_sub(1)))
    }
}

impl History {
    pub fn keep_turn(&mut self, until: Time) {
        self.deleted_pod_turn = self.deleted_pod_turn.max(Some(until));
        self.hand_over_time.interrupt();
    }

    pub fn note_rejection(&mut self, now: Time, details: String) {
        let count = self.rejections.as_ref().map_or(1, |earlier| earlier.count.saturating_add(1));
        self.rejections = Some(Rejections::new(count, now, Duration::ZERO, details));
        self.hand_over_time.interrupt();
    }

    /// The last rejection, while it keeps the node closed.
    pub fn closing_rejection(&self, now: Time) -> Option<&str> {
        let closes =
            |it: &&Rejections| Rejections::pause(it.count) > SHORT_PAUSE && now < it.paused_until;
        self.rejections.as_ref().filter(closes).map(|rejections| &*rejections.details)
    }

    /// How long the node still takes no pod.
    pub fn pause_left(&self, now: Time) -> Duration {
        let rejected = self.rejections.as_ref().map(|it| it.paused_until);
        self.deleted_pod_turn.max(rejected).unwrap_or_default().saturating_sub(now)
    }

    pub fn is_avoided(&self, now: Time) -> bool {
        self.rejections.as_ref().is_some_and(|it| now < it.avoided_until)
    }

    /// Whether time alone can change what it means.
    pub fn is_timed(&self, now: Time) -> bool {
        self.is_avoided(now) || !self.pause_left(now).is_zero()
    }

    /// What a pod waits for now that the watch shows `admission`. `before` is the stage of its hold.
    /// `kubelet_picks` says that the kubelet picks its cards, and `may_be_stray` that the plugin's
    /// answer may come from another node.
    pub fn advance(
        &mut self,
        before: Option<&Stage>,
        admission: Admission,
        kubelet_picks: bool,
        may_be_stray: bool,
        now: Time,
    ) -> Awaiting {
        let was = match before {
            Some(Stage::Bound { awaiting, .. }) => Some(*awaiting),
            _ => None,
        };
        let had_the_turn = matches!(before, Some(Stage::Binding { .. }))
            || matches!(was, Some(Awaiting::Plugin { .. }));
        match (was, admission) {
            (_, Admission::Admitted) => {
                // The kubelet admits pods in order, so no call for an earlier one is left.
                if had_the_turn
                    || matches!(
                        was,
                        Some(Awaiting::Kubelet { report_wait: ReportWait::Strict, .. })
                    )
                {
                    (self.witnessed, self.deleted_pod_turn, self.rejections) = (true, None, None);
                }
                Awaiting::Nothing
            }
            // No edit can take a pod back a step, or prolong its turn without serving a container.
            (Some(was @ (Awaiting::Kubelet { .. } | Awaiting::Nothing)), _) => was,
            (
                Some(was @ Awaiting::Plugin { left: earlier, .. }),
                Admission::Unserved { left, .. },
            ) => {
                if left < earlier {
                    Awaiting::Plugin { left, due: now + HAND_OVER_LIMIT }
                } else {
                    was
                }
            }
            (None, Admission::Unserved { since, served, left }) => {
                // Nothing records when each container was served, so each may have taken its time.
                let allowed = HAND_OVER_LIMIT.saturating_mul(served as u32 + 1);
                Awaiting::Plugin {
                    left,
                    due: now + allowed.saturating_sub(since).min(HAND_OVER_LIMIT),
                }
            }
            (_, Admission::Served | Admission::Failed) => {
                let is_plain = had_the_turn && admission == Admission::Served;
                let report_wait = match std::mem::replace(&mut self.witnessed, true) {
                    _ if may_be_stray
                        || self.deleted_pod_turn.is_some()
                        || self.rejections.is_some() =>
                    {
                        ReportWait::Strict
                    }
                    _ if kubelet_picks => ReportWait::IfManyUnreported,
                    true if is_plain => ReportWait::None,
                    _ => ReportWait::Brief,
                };
                Awaiting::Kubelet { since: now, report_wait }
            }
        }
    }
}

impl Hold {
    /// Whether the next pod must wait for this one.
    pub fn has_turn(&self) -> bool {
        self.hand_over_due().is_some() || self.report_wait() == ReportWait::Brief
    }

    /// When its turn is overdue, if it has one that does not end by itself.
    pub(super) fn hand_over_due(&self) -> Option<Time> {
        match self.stage {
            Stage::Binding { sent, .. } => sent.map(|at| at + HAND_OVER_LIMIT),
            Stage::Bound { awaiting: Awaiting::Plugin { due, .. }, .. } => Some(due),
            Stage::Bound { awaiting: Awaiting::Kubelet { since, report_wait }, .. } => {
                (report_wait == ReportWait::Strict).then_some(since + HAND_OVER_LIMIT)
            }
            _ => None,
        }
    }

    pub(super) fn report_wait(&self) -> ReportWait {
        match self.stage {
            Stage::Bound { awaiting: Awaiting::Kubelet { report_wait, .. }, .. } => report_wait,
            _ => ReportWait::None,
        }
    }
}

impl NodeInfo {
    pub fn hand_over(&self) -> HandOver {
        self.hand_over
    }

    /// Whether a deleted pod's call may still come, or has been given the next pod's cards.
    pub fn expects_stray_call(&self) -> bool {
        self.history.deleted_pod_turn.is_some()
    }

    /// How many pods the kubelet has rejected since it last admitted one.
    pub fn rejections(&self) -> u32 {
        self.history.rejections.as_ref().map_or(0, |rejections| rejections.count)
    }

    /// The plugin destroys a terminating pod's instances before it cuts another, and fails the new
    /// pod if they are still in use.
    pub(super) fn has_ending_instance(&self) -> bool {
        let has_instance = |hold: &Hold| {
            hold.grants
                .iter()
                .any(|it| it.sharing.class == Sharing::INSTANCES && it.sharing.partitions != 0)
        };
        self.inventory().is_some_and(|it| !it.divided().is_empty())
            && self
                .holds
                .iter()
                .any(|hold| hold.is_bound() && hold.is_leaving() && has_instance(hold))
    }

    /// Works out whether a pod has the turn.
    pub(super) fn review_turn(&mut self, now: Time) {
        for hold in &mut self.holds {
            if let Stage::Bound { awaiting: Awaiting::Kubelet { since, report_wait }, .. } =
                &mut hold.stage
                && *report_wait != ReportWait::Strict
                && *since + REPORT_WITHIN <= now
            {
                *report_wait = ReportWait::None;
            }
        }
        let (holds, pause) = (self.holds.iter(), self.history.pause_left(now));
        let unreported =
            holds.clone().filter(|hold| hold.report_wait() == ReportWait::IfManyUnreported).count();
        self.hand_over = if holds.clone().filter_map(Hold::hand_over_due).any(|due| due <= now) {
            HandOver::Overdue
        } else if holds.clone().any(Hold::has_turn)
            || unreported >= MAX_UNREPORTED
            || self.history.deleted_pod_turn > Some(now)
        {
            HandOver::UnderWay
        } else if !pause.is_zero() || self.has_ending_instance() {
            HandOver::Paused
        } else {
            HandOver::None
        };
    }
}

impl Ledger {
    /// The kubelet had rejected this many pods, the last this long ago, before this process began.
    pub fn recall_rejections(&mut self, node: &NodeName, count: u32, ago: Duration) {
        let details = format!("it has rejected {} in a row", counted(count as usize, "pod"));
        let rejections = Rejections::new(count, self.now, ago, details);
        self.update(node, |info| info.history.rejections = Some(rejections));
    }

    /// A pod was deleted unserved this long ago, as we know only from the node's annotations.
    pub fn expect_stray_call(&mut self, node: &NodeName, ago: Duration) {
        let until = self.now + DELETED_POD_TURN.saturating_sub(ago);
        self.update(node, |info| info.history.keep_turn(until));
    }
}
