//! What MindCluster's jobs, its operator and clusterd expect of their scheduler.

use sha2::{Digest, Sha256};

use super::*;
use crate::harness::fleet::{A910, chips};

const RETRIES: &str = "/api/v1/namespaces/volcano-system/configmaps/vcjob-fault-npu-cm";
const RESET: &str = "/api/v1/namespaces/default/configmaps/reset-config-train";
const SHARD: &str = "cluster-info-device-0";

/// A PodGroup of two pods with these labels, and room for three.
async fn cluster(labels: Value) -> Testbed {
    let mut bed = testbed!(["elm", "fir", "oak"].map(|name| chips(name, A910, 2, "card-910")));
    let group =
        json!({"metadata": {"name": "train-1", "labels": labels}, "spec": {"minMember": 2}});
    bed.define(VOLCANO_GROUPS).await.create(group).await;
    bed.wait_until_seen(&format!("{}/train-1", Collection::of(&bed.api, VOLCANO_GROUPS).path))
        .await;
    bed.start_scheduler();
    bed
}

/// As the operator makes it. Rank 0 is the master.
fn member(rank: usize) -> Value {
    let mut pod = pod(&format!("train-{rank}"), json!({A910: 2}));
    pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "mindxdl.gitee.com/v1", "kind": "AscendJob", "name": "train", "uid": "1", "controller": true}]);
    pod.annotated("scheduling.k8s.io/group-name", "train-1")
        .annotated("hccl/rankIndex", &rank.to_string())
        .labelled("training.kubeflow.org/replica-type", if rank == 0 { "master" } else { "worker" })
}

/// Returns the node of the last.
async fn run(bed: &Testbed, ranks: &[usize]) -> String {
    let mut node = String::new();
    for pod in bed.create_all(ranks.iter().copied().map(member)).await {
        node = bed.node_of(name(&pod)).await;
    }
    node
}

/// `None` for healthy chips, else the level of a fault on chip 0.
fn device_list(level: Option<&str>) -> Value {
    let fault = |level| json!({"fault_type": "CardUnhealthy", "npu_name": "Ascend910-0", "fault_code": "80E01801", "fault_handling": level});
    json!({"DeviceList": {format!("{A910}-Fault"): json!(Vec::from_iter(level.map(fault))).to_string()}})
}

async fn plugin_reports(bed: &Testbed, node: &str, level: Option<&str>) {
    let (name, info) =
        (format!("mindx-dl-deviceinfo-{node}"), json!({"DeviceInfo": device_list(level)}));
    bed.api.put_config_map("kube-system", &name, "DeviceInfoCfg", &info.to_string()).await;
}

async fn label(bed: &Testbed, pod: &str, value: &str) {
    bed.api.patch(&format!("{PODS}/{pod}"), json!({}).labelled("fault-type", value)).await;
}

async fn fail(bed: &Testbed, pod: &str) {
    bed.api.patch(&format!("{PODS}/{pod}/status"), json!({"status": {"phase": "Failed"}})).await;
}

fn set_rights(bed: &Testbed, verb: &str) {
    bed.plane.kubectl(&[verb, "-f", repository("deploy/mindcluster-rbac.yaml").to_str().unwrap()]);
}

async fn grant_rights(bed: &Testbed) {
    let _ = bed
        .api
        .send("POST", "/api/v1/namespaces", Some(&json!({"metadata": {"name": "volcano-system"}})))
        .await;
    bed.api.delete_all("/api/v1/namespaces/volcano-system/configmaps").await;
    set_rights(bed, "apply");
}

async fn finish_without_rights(bed: Testbed) {
    set_rights(&bed, "delete");
    bed.finish().await;
}

/// Waits until the field of `reset.json` has this value, and returns the ConfigMap's data.
async fn expect_reset(bed: &Testbed, field: &str, value: i64) -> Value {
    let read = |data: &Value| text(&data["reset.json"]).parse::<Value>().unwrap()[field] == value;
    eventually(&format!("{field} to be {value}"), async || read(&bed.api.get(RESET).await["data"]))
        .await;
    let data = bed.api.get(RESET).await["data"].take();
    assert_eq!(data["checkCode"], format!("{:x}", Sha256::digest(text(&data["reset.json"]))));
    data
}

