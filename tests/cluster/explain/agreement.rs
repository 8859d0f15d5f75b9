use std::collections::BTreeSet;

use crate::harness::*;

/// Until both watch the same cluster: the command, the server's own explanation and its filter give
/// every node the same verdict in the same words, and `node` this reason. Bind then gives it too.
async fn agree(bed: &Testbed, pod: Value, node: &str, reason: &str, detail: &str) {
    let pod = bed.create(pod).await;
    let (all, path) =
        (bed.api.list(NODES).await, format!("/api/v1/pending/default/{}", name(&pod)));
    let nodes: Vec<&str> = all.iter().map(name).collect();
    let explained = bed.explain(name(&pod));
    let group_of = |node: &str| {
        list(&explained["refusals"])
            .iter()
            .find(|group| list(&group["nodes"]).contains(&json!(node)))
    };
    let group = group_of(node).unwrap_or_else(|| panic!("{reason}: {explained}"));
    assert_eq!(
        (text(&group["reason"]), group["detail"].as_str().unwrap_or_default()),
        (reason, detail)
    );

    let served = async || bed.extender.admin(&path).await.1.parse().unwrap_or(Value::Null);
    eventually(&format!("the server to say {}", explained["refusals"]), async || {
        served().await["refusals"] == explained["refusals"]
    })
    .await;
    let nodes: Vec<&str> = nodes
        .into_iter()
        .filter(|node| group_of(node).is_none_or(|group| group["by"] == "toposched"))
        .collect();
    let verdict = |node: &&str| match group_of(node) {
        None => Verdict::Fits,
        Some(group) if group["evictionCouldHelp"] == true => {
            Verdict::Failed(text(&group["message"]).into())
        }
        Some(group) => {
            Verdict::Unresolvable(format!("{} (eviction cannot help)", text(&group["message"])))
        }
    };
    assert_eq!(
        bed.extender.filter(&pod, &nodes).await,
        nodes.iter().map(verdict).collect::<Vec<_>>(),
        "{reason}"
    );
    // Plans and queues are advice, so bind does not ask about them.
    if !matches!(reason, "GangDoesNotFit" | "PluginBusy") {
        let error = bed.extender.bind(&pod, node).await.unwrap_err();
        // A bind is about one node, so only the end of its sentence is the same.
        let words = text(&group["message"]).splitn(3, ' ').last().unwrap();
        let cause = words.split_once("because ").map_or(words, |(_, cause)| cause);
        assert!(error.contains(cause), "{error}");
    }
    bed.api.delete_all(&format!("{PODS}/{}", name(&pod))).await;
    eventually("the pod to be forgotten", async || served().await.is_null()).await;
}

fn gang(name: &str, of: &str, size: usize, limits: Value) -> Value {
    pod(name, limits)
        .annotated("toposched.io/gang", of)
        .annotated("toposched.io/gang-size", &size.to_string())
}

