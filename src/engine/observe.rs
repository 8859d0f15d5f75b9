//! How the watches and the clock tell the engine what has happened.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Dependency, Engine, PodUpdate};
use crate::ledger::{ClusterEvent, Departure, Time};
use crate::model::{
    Allowance, BoundPod, CardId, FaultReport, LinkMatrix, Membership, Node, NodeName, Request, Uid,
    Workload,
};
use crate::policy::Policies;

impl Engine {
    pub fn tick(&self, now: Time) {
        self.failed_plans.forget_changed_gangs();
        let mut state = self.lock();
        state.drop_unconfirmed_verdicts(now);
        state.ledger.tick(now, self.in_round.swap(false, Ordering::Relaxed));
        state.advance_restarts();
        state.pods.expired(now).iter().for_each(|uid| state.drop_from_table(uid));
    }

    pub fn set_policies(&self, policies: Policies) {
        let mut state = self.lock();
        if state.policies != policies {
            state.policies = policies;
            state.ledger.log.record(ClusterEvent::SettingsChanged);
        }
    }

    pub fn set_single_tor_layer(&self, is_single: bool) {
        let mut state = self.lock();
        if std::mem::replace(&mut state.is_single_tor_layer, is_single) != is_single {
            state.ledger.log.record(ClusterEvent::SettingsChanged);
        }
    }

    /// The limits of every namespace that has any.
    pub fn set_quotas(&self, limits: imbl::HashMap<Arc<str>, Vec<Allowance>>) {
        self.lock().ledger.set_quotas(limits);
    }

    /// `None` for a workload that is gone.
    pub fn set_workload(&self, kind: &'static str, name: Arc<str>, workload: Option<Workload>) {
        self.lock().set_workload(kind, name, workload);
    }

    /// Says whether the cluster has this optional kind, and which pods must wait for it, if any.
    pub fn set_kind(&self, kind: &'static str, exists: bool, missing: Option<Dependency>) {
        let mut state = self.lock();
        let changed = state.pods.groups.set_kind(kind, exists);
        state.note_gangs(changed);
        if state.unreadable.get(kind) != missing.as_ref() {
            state.unreadable = state.unreadable.alter(|_| missing, kind);
            state.ledger.log.record(ClusterEvent::SettingsChanged);
        }
    }

    /// `data_error` says what is wrong with the node's own data. Returns whether anything is new.
    pub fn set_node(
        &self,
        name: &NodeName,
        node: Node,
        links: LinkMatrix,
        data_error: Option<String>,
    ) -> bool {
        // Before the lock, since the tables of a new shape take milliseconds.
        let links = self.shapes.get(links);
        self.lock().ledger.set_node(name, node, links, data_error)
    }

    pub fn remove_node(&self, name: &NodeName) {
        self.lock().ledger.remove_node(name);
    }

    pub fn set_faults(&self, node: &NodeName, source: &str, report: Option<FaultReport>) {
        self.lock().ledger.set_faults(node, source, report);
    }

    pub fn set_stuck_lock(&self, node: &NodeName, why: Option<String>) {
        self.lock().ledger.set_stuck_lock(node, why);
    }

    pub fn expect_stray_call(&self, node: &NodeName, ago: Duration) {
        self.lock().ledger.expect_stray_call(node, ago);
    }

    pub fn recall_rejections(&self, node: &NodeName, count: u32, ago: Duration) {
        self.lock().ledger.recall_rejections(node, count, ago);
    }

    pub fn set_lost_cards(&self, node: &NodeName, lost: Vec<CardId>) {
        self.lock().ledger.set_lost_cards(node, lost);
    }

    pub fn backdate_mismatch(&self, node: &NodeName, age: Duration) {
        self.lock().ledger.backdate_mismatch(node, age);
    }

    pub fn set_pending(&self, update: PodUpdate) {
        let mut state = self.lock();
        state.update_pod(update);
        // While the ledger is being rebuilt, once at the end will do.
        if self.is_ready() {
            state.ledger.review_mix();
        }
    }

    /// `request` is read only for a movable pod, or if this is the first that we hear of one with cards. Returns
    /// whether the pod was not yet known as bound.
    pub fn set_bound(
        &self,
        bound: BoundPod,
        membership: Membership,
        request: impl Fn() -> Option<Request>,
    ) -> bool {
        let pod = bound.pod.clone();
        let has_claims = self.lock().ledger.own_claims(&pod.uid).next().is_some();
        let wants_cards = !bound.records.is_empty()
            || (has_claims && request().is_some_and(|it| it.has_claims()));
        // A pod that is leaving may already have been replaced in its job.
        let is_member = membership.job.is_some() && !bound.lifecycle.leaving;
        let movable = (membership.is_movable && wants_cards).then(&request).flatten();
        // Only the request shows whether we can read all of the pod's claims.
        let movable = movable.filter(|it| it.membership.is_movable);
        let mut state = self.lock();
        let is_new = state.ledger.set_bound(bound);
        if is_new && wants_cards && state.pods.get(&pod.uid).is_none() {
            request()
                .iter()
                .filter(|it| !it.cards.is_empty())
                .for_each(|it| state.ledger.count_arrival(it));
            if self.is_ready() {
                state.ledger.review_mix();
            }
        }
        if is_member && wants_cards {
            state.pods.keep_request(&pod.uid, &request);
        }
        match is_member {
            true => state.update_pod(PodUpdate::watched(pod.clone(), membership, wants_cards)),
            false => state.drop_from_table(&pod.uid),
        }
        state.pods.set_movable(&pod.uid, movable);
        is_new
    }

    pub fn note_foreign_binding(&self, uid: &Uid) {
        self.lock().ledger.note_foreign_binding(uid);
    }

    /// Notes an eviction ahead of the watch, so that the pod is not evicted a second time.
    pub fn mark_leaving(&self, uid: &Uid) {
        self.lock().ledger.mark_leaving(uid);
    }

    pub fn remove_pod(&self, uid: &Uid, departure: Departure) {
        self.lock().remove_pod(uid, departure);
    }

    /// The watch has listed every pod.
    pub fn finish_rebuild(&self) {
        self.lock().ledger.review_mix();
        self.resume_gangs();
    }
}