#[tokio::test]
async fn only_clusterds_view_evicts_and_under_process_recovery_a_worker_goes_alone() {
    let bed = cluster(json!({OPT_IN: "force", "process-recover-enable": "on"})).await;
    let node = run(&bed, &[0, 1]).await;
    let clusterd_reports = async |node: &str, level| {
        let shard = json!({format!("mindx-dl-deviceinfo-{node}"): device_list(level)});
        bed.api.put_config_map("mindx-dl", SHARD, SHARD, &shard.to_string()).await;
    };
    clusterd_reports(&node, None).await;
    // The node is now in no shard, as happens while they are written.
    clusterd_reports("another", None).await;
    bed.api.put_config_map("mindx-dl", SHARD, SHARD, "{").await;
    plugin_reports(&bed, &node, Some("RestartBusiness")).await;
    bed.api.expect_event(&node, "fault 80E01801 on card 0").await;
    outwait_an_eviction(&bed).await;
    assert_eq!(bed.count_running().await, 2);

    clusterd_reports(&node, Some("RestartBusiness")).await;
    wait_until_gone(&bed, &["train-1"]).await;
    assert_eq!(survivors(&bed).await, ["train-0"]);
    let mut unranked = member(1);
    unranked["metadata"]["annotations"].as_object_mut().unwrap().remove("hccl/rankIndex");
    bed.create(unranked).await;
    assert_eq!(annotation(&bed.running("train-1").await, "hccl/rankIndex"), Some("1"));

    label(&bed, "train-0", "Separate").await;
    wait_until_gone(&bed, &["train-0", "train-1"]).await;
    run(&bed, &[0, 1]).await;
    bed.finish().await;
}

#[tokio::test]
async fn a_graceful_exit_from_sub_health_is_announced_first_and_withdrawn_afterwards() {
    let bed = cluster(json!({OPT_IN: "force", "subHealthyStrategy": "graceExit"})).await;
    grant_rights(&bed).await;
    bed.api
        .put_config_map(
            "default",
            "reset-config-train",
            "reset.json",
            r#"{"RetryTime":4,"FaultFlushing":false}"#,
        )
        .await;
    bed.create(member(0).with("terminationGracePeriodSeconds", json!(3600))).await;
    let node = run(&bed, &[1]).await;
    plugin_reports(&bed, &node, Some("SubHealthFault")).await;
    wait_until_gone(&bed, &["train-1"]).await;
    assert!(
        text(&expect_reset(&bed, "GracefulExit", 1).await["reset.json"]).contains("FaultFlushing")
    );
    assert_eq!(bed.api.pod("train-0").await["metadata"]["deletionGracePeriodSeconds"], 3600);
    bed.force_delete("train-0").await;
    run(&bed, &[0, 1]).await;
    expect_reset(&bed, "GracefulExit", 0).await;
    expect_reset(&bed, "RetryTime", 4).await;
    finish_without_rights(bed).await;
}

#[tokio::test]
async fn each_pod_gets_the_treatment_that_its_labels_ask_for() {
    let bed = testbed!([chips("oak", A910, 8, "module-910b-8")]);
    for (card, (name, mode, strategy)) in (0..).zip([
        ("exits", "grace", "forceExit"),
        ("external", "external-force", "ignore"),
        ("ignores", "force", "ignore"),
        ("software", "force", "forceExit"),
        ("switches", "force", "hotSwitch"),
    ]) {
        let pod = pod(name, json!({A910: 1})).annotated(A910, &format!("Ascend910-{card}"));
        let pod =
            pod.with("nodeName", json!("oak")).with("terminationGracePeriodSeconds", json!(3600));
        bed.create_running(pod.labelled(OPT_IN, mode).labelled("subHealthyStrategy", strategy))
            .await;
    }
    plugin_reports(&bed, "oak", Some("SubHealthFault")).await;
    for (pod, value) in [
        ("external", "Separate"),
        ("ignores", "SubHealth"),
        ("software", "software"),
        ("switches", "SubHealth"),
    ] {
        label(&bed, pod, value).await;
    }
    wait_until_gone(&bed, &["exits"]).await;
    let status = async || {
        annotation(&bed.api.pod("external").await, "huawei.com/pod-status").map(String::from)
    };
    eventually("the mark", async || status().await.is_some()).await;
    assert_eq!(status().await.unwrap(), "Unhealthy-RelationFaultSeparate");
    bed.let_controller_act("recovery").await;
    assert_eq!(survivors(&bed).await, ["external", "ignores", "software", "switches"]);
    bed.finish().await;
}