type Case = (&'static str, Value, &'static str, &'static str);

/// The reason, the pod, a node that has that reason, and the numbers.
fn card_cases() -> Vec<Case> {
    let cores = |cores: u32| slice(1000).and("nvidia.com/gpucores", cores);
    let plain = |limits| pod("ant", limits);
    let two = |limits: Value| {
        plain(json!({}))
            .with("containers", json!([container("a", limits.clone()), container("b", limits)]))
    };
    vec![
        ("InvalidRequest", plain(whole(1).and("nvidia.com/gpumem", "16Gi")), "oak", ""),
        ("NoSuchCards", plain(whole(1)), "atlas", ""),
        ("Unsupported", plain(slice(1000)), "counted", ""),
        (
            "Closed",
            plain(whole(1)),
            "garbled",
            "garbled: the node has a card inventory that is unreadable: hami.io/node-nvidia-register: line 1, column 1: EOF while parsing a list",
        ),
        ("NodeFault", plain(whole(1)), "dead", "dead: dpuinfo reports 22000026"),
        (
            "RdmaFault",
            plain(whole(1).and("huawei.com/ub_rdma", 1)),
            "cut",
            "cut: dpuinfo reports 21000024 (port down)",
        ),
        (
            "CardFault",
            plain(whole(2)),
            "sick",
            "sick, card 0: dpuinfo reports 21000024 (port down)",
        ),
        (
            "OutOfService",
            plain(whole(2)),
            "roped",
            "the pod needs 2 cards, and roped comes closest with 1 usable card (card 1)",
        ),
        ("TooFewCards", plain(whole(12)), "oak", ""),
        (
            "NotSelected",
            plain(whole(1)).annotated("nvidia.com/use-gputype", "H100"),
            "oak",
            "the cards there are NVIDIA A10, NVIDIA-L4",
        ),
        (
            "CardsTooSmall",
            plain(slice(30_000)),
            "oak",
            "the pod needs 30000 MiB on one card, and oak comes closest with 24000 in total (card 0)",
        ),
        (
            "Memory",
            plain(slice(20_000)),
            "oak",
            "the pod needs 20000 MiB on one card, and oak comes closest with 12288 free (card 1)",
        ),
        (
            "Cores",
            plain(cores(70)),
            "oak",
            "the pod needs 70 cores on one card, and oak comes closest with 60 free (card 1)",
        ),
        (
            "Slots",
            plain(slice(1000)),
            "crowded",
            "the pod needs 1 slot on one card, and crowded comes closest with 0 free (card 0)",
        ),
        (
            "NotIdle",
            plain(slice(1000)).annotated("hami.io/gpu-scheduler-policy", "mutex"),
            "oak",
            "the pod needs 1 card, and no card there has room for it",
        ),
        ("ContainersClash", two(slice(10_000)), "oak", ""),
        (
            "Taken",
            plain(json!({fleet::A910: 8})),
            "atlas",
            "the pod needs 8 cards, and atlas comes closest with 6 usable cards (cards 1,2,3,5,6,7)",
        ),
        (
            "SizeNotAllowed",
            plain(json!({fleet::A910: 3})),
            "atlas",
            "atlas: a pod may have these numbers of cards: 1, 2, 4, 8",
        ),
        (
            "Layout",
            plain(json!({fleet::A910: 4})),
            "atlas",
            "the pod needs 4 cards, and atlas has 6 with room for it (cards 1,2,3,5,6,7), but no set of them meets the pod's other needs",
        ),
        (
            "OtherClass",
            plain(fleet::sgpu(1, 10)).annotated("metax-tech.com/sgpu-qos-policy", "fixed-share"),
            "metax",
            "the pod needs 1 card, and no card there has room for it",
        ),
        (
            "NumaSplit",
            plain(whole(5)).annotated("nvidia.com/numa-bind", "true"),
            "wide",
            "the pod needs 5 cards, and wide has 8 with room for it (cards 0,1,2,3,4,5,6,7), but no set of them meets the pod's other needs",
        ),
        (
            "NoDirectRing",
            plain(whole(5)).annotated("toposched.io/links", "required"),
            "wide",
            "the pod needs 5 cards, and wide has 8 with room for it (cards 0,1,2,3,4,5,6,7), but no set of them meets the pod's other needs",
        ),
    ]
}

#[tokio::test]
async fn explain_agrees_with_the_server_on_each_refusal_of_cards() {
    let mut crowded = cards("crowded", 1, 8000);
    crowded[0]["count"] = json!(1);
    crowded.push(cards("crowded", 2, 500).remove(1));
    let bed = testbed!([
        node("oak", 2, 24_000),
        node("wide", 8, 8000),
        node("dead", 1, 8000),
        node("cut", 1, 8000),
        node("sick", 2, 8000),
        node("roped", 2, 8000).annotated("hami.io/device-cordon", "roped-0"),
        bare_node("crowded", whole(11)).annotated(REGISTER, &json!(crowded).to_string()),
        bare_node("garbled", whole(10)).annotated(REGISTER, "["),
        fleet::count_only("counted", 1),
        fleet::chips("atlas", fleet::A910, 8, "module"),
        fleet::metax_slices("metax", 1),
    ]);
    bed.report_faults("dead", &node_fault("22000026")).await;
    bed.report_faults("cut", &nic_fault("21000024", "SeparateDPU", &[])).await;
    bed.report_faults("sick", &nic_fault("21000024", "SeparateDPU", &[0])).await;
    for pod in [
        resident("a", "oak", &[0], 16_000, 50),
        resident("b", "oak", &[1], 11_712, 40),
        resident("c", "crowded", &[0], 100, 0),
        fleet::on_chip("atlas", 0),
        fleet::on_chip("atlas", 4),
    ] {
        bed.create_running(pod).await;
    }
    bed.place(pod("d", fleet::sgpu(1, 10)), "metax").await;
    for (reason, pod, node, detail) in card_cases() {
        agree(&bed, pod, node, reason, detail).await;
    }

    let stranger = bed.create(pod("bee", whole(1))).await;
    bed.extender.expect_refusal(&stranger, "ghost", "unknown to toposched").await;
    assert!(!bed.explain("bee").to_string().contains("ghost"));
    bed.api.delete_all(PODS).await;
    bed.finish().await;
}

const KUBELET_REASONS: [&str; 2] = ["NotAllocatable", "PluginBusy"];

#[tokio::test]
async fn explain_agrees_with_the_server_on_each_refusal_for_the_kubelet() {
    let bed = testbed!([node("oak", 1, 8000), node("elm", 4, 8000)]);
    let [not_allocatable, busy] = KUBELET_REASONS;
    outages::offer(&bed.api, "oak", 1).await;
    bed.place(pod("ant", slice(100)), "oak").await;
    agree(&bed, pod("bee", slice(100)), "oak", not_allocatable, "").await;

    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["elm"]);
    bed.extender.bind(&bed.create(pod_of("many", 16, slice(100))).await, "elm").await.unwrap();
    agree(&bed, pod("bee", slice(100)), "elm", busy, "").await;
    bed.create(pod("bee", slice(100))).await;
    assert!(text(&bed.explain("bee")["remedies"][0]["change"]).starts_with("wait until"));
    bed.finish().await;
}

