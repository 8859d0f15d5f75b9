//! The faults on a Node object.

use super::*;
use crate::device::faults::on_node;
use crate::policy::Policies;

/// Each fault of a node of the two cards `GPU-a` and `GPU-b`, as its level, code and place.
fn faults_under(policy: &str, labels: Value, conditions: Value) -> Vec<String> {
    let card =
        |id, index| json!({"id": id, "index": index, "count": 10, "devmem": 1000, "health": true});
    let annotations = json!({"hami.io/node-nvidia-register": json!([card("GPU-a", 0), card("GPU-b", 1)]).to_string()});
    let node = json!({"metadata": {"annotations": annotations, "labels": labels}, "status": {"conditions": conditions}});
    let (mut reading, rules) =
        (read_node(node.clone(), ""), Policies::parse(policy).unwrap().fault_rules());
    let reports = on_node::read(&serde_json::from_value(node).unwrap(), &mut reading, &rules);
    let faults = reports.iter().flat_map(|report| report.faults.iter().map(move |it| (report, it)));
    faults
        .map(|(report, it)| format!("{:?} {} on {}", it.level, it.code, report.place_of(it, None)))
        .collect()
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!([{"type": kind, "status": status, "reason": reason, "message": message}])
}

#[test]
fn each_built_in_source_is_read() {
    let cut = "ErrorCode:13 GPU:0 Recommended Action=NONE;ErrorCode:48 ErrorCode:31 GPU:1 Recommended Action=NONE;ErrorCode:79 GPU_UUID:GP";
    for (kind, status, reason, message, expected) in [
        (
            "SysLogsXIDError",
            "True",
            "",
            "ErrorCode:119 GPU:0 GPU_UUID:GPU-b PCI:0000:17:00 timeout Recommended Action=COMPONENT_RESET;",
            "Isolating XID119 on card 1",
        ),
        ("SysLogsXIDError", "True", "", cut, "Notice XID13 on card 0, Isolating XID48 on card 1"),
        ("SysLogsXIDError", "False", "", "No Health Failures", ""),
        ("SysLogsXIDError", "Unknown", "", "", ""),
        (
            "SysLogsSXIDError",
            "True",
            "",
            "ErrorCode:13 SXid 13 NVSWITCH:2 Recommended Action=NONE;",
            "Isolating SysLogsSXIDError on the node",
        ),
        (
            "GpuMemWatch",
            "True",
            "",
            "ErrorCode:DCGM_FR_VOLATILE_DBE GPU:0 GPU:1 Recommended Action=NONE;",
            "Isolating GpuMemWatch on card 0, Isolating GpuMemWatch on card 1",
        ),
        ("GpuThermalWatch", "True", "", "GPU:7 hot; very", "SubHealth GpuThermalWatch on the node"),
        (
            "SysLogsGPUFallenOff",
            "True",
            "",
            "GPU_UUID:GPU-c Recommended Action=NONE;",
            "Isolating SysLogsGPUFallenOff on card GPU-c",
        ),
        (
            "AcceleratedHardwareReady",
            "False",
            "NvidiaXID79Error",
            "",
            "Isolating XID79 on the node",
        ),
        (
            "AcceleratedHardwareReady",
            "False",
            "DCGMError",
            "",
            "Isolating AcceleratedHardwareReady on the node",
        ),
        ("AcceleratedHardwareReady", "True", "", "", ""),
        (
            "XIDErrors",
            "True",
            "",
            "NVRM: Xid (PCI:0001:00:00): 31, pid=7",
            "Notice XID31 on the node",
        ),
        ("IBLinkFlapping", "True", "", "", "SubHealth IBLinkFlapping on the node's network"),
        ("GpuRowRemap", "True", "", "", "Isolating GpuRowRemap on the node"),
        ("Ready", "False", "", "", "Isolating NodeNotReady on the node"),
        ("MemoryPressure", "True", "", "", ""),
    ] {
        assert_eq!(
            faults_under("", json!({}), condition(kind, status, reason, message)).join(", "),
            expected
        );
    }
}

#[test]
fn the_policy_changes_the_level_of_a_condition_and_of_an_xid() {
    let policy =
        "faults: {xids: {79: SubHealth}, conditions: {acceleratedhardwareready: {level: notice}}}";
    let read = |reason| {
        faults_under(policy, json!({}), condition("AcceleratedHardwareReady", "False", reason, ""))
    };
    assert_eq!(read("NvidiaXID79Error"), ["SubHealth XID79 on the node"]);
    assert_eq!(read("NvidiaXID7Error"), ["Notice XID7 on the node"]);
    let named = Policies::parse("policies: {mine: {faults: {xids: {79: notice}}}}");
    assert!(named.unwrap_err().to_string().contains("top level"));
}

#[test]
fn an_xid_may_be_written_as_the_events_name_it() {
    let fault = condition("AcceleratedHardwareReady", "False", "NvidiaXID79Error", "");
    let read = faults_under("faults: {xids: {Xid79: notice}}", json!({}), fault);
    assert_eq!(read, ["Notice XID79 on the node"]);
    let error = Policies::parse("faults: {xids: {ecc: notice}}").unwrap_err().to_string();
    assert!(error.contains("is not an XID, such as 79"), "{error}");
}

#[test]
fn a_driver_upgrade_isolates_only_while_it_is_under_way() {
    let read =
        |state| faults_under("", json!({"nvidia.com/gpu-driver-upgrade-state": state}), json!([]));
    let states = ["upgrade-done", "upgrade-required", "drain-required", "upgrade-failed"];
    assert_eq!(
        states.map(|state| read(state).concat()),
        [
            "",
            "",
            "Isolating DriverUpgrade on the node",
            "Isolating DriverUpgradeFailed on the node"
        ]
    );
}