#[tokio::test]
async fn in_a_hot_switch_the_backup_starts_beside_the_old_pod_which_then_goes_alone() {
    let bed = cluster(
        json!({OPT_IN: "grace", "subHealthyStrategy": "hotSwitch", "process-recover-enable": "on"}),
    )
    .await;
    let node = run(&bed, &[0, 1]).await;
    plugin_reports(&bed, &node, Some("SubHealthFault")).await;
    let in_flow = |pod: Value| pod.annotated("inHotSwitchFlow", "true");
    bed.api
        .patch(
            &format!("{PODS}/train-1"),
            in_flow(json!({})).annotated("backupNewPodName", "train-1-hot"),
        )
        .await;
    bed.create(in_flow(renamed(&member(1), "train-1-hot")).annotated("podType", "backup")).await;
    assert_eq!(annotation(&bed.running("train-1-hot").await, "hccl/rankIndex"), Some("1"));
    assert_eq!(bed.count_running().await, 3);
    bed.api.annotate_pod("train-1", "needVolcanoOpe", "delete").await;
    wait_until_gone(&bed, &["train-1"]).await;
    assert_eq!(survivors(&bed).await, ["train-0", "train-1-hot"]);
    bed.finish().await;
}

#[tokio::test]
async fn failed_pods_are_retried_as_often_as_the_label_says_also_across_a_restart() {
    let mut bed =
        cluster(json!({OPT_IN: "force", "fault-retry-times": "2", "pod-rescheduling": "on"})).await;
    bed.api.put_config_map("default", "reset-config-train", "reset.json", "{}").await;
    run(&bed, &[0, 1]).await;
    bed.api.expect_event("train-1", "mindcluster.enabled").await;
    grant_rights(&bed).await;
    bed.extender.restart().await;
    let expect_left = async |bed: &Testbed, times: usize| {
        let counts = json!({"default/train-1": {"UUID": "1", "Times": times}});
        let agrees = |map: Value| {
            text(&map["data"]["remain-retry-times"]).parse::<Value>().unwrap() == counts
        };
        eventually(&format!("{times} retries"), async || {
            bed.api.send("GET", RETRIES, None).await.is_ok_and(agrees)
        })
        .await;
    };
    expect_left(&bed, 2).await;
    eventually("the first placement", async || {
        bed.api.get(RESET).await["data"]["restartType"] == "podReschedule"
    })
    .await;

    fail(&bed, "train-1").await;
    expect_left(&bed, 1).await;
    assert_eq!(bed.api.list(PODS).await.len(), 1);
    run(&bed, &[1]).await;
    expect_reset(&bed, "RetryTime", 1).await;

    // A master takes its job with it, and two failures at once cost one retry.
    tokio::join!(fail(&bed, "train-0"), fail(&bed, "train-1"));
    expect_left(&bed, 0).await;
    run(&bed, &[0, 1]).await;
    expect_reset(&bed, "RetryTime", 0).await;

    bed.extender.restart().await;
    fail(&bed, "train-1").await;
    bed.api.expect_event("train-1", "NoRetryLeft").await;
    assert_eq!(bed.api.list(PODS).await.len(), 2);
    finish_without_rights(bed).await;
}

#[tokio::test]
async fn a_recovered_chip_is_withheld_until_the_operator_releases_it() {
    let list = "huawei.com/Ascend910-Recover";
    let bed = testbed!([chips("oak", A910, 4, "half").labelled(list, "3.0.1")]);
    assert_eq!(bed.place(pod("ant", json!({A910: 1})), "oak").await, "Ascend910-2");
    let bee = bed.create(pod("bee", json!({A910: 1}))).await;
    bed.extender.expect_refusal(&bee, "oak", "AwaitingRelease").await;
    bed.api.patch(&format!("{NODES}/oak"), json!({}).labelled(list, "")).await;
    bed.extender.expect_fit(&bee, "oak").await;
    bed.finish().await;
}
