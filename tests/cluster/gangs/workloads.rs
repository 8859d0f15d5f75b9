//! Each system's gangs, created in the order in which its controller creates them.

use super::filters::REASONS;
use super::{
    LEVEL, groups_of, holds, member, nodes_of, racks, racks_by_rank, use_rack_labels, worker,
};
use crate::harness::*;

fn labelled(pod: Value, prefix: &str, labels: &[(&str, &str)]) -> Value {
    labels.iter().fold(pod, |pod, (key, value)| pod.labelled(&format!("{prefix}{key}"), value))
}

#[tokio::test]
async fn a_coscheduling_group_waits_until_its_minimum_exists() {
    let mut bed = testbed!(racks("a1"));
    let groups = bed.define(POD_GROUPS).await;
    groups.create(json!({"metadata": {"name": "red"}, "spec": {"minMember": 4}})).await;
    bed.wait_until_seen(&format!("{}/red", groups.path)).await;
    let red = |rank| {
        pod(&format!("red-{rank}"), whole(1)).labelled("scheduling.x-k8s.io/pod-group", "red")
    };
    bed.create_all([0, 1].map(red)).await;
    bed.wait_until_pod_is_seen("red-1").await;
    bed.start_scheduler();
    bed.api.expect_event("red-1", "only 2 of the 4 pods that it needs").await;
    assert_eq!(bed.explain("red-0")["refusals"][0]["reason"], REASONS[1]);
    assert_eq!(holds(&bed).await, [] as [Value; 0]);
    bed.create_all([2, 3].map(red)).await;
    assert_eq!(nodes_of(&bed, "red", 4).await, ["a1"]);
    bed.finish().await;
}

#[tokio::test]
async fn leaders_leave_room_for_their_workers() {
    let mut bed = testbed!(["n1", "n2", "n3", "n4"].map(|name| node(name, 1, 20_000)));
    bed.start_scheduler();
    for group in ["ant", "bee"] {
        bed.running(name(&bed.create(worker(group, 0, 2, whole(1))).await)).await;
    }
    for group in ["cat", "dog"] {
        bed.create(worker(group, 0, 2, whole(1))).await;
        bed.api
            .expect_event(&format!("{group}-0"), "kept for the gang `default/leader-worker/")
            .await;
    }
    bed.create_all(["dog", "cat", "bee", "ant"].map(|group| worker(group, 1, 2, whole(1)))).await;
    for group in ["ant", "bee"] {
        assert_eq!(nodes_of(&bed, group, 2).await.len(), 2);
    }
    bed.finish().await;
}

#[tokio::test]
async fn a_leader_that_is_larger_than_its_workers_starts_before_they_exist() {
    let mut bed = testbed!(racks("a1 a2"));
    let kind =
        ("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets", "Namespaced");
    let sets = bed.define(kind).await;
    let group = json!({"leaderTemplate": pod("", whole(8)), "workerTemplate": pod("", whole(1))});
    sets.create(json!({"metadata": {"name": "ant"}, "spec": {"leaderWorkerTemplate": group}}))
        .await;
    bed.wait_until_seen(&format!("{}/ant", sets.path)).await;
    bed.start_scheduler();
    bed.running(name(&bed.create(worker("ant", 0, 3, whole(8))).await)).await;
    bed.create_all([1, 2].map(|rank| worker("ant", rank, 3, whole(1)))).await;
    assert_eq!(nodes_of(&bed, "ant", 3).await.len(), 2);
    bed.finish().await;
}

