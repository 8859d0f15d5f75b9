//! What fits does not wait, whatever has freed its room and whatever else is broken.

use tokio::net::TcpListener;

use crate::gangs::{groups_of, member, nodes_of};
use crate::harness::*;
use crate::quotas::{QUOTAS, quota};

/// `tests/cluster/explain` and `tests/cluster/doctor` leave these two to the test here.
pub const REASON: &str = "UnreadableKind";
pub const CHECK: &str = "FailingKind";

#[tokio::test]
async fn a_gang_that_is_bound_while_its_retry_stalls_leaves_requeueing_at_work() {
    let mut bed = testbed!([node("oak", 2, 20_000), node("elm", 1, 20_000)]);
    bed.report_faults("oak", &node_fault("22000026")).await;
    let gang = bed.create_all([0, 1].map(|rank| member("red", rank, 2, whole(1)))).await;
    for pod in &gang {
        bed.extender.expect_refusal(pod, "oak", "22000026").await;
    }

    // It takes our patches and never answers, so the API server gives us a 500 after 3 s.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = json!({
        "name": "stall.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 3,
        "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}],
        "matchConditions": [{"name": "ours", "expression": "request.name.startsWith('red') && (request.dryRun || request.userInfo.username.endsWith(':toposched'))"}],
    });
    let hooks = format!("{ADMISSION}/mutatingwebhookconfigurations");
    bed.api.create(&hooks, &json!({"metadata": {"name": "stall"}, "webhooks": [hook]})).await;
    let edit = json!({"metadata": {"labels": {"probe": "1"}}});
    let is_refused = async || {
        bed.api.send("PATCH", &format!("{PODS}/red-0?dryRun=All"), Some(&edit)).await.is_err()
    };
    eventually("the webhook to apply", is_refused).await;
    let _probe = silent.accept().await;

    bed.report_faults("oak", NO_FAULT).await;
    let _retry = silent.accept().await;
    for pod in &gang {
        bed.extender.bind(pod, "oak").await.unwrap();
    }
    // The stalled patches have failed by now.
    assert!(is_refused().await);
    bed.place(pod("ant", whole(1)), "elm").await;
    bed.start_scheduler();
    bed.create(pod("bee", whole(1))).await;
    bed.api.expect_event("bee", "FailedScheduling").await;
    bed.delete("ant").await;
    assert_eq!(bed.node_of("bee").await, "elm");
    bed.api.delete_all(&hooks).await;
    eventually("the webhook to lapse", async || {
        bed.api.send("PATCH", &format!("{PODS}/red-0?dryRun=All"), Some(&edit)).await.is_ok()
    })
    .await;
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_starts_when_a_pod_with_no_card_frees_its_cpu() {
    let mut bed = testbed!([node("oak", 8, 20_000)]);
    bed.create_running(pod("batch", json!({"cpu": 60})).with("nodeName", json!("oak"))).await;
    bed.wait_until_pod_is_seen("batch").await;
    bed.create_all([0, 1].map(|rank| member("red", rank, 2, whole(4).and("cpu", 48)))).await;
    bed.start_scheduler();
    bed.api.expect_event("red-1", "do not all fit").await;
    bed.force_delete("batch").await;
    assert_eq!(nodes_of(&bed, "red", 2).await, ["oak"]);
    bed.finish().await;
}

#[tokio::test]
async fn an_edit_of_a_pending_gangs_pods_counts() {
    let mut bed = testbed!([node("oak", 4, 20_000)]);
    let links = "toposched.io/links";
    bed.create_all(
        [0, 1].map(|rank| member("red", rank, 2, whole(2)).annotated(links, "required")),
    )
    .await;
    bed.start_scheduler();
    for pod in ["red-0", "red-1"] {
        bed.api.expect_event(pod, "ring of direct links").await;
    }
    for pod in ["red-0", "red-1"] {
        bed.api.annotate_pod(pod, links, Value::Null).await;
    }
    assert_eq!(nodes_of(&bed, "red", 2).await, ["oak"]);
    bed.finish().await;
}

