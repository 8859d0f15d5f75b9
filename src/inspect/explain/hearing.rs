//! Puts one pod to every node: first the scheduler's own checks, then the engine's.

use crate::cluster::Cluster;
use crate::engine::{Inquiry, Prospect};
use crate::ledger::{NodeState, Stage};
use crate::model::{HostShare, NodeName, PodRef, Refusal, Request};
use crate::objects::{Constraints, Hurdle, Pod};
use crate::placement::Goal;
use crate::vendor;

pub struct Court<'a> {
    pub cluster: &'a Cluster,
    pub inquiry: Inquiry<'a>,
    /// By name, which is also the order in which ties are settled.
    pub nodes: Vec<NodeName>,
}

#[derive(PartialEq)]
pub enum Obstacle {
    Scheduler(Hurdle),
    Own(Refusal),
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
        Self { cluster, inquiry: Inquiry::new(&cluster.engine), nodes }
    }

    /// The pod's request, with what Volcano itself would insist on.
    pub fn request(&self, pod: &Pod) -> Result<Request, Refusal> {
        let mut request = self.cluster.request(pod)?;
        request.membership.all_or_nothing |= vendor::is_in_volcano_gang(pod);
        Ok(request)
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
        for name in &self.nodes {
            let hurdle = |state: &NodeState| {
                let (node, kind) =
                    (state.node.as_ref()?, state.inventory().map(|cards| cards.kind()));
                if !request.cards.is_empty()
                    && !request.cards.iter().any(|way| Some(&way.kind) == kind)
                {
                    return None;
                }
                let (free, needed) = (host_left(state, &reference), request.host);
                let hurdle = constraints.hurdle(name, &node.labels, &node.taints);
                hurdle
                    .or((needed.cpu_milli > free.cpu_milli).then_some(Hurdle::Cpu))
                    .or((needed.memory_bytes > free.memory_bytes).then_some(Hurdle::HostMemory))
            };
            match self.inquiry.read(name, hurdle).flatten() {
                Some(hurdle) => barred.push((name.as_str(), hurdle)),
                None => offered.push(name.as_str()),
            }
        }
        (offered, barred)
    }
}

/// By the scheduler's count, which knows nothing of places that we keep.
pub fn host_left(state: &NodeState, pod: &PodRef) -> HostShare {
    let known = state.holds.iter().filter(|hold| {
        matches!(hold.stage, Stage::Reserved { .. } | Stage::Binding { .. } | Stage::Bound { .. })
            && hold.pod.uid != pod.uid
    });
    known.fold(state.host().allocatable, |left, hold| left.minus(hold.host))
}
