//! Says whether a pod fits, where, why not elsewhere, and what would help. It reserves nothing.

mod choices;
mod held_back;
mod job;
mod knobs;
mod manifest;
mod refusals;
mod remedies;
mod room;
mod several;
mod simulator;
mod steps;

use std::sync::Arc;

use serde::Serialize;

pub use choices::{Candidate, Cards};
pub use job::{Member, job, listed_pod};
pub use manifest::manifest;

use crate::app::App;
use crate::k8s::objects::{Object, Pod};
use crate::ledger::{Awaiting, NodeInfo, Stage};
use crate::model::{NodeName, PodRef, Reason, Refusal, Request};
use crate::placement::CycleState;
use crate::text::{counted, line, some_of, without_secrets};
use crate::workload::JobName;
use crate::{device, workload};
use refusals::Group;
use remedies::{Case, Misfit, Remedy};
use room::RoomStep;
use several::Placed;
use simulator::{Obstacle, Simulator};

const BEST_NODES: usize = 3;
const NOT_EVALUATED: [&str; 7] = [
    "pod affinity and anti-affinity",
    "topology spread",
    "volumes",
    "host ports",
    "the pod count and other resources of a node",
    "Gt and Lt in node affinity",
    "Volcano's queues, node totals and networkTopology",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub verdict: Verdict,
    pub summary: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub asks: String,
    /// How many nodes could take the pod.
    pub fitting_nodes: usize,
    pub best: Vec<Candidate>,
    pub refusals: Vec<Group>,
    pub remedies: Vec<Remedy>,
    /// What toposched itself would do for it.
    pub make_room: Vec<RoomStep>,
    /// For a workload: each pod that fits, with its node.
    pub plan: Vec<Placed>,
    /// For a job or a pod that was looked up by its name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Member>,
    /// The job that the pod belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobName>,
    pub notes: Vec<String>,
    /// The scheduler's own checks that were left out.
    pub not_evaluated: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Fits,
    DoesNotFit,
    /// Its cards are free, but a scheduling gate or Volcano keeps it Pending.
    HeldBack,
    /// It can run nowhere as it is written.
    Invalid,
    /// Admission would not let it be created.
    Denied,
    NoCards,
    Bound,
    Finished,
}

/// For a pod that exists.
pub fn pod(app: &App, pod: &Pod) -> Explanation {
    if pod.has_finished() {
        return Explanation::new(
            pod,
            Verdict::Finished,
            format!("has finished with the phase {}, and holds no cards", pod.status.phase),
        );
    }
    if let Some(node) = pod.node() {
        let held = |info: Arc<NodeInfo>| holding(&info, &pod.reference(), pod.has_started());
        let held = app.engine.node(node).map(held).unwrap_or_default();
        return Explanation::new(pod, Verdict::Bound, format!("is bound to {node}{held}"));
    }
    let mut explanation = Simulator::run(app, |mut simulator| {
        if simulator.statement.pods.get(&pod.reference().uid).is_none() {
            simulator.apply(pod);
        }
        let (pods, unbound) = (std::slice::from_ref(pod), &app.store.pending_pods());
        simulator.explain(pod, &Case { simulator: &simulator, pods, fitting: 0, unbound })
    });
    if explanation.verdict == Verdict::Fits {
        let room = format!(
            "There are enough free cards for it on {}",
            counted(explanation.fitting_nodes, "node")
        );
        if let Some(cause) = held_back::cause(app, pod) {
            (explanation.verdict, explanation.summary) =
                (Verdict::HeldBack, format!("{cause}. {room}"));
        } else if is_for_other_scheduler(app, pod) {
            explanation.summary += ". It names another scheduler, though; see the notes";
        } else if pod.is_unschedulable() {
            explanation.summary += ". The scheduler refused it when it last tried; see the notes";
        }
    }
    explanation.notes.extend(notes(app, pod, explanation.verdict));
    explanation
}

