//! A cluster of three vendors with nothing wrong: the chart as Helm renders it, Volcano, the NPU
//! Operator, and a device plugin on every node.

use std::path::Path;
use std::process::Command;

use k8s_openapi::jiff::Timestamp;

use crate::harness::*;

pub const RANK_TABLE: &str = "ascend.kubectl.kubernetes.io/ascend-910-configuration";

#[derive(Clone)]
pub struct Objects(pub Vec<Value>);

impl Objects {
    pub fn get(&mut self, kind: &str, wanted: &str) -> &mut Value {
        self.0
            .iter_mut()
            .find(|object| object["kind"] == kind && name(object) == wanted)
            .unwrap_or_else(|| panic!("no {kind} {wanted}"))
    }

    /// A JSON merge patch.
    pub fn patch(&mut self, kind: &str, name: &str, patch: Value) {
        json_patch::merge(self.get(kind, name), &patch);
    }

    pub fn annotate(&mut self, kind: &str, name: &str, key: &str, value: impl Into<Value>) {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value.into()}}}));
    }

    /// In the object's JSON, and so also inside the files that it holds.
    pub fn replace(&mut self, kind: &str, name: &str, old: &str, new: &str) {
        let text = self.get(kind, name).to_string();
        assert!(text.contains(old), "{old} is not in {kind} {name}");
        *self.get(kind, name) = text.replace(old, new).parse().unwrap();
    }

    pub fn remove(&mut self, kind: &str, unwanted: &str) {
        self.get(kind, unwanted);
        self.0.retain(|object| object["kind"] != kind || name(object) != unwanted);
    }

    /// Our webhook has no server here, so pods opt out of it.
    pub fn add_pod(&mut self, namespace: &str, pod: Value) {
        let mut pod = pod
            .and("apiVersion", "v1")
            .and("kind", "Pod")
            .labelled("toposched.io/webhook", "ignore");
        pod["metadata"]["namespace"] = json!(namespace);
        self.0.push(pod);
    }

    pub fn add_program(&mut self, namespace: &str, name: &str, spec: Value) {
        self.add_pod(
            namespace,
            json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Running"}}),
        );
    }

    pub fn add_node(&mut self, node: Value) {
        self.0.push(node.and("apiVersion", "v1").and("kind", "Node"));
    }

    pub fn add_workload(&mut self, kind: &str, namespace: &str, name: &str, spec: &Value) {
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": spec}});
        self.0.push(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}));
    }
}

pub fn cluster(helm: &Path) -> Objects {
    let args = "template toposched deploy -n toposched --set volcano.enabled=true,volcano.namespace=mindx-dl";
    let rendered = run(Command::new(helm).env_clear().args(args.split(' ')), "").stdout;
    let mut all =
        Objects(serde_saphyr::from_multiple(std::str::from_utf8(&rendered).unwrap()).unwrap());
    let config = text(&all.get("ConfigMap", "toposched-volcano")["data"]["template"]).to_owned();
    all.0.retain(|object| {
        ["Deployment", "ConfigMap", "MutatingWebhookConfiguration"].contains(&text(&object["kind"]))
    });
    let own = all.get("Deployment", "toposched")["spec"]["template"]["spec"].clone();
    all.add_program("toposched", "toposched-1", own);

    let volumes = json!([{"name": "config", "configMap": {"name": "volcano-scheduler-configmap"}}]);
    let containers =
        json!([{"name": "volcano-scheduler", "image": "volcanosh/vc-scheduler:v1.15.1"}]);
    all.add_workload("Deployment", "mindx-dl", "volcano-scheduler", &json!({"serviceAccountName": "volcano-scheduler", "containers": containers, "volumes": volumes}));
    all.0.push(config_map(
        "mindx-dl",
        "volcano-scheduler-configmap",
        "volcano-scheduler.conf",
        &config,
    ));

    add_nodes(&mut all);
    add_workloads(&mut all);
    let component = |name: &str, state: &str| json!({"name": format!("/components/{name}"), "state": {"type": state, "reason": "Reconciled"}});
    let status = json!({"phase": "Ready", "componentStatuses": [component("driver", "running"), component("volcano/volcano-scheduler", "unmanaged")]});
    all.0.push(json!({"apiVersion": "npu.openfuyao.com/v1", "kind": "NPUClusterPolicy", "metadata": {"name": "cluster"}, "status": status}));
    let report =
        json!({"DPUInfo": {"DPUList": [{"FaultList": []}]}, "UpdateTime": Timestamp::now()});
    all.0.extend([
        config_map("kube-system", "dpuinfo-atlas", "DpuInfoCfg", &report.to_string()),
        config_map(
            "kube-system",
            "hami-scheduler-device",
            "device-config.yaml",
            "nvidia: {defaultCores: 0}",
        ),
        config_map("toposched", "toposched-policy", "policy.yaml", "weights: {links: 20}"),
        config_map(
            "toposched",
            "toposched-topology",
            "topology.yaml",
            "levels: [{name: rack}]\ngroups: [{name: r1, level: rack, nodes: [oak]}]",
        ),
    ]);
    all
}

fn add_nodes(all: &mut Objects) {
    let ascend = "device-plugin -useAscendDocker=true -volcanoType=true -logLevel=0";
    let fleet = [
        (
            node("oak", 2, 8000).labelled("nvidia.com/gpu.present", "true"),
            ("gpu", "on"),
            "hami-device-plugin",
            "projecthami/hami:v2.10.0",
            "",
        ),
        (
            fleet::chips("atlas", fleet::A910, 8, "module"),
            ("accelerator", "huawei-Ascend910"),
            "ascend-device-plugin-daemonset",
            "ascend-k8sdeviceplugin:v7",
            ascend,
        ),
        (
            fleet::metax_slices("c500", 2).labelled("metax-tech.com/gpu.installed", "true"),
            ("metax-tech.com/maca.ready", "true"),
            "metax-gpu-device",
            "gpu-device:0.15.3",
            "",
        ),
    ];
    for (node, (key, value), plugin, image, script) in fleet {
        let spec = json!({"nodeSelector": {key: value}, "containers": [{"name": "main", "image": image, "args": [script]}]});
        all.add_workload("DaemonSet", "kube-system", plugin, &spec);
        all.add_program("kube-system", &format!("{plugin}-1"), spec.and("nodeName", name(&node)));
        all.add_node(node.labelled(key, value));
    }
    all.add_node(bare_node("head", json!({})));
}

fn add_workloads(all: &mut Objects) {
    let devices = [0, 1]
        .map(|chip| json!({"device_id": chip.to_string(), "device_ip": format!("10.8.0.{chip}")}));
    let trainer = pod("trainer", json!({fleet::A910: 2}))
        .annotated(fleet::A910, "Ascend910-0,Ascend910-1")
        .annotated("huawei.com/AscendReal", "Ascend910-1,Ascend910-0")
        .annotated("distributed-job", "true")
        .annotated(RANK_TABLE, &json!({"server_id": "1", "devices": devices}).to_string());
    all.add_pod(
        "default",
        trainer.with("nodeName", json!("atlas")).and("status", json!({"phase": "Running"})),
    );
    all.add_pod("default", resident("chat", "oak", &[0], 5000, 0));
    all.add_pod("default", pod("waiting", slice(9000)));
}