#[tokio::test]
async fn a_kind_that_cannot_be_listed_delays_only_its_own_pods_and_is_reported() {
    const KIND: &str = "tfjobs.kubeflow.org/v1";
    let mut bed = testbed!([node("oak", 2, 20_000)]);
    let stored = ("kubeflow.org", "v1beta1", "TFJob", "tfjobs", "Namespaced");
    let jobs = bed.define(stored).await;
    jobs.create(json!({"metadata": {"name": "train"}})).await;
    let definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tfjobs.kubeflow.org";
    let old = bed.api.get(definition).await["spec"]["versions"][0].take();
    let versions = json!([old.clone(), old.and("name", "v1").and("storage", false)]);
    let nobody = json!({"url": format!("https://127.0.0.1:{}", free_port())});
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": nobody}});
    bed.api
        .patch(definition, json!({"spec": {"versions": versions, "conversion": conversion}}))
        .await;
    let is_failing = async || {
        let listed = bed.api.send("GET", "/apis/kubeflow.org/v1/tfjobs", None).await;
        listed.is_err_and(|error| error.to_string().contains("conversion webhook"))
    };
    eventually("the list to fail", is_failing).await;

    bed.extender.restart().await;
    bed.start_scheduler();
    let worker = (pod("worker", whole(1)).labelled("training.kubeflow.org/job-name", "train"))
        .labelled("training.kubeflow.org/operator-name", "tfjob-controller");
    bed.create_all([worker, pod("plain", whole(1))]).await;
    bed.running("plain").await;
    bed.api.expect_event("worker", "toposched cannot list tfjobs.kubeflow.org").await;
    assert_eq!(bed.extender.metric(&format!("toposched_failing_kind{{kind=\"{KIND}\"}}")).await, 1);

    let kubeconfig = bed.plane.kubeconfig_of("admin");
    let live = ["--kubeconfig", kubeconfig.to_str().unwrap()];
    let snapshot = toposched(&[&["snapshot"], &live[..]].concat(), "").unwrap();
    for source in [live, ["--snapshot", "-"]] {
        let report = |words: &[&str]| -> Value {
            let mut command = std::process::Command::new(PROGRAM);
            let output =
                run(command.env_clear().args(words).args(source).args(["-o", "json"]), &snapshot);
            serde_json::from_slice(&output.stdout).unwrap()
        };
        assert!(report(&["status"])["failingKinds"][KIND].is_string());
        assert_eq!(report(&["explain", "worker"])["refusals"][0]["reason"], REASON);
        assert_eq!(report(&["doctor"])["findings"][0]["check"], CHECK);
    }

    bed.api
        .patch(definition, json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}))
        .await;
    bed.running("worker").await;
    assert_eq!(bed.extender.api("config").await["failingKinds"], json!({}));
    bed.finish().await;
}

