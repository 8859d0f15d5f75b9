//! The fabric, and gangs under kube-scheduler.

mod brute_force;
pub mod filters;
mod workloads;

use std::collections::BTreeSet;

use crate::harness::*;

pub const LEVEL: &str = "toposched.io/required-level";

/// Eight-card nodes, each in the rack that its name starts with.
fn racks(names: &str) -> Vec<Value> {
    names.split(' ').map(|name| node(name, 8, 20_000).labelled("rack", &name[..1])).collect()
}

pub async fn use_rack_labels(bed: &Testbed) {
    bed.set_topology("levels: [{name: rack, nodeLabel: rack}]").await;
    eventually("the racks", async || {
        bed.extender.ledger().await.iter().all(|node| node["groups"] != json!([]))
    })
    .await;
}

pub fn member(gang: &str, rank: usize, size: usize, limits: Value) -> Value {
    (pod(&format!("{gang}-{rank}"), limits).annotated("toposched.io/gang", gang))
        .annotated("toposched.io/gang-size", &size.to_string())
        .annotated("toposched.io/rank", &rank.to_string())
}

/// A LeaderWorkerSet's pod.
fn worker(gang: &str, rank: usize, size: usize, limits: Value) -> Value {
    (pod(&format!("{gang}-{rank}"), limits).labelled("leaderworkerset.sigs.k8s.io/name", gang))
        .annotated("leaderworkerset.sigs.k8s.io/size", &size.to_string())
        .labelled("leaderworkerset.sigs.k8s.io/worker-index", &rank.to_string())
}

pub async fn groups_of(bed: &Testbed, node: &str) -> Vec<String> {
    let ledger = bed.extender.ledger().await;
    let groups =
        ledger.iter().find(|entry| entry["name"] == node).unwrap()["groups"].as_array().unwrap();
    groups.iter().map(|group| group["name"].as_str().unwrap().into()).collect()
}

async fn by_rank(bed: &Testbed, gang: &str, size: usize) -> Vec<String> {
    futures::future::join_all(
        (0..size).map(async |rank| bed.node_of(&format!("{gang}-{rank}")).await),
    )
    .await
}

pub async fn nodes_of(bed: &Testbed, gang: &str, size: usize) -> Vec<String> {
    by_rank(bed, gang, size).await.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}

async fn racks_by_rank(bed: &Testbed, gang: &str, size: usize) -> String {
    by_rank(bed, gang, size).await.iter().map(|node| &node[..1]).collect()
}

async fn holds(bed: &Testbed) -> Vec<Value> {
    bed.extender
        .ledger()
        .await
        .iter()
        .flat_map(|node| node["holds"].as_array().unwrap().clone())
        .collect()
}

/// Returns the name of the gang.
pub async fn expect_one_whole_gang(bed: &Testbed, size: usize) -> String {
    eventually("one gang to run", async || bed.count_running().await == size).await;
    let is_decided = |pod: &Value| {
        pod["spec"]["nodeName"].is_string() || pod["status"].to_string().contains("PodScheduled")
    };
    let all_are = async || bed.api.list(PODS).await.iter().all(is_decided);
    eventually("the scheduler to try the other pods", all_are).await;
    eventually("no other hold", async || holds(bed).await.len() == size).await;
    let holds = holds(bed).await;
    let gangs: BTreeSet<_> = holds
        .iter()
        .map(|hold| hold["name"].as_str().unwrap().split('-').next().unwrap())
        .collect();
    assert_eq!((gangs.len(), bed.count_running().await), (1, size), "{holds:?}");
    gangs.first().unwrap().to_string()
}

#[tokio::test]
async fn f25_the_first_member_allows_for_the_size_of_its_job() {
    let mut bed = testbed!(racks("a1 b1 c1 c2 d1 d2 d3"));
    use_rack_labels(&bed).await;
    bed.start_scheduler();
    // The size is known only from the Job, and the second pod does not exist yet.
    let mut job = read_yaml("examples/gang.yaml").remove(0);
    (job["metadata"], job["spec"]["parallelism"]) = (json!({"generateName": "train-"}), json!(2));
    let job = bed.api.create("/apis/batch/v1/namespaces/default/jobs", &job).await;
    bed.wait_until_seen(&format!("/apis/batch/v1/namespaces/default/jobs/{}", name(&job))).await;
    for index in ["0", "1"] {
        let pod = pod(&format!("near-{index}"), whole(8))
            .labelled("batch.kubernetes.io/job-name", name(&job));
        bed.running(name(
            &bed.create(pod.annotated("batch.kubernetes.io/job-completion-index", index)).await,
        ))
        .await;
    }
    assert_eq!(nodes_of(&bed, "near", 2).await, ["c1", "c2"]);
    bed.finish().await;
}

