//! Against Volcano's own binaries, `vc-scheduler` and `vc-controller-manager`, in the directory
//! that `VOLCANO_BIN` names.

use std::path::PathBuf;
use std::time::Duration;

use super::bridge::{Bridge, member};
use super::recording::{self, Recorder};
use crate::gangs::{groups_of, nodes_of};
use crate::harness::control_plane::ControlPlane;
use crate::harness::*;

pub const API: &str = "/apis/scheduling.volcano.sh/v1beta1";
const JOBS: &str = "/apis/batch.volcano.sh/v1alpha1/namespaces/default/jobs";

/// What Volcano's programs watch.
const KINDS: [Kind; 8] = [
    VOLCANO_GROUPS,
    HYPER_NODES,
    ("scheduling.volcano.sh", "v1beta1", "Queue", "queues", "Cluster"),
    ("nodeinfo.volcano.sh", "v1alpha1", "Numatopology", "numatopologies", "Cluster"),
    ("shard.volcano.sh", "v1alpha1", "NodeShard", "nodeshards", "Cluster"),
    ("batch.volcano.sh", "v1alpha1", "Job", "jobs", "Namespaced"),
    ("batch.volcano.sh", "v1alpha1", "CronJob", "cronjobs", "Namespaced"),
    ("bus.volcano.sh", "v1alpha1", "Command", "commands", "Namespaced"),
];

macro_rules! volcano {
    ($nodes:expr) => {{
        let bridge = bridge!($nodes);
        prepare(&bridge).await;
        bridge
    }};
}

/// Defines Volcano's kinds with no schema, and opens its queues.
pub async fn define_kinds(api: &Api) {
    for kind in KINDS {
        Collection::define(api, kind).await;
    }
    for (name, parent) in [("root", ""), ("default", "root")] {
        let spec = json!({"weight": 1, "parent": parent});
        api.create(&format!("{API}/queues"), &object("Queue", name, spec)).await;
        api.patch(&format!("{API}/queues/{name}/status"), json!({"status": {"state": "Open"}}))
            .await;
    }
}

