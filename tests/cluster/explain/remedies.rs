use super::explain_on;
use crate::harness::*;

fn changes(cluster: &Value, pod: &Value) -> Vec<String> {
    let explained = explain_on(cluster, &pod.to_string()).unwrap();
    assert_ne!(explained[0]["verdict"], "fits");
    list(&explained[0]["remedies"]).iter().map(|remedy| text(&remedy["change"]).into()).collect()
}

#[tokio::test]
async fn the_suggested_amount_is_the_most_that_the_server_takes() {
    let bed = testbed!([node("oak", 1, 24_000)]);
    bed.place(pod("ant", slice(11_712)), "oak").await;
    bed.create(pod("bee", slice(20_000))).await;
    let remedies = bed.explain("bee")["remedies"].take();
    assert_eq!(remedies[0]["change"], "set nvidia.com/gpumem to 12288 instead of 20000");
    assert_eq!(remedies[1]["change"], "wait for 1 pod to end on oak: default/ant");
    bed.extender
        .expect_refusal(&bed.create(pod("cat", slice(12_289))).await, "oak", "memory free")
        .await;
    bed.place(pod("dog", slice(12_288)), "oak").await;
    bed.finish().await;
}

#[test]
fn changes_are_in_each_vendors_own_units_and_follow_its_rules() {
    let hard = pod("hard", fleet::b3_slice(32_768))
        .annotated("hami.io/Ascend910B3-devices-allocated", "b3-0,Ascend910B3,40000,0:;");
    let soft = fleet::soft_pod("soft", 70, 1000, "elastic").annotated(fleet::A910, "Ascend910-0");
    let sliced = pod("sliced", fleet::sgpu(50, 10)).annotated(
        "metax-tech.com/gpu-devices-allocated",
        r#"[[{"uuid":"mx-0","compute":10,"vRam":51200}]]"#,
    );
    let running = [(hard, "b3"), (soft, "shared"), (sliced, "mx")].map(|(pod, node)| {
        pod.with("nodeName", json!(node)).and("status", json!({"phase": "Running"}))
    });
    let nodes = [
        fleet::hami_ascend("b3", "Ascend910B3", 1),
        fleet::soft_share("shared", 1),
        fleet::metax_slices("mx", 1),
        fleet::chips("atlas", fleet::A910, 8, "module"),
    ];
    let cluster = dump(nodes, running, []);
    for (pod, change) in [
        (
            pod("x", fleet::b3_slice(32_768)),
            "set huawei.com/Ascend910B3-memory to 16384 instead of 32768",
        ),
        (pod("x", fleet::sgpu(20, 10)), "set metax-tech.com/vmemory to 14 instead of 20"),
        (
            pod("x", fleet::sgpu(20, 10).and("metax-tech.com/vmemory", "20Gi")),
            "set metax-tech.com/vmemory to 14336Mi instead of 20480Mi",
        ),
        (
            pod("x", json!({fleet::B3: 1})),
            "share a card, with huawei.com/Ascend910B3-memory: 16384",
        ),
        (pod("x", json!({fleet::A910: 3})), "set huawei.com/Ascend910 to 4 instead of 3"),
        (
            fleet::soft_pod("x", 50, 1000, "elastic"),
            "set huawei.com/Ascend910 to 30 instead of 50, and huawei.com/scheduler.softShareDev.aicoreQuota too",
        ),
        (
            fleet::soft_pod("x", 10, 70_000, "elastic"),
            "set huawei.com/scheduler.softShareDev.hbmQuota to 64536 instead of 70000",
        ),
    ] {
        assert_eq!(changes(&cluster, &pod).first().map(String::as_str), Some(change));
    }
}

#[test]
fn wishes_gangs_faults_and_several_amounts_have_remedies() {
    let racked = |name, rack| node(name, 2, 8000).labelled("rack", rack);
    let maps = [
        config_map(
            "toposched",
            "toposched-topology",
            "topology.yaml",
            "levels: [{name: rack, nodeLabel: rack}]",
        ),
        config_map("kube-system", "dpuinfo-fir", "DpuInfoCfg", &node_fault("22000026")),
    ];
    let cluster = dump(
        [racked("oak", "r1"), racked("elm", "r1"), racked("ash", "r2"), node("fir", 4, 8000)],
        [],
        maps,
    );
    let gang = pod("x", whole(2))
        .annotated("toposched.io/gang", "g")
        .annotated("toposched.io/gang-size", "3");
    assert_eq!(
        changes(&cluster, &gang.annotated("toposched.io/required-level", "rack")),
        [
            "make the gang 2 pods instead of 3",
            "remove toposched.io/required-level",
            "set nvidia.com/gpu to 1 instead of 2"
        ]
    );
    assert_eq!(
        changes(&cluster, &pod("x", whole(4))),
        ["set nvidia.com/gpu to 2 instead of 4", "repair fault 22000026 on fir"]
    );
    let greedy = pod("x", slice(9000).and("cpu", 200))
        .annotated("nvidia.com/use-gputype", "H100")
        .annotated("toposched.io/policy", "spread");
    assert_eq!(
        changes(&cluster, &greedy),
        [
            "remove nvidia.com/use-gputype, and set nvidia.com/gpumem to 8000 instead of 9000, and set cpu to 128000m instead of 200000m"
        ]
    );
}

#[test]
fn a_gang_is_told_of_every_node_that_it_needs_and_cpu_counts() {
    let mut hog = pod("hog", json!({})).with("nodeName", json!("fir"));
    hog["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "128"});
    let cordoned = |name| node(name, 1, 8000).with("unschedulable", json!(true));
    let cluster =
        dump([cordoned("oak"), cordoned("elm"), cordoned("ash"), node("fir", 1, 8000)], [hog], []);
    let plain = pod("x", slice(8000).and("cpu", "1m"));
    assert_eq!(
        changes(&cluster, &plain),
        ["uncordon ash", "wait for 1 pod to end on fir: default/hog"]
    );
    let gang = plain.annotated("toposched.io/gang", "g").annotated("toposched.io/gang-size", "2");
    assert_eq!(changes(&cluster, &gang), ["uncordon ash, and uncordon elm"]);
}

#[test]
fn a_gang_is_told_in_one_sentence_to_wait_on_several_nodes() {
    let names = ["ash", "elm", "fir", "oak", "yew"];
    let hog = |name: &str| {
        let mut hog = pod(&format!("on-{name}"), json!({})).with("nodeName", json!(name));
        hog["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "128"});
        hog
    };
    let cluster = dump(names.map(|name| node(name, 1, 8000)), names.map(hog), []);
    let gang = pod("x", slice(8000).and("cpu", "1m"))
        .annotated("toposched.io/gang", "g")
        .annotated("toposched.io/gang-size", "5");
    let expected = "wait for 5 pods to end on ash, elm, fir, oak and 1 more: \
        default/on-ash, default/on-elm, default/on-fir, default/on-oak and 1 more";
    assert!(changes(&cluster, &gang).iter().any(|it| it == expected));
}
