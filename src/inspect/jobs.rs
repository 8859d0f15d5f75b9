//! The jobs that have cards or wait for them, a line each.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use super::usage::{add, cards_of_hold};
use super::without_pods::{JobWithoutPods, without_pods};
use crate::app::App;
use crate::sync::ListedPod;
use crate::workload::JobName;

const MAX_LISTED: usize = 1000;

#[derive(Serialize)]
pub struct Jobs {
    pub total: usize,
    /// Those that wait come first, and then the largest.
    pub jobs: Vec<JobLine>,
}

#[derive(Default, Serialize)]
pub struct JobLine {
    namespace: Arc<str>,
    kind: SmolStr,
    name: SmolStr,
    /// Its pods are placed as a gang.
    gang: bool,
    /// It has no pods because it is suspended or its queue has not admitted it.
    queued: bool,
    pods: usize,
    bound: usize,
    cards: f64,
}

/// Of one namespace, in which a pod that stands alone counts as a job; or of all, without such pods.
pub fn jobs(app: &App, namespace: Option<&str>) -> Jobs {
    let is_here = |own: &str| namespace.is_none_or(|it| it == own);
    let name = |pod: &ListedPod| {
        let name = pod.jobs.first().cloned().or_else(|| namespace.map(|_| alone(pod)));
        name.filter(|_| is_here(&pod.pod.namespace))
    };
    list(app, &app.store.listed_pods(), name, |it| it.cause.is_some() && is_here(&it.namespace))
}

pub(super) fn alone(pod: &ListedPod) -> JobName {
    JobName { kind: "Pod".into(), name: (&*pod.pod.name).into() }
}

/// Each pod counts for the job that `name` gives it. `is_wanted` selects among jobs with no pods.
pub(super) fn list(
    app: &App,
    pods: &[Arc<ListedPod>],
    name: impl Fn(&ListedPod) -> Option<JobName>,
    is_wanted: impl Fn(&JobWithoutPods) -> bool,
) -> Jobs {
    let (view, mut lines) = (app.engine.view(), BTreeMap::<_, JobLine>::new());
    for (listed, job) in pods.iter().filter_map(|it| Some((it, name(it)?))) {
        let (uid, namespace) = (&listed.pod.uid, listed.pod.namespace.clone());
        let line = lines.entry((namespace, job.name.clone(), job.kind == "Pod")).or_default();
        line.kind = job.kind;
        line.pods += 1;
        line.bound += usize::from(listed.node.is_some());
        line.gang |= view.pods.gang_of(uid).is_some_and(|(gang, _)| gang.members.len() > 1);
        let hold = view.ledger.hold_of_pod(uid).filter(|(_, hold)| hold.is_bound());
        let cards =
            hold.and_then(|(node, hold)| Some(cards_of_hold(view.ledger.node(node)?, hold)));
        add(&mut line.cards, cards.unwrap_or_default());
    }
    let podless = without_pods(app, pods).into_iter().filter(is_wanted);
    for JobWithoutPods { namespace, job, cause } in podless {
        let line = JobLine { kind: job.kind, queued: cause.is_some(), ..JobLine::default() };
        lines.entry((namespace, job.name, false)).or_insert(line);
    }
    let named = |((namespace, name, _), line)| JobLine { namespace, name, ..line };
    let mut jobs: Vec<JobLine> = lines.into_iter().map(named).collect();
    jobs.sort_by_key(|it| (it.bound == it.pods && !it.queued, Reverse((it.cards * 1000.0) as u64)));
    let total = jobs.len();
    jobs.truncate(MAX_LISTED);
    Jobs { total, jobs }
}
