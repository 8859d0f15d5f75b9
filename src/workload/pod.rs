//! What a pod says in Kubernetes' own terms and in ours, whatever its vendor.

use super::recovery::Recovery;
use super::{constraints, membership, resources};
use crate::device::faults::dpuinfo;
use crate::device::hami;
use crate::k8s::objects::{Container, Object, Pod};
use crate::model::{CardRequest, Labels, Lifetime, Request};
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
    let (host, scalars) = resources::requested(pod);
    Ok(Request {
        membership: if cards.is_empty() { Default::default() } else { membership(pod)? },
        cards,
        objections: Vec::new(),
        shuns_sub_health: Recovery::of(pod).sub_health.is_some(),
        rdma: containers(pod).any(|(_, container)| wants_rdma(container)),
        host,
        scalars,
        policy: setting(POLICY).map(Into::into),
        node_packing: hami::node_packing(pod),
        soft_preferences: has_soft_preferences(pod),
        node_selector: Labels::of(&pod.spec.node_selector),
        one_per_node: is_one_per_node(pod),
        priority: pod.spec.priority,
        never_preempts: pod.spec.preemption_policy == "Never",
        scopes: super::scopes::of_pod(pod),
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

fn has_soft_preferences(pod: &Pod) -> bool {
    let mut spreads = pod.spec.topology_spread_constraints.iter();
    pod.spec.affinity.values().flatten().any(|affinity| !affinity.preferred.is_empty())
        || spreads.any(|constraint| constraint.when_unsatisfiable == "ScheduleAnyway")
}

/// It has a host port, or must not share a node with pods that are labelled as it is.
fn is_one_per_node(pod: &Pod) -> bool {
    let mut terms = constraints::terms(pod);
    resources::host_ports(pod).next().is_some()
        || terms.any(|it| {
            it.is_anti
                && it.topology_key == "kubernetes.io/hostname"
                && it.selects(&Labels::of(pod.labels()))
        })
}
