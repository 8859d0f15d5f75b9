//! The pod table: the one place that knows what each pending pod asks for, and which job each pod
//! is in.

use std::sync::Arc;
use std::time::Duration;

use imbl::HashMap;

use super::offered::Offered;
use super::pod_groups::PodGroups;
use crate::ledger::{Generation, Time, nominees_of};
use crate::model::{Gang, Membership, PodRef, Request, Uid};

/// How long a pod counts that a scheduler has shown us and the watch has not.
const UNCONFIRMED_TTL: Duration = Duration::from_secs(60);

/// The pending pods that need us, and every pod that is in a job.
#[derive(Clone, Default)]
pub struct PodTable {
    pods: HashMap<Uid, Arc<PodInfo>>,
    pub groups: PodGroups,
    /// The pods that only a scheduler has shown us, each with its expiry.
    unconfirmed: HashMap<Uid, Time>,
    unschedulable: HashMap<Uid, Unschedulable>,
    waiting: HashMap<Uid, Wait>,
    /// The request of each bound pod that may be moved.
    movable: HashMap<Uid, Arc<Request>>,
    /// The request of each bound pod with cards that is in a job, for a restart of that job.
    bound_members: HashMap<Uid, Arc<Request>>,
    /// Numbers pods and refusals.
    counter: u64,
}

#[derive(Clone)]
pub struct PodInfo {
    pub pod: PodRef,
    /// Set while the pod is pending and needs us.
    pub request: Option<Arc<Request>>,
    pub membership: Membership,
    pub wants_cards: bool,
    /// Pods that we saw earlier have lower numbers.
    pub number: u64,
}

/// What the watch or a scheduler says of a pod.
pub struct PodUpdate {
    pub pod: PodRef,
    pub request: Option<Arc<Request>>,
    pub membership: Membership,
    pub wants_cards: bool,
    /// It comes from the watch, whose word wins over any scheduler's.
    pub is_confirmed: bool,
    /// The pod's status says that a scheduler has tried it and set it aside.
    pub is_unschedulable: bool,
    /// That scheduler calls us, and no queue holds the pod back.
    pub lacks_room: bool,
}

/// A pod that no node would take. The scheduler retries it only after five minutes, or if it changes.
#[derive(Clone)]
pub struct Unschedulable {
    /// Tells this refusal from the pod's other ones.
    pub attempt: u64,
    /// The generation of the cluster that refused it. 0 if its request has changed since.
    pub generation: Generation,
    /// The nodes of its last attempt. `None` if an earlier process refused it.
    pub offered: Option<Offered>,
    /// The nodes of all its attempts. Room on any of them is worth a retry.
    pub ever_offered: Option<Offered>,
}

/// What a scheduler has said of a pod for which it found no node. A retry keeps it.
#[derive(Clone, Default)]
struct Wait {
    /// Our filter has refused the pod.
    is_refused: bool,
    /// See [`PodUpdate::lacks_room`].
    lacks_room: bool,
    /// The nodes that the scheduler would put it on, if they had room.
    suitable: Option<Offered>,
    /// Until then kube-scheduler preempts for it.
    scheduler_preempts: Option<Time>,
}

impl PodInfo {
    pub fn is_bound_with_cards(&self) -> bool {
        self.wants_cards && self.request.is_none()
    }
}

impl PodUpdate {
    /// A pod that a scheduler is asking about.
    pub fn scheduled(pod: &PodRef, request: &Request) -> Self {
        Self {
            request: Some(Arc::new(request.clone())),
            is_confirmed: false,
            ..Self::watched(pod.clone(), request.membership.clone(), !request.cards.is_empty())
        }
    }

    /// A pod that is bound, or that needs nothing from us.
    pub fn watched(pod: PodRef, membership: Membership, wants_cards: bool) -> Self {
        Self {
            pod,
            request: None,
            membership,
            wants_cards,
            is_confirmed: true,
            is_unschedulable: false,
            lacks_room: false,
        }
    }
}

impl PodTable {
    pub fn get(&self, uid: &str) -> Option<&Arc<PodInfo>> {
        self.pods.get(uid)
    }

    /// Whether the watch has shown the pod.
    pub fn is_confirmed(&self, uid: &str) -> bool {
        self.pods.contains_key(uid) && !self.unconfirmed.contains_key(uid)
    }

