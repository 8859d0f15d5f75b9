//! A nomination keeps room for pods that cannot use it yet, because other pods still have it or
//! because they do not exist. It is the only hard hold that may overlap other hard holds.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use imbl::{HashMap, OrdSet};
use k8s_openapi::jiff::Timestamp;

use super::{Choice, Hold, Ledger, Owner, Stage, Time};
use crate::model::{NodeName, PodRef, Request, Uid};

/// A pod that has taken the place of a moved one is not moved itself for so long.
const SETTLE_AFTER_MOVE: Duration = Duration::from_secs(60);
/// For so long, it does not go back to a node that it was moved from.
const NO_RETURN_FOR: Duration = Duration::from_secs(3600);

/// The nodes that a pod and those before it were moved from, each with the time.
pub type MoveHistory = Vec<(NodeName, Time)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nomination {
    /// Who may use the room: the UID of a pod or of a controller, or the name of a gang.
    pub nominee: Arc<str>,
    pub purpose: Purpose,
    pub until: Time,
    /// Only a replacement has any.
    pub move_history: MoveHistory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Pods are being evicted for the nominee.
    Eviction,
    /// The nominee is a controller, which will replace a pod that we have moved.
    Replacement,
    /// The nominee waits for pods to end by themselves. Only a lower priority is kept out, and
    /// pods of the same priority that were created at `equals_from` or later.
    Starvation { equals_from: Option<Timestamp> },
    /// The nominee is a member of a Volcano gang, and its Binding was denied.
    Retry,
    /// The nominee is a gang whose pods are all being evicted, and will be created again.
    Restart,
}

#[derive(Clone, Default)]
pub(super) struct Nominees {
    /// The numbers in each nominee's [`Owner::Nominee`].
    numbers: HashMap<Arc<str>, OrdSet<u32>>,
    /// None of them ends before this.
    next_end: Option<Time>,
    /// By the replacement of each moved pod.
    move_history: HashMap<Uid, MoveHistory>,
}

impl Nomination {
    pub(super) fn is_for(&self, uid: &str, request: &Request) -> bool {
        nominees_of(uid, request).any(|name| *name == *self.nominee)
    }

    /// As in kube-scheduler, a pod of higher priority ignores it.
    pub(super) fn keeps_out(&self, priority: i32, other: &Request) -> bool {
        match (other.priority.cmp(&priority), self.purpose) {
            (Ordering::Equal, Purpose::Starvation { equals_from }) => {
                equals_from.is_some_and(|from| other.membership.created >= from)
            }
            (order, _) => order.is_le(),
        }
    }
}

impl Hold {
    /// `pod` is how people see it.
    pub fn nominated(pod: PodRef, nomination: Nomination, number: u32, choice: Choice) -> Self {
        let owner = Owner::Nominee { name: nomination.nominee.clone(), number };
        let choice = Arc::new(Choice { rank: None, ..choice });
        Self { owner, ..Self::new(pod, Stage::Nominated(nomination), choice) }
    }

    pub fn nomination(&self) -> Option<&Nomination> {
        match &self.stage {
            Stage::Nominated(nomination) => Some(nomination),
            _ => None,
        }
    }

    pub fn purpose(&self) -> Option<Purpose> {
        Some(self.nomination()?.purpose)
    }

    pub(super) fn nominated_gang(&self) -> Option<&Arc<str>> {
        let job = self.choice.as_ref()?.request.membership.job.as_ref();
        job.filter(|&job| self.nomination().is_some_and(|it| it.nominee == *job))
    }

    pub fn is_for_starving_job(&self) -> bool {
        matches!(self.purpose(), Some(Purpose::Starvation { .. }))
    }

    /// Whether the bind of this hold's pod leaves the nomination `other` out of its check. A
    /// nomination has left room for every hard hold, but overlaps others, so a plain sum would be
    /// too high. A soft trial wins only over a nomination for which nobody was evicted.
    pub(super) fn binds_in_spite_of(&self, other: &Self) -> bool {
        matches!(self.stage, Stage::Trial { .. } | Stage::Reserved { .. } | Stage::Binding { .. })
            && other.is_nominated()
            && (self.is_hard() || other.is_for_starving_job())
    }
}

impl Nominees {
    pub fn add(&mut self, hold: &Hold) {
        if let (Owner::Nominee { name, number }, Some(it)) = (&hold.owner, hold.nomination()) {
            self.next_end = Some(self.next_end.map_or(it.until, |end| end.min(it.until)));
            self.numbers.entry(name.clone()).or_default().insert(*number);
        }
    }

