//! How the plugin is told a pod's chips. It serves the waiting pod with the oldest
//! `predicate-time` that names as many chips as the kubelet asks for, and then overwrites that time.

use serde_json::{Value, json};

use super::node::SERVER;
use super::{RESOURCES, chip_number};
use crate::device::codec::{Allocation, Answer, Recorded, nanosecond_stamp};
use crate::k8s::objects::{Object, Pod, Strings};
use crate::model::{CardId, CardRequest, Grant, Share};
use crate::text::{comma_list, quoted};
use crate::workload::{DISTRIBUTED, RANK};

pub const REAL: &str = "huawei.com/AscendReal";
pub const TIME: &str = "predicate-time";
const SERVED: &str = "18446744073709551615";

/// A chip's name in the pod's own annotation, which on Ascend 950 is not its physical name.
pub fn alias(name: &str) -> CardId {
    format!("@{name}").into()
}

/// Adds what every mode needs of a request.
pub fn complete(pod: &Pod, mut request: CardRequest) -> Result<CardRequest, String> {
    if request.containers.len() > 1 {
        return Err("only one container of a pod can take Ascend chips".into());
    }
    if request
        .containers
        .iter()
        .any(|container| container.position < pod.spec.init_containers.len())
    {
        return Err("MindCluster's device plugin does not serve init containers or sidecars".into());
    }
    // A report copied from another pod would win over our record, so it must be overwritten.
    if pod.annotation(REAL).is_some() {
        request.details.insert(REAL.into(), String::new());
    }
    Ok(request)
}

/// Where we cannot write the plugin's report ourselves: it never replaces one.
pub fn refuse_copied_report(pod: &Pod) -> Result<(), String> {
    pod.annotation(REAL).map_or(Ok(()), |_| {
        Err(format!("remove the annotation {REAL}, which only the device plugin may set"))
    })
}

/// `chips` is the value of the annotation `resource`.
pub fn write(order: &Allocation, resource: &str, chips: String) -> Strings {
    let decision = order.decision;
    let mut annotations = decision.request.details.clone();
    annotations.extend([
        (resource.into(), chips),
        (TIME.into(), order.now.as_nanosecond().to_string()),
        (DISTRIBUTED.into(), decision.multi_pod.to_string()),
    ]);
    // MindCluster's operator fills in a missing rank, but keeps a wrong one.
    let id = decision.super_pod.as_ref().and_then(|name| name.parse().ok());
    let numbers =
        [(RANK, decision.rank), ("super-pod-id", id), ("super-pod-rank", decision.super_pod_rank)];
    annotations
        .extend(numbers.into_iter().filter_map(|(key, it)| Some((key.into(), it?.to_string()))));
    annotations
}

pub fn names_for_plugin(order: &Allocation) -> String {
    let names = order.cards().filter_map(|(_, card)| card.alias.as_deref()?.strip_prefix('@'));
    names.collect::<Vec<_>>().join(",")
}

/// What the plugin would write itself, had it served the pod: the real chips, and the pod's part
/// of hccl.json. Both or neither, since the first silences the plugin.
pub fn report(order: &Allocation, resource: &str) -> Option<Strings> {
    let mut configuration: Value =
        serde_json::from_str(order.decision.inventory.details.get(SERVER)?).ok()?;
    let device = |details: Option<&str>| serde_json::from_str::<Value>(details?).ok();
    configuration["devices"] =
        order.cards().map(|(_, card)| device(card.details.as_deref())).collect::<Option<_>>()?;
    configuration["pod_name"] = json!(order.pod.name);
    configuration["server_id"] = json!(order.pod.uid);
    let real: Vec<&str> = order.cards().map(|(_, card)| &*card.id).collect();
    let key = configuration_key(resource);
    Some([(REAL.into(), real.join(",")), (key, configuration.to_string())].into())
}

pub fn configuration_key(resource: &str) -> String {
    let family = if resource == RESOURCES[1] { "npu" } else { "910" };
    format!("ascend.kubectl.kubernetes.io/ascend-{family}-configuration")
}

/// The plugin's report of the pod's chips, else what it was told.
pub fn read(pod: &Pod, resource: &str, share: Share) -> Result<Recorded, String> {
    // A report may move a hold, but not shrink it.
    let told = comma_list(pod.annotation(resource).unwrap_or_default()).count().max(1);
    let real = pod.annotation(REAL).filter(|list| comma_list(list).count() >= told);
    let (key, list) = match real {
        Some(list) => (REAL, list),
        None => {
            (resource, pod.annotation(resource).ok_or_else(|| format!("{resource} is missing"))?)
        }
    };
    let names: Vec<&str> = comma_list(list).take(crate::model::MAX_CARDS).collect();
    if names.is_empty() || names.iter().any(|name| chip_number(name).is_none()) {
        return Err(format!("{key} is {}, which is not a list of chips", quoted(list)));
    }
    let grant = |name: &&str| {
        Grant::new(if real.is_some() { CardId::from(*name) } else { alias(name) }, share)
    };
    let time = pod.annotation(TIME);
    Ok(Recorded {
        grants: names.iter().map(grant).collect(),
        reported: real.is_some(),
        answer: Answer::unless(time.is_none_or(|time| time == SERVED), nanosecond_stamp(time)),
        ..Recorded::default()
    })
}
