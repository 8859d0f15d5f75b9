use super::*;
use crate::engine::{ClusterState, PodUpdate};
use crate::model::PodRef;
use crate::workload::{kinds, membership};

/// The job's size and each pod's rank, once all are known. `gpu: 0` marks a pod with no card.
fn gang(pods: &[Value], workload: Option<(&'static str, Value)>) -> (usize, Vec<u32>) {
    let mut cluster = ClusterState::default();
    if let Some((kind, spec)) = workload {
        let object = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        cluster.set_workload(kind, kinds::key("", "train"), Some(kinds::read(kind, &object)));
    }
    let mut uids = Vec::new();
    for (number, markers) in pods.iter().enumerate() {
        let cards = markers["gpu"].as_str().unwrap_or("1");
        let pod = pod(
            json!({"containers": [container(json!({"nvidia.com/gpu": cards}))]}),
            markers.clone(),
        );
        let reference = PodRef { uid: number.to_string().into(), ..pod.reference() };
        let update = PodUpdate::scheduled(
            &reference,
            &Codecs::default().request(&pod, &Default::default()).unwrap(),
        );
        uids.extend(update.wants_cards.then_some(reference.uid));
        cluster.update_pod(PodUpdate { membership: membership(&pod).unwrap(), ..update });
    }
    let gangs: Vec<_> = uids.iter().map(|uid| cluster.pods.gang_of(uid).unwrap()).collect();
    assert!(gangs.iter().all(|(gang, _)| gang.name == gangs[0].0.name));
    (gangs[0].0.members.len(), gangs.iter().map(|(_, rank)| *rank).collect())
}

fn under(prefix: &str, markers: Value) -> Value {
    markers
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| {
            (
                if key.contains('/') || key == "gpu" {
                    key.clone()
                } else {
                    format!("{prefix}/{key}")
                },
                value.clone(),
            )
        })
        .collect()
}

#[test]
fn our_annotations_and_coscheduling() {
    let own =
        |rank: &str| under("toposched.io", json!({"gang": "a", "gang-size": "4", "rank": rank}));
    assert_eq!(gang(&[own(""), own("0"), own("0")], None), (4, vec![1, 0, 2]));
    let member = json!({"scheduling.x-k8s.io/pod-group": "train"});
    let launcher = json!({"scheduling.x-k8s.io/pod-group": "train", "gpu": "0"});
    assert_eq!(
        gang(&[launcher, member.clone()], Some((kinds::COSCHEDULING, json!({"minMember": 3})))),
        (2, vec![0])
    );
    assert_eq!(gang(&[member.clone(), member], None), (2, vec![0, 1]));
    assert_eq!(
        gang(
            &[under(
                "pod-group.scheduling.sigs.k8s.io",
                json!({"name": "a", "min-available": "5"})
            )],
            None
        )
        .0,
        5
    );
}

#[test]
fn volcano_and_kubeflow_rank_their_roles_one_after_another() {
    let task = |role: &str, index: &str| {
        under(
            "volcano.sh",
            json!({"scheduling.k8s.io/group-name": "train", "task-spec": role, "task-index": index}),
        )
    };
    let spec = json!({"minMember": 4, "minTaskMember": {"master": 1, "worker": 3}});
    assert_eq!(
        gang(&[task("worker", "2"), task("worker", "0")], Some((kinds::VOLCANO, spec))),
        (4, vec![3, 1])
    );
    assert_eq!(gang(&[task("worker", "0"), task("master", "0")], None), (2, vec![1, 0]));

    let replica = |operator: &str, index: &str| {
        under(
            "training.kubeflow.org",
            json!({"job-name": "train", "operator-name": operator, "replica-type": "worker", "replica-index": index}),
        )
    };
    let role = |replicas: u32, cards: u32| json!({"replicas": replicas, "template": {"spec": {"containers": [container(json!({"nvidia.com/gpu": cards}))]}}});
    let spec = json!({"pytorchReplicaSpecs": {"Master": role(1, 1), "Worker": role(7, 1)}});
    assert_eq!(
        gang(&[replica("pytorchjob-controller", "2")], Some((kinds::KUBEFLOW[1], spec))),
        (8, vec![3])
    );
    let spec = json!({"mpiReplicaSpecs": {"Launcher": role(1, 0), "Worker": role(4, 1)}});
    assert_eq!(
        gang(&[replica("mpi-operator", "2")], Some((kinds::KUBEFLOW[6], spec))),
        (4, vec![2])
    );
}

#[test]
fn leader_worker_sets_job_sets_and_indexed_jobs() {
    let worker = |index: &str, gpu: &str| {
        let made_up = format!("podgroup-{index}");
        under(
            "leaderworkerset.sigs.k8s.io",
            json!({"name": "a", "group-index": "3", "size": "5", "worker-index": index, "gpu": gpu, "scheduling.k8s.io/group-name": made_up}),
        )
    };
    assert_eq!(gang(&[worker("4", "1"), worker("0", "1")], None), (5, vec![4, 0]));
    assert_eq!(gang(&[worker("4", "1"), worker("0", "0")], None), (4, vec![3]));

    let indexed =
        under("batch.kubernetes.io", json!({"job-name": "train", "job-completion-index": "1"}));
    let job = || Some((kinds::JOB, json!({"parallelism": 4, "completions": 9})));
    assert_eq!(gang(std::slice::from_ref(&indexed), job()), (4, vec![1]));
    let mut in_set = under(
        "jobset.sigs.k8s.io",
        json!({"jobset-name": "a", "replicatedjob-name": "w", "replicatedjob-replicas": "3", "job-index": "2"}),
    );
    in_set.as_object_mut().unwrap().extend(indexed.as_object().unwrap().clone());
    assert_eq!(gang(&[in_set], job()), (12, vec![9]));
}

#[test]
fn junk_in_our_own_keys_is_refused_by_name() {
    for (key, value) in
        [("gang-size", "0"), ("gang-size", "10001"), ("rank", "-1"), ("group-cards", "many")]
    {
        let markers = under("toposched.io", json!({"gang": "a", key: value}));
        assert!(
            membership(&pod(json!({}), markers))
                .unwrap_err()
                .starts_with(&format!("toposched.io/{key} is `{value}`"))
        );
    }
}
