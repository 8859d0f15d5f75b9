use std::sync::Arc;

use super::hand_over::Caution;
use super::{Awaiting, Time};
use crate::model::{
    Amounts, Assignment, Contract, Grant, HostShare, Kind, PodRef, Request, Standing,
};

/// What one pod has on one node.
#[derive(Clone, Debug)]
pub struct Hold {
    pub pod: PodRef,
    pub stage: Stage,
    /// The most that the pod uses of each card at any moment.
    pub grants: Vec<Grant>,
    pub host: HostShare,
    /// What it counts for under a quota. Set when it enters the ledger.
    pub(super) charge: Option<(Kind, Amounts)>,
    /// Kept until the pod is bound; from then on its record speaks for it.
    pub(super) plan: Option<Arc<Plan>>,
}

/// The cards that we chose, and the request that they answer.
#[derive(Debug)]
pub(super) struct Plan {
    pub request: Arc<Request>,
    pub way: usize,
    pub assignment: Assignment,
    /// The gang and the rank whose seat this is, or takes the place of.
    pub seat: Option<(Arc<str>, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The place of a gang's member that has not arrived. See [`super::seats`].
    Planned { firm: bool },
    /// The scheduler is trying the pod here, and may never bind it. See [`super::trial`].
    Trial { until: Time, firm: bool, round_over: bool },
    /// The cards are kept for a preemptor. Until its victims are gone, they hold them too.
    Nominated { until: Time },
    /// We named this node the winner, and the scheduler may never act on it.
    Reserved { until: Time },
    /// A bind owns the hold. Only its ticket, or the watch, can end it.
    Binding { ticket: u64, sent: Option<Time> },
    /// The watch has shown the pod on the node.
    Bound {
        awaiting: Awaiting,
        /// The contracts that could have served the pod, each with why its record cannot be read.
        records: Vec<(&'static Contract, Option<Arc<str>>)>,
        /// The device plugin has said which cards it gave.
        reported: bool,
        standing: Standing,
    },
}

impl Stage {
    pub(super) fn is_admitted(&self) -> bool {
        matches!(self, Self::Bound { awaiting: Awaiting::Nothing, .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Planned { .. } => "planned",
            Self::Trial { .. } => "trial",
            Self::Nominated { .. } => "nominated",
            Self::Reserved { .. } => "reserved",
            Self::Binding { .. } => "binding",
            Self::Bound { .. } => "bound",
        }
    }
}

impl Hold {
    pub(super) fn of_plan(pod: PodRef, stage: Stage, plan: Arc<Plan>) -> Self {
        let grants = crate::placement::grants_of(&plan.request, plan.way, &plan.assignment);
        Self { pod, stage, grants, host: plan.request.host, charge: None, plan: Some(plan) }
    }

    pub(super) fn has_expired(&self, now: Time) -> bool {
        matches!(self.stage, Stage::Trial { until, .. } | Stage::Reserved { until } | Stage::Nominated { until } if until <= now)
    }

    pub(super) fn is_restless(&self) -> bool {
        matches!(self.stage, Stage::Trial { .. } | Stage::Reserved { .. } | Stage::Nominated { .. })
            || self.has_turn()
            || self.caution() == Caution::Counted
    }

    /// Whether it counts against every pod, and not only against trials or plans.
    pub(super) fn is_firm(&self) -> bool {
        !self.is_yielding_trial() && !self.is_wish()
    }

    pub(super) fn is_yielding_trial(&self) -> bool {
        matches!(self.stage, Stage::Trial { firm: false, .. })
    }

    /// Whether it keeps cards from anyone.
    pub fn has_cards(&self) -> bool {
        !self.grants.is_empty() && !self.is_wish()
    }

    /// A seat that keeps nothing from any pod.
    pub(super) fn is_wish(&self) -> bool {
        self.stage == Stage::Planned { firm: false }
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        other.grants.iter().all(|theirs| {
            (self.grants.iter())
                .any(|ours| ours.card == theirs.card && theirs.share.within(ours.share))
        })
    }
}
