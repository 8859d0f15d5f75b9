//! Which jobs wait for room, and on which nodes their scheduler would put them if they had it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::engine::pods::PodInfo;
use crate::engine::{ClusterState, Engine, Offered};
use crate::ledger::{Hold, NodeInfo, Operation, Owner, Purpose, Stage};
use crate::model::{Gang, Lifecycle, PodConstraints, PodRef, Request, Uid};

/// We leave a pod to kube-scheduler's own preemption for so long, by when its victims are ending.
const LEAVE_TO_SCHEDULER_FOR: Duration = Duration::from_secs(3);

/// A pod that is still there so long after its grace period may be there for ever.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_secs(120);

/// A pod, or a gang whose pods are of no use one by one.
#[derive(Clone)]
pub struct Job {
    /// The pod's UID or the gang's name. Its nominations are under this name.
    pub name: Arc<str>,
    /// The pod, or the gang's oldest pod that waits.
    pub pod: PodRef,
    request: Arc<Request>,
    pub gang: Option<Arc<Gang>>,
    /// Since that pod was created, so that a restart of ours does not reset it.
    pub age: Duration,
    pub is_volcanos: bool,
    pub(super) now: Timestamp,
}

impl Job {
    pub fn request(&self) -> &Arc<Request> {
        &self.request
    }

    /// Volcano preempts for its own pods, by the rules of their queues.
    pub fn may_preempt(&self) -> bool {
        !self.is_volcanos && !self.request.never_preempts
    }

    /// Higher priority first, and then the older.
    pub fn order(&self) -> impl Ord + use<> {
        (Reverse(self.request.priority), self.request.membership.created, self.name.clone())
    }

    /// Whether it can count on this pod to end by itself.
    pub(super) fn can_wait_for(&self, hold: &Hold) -> bool {
        let is_in_time = |end| self.now.duration_since(end) < OVERDUE_AFTER;
        matches!(hold.stage, Stage::Bound { lifecycle: Lifecycle { leaving: true, ends_by, .. }, .. } if ends_by.is_none_or(is_in_time))
    }

    /// Whether the scheduler would keep it off the node because of a pod that is nominated there.
    pub(super) fn shuns(&self, node: &NodeInfo) -> bool {
        let others = node
            .holds
            .iter()
            .filter(|it| it.nomination().is_some_and(|it| it.nominee != self.name));
        let mut others =
            others.filter_map(|hold| Some(&hold.choice.as_ref()?.request.membership.constraints));
        let own = &self.request.membership.constraints;
        let repels = |a: &PodConstraints, b: &PodConstraints| {
            a.terms.iter().any(|it| it.is_anti && it.selects(&b.labels))
        };
        node.has_tentative_holds && others.any(|other| repels(own, other) || repels(other, own))
    }

    /// Whether one of its pods asks for this.
    pub(super) fn wants(&self, request: &Request) -> bool {
        let shapes = self.gang.iter().flat_map(|gang| &gang.shapes);
        shapes.chain([&self.request]).any(|own| own.has_shape_of(request))
    }
}

impl ClusterState {
    /// `None` for a pod that wants no card, or that no node would take whatever was freed.
    pub fn job_of(&self, info: &PodInfo, now: Timestamp) -> Option<Job> {
        let request = info.request.clone().filter(|request| !request.cards.is_empty())?;
        let is_volcanos = request.membership.is_volcanos;
        let member = self.cycle(&info.pod, &request).ok()?.member;
        let gang = member.filter(|it| {
            it.all_or_nothing
                || it.has_bounds()
                || (!request.membership.loose && it.gang.declared > Some(1))
        });
        let gang = gang.map(|member| member.gang);
        Some(Job {
            name: gang.as_ref().map_or(&info.pod.uid, |gang| &gang.name).clone(),
            age: now.duration_since(request.membership.created).try_into().unwrap_or_default(),
            pod: info.pod.clone(),
            request,
            gang,
            is_volcanos,
            now,
        })
    }

    /// The jobs for which a scheduler that calls us has found no node, in their [`Job::order`].
    pub fn waiting_jobs(&self, now: Timestamp) -> Vec<Job> {
        let is_ours =
            |info: &&Arc<PodInfo>| !info.membership.is_volcanos || self.ledger.has_rounds();
        let mut pods: Vec<_> = self.pods.waiting().filter(is_ours).collect();
        pods.sort_by_key(|info| (info.membership.created, info.number));
        let mut jobs = HashMap::<Arc<str>, Job>::new();
        for info in pods {
            if !info.membership.job.as_ref().is_some_and(|gang| jobs.contains_key(gang)) {
                jobs.extend(self.job_of(info, now).map(|job| (job.name.clone(), job)));
            }
        }
        let mut jobs: Vec<Job> = jobs.into_values().collect();
        jobs.sort_by_cached_key(Job::order);
        jobs
    }

