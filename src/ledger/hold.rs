use std::sync::Arc;

use super::hand_over::ReportWait;
use super::quota::Charge;
use super::{Awaiting, Nomination, Purpose, Time};
use crate::model::{
    Assignment, CardType, DevicePlugin, GangRank, Grant, HostShare, Lifecycle, PodRef, PodScopes,
    Request, Scalars, Uid, amounts_of,
};
use crate::placement::{self, CycleState, NodeInfoRef, Placement};

/// The cards, CPU and memory that one owner has on one node. Only the ledger changes a hold.
#[derive(Clone, Debug)]
pub struct Hold {
    pub owner: Owner,
    /// How people see the owner. A gang's rank appears as a pod named `<gang>#<rank>`.
    pub pod: PodRef,
    pub stage: Stage,
    pub priority: i32,
    /// The most that the pod uses of each card at any moment.
    pub grants: Vec<Grant>,
    /// How many of them, counted from the end, a bound pod has through its claims.
    pub(super) claimed: usize,
    pub host: HostShare,
    pub scalars: Scalars,
    /// The type under whose quota the grants count.
    pub(super) card_type: Option<CardType>,
    pub(super) scopes: PodScopes,
    /// Kept until the pod is bound. From then on its annotations say what it has.
    pub choice: Option<Arc<Choice>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Pod(Uid),
    Rank(GangRank),
    /// A pod, gang or controller. Each of its nominations has its own number.
    Nominee {
        name: Arc<str>,
        number: u32,
    },
    /// An allocated ResourceClaim, and the pod that has it to itself: see [`super::claims`].
    Claim(Uid, Option<Uid>),
}

impl From<&Uid> for Owner {
    fn from(uid: &Uid) -> Self {
        Self::Pod(uid.clone())
    }
}

/// The cards that we chose, and the request that they answer.
#[derive(Debug)]
pub struct Choice {
    pub request: Arc<Request>,
    /// Which device plugin's reading of the request this node uses, as a position in [`Request::cards`].
    pub alternative: usize,
    pub assignment: Assignment,
    /// The pod's job has other pods with cards.
    pub multi_pod: bool,
    /// The pod's place in its gang, if it is planned with one.
    pub rank: Option<GangRank>,
}

/// How far a hold has come.
///
/// ```text
///  a gang's plan ──> Planned ───┐     filter, prioritize        bind           watch
///  making room ────> Nominated ─┼───────> Reserved ─────────> Binding ───────> Bound
///  no hold ─────────────────────┘    or   Trial (Volcano)
/// ```
///
/// A hold may skip any stage. Every stage before `Binding` expires, and a retry replaces a
/// reservation or a trial. When a gang's member loses its hold, its rank becomes `Planned` again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The place of a gang's member that has not been scheduled yet: see [`super::gang_plans`].
    /// If it is `hard`, it blocks other pods.
    Planned { hard: bool },
    /// The room is kept for a pod that cannot use it yet: see [`super::nominations`].
    Nominated(Nomination),
    /// Volcano is trying the pod here, and may never bind it: see [`super::trial`]. If it is `hard`,
    /// it blocks other pods. `round_over` says that Volcano has closed the session that made it.
    Trial { until: Time, hard: bool, round_over: bool },
    /// We named this node the winner, and the scheduler may never act on it.
    Reserved { until: Time },
    /// A bind is under way. `ticket` identifies that attempt, and only it or the watch can end the
    /// hold. `sent` is when its Binding went out.
    Binding { ticket: u64, sent: Option<Time> },
    /// The watch has shown the pod on the node.
    Bound {
        awaiting: Awaiting,
        /// The plugins that could have served the pod, each with why its annotations cannot be read.
        records: Vec<(Arc<DevicePlugin>, Option<Arc<str>>)>,
        /// The device plugin has said which cards it gave.
        reported: bool,
        lifecycle: Lifecycle,
    },
}

/// Whether soft trials block a pod. They block only other trials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trials {
    Ignored,
    Counted,
}

impl Stage {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Planned { .. } => "planned",
            Self::Trial { .. } => "trial",
            Self::Nominated(_) => "nominated",
            Self::Reserved { .. } => "reserved",
            Self::Binding { .. } => "binding",
            Self::Bound { .. } => "bound",
        }
    }
}

impl Choice {
    pub fn new(placement: &Placement, node: NodeInfoRef, cycle: &CycleState) -> Self {
        Self::of(cycle, placement.alternative, placement.assignment(node, cycle))
    }

    pub(super) fn of(cycle: &CycleState, alternative: usize, assignment: Assignment) -> Self {
        let (request, rank) = (Arc::new(cycle.request.clone()), cycle.gang_rank().cloned());
        Self { request, alternative, assignment, multi_pod: cycle.multi_pod, rank }
    }
}