const GANG_REASONS: [&str; 6] =
    ["NoSuchLevel", "GangDoesNotFit", "GangSizeUnknown", "Quota", "OutsideGroup", "KeptForGang"];

#[tokio::test]
async fn explain_agrees_with_the_server_on_each_refusal_of_gangs_and_quotas() {
    let racked = |name, rack| node(name, 4, 8000).labelled("rack", rack);
    let bed = testbed!([racked("oak", "r1"), racked("elm", "r1"), racked("fir", "r2")]);
    bed.set_topology("levels: [{name: rack, nodeLabel: rack}]").await;
    bed.define(POD_GROUPS).await;
    let [no_level, misfit, size_unknown, quota, outside, kept] = GANG_REASONS;
    let in_one = |pod: Value, level| pod.annotated("toposched.io/required-level", level);
    agree(
        &bed,
        in_one(pod("ant", whole(1)), "spine"),
        "oak",
        no_level,
        "no node has that level, so define it in the ConfigMap toposched-topology",
    )
    .await;
    agree(
        &bed,
        in_one(gang("ant", "big", 3, whole(4)), "rack"),
        "oak",
        misfit,
        "there is room for 2 of its 3 pods",
    )
    .await;
    agree(
        &bed,
        pod("ant", whole(1)).labelled("scheduling.x-k8s.io/pod-group", "late"),
        "oak",
        size_unknown,
        "",
    )
    .await;

    let limit = json!({"metadata": {"name": "cards"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "5000"}}});
    bed.api.create("/api/v1/namespaces/default/resourcequotas", &limit).await;
    agree(&bed, pod("ant", slice(6000)), "oak", quota, "").await;
    bed.api.delete_all("/api/v1/namespaces/default/resourcequotas").await;

    // The first member runs, and the second has its place kept on the rack's other node.
    let member = |name| {
        let mut pod = in_one(gang(name, "pair", 2, whole(3)), "rack");
        pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "100"});
        pod
    };
    bed.extender.bind(&bed.create(member("first")).await, "oak").await.unwrap();
    bed.running("first").await;
    agree(&bed, member("second"), "fir", outside, "").await;
    bed.create(member("second")).await;
    let mut hungry = pod("ant", whole(1));
    hungry["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "100"});
    let hungry = bed.create(hungry).await;
    bed.extender.expect_refusal(&hungry, "elm", "kept for the gang").await;
    let explained = bed.explain("ant");
    let group = list(&explained["refusals"]).iter().find(|group| group["reason"] == kept);
    assert_eq!(group.unwrap()["nodes"], json!(["elm"]));
    bed.api.delete_all(PODS).await;
    bed.finish().await;
}

/// The reason, and what the real scheduler says of a node that has it.
const HURDLES: [(&str, &str); 7] = [
    ("Cordoned", "1 node(s) were unschedulable"),
    ("Taint", "1 node(s) had untolerated taint"),
    ("NodeSelector", "2 node(s) didn't match Pod's node affinity/selector"),
    ("NodeAffinity", "2 node(s) didn't match Pod's node affinity/selector"),
    ("Cpu", "1 Insufficient cpu"),
    ("HostMemory", "1 Insufficient memory"),
    ("NodeName", ""),
];

