//! Questions about several pods at once: a workload's replicas, or a gang.

use serde::Serialize;

use super::remedies::largest_below;
use super::simulator::{Simulator, host_left, shortage};
use crate::k8s::objects::{Object, Pod};
use crate::model::{NodeName, Request, Size, Uid};
use crate::placement::{self, CycleState};

#[derive(Serialize)]
pub struct Placed {
    pub pod: String,
    pub node: NodeName,
}

/// The nodes for a run of like pods. Placing one changes only its own node's score.
struct Shortlist<'a, 'p> {
    sample: (&'p Pod, Request),
    offered: Vec<&'a str>,
    /// By position among the offered.
    scores: Vec<Option<f32>>,
    is_spent: bool,
}

impl<'a> Simulator<'a> {
    /// Places the pods in order and, like a scheduler, goes on after one that does not fit.
    pub fn place_each(&mut self, pods: &[Pod]) -> impl Iterator<Item = Option<Placed>> {
        let mut shortlist = None;
        pods.iter().map(move |pod| {
            let placed = self.place(pod, &mut shortlist);
            // Nothing is freed meanwhile, so the like pods after it would fare no better.
            shortlist.iter_mut().for_each(|list| list.is_spent |= placed.is_none());
            placed
        })
    }

    pub fn place_all(&mut self, pods: &[Pod]) -> bool {
        self.place_each(pods).all(|placed| placed.is_some())
    }

    fn place<'p>(
        &mut self,
        pod: &'p Pod,
        shortlist: &mut Option<Shortlist<'a, 'p>>,
    ) -> Option<Placed> {
        let (reference, request) = (pod.reference(), self.request(pod).ok()?);
        let cycle = self.statement.cycle(&reference, &request).ok()?;
        let list = shortlist.take().filter(|list| list.suits(pod, &request)).unwrap_or_else(|| {
            let own = pod
                .node()
                .and_then(|node| self.nodes.binary_search_by(|it| it.as_str().cmp(node)).ok());
            let nodes = own.map_or(self.nodes, |at| &self.nodes[at..=at]);
            let offered = Simulator { nodes, ..self.clone() }.screen(pod, &request).0;
            let scores = offered.iter().map(|node| self.score(&cycle, node)).collect();
            Shortlist { sample: (pod, request.clone()), offered, scores, is_spent: false }
        });
        let Shortlist { offered, scores, is_spent: false, .. } = shortlist.insert(list) else {
            return None;
        };
        let pre_filter = self.statement.pre_filter(&reference.uid, &cycle, offered);
        let position = match pre_filter.refusal.is_none().then_some(pre_filter.planned)? {
            Some((planned, _)) => offered.iter().position(|&node| node == planned)?,
            None => {
                let fitting = scores
                    .iter()
                    .enumerate()
                    .filter_map(|(position, score)| Some((position, (*score)?)));
                fitting.reduce(|best, next| if next.1 > best.1 { next } else { best })?.0
            }
        };
        let node = offered[position];
        let ledger = &mut self.statement.simulate().ledger;
        match request.concerns_us() {
            true => ledger.reserve(&reference, &cycle, node).ok()?,
            false => ledger.reserve_without_cards(reference, &cycle, node),
        }
        scores[position] = self.score(&cycle, node).filter(|_| !request.one_per_node);
        Some(Placed { pod: pod.name().into(), node: node.into() })
    }

    fn score(&self, cycle: &CycleState, node: &str) -> Option<f32> {
        let info = self.node(node)?;
        let left = host_left(info, |_| false);
        match cycle.request.concerns_us() {
            _ if shortage(cycle.request.host, left).is_some() => None,
            true => placement::place(info.to_ref(), cycle).ok().map(|placement| placement.score),
            // The scheduler places such a pod, and by default prefers the least allocated node.
            false => {
                Some(left.cpu_milli as f32 / info.to_ref().allocatable.cpu_milli.max(1) as f32)
            }
        }
    }

    /// For a gang that does not fit whole: the largest size that would, and its own.
    pub fn gang_room(&self, pod: &Pod, cycle: &CycleState) -> Option<(u64, u64)> {
        let (gang, own, mut without) =
            (&cycle.member.as_ref()?.gang, pod.reference(), self.clone());
        let has_begun =
            |uid: &&Uid| **uid != own.uid && self.statement.ledger.hold_of_pod(uid).is_some();
        let (begun, waiting): (Vec<_>, Vec<_>) = gang.ranks.keys().partition(has_begun);
        waiting.iter().for_each(|uid| without.statement.simulate().drop_from_table(uid));
        let (size, begun) = (gang.members.len() as u64, begun.len() as u64);
        let more = largest_below(size - begun, |more| {
            let mut request = cycle.request.clone();
            request.membership.size = Size::Declared((begun + more) as u32);
            let mut trial = without.clone();
            trial.set_request(&own, &request);
            trial.fits(pod, &request)
        })?;
        Some((begun + more, size))
    }
}

impl Shortlist<'_, '_> {
    fn suits(&self, pod: &Pod, request: &Request) -> bool {
        let (sample, known) = &self.sample;
        let affinity =
            |pod: &Pod| Some(pod.spec.affinity.get("nodeAffinity")?.as_ref()?.required.clone());
        known.is_like(request)
            && sample.node() == pod.node()
            && sample.spec.tolerations == pod.spec.tolerations
            && affinity(sample) == affinity(pod)
    }
}
