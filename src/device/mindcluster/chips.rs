//! The plugin's usual mode: whole chips, which we pick, and slices that were cut beforehand,
//! which the kubelet picks.

use std::sync::{Arc, LazyLock};

use super::node::{self, Mode};
use super::{RESOURCES, handshake, soft_share};
use crate::device::amounts::{self, asks};
use crate::device::codec::{
    Allocation, Codec, Flaw, NodeData, ParsedRequest, Recorded, Registration,
};
use crate::device::counted;
use crate::device::hardware;
use crate::k8s::objects::{Object, Pod, Strings};
use crate::model::{Card, CardRequest, DevicePlugin, Inventory, MAX_CARDS};
use crate::topology::rules_named;
use crate::workload::containers;

static PLUGIN: LazyLock<Arc<DevicePlugin>> = LazyLock::new(|| {
    DevicePlugin::plain("mindcluster", hardware::ASCEND, "Ascend chips under MindCluster")
});

const POLICY: &str = "huawei.com/schedule_policy";

pub struct Chips;

/// The resource of the chips from which a slice such as `huawei.com/Ascend310P-4c.3cpu` is cut.
fn parent(slice: &str) -> Option<&'static str> {
    let (chip, size) = slice.split_once('-')?;
    let (cores, rest) = size.split_once('c')?;
    let is_slice = cores.parse::<u8>().is_ok() && (rest.is_empty() || rest.starts_with('.'));
    RESOURCES.into_iter().find(|&resource| is_slice && resource == chip)
}

fn requested_slices(pod: &Pod) -> impl Iterator<Item = (&str, &'static str)> {
    containers(pod).flat_map(|(_, container)| {
        let names = container.resources.limits.keys().chain(container.resources.requests.keys());
        names.filter_map(|name| {
            Some((name.as_str(), parent(name).filter(|_| asks(container, name))?))
        })
    })
}

fn registration(data: NodeData) -> Result<Registration, String> {
    let (resource, mut cards) = node::chips(data)?;
    for slice in data.node.status.allocatable.keys().filter(|name| parent(name) == Some(resource)) {
        let room = MAX_CARDS.saturating_sub(cards.len());
        cards.extend(
            counted::units(data.node, slice, node::chip_name(data.node).unwrap_or(slice))
                .take(room),
        );
    }
    let mut found = Registration::new(Inventory::new(PLUGIN.kind(resource), cards)?);
    found.inventory.is_partial = node::is_partial(data.node);
    found.inventory.details = node::server_details(data);
    let installed = data.node.status.capacity.get(resource).map_or(0, |count| count.lenient(0));
    found.inventory.size = found.inventory.of_pool(None).len().max(installed as usize);
    found.require_offer(data.node, resource);
    Ok(found)
}

fn whole_chips(pod: &Pod, resource: &str) -> Result<CardRequest, String> {
    super::require_one_resource(pod, resource)?;
    if let Some((slice, _)) = requested_slices(pod).next() {
        return Err(amounts::two_kinds(resource, slice));
    }
    // Both plugins offer Ascend310P, and only HAMi's slices it on request.
    if let Some(part) = ["memory", "core"]
        .iter()
        .map(|part| format!("{resource}-{part}"))
        .find(|part| amounts::pod_asks(pod, part))
    {
        return Err(format!("MindCluster's device plugin cannot honour {part}"));
    }
    let request =
        amounts::card_request(pod, PLUGIN.kind(resource), resource, |_, whole| Ok(whole))?;
    // That policy is about the fabric, and leaves the machine's own rules in force.
    let named =
        pod.marker(POLICY).map(str::trim).filter(|name| !matches!(*name, "" | "multilevel"));
    let rules =
        named.map(rules_named).transpose().map_err(|why| format!("{POLICY}: {why}"))?.flatten();
    handshake::complete(
        pod,
        CardRequest { rules, labels: pod.metadata.labels.clone().unwrap_or_default(), ..request },
    )
}

impl Codec for Chips {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, data: NodeData) -> Option<Result<Registration, String>> {
        (node::mode(data)? == Mode::Chips).then(|| registration(data))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        if let Some(resource) = super::requested(pod) {
            return (!soft_share::is_wanted(pod))
                .then(|| ParsedRequest::one(resource, whole_chips(pod, resource)));
        }
        let (slice, parent) = requested_slices(pod).next()?;
        let alternative = match requested_slices(pod).find(|(other, _)| *other != slice) {
            Some((other, _)) => Err(amounts::two_kinds(slice, other)),
            None => counted::request(pod, PLUGIN.kind(parent), slice),
        };
        let one_each = |alternative: CardRequest| match alternative
            .containers
            .iter()
            .all(|container| container.count == 1)
        {
            true => Ok(alternative),
            false => Err("a container can have only one static vNPU".into()),
        };
        Some(ParsedRequest::one(slice, alternative.and_then(one_each)))
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        match super::requested(pod) {
            Some(resource) => {
                (!soft_share::is_wanted(pod)).then(|| handshake::read(pod, resource, Card::WHOLE))
            }
            None => counted::record(pod, requested_slices(pod).next()?.0).map(Ok),
        }
    }

    fn audit(&self, pod: &Pod, inventory: &Inventory) -> Option<Flaw> {
        super::audit::audit(pod, super::requested(pod)?, inventory)
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        let (request, inventory) = (&order.decision.request, &order.decision.inventory);
        if request.pool.is_some() {
            return Strings::new();
        }
        let resource = &request.kind.variant;
        let mut annotations = handshake::write(order, resource, handshake::names_for_plugin(order));
        // The plugin hands out a whole node without looking for the pod, and so never reports.
        // Nor does it replace a report that the pod was created with.
        if order.cards().count() == inventory.of_pool(None).len()
            || annotations.contains_key(handshake::REAL)
        {
            annotations.extend(handshake::report(order, resource).unwrap_or_default());
        }
        annotations
    }
}
