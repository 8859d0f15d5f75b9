//! What a pod takes of its node, summed as kube-scheduler sums it.

use std::collections::BTreeMap;

use super::pod::containers;
use crate::k8s::objects::{Container, Pod, Resources};
use crate::model::{HostShare, Lifetime, Scalar, Scalars};

/// By resource. CPU is in millicores.
type Amounts<'a> = BTreeMap<&'a str, u64>;

pub fn requested(pod: &Pod) -> (HostShare, Scalars) {
    let (mut running, mut total) = (Amounts::new(), Amounts::new());
    for (lifetime, container) in containers(pod) {
        for (name, amount) in of_container(pod, lifetime, container) {
            let running = running.entry(name).or_default();
            let now = running.saturating_add(amount);
            raise(&mut total, name, now);
            if lifetime == Lifetime::Lasting {
                *running = now;
            }
        }
    }
    // The API server fills in a pod's missing requests from its limits. A manifest has not met it.
    for (name, limit) in amounts(&pod.spec.resources.limits) {
        total.entry(name).or_insert(limit);
    }
    total.extend(amounts(&pod.spec.resources.requests));
    for (name, overhead) in amounts(&pod.spec.overhead) {
        let total = total.entry(name).or_default();
        *total = total.saturating_add(overhead);
    }
    total.insert("pods", 1);
    total.retain(|_, amount| *amount > 0);
    let (host, scalars) = split(total);
    (host, scalars.chain(host_ports(pod)).collect())
}

/// What a node offers, but for the resources that stand for its cards.
pub fn allocatable(
    resources: &Resources,
    is_of_cards: impl Fn(&str) -> bool,
) -> (HostShare, Scalars) {
    let (host, scalars) =
        split(amounts(resources).filter(|(name, _)| !is_of_cards(name)).collect());
    (host, scalars.collect())
}

/// A container that is being resized counts with the larger of its old and new sizes, unless the
/// kubelet has found the new one infeasible.
fn of_container<'a>(pod: &'a Pod, lifetime: Lifetime, container: &'a Container) -> Amounts<'a> {
    let mut statuses =
        pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    let status = statuses.find(|it| lifetime == Lifetime::Lasting && it.name == container.name);
    let actual =
        status.and_then(|it| Some([&it.resources.as_ref()?.requests, &it.allocated_resources]));
    let desired =
        (actual.is_none() || !pod.has_infeasible_resize()).then_some(&container.resources.requests);
    let mut most = Amounts::new();
    for (name, amount) in actual.into_iter().flatten().chain(desired).flat_map(amounts) {
        raise(&mut most, name, amount);
    }
    most
}

pub fn host_ports(pod: &Pod) -> impl Iterator<Item = Scalar> {
    let lasting = containers(pod).filter(|(lifetime, _)| *lifetime == Lifetime::Lasting);
    let ports = lasting.flat_map(|(_, container)| &container.ports).filter(|it| it.host_port > 0);
    ports.map(|port| {
        let protocol = port.protocol.as_deref().unwrap_or("TCP");
        let address = port.host_ip.as_deref().unwrap_or("0.0.0.0");
        Scalar::host_port(&format!("{address}:{}/{protocol}", port.host_port))
    })
}

fn amounts(resources: &Resources) -> impl Iterator<Item = (&str, u64)> {
    resources.iter().map(|(name, it)| (&**name, it.lenient(if name == "cpu" { 3 } else { 0 })))
}

fn raise<'a>(amounts: &mut Amounts<'a>, name: &'a str, least: u64) {
    let amount = amounts.entry(name).or_default();
    *amount = least.max(*amount);
}

fn split(mut amounts: Amounts<'_>) -> (HostShare, impl Iterator<Item = Scalar>) {
    let [cpu_milli, memory_bytes] = ["cpu", "memory"].map(|it| amounts.remove(it).unwrap_or(0));
    let scalars = amounts.into_iter().map(|(name, amount)| Scalar::new(name, amount));
    (HostShare { cpu_milli, memory_bytes }, scalars)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn container(cpu: u32) -> Value {
        json!({"name": format!("c{cpu}"), "resources": {"requests": {"cpu": cpu}}})
    }

    fn cpus(spec: Value, status: Value) -> u64 {
        let pod = serde_json::from_value(json!({"spec": spec, "status": status})).unwrap();
        super::requested(&pod).0.cpu_milli / 1000
    }

    #[test]
    fn the_pods_own_request_replaces_its_containers_and_overhead_comes_on_top() {
        let mut spec =
            json!({"initContainers": [container(7)], "containers": [container(2), container(3)]});
        assert_eq!(cpus(spec.clone(), json!({})), 7);
        spec["initContainers"][0]["restartPolicy"] = json!("Always");
        spec["resources"] = json!({"limits": {"cpu": 50}});
        assert_eq!(cpus(spec.clone(), json!({})), 12);
        (spec["resources"]["requests"], spec["overhead"]) = (json!({"cpu": 20}), json!({"cpu": 1}));
        assert_eq!(cpus(spec, json!({})), 21);
    }

    #[test]
    fn a_resize_counts_with_the_larger_size_unless_it_is_infeasible() {
        let resized = |from: u32, to: u32, reason: &str| {
            let mut status = container(from);
            status["name"] = container(to)["name"].take();
            let condition = json!({"type": "PodResizePending", "status": "True", "reason": reason});
            cpus(
                json!({"containers": [container(to)]}),
                json!({"containerStatuses": [status], "conditions": [condition]}),
            )
        };
        assert_eq!(
            [resized(2, 9, "Deferred"), resized(9, 2, ""), resized(2, 9, "Infeasible")],
            [9, 9, 2]
        );
    }
}
