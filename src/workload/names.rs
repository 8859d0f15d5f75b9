//! The names by which people know a pod's job.

use serde::Serialize;
use smol_str::SmolStr;

use super::kinds::VOLCANO_GROUP;
use crate::k8s::objects::{Object, Pod};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct JobName {
    pub kind: SmolStr,
    pub name: SmolStr,
}

/// The name that a user most likely gave comes first. Empty for a pod that stands alone.
pub fn job_names(pod: &Pod) -> Vec<JobName> {
    let owner = pod.controller().filter(|it| it.kind != "Node").map(|it| (&*it.kind, &*it.name));
    let deployment = owner.zip(pod.label("pod-template-hash")).and_then(|((_, name), hash)| {
        Some(("Deployment", name.strip_suffix(hash)?.strip_suffix('-')?))
    });
    let marked = |kind, key| Some((kind, pod.marker(key)?.trim()));
    let candidates = [
        marked("Gang", "toposched.io/gang"),
        marked("JobSet", "jobset.sigs.k8s.io/jobset-name"),
        marked("LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/name"),
        deployment,
        owner,
        marked("Job", "training.kubeflow.org/job-name"),
        marked("Job", "batch.kubernetes.io/job-name"),
        pod.label("volcano.sh/job-name").map(|name| ("Job", name)),
        marked("RayCluster", "ray.io/cluster"),
        marked("PodGroup", "scheduling.x-k8s.io/pod-group"),
        marked("PodGroup", "pod-group.scheduling.sigs.k8s.io/name"),
        marked("PodGroup", "kueue.x-k8s.io/pod-group-name"),
        marked("PodGroup", VOLCANO_GROUP).filter(|_| super::is_in_volcano_gang(pod)),
    ];
    let mut names = Vec::<JobName>::new();
    for (kind, name) in candidates.into_iter().flatten() {
        if !name.is_empty() && names.iter().all(|known| known.name != name) {
            names.push(JobName { kind: kind.into(), name: name.into() });
        }
    }
    names
}
