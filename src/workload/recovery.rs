//! What a pod asks us to do when it or its cards fail. The labels are MindCluster's, and count for
//! every vendor.

use std::sync::Arc;

use super::{RANK, is_in_volcano_gang, kinds, membership};
use crate::k8s::objects::{Object, Pod};

pub const FAULT_SCHEDULING: &str = "fault-scheduling";
pub const RETRY_TIMES: &str = "fault-retry-times";
pub const POD_RESCHEDULING: &str = "pod-rescheduling";
pub const PROCESS_RECOVERY: &str = "process-recover-enable";
pub const SUB_HEALTH_STRATEGY: &str = "subHealthyStrategy";
/// For a controller that deletes faulty pods itself.
pub const POD_STATUS: &str = "huawei.com/pod-status";
const RECOVER_STRATEGY: &str = "recover-strategy";
const POLICY_PATH: &str = "huawei.com/recover_policy_path";
const PLATFORM_STRATEGY: &str = "ProcessRecoverStrategy";
const FAULT_TYPE: &str = "fault-type";
const SCHEDULER_STEP: &str = "needVolcanoOpe";

/// Those that a job can have, and so also its PodGroup.
pub const JOB_KEYS: [&str; 8] = [
    FAULT_SCHEDULING,
    RETRY_TIMES,
    POD_RESCHEDULING,
    PROCESS_RECOVERY,
    SUB_HEALTH_STRATEGY,
    RECOVER_STRATEGY,
    POLICY_PATH,
    PLATFORM_STRATEGY,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recovery {
    /// `None` leaves it to the policy.
    pub mode: Option<Mode>,
    has_controller: bool,
    pub scope: Scope,
    /// Its job cannot go on without it, whatever the scope.
    pub is_master: bool,
    pub sub_health: Option<SubHealthStrategy>,
    pub retries: u32,
    pub mark: Option<Mark>,
    pub has_failed: bool,
    /// It is to take over from a running pod in a hot switch.
    is_backup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    Off,
    Grace,
    Force,
    #[strum(serialize = "external-force", serialize = "external-grace")]
    External,
}

/// Which pods go when one is faulty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Job,
    /// That pod; and the others too, if its replacement finds no place beside them.
    PodThenJob,
    Pod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "camelCase")]
pub enum SubHealthStrategy {
    GraceExit,
    ForceExit,
    HotSwitch,
}

/// What clusterd has said of the pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Separate,
    SubHealth,
    /// A process has failed. The pod may yet recover, so it goes only with one that has not.
    Software,
    /// Its backup pod has taken over.
    Switched,
}

impl Recovery {
    /// The pod must have the labels that it inherits.
    pub fn of(pod: &Pod) -> Self {
        let is_on = |key| pod.label(key) == Some("on");
        let is_inference = pod.label("ome.io/inferenceservice").is_some()
            || matches!(pod.label("app"), Some("mindie-ms-controller" | "mindie-ms-coordinator"));
        let is_always_alone = is_inference || pod.marker(POLICY_PATH) == Some("pod");
        let recovers_processes = is_on(PROCESS_RECOVERY)
            || (pod.label(PROCESS_RECOVERY).is_none() && pod.marker(RECOVER_STRATEGY).is_some());
        let role = pod.label("training.kubeflow.org/replica-type");
        let mode = pod.label(FAULT_SCHEDULING).map(|mode| mode.parse().unwrap_or(Mode::Off));
        // A platform of the user's own then deletes the pods.
        let is_platforms = pod.marker(PLATFORM_STRATEGY).is_some() && mode != Some(Mode::External);
        Self {
            mode: if is_platforms { Some(Mode::Off) } else { mode },
            has_controller: pod.controller().is_some(),
            scope: match (is_always_alone || recovers_processes, is_on(POD_RESCHEDULING)) {
                (true, _) => Scope::Pod,
                (false, true) => Scope::PodThenJob,
                (false, false) => Scope::Job,
            },
            is_master: !is_always_alone
                && pod.annotation(RANK) == Some("0")
                && role.is_some_and(|role| !role.eq_ignore_ascii_case("worker")),
            sub_health: pod.label(SUB_HEALTH_STRATEGY).and_then(|it| it.parse().ok()),
            retries: pod.label(RETRY_TIMES).and_then(|it| it.parse().ok()).unwrap_or(0),
            mark: match (pod.annotation(SCHEDULER_STEP), pod.label(FAULT_TYPE)) {
                (Some("delete"), _) => Some(Mark::Switched),
                (_, Some("Separate")) => Some(Mark::Separate),
                (_, Some("SubHealth")) => Some(Mark::SubHealth),
                (_, Some("software")) => Some(Mark::Software),
                _ => None,
            },
            is_backup: pod.annotation("podType") == Some("backup"),
            has_failed: pod.status.phase == "Failed",
        }
    }

    pub fn mode_under(&self, policy_evicts: bool) -> Mode {
        let by_policy = if policy_evicts && self.has_controller { Mode::Grace } else { Mode::Off };
        self.mode.unwrap_or(by_policy)
    }

    pub fn may_be_evicted(&self, policy_evicts: bool) -> bool {
        matches!(self.mode_under(policy_evicts), Mode::Grace | Mode::Force)
    }

    /// Whether the job wants its sound pods restarted sooner than wait for a missing one.
    pub fn allows_restart(&self) -> bool {
        !self.is_backup && self.scope != Scope::Pod && self.mode != Some(Mode::External)
    }

    pub fn exits_on_sub_health(&self) -> bool {
        self.sub_health.is_some_and(|it| it != SubHealthStrategy::HotSwitch)
    }
}

/// In a hot switch, the pod whose rank a backup pod is taking.
pub fn has_backup(pod: &Pod) -> bool {
    pod.annotation("inHotSwitchFlow") == Some("true")
        && pod.annotation("backupNewPodName").is_some()
}

/// A pod that has recovery labels, or may inherit some.
pub struct LabelledPod {
    /// With only what [`Recovery::of`] reads.
    pub pod: Pod,
    pub job: Option<Arc<str>>,
}

impl LabelledPod {
    pub fn of(whole: &Pod) -> Option<Self> {
        let has_labels = JOB_KEYS.iter().any(|key| whole.marker(key).is_some());
        (has_labels || whole.label(FAULT_TYPE).is_some() || is_in_volcano_gang(whole))
            .then_some(())?;
        let mut pod = Pod { metadata: whole.metadata.clone(), ..Pod::default() };
        let keeps = |key: &str| {
            JOB_KEYS.contains(&key) || [RANK, SCHEDULER_STEP, kinds::VOLCANO_GROUP].contains(&key)
        };
        pod.metadata.annotations.iter_mut().for_each(|all| all.retain(|key, _| keeps(key)));
        (pod.spec.node_name, pod.status.phase) =
            (whole.spec.node_name.clone(), whole.status.phase.clone());
        Some(Self { pod, job: membership(whole).ok().and_then(|it| it.job) })
    }
}