impl Hold {
    pub fn new(pod: PodRef, stage: Stage, choice: Arc<Choice>) -> Self {
        let Choice { request, alternative, assignment, .. } = &*choice;
        Self {
            owner: Owner::Pod(pod.uid.clone()),
            pod,
            stage,
            priority: request.priority,
            grants: placement::grants_of(request, *alternative, assignment),
            claimed: 0,
            host: request.host,
            scalars: request.scalars.clone(),
            card_type: request.cards.get(*alternative).map(|cards| cards.kind.clone()),
            scopes: request.scopes.clone(),
            choice: Some(choice),
        }
    }

    pub fn planned(rank: GangRank, hard: bool, choice: Arc<Choice>) -> Self {
        let uid: Uid = format!("{}#{}", rank.gang, rank.rank).into();
        let (namespace, name) = uid.split_once('/').unwrap_or_default();
        let pod = PodRef { namespace: namespace.into(), name: name.into(), uid: uid.clone() };
        Self { owner: Owner::Rank(rank), ..Self::new(pod, Stage::Planned { hard }, choice) }
    }

    /// Whether the pod of `cycle` has to leave this hold's room alone.
    pub fn blocks(&self, uid: &str, cycle: &CycleState, trials: Trials) -> bool {
        let counts = self.is_hard() || (trials == Trials::Counted && self.is_soft_trial());
        let keeps_out = |it: &Nomination| it.keeps_out(self.priority, cycle.request);
        counts && !self.is_for(uid, cycle) && self.nomination().is_none_or(keeps_out)
    }

    /// The gang for which it keeps room, unless that is the gang of the pod of `cycle`.
    pub fn rival_gang(&self, cycle: &CycleState) -> Option<&Arc<str>> {
        let is_rival = |gang: &&Arc<str>| cycle.gang_rank().is_none_or(|own| own.gang != **gang);
        self.gang().filter(|_| self.stage == Stage::Planned { hard: true }).filter(is_rival)
    }

    /// A planned hold gives way to a pod of higher priority, but not to a mere trial of one.
    pub fn yields_to(&self, cycle: &CycleState, trials: Trials) -> bool {
        trials == Trials::Ignored
            && self.priority < cycle.request.priority
            && self.rival_gang(cycle).is_some()
    }

    pub fn is_nominated(&self) -> bool {
        matches!(self.stage, Stage::Nominated(_))
    }

    /// Whether it is the pod's own hold, its rank's, its claim's, or one of its nominations.
    pub fn is_for(&self, uid: &str, cycle: &CycleState) -> bool {
        match &self.owner {
            Owner::Pod(owner) => **owner == *uid,
            Owner::Claim(_, pod) => pod.as_deref() == Some(uid),
            Owner::Rank(rank) => cycle.gang_rank() == Some(rank),
            Owner::Nominee { .. } => {
                self.nomination().is_some_and(|it| it.is_for(uid, cycle.request))
            }
        }
    }

    pub fn is_hard(&self) -> bool {
        !self.is_soft_trial() && !self.is_soft_plan()
    }

    /// A soft trial blocks only other trials.
    pub(super) fn is_soft_trial(&self) -> bool {
        matches!(self.stage, Stage::Trial { hard: false, .. })
    }

    /// A soft planned hold blocks no pod, but other gangs avoid it.
    pub fn is_soft_plan(&self) -> bool {
        self.stage == Stage::Planned { hard: false }
    }

    /// Whether it keeps cards from anyone.
    pub fn has_cards(&self) -> bool {
        !self.grants.is_empty() && !self.is_soft_plan()
    }

    pub fn is_bound(&self) -> bool {
        matches!(self.stage, Stage::Bound { .. })
    }

    /// The pod is being deleted, and keeps its cards until it is gone.
    pub fn is_leaving(&self) -> bool {
        matches!(self.stage, Stage::Bound { lifecycle, .. } if lifecycle.leaving)
    }

    pub fn is_running(&self) -> bool {
        self.is_bound() && !self.is_leaving() && matches!(self.owner, Owner::Pod(_))
    }

    /// The gang that it was placed with, until the pod is bound.
    pub fn gang(&self) -> Option<&Arc<str>> {
        Some(&self.choice.as_ref()?.rank.as_ref()?.gang)
    }

    /// What it counts for under a quota.
    pub(super) fn charge(&self) -> Charge {
        // A moved pod counts until it has ended, and a reservation promises nothing.
        let is_free = self.is_for_starving_job() || self.purpose() == Some(Purpose::Replacement);
        let card_type = self.card_type.clone().filter(|_| self.has_cards() && !is_free)?;
        Some((card_type, self.scopes.clone(), amounts_of(&self.grants)))
    }

    fn expiry(&self) -> Option<Time> {
        match self.stage {
            Stage::Trial { until, .. }
            | Stage::Reserved { until }
            | Stage::Nominated(Nomination { until, .. }) => Some(until),
            _ => None,
        }
    }

    pub(super) fn has_expired(&self, now: Time) -> bool {
        self.expiry().is_some_and(|until| until <= now)
    }

    /// Whether time alone can change it.
    pub(super) fn is_timed(&self) -> bool {
        (self.expiry().is_some() && !matches!(self.owner, Owner::Nominee { .. }))
            || self.has_turn()
            || self.report_wait() == ReportWait::IfManyUnreported
    }
}
