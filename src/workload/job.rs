//! Which job a pod belongs to, its place there, and how close its pods want to be.

use std::sync::Arc;

use smol_str::SmolStr;

use super::constraints::{constraints, is_by_node_and_claims};
use super::kinds::{
    self, ASCEND_JOB, COSCHEDULING, JOB, JOB_SET, KUBEFLOW, LEADER_WORKER_SET, MPI_ROLES,
    RAY_CLUSTER, VOLCANO,
};
use super::pod::containers;
use crate::device::{ASCEND_RESOURCES, VOLCANO_SCHEDULER};
use crate::k8s::objects::{JobHints, Object, Pod};
use crate::model::{
    Block, Domain, Locality, MAX_GANG, Membership, ReplicaIndex, Size, TorAffinity,
};
use crate::text::{quoted, unknown};

pub const RANK: &str = "hccl/rankIndex";
pub const DISTRIBUTED: &str = "distributed-job";
pub const OWN_RANK: &str = "toposched.io/rank";

const MOVABLE: &str = "toposched.io/movable";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// One system's way of saying that pods belong together.
#[derive(Default)]
struct Marker {
    name: String,
    size: Size,
    all_or_nothing: bool,
    awaits_minimum: bool,
    starts_in_order: bool,
    loose: bool,
}