impl Explanation {
    fn new(pod: &Pod, verdict: Verdict, summary: String) -> Self {
        Self {
            verdict,
            summary: line(&summary),
            kind: "Pod".into(),
            namespace: pod.namespace_name().into(),
            name: pod.name().into(),
            asks: super::asks(pod),
            fitting_nodes: 0,
            best: Vec::new(),
            refusals: Vec::new(),
            remedies: Vec::new(),
            make_room: Vec::new(),
            plan: Vec::new(),
            members: Vec::new(),
            job: workload::job_names(pod).into_iter().next().filter(|_| pod.created().is_some()),
            notes: Vec::new(),
            not_evaluated: &NOT_EVALUATED,
        }
    }
}

impl Simulator<'_> {
    /// Any remedies are for the whole case.
    fn explain(&self, pod: &Pod, case: &Case) -> Explanation {
        let reference = pod.reference();
        let weigh = |request: Request| {
            if !request.concerns_us() {
                return Ok(self.without_cards(pod, &request));
            }
            self.statement
                .cycle(&reference, &request)
                .map(|cycle| self.clone().weigh(pod, &cycle, case))
        };
        let missing = self.app.store.dra.read().missing_objects(pod);
        if let Some(first) =
            missing.first().filter(|_| self.app.store.dra.read().follows_any_driver())
        {
            return Explanation::new(
                pod,
                Verdict::DoesNotFit,
                format!("waits for the {first}, which does not exist"),
            );
        }
        self.request(pod)
            .and_then(weigh)
            .unwrap_or_else(|refusal| self.refused_everywhere(pod, refusal))
    }

    fn weigh(&mut self, pod: &Pod, cycle: &CycleState, case: &Case) -> Explanation {
        let diagnosis = self.diagnose(pod, cycle);
        let refusals =
            refusals::group(self, pod, cycle.request.host, Some(cycle), &diagnosis.refused);
        let Some((winner, _)) = diagnosis.fitting.first() else {
            let cause =
                refusals.first().map_or("the cluster has no nodes", |group| &group.sentence);
            let verdict =
                Explanation::new(pod, Verdict::DoesNotFit, format!("does not fit: {cause}"));
            let remedies = remedies::find(
                case,
                &Misfit { simulator: self, pod, cycle, refused: &diagnosis.refused },
            );
            let hopeless = remedies
                .is_empty()
                .then(|| "No small change was found that would make it fit.".into());
            let notes = [refusals::missing_level(self, pod, cycle, &refusals), hopeless];
            return Explanation {
                refusals,
                remedies,
                make_room: room::steps(self, pod),
                notes: notes.into_iter().flatten().collect(),
                ..verdict
            };
        };
        let best = diagnosis.fitting.iter().take(BEST_NODES);
        let best = best.filter_map(|(node, evaluation)| {
            Some(Candidate::new(node, self.node(node)?, cycle, evaluation))
        });
        let fitting_nodes = diagnosis.fitting.len();
        let summary = format!(
            "fits {fitting_nodes} of {}; the best is {winner}",
            counted(self.nodes.len(), "node")
        );
        let mut explanation = Explanation {
            fitting_nodes,
            best: best.collect(),
            refusals,
            ..Explanation::new(pod, Verdict::Fits, summary)
        };
        let holds_room = cycle.member.as_ref().is_some_and(|member| member.all_or_nothing);
        if holds_room && !explanation.refusals.is_empty() {
            explanation
                .notes
                .push("The cards planned for the rest of its gang count as taken.".into());
        }
        if cycle.request.soft_preferences {
            explanation.notes.push("The pod has preferred affinity or spread rules, so the scheduler uses those to choose among the nodes with the best links and health.".into());
        }
        explanation
    }

    fn refused_everywhere(&self, pod: &Pod, refusal: Refusal) -> Explanation {
        let explanation = match &refusal.reason {
            Reason::InvalidRequest(why) => Explanation::new(
                pod,
                Verdict::Invalid,
                format!("can run nowhere as it is written: {why}"),
            ),
            reason => Explanation::new(pod, Verdict::DoesNotFit, format!("does not fit: {reason}")),
        };
        let nodes: Vec<&str> = self.nodes.iter().map(NodeName::as_str).collect();
        Explanation {
            refusals: vec![Group::new(&Obstacle::Own(refusal), &nodes, None)],
            ..explanation
        }
    }

    fn without_cards(&self, pod: &Pod, request: &Request) -> Explanation {
        let (offered, barred) = self.screen(pod, request);
        let refused: Vec<_> =
            barred.into_iter().map(|(node, hurdle)| (node, Obstacle::Scheduler(hurdle))).collect();
        let outcome = if offered.is_empty() { ", and no node passes them" } else { "" };
        let summary = format!(
            "asks for no cards that toposched places, so only the scheduler's own checks apply{outcome}"
        );
        let others = workload::containers(pod)
            .flat_map(|(_, container)| container.extended_resources())
            .filter(|(_, amount)| amount.whole() != Ok(0));
        let claims = pod.claims().next().map(|_| {
            "Its claims need no new card of a DRA driver that toposched knows, so the scheduler alone judges them.".into()
        });
        let unknown = others.map(|(name, _)| {
            line(&match device::hardware::unserved_vendor(name) {
                Some(vendor) => format!(
                    "toposched does not serve {name} of {vendor}. Keep such pods on their present scheduler."
                ),
                None => format!(
                    "toposched does not place {name}. Check its spelling, and that a node offers it."
                ),
            })
        });
        Explanation {
            fitting_nodes: offered.len(),
            refusals: refusals::group(self, pod, request.host, None, &refused),
            notes: unknown.take(4).chain(claims).collect(),
            ..Explanation::new(pod, Verdict::NoCards, summary)
        }
    }
}

