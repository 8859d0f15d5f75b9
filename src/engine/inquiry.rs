//! Asks the engine what it would do, and leaves it as it was.

use std::cell::OnceCell;
use std::sync::Arc;

use super::{Engine, Prospect, Sighting};
use crate::ledger::{Ledger, NodeState, View};
use crate::model::{Membership, NodeName, PodRef, Refusal, Request, Uid, Workload};
use crate::placement::{self, Goal, Host};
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
        self.copy().see_member(uid, Sighting::WithoutCards(membership));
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

    /// Whether the pod would fit the node if it were open, with no fault and no card out of service.
    pub fn fits_if_repaired(&self, goal: &Goal, node: &str) -> bool {
        let fits = |state: &NodeState| {
            let mut inventory = state.inventory().cloned();
            inventory.iter_mut().for_each(|cards| cards.amend(|card| card.outage = None));
            let host =
                Host { inventory: inventory.as_ref(), closure: None, faults: &[], ..state.host() };
            placement::place(host, goal).is_ok()
        };
        self.read(node, fits) == Some(true)
    }

    /// The node on which the pod would fit once the fewest and least pods end, and those pods.
    pub fn pods_in_the_way(
        &self,
        pod: &PodRef,
        request: &Request,
        is_offered: impl Fn(&str) -> bool,
    ) -> Option<(NodeName, Vec<PodRef>)> {
        let above_all = Request { may_preempt_below: Some(i32::MAX), ..request.clone() };
        let goal = self.goal(pod, &above_all).ok()?;
        self.engine_for(request).cheapest_victims(pod, &goal, is_offered, &|_| true)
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
