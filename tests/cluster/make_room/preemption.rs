use super::{define_classes, events, on, run_all, survivors, urgent};
use crate::gangs::{LEVEL, member, nodes_of, use_rack_labels};
use crate::harness::*;

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// Two cards, each with two pods of half its size.
async fn fill(bed: &Testbed) {
    define_classes(bed).await;
    for (name, card) in [("ant", "oak-0"), ("bee", "oak-1"), ("cat", "oak-0"), ("dog", "oak-1")] {
        let pod = pod(name, slice(8000)).annotated("nvidia.com/use-gpuuuid", card);
        bed.place(pod.labelled("app", name), "oak").await;
    }
}

#[tokio::test]
async fn f18_victims_share_a_card_and_none_is_evicted_in_vain() {
    let mut bed = testbed!([node("oak", 2, 16_000)]);
    fill(&bed).await;
    let budget = json!({"metadata": {"name": "ant"}, "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "ant"}}}});
    bed.api.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", &budget).await;
    bed.start_scheduler();
    bed.create(urgent(pod("early", slice(16_000)))).await;
    bed.api.expect_event("early", "FailedScheduling").await;
    bed.let_controller_act("make-room").await;
    assert_eq!(survivors(&bed).await.len(), 4, "a slice does not preempt by default");
    bed.delete("early").await;

    // Nor after a restart, which forgets the nodes that the scheduler offered.
    bed.set_policy("preemption: true").await;
    bed.create(urgent(pod("away", slice(16_000))).with("nodeSelector", json!({"pool": "other"})))
        .await;
    bed.api.expect_event("away", "FailedScheduling").await;
    bed.extender.restart().await;
    bed.create_all([urgent(pod("huge", slice(17_000))), pod("peer", slice(16_000))]).await;
    bed.api.expect_event("huge", "FailedScheduling").await;
    bed.let_controller_act("make-room").await;
    assert_eq!(survivors(&bed).await.len(), 4);

    bed.create(urgent(pod("vip", slice(16_000)))).await;
    bed.running("vip").await;
    assert_eq!(survivors(&bed).await, ["ant", "cat", "vip"]);
    bed.api.expect_event("bee", "Preempted").await;
    bed.api.expect_event("vip", "CardsAssigned").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_long_backlog_that_no_eviction_helps_does_not_starve_a_preemptor() {
    let bed = testbed!([node("oak", 2, 16_000)]);
    fill(&bed).await;
    bed.set_policy("preemption: true").await;
    let backlog = (0..180).map(|number| urgent(pod(&format!("huge-{number}"), slice(17_000))));
    for pod in bed.create_all(backlog.chain([urgent(pod("vip", slice(16_000)))])).await {
        bed.extender.expect_refusal(&pod, "oak", "memory").await;
    }
    bed.api.expect_event("vip", "Preempting").await;
    bed.finish().await;
}

#[tokio::test]
async fn preempt_drops_a_node_whose_victims_would_not_help() {
    let bed = testbed!([node("oak", 2, 16_000)]);
    fill(&bed).await;
    let vip = bed.create(urgent(pod("vip", slice(16_000)))).await;
    for (victims, helps) in [(["ant", "bee"], false), (["ant", "cat"], true)] {
        let mut uids = Vec::new();
        for victim in victims {
            uids.push(json!({"UID": bed.api.pod(victim).await["metadata"]["uid"]}));
        }
        let call = json!({"Pod": vip, "NodeNameToMetaVictims": {"oak": {"Pods": uids}}});
        let reply = bed.extender.call("preempt", call).await;
        assert_eq!(reply["NodeNameToMetaVictims"]["oak"].is_object(), helps, "{reply}");
    }
    bed.finish().await;
}

#[tokio::test]
async fn on_forty_full_nodes_a_pod_and_a_gang_start_by_default_while_lower_pods_arrive() {
    let names: Vec<String> = (0..40).map(|number| format!("n{number:02}")).collect();
    let rack = |name: &String| node(name, 8, 16_000).labelled("rack", &name[..2]);
    let mut bed = testbed!(names.iter().map(rack).collect::<Vec<_>>());
    use_rack_labels(&bed).await;
    let low = |pod: Value| pod.with("priorityClassName", json!("low"));
    let halves = |node: &String| {
        [0, 4].map(|first| low(on(&format!("{node}-{first}"), node, first..first + 4)))
    };
    run_all(&bed, names.iter().flat_map(halves)).await;
    bed.start_scheduler();
    let members = (0..4).map(|rank| member("red", rank, 4, whole(8)).annotated(LEVEL, "rack"));
    bed.create_all(replicas(10, whole(1)).map(low)).await;
    bed.create_all(members.chain([pod("vip", whole(8))]).map(urgent)).await;
    bed.create_all((0..10).map(|number| low(pod(&format!("late-{number}"), whole(1))))).await;
    bed.running("vip").await;
    let nodes = nodes_of(&bed, "red", 4).await;
    assert!(nodes.len() == 4 && nodes.iter().all(|node| node[..2] == nodes[0][..2]), "{nodes:?}");
    assert_eq!(
        bed.count_running().await,
        80 - 10 + 5,
        "a needless victim, or a lower pod in the room"
    );
    assert_eq!(bed.extender.metric("toposched_evictions_total{cause=\"preemption\"}").await, 10);
    bed.api.expect_event(&format!("{}-0", nodes[0]), "for pod default/red-").await;
    let tells_the_gang = |event: &Value| {
        text(&event["involvedObject"]["name"]).starts_with("red-")
            && text(&event["message"]).contains("are kept for this pod's gang")
    };
    eventually("an Event about the gang's room", async || {
        bed.api.list("/api/v1/namespaces/default/events").await.iter().any(tells_the_gang)
    })
    .await;
    bed.finish().await;
}

#[tokio::test]
async fn five_pods_that_may_not_preempt_cause_few_events_and_are_told_the_key() {
    let names: Vec<String> = (0..40).map(|number| format!("n{number}")).collect();
    let mut bed = testbed!(names.iter().map(|name| node(name, 8, 16_000)).collect::<Vec<_>>());
    bed.set_policy("preemption: false").await;
    bed.wait_until_map_is_seen("toposched", "toposched-policy").await;
    run_all(&bed, names.iter().map(|node| on(node, node, 0..8))).await;
    bed.start_scheduler();
    let members = (1..5).map(|rank| member("pod", rank, 4, whole(8)));
    bed.create_all(replicas(1, whole(8)).chain(members).map(urgent)).await;
    bed.api.expect_event("pod-4", "FailedScheduling").await;
    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
    let all = bed.api.list("/api/v1/namespaces/default/events").await;
    let about_them =
        all.iter().filter(|event| text(&event["involvedObject"]["name"]).starts_with("pod-"));
    assert!(about_them.clone().count() <= 20, "{}", about_them.collect::<Vec<_>>().len());
    assert_eq!(bed.count_running().await, 40);
    let step = bed.explain("pod-0")["makeRoom"][0].take();
    assert_eq!((&step["key"], &step["allowed"]), (&json!("preemption"), &json!(false)), "{step}");
    assert!(
        text(&step["summary"]).contains("would evict 1 pod of lower priority: default/n"),
        "{step}"
    );
    bed.finish().await;
}

#[tokio::test]
async fn whole_cards_of_nvidias_own_plugin_preempt_unless_the_pod_says_never() {
    let mut bed = testbed!([fleet::count_only("oak", 2)]);
    define_classes(&bed).await;
    let class = json!({"metadata": {"name": "polite"}, "value": 2000, "preemptionPolicy": "Never"});
    let _ = bed.api.send("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", Some(&class)).await;
    bed.start_scheduler();
    bed.running(name(&bed.create(pod("ant", whole(2))).await)).await;
    bed.create(pod("polite", whole(1)).with("priorityClassName", json!("polite"))).await;
    bed.api.expect_event("polite", "FailedScheduling").await;
    bed.create(urgent(pod("vip", whole(1)))).await;
    bed.running("vip").await;
    bed.api.expect_event("ant", "for pod default/vip").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_slice_takes_a_gang_only_whole_and_a_crash_in_between_strands_nothing() {
    let mut bed = testbed!(["n0", "n1", "n2", "n3"].map(|name| node(name, 8, 16_000)));
    bed.set_policy("preemption: true").await;
    let slow_member = |rank: usize| {
        on(&format!("red-{rank}"), &format!("n{rank}"), 0..8)
            .annotated("toposched.io/gang", "red")
            .annotated("toposched.io/gang-size", "4")
            .with("terminationGracePeriodSeconds", json!(600))
    };
    run_all(&bed, (0..4).map(slow_member)).await;
    bed.start_scheduler();
    bed.create(urgent(pod("vip", slice(1000)))).await;
    bed.api.expect_event("vip", "4 pods evicted").await;
    bed.extender.restart().await;
    bed.api.expect_event("vip", "are kept for this pod as other pods end").await;
    bed.api.delete_all(&format!("{PODS}?gracePeriodSeconds=0&fieldSelector=spec.nodeName!=")).await;
    bed.running("vip").await;
    assert_eq!(survivors(&bed).await, ["vip"]);
    bed.finish().await;
}

#[tokio::test]
async fn nobody_goes_beside_a_victim_under_two_budgets_and_another_node_is_taken() {
    let mut bed = testbed!([node("oak", 2, 16_000), node("elm", 2, 16_000)]);
    let pods = [
        on("ant", "oak", 0..1),
        on("bee", "oak", 1..2).labelled("app", "bee"),
        urgent(on("peer", "elm", 0..2)),
    ];
    run_all(&bed, pods).await;
    for name in ["one", "two"] {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "bee"}}});
        bed.api.create(BUDGETS, &json!({"metadata": {"name": name}, "spec": spec})).await;
        let status = json!({"status": {"observedGeneration": 1, "disruptionsAllowed": 1}});
        bed.api.patch(&format!("{BUDGETS}/{name}/status"), status).await;
    }
    bed.start_scheduler();
    bed.create(urgent(pod("vip", whole(2)))).await;
    let has_repeated =
        async || events(&bed, "EvictionRefused").await.iter().any(|event| event["count"] == 2);
    eventually("a second attempt, in the same Event", has_repeated).await;
    assert_eq!(events(&bed, "EvictionRefused").await.len(), 1);
    assert_eq!(survivors(&bed).await, ["ant", "bee", "peer"]);

    bed.api.create(NODES, &node("fir", 2, 16_000).with("unschedulable", json!(true))).await;
    run_all(&bed, [on("cat", "fir", 0..2).with("priorityClassName", json!("low"))]).await;
    bed.api
        .patch(&format!("{NODES}/fir"), json!({"spec": {"unschedulable": false, "taints": null}}))
        .await;
    assert_eq!(bed.node_of("vip").await, "fir");
    assert_eq!(survivors(&bed).await, ["ant", "bee", "peer", "vip"]);
    bed.finish().await;
}