    /// The gang of a pod with cards, and its rank there.
    pub fn gang_of(&self, uid: &str) -> Option<(Arc<Gang>, u32)> {
        let gang = self.groups.gang(self.get(uid)?.membership.job.as_ref()?)?;
        let rank = *gang.ranks.get(uid)?;
        Some((gang, rank))
    }

    pub fn unschedulable(&self) -> impl Iterator<Item = (&Arc<PodInfo>, &Unschedulable)> {
        self.unschedulable.iter().filter_map(|(uid, refused)| Some((self.get(uid)?, refused)))
    }

    /// The pods for which a scheduler has found no room. Nobody is evicted on a caller's word alone,
    /// so the watch must have shown them.
    pub fn waiting(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        let waits = self.waiting.iter().filter(|(_, wait)| wait.is_refused || wait.lacks_room);
        waits.filter(|(uid, _)| self.is_confirmed(uid)).filter_map(|(uid, _)| self.get(uid))
    }

    /// The attempt in which the pod was refused, unless it has been retried since.
    pub fn refusal(&self, uid: &str) -> Option<&Unschedulable> {
        self.unschedulable.get(uid)
    }

    pub(super) fn suitable_nodes(&self, uid: &str) -> Option<&Offered> {
        self.waiting.get(uid)?.suitable.as_ref()
    }

    /// For a pod whose nodes we cannot work out ourselves.
    pub(super) fn add_suitable_nodes(&mut self, uid: &Uid, nodes: &Offered) {
        let needs_them =
            |it: &Arc<PodInfo>| it.request.is_some() && !it.membership.constraints.is_by_node_alone;
        if self.get(uid).is_some_and(needs_them) {
            let suitable = &mut self.waiting.entry(uid.clone()).or_default().suitable;
            *suitable = Some(suitable.as_ref().map_or(nodes.clone(), |known| known.union(nodes)));
        }
    }

    pub(super) fn leave_to_scheduler(&mut self, uid: &Uid, until: Time) {
        if self.get(uid).is_some_and(|info| info.request.is_some()) {
            self.waiting.entry(uid.clone()).or_default().scheduler_preempts = Some(until);
        }
    }

    pub(super) fn is_left_to_scheduler(&self, uid: &str, now: Time) -> bool {
        self.waiting.get(uid).is_some_and(|wait| wait.scheduler_preempts > Some(now))
    }

    pub(super) fn movable(&self, uid: &str) -> Option<&Arc<Request>> {
        self.movable.get(uid)
    }

    /// Each pending pod with its job and controller, and the controller of each movable pod that
    /// `is_leaving`.
    pub(super) fn possible_nominees(
        &self,
        is_leaving: impl Fn(&Uid) -> bool,
    ) -> impl Iterator<Item = &str> {
        let pending = self.pods.iter().filter_map(|(uid, it)| Some((uid, it.request.as_ref()?)));
        let leaving = self.movable.iter().filter(move |(uid, _)| is_leaving(uid));
        let controllers = leaving.filter_map(|(_, it)| it.membership.controller.as_deref());
        pending.flat_map(|(uid, request)| nominees_of(uid, request)).chain(controllers)
    }

    pub fn has_movable(&self) -> bool {
        !self.movable.is_empty()
    }

    /// The movable pods that ask for the same as this one, itself among them.
    pub(super) fn movable_like(&self, uid: &str) -> impl Iterator<Item = Uid> {
        let own = self.movable(uid);
        let alike =
            self.movable.iter().filter(move |(_, it)| own.is_some_and(|own| own.is_like(it)));
        alike.map(|(uid, _)| uid.clone())
    }

    pub(super) fn set_movable(&mut self, uid: &Uid, request: Option<Request>) {
        match request {
            Some(request) => self.movable.insert(uid.clone(), Arc::new(request)),
            None => self.movable.remove(uid),
        };
    }

    pub(super) fn bound_request(&self, uid: &str) -> Option<&Arc<Request>> {
        self.bound_members.get(uid)
    }

    /// `read` is called only for a pod that we have never seen pending.
    pub(super) fn keep_request(&mut self, uid: &Uid, read: impl FnOnce() -> Option<Request>) {
        if !self.bound_members.contains_key(uid) {
            let request =
                self.get(uid).and_then(|it| it.request.clone()).or_else(|| read().map(Arc::new));
            self.bound_members.extend(request.map(|request| (uid.clone(), request)));
        }
    }