#[tokio::test]
async fn empty_places_are_named_and_give_way_to_a_higher_priority() {
    let mut bed =
        testbed!([node("oak", 4, 20_000), node("elm", 4, 20_000), node("fir", 1, 20_000)]);
    let class = json!({"metadata": {"name": "urgent"}, "value": 1000});
    let _ = bed.api.send("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", Some(&class)).await;
    let urgent = |pod: Value| pod.with("priorityClassName", json!("urgent"));
    bed.start_scheduler();
    bed.create_all([0, 1].map(|rank| member("red", rank, 8, whole(1)))).await;
    nodes_of(&bed, "red", 2).await;
    bed.create(pod("peer", whole(2))).await;
    bed.api.expect_event("peer", "kept for the gang `default/red`").await;
    assert!(bed.extender.api("pending/default/peer").await.to_string().contains("`default/red`"));
    eventually("explain to name it", async || {
        bed.explain("peer").to_string().contains("`default/red`")
    })
    .await;
    bed.delete("peer").await;
    bed.create(urgent(pod("small", whole(1)))).await;
    assert_eq!(bed.node_of("small").await, "fir", "it took a held place beside a free one");
    bed.create_all([0, 1].map(|rank| urgent(member("vip", rank, 2, whole(2))))).await;
    nodes_of(&bed, "vip", 2).await;
    bed.create(urgent(pod("large", whole(2)))).await;
    bed.running("large").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_job_sets_launcher_has_its_place_before_it_exists() {
    let mut bed = testbed!(racks("a1 a2 b1 b2 b3"));
    use_rack_labels(&bed).await;
    let sets = bed.define(("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets", "Namespaced")).await;
    let job = |name: &str, pods: u32| json!({"name": name, "template": {"spec": {"parallelism": pods, "template": pod("", whole(8))}}});
    sets.create(json!({"metadata": {"name": "mpi"}, "spec": {"replicatedJobs": [job("node", 2), job("launcher", 1)]}})).await;
    bed.wait_until_seen(&format!("{}/mpi", sets.path)).await;
    bed.start_scheduler();
    for (number, role, index) in [(1, "node", "0"), (2, "node", "1"), (0, "launcher", "0")] {
        let pod = pod(&format!("mpi-{number}"), whole(8)).annotated(LEVEL, "rack");
        let pod = labelled(
            pod,
            "batch.kubernetes.io/",
            &[("job-name", &format!("mpi-{role}-0")), ("job-completion-index", index)],
        );
        let pod = labelled(
            pod,
            "jobset.sigs.k8s.io/",
            &[
                ("jobset-name", "mpi"),
                ("replicatedjob-name", role),
                ("replicatedjob-replicas", "1"),
            ],
        );
        bed.running(name(&bed.create(pod).await)).await;
    }
    assert_eq!(racks_by_rank(&bed, "mpi", 3).await, "bbb");
    bed.finish().await;
}

#[tokio::test]
async fn kueues_pod_groups_and_kuberays_groups_are_gangs() {
    let mut bed = testbed!(racks("a1 b1 b2 c1 c2 c3 d1 d2 d3 d4"));
    use_rack_labels(&bed).await;
    let clusters = bed.define(("ray.io", "v1", "RayCluster", "rayclusters", "Namespaced")).await;
    let groups = json!([{"groupName": "hosts", "replicas": 9, "numOfHosts": 3}, {"groupName": "plain", "replicas": 4}]);
    clusters
        .create(json!({"metadata": {"name": "ray"}, "spec": {"workerGroupSpecs": groups}}))
        .await;
    bed.wait_until_seen(&format!("{}/ray", clusters.path)).await;
    bed.start_scheduler();
    let replica =
        [("cluster", "ray"), ("group", "hosts"), ("worker-group-replica-name", "hosts-x")];
    for (gang, prefix, labels, expected) in [
        (
            "kueue",
            "kueue.x-k8s.io/",
            &[("pod-group-name", "g"), ("pod-group-total-count", "2")][..],
            "bb",
        ),
        ("hosts", "ray.io/", &replica, "ccc"),
        ("plain", "ray.io/", &[("cluster", "ray"), ("group", "plain")], "dddd"),
    ] {
        for rank in 0..expected.len() {
            let pod = labelled(pod(&format!("{gang}-{rank}"), whole(8)), prefix, labels);
            bed.running(name(&bed.create(pod).await)).await;
        }
        assert_eq!(racks_by_rank(&bed, gang, expected.len()).await, expected);
    }
    bed.finish().await;
}

/// Nodes of eight chips, each in the super-pod that its second character numbers.
fn super_pods(names: &str) -> Vec<Value> {
    let atlas = |name: &str| {
        fleet::chips(name, fleet::A910, 8, "module-910b-8").annotated("superPodID", &name[1..2])
    };
    names.split(' ').map(atlas).collect()
}

/// A worker of an AscendJob that has no PodGroup.
fn ascend_worker(job: &str, rank: usize, pods: usize) -> Value {
    let mut pod = pod(&format!("{job}-{rank}"), json!({fleet::A910: 8}))
        .annotated("hccl/rankIndex", &rank.to_string());
    pod["spec"]["containers"][0]["env"] =
        json!([{"name": "WORLD_SIZE", "value": (8 * pods).to_string()}]);
    labelled(
        pod,
        "training.kubeflow.org/",
        &[("job-name", job), ("operator-name", "ascendjob-controller")],
    )
}

#[tokio::test]
async fn each_part_of_a_soft_block_gets_a_super_pod_rank_and_a_pod_of_no_job_no_rank() {
    let mut bed = testbed!(super_pods("n10 n11 n12 n20 n30"));
    let soft = |rank| {
        ascend_worker("job", rank, 4)
            .annotated("sp-block", "16")
            .labelled("super-pod-affinity", "soft")
    };
    bed.create_all((0..4).map(soft)).await;
    bed.start_scheduler();
    let (nodes, mut expected) = (super::by_rank(&bed, "job", 4).await, 0);
    for (rank, node) in nodes.iter().enumerate() {
        expected += usize::from(rank == 2 || (rank % 2 == 1 && nodes[rank - 1][..2] != node[..2]));
        let pod = bed.api.pod(&format!("job-{rank}")).await;
        let written = ["super-pod-id", "super-pod-rank"].map(|key| annotation(&pod, key).unwrap());
        assert_eq!(written, [&node[1..2], &expected.to_string()], "{nodes:?}");
    }
    assert_eq!(expected, 2);
    bed.create(pod("replica", json!({fleet::A910: 8}))).await;
    assert_eq!(annotation(&bed.running("replica").await, "hccl/rankIndex"), None);
    bed.finish().await;
}

#[tokio::test]
async fn a_replacement_in_another_super_pod_shares_no_super_pod_rank() {
    let mut bed = testbed!(super_pods("n10 n11 n20 n21 n30"));
    let soft = |rank| {
        ascend_worker("job", rank, 4)
            .annotated("sp-block", "16")
            .labelled("super-pod-affinity", "soft")
    };
    bed.create_all((0..4).map(soft)).await;
    bed.start_scheduler();
    let nodes = super::by_rank(&bed, "job", 4).await;
    let cordon = json!({"spec": {"unschedulable": true}});
    bed.api.patch(&format!("{NODES}/{}", nodes[1]), cordon).await;
    bed.delete("job-1").await;
    bed.create(soft(1)).await;
    assert_eq!(annotation(&bed.running("job-1").await, "super-pod-rank"), Some("2"));
    bed.finish().await;
}

#[tokio::test]
async fn a_block_takes_the_tightest_super_pod_or_the_idlest_and_spares_the_reserve() {
    let bed = testbed!(super_pods("n10 n11 n20 n21 n22 n30 n31 n32 n33"));
    let super_pod_for = |fit: &str| {
        let pods = (0..2).map(|rank| {
            ascend_worker("job", rank, 2)
                .annotated("sp-block", "16")
                .annotated("sp-fit", fit)
                .and("kind", "Pod")
        });
        let kubeconfig = bed.plane.kubeconfig_of("admin");
        let args = ["explain", "-f-", "--kubeconfig", kubeconfig.to_str().unwrap()];
        text(&toposched_json(&args, &pods.collect::<Value>().to_string())[0]["plan"][0]["node"])
            [..2]
            .to_owned()
    };
    assert_eq!([super_pod_for(""), super_pod_for("idlest")], ["n1", "n3"]);
    for (reserve, expected) in [(1, "n2"), (2, "n3"), (3, "n1")] {
        bed.set_policy(&format!("reserveNodes: {reserve}")).await;
        assert_eq!(super_pod_for(""), expected);
    }
    bed.finish().await;
}

#[tokio::test]
async fn mindclusters_switches_are_a_level_that_tor_affinity_keeps_to() {
    let names = ["a1", "a2", "b1", "b2"];
    let address = |name: &str| format!("10.6.{}.{}", name.as_bytes()[0], &name[1..]);
    let bed = testbed!(names.map(|name| {
        let mut node = fleet::chips(name, fleet::A910, 8, "module-910b-8");
        node["status"]["addresses"][0]["address"] = address(name).into();
        node
    }));
    let switch = |under: &[&str]| json!({"tor_ip": &under[0][..1], "server": under.iter().map(|it| json!({"server_ip": address(it)})).collect::<Value>()});
    let info = json!({"version": "1.0", "tor_count": 2, "server_list": names.chunks(2).map(switch).collect::<Value>()});
    bed.api
        .put_config_map(
            "kube-system",
            "basic-tor-node-cm",
            "tor_info",
            &format!("\u{feff}{info}\r\n"),
        )
        .await;
    eventually("the switches", async || groups_of(&bed, "b2").await == ["b"]).await;
    let first = async |job: &str, pods, schema| {
        bed.create(ascend_worker(job, 0, pods).labelled("tor-affinity", schema)).await
    };
    bed.extender
        .expect_filtered_out(
            &first("large", 3, "large-model-schema").await,
            "a1",
            "do not all fit in one tor",
        )
        .await;
    bed.extender.expect_refusal(&first("typo", 3, "large").await, "a1", "tor-affinity").await;
    let normal = first("normal", 3, "normal-schema").await;
    bed.extender.expect_fit(&normal, "a1").await;
    bed.api
        .patch(
            "/api/v1/namespaces/kube-system/configmaps/basic-tor-node-cm",
            json!({"data": {"tor_level": "single_layer"}}),
        )
        .await;
    bed.extender.expect_filtered_out(&normal, "a1", "do not all fit in one tor").await;
    bed.finish().await;
}
