//! Puts one pod to every node: first the scheduler's own checks, then the engine's.

use crate::app::App;
use crate::engine::{Evaluation, NodeScore, PodUpdate, Statement};
use crate::k8s::objects::Pod;
use crate::ledger::{NodeInfo, Stage, Trials};
use crate::model::{HostShare, Hurdle, NodeName, PodRef, Reason, Refusal, Request, Sentence, Uid};
use crate::placement::CycleState;
use crate::workload;

/// A copy of the cluster to try things on. To try something and go back, clone it.
#[derive(Clone)]
pub struct Simulator<'a> {
    pub app: &'a App,
    pub statement: Statement,
    /// By name, which is also the order in which ties are settled.
    pub nodes: &'a [NodeName],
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

    pub fn sentence(&self) -> Sentence {
        match self {
            Self::Own(refusal) => refusal.reason.sentence(),
            Self::Scheduler(hurdle) => hurdle.sentence(),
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
pub struct Diagnosis<'a> {
    /// Best first.
    pub fitting: Vec<(&'a str, Evaluation)>,
    pub refused: Vec<(&'a str, Obstacle)>,
}

impl<'a> Simulator<'a> {
    pub fn run<T>(app: &App, work: impl FnOnce(Simulator) -> T) -> T {
        let view = app.engine.view();
        work(Simulator { app, nodes: &view.ledger.node_names(), statement: view.into() })
    }

    pub fn node(&self, name: &str) -> Option<&NodeInfo> {
        self.statement.ledger.node(name).map(|info| &**info)
    }

    /// The pod's request, with what Volcano itself would insist on.
    pub fn request(&self, pod: &Pod) -> Result<Request, Refusal> {
        let mut request = self.app.store.request(pod)?;
        request.membership.all_or_nothing |= workload::is_in_volcano_gang(pod);
        Ok(request)
    }

    /// Creates the pod, or replaces it with this version.
    pub fn apply(&mut self, pod: &Pod) {
        match self.request(pod) {
            Ok(request) if !request.cards.is_empty() => {
                self.set_request(&pod.reference(), &request)
            }
            Ok(_) => {
                let membership = workload::membership(pod).unwrap_or_default();
                self.statement.simulate().update_pod(PodUpdate::watched(
                    pod.reference(),
                    membership,
                    false,
                ));
            }
            Err(_) => {}
        }
    }

    /// From now on the pod asks for this, and its gang has no plan.
    pub fn set_request(&mut self, pod: &PodRef, request: &Request) {
        let cluster = self.statement.simulate();
        request.membership.job.iter().for_each(|job| cluster.ledger.drop_plan(job));
        cluster.update_pod(PodUpdate { is_confirmed: true, ..PodUpdate::scheduled(pod, request) });
        // A pod counts in the mix of requests from its creation, and so in its own score.
        cluster.ledger.review_mix();
    }

    /// Plans the pod's gang if need be, as filter would.
    pub fn diagnose(&mut self, pod: &Pod, cycle: &CycleState) -> Diagnosis<'a> {
        let (uid, (offered, barred)) = (pod.reference().uid, self.screen(pod, cycle.request));
        let refused = barred.into_iter().map(|(node, hurdle)| (node, Obstacle::Scheduler(hurdle)));
        let mut diagnosis = Diagnosis { refused: refused.collect(), ..Diagnosis::default() };
        let pre_filter = self.statement.pre_filter(&uid, cycle, &offered);
        for node in offered {
            match self.statement.evaluate(&uid, cycle, &pre_filter, Trials::Ignored, node) {
                Ok(evaluation) => diagnosis.fitting.push((node, evaluation)),
                Err(refusal) => diagnosis.refused.push((node, Obstacle::Own(refusal))),
            }
        }
        diagnosis.fitting.sort_by(|(_, a), (_, b)| NodeScore::from(b).compare(&a.into()));
        diagnosis
    }

    pub fn fits(&self, pod: &Pod, request: &Request) -> bool {
        let (reference, (offered, _)) = (pod.reference(), self.screen(pod, request));
        let cycle = self.statement.cycle(&reference, request);
        cycle.is_ok_and(|cycle| {
            self.statement.clone().would_pass(&reference.uid, &cycle, &offered, None)
        })
    }

    /// The nodes that the scheduler would offer, and why it would not offer the others. A node
    /// without the right cards counts as offered, since that is the more useful thing to say of it.
    pub fn screen(&self, pod: &Pod, request: &Request) -> (Vec<&'a str>, Vec<(&'a str, Hurdle)>) {
        let (constraints, reference) = (pod.spec.node_constraints(), pod.reference());
        let (mut offered, mut barred) = (Vec::new(), Vec::new());
        for name in self.nodes {
            let hurdle = |info: &NodeInfo| {
                let is_apt =
                    request.cards.is_empty() || request.cards.iter().any(|it| info.serves(it));
                let node = info.node.as_ref().filter(|_| is_apt)?;
                constraints.hurdle(name, &node.labels, &node.taints).or_else(|| {
                    shortage(request.host, host_left(info, |uid| *uid == reference.uid))
                })
            };
            match self.node(name).and_then(hurdle) {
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
pub fn host_left(info: &NodeInfo, is_gone: impl Fn(&Uid) -> bool) -> HostShare {
    let known = info.holds.iter().filter(|hold| {
        matches!(hold.stage, Stage::Reserved { .. } | Stage::Binding { .. } | Stage::Bound { .. })
            && !is_gone(&hold.pod.uid)
    });
    known.fold(info.to_ref().allocatable, |left, hold| left.minus(hold.host))
}
