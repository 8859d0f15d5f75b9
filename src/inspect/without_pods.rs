//! The jobs that exist and have no pods, and what keeps each from having any.

use std::collections::HashSet;
use std::sync::Arc;

use crate::app::App;
use crate::sync::ListedPod;
use crate::text::quoted;
use crate::workload::{JobName, is_made_up};

pub struct JobWithoutPods {
    pub namespace: Arc<str>,
    pub job: JobName,
    /// The rest of a sentence about the job. `None` if nothing holds it back, as when it has finished.
    pub cause: Option<String>,
}

/// Leaves out the jobs of `pods`. Those that are held back come first.
pub fn without_pods(app: &App, pods: &[Arc<ListedPod>]) -> Vec<JobWithoutPods> {
    let with_pods: HashSet<(&str, &str)> = pods
        .iter()
        .flat_map(|it| it.jobs.iter().map(|job| (&*it.pod.namespace, &*job.name)))
        .collect();
    let unless_it_has_pods = |key: &str, job: &JobName, cause| {
        let (namespace, name) = key.split_once('/')?;
        let has_pods = [name, &job.name].iter().any(|it| with_pods.contains(&(namespace, it)));
        (!has_pods && !is_made_up(name)).then(|| JobWithoutPods {
            namespace: namespace.into(),
            job: job.clone(),
            cause,
        })
    };
    // Volcano creates a job's pods only once its queue has admitted the job.
    let groups = app.store.volcano_groups.iter();
    let queued = groups.filter(|it| it.is_pending && it.wants_devices).filter_map(|it| {
        let queue = quoted(&it.queue);
        let cause =
            format!("has no pods yet, since Volcano has not admitted it to the queue {queue}");
        unless_it_has_pods(it.key(), &it.job, Some(cause))
    });
    let others = app.store.job_objects.iter().filter_map(|it| {
        let cause = "has no pods, since it is suspended. If it is in a Kueue queue, Kueue has not admitted it yet";
        unless_it_has_pods(&it.key().1, &it.job, it.is_suspended.then(|| cause.into()))
    });
    let mut jobs = Vec::from_iter(queued.chain(others));
    jobs.sort_by_key(|it| it.cause.is_none());
    jobs
}
