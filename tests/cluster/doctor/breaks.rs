//! Ways to break the healthy cluster, each with the one finding that it should cause.

use super::healthy::{Objects, RANK_TABLE};
use crate::harness::*;

/// Severity and check, a part of the finding's words, and the break.
pub type Break = (&'static str, &'static str, fn(&mut Objects));

const HOOKS: &str = "MutatingWebhookConfiguration";
const VOLCANO: &str = "volcano-scheduler-configmap";
const SCHEDULER: &str = "toposched-scheduler";

fn add_hami(all: &mut Objects, flag: &str) {
    all.add_program("kube-system", "hami-scheduler-1", json!({"containers": [{"name": "vgpu-scheduler-extender", "image": "hami", "command": ["scheduler", flag]}]}));
}

fn add_claim_webhook(all: &mut Objects) {
    all.0.extend(read_yaml("deploy/dra/webhook.yaml"));
    all.replace(HOOKS, "toposched-claims", "SECRET", "secret");
}

fn make_plugin_unready(all: &mut Objects) {
    let status = json!({"conditions": [{"type": "Ready", "status": "False"}]});
    all.patch("Pod", "hami-device-plugin-1", json!({"status": status}));
}

fn add_plugin_config(all: &mut Objects, entries: &str) {
    let text = format!("{{\n\t\"nodeconfig\": [{entries}]\r\n}}\n");
    all.0.push(config_map("kube-system", "hami-device-plugin", "config.json", &text));
}

