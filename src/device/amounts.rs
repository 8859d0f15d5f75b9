//! Reading a pod's resource amounts, as every codec does.

use crate::k8s::objects::{Container, Pod, Quantity};
use crate::model::{CardRequest, CardType, ContainerRequest, Lifetime, MAX_CARDS};
use crate::text::{printable, quoted};
use crate::workload::containers;

/// No card has this many MiB, while any amount written in bytes is at least this.
const IMPLAUSIBLE_MIB: u64 = 1_000_000;

pub fn amount(container: &Container, resource: &str) -> Result<Option<u64>, String> {
    let whole = |quantity: &Quantity| {
        quantity.whole().map_err(|error| format!("{resource} {} {error}", quoted(quantity.text())))
    };
    container.amount(resource).map(whole).transpose()
}

pub fn percent(container: &Container, resource: &str) -> Result<Option<u8>, String> {
    match amount(container, resource)? {
        Some(percent @ 101..) => Err(format!("{resource} is {percent}; it must be from 0 to 100")),
        percent => Ok(percent.map(|it| it as u8)),
    }
}

/// Whether the container asks for any of the resource. Junk asks, so that it is refused.
pub fn asks(container: &Container, resource: &str) -> bool {
    container.amount(resource).is_some_and(|quantity| quantity.whole() != Ok(0))
}

pub fn pod_asks(pod: &Pod, resource: &str) -> bool {
    containers(pod).any(|(_, container)| asks(container, resource))
}

/// The lifetimes of the containers that ask for the resource, in starting order.
pub fn lifetimes(pod: &Pod, resource: &str) -> Vec<Lifetime> {
    containers(pod)
        .filter(|(_, container)| asks(container, resource))
        .map(|(lifetime, _)| lifetime)
        .collect()
}

fn card_count(count: u64) -> Result<usize, String> {
    let count = usize::try_from(count).ok().filter(|&count| count <= MAX_CARDS).ok_or(count);
    count.map_err(|count| {
        format!("needs {count} distinct cards, but no node has more than {MAX_CARDS}")
    })
}

/// An amount of memory whose unit is `factor` MiB. 0 if it is not given.
pub fn mebibytes(container: &Container, resource: &str, factor: u32) -> Result<u32, String> {
    let factor = factor.max(1);
    let total = amount(container, resource)?.unwrap_or(0).saturating_mul(factor.into());
    if total < IMPLAUSIBLE_MIB {
        return Ok(total as u32);
    }
    let written = quoted(container.amount(resource).map_or("", Quantity::text));
    let unit = if factor == 1 { "MiB".to_owned() } else { format!("{factor} MiB") };
    Err(format!(
        "{resource} is {written}, but its unit is already {unit}; for 16 GiB write {}",
        16384u32.div_ceil(factor)
    ))
}

/// A request of the containers that ask for `resource`. `refine` gets each as a request for that
/// many whole cards, with the amount unchecked.
pub fn card_request(
    pod: &Pod,
    kind: CardType,
    resource: &str,
    refine: impl Fn(&Container, ContainerRequest) -> Result<ContainerRequest, String>,
) -> Result<CardRequest, String> {
    let mut requests = Vec::new();
    for (position, (lifetime, container)) in
        containers(pod).enumerate().filter(|(_, (_, container))| asks(container, resource))
    {
        let read = || {
            let count = amount(container, resource)?.unwrap_or(0).try_into().unwrap_or(usize::MAX);
            let request = refine(container, ContainerRequest::whole(position, lifetime, count))?;
            card_count(request.count as u64).map(|_| request)
        };
        requests.push(
            read().map_err(|why| format!("container {}: {why}", printable(&container.name)))?,
        );
    }
    Ok(CardRequest::new(kind, requests, containers(pod).count()))
}

/// Without a count the kubelet would never call the plugin, and the container would get no card.
pub fn require_count(pod: &Pod, count: &str, extras: &[&str]) -> Result<(), String> {
    let lacks_count = |container: &Container| {
        container.amount(count).is_none() && extras.iter().any(|extra| asks(container, extra))
    };
    match containers(pod).find(|(_, container)| lacks_count(container)) {
        Some((_, container)) => Err(format!(
            "container {}: asks for card memory or cores but no card; add {count}: 1",
            printable(&container.name)
        )),
        None => Ok(()),
    }
}

pub fn two_kinds(first: &str, second: &str) -> String {
    format!(
        "requests both {} and {}, but a pod can have cards of one kind only",
        printable(first),
        printable(second)
    )
}
