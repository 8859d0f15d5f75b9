//! Puts one pod to every node: first the scheduler's own checks, then the engine's.

use std::sync::Arc;

use crate::cluster::Cluster;
use crate::engine::{Inquiry, Prospect};
use crate::ledger::{NodeState, Stage};
use crate::model::{HostShare, NodeName, Reason, Refusal, Request, Uid};
use crate::objects::{Constraints, Hurdle, Pod};
use crate::placement::Goal;
use crate::vendor;

pub struct Court<'a> {
    pub cluster: &'a Cluster,
    pub inquiry: Inquiry<'a>,
    /// By name, which is also the order in which ties are settled.
    pub nodes: Arc<[NodeName]>,
}

pub enum Obstacle {
    Scheduler(Hurdle),
    Own(Refusal),
}

impl Obstacle {
    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Own(refusal) => Some(&refusal.reason),
            Self::Scheduler(_) => None,
        }
    }

    pub fn eviction_could_help(&self) -> bool {
        match self {
            Self::Own(refusal) => refusal.eviction_could_help,
            Self::Scheduler(hurdle) => matches!(hurdle, Hurdle::Cpu | Hurdle::HostMemory),
        }
    }
}

#[derive(Default)]
pub struct Hearing<'a> {
    /// Best first.
    pub fitting: Vec<(&'a str, Prospect)>,
    pub refused: Vec<(&'a str, Obstacle)>,
}

impl<'a> Court<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut nodes = cluster.engine.node_names();
        nodes.sort();
        Self { cluster, inquiry: Inquiry::new(&cluster.engine), nodes: nodes.into() }
    }

    /// A court in which to try something out.
    pub fn branch(&self) -> Court<'_> {
        Court { cluster: self.cluster, inquiry: self.inquiry.branch(), nodes: self.nodes.clone() }
    }

    /// The pod's request, with what Volcano itself would insist on.
    pub fn request(&self, pod: &Pod) -> Result<Request, Refusal> {
        let mut request = self.cluster.request(pod)?;
        request.membership.all_or_nothing |= vendor::is_in_volcano_gang(pod);
        Ok(request)
    }

    /// Makes the pod, as it is given here, count in its job.
    pub fn enrol(&self, pod: &Pod) {
        let uid = pod.reference().uid;
        match self.request(pod) {
            Ok(request) if request.cards.is_empty() => self
                .inquiry
                .suppose_without_cards(&uid, &vendor::membership(pod).unwrap_or_default()),
            Ok(request) => self.inquiry.suppose(&uid, &request),
            Err(_) => {}
        }
    }

    pub fn hear(&self, pod: &Pod, goal: &Goal) -> Hearing<'_> {
        let (offered, barred) = self.screen(pod, goal.request);
        let refused = barred.into_iter().map(|(node, hurdle)| (node, Obstacle::Scheduler(hurdle)));
        let mut hearing = Hearing { refused: refused.collect(), ..Hearing::default() };
        for (&node, verdict) in
            offered.iter().zip(self.inquiry.survey(&pod.reference().uid, goal, &offered))
        {
            match verdict {
                Ok(prospect) => hearing.fitting.push((node, prospect)),
                Err(refusal) => hearing.refused.push((node, Obstacle::Own(refusal))),
            }
        }
        hearing
            .fitting
            .sort_by(|(_, a), (_, b)| b.planned.cmp(&a.planned).then(b.score.total_cmp(&a.score)));
        hearing
    }

    pub fn fits(&self, pod: &Pod, request: &Request) -> bool {
        let (reference, (offered, _)) = (pod.reference(), self.screen(pod, request));
        let goal = self.inquiry.goal(&reference, request);
        goal.is_ok_and(|goal| {
            self.inquiry.survey(&reference.uid, &goal, &offered).any(|verdict| verdict.is_ok())
        })
    }

    /// The nodes that the scheduler would offer, and why it would not offer the others. A node
    /// without the right cards counts as offered, since that is the more useful thing to say of it.
    pub fn screen(&self, pod: &Pod, request: &Request) -> (Vec<&str>, Vec<(&str, Hurdle)>) {
        let (constraints, reference) = (Constraints::of(&pod.spec), pod.reference());
        let (mut offered, mut barred) = (Vec::new(), Vec::new());
        for name in self.nodes.iter() {
            let hurdle = |state: &NodeState| {
                let kind = state.inventory().map(|cards| cards.kind());
                let is_apt = request.cards.is_empty()
                    || request.cards.iter().any(|way| Some(&way.kind) == kind);
                let node = state.node.as_ref().filter(|_| is_apt)?;
                constraints.hurdle(name, &node.labels, &node.taints).or_else(|| {
                    shortage(request.host, host_left(state, |uid| *uid == reference.uid))
                })
            };
            match self.inquiry.read(name, hurdle).flatten() {
                Some(hurdle) => barred.push((name.as_str(), hurdle)),
                None => offered.push(name.as_str()),
            }
        }
        (offered, barred)
    }
}

pub fn shortage(needed: HostShare, free: HostShare) -> Option<Hurdle> {
    let cpu = (needed.cpu_milli > free.cpu_milli).then_some(Hurdle::Cpu);
    cpu.or((needed.memory_bytes > free.memory_bytes).then_some(Hurdle::HostMemory))
}

/// By the scheduler's count, which knows nothing of places that we keep.
pub fn host_left(state: &NodeState, is_gone: impl Fn(&Uid) -> bool) -> HostShare {
    let known = state.holds.iter().filter(|hold| {
        matches!(hold.stage, Stage::Reserved { .. } | Stage::Binding { .. } | Stage::Bound { .. })
            && !is_gone(&hold.pod.uid)
    });
    known.fold(state.host().allocatable, |left, hold| left.minus(hold.host))
}
