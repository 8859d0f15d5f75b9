//! What a pod says in Kubernetes' own terms and in ours, whatever its vendor.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::membership;
use crate::device::faults::dpuinfo;
use crate::device::hami;
use crate::k8s::objects::{Container, Object, Pod, Resources};
use crate::model::{CardRequest, HostShare, Labels, Lifetime, Request};
use crate::text;

const POLICY: &str = "toposched.io/policy";
const LINKS: &str = "toposched.io/links";

/// Far above any real pod; it bounds the work of fitting containers together.
const MAX_CONTAINERS: usize = 64;

pub fn request(pod: &Pod, mut cards: Vec<CardRequest>) -> Result<Request, String> {
    let setting = |key| {
        pod.annotation(key)
            .map(|value| value.trim().to_lowercase())
            .filter(|value| !value.is_empty())
    };
    for cards in &mut cards {
        if cards.containers.len() > MAX_CONTAINERS {
            return Err(format!("more than {MAX_CONTAINERS} containers request cards"));
        }
        cards.direct_ring = match setting(LINKS).as_deref() {
            None | Some("preferred") => false,
            Some("required") => true,
            Some(other) => {
                return Err(text::unknown(
                    &format!("{LINKS} value"),
                    other,
                    ["preferred", "required"],
                ));
            }
        };
    }
    let wants_rdma = |container: &Container| {
        container.amount(dpuinfo::RDMA).is_some_and(|units| units.lenient(0) > 0)
    };
    let strategy = pod.label("subHealthyStrategy");
    Ok(Request {
        membership: if cards.is_empty() { Default::default() } else { membership(pod)? },
        cards,
        objections: Vec::new(),
        shuns_sub_health: matches!(strategy, Some("graceExit" | "forceExit" | "hotSwitch")),
        rdma: containers(pod).any(|(_, container)| wants_rdma(container)),
        host: host_request(pod),
        policy: setting(POLICY).map(Into::into),
        node_packing: hami::node_packing(pod),
        soft_preferences: has_soft_preferences(pod),
        node_selector: Labels::of(&pod.spec.node_selector),
        one_per_node: is_one_per_node(pod),
        priority: pod.spec.priority,
        never_preempts: pod.spec.preemption_policy == "Never",
    })
}

/// In starting order.
pub fn containers(pod: &Pod) -> impl Iterator<Item = (Lifetime, &Container)> + Clone {
    let init = pod.spec.init_containers.iter().map(|container| {
        match container.restart_policy.as_deref() {
            Some("Always") => (Lifetime::Lasting, container),
            _ => (Lifetime::Init, container),
        }
    });
    init.chain(pod.spec.containers.iter().map(|container| (Lifetime::Lasting, container)))
}

pub fn host_share(resources: &Resources) -> HostShare {
    let amount = |name, digits| resources.get(name).map_or(0, |quantity| quantity.lenient(digits));
    HostShare { cpu_milli: amount("cpu", 3), memory_bytes: amount("memory", 0) }
}

pub fn host_request(pod: &Pod) -> HostShare {
    let (mut running, mut peak) = (HostShare::default(), HostShare::default());
    for (lifetime, container) in containers(pod) {
        let now = running.plus(host_share(&container.resources.requests));
        peak = peak.max(now);
        if lifetime == Lifetime::Lasting {
            running = now;
        }
    }
    peak.plus(host_share(&pod.spec.overhead))
}

fn has_soft_preferences(pod: &Pod) -> bool {
    let mut spreads = pod.spec.topology_spread_constraints.iter();
    pod.spec.affinity.values().flatten().any(|affinity| !affinity.preferred.is_empty())
        || spreads.any(|constraint| constraint.when_unsatisfiable == "ScheduleAnyway")
}

/// It has a host port, or must not share a node with pods that are labelled as it is.
fn is_one_per_node(pod: &Pod) -> bool {
    let shuns_its_like = |term: &Value| {
        let selector = LabelSelector::deserialize(&term["labelSelector"])
            .ok()
            .and_then(|selector| Selector::try_from(selector).ok());
        term["topologyKey"] == "kubernetes.io/hostname"
            && selector.is_some_and(|selector| selector.matches(pod.labels()))
    };
    let terms = pod
        .spec
        .affinity
        .get("podAntiAffinity")
        .and_then(|affinity| affinity.as_ref()?.required.as_array());
    terms.is_some_and(|terms| terms.iter().any(shuns_its_like))
        || containers(pod)
            .any(|(_, container)| container.ports.iter().any(|port| port.host_port > 0))
}