#[tokio::test]
async fn an_edit_moves_the_next_job_to_another_rack_and_a_broken_one_changes_nothing() {
    let mut bed = testbed!(racks("n1 n2 n3 n4 n5"));
    bed.start_scheduler();
    let two_racks = |small: &str, large: &str| {
        format!(
            "levels: [{{name: rack}}]\ngroups:\n- {{name: r1, level: rack, nodes: ['{small}']}}\n- {{name: r2, level: rack, nodes: ['{large}']}}"
        )
    };
    let run = async |bed: &Testbed, gang: &str| {
        bed.create_all((0..2).map(|rank| worker(gang, rank, 2, whole(8)))).await;
        let nodes = nodes_of(bed, gang, 2).await;
        bed.check().await;
        bed.api.delete_all(PODS).await;
        eventually("free cards", async || bed.extender.used().await.is_empty()).await;
        nodes
    };
    bed.set_topology(&two_racks("n[1-2]", "n[3-5]")).await;
    eventually("the racks", async || groups_of(&bed, "n5").await == ["r2"]).await;
    assert_eq!(run(&bed, "first").await, ["n1", "n2"]);
    bed.set_topology(&two_racks("n[1-3]", "n[4-5]")).await;
    eventually("the edit", async || groups_of(&bed, "n3").await == ["r1"]).await;
    assert_eq!(run(&bed, "second").await, ["n4", "n5"]);

    bed.set_topology(&two_racks("n[1-2]", "n[2-5]")).await;
    bed.api.expect_event("toposched-topology", "line 4, column 35: node n2 is in two groups").await;
    let small_matrix =
        "\nmachines:\n- nodes: [n1]\n  matrix: |\n    GPU0 GPU1\n    GPU0 X NV1\n    GPU1 NV1 X";
    bed.set_topology(&(two_racks("n[1-2]", "n[3-5]") + small_matrix)).await;
    bed.api
        .expect_event(
            "toposched-topology",
            "line 8, column 5: the matrix has 2 cards, but node n1 has 8",
        )
        .await;
    bed.extender.restart().await;
    assert_eq!(run(&bed, "third").await, ["n4", "n5"]);

    let kubeconfig = bed.plane.kubeconfig_of("admin");
    let shown =
        toposched(&["topology", "show", "--kubeconfig", kubeconfig.to_str().unwrap()], "").unwrap();
    assert_eq!(shown, "rack r1\n  n1 n2 n3\nrack r2\n  n4 n5\n");
    let checked = toposched(
        &["topology", "check", "-", "--kubeconfig", kubeconfig.to_str().unwrap()],
        small_matrix,
    );
    assert!(checked.unwrap_err().contains("but node n1 has 8"));
    bed.finish().await;
}

#[tokio::test]
async fn of_two_gangs_with_room_for_one_the_other_holds_nothing_until_its_turn() {
    let mut bed = testbed!(racks("a1 a2 a3 a4 a5"));
    let groups = bed.define(POD_GROUPS).await;
    groups.create(json!({"metadata": {"name": "blue"}, "spec": {"minMember": 3}})).await;
    bed.wait_until_seen(&format!("{}/blue", groups.path)).await;
    let blue = |rank| {
        pod(&format!("blue-{rank}"), whole(8)).labelled("scheduling.x-k8s.io/pod-group", "blue")
    };
    bed.create_all((0..3).flat_map(|rank| [member("red", rank, 3, whole(8)), blue(rank)])).await;
    bed.start_scheduler();
    let winner = expect_one_whole_gang(&bed, 3).await;
    let loser = if winner == "red" { "blue" } else { "red" };
    bed.api
        .expect_event(&format!("{loser}-0"), "the 3 unplaced pods of the gang do not all fit")
        .await;
    for rank in 0..3 {
        bed.delete(&format!("{winner}-{rank}")).await;
    }
    assert_eq!(expect_one_whole_gang(&bed, 3).await, loser);
    bed.finish().await;
}

