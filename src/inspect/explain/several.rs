//! Questions about several pods at once: a workload's replicas, or a gang.

use serde::Serialize;

use super::hearing::{Court, host_left, shortage};
use super::remedies::largest_below;
use crate::ledger::NodeState;
use crate::model::{NodeName, Request, Size};
use crate::objects::{Object, Pod};
use crate::placement::{self, Goal};

#[derive(Serialize)]
pub struct Placed {
    pub pod: String,
    pub node: NodeName,
}

/// The nodes for a run of like pods. Placing one changes only its own node's score.
struct Shortlist<'a> {
    sample: (&'a Pod, Request),
    offered: Vec<&'a str>,
    /// By position among the offered.
    scores: Vec<Option<f32>>,
    is_spent: bool,
}

impl Court<'_> {
    /// Places the pods in order and, like a scheduler, goes on after one that does not fit.
    pub fn place_each<'a>(&'a self, pods: &'a [Pod]) -> impl Iterator<Item = Option<Placed>> {
        let mut shortlist = None;
        pods.iter().map(move |pod| {
            let placed = self.place(pod, &mut shortlist);
            // Nothing is freed meanwhile, so the like pods after it would fare no better.
            shortlist.iter_mut().for_each(|list| list.is_spent |= placed.is_none());
            placed
        })
    }

    pub fn place_all(&self, pods: &[Pod]) -> bool {
        self.place_each(pods).all(|placed| placed.is_some())
    }

    fn place<'a>(&'a self, pod: &'a Pod, shortlist: &mut Option<Shortlist<'a>>) -> Option<Placed> {
        let (reference, request) = (pod.reference(), self.request(pod).ok()?);
        let goal = self.inquiry.goal(&reference, &request).ok()?;
        let list = shortlist.take().filter(|list| list.suits(pod, &request)).unwrap_or_else(|| {
            let offered = self.screen(pod, &request).0;
            let scores = offered.iter().map(|node| self.score(&goal, node)).collect();
            Shortlist { sample: (pod, request.clone()), offered, scores, is_spent: false }
        });
        let Shortlist { offered, scores, is_spent: false, .. } = shortlist.insert(list) else {
            return None;
        };
        let position = match self.inquiry.seat(&reference.uid, &goal, offered).ok()? {
            Some(seat) => offered.iter().position(|&node| node == seat)?,
            None => {
                let fitting = scores
                    .iter()
                    .enumerate()
                    .filter_map(|(position, score)| Some((position, (*score)?)));
                fitting.reduce(|best, next| if next.1 > best.1 { next } else { best })?.0
            }
        };
        let node = offered[position];
        match request.concerns_us() {
            true => self.inquiry.suppose_placed(&reference, &goal, node).then_some(())?,
            false => self.inquiry.suppose_lodged(reference, request.host, node),
        }
        scores[position] = self.score(&goal, node).filter(|_| !request.solitary);
        Some(Placed { pod: pod.name().into(), node: node.into() })
    }

    fn score(&self, goal: &Goal, node: &str) -> Option<f32> {
        let score = |state: &NodeState| {
            let left = host_left(state, |_| false);
            match goal.request.concerns_us() {
                _ if shortage(goal.request.host, left).is_some() => None,
                true => placement::place(state.host(), goal).ok().map(|placement| placement.score),
                // The scheduler places such a pod, and by default prefers the least allocated node.
                false => {
                    Some(left.cpu_milli as f32 / state.host().allocatable.cpu_milli.max(1) as f32)
                }
            }
        };
        self.inquiry.read(node, score)?
    }

    /// For a gang that does not fit whole: the largest size that would, and its own.
    pub fn gang_room(&self, pod: &Pod, goal: &Goal) -> Option<(u64, u64)> {
        let (gang, uid, trial) = (&goal.party.as_ref()?.gang, pod.reference().uid, self.branch());
        let others = gang.ranks.keys().filter(|&other| *other != uid);
        let (begun, waiting): (Vec<_>, Vec<_>) =
            others.partition(|other| trial.inquiry.has_place(other));
        waiting.iter().for_each(|other| trial.inquiry.suppose_gone(other));
        let (size, begun) = (gang.members.len() as u64, begun.len() as u64);
        let more = largest_below(size - begun, |more| {
            let mut request = goal.request.clone();
            request.membership.size = Size::Declared((begun + more) as u32);
            trial.inquiry.suppose(&uid, &request);
            trial.fits(pod, &request)
        })?;
        Some((begun + more, size))
    }
}

impl Shortlist<'_> {
    fn suits(&self, pod: &Pod, request: &Request) -> bool {
        let (sample, known) = &self.sample;
        let affinity =
            |pod: &Pod| Some(pod.spec.affinity.get("nodeAffinity")?.as_ref()?.required.clone());
        known.is_like(request)
            && sample.spec.tolerations == pod.spec.tolerations
            && affinity(sample) == affinity(pod)
    }
}
