//! Asks the engine what it would do, and leaves it as it was.

use std::cell::OnceCell;
use std::sync::Arc;

use super::{Engine, Prospect, Sighting};
use crate::ledger::{Departure, Ledger, NodeState, View};
use crate::model::{
    Amounts, HostShare, Membership, NodeName, PodRef, Refusal, Request, Uid, Workload,
};
use crate::placement::Goal;
use crate::policy::Policies;

/// Reads the live engine until a question needs a change, such as a gang's plan, and from then on
/// works on a copy.
pub struct Inquiry<'a> {
    live: &'a Engine,
    copy: OnceCell<Engine>,
    policies: Arc<Policies>,
}

impl<'a> Inquiry<'a> {
    pub fn new(live: &'a Engine) -> Self {
        Self { live, copy: OnceCell::new(), policies: live.policies() }
    }

    pub fn read<T>(&self, node: &str, read: impl FnOnce(&NodeState) -> T) -> Option<T> {
        self.ledger().read(node, read)
    }

    pub fn has_place(&self, uid: &str) -> bool {
        self.ledger().holds(uid)
    }

    /// An error holds for every node.
    pub fn goal<'r>(&'r self, pod: &PodRef, request: &'r Request) -> Result<Goal<'r>, Refusal> {
        self.engine_for(request).goal(pod, request, &self.policies)
    }

    /// Each node's verdict, as filter and prioritize would reach it if these nodes were offered.
    pub fn survey<'s>(
        &'s self,
        uid: &'s str,
        goal: &'s Goal,
        nodes: &'s [&str],
    ) -> impl Iterator<Item = Result<Prospect, Refusal>> {
        let engine = self.engine_for(goal.request);
        let steering = engine.steer(uid, goal, nodes);
        nodes.iter().map(move |node| engine.judge(uid, goal, &steering, View::Firm, node))
    }

    /// From now on the pod asks for this, and its gang has no plan.
    pub fn suppose(&self, uid: &Uid, request: &Request) {
        if let Some(job) = &request.membership.job {
            self.copy().ledger.disband(job);
            self.copy().see_member(uid, Sighting::Unbound(request));
        }
    }

    pub fn suppose_without_cards(&self, uid: &Uid, membership: &Membership) {
        if membership.job.is_some() {
            self.copy().see_member(uid, Sighting::WithoutCards(membership));
        }
    }

    /// A pod counts in the mix of requests from its creation, and so in its own score.
    pub fn suppose_created(&self, request: &Request) {
        if !request.cards.is_empty() {
            self.copy().ledger.note_arrival(request);
            self.copy().ledger.review_mix();
        }
    }

    pub fn suppose_gone(&self, uid: &str) {
        self.copy().forget_member(uid);
    }

    pub fn suppose_workload(&self, kind: &'static str, name: Arc<str>, workload: Workload) {
        self.copy().set_workload(kind, name, Some(workload));
    }

    /// From now on the pod has its cards on this node.
    pub fn suppose_placed(&self, pod: &PodRef, goal: &Goal, node: &str) -> bool {
        self.copy().ledger.reserve(pod, goal, node).is_ok()
    }

    pub fn suppose_lodged(&self, pod: PodRef, host: HostShare, node: &str) {
        self.copy().ledger.lodge(pod, host, &node.into());
    }

    pub fn suppose_quotas_raised(&self, namespace: &str, more: Amounts) {
        self.copy().ledger.raise_quotas(namespace, more);
    }

    /// By how much the namespace is over the quotas that this inquiry began with.
    pub fn overdraft(&self, namespace: &str) -> Amounts {
        self.live.ledger.quotas(namespace).iter().fold([0; 2], |most, limit| {
            let spent = self.ledger().spent(namespace, &limit.kind);
            [0, 1].map(|at| most[at].max(spent[at].saturating_sub(limit.amounts[at])))
        })
    }

    pub fn suppose_ended(&self, uid: &str) {
        self.copy().ledger.remove_pod(uid, Departure::Ended);
    }

    pub fn suppose_mended(&self, node: &str) {
        self.copy().ledger.mend(&node.into());
    }

    /// The node that the pod's gang plans for it, if any; an error if it may go nowhere.
    pub fn seat(
        &self,
        uid: &str,
        goal: &Goal,
        nodes: &[&str],
    ) -> Result<Option<NodeName>, Refusal> {
        let steering = self.engine_for(goal.request).steer(uid, goal, nodes);
        steering.refusal.map_or(Ok(steering.seat.map(|(node, _)| node)), Err)
    }

    /// An inquiry that starts from what this one has supposed, and leaves it alone.
    pub fn branch(&self) -> Inquiry<'_> {
        Inquiry { live: self.copy(), copy: OnceCell::new(), policies: self.policies.clone() }
    }

    fn ledger(&self) -> &Ledger {
        &self.copy.get().unwrap_or(self.live).ledger
    }

    /// Even to look at a member of a job enrols it.
    fn engine_for(&self, request: &Request) -> &Engine {
        match request.membership.job {
            Some(_) => self.copy(),
            None => self.copy.get().unwrap_or(self.live),
        }
    }

    fn copy(&self) -> &Engine {
        self.copy.get_or_init(|| Engine {
            ledger: self.live.ledger.fork(),
            jobs: self.live.jobs.fork(),
            ..Engine::default()
        })
    }
}