#[tokio::test]
async fn explain_agrees_with_the_scheduler_on_its_own_checks_and_on_the_winner() {
    let plain = |name| dgx_1(name).labelled("pool", "a");
    let short_of = |mut node: Value, resource: &str| {
        node["status"]["allocatable"][resource] = json!("1");
        node
    };
    let mut bed = testbed!([
        plain("cordoned").with("unschedulable", json!(true)),
        plain("taint")
            .with("taints", json!([{"key": "team", "value": "red", "effect": "NoSchedule"}])),
        dgx_1("nodeselector"),
        plain("nodeaffinity").labelled("old", "yes"),
        short_of(plain("cpu"), "cpu"),
        short_of(plain("hostmemory"), "memory"),
    ]);
    bed.start_scheduler();
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "old", "operator": "DoesNotExist"}, {"key": "pool", "operator": "In", "values": ["a", "b"]}]}]});
    let picky = |name| {
        let limits = whole(2).and("cpu", 2).and("memory", "1Gi");
        let pod = pod(name, limits).with("nodeSelector", json!({"pool": "a"}));
        pod.with(
            "affinity",
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}),
        )
    };
    bed.create(picky("ant")).await;
    bed.api.expect_event("ant", "0/6 nodes are available").await;
    eventually("the scheduler's word", async || bed.explain("ant")["notes"] != json!([])).await;
    let explained = bed.explain("ant");
    for (reason, words) in &HURDLES[..6] {
        let group =
            list(&explained["refusals"]).iter().find(|group| group["reason"] == *reason).unwrap();
        assert_eq!(
            (&group["nodes"], &group["by"]),
            (&json!([reason.to_lowercase()]), &json!("scheduler"))
        );
        assert!(text(&explained["notes"][0]).contains(words), "{words} in {}", explained["notes"]);
    }
    assert!(explained["remedies"].to_string().contains("uncordon cordoned"));

    // A manifest gets the node and the cards that it was promised, and explaining it held nothing.
    bed.api.delete_all(PODS).await;
    bed.create_running(resident("cat", "taint", &[0], 1000, 0)).await;
    let tolerant = picky("bee").with("tolerations", json!([{"key": "team", "operator": "Exists"}]));
    let kubeconfig = bed.plane.kubeconfig_of("admin");
    let preview = |pod: &Value| {
        toposched_json(
            &["explain", "-f-", "--kubeconfig", kubeconfig.to_str().unwrap()],
            &pod.to_string(),
        )[0]
        .take()
    };
    let best = preview(&tolerant)["best"][0].take();
    bed.create(tolerant).await;
    let placed = bed.running("bee").await;
    assert_eq!(best["node"], placed["spec"]["nodeName"]);
    let promised: Vec<&str> =
        list(&best["containers"][0]["cards"]).iter().map(|card| text(&card["id"])).collect();
    let given = annotation(&placed, ALLOCATED)
        .unwrap()
        .split(':')
        .filter_map(|entry| Some(entry.split_once(',')?.0));
    assert_eq!(promised, given.collect::<Vec<_>>());
    assert_eq!(bed.explain("bee")["verdict"], "bound");
    assert_eq!(
        preview(&pod("dog", whole(1)).with("nodeName", json!("cpu")))["refusals"][0]["reason"],
        HURDLES[6].0
    );
    bed.api.delete_all(&format!("{PODS}/cat")).await;
    bed.finish().await;
}

#[test]
fn every_documented_reason_is_compared() {
    let cards = card_cases().into_iter().map(|(reason, ..)| reason).chain(["UnknownNode"]);
    let compared: BTreeSet<String> = cards
        .chain(GANG_REASONS)
        .chain(KUBELET_REASONS)
        .chain(crate::dra::REASONS)
        .chain(crate::gangs::filters::REASONS)
        .chain([crate::liveness::REASON, crate::recovery::gangs::REASON, crate::vendors::REASON])
        .chain(HURDLES.map(|(reason, _)| reason))
        .map(Into::into)
        .collect();
    assert_eq!(compared, documented("docs/explain.md", "Reasons"));
}

#[tokio::test]
async fn the_server_explains_a_gang_without_keeping_a_place_for_it() {
    let bed = testbed!([node("oak", 4, 8000), node("elm", 4, 8000)]);
    bed.create(gang("ant", "pair", 2, whole(4))).await;
    eventually("the pod to be seen", async || bed.extender.api("pending").await["total"] == 1)
        .await;
    let before = bed.extender.ledger().await;
    let explained = bed.extender.api("pending/default/ant").await;
    assert_eq!(
        (&explained["verdict"], &explained["best"][0]["planned"]),
        (&json!("fits"), &json!(true))
    );
    assert_eq!(bed.extender.ledger().await, before);
    for (pod, node) in [("bee", "oak"), ("cat", "elm")] {
        bed.place(crate::harness::pod(pod, whole(4)), node).await;
    }
    assert_eq!(bed.extender.admin("/api/v1/pending/default/bee").await.0, 404);
    assert_eq!(bed.extender.api("decisions").await[0]["outcome"], "CardsAssigned");
    bed.finish().await;
}
