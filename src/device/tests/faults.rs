use super::*;
use crate::device::faults::Source;
use crate::model::FaultLevel::{self, Isolating, Notice, SubHealth};
use crate::model::FaultScope;

/// Each fault of the one node that the ConfigMap speaks of.
fn faults(
    namespace: &str,
    name: &str,
    data: &[(&str, Value)],
) -> Vec<(String, FaultLevel, FaultScope)> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
    let data = data.iter().map(|(key, value)| (key.to_string(), text(value))).collect();
    let [entry] =
        <[_; 1]>::try_from(Source::of(namespace, name).unwrap().parse(&data).unwrap()).unwrap();
    assert_eq!(entry.node, "oak");
    entry
        .report
        .faults
        .into_iter()
        .map(|fault| (fault.code.to_string(), fault.level, fault.scope))
        .collect()
}

fn card(code: &str, level: FaultLevel, card: u32) -> (String, FaultLevel, FaultScope) {
    (code.into(), level, FaultScope::Card { card })
}

fn whole_node(code: &str, level: FaultLevel) -> (String, FaultLevel, FaultScope) {
    (code.into(), level, FaultScope::Node)
}

#[test]
fn dpuinfo_is_read_with_its_nulls_and_its_old_time_format() {
    let read = |report| faults("kube-system", "dpuinfo-oak", &[("DpuInfoCfg", report)]);
    assert_eq!(
        read(
            json!({"DPUInfo": {"DPUList": null, "NodeEvent": null}, "UpdateTime": "2026-07-01T00:00:00Z"})
        ),
        []
    );
    let nics = json!([{"FaultList": null}, {"AffectedNPU": [2], "FaultList": [{"FaultCode": "7%s\n", "FaultLevel": "NewLevel"}]}]);
    let event = json!({"FaultList": [{"FaultCode": 9, "FaultLevel": "SubHealthFault"}]});
    let on_nic = ("7?s".into(), Isolating, FaultScope::Nic { nic: 1, cards: vec![2] });
    assert_eq!(
        read(json!({"DPUInfo": {"DPUList": nics, "NodeEvent": event}})),
        [whole_node("9", SubHealth), on_nic]
    );
}

#[test]
fn device_info_gives_every_list_and_the_switch() {
    let listed = json!([
        {"fault_type": "CardUnhealthy", "npu_name": "Ascend910-1", "fault_code": "A,B", "fault_handling": "SeparateNPU",
         "fault_time_and_level_map": {"A": {"fault_time": 5000, "fault_level": "NotHandleFault"}}},
        {"fault_type": "CardUnhealthy", "npu_name": "Ascend910-2", "fault_code": "C", "fault_handling": "SubHealthFault"},
    ]);
    let lists = json!({
        "huawei.com/Ascend910-Fault": listed.to_string(),
        "huawei.com/Ascend910-Unhealthy": "Ascend910-1,Ascend910-3",
        "huawei.com/Ascend910-Recovering": "Ascend910-4",
        "huawei.com/Ascend910-NetworkUnhealthy": "Ascend910-5",
    });
    let switch = json!({"FaultCode": [r#"{"AssembledFaultCode":"S"}"#], "NodeStatus": "UnHealthy"});
    let data = [
        ("DeviceInfoCfg", json!({"DeviceInfo": {"DeviceList": lists}})),
        ("ManuallySeparateNPU", json!("Ascend910-6")),
        ("SwitchInfoCfg", switch),
    ];
    let expected = [
        card("A", Notice, 1),
        card("B", Isolating, 1),
        card("C", SubHealth, 2),
        card("Unhealthy", Isolating, 3),
        card("Recovering", Isolating, 4),
        ("NetworkUnhealthy".into(), Isolating, FaultScope::CardNetwork { card: 5 }),
        card("ManuallySeparateNPU", Isolating, 6),
        whole_node("S", Isolating),
    ];
    assert_eq!(faults("kube-system", "mindx-dl-deviceinfo-oak", &data), expected);
    let starting = [("DeviceInfoCfg", json!({"DeviceInfo": {"DeviceList": {}}, "SuperPodID": -1}))];
    assert_eq!(
        faults("kube-system", "mindx-dl-deviceinfo-oak", &starting),
        [whole_node("DevicePluginStarting", Isolating)]
    );
}

#[test]
fn clusterd_cannot_hide_a_fault_behind_a_healthy_status() {
    let info = json!({"FaultDevList": [{"FaultCode": ["P"], "FaultLevel": "PreSeparateFault"}], "NodeStatus": "Healthy"});
    let aggregate =
        |name, key: &str, entry: &Value| faults("mindx-dl", name, &[(name, json!({key: entry}))]);
    assert_eq!(
        aggregate("cluster-info-node-cm", "mindx-dl-nodeinfo-oak", &info),
        [whole_node("P", Isolating)]
    );
    assert_eq!(
        faults("mindx-dl", "mindx-dl-nodeinfo-oak", &[("NodeInfo", json!({"NodeInfo": info}))]),
        [whole_node("P", Isolating)]
    );
    let switch = json!({"FaultCode": ["S"], "FaultLevel": "PreSeparate", "NodeStatus": "Healthy"});
    assert_eq!(
        aggregate("cluster-info-switch-0", "mindx-dl-switchinfo-oak", &switch),
        [whole_node("S", SubHealth)]
    );
    let devices = json!({"DeviceList": {"huawei.com/npu-Unhealthy": "npu-7"}});
    assert_eq!(
        aggregate("cluster-info-device-1", "mindx-dl-deviceinfo-oak", &devices),
        [card("Unhealthy", Isolating, 7)]
    );
}

#[test]
fn a_flaw_in_one_part_hides_no_other_and_clears_nothing() {
    let name = "cluster-info-device-0";
    let shard = |oak: Value, elm: Value| {
        let nodes = json!({"mindx-dl-deviceinfo-oak": {"DeviceList": oak}, "mindx-dl-deviceinfo-elm": {"DeviceList": elm}});
        [(name.to_owned(), nodes.to_string())].into()
    };
    let sick = |chip: &str| json!({"huawei.com/Ascend910-Unhealthy": chip});
    let source = Source::of("mindx-dl", name).unwrap();
    let last_good = source.parse(&shard(sick("Ascend910-5"), sick("Ascend910-6"))).ok();
    let flawed = shard(sick("Ascend910-0"), json!({"huawei.com/Ascend910-Fault": "[{"}));
    assert!(source.parse(&flawed).is_err());
    let scopes = |entry: crate::device::faults::NodeReport| {
        entry.report.faults.into_iter().map(|fault| fault.scope).collect::<Vec<_>>()
    };
    let salvaged: Vec<_> = source.salvage(&flawed, last_good).into_iter().map(scopes).collect();
    assert_eq!(
        salvaged,
        [vec![FaultScope::Card { card: 6 }, FaultScope::Node], vec![FaultScope::Card { card: 0 }]]
    );
}