#[tokio::test]
async fn a_pod_that_lacks_both_cpu_and_cards_gets_both() {
    let mut bed = testbed!([node("oak", 2, 16_000)]);
    let busy = |name, cpu: u32| pod(name, json!({"cpu": cpu})).with("nodeName", json!("oak"));
    run_all(&bed, [on("ant", "oak", 0..1), busy("large", 100), busy("small", 2)]).await;
    bed.start_scheduler();
    bed.create(urgent(pod("vip", whole(2).and("cpu", 64)))).await;
    bed.running("vip").await;
    assert_eq!(survivors(&bed).await, ["small", "vip"]);
    bed.finish().await;
}

#[tokio::test]
async fn replicas_that_shun_each_other_preempt_on_different_nodes() {
    let mut bed = testbed!([node("oak", 2, 16_000), node("elm", 2, 16_000)]);
    let slow = |pod: Value| pod.with("terminationGracePeriodSeconds", json!(600));
    run_all(&bed, [on("ant", "oak", 0..2), on("bee", "elm", 0..2)].map(slow)).await;
    bed.start_scheduler();
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "chat"}}});
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let replica = |pod: Value| urgent(pod).labelled("app", "chat").with("affinity", apart.clone());
    bed.create_all(replicas(2, whole(1)).map(replica)).await;
    for victim in ["ant", "bee"] {
        bed.api.expect_event(victim, "Preempted").await;
    }
    bed.api.delete_all(&format!("{PODS}?gracePeriodSeconds=0&fieldSelector=spec.nodeName!=")).await;
    assert_ne!(bed.node_of("pod-0").await, bed.node_of("pod-1").await);
    bed.finish().await;
}
