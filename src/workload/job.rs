//! Which job a pod belongs to, its place there, and how close its pods want to be.

use std::sync::Arc;

use smol_str::SmolStr;

use super::kinds::{self, COSCHEDULING, JOB, KUBEFLOW, VOLCANO};
use super::pod::containers;
use crate::k8s::objects::{JobHints, Object, Pod};
use crate::model::{Block, Domain, Locality, MAX_GANG, Membership, ReplicaIndex, Size};
use crate::text::quoted;

pub const RANK: &str = "hccl/rankIndex";
pub const DISTRIBUTED: &str = "distributed-job";
pub const OWN_RANK: &str = "toposched.io/rank";

const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// One system's way of saying that pods belong together.
struct Marker {
    name: String,
    size: Size,
    all_or_nothing: bool,
    loose: bool,
}

pub fn membership(pod: &Pod) -> Result<Membership, String> {
    let own_size = number(pod, "toposched.io/gang-size", 1, MAX_GANG)?;
    let locality = locality(pod)?;
    let markers = markers(pod, locality != Locality::default());
    let first = markers.first().map(|marker| (marker.name.clone(), marker.all_or_nothing));
    if first.is_none() && own_size > Some(1) {
        return Err("toposched.io/gang-size needs the gang's name in toposched.io/gang".into());
    }
    // A pod that wants a level and has no job is a gang of one.
    let alone = || locality.required.is_some().then(|| (format!("pod/{}", pod.name()), false));
    let (name, all_or_nothing) = first.or_else(alone).unzip();
    let size = markers.iter().map(|marker| marker.size.clone()).find(|size| *size != Size::Counted);
    let size = own_size.map(Size::Declared).or(size);
    Ok(Membership {
        job: name.map(|name| format!("{}/{name}", pod.namespace_name()).into()),
        size: size.unwrap_or_default(),
        workloads: if markers.is_empty() { Vec::new() } else { owners(pod) },
        several: pod.annotation(DISTRIBUTED) == Some("true"),
        rank: lenient(pod, RANK).or(number(pod, OWN_RANK, 0, MAX_GANG - 1)?),
        replica: replica(pod),
        all_or_nothing: all_or_nothing == Some(true) || own_size.is_some(),
        loose: markers.first().is_some_and(|marker| marker.loose),
        locality,
    })
}

/// The kind and name of each object that may say more about the pod's job.
fn owners(pod: &Pod) -> Vec<(&'static str, Arc<str>)> {
    let keys = [
        (COSCHEDULING, "scheduling.x-k8s.io/pod-group"),
        (VOLCANO, kinds::VOLCANO_GROUP),
        (JOB, "batch.kubernetes.io/job-name"),
    ];
    let keys = keys
        .into_iter()
        .chain(kubeflow_kind(pod).map(|kind| (kind, "training.kubeflow.org/job-name")));
    keys.filter_map(|(kind, key)| Some((kind, kinds::key(pod.namespace_name(), pod.marker(key)?))))
        .collect()
}

/// From the name of its controller, such as `pytorchjob-controller` or `mpi-operator`.
fn kubeflow_kind(pod: &Pod) -> Option<&'static str> {
    let (start, _) = pod.marker("training.kubeflow.org/operator-name")?.split_once('-')?;
    KUBEFLOW.into_iter().find(|kind| kind.starts_with(start))
}

/// The first names the job. A Job that is not indexed counts only if its pods `want_closeness`.
fn markers(pod: &Pod, want_closeness: bool) -> Vec<Marker> {
    let text = |key: &str| pod.marker(key).map(str::trim).filter(|text| !text.is_empty());
    let declared = |key| lenient(pod, key).map(Size::Declared);
    let of = |kind, name: &str, copies| Size::Of {
        kind,
        name: kinds::key(pod.namespace_name(), name),
        copies,
    };
    let marker =
        |name: String, size, all_or_nothing| Marker { name, size, all_or_nothing, loose: false };
    let job = text("batch.kubernetes.io/job-name").or(text("job-name"));

    let own = text("toposched.io/gang").map(|name| marker(name.into(), Size::Counted, true));
    let coscheduling = text("scheduling.x-k8s.io/pod-group")
        .or(text("pod-group.scheduling.sigs.k8s.io/name"))
        .map(|name| {
            let size = declared("pod-group.scheduling.sigs.k8s.io/min-available")
                .unwrap_or_else(|| of(COSCHEDULING, name, 1));
            marker(format!("pod-group/{name}"), size, true)
        });
    let volcano = text(kinds::VOLCANO_GROUP)
        .map(|name| marker(format!("volcano/{name}"), of(VOLCANO, name, 1), false));
    // A group that Volcano made up knows less than the pod's owner.
    let (made_up, volcano) = match text(kinds::VOLCANO_GROUP) {
        Some(group) if is_made_up(group) => (volcano, None),
        _ => (None, volcano),
    };
    let leader_worker = text("leaderworkerset.sigs.k8s.io/name").map(|name| {
        let group = text("leaderworkerset.sigs.k8s.io/group-index")
            .or(text("leaderworkerset.sigs.k8s.io/group-key"));
        let size = declared("leaderworkerset.sigs.k8s.io/size").unwrap_or_default();
        marker(format!("leader-worker/{name}/{}", group.unwrap_or_default()), size, false)
    });
    let job_set = text("jobset.sigs.k8s.io/jobset-name").map(|name| {
        let copies = lenient(pod, "jobset.sigs.k8s.io/replicatedjob-replicas").unwrap_or(1);
        let part = text("jobset.sigs.k8s.io/replicatedjob-name").unwrap_or_default();
        marker(
            format!("job-set/{name}/{part}"),
            job.map(|job| of(JOB, job, copies)).unwrap_or_default(),
            false,
        )
    });
    let kubeflow = text("training.kubeflow.org/job-name").map(|name| {
        let (kind, hints) = (kubeflow_kind(pod), job_hints(pod));
        let size = hints.nodes.map(Size::Declared).or(kind.map(|kind| of(kind, name, 1)));
        marker(
            format!("kubeflow/{name}"),
            size.or(hints.processes.map(Size::Declared)).unwrap_or_default(),
            false,
        )
    });
    let indexed = job.filter(|_| want_closeness || text(COMPLETION_INDEX).is_some()).map(|name| {
        Marker { loose: true, ..marker(format!("job/{name}"), of(JOB, name, 1), false) }
    });
    [own, coscheduling, volcano, leader_worker, job_set, kubeflow, indexed, made_up]
        .into_iter()
        .flatten()
        .collect()
}