    pub fn remove(&mut self, owner: &Owner) {
        if let Owner::Nominee { name, number } = owner {
            let without = |numbers: Option<OrdSet<u32>>| Some(numbers?.without(number));
            self.numbers =
                self.numbers.alter(|it| without(it).filter(|it| !it.is_empty()), name.clone());
        }
    }

    pub fn forget_moves(&mut self, uid: &str) {
        self.move_history.remove(uid);
    }
}

impl Ledger {
    /// With their nodes. A [`Purpose::Retry`] is the pod's own hold, and so not among them.
    pub fn nominations<'a>(
        &'a self,
        nominee: &str,
    ) -> impl Iterator<Item = (&'a NodeName, &'a Hold)> + Clone + use<'a> {
        let known = self.nominees.numbers.get_key_value(nominee);
        let owners = known.iter().flat_map(|(name, numbers)| {
            numbers.iter().map(|&number| Owner::Nominee { name: Arc::clone(name), number })
        });
        owners.filter_map(|owner| self.hold(&owner)).collect::<Vec<_>>().into_iter()
    }

    /// Of every nominee, in no order.
    pub fn all_nominations(&self) -> impl Iterator<Item = (&NodeName, &Hold)> {
        self.nominees.numbers.keys().flat_map(|nominee| self.nominations(nominee))
    }

    /// The nominations whose room this pod may use.
    pub fn nominations_for<'a>(
        &'a self,
        uid: &'a str,
        request: &'a Request,
    ) -> impl Iterator<Item = (&'a NodeName, &'a Hold)> + Clone {
        nominees_of(uid, request).flat_map(|name| self.nominations(name))
    }

    pub fn keeps_room_for_restart(&self, gang: &str) -> bool {
        self.nominations(gang).any(|(_, hold)| hold.purpose() == Some(Purpose::Restart))
    }

    /// A number that none of the nominee's nominations has.
    pub fn next_nomination(&self, nominee: &str) -> u32 {
        let last = self.nominees.numbers.get(nominee).and_then(OrdSet::get_max);
        last.map_or(0, |last| last + 1)
    }

    pub fn withdraw_nominations(&mut self, nominee: &str) {
        let owners: Vec<Owner> =
            self.nominations(nominee).map(|(_, hold)| hold.owner.clone()).collect();
        owners.iter().for_each(|owner| drop(self.remove(owner)));
    }

    /// Reservations last long and may be many, so their nodes are not visited at each tick.
    pub(super) fn expire_nominations(&mut self) {
        if self.nominees.next_end.is_some_and(|end| end <= self.now) {
            let ends = self
                .all_nominations()
                .filter_map(|(_, it)| Some((it.nomination()?.until, it.owner.clone())));
            let (expired, rest): (Vec<_>, Vec<_>) = ends.partition(|(until, _)| *until <= self.now);
            expired.iter().for_each(|(_, owner)| drop(self.remove(owner)));
            self.nominees.next_end = rest.iter().map(|(until, _)| *until).min();
        }
    }

    /// Those that still keep the pod from going back.
    pub fn move_history(&self, uid: &str) -> MoveHistory {
        let all = self.nominees.move_history.get(uid).into_iter().flatten();
        all.filter(|(_, at)| self.now < *at + NO_RETURN_FOR).cloned().collect()
    }

    pub fn was_just_moved(&self, uid: &str) -> bool {
        self.move_history(uid).iter().any(|(_, at)| self.now < *at + SETTLE_AFTER_MOVE)
    }

    /// A pod that is being bound to this node uses up one of its nominations, if it has any.
    pub(super) fn use_nomination(&mut self, uid: &Uid, request: &Request, node: &str) {
        let own = self.nominations_for(uid, request);
        let Some((_, hold)) = own.min_by_key(|(there, hold)| {
            let is_like = hold.choice.as_ref().is_some_and(|it| it.request.has_shape_of(request));
            (hold.purpose() == Some(Purpose::Replacement), !is_like, *there != node)
        }) else {
            return;
        };
        let (owner, move_history) =
            (hold.owner.clone(), hold.nomination().map(|it| it.move_history.clone()));
        self.nominees
            .move_history
            .extend(move_history.filter(|it| !it.is_empty()).map(|it| (uid.clone(), it)));
        self.remove(&owner);
    }
}

/// The names under which room may be kept for the pod.
pub fn nominees_of<'a>(
    uid: &'a str,
    request: &'a Request,
) -> impl Iterator<Item = &'a str> + Clone {
    let groups = [&request.membership.job, &request.membership.controller];
    [uid].into_iter().chain(groups.into_iter().flatten().map(|name| &**name))
}