#[tokio::test]
async fn a_kind_whose_watch_is_throttled_is_listed_again_and_does_not_fail() {
    let bed = testbed!([node("oak", 1, 20_000)], Setup::proxied());
    let pods = bed.create_all([pod("ant", slice(6000))]).await;
    bed.proxy.take_requests();
    bed.proxy.cause(|trouble| (trouble.watch_generation, trouble.watches_throttled) = (1, true));
    let lists = std::cell::Cell::new(0);
    eventually("three lists of the quotas", async || {
        assert_eq!(bed.extender.api("config").await["failingKinds"], json!({}));
        let requests = bed.proxy.take_requests();
        lists.update(|sum| sum + requests.iter().filter(|it| it.ends_with("quotas")).count());
        lists.get() >= 3
    })
    .await;
    bed.api.create(QUOTAS, &quota(5000)).await;
    bed.extender.expect_refusal(&pods[0], "oak", "quota").await;
    bed.proxy.cause(|trouble| trouble.watches_throttled = false);
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_that_waits_for_quota_is_not_planned_when_other_pods_end() {
    let bed = testbed!([node("oak", 8, 20_000), node("elm", 8, 20_000)]);
    bed.api.create(QUOTAS, &quota(100_000)).await;
    bed.place(pod("other", whole(1)), "oak").await;
    let gang = bed.create_all((0..12).map(|rank| member("red", rank, 12, whole(1)))).await;
    bed.wait_until_seen(&format!("{QUOTAS}/cards")).await;
    let ask_for_all = async |words: &str| {
        for pod in &gang {
            let verdict = async || format!("{:?}", bed.extender.filter(pod, &["oak", "elm"]).await);
            eventually(words, async || verdict().await.contains(words)).await;
        }
    };
    ask_for_all("the namespace's quota leaves 80000 MiB of card memory, and the pod needs 240000")
        .await;
    bed.delete("other").await;
    ask_for_all("quota leaves 100000").await;
    assert_eq!(bed.extender.metric("toposched_gang_plans_total").await, 0);
    bed.api.patch(&format!("{QUOTAS}/cards"), quota(240_000)).await;
    ask_for_all("Fits").await;
    assert_ne!(bed.extender.metric("toposched_gang_plans_total").await, 0);
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_that_waits_for_room_is_planned_once_for_all_its_members() {
    let bed = testbed!([node("oak", 8, 20_000)]);
    bed.place(pod("other", whole(1)), "oak").await;
    let gang = bed.create_all((0..12).map(|rank| member("red", rank, 12, whole(1)))).await;
    for pod in &gang {
        bed.wait_until_pod_is_seen(name(pod)).await;
    }
    for pod in &gang {
        bed.extender.expect_filtered_out(pod, "oak", "do not all fit").await;
    }
    // The end of the other pod's hand-over may count as freed room, once.
    assert!((1..=2).contains(&bed.extender.metric("toposched_gang_plans_total").await));
    bed.finish().await;
}

#[tokio::test]
async fn a_retry_that_a_policy_denies_is_sent_again() {
    let bed = testbed!([node("oak", 1, 20_000)]);
    bed.place(pod("ant", whole(1)), "oak").await;
    bed.extender
        .expect_filtered_out(&bed.create(pod("bee", whole(1))).await, "oak", "memory")
        .await;
    bed.deny_writes_to("bee", &["pods", "pods/binding"]).await;
    bed.delete("ant").await;
    eventually("the denial", async || {
        bed.extender.process.log().contains("cannot have the pod retried")
    })
    .await;
    bed.api.delete_all(&format!("{ADMISSION}/validatingadmissionpolicybindings")).await;
    eventually("the retry", async || {
        annotation(&bed.api.pod("bee").await, "toposched.io/touched").is_some()
    })
    .await;
    bed.finish().await;
}

#[tokio::test]
async fn hyper_nodes_that_keep_changing_cause_no_list_of_the_nodes() {
    let bed = testbed!([node("oak", 1, 20_000), node("elm", 1, 20_000)], Setup::proxied());
    let hyper_nodes = bed.define(HYPER_NODES).await;
    let over = |node: &str| json!({"tier": 1, "members": [{"type": "Node", "selector": {"exactMatch": {"name": node}}}]});
    hyper_nodes.create(json!({"metadata": {"name": "leaf"}, "spec": over("oak")})).await;
    eventually("the fabric", async || groups_of(&bed, "oak").await == ["leaf"]).await;
    bed.proxy.take_requests();
    for node in ["elm", "oak"].repeat(10).into_iter().chain(["elm"]) {
        bed.api.patch(&format!("{}/leaf", hyper_nodes.path), json!({"spec": over(node)})).await;
    }
    bed.wait_until_seen(&format!("{}/leaf", hyper_nodes.path)).await;
    eventually("the last change", async || {
        groups_of(&bed, "elm").await == ["leaf"] && groups_of(&bed, "oak").await.is_empty()
    })
    .await;
    assert!(!bed.proxy.take_requests().contains(&format!("GET {NODES}")));
    bed.finish().await;
}

#[tokio::test]
async fn a_member_that_is_deleted_during_a_broken_watch_lets_the_rest_of_its_gang_start() {
    let mut bed = testbed!([node("oak", 2, 20_000)], Setup::proxied());
    let member = |name| pod(name, whole(1)).annotated("toposched.io/gang", "red");
    bed.create_all(["ant", "bee", "cat"].map(member)).await;
    for pod in ["ant", "bee", "cat"] {
        bed.wait_until_pod_is_seen(pod).await;
    }
    bed.start_scheduler();
    bed.api.expect_event("cat", "do not all fit").await;
    bed.proxy.cause(|trouble| trouble.watches_stalled = true);
    bed.force_delete("cat").await;
    bed.proxy.cause(|trouble| (trouble.watches_stalled, trouble.watch_generation) = (false, 1));
    assert_eq!([bed.node_of("ant").await, bed.node_of("bee").await], ["oak"; 2]);
    bed.finish().await;
}