#[tokio::test]
async fn capacity_is_held_while_the_rest_arrive_also_across_a_restart() {
    let mut bed = testbed!(racks("a1 a2"));
    let greedy = || whole(4).and("cpu", 100);
    // Four cards would be left on each node, but not the CPU.
    let verdicts =
        bed.extender.filter(&bed.create(member("big", 0, 3, greedy())).await, &["a1", "a2"]).await;
    assert!(
        verdicts.iter().all(|verdict| format!("{verdict:?}").contains("do not all fit")),
        "{verdicts:?}"
    );
    bed.delete("big-0").await;
    let first = bed.create(member("red", 0, 2, greedy())).await;
    assert_eq!(bed.extender.prioritize(&first, &["a1", "a2"]).await[0], 10);
    bed.extender.bind(&first, "a1").await.unwrap();
    let second = bed.create(member("red", 1, 2, greedy())).await;
    let rivals =
        bed.create_all([pod("cards", whole(5)), pod("cpu", whole(1).and("cpu", 50))]).await;
    for _ in 0..2 {
        bed.extender.expect_refusal(&rivals[0], "a2", "kept for the gang `default/red`").await;
        bed.extender.expect_refusal(&rivals[1], "a2", "kept for the gang").await;
        bed.extender.restart().await;
    }
    // A retry gives the place back to the gang, not to the cluster.
    bed.extender.expect_fit(&second, "a2").await;
    bed.extender.bind(&second, "nowhere").await.unwrap_err();
    bed.extender.expect_refusal(&rivals[0], "a2", "kept for the gang `default/red`").await;
    bed.delete("red-1").await;
    bed.delete("red-0").await;
    bed.extender.expect_fit(&rivals[0], "a2").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_required_level_is_hard_and_a_fault_replans_around_bound_members() {
    let mut bed = testbed!(racks("a1 a2 a3 b1 b2 b3 b4"));
    use_rack_labels(&bed).await;
    bed.start_scheduler();
    let five = |rank| worker("five", rank, 5, whole(8));
    bed.create(five(0).annotated(LEVEL, "Rack")).await;
    bed.api.expect_event("five-0", "do not all fit in one rack").await;
    bed.create(pod("lost", whole(1)).annotated(LEVEL, "row")).await;
    bed.api.expect_event("lost", "in no group of the level `row`").await;
    bed.api.delete_all(PODS).await;

    let pair = |rank| member("pair", rank, 2, whole(8)).annotated(LEVEL, "rack");
    bed.create(pair(0)).await;
    assert!(bed.node_of("pair-0").await.starts_with('a'));
    let seat = async || {
        bed.extender
            .ledger()
            .await
            .into_iter()
            .find(|node| node["holds"][0]["stage"] == "planned")
            .unwrap()["name"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let planned = seat().await;
    bed.report_faults(&planned, &node_fault("1")).await;
    bed.wait_until_map_is_seen("kube-system", &format!("dpuinfo-{planned}")).await;
    bed.create(pair(1)).await;
    let second = bed.node_of("pair-1").await;
    assert!(second.starts_with('a') && second != planned);

    // The replacement waits for its rack, although another is empty.
    bed.report_faults(&second, &node_fault("1")).await;
    bed.wait_until_map_is_seen("kube-system", &format!("dpuinfo-{second}")).await;
    bed.delete("pair-1").await;
    let replacement = bed.create(pair(1)).await;
    bed.extender.expect_refusal(&replacement, "b1", "outside the rack").await;
    bed.report_faults(&planned, NO_FAULT).await;
    assert_eq!(bed.node_of("pair-1").await, planned);
    bed.api.delete_all(PODS).await;
    bed.report_faults(&second, NO_FAULT).await;

    bed.create_all((0..5).map(|rank| five(rank).annotated("toposched.io/preferred-level", "rack")))
        .await;
    assert_eq!(racks_by_rank(&bed, "five", 5).await, "bbbba");
    bed.finish().await;
}

#[tokio::test]
async fn runs_of_ranks_stay_in_one_group_whoever_names_their_size() {
    let mut bed = testbed!(racks("a1 a2 a3 b1 b2 b3"));
    use_rack_labels(&bed).await;
    bed.start_scheduler();
    let ways = [
        ("own", "toposched.io/group-cards"),
        ("metax", "metax-tech.com/gpu-group-size"),
        ("policy", "unread"),
    ];
    for (gang, key) in ways {
        if gang == "policy" {
            bed.set_policy("atomicGpuGroupSize: 16").await;
            bed.wait_until_map_is_seen("toposched", "toposched-policy").await;
        }
        bed.create_all(
            [2, 0, 3, 1].map(|rank| worker(gang, rank, 4, whole(8)).annotated(key, "16")),
        )
        .await;
        assert!(["aabb", "bbaa"].contains(&&*racks_by_rank(&bed, gang, 4).await), "{gang}");
        bed.check().await;
        bed.api.delete_all(PODS).await;
        eventually("free cards", async || bed.extender.used().await.is_empty()).await;
    }
    bed.finish().await;
}

#[tokio::test]
async fn ascend_blocks_keep_to_super_pods_and_racks() {
    // Named after their super-pod and rack. Only super-pod 2 has two racks of two.
    let atlas = |name: &str| {
        let node = fleet::chips(name, fleet::A910, 8, "module-910b-8");
        node.annotated("superPodID", &name[1..2]).annotated("rackID", &name[2..3])
    };
    let mut bed = testbed!(
        ["n110", "n111", "n112", "n120", "n210", "n211", "n220", "n221", "n230"].map(atlas)
    );
    bed.start_scheduler();
    let blocks = |rank| {
        member("train", rank, 4, json!({fleet::A910: 8}))
            .annotated("sp-block", "32")
            .annotated("ra-block", "16")
    };
    bed.create_all((0..4).map(blocks)).await;
    let nodes = by_rank(&bed, "train", 4).await;
    assert!(
        nodes.iter().all(|node| node.starts_with("n2"))
            && nodes.chunks(2).all(|pair| pair[0][..3] == pair[1][..3]),
        "{nodes:?}"
    );
    bed.finish().await;
}

#[tokio::test]
async fn members_get_cards_of_their_own_and_unlike_ones_are_planned_together() {
    let mut bed = testbed!(racks("a1 b1 b2"));
    use_rack_labels(&bed).await;
    bed.start_scheduler();
    bed.create_all((0..3).map(|rank| worker("slices", rank, 3, slice(1000)))).await;
    assert_eq!((nodes_of(&bed, "slices", 3).await.len(), bed.check().await.len()), (1, 3));
    bed.api.delete_all(PODS).await;
    eventually("free cards", async || bed.extender.used().await.is_empty()).await;

    // Three pods like the first would fit on a1.
    bed.programs.clear();
    bed.create_all(
        [2, 6, 6].iter().enumerate().map(|(rank, &cards)| member("unlike", rank, 3, whole(cards))),
    )
    .await;
    bed.start_scheduler();
    assert_eq!(racks_by_rank(&bed, "unlike", 3).await, "bbb");
    bed.finish().await;
}

#[tokio::test]
async fn members_that_select_other_nodes_must_fit_there_and_a_gang_that_shrinks_is_woken() {
    let mut bed = testbed!(racks("a1 b1 z1 z2"));
    let in_rack = |rank: usize, rack: &str| {
        let pod = pod(&format!("red-{rank}"), whole(8)).annotated("toposched.io/gang", "red");
        pod.with("nodeSelector", json!({"rack": rack}))
    };
    bed.create_all([in_rack(0, "a"), in_rack(1, "b"), in_rack(2, "b")]).await;
    bed.start_scheduler();
    bed.api.expect_event("red-0", "do not all fit").await;
    for rank in [1, 2] {
        bed.api.expect_event(&format!("red-{rank}"), "do not all fit").await;
    }
    assert_eq!(holds(&bed).await, [] as [Value; 0]);
    bed.delete("red-2").await;
    assert_eq!(racks_by_rank(&bed, "red", 2).await, "ab");
    bed.finish().await;
}

#[tokio::test]
async fn a_job_lends_its_pods_its_level_and_its_last_pod_waits_for_no_other() {
    let bed = testbed!(racks("a1 b1"));
    use_rack_labels(&bed).await;
    let mut job = read_yaml("examples/gang.yaml").remove(0);
    job["metadata"] = json!({"generateName": "train-", "annotations": {LEVEL: "rack"}});
    let jobs = "/apis/batch/v1/namespaces/default/jobs";
    let job = bed.api.create(jobs, &job).await;
    let path = format!("{jobs}/{}", name(&job));
    let pod = bed
        .create(
            member("train", 0, 4, whole(4)).labelled("batch.kubernetes.io/job-name", name(&job)),
        )
        .await;
    let says = async |text: &str| {
        format!("{:?}", bed.extender.filter(&pod, &["a1", "b1"]).await).contains(text)
    };
    eventually("the Job's level", async || says("in one rack").await).await;
    bed.api.patch(&format!("{path}/status"), json!({"status": {"succeeded": 3}})).await;
    eventually("a smaller gang", async || says("Fits").await).await;
    bed.api
        .patch(
            &path,
            json!({"metadata": {"annotations": {"toposched.io/group-cards": "16 cards"}}}),
        )
        .await;
    eventually("the mistake", async || says("group-cards is `16 cards`").await).await;
    bed.finish().await;
}
