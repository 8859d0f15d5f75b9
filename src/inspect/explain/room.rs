//! What toposched would do to make room for a pod, or which policy key would let it.

use serde::Serialize;

use super::simulator::Simulator;
use crate::engine::{Action, Job, Limits, RoomOutcome, RoomPlan};
use crate::k8s::objects::Pod;
use crate::model::{NodeName, PodRef};
use crate::policy::Delay;
use crate::text::{counted, line, some_of};
use crate::workload::recovery::{FAULT_SCHEDULING, Recovery};

#[derive(Serialize)]
pub struct RoomStep {
    pub action: Action,
    /// The pod's policy allows it by now.
    pub allowed: bool,
    /// The policy key or the label that decides that.
    key: &'static str,
    nodes: Vec<NodeName>,
    /// The pods that would be evicted, or waited for.
    pub pods: Vec<PodRef>,
    pub summary: String,
}

/// The steps that would work, in the order in which they are tried, up to the first that is allowed.
pub fn steps(simulator: &Simulator, pod: &Pod) -> Vec<RoomStep> {
    let recovery = Recovery::of(&simulator.app.store.with_inherited_labels(pod));
    let mut statement = simulator.statement.clone();
    let cluster = &*statement.simulate();
    let Some(info) = cluster.pods.get(&pod.reference().uid) else { return Vec::new() };
    let Some(mut job) = cluster.job_of(info, simulator.app.api.now()) else { return Vec::new() };
    // A manifest's pod has yet to be created.
    if info.membership.created == Default::default() {
        job.age = Default::default();
    }
    let mut steps = Vec::new();
    let applies = |action: &Action| match action {
        Action::Preempt => job.may_preempt(),
        Action::Restart => recovery.allows_restart(),
        _ => true,
    };
    let delay_of = |action| match action {
        Action::Restart => {
            recovery.may_be_evicted(cluster.policy_restarts(job.request())).then(Default::default)
        }
        _ => cluster.delay_of(action, &job),
    };
    for action in Action::ALL.into_iter().filter(applies) {
        match cluster.plan_room(&job, action, Limits::NONE) {
            Some(RoomOutcome::Planned(plan))
                if action == Action::Reserve || !plan.victims.is_empty() =>
            {
                steps.push(RoomStep::new(&job, *plan, Delay(delay_of(action))))
            }
            Some(RoomOutcome::TooManyMoves(moves)) => {
                let (key, (nodes, pods)) = ("makeRoom.maxMoves", Default::default());
                let summary = format!(
                    "Moving pods would make room, but that needs `{key}: {moves}` in the policy"
                );
                steps.push(RoomStep { action, allowed: false, key, nodes, pods, summary })
            }
            _ => {}
        }
        if steps.last().is_some_and(|step| step.allowed) {
            break;
        }
    }
    steps
}

impl RoomStep {
    fn new(
        job: &Job,
        RoomPlan { action, nodes, victims, awaited, .. }: RoomPlan,
        delay: Delay,
    ) -> Self {
        let names = some_of(
            victims.iter().map(|it| match &it.replacement {
                Some((to, _)) => format!("{} from {} to {to}", it.pod, it.node),
                None => format!("{} on {}", it.pod, it.node),
            }),
            4,
        );
        let (count, there) = (counted(victims.len(), "pod"), some_of(&nodes, 4));
        let (what, key, value) = match action {
            Action::Move => (format!("move {count}: {names}"), "makeRoom.moveAfter", "0s"),
            Action::Preempt => {
                (format!("evict {count} of lower priority: {names}"), "preemption", "true")
            }
            Action::Restart => {
                let what = format!("restart its gang on {there}, by evicting {count}: {names}");
                (what, FAULT_SCHEDULING, "grace")
            }
            Action::Reserve => {
                let what = format!(
                    "reserve the cards on {there} as they come free, so that pods of lower priority cannot take them"
                );
                (what, "makeRoom.reserveAfter", "0s")
            }
        };
        let allowed = delay.0.is_some_and(|delay| delay <= job.age);
        let summary = match delay.0 {
            None if action == Action::Restart => format!(
                "With the label `{key}: {value}` on the gang's pods, toposched would {what}"
            ),
            None => format!("With `{key}: {value}` in the policy, toposched would {what}"),
            Some(_) if !allowed => {
                format!("Once it has waited {delay} (`{key}`), toposched will {what}")
            }
            Some(_) if action == Action::Reserve => format!("toposched will {what}"),
            Some(_) => format!("If disruption budgets allow it, toposched will {what}"),
        };
        let pods = match action {
            Action::Reserve => awaited,
            _ => victims.into_iter().map(|victim| victim.pod).collect(),
        };
        Self { action, allowed, key, nodes, pods, summary: line(&summary) }
    }
}