    /// Whether a scheduler is already placing the job, or preempting for it.
    pub fn is_being_scheduled(&self, job: &Job) -> bool {
        let hold = self.ledger.hold_of_pod(&job.pod.uid);
        hold.is_some_and(|(_, hold)| hold.is_hard() && !job.is_volcanos)
            || self.pods.is_left_to_scheduler(&job.pod.uid, self.ledger.now())
            || self.ledger.keeps_room_for_restart(&job.name)
    }

    /// Whether kube-scheduler's own victims would let the pod onto the node. Where we can preempt
    /// for the pod, we also keep it from evicting for a part of a gang, or a part of one.
    pub fn would_fit_without(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
        victims: &[Uid],
    ) -> bool {
        self.cycle(pod, request).ok().zip(self.ledger.node(node)).is_some_and(|(cycle, info)| {
            let splits_a_gang = cycle.member.as_ref().is_some_and(|it| it.all_or_nothing)
                || victims.iter().any(|uid| self.gang_that_needs(uid).is_some());
            let goes = |hold: &Hold| hold.is_bound() && victims.contains(&hold.pod.uid);
            !(splits_a_gang && cycle.policy.lets_preempt(request))
                && info.place_without(&pod.uid, &cycle, goes).is_ok()
        })
    }

    /// The offered nodes, and those that the scheduler has kept back only for lack of CPU or devices.
    pub(in crate::engine) fn widen_offer(
        &self,
        uid: &str,
        request: &Request,
        offered: &[&str],
    ) -> Offered {
        let earlier = self.pods.suitable_nodes(uid);
        let could_suit = |info: &&NodeInfo| {
            request.membership.constraints.is_by_node_alone
                || earlier.is_some_and(|it| it.contains(&info.name))
        };
        let crowded = self
            .ledger
            .nodes()
            .filter(could_suit)
            .filter(|info| info.is_dra() || !info.has_host_room_for(request));
        Offered::of(
            &crowded
                .map(|info| info.name.as_str())
                .chain(offered.iter().copied())
                .collect::<Vec<_>>(),
        )
    }

    /// Whether the scheduler would put the pod on a node if the node had room.
    pub(super) fn suitable_nodes<'a>(
        &'a self,
        uid: Option<&Uid>,
        request: &'a Request,
    ) -> impl Fn(&NodeInfo) -> bool + 'a {
        let offered = uid.and_then(|uid| self.pods.suitable_nodes(uid));
        // A simulation has heard no scheduler, and evicts nobody.
        let may_guess =
            request.membership.constraints.is_by_node_alone || self.ledger.is_simulation;
        let is_likely = self.likely_nodes(request);
        // The scheduler may have seen a node fill up before we did.
        let is_crowded = |info: &NodeInfo| {
            request.membership.constraints.is_by_node_alone && !info.has_host_room_for(request)
        };
        move |info| {
            offered.map_or(may_guess, |it| it.contains(&info.name) || is_crowded(info))
                && is_likely(info)
        }
    }
}

impl Engine {
    /// kube-scheduler would put the pod on these nodes if it evicted some pods there. Returns
    /// whether it may go on to do so, which it may not if we have evicted for the pod.
    pub fn offer_preemption(&self, uid: &Uid, nodes: &[&str], would_work: bool) -> bool {
        let ClusterState { pods, ledger, .. } = &mut *self.lock();
        let is_ours = ledger.nominations(uid).any(|it| it.1.purpose() == Some(Purpose::Eviction));
        pods.add_suitable_nodes(uid, &Offered::of(nodes));
        if would_work && !is_ours {
            pods.leave_to_scheduler(uid, ledger.now() + LEAVE_TO_SCHEDULER_FOR);
        }
        !is_ours
    }

    /// Drops one nomination.
    pub fn release(&self, owner: &Owner) {
        self.lock().ledger.apply(&Operation::Release(owner.clone()));
    }

    /// `hold` is from a view, and a newer nomination may have its number by now.
    pub fn release_if_unchanged(&self, hold: &Hold) {
        let ledger = &mut self.lock().ledger;
        if ledger.hold(&hold.owner).is_some_and(|(_, it)| it.stage == hold.stage) {
            ledger.apply(&Operation::Release(hold.owner.clone()));
        }
    }

    pub fn withdraw_nominations(&self, nominee: &str) {
        let ledger = &mut self.lock().ledger;
        // A restart may have begun since the caller looked.
        if !ledger.keeps_room_for_restart(nominee) {
            ledger.withdraw_nominations(nominee);
        }
    }
}
