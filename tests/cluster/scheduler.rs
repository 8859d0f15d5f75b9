//! Pods go through the real kube-scheduler, on the shipped configuration.

use std::time::Duration;

use crate::harness::*;

#[tokio::test]
async fn a_burst_of_300_mixed_pods_on_20_nodes() {
    let machine = |number: usize| match format!("n{number}") {
        name if number.is_multiple_of(2) => dgx_1(&name),
        name => node(&name, 8, 24_000),
    };
    let mut bed = testbed!((0..20).map(machine).collect::<Vec<_>>());
    bed.kubelet.behaviour.send_modify(|kubelet| {
        (kubelet.newest_first, kubelet.delay) = (true, Duration::from_millis(5))
    });
    bed.create_all(mixed_pods("pod", 300, 1)).await;
    bed.start_scheduler();

    // Patience is for a hang, so each step gets its own, however slow the machine is.
    for running in (50..=250).step_by(50) {
        let holds =
            async || bed.extender.metric("toposched_holds{stage=\"bound\"}").await >= running;
        eventually(&format!("{running} pods to be bound"), holds).await;
    }
    let accounted_for = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    let others = format!("{PODS}?fieldSelector=status.phase!=Running");
    eventually("every pod to run or be refused", async || {
        bed.api.list(&others).await.iter().all(accounted_for)
    })
    .await;
    let running = bed.count_running().await;
    println!("{running} pods run, on {} cards", bed.check().await.len());
    assert!(running >= 250, "only {running} pods run");
    bed.finish().await;
}

#[tokio::test]
async fn a_crash_in_the_middle_of_a_burst_gives_nothing_away_twice() {
    let mut bed = testbed!([node("oak", 4, 20_000), node("elm", 4, 20_000)]);
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.delay = Duration::from_millis(50));
    bed.create_all((0..40).map(|number| pod(&format!("pod-{number}"), slice(5000)))).await;
    bed.start_scheduler();
    for progress in [4, 16] {
        eventually("some progress", async || bed.count_running().await >= progress).await;
        bed.extender.restart().await;
    }
    eventually("a full cluster", async || bed.count_running().await == 32).await;
    bed.finish().await;
}

#[tokio::test]
async fn the_examples_run_with_whole_nodes_in_the_calls() {
    let mut bed = testbed!([node("pcie", 8, 32_768), dgx_1("dgx-a"), dgx_1("dgx-b")]);
    bed.start_scheduler_with(|config| config["extenders"][0]["nodeCacheCapable"] = json!(false));
    bed.plane.kubectl(&[
        "apply",
        "-f",
        repository("examples/pods.yaml").to_str().unwrap(),
        "-f",
        repository("examples/policy.yaml").to_str().unwrap(),
    ]);
    bed.running("slice").await;
    assert!(bed.node_of("ring").await.starts_with("dgx"));
    bed.create(pod("too-big", whole(9))).await;
    bed.api.expect_event("too-big", "the pod needs 9").await;
    bed.finish().await;
}

#[tokio::test]
async fn an_idle_dgx_1_gives_every_size_an_nvlink_ring() {
    fn has_ring(first: usize, last: usize, rest: &[usize]) -> bool {
        let via = |&next: &usize| {
            let others: Vec<usize> = rest.iter().copied().filter(|&card| card != next).collect();
            CUBE_MESH[last][next] > 0 && has_ring(first, next, &others)
        };
        if rest.is_empty() { CUBE_MESH[last][first] > 0 } else { rest.iter().any(via) }
    }

    let mut bed = testbed!([node("pcie", 8, 32_768), dgx_1("dgx")]);
    bed.start_scheduler();
    for count in 2..=8 {
        let name = format!("ring-{count}");
        bed.create(pod(&name, whole(count))).await;
        assert_eq!(bed.node_of(&name).await, "dgx", "links steer the choice of node");
        let cards: Vec<usize> =
            bed.check().await.keys().map(|card| card["dgx-".len()..].parse().unwrap()).collect();
        assert!(has_ring(cards[0], cards[0], &cards[1..]), "{cards:?}");
        bed.delete(&name).await;
        eventually("an idle node", async || bed.extender.used().await.is_empty()).await;
    }
    bed.finish().await;
}