/// What a bound pod has, to follow its node's name.
fn holding(info: &NodeInfo, pod: &PodRef, has_started: bool) -> String {
    let Some(hold) = info.holds.iter().find(|hold| hold.pod == *pod) else { return String::new() };
    let cards = refusals::held_cards(info, hold).map(|cards| format!(" with {cards}"));
    let wait = match hold.stage {
        Stage::Bound { awaiting: Awaiting::Plugin { .. }, .. } => {
            ", and waits for the device plugin there"
        }
        _ if !has_started => ", and waits for the kubelet there",
        _ => "",
    };
    format!("{}{wait}", cards.unwrap_or_default())
}

/// What else may keep an existing pod Pending.
fn notes(app: &App, pod: &Pod, verdict: Verdict) -> impl Iterator<Item = String> {
    let gates = &pod.spec.scheduling_gates;
    let gated = (!gates.is_empty() && verdict != Verdict::HeldBack).then(|| {
        format!(
            "No scheduler looks at the pod until its scheduling gates are removed: {}.",
            some_of(gates.iter().map(|gate| &gate.name), 4)
        )
    });
    let (named, ours) = (&pod.spec.scheduler_name, &app.options.scheduler_name);
    let is_elsewhere = verdict != Verdict::NoCards && is_for_other_scheduler(app, pod);
    let elsewhere = is_elsewhere.then(|| format!("The pod names the scheduler {named}, not {ours}. This answer holds only if that scheduler calls toposched."));
    let said =
        pod.failed_condition("PodScheduled").filter(|condition| !condition.message.is_empty());
    let said = said.map(|condition| {
        format!("The scheduler last said: {}", without_secrets(&condition.message))
    });
    [gated, elsewhere, said].into_iter().flatten().map(|note| line(&note))
}

fn is_for_other_scheduler(app: &App, pod: &Pod) -> bool {
    !["", &app.options.scheduler_name, device::VOLCANO_SCHEDULER]
        .contains(&&*pod.spec.scheduler_name)
}
