//! Ascend chips under MindCluster's plugin and under HAMi's.

use crate::harness::fleet::*;
use crate::harness::*;

const REAL: &str = "huawei.com/AscendReal";

fn npus(name: &str, count: u32) -> Value {
    pod(name, json!({A910: count}))
}

/// Each entry is the suffix of a list's key, and its chips.
async fn report_devices(bed: &Testbed, node: &str, lists: &[(&str, &str)], updated: i64) {
    let lists: Value =
        lists.iter().map(|(list, chips)| (format!("{A910}{list}"), json!(chips))).collect();
    let info = json!({"DeviceInfo": {"DeviceList": lists, "UpdateTime": updated}, "SuperPodID": 3, "ServerIndex": 12});
    bed.api
        .put_config_map(
            "kube-system",
            &format!("mindx-dl-deviceinfo-{node}"),
            "DeviceInfoCfg",
            &info.to_string(),
        )
        .await;
}

#[tokio::test]
async fn a_whole_node_pod_gets_its_part_of_hccl_json_and_ranks_are_filled_in() {
    let bed = testbed!([chips("oak", A910, 2, "card-910"), chips("elm", A910, 8, "module")]);
    report_devices(&bed, "oak", &[("", "")], 0).await;
    bed.wait_until_map_is_seen("kube-system", "mindx-dl-deviceinfo-oak").await;
    bed.place(npus("whole", 2).labelled("statefulset.kubernetes.io/pod-name", "train-7"), "oak")
        .await;
    let whole = bed.api.pod("whole").await;
    let configuration =
        annotation(&whole, "ascend.kubectl.kubernetes.io/ascend-910-configuration").unwrap();
    let device = |id: u32| json!({"device_id": id.to_string(), "device_ip": format!("10.8.0.{id}"), "super_device_id": (4000 + id).to_string()});
    let expected = json!({
        "pod_name": "whole", "server_id": whole["metadata"]["uid"], "server_ip": "10.6.0.1", "host_ip": "10.6.0.1",
        "super_pod_id": 3, "rack_id": 0, "server_index": "12", "devices": [device(0), device(1)],
    });
    assert_eq!(serde_json::from_str::<Value>(configuration).unwrap(), expected);
    let summary = |pod: &Value| {
        ["hccl/rankIndex", "distributed-job", REAL]
            .map(|key| annotation(pod, key).unwrap().to_owned())
            .join(" ")
    };
    assert_eq!(summary(&whole), "7 false Ascend910-0,Ascend910-1");

    let member = |name| npus(name, 1).annotated("scheduling.k8s.io/group-name", "job");
    let pods = [
        bed.create(member("ant")).await,
        bed.create(member("bee").annotated(REAL, "Ascend910-7")).await,
    ];
    bed.wait_until_pod_is_seen("bee").await;
    for (pod, expected) in pods.iter().zip(["0 true Ascend910-0", "1 true Ascend910-1"]) {
        bed.extender.bind(pod, "elm").await.unwrap();
        assert_eq!(summary(&bed.running(name(pod)).await), expected);
    }
    bed.finish().await;
}

#[tokio::test]
async fn the_plugins_report_moves_a_hold_once_and_ascend_950_is_told_device_ids() {
    let bed = testbed!([chips("oak", A910, 8, "module"), ascend_950("elm")]);
    bed.create_running(
        npus("ant", 1).with("nodeName", json!("oak")).annotated(A910, "Ascend910-0"),
    )
    .await;
    let holds = async |cards: &[&str]| {
        eventually(&format!("{cards:?}"), async || bed.extender.used().await.keys().eq(cards)).await
    };
    holds(&["oak/Ascend910-0"]).await;
    bed.api.annotate_pod("ant", REAL, "Ascend910-5").await;
    holds(&["oak/Ascend910-5"]).await;
    bed.api.annotate_pod("ant", REAL, "Ascend910-6").await;
    holds(&["oak/Ascend910-5", "oak/Ascend910-6"]).await;
    bed.delete("ant").await;

    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = vec!["elm"]);
    bed.extender
        .bind(&bed.create(pod("bee", json!({"huawei.com/npu": 1}))).await, "elm")
        .await
        .unwrap();
    assert_eq!(annotation(&bed.api.pod("bee").await, "huawei.com/npu"), Some("npu-7"));
    bed.wait_until_pod_is_seen("bee").await;
    holds(&["elm/npu-0"]).await;
    bed.finish().await;
}