fn replica(pod: &Pod) -> ReplicaIndex {
    let role =
        pod.marker("training.kubeflow.org/replica-type").or(pod.marker("volcano.sh/task-spec"));
    let indices = [
        "leaderworkerset.sigs.k8s.io/worker-index",
        COMPLETION_INDEX,
        "training.kubeflow.org/replica-index",
        "volcano.sh/task-index",
    ];
    let ordinal =
        || pod.label("statefulset.kubernetes.io/pod-name")?.rsplit_once('-')?.1.parse().ok();
    ReplicaIndex {
        role: role.unwrap_or_default().to_lowercase().into(),
        copy: lenient(pod, "jobset.sigs.k8s.io/job-index").unwrap_or(0),
        index: indices
            .iter()
            .find_map(|key| lenient(pod, key))
            .or_else(ordinal)
            .or_else(|| task_index(pod)),
    }
}

/// From a pod or from its workload.
pub fn locality(object: &impl Object) -> Result<Locality, String> {
    let level = |key| {
        object
            .marker(key)
            .map(|name| SmolStr::from(name.trim().to_lowercase()))
            .filter(|name| !name.is_empty())
    };
    let soft = object.marker("super-pod-affinity") == Some("soft");
    let group = ["toposched.io/group-cards", "metax-tech.com/gpu-group-size"]
        .into_iter()
        .find(|key| object.marker(key).is_some());
    let mut blocks = Vec::new();
    for (key, level, soft) in [
        (group, None, false),
        (Some("sp-block"), Some(Domain::SUPER_POD), soft),
        (Some("ra-block"), Some(Domain::RACK), false),
    ] {
        let cards = key.map(|key| number(object, key, 0, 1_000_000)).transpose()?.flatten();
        blocks.extend(cards.map(|cards| Block { cards, level: level.map(Into::into), soft }));
    }
    Ok(Locality {
        required: level("toposched.io/required-level"),
        preferred: level("toposched.io/preferred-level"),
        blocks,
    })
}

fn number(object: &impl Object, key: &str, least: u32, most: u32) -> Result<Option<u32>, String> {
    let read = |text: &str| {
        let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| {
            format!("{key} is {}; it must be a whole number from {least} to {most}", quoted(text))
        })
    };
    object.marker(key).filter(|text| !text.trim().is_empty()).map(read).transpose()
}

/// Other systems check their own keys.
fn lenient(pod: &Pod, key: &str) -> Option<u32> {
    pod.marker(key)?.trim().parse().ok()
}

pub fn job_hints(pod: &Pod) -> JobHints {
    JobHints {
        nodes: variable(pod, "PET_NNODES").or(pod.job_hints.nodes),
        processes: variable(pod, "WORLD_SIZE").or(pod.job_hints.processes),
        index: task_index(pod),
    }
}

fn task_index(pod: &Pod) -> Option<u32> {
    variable(pod, "VC_TASK_INDEX").or(pod.job_hints.index)
}

fn variable(pod: &Pod, name: &str) -> Option<u32> {
    let mut variables = containers(pod).flat_map(|(_, container)| &container.env);
    variables.find(|variable| variable.name == name)?.value.parse().ok()
}

/// Volcano starts such a group whole or not at all, with no help from us.
pub fn is_in_volcano_gang(pod: &Pod) -> bool {
    pod.marker(kinds::VOLCANO_GROUP).is_some_and(|group| !is_made_up(group))
}

/// Volcano makes such a group for any pod that has none.
fn is_made_up(group: &str) -> bool {
    group.starts_with("podgroup-")
}