    /// Returns the jobs that this changes.
    pub(super) fn update(&mut self, update: PodUpdate, now: Time) -> Vec<Arc<str>> {
        let PodUpdate {
            pod,
            request,
            membership,
            wants_cards,
            is_confirmed,
            is_unschedulable,
            lacks_room,
        } = update;
        let uid = pod.uid.clone();
        if is_confirmed {
            self.unconfirmed.remove(&uid);
        } else if self.is_confirmed(&uid) {
            return Vec::new();
        } else {
            self.unconfirmed.insert(uid.clone(), now + UNCONFIRMED_TTL);
        }
        match self.waiting.get_mut(&uid) {
            _ if request.is_none() => drop(self.waiting.remove(&uid)),
            Some(wait) => wait.lacks_room = lacks_room,
            None => self
                .waiting
                .extend(lacks_room.then(|| (uid.clone(), Wait { lacks_room, ..Wait::default() }))),
        }
        let old = self.get(&uid).cloned();
        let is_same = |old: &Arc<PodInfo>| {
            (&old.request, &old.membership, old.wants_cards) == (&request, &membership, wants_cards)
        };
        if old.as_ref().is_some_and(is_same) {
            return Vec::new();
        }
        self.counter += 1;
        match self.unschedulable.remove(&uid).filter(|_| request.is_some()) {
            Some(refused) => drop(self.unschedulable.insert(
                uid.clone(),
                Unschedulable { attempt: self.counter, generation: 0, ..refused },
            )),
            None if is_unschedulable && request.is_some() => {
                let refused = Unschedulable {
                    attempt: self.counter,
                    generation: 0,
                    offered: None,
                    ever_offered: None,
                };
                self.unschedulable.insert(uid.clone(), refused);
            }
            None => {}
        }
        let number = old.as_ref().map_or(self.counter, |old| old.number);
        let info = Arc::new(PodInfo { pod, request, membership, wants_cards, number });
        self.pods.insert(uid, info.clone());
        let left = old.filter(|old| old.membership.job != info.membership.job);
        left.and_then(|old| self.groups.leave(&old))
            .into_iter()
            .chain(self.groups.join(info))
            .collect()
    }

    /// Returns the pod's job, if it had one.
    pub(super) fn remove(&mut self, uid: &str) -> Option<Arc<str>> {
        self.movable.remove(uid);
        self.bound_members.remove(uid);
        let info = self.pods.remove(uid)?;
        self.waiting.remove(uid);
        self.unconfirmed.remove(uid);
        self.unschedulable.remove(uid);
        self.groups.leave(&info)
    }

    pub(super) fn expired(&self, now: Time) -> Vec<Uid> {
        let expired = self.unconfirmed.iter().filter(|(_, until)| **until <= now);
        expired.map(|(uid, _)| uid.clone()).collect()
    }

    /// None of the `offered` nodes took the pod in the cluster of this generation. It would also be
    /// offered the other `suitable` ones, if they had room.
    pub(super) fn refuse(
        &mut self,
        uid: &Uid,
        offered: Offered,
        suitable: Offered,
        generation: Generation,
    ) {
        if self.pods.get(uid).is_none_or(|info| info.request.is_none()) {
            return;
        }
        let wait = self.waiting.entry(uid.clone()).or_default();
        (wait.suitable, wait.is_refused) = (Some(suitable), true);
        let earlier = self.unschedulable.remove(uid).and_then(|refused| refused.ever_offered);
        let ever_offered = Some(earlier.map_or(offered.clone(), |earlier| earlier.union(&offered)));
        self.counter += 1;
        let refused = Unschedulable {
            attempt: self.counter,
            generation,
            offered: Some(offered),
            ever_offered,
        };
        self.unschedulable.insert(uid.clone(), refused);
    }

    /// The scheduler has the pod again. With an `attempt`, a later refusal is left in force.
    pub(super) fn activate(&mut self, uid: &str, attempt: Option<u64>) {
        if self.unschedulable.get(uid).is_some_and(|it| attempt.is_none_or(|own| own == it.attempt))
        {
            self.unschedulable.remove(uid);
        }
    }
}
