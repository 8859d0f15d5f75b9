//! Every annotation that is read. A snapshot keeps no others, since they may hold anything.

use std::collections::HashSet;
use std::sync::LazyLock;

/// Keys that begin so are all defined by one program.
const PREFIXES: [&str; 6] = [
    "toposched.io/",
    "hami.io/",
    "ascend.kubectl.kubernetes.io/ascend-",
    "huawei.com/Ascend",
    "huawei.com/scheduler.softShareDev.",
    "metax-tech.com/gpu.topology.",
];

/// By what stands before them.
const KEYS: [(&str, &str); 14] = [
    (
        "",
        "baseDeviceInfos distributed distributed-job duo fault-scheduling hami-vnpu-core hccl/rankIndex \
        job-name NodeHealthyStatus npu-310-strategy pod-rescheduling predicate-time ra-block rackID \
        ring-controller.atlas serverIndex sp-block sp-fit subHealthyStrategy super-pod-affinity \
        super-pod-rank superPodID tor-affinity vnpu-dvpp vnpu-level backupNewPodName \
        elastic-scheduling fault-retry-times inHotSwitchFlow needVolcanoOpe podType \
        process-recover-enable ProcessRecoverStrategy recover-strategy \
        CAMBRICON_DSMLU_ASSIGHED CAMBRICON_DSMLU_ASSIGNED CAMBRICON_DSMLU_PROFILE",
    ),
    ("nvidia.com/", "numa-bind vgpu-mode"),
    (
        "huawei.com/",
        "affinity-config npu npu-core npu.base-device-infos pod-status recover_policy_path \
        schedule_minAvailable schedule_policy vnpu-mode",
    ),
    (
        "metax-tech.com/",
        "gpu-allocated-status gpu-devices-allocated gpu-group-size node-gpu-devices \
        predicate-time sgpu-app-class sgpu-qos-policy",
    ),
    ("batch.kubernetes.io/", "job-completion-index job-name"),
    ("jobset.sigs.k8s.io/", "job-index jobset-name replicatedjob-name replicatedjob-replicas"),
    (
        "kueue.x-k8s.io/",
        "pod-group-name pod-group-pod-index pod-group-serving pod-group-total-count",
    ),
    (
        "ray.io/",
        "cluster group node-type replica-host-index worker-group-replica-index worker-group-replica-name",
    ),
    ("leaderworkerset.sigs.k8s.io/", "group-index group-key name size worker-index"),
    ("pod-group.scheduling.sigs.k8s.io/", "min-available name"),
    ("scheduling.k8s.io/", "group-name"),
    ("scheduling.x-k8s.io/", "pod-group"),
    ("training.kubeflow.org/", "job-name operator-name replica-index replica-type"),
    (
        "volcano.sh/",
        "bind-phase bind-time devices-to-allocate node-vgpu-register task-index task-spec vgpu-ids-new \
        vgpu-mode vgpu-node vgpu-time",
    ),
];

pub fn is_read(key: &str) -> bool {
    static LISTED: LazyLock<HashSet<String>> = LazyLock::new(|| {
        KEYS.iter()
            .flat_map(|(start, names)| names.split(' ').map(move |name| format!("{start}{name}")))
            .collect()
    });
    // Every vendor's selectors of cards are named so.
    let is_selector = ["/use-", "/nouse-", "/no-use-"].iter().any(|start| key.contains(start));
    PREFIXES.iter().any(|prefix| key.starts_with(prefix)) || LISTED.contains(key) || is_selector
}
