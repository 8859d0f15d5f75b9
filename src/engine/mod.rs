//! The few operations that every front end calls. It does not know which scheduler is calling.

mod evictions;
mod gangs;
mod inquiry;
mod jobs;
mod memo;
mod ranking;
mod roster;
mod trials;
mod vetting;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;

pub use inquiry::Inquiry;
pub use jobs::Sighting;
pub use ranking::{Prospect, Rank};
pub use waiting::Refused;

use crate::ledger::{Claim, Denial, Ledger, Steering, View};
use crate::model::{Decision, NodeName, PodRef, Reason, Refusal, Request};
use crate::placement::{self, Goal, Placement};
use crate::policy::Policies;

use jobs::Jobs;
use memo::Memos;
use ranking::Merit;
use waiting::{Offered, Waiting};

#[derive(Default)]
pub struct Engine {
    pub ledger: Ledger,
    pub jobs: Jobs,
    policies: ArcSwap<Policies>,
    ready: AtomicBool,
    memos: Memos,
    waiting: Waiting,
}

impl Engine {
    /// Until this is set, nothing is granted.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Release);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Acquire)
    }

    pub fn policies(&self) -> Arc<Policies> {
        self.policies.load_full()
    }

    pub fn set_policies(&self, policies: Policies) {
        if **self.policies.load() != policies {
            self.policies.store(Arc::new(policies));
            self.ledger.reconsider_all();
        }
    }

    /// The refusal, if any, of each node. If one node alone fits, no scoring follows, so its
    /// cards are reserved now. If none does, the pod is woken when one will.
    pub fn filter(
        &self,
        pod: &PodRef,
        request: &Request,
        nodes: &[&str],
    ) -> Result<Vec<Option<Refusal>>, Denial> {
        self.ensure_ready()?;
        self.ledger.start_over(&pod.uid)?;
        // Read first, so that room gained during the walk still counts as news to this pod.
        let seen = self.ledger.sequence();
        let policies = self.policies.load_full();
        let goal = match self.goal(pod, request, &policies) {
            Ok(goal) => goal,
            Err(refusal) => {
                self.waiting.add(pod, request, Offered::of(nodes), seen);
                return Err(refusal.into());
            }
        };

        let mut refusals =
            self.survey(pod, &goal, &policies, nodes, |verdict| verdict.err().cloned());
        let mut fitting = refusals.iter().filter(|refusal| refusal.is_none()).count();
        if fitting == 1
            && let Some(only) = refusals.iter().position(Option::is_none)
        {
            match self.ledger.reserve(pod, &goal, nodes[only]) {
                Err(Denial::Refused(refusal)) => (refusals[only], fitting) = (Some(refusal), 0),
                reserved => reserved?,
            }
        }
        match fitting {
            0 => self.waiting.add(pod, request, Offered::of(nodes), seen),
            _ => self.waiting.remove(&pod.uid),
        }
        Ok(refusals)
    }

    /// Ranks the nodes and reserves the winner's cards.
    pub fn prioritize(
        &self,
        pod: &PodRef,
        request: &Request,
        nodes: &[&str],
    ) -> Result<Vec<Rank>, Denial> {
        self.ensure_ready()?;
        let policies = self.policies.load_full();
        let goal = self.goal(pod, request, &policies)?;
        self.ledger.start_over(&pod.uid)?;
        let mut merits = self.survey(pod, &goal, &policies, nodes, |verdict| verdict.ok());
        while let Some(best) = ranking::best(&merits) {
            match self.ledger.reserve(pod, &goal, nodes[best]) {
                Err(Denial::Refused(_)) => merits[best] = None,
                reserved => return reserved.map(|()| ranking::ranks(&merits, request)),
            }
        }
        Ok(ranking::ranks(&merits, request))
    }

    /// Ranks the nodes for a pod with no cards by the cards that it would strand there. All the
    /// best are winners. `None` if the pod or its policy has other ideas. Reserves nothing.
    pub fn rank_without_cards(&self, request: &Request, nodes: &[&str]) -> Option<Vec<Rank>> {
        let weight =
            self.policies.load().get(request.policy.as_deref()).ok()?.weights.fragmentation;
        if weight == 0 || request.soft_preferences || request.concerns_us() || !self.is_ready() {
            return None;
        }
        let added = |node: &&str| {
            self.ledger.read(node, |state| placement::waste::added_by(state.host(), request.host))
        };
        let wastes: Vec<f32> = nodes.iter().map(|node| added(node).unwrap_or(0.0)).collect();
        Some(ranking::least_first(&wastes))
    }

    /// What the pod would get on this node now, were it in no gang. Reserves nothing.
    pub fn preview(&self, request: &Request, node: &str) -> Result<Placement, Denial> {
        self.ensure_ready()?;
        let policies = self.policies.load();
        let goal = Goal::new(request, &policies, request.membership.several)?;
        let placed = self.ledger.read(node, |state| placement::place(state.host(), &goal));
        Ok(placed.unwrap_or(Err(Reason::UnknownNode.for_good()))?)
    }

    /// The first step of a bind: see [`Ledger::claim`].
    pub fn claim(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
        view: View,
    ) -> Result<Claim, Denial> {
        self.ensure_ready()?;
        self.waiting.remove(&pod.uid);
        self.ledger.claim(pod, &self.goal(pod, request, &self.policies.load())?, node, view)
    }

    /// The last step before the Binding: see [`Ledger::commit`].
    pub fn commit(&self, claim: &Claim, request: &Request) -> Result<Decision, Denial> {
        self.ensure_ready()?;
        self.ledger.commit(claim, &self.goal(&claim.pod, request, &self.policies.load())?)
    }

    /// Has the pod woken as soon as it fits anywhere, as if it had just been refused everywhere.
    pub fn wake_when_it_fits(&self, pod: &PodRef, request: &Request) {
        self.waiting.add(pod, request, Offered::default(), 0);
    }

    /// The pod is bound or gone.
    pub fn stop_waiting(&self, uid: &str) {
        self.waiting.remove(uid);
    }

    /// Takes up to `limit` refused pods off the waiting list that fit a node which has gained room.
    pub fn take_wakeable(&self, limit: usize) -> Vec<(PodRef, Request)> {
        let policies = self.policies.load();
        let eased = self.ledger.take_eased_namespaces();
        if !eased.is_empty() {
            self.waiting.reconsider_where(|pod, _| eased.contains(&pod.namespace));
        }
        self.waiting.take_fitting(&self.ledger, limit, |(pod, request, offered), gained| {
            let Ok(goal) = self.goal(pod, request, &policies) else { return false };
            let steering =
                Steering { bounds: self.ledger.bounds_of(&pod.uid, &goal), ..Steering::default() };
            let gang_fits = || {
                let nodes = self.node_names();
                let nodes =
                    nodes.iter().map(NodeName::as_str).filter(|node| offered.may_include(node));
                self.ledger.gang_would_fit(&pod.uid, &goal, &nodes.collect::<Vec<_>>())
            };
            let mut gained =
                gained.iter().map(|(_, node)| node).filter(|node| offered.may_include(node));
            gained.any(|node| self.judge(&pod.uid, &goal, &steering, View::Firm, node).is_ok())
                && (goal.party.is_none() || gang_fits())
        })
    }

    /// What `read` makes of each node's verdict.
    fn survey<T>(
        &self,
        pod: &PodRef,
        goal: &Goal,
        policies: &Arc<Policies>,
        nodes: &[&str],
        read: impl Fn(Result<Merit, &Refusal>) -> T,
    ) -> Vec<T> {
        if goal.party.is_none() && self.ledger.nominee(&pod.uid).is_none() {
            return self.memos.judge(&self.ledger, goal, policies, nodes, read);
        }
        let steering = self.steer(&pod.uid, goal, nodes);
        let judge =
            |node: &&str| self.judge(&pod.uid, goal, &steering, View::Firm, node).map(Merit::from);
        nodes.iter().map(judge).map(|verdict| read(verdict.as_ref().copied())).collect()
    }

    fn ensure_ready(&self) -> Result<(), Denial> {
        self.is_ready().then_some(()).ok_or(Denial::NotReady)
    }
}