#[tokio::test]
async fn f9_a_pod_lands_although_writes_are_slow_and_nodes_keep_changing() {
    let names: Vec<String> = (0..500).map(|number| format!("n{number}")).collect();
    let full_but_one = |name: &String| {
        let cordoned: Vec<String> =
            (usize::from(name == "n250")..8).map(|card| format!("{name}-{card}")).collect();
        node(name, 8, 20_000).annotated("hami.io/device-cordon", &cordoned.join(","))
    };
    let mut bed = testbed!(names.iter().map(full_but_one).collect::<Vec<_>>(), Setup::proxied());
    assert!(
        bed.proxy.take_requests().iter().all(|request| request.starts_with("GET")),
        "the inventory needs no write"
    );
    bed.proxy.cause(|trouble| trouble.write_delay = Duration::from_millis(200));
    bed.start_scheduler();
    bed.create(pod("ant", whole(1))).await;
    let heartbeats = async {
        for beat in 0..5000 {
            for node in ["n250", &names[beat % 500]] {
                bed.api
                    .annotate_node(node, "hami.io/node-handshake", format!("Reported {beat}"))
                    .await;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        node = bed.node_of("ant") => assert_eq!(node, "n250"),
        () = heartbeats => panic!("the pod never landed"),
    }
    let lock_attempts = bed
        .proxy
        .take_requests()
        .iter()
        .filter(|request| request.starts_with("PATCH /api/v1/nodes"))
        .count();
    assert!(lock_attempts <= 2, "heartbeats must not make the lock conflict");
    bed.finish().await;
}

#[tokio::test]
async fn f10_an_impossible_count_is_explained() {
    let mut bed = testbed!([node("oak", 8, 20_000)]);
    bed.start_scheduler();
    bed.create(pod("ant", whole(12))).await;
    bed.api.expect_event("ant", "only 8 cards and the pod needs 12 (eviction cannot help)").await;
    bed.finish().await;
}

#[tokio::test]
async fn f11_a_refused_pod_is_retried_even_if_the_scheduler_outruns_our_watch() {
    let mut bed = testbed!([node("oak", 1, 20_000)], Setup::proxied());
    bed.start_scheduler();
    bed.create(pod("ant", whole(1))).await;
    bed.running("ant").await;
    bed.create(pod("bee", whole(1))).await;
    bed.api.expect_event("bee", "too few cards with all their memory free").await;

    bed.proxy.cause(|trouble| trouble.watches_stalled = true);
    let filters = async || {
        bed.extender.metric("toposched_call_duration_seconds_count{route=\"/filter\"}").await
    };
    let earlier = filters().await;
    bed.delete("ant").await;
    eventually("the scheduler to ask again", async || filters().await > earlier).await;
    assert!(bed.api.pod("bee").await["spec"]["nodeName"].is_null());
    bed.proxy.cause(|trouble| trouble.watches_stalled = false);
    bed.running("bee").await;
    bed.finish().await;
}

#[tokio::test]
async fn f23_the_pods_soft_preferences_still_count() {
    let mut bed =
        testbed!([node("oak", 2, 20_000), node("elm", 8, 20_000), node("ash", 8, 20_000)]);
    bed.report_faults("ash", &nic_fault("21000023", "SubHealthFault", &[])).await;
    let prefers = |name: &str, node: &str| {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        let affinity = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
        pod(name, whole(1)).with("affinity", json!({"nodeAffinity": affinity}))
    };
    let (ant, nodes) = (bed.create(prefers("ant", "elm")).await, ["oak", "elm", "ash"]);
    assert_eq!(
        bed.extender.filter(&ant, &nodes).await,
        [Verdict::Fits, Verdict::Fits, Verdict::Fits]
    );
    eventually("the fault to count", async || {
        bed.extender.prioritize(&ant, &nodes).await == [10, 10, 0]
    })
    .await;

    // Whole nodes, so that the scheduler scores the very objects that filter returned.
    bed.start_scheduler_with(|config| config["extenders"][0]["nodeCacheCapable"] = json!(false));
    assert_eq!(bed.node_of("ant").await, "elm");
    assert_eq!(
        bed.extender.used().await.into_keys().collect::<Vec<_>>(),
        ["elm-0"],
        "bind moves the hold"
    );
    bed.create(pod("bee", whole(2))).await;
    assert_eq!(bed.node_of("bee").await, "oak", "with no preference, packing decides");
    bed.create(prefers("cat", "ash")).await;
    assert_ne!(bed.node_of("cat").await, "ash", "a preference does not outweigh health");
    bed.finish().await;
}

#[tokio::test]
async fn f26_big_holes_are_kept() {
    let mut bed =
        testbed!([node("oak", 8, 20_000), node("elm", 8, 20_000), node("ash", 1, 20_000)]);
    bed.place(pod("five", whole(5)).with("schedulerName", json!("none")), "oak").await;
    bed.start_scheduler();
    for (name, limits, node) in
        [("three", whole(3), "oak"), ("eight", whole(8), "elm"), ("first", slice(4000), "ash")]
    {
        bed.create(pod(name, limits)).await;
        assert_eq!(bed.node_of(name).await, node);
    }
    bed.delete("three").await;
    bed.create(pod("second", slice(4000))).await;
    assert_eq!(bed.node_of("second").await, "ash", "a slice goes to a part-used card");
    bed.finish().await;
}

#[tokio::test]
async fn a_pod_with_no_card_goes_where_it_strands_none() {
    let mut bed = testbed!([node("idle", 4, 20_000), node("full", 4, 20_000)]);
    bed.place(pod("train", whole(4).and("cpu", 60)), "full").await;
    let both =
        json!({"Pod": bed.create(pod("ant", whole(1))).await, "NodeNames": ["idle", "full"]});
    assert_eq!(
        bed.extender.call("cardless/prioritize", both).await,
        json!([]),
        "it would be scored twice"
    );
    bed.delete("ant").await;
    // What the mix was is known again after a restart. The scheduler alone would take the idle node.
    bed.extender.restart().await;
    bed.start_scheduler();
    bed.create(pod("crunch", json!({"cpu": 60}))).await;
    assert_eq!(bed.node_of("crunch").await, "full");
    bed.finish().await;
}
