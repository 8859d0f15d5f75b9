//! Labels and annotations of MindCluster's jobs that would have no effect here.

use std::collections::BTreeMap;

use super::{Check, Context, Finding};
use crate::k8s::objects::{Object, Pod};
use crate::text::quoted;
use crate::workload::kinds::{self, VOLCANO, VOLCANO_GROUP};
use crate::workload::recovery::{
    FAULT_SCHEDULING, Mode, POD_RESCHEDULING, PROCESS_RECOVERY, RETRY_TIMES, Recovery,
    SUB_HEALTH_STRATEGY,
};

/// Each with what to use in its place.
const UNSERVED: [(&str, &str); 3] = [
    (
        "elastic-scheduling",
        "remove it, and give an AscendJob the annotation recover-strategy: elastic-training",
    ),
    (
        "huawei.com/affinity-config",
        "use the annotations toposched.io/required-level and toposched.io/group-cards",
    ),
    ("huawei.com/schedule_minAvailable", "set minMember on the job's PodGroup"),
];

pub fn check(context: &Context) -> Vec<Finding> {
    let groups = context.snapshot.others.get(VOLCANO).into_iter().flatten();
    let groups: BTreeMap<_, _> =
        groups.map(|it| (kinds::key(it.namespace_name(), it.name()), it)).collect();
    let examine = |pod: &Pod| {
        let group = pod
            .marker(VOLCANO_GROUP)
            .and_then(|name| groups.get(&kinds::key(pod.namespace_name(), name)));
        let value = |key| pod.marker(key).or_else(|| group?.marker(key)).filter(|it| *it != "off");
        let unserved = UNSERVED.iter().filter(|(key, _)| value(key).is_some());
        let unserved = unserved.map(|&(key, fix)| (format!("toposched does not read {key}"), fix));
        let object = match pod.controller() {
            Some(owner) => format!("{} {}/{}", owner.kind, pod.namespace_name(), owner.name),
            None => format!("Pod {}", pod.full_name()),
        };
        let flaws =
            unserved.chain(ineffective(context, &context.app.store.with_inherited_labels(pod)));
        Vec::from_iter(
            flaws.map(|(message, fix)| Check::UnservedLabel.warning(&object, &message, fix)),
        )
    };
    context
        .snapshot
        .pods
        .iter()
        .filter(|pod| !pod.has_finished())
        .flat_map(|pod| examine(pod))
        .collect()
}

/// A recovery label with an unknown value, or one that lacks the opt-in that it needs.
fn ineffective(context: &Context, pod: &Pod) -> Option<(String, &'static str)> {
    let recovery = Recovery::of(pod);
    let is_unknown = |key: &str, value: &str| match key {
        FAULT_SCHEDULING => value.parse::<Mode>().is_err(),
        RETRY_TIMES => value.parse::<u32>().is_err(),
        SUB_HEALTH_STRATEGY => recovery.sub_health.is_none() && value != "ignore",
        _ => !["on", "off", "pause"].contains(&value),
    };
    let keys =
        [FAULT_SCHEDULING, RETRY_TIMES, SUB_HEALTH_STRATEGY, POD_RESCHEDULING, PROCESS_RECOVERY];
    let mut labels = keys.into_iter().filter_map(|key| Some((key, pod.label(key)?)));
    if let Some((key, value)) = labels.find(|(key, value)| is_unknown(key, value)) {
        let message = format!("its label {key} has the unknown value {}", quoted(value));
        return Some((message, "correct it; letter case counts"));
    }
    let policy_evicts = || {
        context.app.store.request(pod).is_ok_and(|it| context.app.engine.view().policy_evicts(&it))
    };
    let key = match recovery.mode {
        None if recovery.retries > 0 => RETRY_TIMES,
        None if recovery.exits_on_sub_health() && !policy_evicts() => SUB_HEALTH_STRATEGY,
        _ => return None,
    };
    Some((
        format!("its label {key} restarts no pod without the label {FAULT_SCHEDULING}"),
        "add fault-scheduling: grace or force",
    ))
}