#[tokio::test]
async fn f19_every_source_isolates_and_none_clears_anothers_fault() {
    let bed = testbed!([chips("oak", A910, 2, "card-910")]);
    let both = bed.create(npus("both", 2)).await;
    let aggregate = |unhealthy: &str| {
        json!({"mindx-dl-deviceinfo-oak": {"DeviceList": {format!("{A910}-Unhealthy"): unhealthy}}})
            .to_string()
    };
    let shard = "cluster-info-device-0";
    report_devices(&bed, "oak", &[("-Recovering", "Ascend910-0")], 0).await;
    bed.api.put_config_map("mindx-dl", shard, shard, &aggregate("")).await;
    bed.extender.expect_refusal(&both, "oak", "fault Recovering").await;
    bed.api.expect_event("oak", "the fault source deviceinfo has been silent").await;
    assert!(
        bed.extender
            .admin("/metrics")
            .await
            .1
            .contains(r#"toposched_stale_fault_reports{source="deviceinfo"} 1"#)
    );

    bed.api.put_config_map("mindx-dl", shard, shard, &aggregate("Ascend910-0")).await;
    report_devices(&bed, "oak", &[("-Recovering", "")], 0).await;
    bed.extender.expect_refusal(&both, "oak", "fault Unhealthy").await;
    assert_eq!(bed.place(npus("ant", 1), "oak").await, "Ascend910-1");
    bed.delete("ant").await;

    let noded = json!({"NodeInfo": {"FaultDevList": [{"FaultCode": ["2800001F"], "FaultLevel": "SeparateFault"}], "NodeStatus": "UnHealthy"}});
    bed.api
        .put_config_map("mindx-dl", "mindx-dl-nodeinfo-oak", "NodeInfo", &noded.to_string())
        .await;
    bed.api.put_config_map("mindx-dl", shard, shard, "").await;
    bed.extender.expect_refusal(&both, "oak", "isolated by fault 2800001F").await;
    bed.api.delete_all("/api/v1/namespaces/mindx-dl/configmaps").await;
    bed.extender.expect_fit(&both, "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn backup_nics_and_sub_health_strategy() {
    let bed = testbed!([chips("oak", A910, 1, "card-910")]);
    bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[0])).await;
    let ant = bed.create(npus("ant", 1)).await;
    bed.extender.expect_refusal(&ant, "oak", "21000024").await;
    bed.set_topology("machines:\n  - nodes: [oak]\n    nics: {0: [hrn5_1, hrn5_0]}").await;
    bed.extender.expect_fit(&ant, "oak").await;
    bed.delete("ant").await;

    bed.report_faults("oak", &nic_fault("21000023", "SubHealthFault", &[])).await;
    let strict = bed.create(npus("strict", 1).labelled("subHealthyStrategy", "graceExit")).await;
    bed.extender.expect_refusal(&strict, "oak", "21000023").await;
    bed.place(npus("easy", 1).labelled("subHealthyStrategy", "ignore"), "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn f22_the_inventory_follows_the_annotation_else_the_config_map_and_one_plugin_owns_it() {
    let bed = testbed!([chips("oak", A910, 8, "module-910b-8")]);
    let five = bed.create(npus("five", 5)).await;
    bed.api.annotate_node("oak", "baseDeviceInfos", chip_infos(A910, 4)).await;
    bed.extender.expect_refusal(&five, "oak", "only 4 cards").await;
    bed.api.annotate_node("oak", "baseDeviceInfos", Value::Null).await;
    report_devices(&bed, "oak", &[("", "Ascend910-6,Ascend910-3")], 0).await;
    bed.extender.expect_refusal(&five, "oak", "only 2 cards").await;
    assert_eq!(bed.place(npus("ant", 2), "oak").await, "Ascend910-3,Ascend910-6");
    bed.delete("ant").await;

    let register = "hami.io/node-register-Ascend910B3";
    bed.api
        .annotate_node("oak", register, json!(hami_chips("oak", "Ascend910B3", 8)).to_string())
        .await;
    for pod in [npus("bee", 1), pod("cat", b3_slice(1))] {
        bed.extender.expect_refusal(&bed.create(pod).await, "oak", "two device plugins").await;
    }
    bed.api.expect_event("oak", "under HAMi and Ascend chips under MindCluster").await;
    bed.finish().await;
}

#[tokio::test]
async fn f24_four_free_chips_in_four_modules_are_not_two_modules() {
    let bed =
        testbed!([chips("oak", A910, 8, "module-a3-16"), hami_ascend("elm", "Ascend910C", 8)]);
    let c = |name, count: u32| pod(name, json!({"huawei.com/Ascend910C": count}));
    bed.create_running(
        npus("odd", 4)
            .with("nodeName", json!("oak"))
            .annotated(A910, "Ascend910-1,Ascend910-3,Ascend910-5,Ascend910-7"),
    )
    .await;
    let record: String =
        [1, 3, 5, 7].map(|chip| format!("elm-{chip},Ascend910C,65536,0:")).concat() + ";";
    bed.create_running(
        c("odd-c", 4)
            .with("nodeName", json!("elm"))
            .annotated("hami.io/Ascend910C-devices-allocated", &record),
    )
    .await;
    for (pod, node) in [(npus("ant", 4), "oak"), (c("bee", 4), "elm")] {
        bed.extender.expect_refusal(&bed.create(pod).await, node, "in whole groups of 2").await;
    }
    // The job's own policy wins over the machine's.
    assert_eq!(
        bed.place(npus("cat", 3).annotated("huawei.com/schedule_policy", "chip1-node8"), "oak")
            .await
            .matches(',')
            .count(),
        2
    );
    bed.finish().await;
}

#[tokio::test]
async fn f16_f19_f22_hami_books_the_template_on_healthy_registered_chips() {
    let bed = testbed!([hami_ascend("oak", "Ascend910B3", 3)]);
    let mut chips = hami_chips("oak", "Ascend910B3", 2);
    chips[0].as_object_mut().unwrap().remove("health");
    bed.api
        .annotate_node("oak", "hami.io/node-register-Ascend910B3", json!(chips).to_string())
        .await;
    bed.extender
        .expect_refusal(&bed.create(pod("three", json!({B3: 3}))).await, "oak", "only 2 cards")
        .await;
    for name in ["a", "b", "c", "d"] {
        assert_eq!(bed.place(pod(name, b3_slice(9000)), "oak").await, "oak-1,Ascend910B3,16384,0:");
    }
    let infos: Value =
        serde_json::from_str(annotation(&bed.api.pod("a").await, B3).unwrap()).unwrap();
    assert_eq!(infos, json!([{"UUID": "oak-1", "temp": "vir05_1c_16g", "memory": 16384}]));
    bed.extender
        .expect_refusal(&bed.create(pod("fifth", b3_slice(9000))).await, "oak", "unhealthy")
        .await;

    bed.delete("d").await;
    let soft = bed
        .create(
            pod("soft", b3_slice(9000))
                .annotated("huawei.com/vnpu-mode", "hami-core")
                .annotated("hami.io/use-Ascend910B3-uuid", "oak-1"),
        )
        .await;
    bed.extender.expect_refusal(&soft, "oak", "another policy or mode").await;
    bed.api.annotate_node("oak", "hami-vnpu-core", "false").await;
    bed.extender.expect_refusal(&soft, "oak", "mode selectors").await;
    bed.finish().await;
}

#[tokio::test]
async fn f16_mindclusters_templates_count_cores_cpus_and_groups() {
    let bed = testbed!([templates("oak", 1), templates("elm", 2)]);
    let high = |name| template_pod(name, 4).labelled("vnpu-level", "high");
    assert_eq!(bed.place(high("ant"), "oak").await, "0-vir04");
    assert_eq!(
        bed.place(high("bee"), "oak").await,
        "0-vir04_3c",
        "only three of seven CPUs are left"
    );
    bed.extender
        .expect_refusal(&bed.create(template_pod("cat", 1)).await, "oak", "core free")
        .await;
    bed.delete("ant").await;
    bed.delete("bee").await;
    assert_eq!(bed.place(template_pod("whole", 16), "elm").await, "0,1");

    for group in 0..3 {
        let slice = template_pod(&format!("one-{group}"), 1)
            .with("nodeName", json!("oak"))
            .annotated("huawei.com/npu-core", "0-vir01");
        bed.create_running(slice.annotated(REAL, &format!("Ascend310P-1c-10{group}-0_{group}")))
            .await;
    }
    bed.extender
        .expect_refusal(&bed.create(template_pod("four", 4)).await, "oak", "another policy or mode")
        .await;
    bed.place(template_pod("two", 2), "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn soft_share_fills_one_chip_under_one_policy() {
    let bed = testbed!([soft_share("oak", 2)]);
    assert_eq!(bed.place(soft_pod("ant", 40, 60_000, "elastic"), "oak").await, "Ascend910-0");
    assert_eq!(bed.place(soft_pod("bee", 40, 5536, "elastic"), "oak").await, "Ascend910-0");
    assert_eq!(bed.place(soft_pod("cat", 10, 1, "fixed-share"), "oak").await, "Ascend910-1");
    for (pod, reason) in [
        (soft_pod("dog", 10, 1, "elastic"), "another policy"),
        (soft_pod("eel", 10, 1, "fixed-share").labelled(CORE_QUOTA, "20"), "must equal the label"),
        (npus("whole", 1), "that the pod can use"),
    ] {
        bed.extender.expect_refusal(&bed.create(pod).await, "oak", reason).await;
    }
    bed.finish().await;
}

#[tokio::test]
async fn slices_escape_the_rules_for_whole_chips_and_take_their_labels_from_the_pod_group() {
    let a3 = soft_share("oak", 16).labelled("servertype", "Ascend910A3-24");
    let bed = testbed!([a3, chips("elm", A910, 8, "").labelled("servertype", "Ascend910A3-24")]);
    bed.extender.expect_refusal(&bed.create(npus("odd", 3)).await, "elm", "not allow 3").await;

    let groups = bed.define(VOLCANO_GROUPS).await;
    let labels =
        soft_pod("", 30, 8000, "elastic").labelled("deploy-name", "web")["metadata"]["labels"]
            .take();
    groups
        .create(json!({"metadata": {"name": "web", "labels": labels}, "spec": {"minMember": 2}}))
        .await;
    bed.wait_until_seen(&format!("{}/web", groups.path)).await;
    for name in ["ant", "bee"] {
        let pod = npus(name, 30)
            .labelled("deploy-name", "web")
            .annotated("scheduling.k8s.io/group-name", "web");
        bed.place(pod, "oak").await;
    }
    bed.finish().await;
}

#[tokio::test]
async fn dynamic_vnpu_keeps_cut_chips_believes_the_report_and_closes_with_its_plugin() {
    let cut =
        json!({"Ascend310P-1c-100-0": {}, "Ascend310P-1c-101-0": {}, "Ascend310P-1c-100-1": {}});
    let bed = testbed!([templates("oak", 2).annotated("baseDeviceInfos", &cut.to_string())]);
    let moved = template_pod("ant", 8)
        .annotated("huawei.com/npu-core", "0")
        .annotated(REAL, "Ascend310P-1");
    bed.create_running(moved.with("nodeName", json!("oak"))).await;
    eventually("the reported chip", async || bed.extender.used().await.contains_key("oak/1")).await;
    assert_eq!(bed.place(template_pod("bee", 2), "oak").await, "0-vir02_1c");
    bed.api.delete_all(PODS).await;

    let status = json!({"status": {"allocatable": {"huawei.com/npu-core": 0}}});
    bed.api.patch(&format!("{NODES}/oak/status"), status).await;
    bed.extender
        .expect_refusal(&bed.create(template_pod("cat", 2)).await, "oak", "no healthy card")
        .await;
    bed.finish().await;
}
