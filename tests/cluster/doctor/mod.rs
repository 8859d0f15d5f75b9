//! `doctor` on a real API server: a healthy cluster has no finding, and each break has just its own.

mod breaks;
mod healthy;

use std::collections::BTreeSet;
use std::process::Command;

use crate::harness::control_plane::ControlPlane;
use crate::harness::*;
use breaks::Break;
use healthy::Objects;

fn collection(object: &Value) -> String {
    let (api, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
    let root = if api == "v1" { "/api" } else { "/apis" };
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .map(|namespace| format!("/namespaces/{namespace}"));
    format!("{root}/{api}{}/{}s", namespace.unwrap_or_default(), kind.replace("policy", "policie"))
}

async fn change(api: &Api, Objects(from): &Objects, Objects(to): &Objects) {
    let path = |object: &Value| format!("{}/{}", collection(object), name(object));
    for object in from.iter().filter(|object| !to.contains(object)) {
        api.delete_all(&path(object)).await;
    }
    for object in to.iter().filter(|object| !from.contains(object)) {
        api.create(&collection(object), object).await;
        if let Some(status) = object.get("status") {
            api.patch(&format!("{}/status", path(object)), json!({"status": status})).await;
        }
    }
}

/// The report, and whether the command succeeded.
fn doctor(args: &[&str], input: &str) -> (Value, bool) {
    let output =
        run(Command::new(PROGRAM).env_clear().args(["doctor", "-o", "json"]).args(args), input);
    (
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")),
        output.status.success(),
    )
}

async fn each_break_has_just_its_finding(breaks: &[Break]) {
    let helm = binaries::helm();
    let plane = ControlPlane::lease().await;
    let (api, healthy, kubeconfig) =
        (plane.api().await, healthy::cluster(&helm), plane.kubeconfig_of("admin"));
    let live = ["--kubeconfig", kubeconfig.to_str().unwrap()];
    Collection::define(
        &api,
        ("npu.openfuyao.com", "v1", "NPUClusterPolicy", "npuclusterpolicies", "Cluster"),
    )
    .await;
    change(&api, &Objects(Vec::new()), &healthy).await;
    assert_eq!(
        doctor(&live, ""),
        (json!({"errors": 0, "warnings": 0, "findings": [], "unread": []}), true)
    );

    let mut present = healthy.clone();
    for (expected, words, cause) in breaks {
        let mut broken = healthy.clone();
        cause(&mut broken);
        change(&api, &std::mem::replace(&mut present, broken), &present).await;
        let (report, succeeded) = doctor(&live, "");
        let found: Vec<String> = list(&report["findings"])
            .iter()
            .map(|finding| format!("{} {}", text(&finding["severity"]), text(&finding["check"])))
            .collect();
        assert_eq!(found.join(", "), *expected, "{report}");
        assert!(report.to_string().contains(words), "{words} in {report}");
        assert_eq!(succeeded, !expected.starts_with("error"));
        let snapshot = toposched(&[&["snapshot"], &live[..]].concat(), "").unwrap();
        assert_eq!(doctor(&["--snapshot", "-"], &snapshot).0, report, "from a snapshot");
    }
    change(&api, &present, &Objects(Vec::new())).await;
    plane.give_back().await;
}

#[tokio::test]
async fn doctor_finds_each_break_between_hardware_and_kubelet() {
    each_break_has_just_its_finding(&breaks::NODES).await;
}

#[tokio::test]
async fn doctor_finds_each_break_in_config_maps_and_records() {
    each_break_has_just_its_finding(&breaks::DATA).await;
}

#[tokio::test]
async fn doctor_finds_each_break_in_schedulers_and_webhooks() {
    each_break_has_just_its_finding(&breaks::SCHEDULERS).await;
}

#[test]
fn every_documented_check_is_caused() {
    let all = breaks::NODES.iter().chain(&breaks::DATA).chain(&breaks::SCHEDULERS);
    let caused: BTreeSet<String> = all
        .filter_map(|(expected, ..)| Some(expected.split_once(' ')?.1.into()))
        .chain([crate::liveness::CHECK.into()])
        .collect();
    assert_eq!(caused, documented("docs/doctor.md", "Checks"));
}

#[test]
fn a_trial_on_any_contract_beside_hami_has_only_warnings() {
    let hami = json!({"metadata": {"name": "hami-scheduler-1", "namespace": "hami"}, "status": {"phase": "Running"}});
    let (report, succeeded) =
        doctor(&["--snapshot", "-"], &dump(fleet::nodes(), [hami], []).to_string());
    let checks: Vec<&str> =
        list(&report["findings"]).iter().map(|finding| text(&finding["check"])).collect();
    assert_eq!((checks, succeeded), (vec!["NotInstalled", "HamiScheduler"], true), "{report}");
}