/// Also waits for the node totals.
pub async fn prepare(bridge: &Bridge) {
    define_kinds(&bridge.api).await;
    bridge.wait_for_node_totals().await;
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn spawn(plane: &ControlPlane, program: &str, args: &[&str]) -> Process {
    let kubeconfig = format!("--kubeconfig={}", plane.kubeconfig_of(VOLCANO_USER).display());
    let path = PathBuf::from(std::env::var_os("VOLCANO_BIN").unwrap())
        .join(program)
        .canonicalize()
        .unwrap();
    Process::spawn(plane.path(), path, [&kubeconfig, "--leader-elect=false"].iter().chain(args))
}

fn run(bridge: &mut Bridge, program: &str, args: &[&str]) {
    let process = spawn(&bridge.plane, program, args);
    bridge.programs.push(process);
}

/// Runs the scheduler on the shipped configuration, with its calls recorded.
pub async fn start_volcano(bridge: &mut Bridge) -> Recorder {
    start_volcano_on(bridge, "deploy/volcano/scheduler.conf").await
}

pub async fn start_volcano_on(bridge: &mut Bridge, configuration: &str) -> Recorder {
    let (recorder, url) = Recorder::start(&bridge.verbs_url).await;
    let shipped = std::fs::read_to_string(repository(configuration)).unwrap();
    let path = bridge.plane.path().join("volcano.conf");
    std::fs::write(&path, shipped.replace("http://toposched.toposched.svc:9482/volcano", &url))
        .unwrap();
    run(
        bridge,
        "vc-scheduler",
        &[&format!("--scheduler-conf={}", path.display()), "--cache-dumper=false"],
    );
    recorder
}

pub async fn submit(bridge: &Testbed, gang: &str, members: Vec<Value>) {
    let group = object("PodGroup", gang, json!({"minMember": members.len(), "queue": "default"}));
    bridge.api.create(&format!("{API}/namespaces/default/podgroups"), &group).await;
    bridge.create_all(members).await;
}

/// With `VOLCANO_RECORD=FILE`, also saves the round that `replay` plays.
#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn sliced_and_multi_card_gangs_bind_and_one_too_big_holds_nothing() {
    let mut bridge = volcano!(recording::nodes());
    bridge.kubelet.behaviour.send_modify(|kubelet| {
        (kubelet.newest_first, kubelet.delay) = (true, Duration::from_millis(200))
    });
    for (gang, members) in recording::gangs() {
        submit(&bridge, gang, members).await;
    }
    let recorder = start_volcano(&mut bridge).await;
    recording::expect_outcome(&bridge).await;
    assert!(recorder.count("prioritize") > 0 && recorder.count("deallocate") > 0);
    bridge.api.expect_event("unfit", "too few cards with 11000 MiB of memory free").await;
    if let Some(file) = std::env::var_os("VOLCANO_RECORD") {
        std::fs::write(file, recorder.first_round()).unwrap();
    }
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn f1_f5_f19_hold_for_single_pods() {
    let mut bridge = volcano!([node("oak", 2, 20_000), node("elm", 8, 1000)]);
    bridge.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[0])).await;
    bridge.wait_until_map_is_seen("kube-system", "dpuinfo-oak").await;
    for name in ["ant", "bee", "cat"] {
        submit(&bridge, name, vec![member(name, 0, slice(10_000))]).await;
    }
    let recorder = start_volcano(&mut bridge).await;
    eventually("two halves", async || bridge.count_running().await == 2).await;
    recorder.wait_for_rounds(3).await;
    assert_eq!(bridge.check().await, checker::Amounts::from([("oak-1".into(), [20_000, 0, 2])]));
    bridge.report_faults("oak", NO_FAULT).await;
    eventually("the card's return", async || bridge.count_running().await == 3).await;

    for name in ["four", "more"] {
        submit(&bridge, name, vec![member(name, 0, whole(4))]).await;
        assert_eq!(bridge.node_of(&format!("{name}-0")).await, "elm");
        for edit in 0..3 {
            bridge
                .api
                .annotate_pod(&format!("{name}-0"), "example.com/edit", edit.to_string())
                .await;
        }
    }
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn f7_a_gang_that_is_abandoned_every_round_keeps_nothing_from_kube_scheduler() {
    let mut bridge = volcano!([node("oak", 2, 20_000)]);
    // One member fits now, and the other once a terminating pod has given its CPU back. Volcano
    // neither commits nor discards such a gang.
    bridge.create_running(pod("leaving", json!({"cpu": 100})).with("nodeName", json!("oak"))).await;
    bridge
        .api
        .send("DELETE", &format!("{PODS}/leaving"), Some(&json!({"gracePeriodSeconds": 3600})))
        .await
        .unwrap();
    submit(
        &bridge,
        "gang",
        (0..2).map(|number| member("gang", number, whole(1).and("cpu", 20))).collect(),
    )
    .await;
    let recorder = start_volcano(&mut bridge).await;
    eventually("repeated trials", async || recorder.count("allocate") >= 6).await;
    assert_eq!(recorder.count("deallocate"), 0);

    bridge.start_scheduler();
    bridge.create(pod("ant", whole(2))).await;
    assert_eq!(
        annotation(&bridge.running("ant").await, "toposched.io/touched"),
        None,
        "it needed no wake-up"
    );
    bridge.delete("leaving").await;
    bridge.delete("ant").await;
    bridge.running("gang-0").await;
    bridge.running("gang-1").await;
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn volcano_and_kube_scheduler_race_for_the_same_cards() {
    let mut bridge =
        volcano!((0..12).map(|number| node(&format!("n{number}"), 8, 24_000)).collect::<Vec<_>>());
    bridge.kubelet.behaviour.send_modify(|kubelet| kubelet.newest_first = true);
    let recorder = start_volcano(&mut bridge).await;
    bridge.start_scheduler();
    eventually("Volcano's first round", async || recorder.count("close") > 0).await;
    let (ours, theirs) = (mixed_pods("kube", 200, 1), mixed_pods("volcano", 200, 2));
    for (number, (ours, theirs)) in ours.chunks(4).zip(theirs.chunks(4)).enumerate() {
        let gang = format!("gang-{number}");
        let join = |pod: &Value| {
            pod.clone()
                .with("schedulerName", json!("volcano"))
                .annotated("scheduling.k8s.io/group-name", &gang)
        };
        tokio::join!(
            submit(&bridge, &gang, theirs.iter().map(join).collect()),
            bridge.create_all(ours.to_vec())
        );
        // Volcano works once a second, and would otherwise find the cluster already full.
        if number % 5 == 4 {
            recorder.wait_for_rounds(1).await;
        }
    }
    let mut running = usize::MAX;
    while std::mem::replace(&mut running, bridge.count_running().await) != running {
        bridge.check().await;
        // Only a round that begins after a denial retries the pod.
        for _ in 0..2 {
            recorder.wait_for_rounds(1).await;
        }
        let starting = format!("{PODS}?fieldSelector=spec.nodeName!=,status.phase=Pending");
        let is_idle = async || {
            bridge.extender.metric("toposched_holds{stage=\"binding\"}").await == 0
                && bridge.api.list(&starting).await.is_empty()
        };
        eventually("the binds under way", is_idle).await;
    }
    let pods = bridge.api.list(&format!("{PODS}?fieldSelector=status.phase=Running")).await;
    let by_volcano = pods.iter().filter(|pod| name(pod).starts_with("volcano")).count();
    println!("{by_volcano} of Volcano's pods and {} of kube-scheduler's run", running - by_volcano);
    let mut gangs = std::collections::BTreeMap::<_, usize>::new();
    pods.iter()
        .filter_map(|pod| annotation(pod, "scheduling.k8s.io/group-name"))
        .for_each(|gang| *gangs.entry(gang).or_default() += 1);
    assert!(gangs.values().all(|&members| members == 4), "a gang was split: {gangs:?}");
    assert!(by_volcano >= 8 && running - by_volcano >= 8 && running < 400, "there was no race");
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn a_vcjob_runs_through_the_controller_manager() {
    let mut bridge = volcano!([node("oak", 4, 20_000)]);
    start_volcano(&mut bridge).await;
    run(
        &mut bridge,
        "vc-controller-manager",
        &["--controllers=+job-controller,+pg-controller,+queue-controller"],
    );
    bridge.api.create(JOBS, &read_yaml("examples/volcano/job.yaml")[0]).await;
    let phase =
        async || bridge.api.get(&format!("{JOBS}/train")).await["status"]["state"]["phase"].take();
    eventually("the job to run", async || phase().await == "Running").await;
    assert_eq!(
        bridge.check().await.values().map(|[memory, ..]| memory).sum::<u64>(),
        3 * 2 * 10_000
    );
    for worker in 0..3 {
        bridge
            .api
            .patch(
                &format!("{PODS}/train-worker-{worker}/status"),
                json!({"status": {"phase": "Succeeded"}}),
            )
            .await;
    }
    eventually("the job to complete", async || phase().await == "Completed").await;
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn every_vendors_gangs_bind() {
    let mut bridge = volcano!(fleet::nodes());
    bridge.kubelet.behaviour.send_modify(|kubelet| kubelet.newest_first = true);
    let mut pods = fleet::pods();
    // Two of these would fill the only node of the next gang, if Volcano happened to take them first.
    let large = pods.iter_mut().find(|pod| name(pod) == "ascend-a3").unwrap();
    large["spec"]["nodeSelector"] = json!({"accelerator-type": "module-a3-16"});
    for pod in &pods {
        let gang = name(pod);
        let copy = |number: usize| {
            renamed(pod, &format!("{gang}-{number}"))
                .with("schedulerName", json!("volcano"))
                .annotated("scheduling.k8s.io/group-name", gang)
        };
        submit(&bridge, gang, vec![copy(0), copy(1)]).await;
    }
    start_volcano(&mut bridge).await;
    eventually("every gang to run", async || bridge.count_running().await == 2 * pods.len()).await;
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn f25_the_first_member_allows_for_the_gang_and_a_hard_tier_is_kept() {
    let names = ["a1", "b1", "c1", "c2", "d1", "d2", "d3"];
    let mut bridge = volcano!(names.map(|name| node(name, 8, 20_000)));
    let hyper_nodes = Collection::of(&bridge.api, HYPER_NODES);
    let exactly =
        |kind: &str, name: &str| json!({"type": kind, "selector": {"exactMatch": {"name": name}}});
    let switches = ["a", "b", "c", "d"];
    for switch in switches {
        let members: Vec<_> = names
            .iter()
            .filter(|name| name.starts_with(switch))
            .map(|name| exactly("Node", name))
            .collect();
        hyper_nodes
            .create(json!({"metadata": {"name": switch}, "spec": {"tier": 1, "members": members}}))
            .await;
    }
    let spec = json!({"tier": 2, "members": switches.map(|switch| exactly("HyperNode", switch))});
    hyper_nodes.create(json!({"metadata": {"name": "top"}, "spec": spec})).await;
    eventually("the fabric", async || groups_of(&bridge, "d3").await == ["top", "d"]).await;
    start_volcano(&mut bridge).await;

    submit(&bridge, "near", (0..2).map(|number| member("near", number, whole(8))).collect()).await;
    assert_eq!(nodes_of(&bridge, "near", 2).await, ["c1", "c2"]);

    // Our own fabric would now put the gang on a1 and b1, which Volcano forbids.
    bridge
        .set_topology("levels: [{name: rack}]\ngroups: [{name: r, level: rack, nodes: [a1, b1]}]")
        .await;
    eventually("the rack", async || groups_of(&bridge, "a1").await == ["r"]).await;
    let spec = json!({"minMember": 2, "queue": "default", "networkTopology": {"mode": "hard", "highestTierAllowed": 1}});
    bridge
        .api
        .create(&format!("{API}/namespaces/default/podgroups"), &object("PodGroup", "hard", spec))
        .await;
    bridge.create_all((0..2).map(|number| member("hard", number, whole(8)))).await;
    assert!(nodes_of(&bridge, "hard", 2).await.iter().all(|node| node.starts_with('d')));
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn of_two_gangs_with_room_for_one_the_other_holds_nothing_and_never_starts_in_part() {
    let mut bridge = volcano!(["a1", "a2", "a3"].map(|name| node(name, 8, 20_000)));
    for gang in ["red", "blue"] {
        submit(&bridge, gang, (0..2).map(|number| member(gang, number, whole(8))).collect()).await;
    }
    let recorder = start_volcano(&mut bridge).await;
    let winner = crate::gangs::expect_one_whole_gang(&bridge, 2).await;
    let loser = if winner == "red" { "blue" } else { "red" };
    let refused = bridge.extender.failed_binds().await;

    // Nor does half of it start on the free node once that is reserved for it.
    bridge.set_policy("makeRoom: {reserveAfter: 0s}").await;
    // Volcano marks only the second member as unschedulable, because it could place the first.
    bridge.api.expect_event(&format!("{loser}-1"), "RoomReserved").await;
    recorder.wait_for_rounds(4).await;
    assert_eq!((bridge.count_running().await, bridge.extender.failed_binds().await), (2, refused));
    for rank in 0..2 {
        bridge.delete(&format!("{winner}-{rank}")).await;
    }
    assert_eq!(nodes_of(&bridge, loser, 2).await.len(), 2);
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN, HAMI_PLUGIN_BIN)]
#[tokio::test]
async fn a_mixed_burst_with_faults_holds_against_the_real_plugin() {
    let mut bridge = volcano!([]);
    start_volcano(&mut bridge).await;
    let one_group_each = async |bed: &Testbed, pods: Vec<Value>| {
        for pod in pods {
            let group = name(&pod).to_owned();
            let pod = pod.with("schedulerName", json!("volcano"));
            submit(bed, &group, vec![pod.annotated("scheduling.k8s.io/group-name", &group)]).await;
        }
    };
    crate::hand_over::real_plugin::burst_with_faults(&mut bridge, one_group_each).await;
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN, VGPU_PLUGIN_BIN)]
#[tokio::test]
async fn volcanos_own_vgpu_plugin_gives_each_container_its_cards_in_a_burst_with_forced_deletes() {
    use crate::harness::real_plugin::RealPlugin;
    use crate::vendors::vgpu::{configure, vgpu};
    let mut bridge = volcano!([]);
    configure(&bridge).await;
    let start = |node| RealPlugin::start_vgpu(&bridge.plane, &bridge.kubelet, node, 8);
    let _plugins = tokio::join!(start("oak"), start("elm"));
    start_volcano(&mut bridge).await;
    // Most take more than half a card, so that a shift would put two on one.
    let shapes = [vgpu(1, 20), vgpu(1, 17), vgpu(2, 3), vgpu(1, 2)];
    let burst = async || {
        for number in 0..24 {
            let group = format!("job{number}");
            let pod = member(&group, 0, shapes[number % 4].clone());
            submit(
                &bridge,
                &group,
                vec![pod.with("initContainers", json!([container("init", json!({}))]))],
            )
            .await;
        }
    };
    let delete = async |pod| {
        bridge.wait_until_bound(pod).await;
        bridge.force_delete(pod).await;
    };
    tokio::join!(burst(), delete("job1-0"), delete("job8-0"), delete("job16-0"));
    bridge.extender.restart().await;
    assert_eq!((bridge.settle().await.len(), bridge.count_running().await), (0, 21));
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn thirty_slices_of_one_group_start_with_no_denied_binding() {
    let mut bridge = volcano!(["ash", "elm", "fir", "oak"].map(|name| node(name, 4, 32_768)));
    submit(&bridge, "gang", (0..30).map(|number| member("gang", number, slice(1000))).collect())
        .await;
    let denied = bridge.extender.failed_binds().await;
    start_volcano(&mut bridge).await;
    assert_eq!((bridge.settle().await.len(), bridge.extender.failed_binds().await), (0, denied));
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn blocks_start_on_two_super_pods_beside_a_scheduler_pod_with_a_workers_rank() {
    let atlas = |name: &str| {
        fleet::chips(name, fleet::A910, 8, "module-910b-8").annotated("superPodID", &name[1..2])
    };
    let mut bridge = volcano!(["n10", "n11", "n20", "n21"].map(atlas));
    let ranked = |pod: Value, role, rank: usize| {
        pod.annotated("volcano.sh/task-spec", role)
            .annotated("hccl/rankIndex", &rank.to_string())
            .annotated("sp-block", "16")
    };
    bridge.create(ranked(member("job", 9, json!({"cpu": 1})), "scheduler", 0)).await;
    let group = object("PodGroup", "job", json!({"minMember": 5, "queue": "default"}));
    bridge.api.create(&format!("{API}/namespaces/default/podgroups"), &group).await;
    bridge
        .create_all(
            (0..4).map(|rank| ranked(member("job", rank, json!({fleet::A910: 8})), "worker", rank)),
        )
        .await;
    bridge.wait_until_pod_is_seen("job-3").await;
    start_volcano(&mut bridge).await;
    let mut places = Vec::new();
    for rank in 0..4 {
        let pod = bridge.running(&format!("job-{rank}")).await;
        places.push(
            ["super-pod-rank", "super-pod-id"].map(|key| annotation(&pod, key).unwrap()).concat(),
        );
    }
    assert!(places == ["01", "01", "12", "12"] || places == ["02", "02", "11", "11"], "{places:?}");
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn a_member_whose_binding_is_denied_keeps_its_cards_for_its_retry() {
    let mut bridge = volcano!([node("oak", 2, 20_000)]);
    submit(&bridge, "gang", (0..2).map(|number| member("gang", number, whole(1))).collect()).await;
    bridge.deny_writes_to("gang-1", &["pods/binding"]).await;
    let recorder = start_volcano(&mut bridge).await;
    bridge.running("gang-0").await;
    let rival = bridge.create(pod("rival", whole(1))).await;
    // A kube-scheduler that asks at any moment of several retries finds the card taken.
    let (retries, mut was_kept) = (recorder.count("allocate"), false);
    while recorder.count("allocate") < retries + 2 || !was_kept {
        let verdict = format!("{:?}", bridge.extender.filter(&rival, &["oak"]).await);
        assert!(!verdict.contains("Fits") && recorder.count("close") < 100, "{verdict}");
        was_kept |= verdict.contains("kept for pod default/gang-1");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    bridge.api.delete_all(&format!("{ADMISSION}/validatingadmissionpolicybindings")).await;
    bridge.running("gang-1").await;
    bridge.finish().await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn explain_names_the_queue_or_the_hyper_node_that_holds_a_job_back() {
    let mut bridge = volcano!(["a1", "b1"].map(|name| node(name, 8, 20_000)));
    for name in ["a1", "b1"] {
        let members = json!([{"type": "Node", "selector": {"exactMatch": {"name": name}}}]);
        let hyper_node =
            json!({"metadata": {"name": &name[..1]}, "spec": {"tier": 1, "members": members}});
        Collection::of(&bridge.api, HYPER_NODES).create(hyper_node).await;
    }
    let queue = object(
        "Queue",
        "small",
        json!({"weight": 1, "parent": "root", "capability": {"cpu": "1"}}),
    );
    let _ = bridge.api.send("POST", &format!("{API}/queues"), Some(&queue)).await;
    bridge
        .api
        .patch(&format!("{API}/queues/small/status"), json!({"status": {"state": "Open"}}))
        .await;
    let hard = json!({"mode": "hard", "highestTierAllowed": 1});
    let cases = [
        (
            "unadmitted",
            json!({"queue": "small", "minResources": {"cpu": "4"}}),
            "admit its job to the queue `small`",
        ),
        ("capped", json!({"queue": "small"}), "until its queue `small` has room"),
        (
            "tight",
            json!({"queue": "default", "networkTopology": hard}),
            "single HyperNode of tier 1",
        ),
    ];
    for (job, spec, _) in &cases {
        let group = object("PodGroup", job, spec.clone().and("minMember", 2))
            .and("status", json!({"phase": "Pending"}));
        bridge.api.create(&format!("{API}/namespaces/default/podgroups"), &group).await;
        bridge.create_all((0..2).map(|number| member(job, number, whole(8).and("cpu", 2)))).await;
    }
    start_volcano(&mut bridge).await;
    for (job, _, cause) in cases {
        eventually(&format!("{job} to wait for {cause}"), async || {
            let answers =
                [bridge.explain(job), bridge.extender.api(&format!("jobs/default/{job}")).await];
            answers
                .iter()
                .all(|it| it["verdict"] == "heldBack" && text(&it["summary"]).contains(cause))
        })
        .await;
    }
    bridge.finish().await;
}
