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
}

impl Court<'_> {
    /// Places the pods in order, and stops at the first that does not fit.
    pub fn place_all(&self, pods: &[Pod]) -> Vec<Placed> {
        let mut shortlist = None;
        pods.iter().map_while(|pod| self.place(pod, &mut shortlist)).collect()
    }

    fn place<'a>(&'a self, pod: &'a Pod, shortlist: &mut Option<Shortlist<'a>>) -> Option<Placed> {
        let (reference, request) = (pod.reference(), self.request(pod).ok()?);
        let goal = self.inquiry.goal(&reference, &request).ok()?;
        let list = shortlist.take().filter(|list| list.suits(pod, &request)).unwrap_or_else(|| {
            let offered = self.screen(pod, &request).0;
            let scores = offered.iter().map(|node| self.score(&goal, node)).collect();
            Shortlist { sample: (pod, request.clone()), offered, scores }
        });
        let Shortlist { offered, scores, .. } = shortlist.insert(list);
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
        // A pod with no cards is the scheduler's to place, so a node for it is only looked for.
        if request.concerns_us() {
            self.inquiry.suppose_placed(&reference, &goal, node).then_some(())?;
            scores[position] = self.score(&goal, node).filter(|_| !request.solitary);
        }
        Some(Placed { pod: pod.name().into(), node: node.into() })
    }

    fn score(&self, goal: &Goal, node: &str) -> Option<f32> {
        let score = |state: &NodeState| match goal.request.concerns_us() {
            _ if shortage(goal.request.host, host_left(state, |_| false)).is_some() => None,
            true => placement::place(state.host(), goal).ok().map(|placement| placement.score),
            false => Some(0.0),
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