pub const NODES: [Break; 30] = [
    ("warning UnservedCards", "enflame.com/gcu of Enflame", |all| {
        all.add_node(bare_node("gcu", json!({"enflame.com/gcu": 8})))
    }),
    ("error UnservedCards", "upgrade the plugin to v2.10", |all| {
        all.replace("Node", "oak", "hami-core", "mig")
    }),
    ("warning NodeNotReady", "not reachable", |all| {
        all.patch("Node", "oak", json!({"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]}}));
        make_plugin_unready(all);
    }),
    ("error Contested", "nvidia-device-plugin-1", |all| {
        all.add_program(
            "kube-system",
            "nvidia-device-plugin-1",
            json!({"nodeName": "oak", "containers": [{"name": "main", "image": "plugin"}]}),
        )
    }),
    ("warning AllocatableMismatch", "offers 160 of metax-tech.com/gpu, and only 128", |all| {
        let offer = json!({"metax-tech.com/gpu": 160, "metax-tech.com/sgpu": 0});
        all.patch("Node", "c500", json!({"status": {"allocatable": offer}}));
    }),
    ("warning AllocatableMismatch", "withdrawn 3 of its 8", |all| {
        let resources = json!({"capacity": {"metax-tech.com/gpu": 8}, "allocatable": {"metax-tech.com/gpu": 5, "metax-tech.com/sgpu": 0}});
        all.patch("Node", "c500", json!({"status": resources}));
    }),
    ("", "", |all| {
        all.add_node(
            bare_node("vfio", json!({"nvidia.com/GA100_A100_PCIE_40GB": 8}))
                .labelled("nvidia.com/gpu.present", "true"),
        )
    }),
    ("", "", |all| {
        all.add_node(
            bare_node("spared", json!({}))
                .labelled("nvidia.com/gpu.present", "true")
                .labelled("gpu", "off"),
        )
    }),
    ("error OperatorComponent", "driver is pending", |all| {
        all.replace("NPUClusterPolicy", "cluster", "running", "pending")
    }),
    ("error OperatorComponent", "not ready", |all| {
        all.replace("NPUClusterPolicy", "cluster", "Ready", "NotReady")
    }),
    ("error DriverNotReady", "maca.ready", |all| {
        all.patch(
            "Node",
            "c500",
            json!({"metadata": {"labels": {"metax-tech.com/maca.ready": "false"}}}),
        );
        all.remove("Pod", "metax-gpu-device-1");
    }),
    ("warning NoDevicePlugin", "no MetaX device plugin", |all| {
        all.remove("DaemonSet", "metax-gpu-device");
        all.add_node(bare_node("new", json!({})).labelled("metax-tech.com/gpu.installed", "true"));
    }),
    ("error PluginNotSelected", "not have the label gpu=on", |all| {
        all.add_node(
            bare_node("new", json!({}))
                .labelled("feature.node.kubernetes.io/pci-0302_10de.present", "true"),
        )
    }),
    ("error PluginNotSelected", "taint team", |all| {
        all.add_node(
            bare_node("new", json!({}))
                .labelled("accelerator", "huawei-Ascend910")
                .with("taints", json!([{"key": "team", "effect": "NoSchedule"}])),
        );
    }),
    ("error PluginNotRunning", "has no pod there", |all| all.remove("Pod", "hami-device-plugin-1")),
    ("error PluginNotRunning", "not ready", |all| {
        make_plugin_unready(all);
        all.patch("Node", "oak", json!({"status": {"allocatable": whole(0)}}));
    }),
    ("error PluginIgnoresScheduler", "-volcanoType=true", |all| {
        all.replace("Pod", "ascend-device-plugin-daemonset-1", " -volcanoType=true", "")
    }),
    ("error PluginIgnoresScheduler", "sets enablegetpreferredallocation", |all| {
        let entry =
            r#"{"name": "oak", "devicesplitcount": 10, "enableGetPreferredAllocation": true}"#;
        add_plugin_config(all, entry)
    }),
    ("", "", |all| {
        let entries = r#"{"name": "oak", "enablegetpreferredallocation": false},
            {"name": "your-node-name", "enablegetpreferredallocation": true}"#;
        add_plugin_config(all, entries)
    }),
    ("error AllocatableMismatch", "a restart erases the error", |all| {
        all.patch("Node", "oak", json!({"status": {"allocatable": whole(10)}}))
    }),
    (
        "error AllocatableMismatch",
        "offers 30 of nvidia.com/gpu, but 20 are registered, on 2 cards",
        |all| all.patch("Node", "oak", json!({"status": {"allocatable": whole(30)}})),
    ),
    ("error NoCardsRegistered", "hami-device-plugin-1", |all| {
        all.annotate("Node", "oak", REGISTER, Value::Null)
    }),
    ("error UnreadableInventory", REGISTER, |all| all.annotate("Node", "oak", REGISTER, "[")),
    ("error Contested", "both", |all| {
        all.annotate("Node", "atlas", "hami.io/node-register-Ascend910B3", "[]")
    }),
    ("warning InvalidNodeData", "node-nvidia-score", |all| {
        all.annotate("Node", "oak", "hami.io/node-nvidia-score", "[")
    }),
    (
        "error AllocatableMismatch",
        "offers 10 of nvidia.com/gpu, but 20 are registered, on 2 healthy cards",
        |all| all.patch("Node", "oak", json!({"status": {"allocatable": whole(10)}})),
    ),
    ("error AllocatableMismatch", "of 0", |all| {
        all.patch("Node", "atlas", json!({"status": {"allocatable": {fleet::A910: 0}}}))
    }),
    ("error PodsRejected", "rejected 6 pods in a row", |all| {
        let note = format!("6 since {:.0}", k8s_openapi::jiff::Timestamp::now());
        all.annotate("Node", "oak", "toposched.io/rejected-pods", note)
    }),
    ("error StaleLock", "for pod default/gone", |all| {
        all.annotate("Node", "oak", LOCK, "2020-01-01T00:00:00Z,default,gone")
    }),
    ("error HandOverOverdue", "default/late", |all| {
        let late = resident("late", "oak", &[1], 100, 0)
            .annotated(TO_ALLOCATE, "oak-1,NVIDIA,100,0:;")
            .annotated("hami.io/bind-time", "1600000000");
        all.add_pod("default", late.and("status", json!({"phase": "Pending"})));
        all.annotate("Node", "oak", LOCK, "2020-09-13T12:26:40Z,default,late");
    }),
];

pub const DATA: [Break; 20] = [
    (
        "error CardFault",
        "fault XID79 on the node (NvidiaXID79Error); still running there: default/chat",
        |all| {
            let condition = json!({"type": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID79Error"});
            all.patch("Node", "oak", json!({"status": {"conditions": [condition]}}))
        },
    ),
    ("warning CardFault", "fault CardUnhealthy on card 1", |all| {
        let mut registered = cards("oak", 2, 8000);
        registered[1]["health"] = json!(false);
        all.annotate("Node", "oak", REGISTER, json!(registered).to_string());
        all.patch("Node", "oak", json!({"status": {"allocatable": whole(10)}}));
    }),
    ("", "", |all| all.annotate("Node", "oak", "toposched.io/maintenance", "new fans")),
    ("warning UnservedLabel", "does not read elastic-scheduling", |all| {
        all.patch("Pod", "trainer", json!({}).labelled("elastic-scheduling", "on"))
    }),
    ("warning UnservedLabel", "unknown value `Grace`", |all| {
        all.patch("Pod", "trainer", json!({}).labelled("fault-scheduling", "Grace"))
    }),
    ("warning UnservedLabel", "fault-retry-times restarts no pod", |all| {
        all.patch("Pod", "trainer", json!({}).labelled("fault-retry-times", "3"))
    }),
    ("warning OrphanedFaultReport", "gone, which does not exist", |all| {
        all.0.push(config_map("kube-system", "dpuinfo-gone", "DpuInfoCfg", NO_FAULT))
    }),
    ("error InvalidFaultReport", "DpuInfoCfg", |all| {
        all.replace("ConfigMap", "dpuinfo-atlas", "DPUInfo", "Info")
    }),
    ("warning StaleFaultSource", "dpuinfo has been silent", |all| {
        all.patch(
            "ConfigMap",
            "dpuinfo-atlas",
            json!({"data": {"DpuInfoCfg": r#"{"DPUInfo":{},"UpdateTime":1600000000000}"#}}),
        )
    }),
    ("error InvalidPolicy", "did you mean `links`", |all| {
        all.replace("ConfigMap", "toposched-policy", "links", "linsk")
    }),
    ("error InvalidTopology", "line 1", |all| {
        all.replace("ConfigMap", "toposched-topology", "levels", "level")
    }),
    ("warning MatchesNothing", "`nowhere`", |all| {
        all.replace(
            "ConfigMap",
            "toposched-topology",
            "levels",
            "down: [{nodes: [nowhere], cards: [0]}]\\nlevels",
        )
    }),
    ("error InvalidDeviceConfig", "device-config.yaml", |all| {
        all.replace("ConfigMap", "hami-scheduler-device", ": 0", ": many")
    }),
    ("error UnrecordedPod", "default/chat", |all| {
        all.annotate("Pod", "chat", ALLOCATED, Value::Null)
    }),
    (
        "error OverPromised",
        "card 0 has 8000 MiB, and 9000 are promised to default/chat, default/twin",
        |all| all.add_pod("default", resident("twin", "oak", &[0], 4000, 0)),
    ),
    ("error LostCard", "oak-7", |all| all.replace("Pod", "chat", "oak-0", "oak-7")),
    ("error CardsDiffer", "reports Ascend910-2,Ascend910-3", |all| {
        all.annotate("Pod", "trainer", "huawei.com/AscendReal", "Ascend910-2,Ascend910-3")
    }),
    ("error RankTable", "is missing", |all| {
        all.annotate("Pod", "trainer", RANK_TABLE, Value::Null)
    }),
    ("error RankTable", "no device_ip for chip 1", |all| {
        all.replace("Pod", "trainer", "10.8.0.1", "")
    }),
    ("warning RankTable", "does not list chip 0", |all| {
        all.annotate("Pod", "trainer", RANK_TABLE, r#"{"server_id":"1","devices":[]}"#);
        all.annotate("Pod", "trainer", "distributed-job", "false");
    }),
];

pub const SCHEDULERS: [Break; 34] = [
    ("warning NotInstalled", "trial", |all| {
        all.0.retain(|object| {
            !name(object).contains("toposched")
                && !name(object).contains("volcano")
                && name(object) != "cluster"
        })
    }),
    ("error NotRunning", "no replica", |all| {
        all.patch("Pod", "toposched-1", json!({"status": {"phase": "Pending"}}))
    }),
    ("error NotRunning", "scaled to zero, so its webhooks refuse", |all| {
        all.remove("Pod", "toposched-1");
        all.patch("Deployment", "toposched", json!({"spec": {"replicas": 0}}))
    }),
    ("error NoPodWebhook", "admission.enabled=true", |all| {
        all.add_workload(
            "Deployment",
            "kube-system",
            "hami-scheduler",
            &pod("x", json!({}))["spec"],
        );
        all.patch("Deployment", "hami-scheduler", json!({"spec": {"replicas": 0}}));
        all.get(HOOKS, "toposched")["webhooks"].as_array_mut().unwrap().remove(0);
    }),
    ("error FailingCalls", "default/waiting", |all| {
        let message = "failed calling webhook \"binding-fallback.toposched.io\": x509: certificate signed by unknown authority";
        let condition = json!({"type": "PodScheduled", "status": "False", "message": message});
        all.patch("Pod", "waiting", json!({"status": {"conditions": [condition]}}));
    }),
    ("error HamiScheduler", "on 3 nodes", |all| add_hami(all, "--v=4")),
    (
        "error HamiScheduler",
        "on 1 node that toposched manages, so a card could be given out twice: oak",
        |all| add_hami(all, "--node-label-selector=gpu=on"),
    ),
    ("", "", |all| add_hami(all, "--node-label-selector=pool=old")),
    ("warning OtherScheduler", "default/waiting", |all| {
        all.patch("Pod", "waiting", json!({"spec": {"schedulerName": "default-scheduler"}}))
    }),
    ("error ExtenderVerb", "bindVerb: bind", |all| {
        all.replace("ConfigMap", SCHEDULER, "bindVerb: bind", "enableHTTPS: false")
    }),
    ("error ExtenderIgnorable", "ignorable: false", |all| {
        all.replace("ConfigMap", SCHEDULER, "ignorable: false", "ignorable: true")
    }),
    ("warning ExtenderTimeout", "30s", |all| {
        all.replace("ConfigMap", SCHEDULER, "httpTimeout: 30s", "httpTimeout: 5s")
    }),
    ("warning ExtenderWeight", "200", |all| {
        all.replace("ConfigMap", SCHEDULER, "weight: 200", "weight: 1")
    }),
    ("warning NodeSampling", "percentageOfNodesToScore", |all| {
        all.replace("ConfigMap", SCHEDULER, "ToScore: 100", "ToScore: 50")
    }),
    ("error UnmanagedResource", "metax-tech.com/sgpu", |all| {
        all.replace("ConfigMap", SCHEDULER, "com/sgpu", "com/other")
    }),
    ("error UnlistedResource", "nvidia.com/gpumem", |all| {
        all.replace("ConfigMap", SCHEDULER, "gpumem\\n", "other\\n")
    }),
    ("error VolcanoTooOld", "v1.9.0-v6.0.0", |all| {
        all.replace("Deployment", "volcano-scheduler", "v1.15.1", "v1.9.0-v6.0.0")
    }),
    ("error VolcanoNotBridged", "does not call", |all| {
        all.replace("ConfigMap", VOLCANO, "name: extender", "name: deviceshare")
    }),
    ("error SecondAllocator", "deviceshare", |all| {
        all.replace("ConfigMap", VOLCANO, "name: binpack", "name: deviceshare")
    }),
    ("error SessionOpenVerb", "session-open", |all| {
        all.replace(
            "ConfigMap",
            VOLCANO,
            "extender.httpTimeout: 5s",
            "extender.onSessionOpenVerb: open",
        )
    }),
    ("error ExtenderVerb", "extender.allocateFuncVerb", |all| {
        all.replace("ConfigMap", VOLCANO, "extender.allocateFuncVerb", "extender.other")
    }),
    ("error ExtenderIgnorable", "extender.ignorable", |all| {
        all.replace("ConfigMap", VOLCANO, "ignorable: false", "ignorable: true")
    }),
    ("error UnmanagedResource", "huawei.com/Ascend910", |all| {
        all.replace("ConfigMap", VOLCANO, "Ascend910\\n", "other\\n")
    }),
    ("warning NodeSampling", "--percentage-nodes-to-find", |all| {
        all.replace(
            "Deployment",
            "volcano-scheduler",
            r#""image":"#,
            r#""args":["--minimum-feasible-nodes","2"],"image":"#,
        )
    }),
    ("warning CapacityNotPublished", "--publish-capacity", |all| {
        all.replace("Deployment", "toposched", "--publish-capacity", "--publish-capacity=false")
    }),
    ("error BindingWebhook", "no webhook", |all| all.remove(HOOKS, "toposched")),
    ("error ClaimWebhook", "no webhook", |all| name_driver(all, "gpu.nvidia.com")),
    ("error ClaimWebhook", "npu.huawei.com", |all| {
        name_driver(all, "npu.huawei.com");
        add_claim_webhook(all);
    }),
    ("", "", |all| {
        name_driver(all, "gpu.nvidia.com");
        add_claim_webhook(all);
    }),
    ("error ClaimNotAccepted", "default/waiting", |all| {
        let message = "running PreBind plugin \"DynamicResources\": the stored allocation differs";
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulerError", "message": message});
        all.patch("Pod", "waiting", json!({"status": {"conditions": [condition]}}));
    }),
    ("error BindingWebhook", "failurePolicy", |all| {
        all.replace(HOOKS, "toposched", "Fail", "Ignore")
    }),
    ("error BindingWebhook", "mindx-dl:volcano-scheduler", |all| {
        all.replace(HOOKS, "toposched", "mindx-dl", "volcano-system")
    }),
    ("warning BindingWebhook", "timeoutSeconds", |all| {
        all.replace(HOOKS, "toposched", r#""timeoutSeconds":30"#, r#""timeoutSeconds":5"#)
    }),
    ("warning HamiWebhook", "hami-webhook", |all| {
        let hook = json!({"name": "vgpu.hami.io", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"service": {"name": "hami", "namespace": "kube-system"}}});
        all.0.push(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": HOOKS, "metadata": {"name": "hami-webhook"}, "webhooks": [hook]}));
    }),
];

fn name_driver(all: &mut Objects, driver: &str) {
    for (kind, name) in [("Deployment", "toposched"), ("Pod", "toposched-1")] {
        all.replace(
            kind,
            name,
            r#""--leader-elect""#,
            &format!(r#""--leader-elect","--dra-driver={driver}""#),
        );
    }
}