pub fn is_volcanos(pod: &Pod) -> bool {
    pod.spec.scheduler_name == VOLCANO_SCHEDULER || pod.marker(kinds::VOLCANO_GROUP).is_some()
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
    let is_movable =
        pod.annotation(MOVABLE).is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
    // A DaemonSet or a kubelet would make the pod again on the same node.
    let controller = pod.controller().filter(|it| !matches!(&*it.kind, "DaemonSet" | "Node"));
    let needs_constraints = name.is_some() || pod.node().is_none() || is_movable;
    let constraints = if needs_constraints { constraints(pod) } else { Default::default() };
    Ok(Membership {
        created: pod.created().unwrap_or_default(),
        is_movable: is_movable && controller.is_some() && is_by_node_and_claims(pod),
        controller: controller.map(|it| it.uid.as_str().into()),
        is_replaced_at_once: controller.is_some_and(|it| it.kind == "ReplicaSet"),
        is_volcanos: is_volcanos(pod),
        constraints,
        job: name.map(|name| format!("{}/{name}", pod.namespace_name()).into()),
        size: size.unwrap_or_default(),
        workloads: if markers.is_empty() { Vec::new() } else { owners(pod) },
        several: pod.annotation(DISTRIBUTED) == Some("true"),
        rank: lenient(pod, RANK).or(number(pod, OWN_RANK, 0, MAX_GANG - 1)?),
        ranks_skip_cardless: lenient(pod, RANK).is_some(),
        super_pod_rank: lenient(pod, "super-pod-rank"),
        replica: replica(pod),
        awaits_minimum: markers.first().is_some_and(|marker| marker.awaits_minimum),
        starts_in_order: markers.iter().any(|marker| marker.starts_in_order),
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
        (JOB_SET, "jobset.sigs.k8s.io/jobset-name"),
        (RAY_CLUSTER, "ray.io/cluster"),
        (LEADER_WORKER_SET, "leaderworkerset.sigs.k8s.io/name"),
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
    let marker = |name: String, size, all_or_nothing| Marker {
        name,
        size,
        all_or_nothing,
        ..Marker::default()
    };
    let job = text("batch.kubernetes.io/job-name").or(text("job-name"));

    let own = text("toposched.io/gang").map(|name| marker(name.into(), Size::Counted, true));
    let coscheduling = text("scheduling.x-k8s.io/pod-group")
        .or(text("pod-group.scheduling.sigs.k8s.io/name"))
        .map(|name| {
            let size = declared("pod-group.scheduling.sigs.k8s.io/min-available")
                .unwrap_or_else(|| of(COSCHEDULING, name, 1));
            Marker { awaits_minimum: true, ..marker(format!("pod-group/{name}"), size, true) }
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
        Marker {
            starts_in_order: true,
            ..marker(format!("leader-worker/{name}/{}", group.unwrap_or_default()), size, true)
        }
    });
    let job_set = text("jobset.sigs.k8s.io/jobset-name").map(|name| {
        if mpi_role(pod).is_some() {
            return mpi_job_set(pod, name);
        }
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
        let counted = if kind == Some(ASCEND_JOB) { Size::WithCards } else { Size::Declared };
        let size = hints.nodes.map(counted).or(kind.map(|kind| of(kind, name, 1)));
        marker(
            format!("kubeflow/{name}"),
            size.or(hints.processes.map(Size::Declared)).unwrap_or_default(),
            false,
        )
    });
    // Kueue also makes such a group of a StatefulSet, whose pods start one by one.
    let kueue = text("kueue.x-k8s.io/pod-group-name").map(|name| {
        let size = declared("kueue.x-k8s.io/pod-group-total-count").unwrap_or_default();
        let loose = text("kueue.x-k8s.io/pod-group-serving") == Some("true");
        Marker { loose, ..marker(format!("kueue/{name}"), size, !loose) }
    });
    let indexed = job.filter(|_| want_closeness || text(COMPLETION_INDEX).is_some()).map(|name| {
        Marker { loose: true, ..marker(format!("job/{name}"), of(JOB, name, 1), false) }
    });
    [
        own,
        coscheduling,
        volcano,
        leader_worker,
        job_set,
        kubeflow,
        ray(pod),
        kueue,
        indexed,
        made_up,
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The launcher and the nodes of a JobSet are one gang, as in Kubeflow Trainer's MPI runtimes.
fn mpi_job_set(pod: &Pod, name: &str) -> Marker {
    let key = |name: &str| kinds::key(pod.namespace_name(), name);
    let parts = MPI_ROLES.map(|role| (role.into(), (JOB, key(&format!("{name}-{role}-0")))));
    let size = Size::OfParts { whole: (JOB_SET, key(name)), parts: parts.into() };
    Marker {
        name: format!("job-set/{name}/node"),
        size,
        starts_in_order: true,
        ..Marker::default()
    }
}

fn mpi_role(pod: &Pod) -> Option<&str> {
    let is_single = lenient(pod, "jobset.sigs.k8s.io/replicatedjob-replicas").unwrap_or(1) == 1;
    pod.marker("jobset.sigs.k8s.io/replicatedjob-name")
        .filter(|it| is_single && MPI_ROLES.contains(it))
}

/// A replica of several hosts is of use only whole. Otherwise a group's workers just stay close.
fn ray(pod: &Pod) -> Option<Marker> {
    let (cluster, group) = (pod.marker("ray.io/cluster")?, pod.marker("ray.io/group")?);
    pod.marker("ray.io/node-type").is_none_or(|it| it == "worker").then_some(())?;
    let replica = pod.marker("ray.io/worker-group-replica-name");
    let role =
        replica.map_or(group.into(), |_| kinds::ray_replica_role(group)).to_lowercase().into();
    Some(Marker {
        name: format!("ray/{cluster}/{}", replica.unwrap_or(group)),
        size: Size::OfRole {
            kind: RAY_CLUSTER,
            name: kinds::key(pod.namespace_name(), cluster),
            role,
        },
        all_or_nothing: replica.is_some(),
        loose: replica.is_none(),
        ..Marker::default()
    })
}

fn replica(pod: &Pod) -> ReplicaIndex {
    let role = pod
        .marker("training.kubeflow.org/replica-type")
        .or(pod.marker("volcano.sh/task-spec"))
        .or(mpi_role(pod));
    let indices = [
        "leaderworkerset.sigs.k8s.io/worker-index",
        COMPLETION_INDEX,
        "training.kubeflow.org/replica-index",
        "volcano.sh/task-index",
        "ray.io/replica-host-index",
        "ray.io/worker-group-replica-index",
        "kueue.x-k8s.io/pod-group-pod-index",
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
    let tor = match level("tor-affinity").as_deref() {
        None | Some("null") => None,
        Some("normal-schema") => Some(TorAffinity::Normal),
        Some("large-model-schema") => Some(TorAffinity::LargeModel),
        Some(other) => {
            return Err(unknown(
                "tor-affinity",
                other,
                ["normal-schema", "large-model-schema", "null"],
            ));
        }
    };
    Ok(Locality {
        // The nodes of a super-pod are under no switch of that kind.
        tor: tor.filter(|_| object.marker("sp-block").is_none()),
        idlest: level("sp-fit").as_deref() == Some("idlest"),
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
    let nodes = match kubeflow_kind(pod) {
        Some(ASCEND_JOB) => pods_with_chips(pod),
        _ => variable(pod, "PET_NNODES"),
    };
    // An earlier release's snapshot has an AscendJob's chips among its processes.
    let stored = || {
        ascend_pods(pod, pod.job_hints.processes?, None)
            .filter(|_| kubeflow_kind(pod) == Some(ASCEND_JOB))
    };
    JobHints {
        nodes: nodes.or(pod.job_hints.nodes).or_else(stored),
        processes: variable(pod, "WORLD_SIZE").or(pod.job_hints.processes),
        index: task_index(pod),
    }
}

/// An AscendJob tells each framework how many chips the job has, and how many each pod.
fn pods_with_chips(pod: &Pod) -> Option<u32> {
    let names = [
        ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
        ("MS_WORKER_NUM", "MS_LOCAL_WORKER"),
        ("CM_WORKER_SIZE", "CM_LOCAL_WORKER"),
    ];
    names.iter().find_map(|(all, each)| ascend_pods(pod, variable(pod, all)?, variable(pod, each)))
}

fn ascend_pods(pod: &Pod, all: u32, each: Option<u32>) -> Option<u32> {
    let mut amounts =
        containers(pod).flat_map(|(_, it)| ASCEND_RESOURCES.map(|name| it.amount(name))).flatten();
    all.checked_div(each.or_else(|| amounts.next()?.lenient(0).try_into().ok())?)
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
pub fn is_made_up(group: &str) -> bool {
    group.starts_with("podgroup-")
}
