//! NVIDIA's own device plugin: whole cards, static MIG instances, and the replicas of time-slicing
//! and MPS. The kubelet picks them all.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use super::codec::{Allocation, Codec, NodeData, ParsedRequest, Recorded, Registration};
use super::counted::{self, installed};
use super::hami::{self, DeviceConfig};
use super::{amounts, hardware};
use crate::k8s::objects::{Node, Object, Pod, Strings};
use crate::model::{Card, CardRequest, ClosedReason, DevicePlugin, Inventory, Selector};
use crate::text::quoted;
use crate::workload::containers;

static PLUGIN: LazyLock<Arc<DevicePlugin>> =
    LazyLock::new(|| DevicePlugin::plain("nvidia", hardware::NVIDIA, "NVIDIA cards"));

const COUNT: &str = "nvidia.com/gpu";
const RENAMED: &str = "nvidia.com/gpu.shared";
const MIG_STATE: &str = "nvidia.com/mig.config.state";

pub struct Nvidia {
    /// HAMi's names for a part of a card, each with the amount that means all of it.
    slicing: Vec<(String, u64)>,
}

fn is_part(resource: &str) -> bool {
    resource == RENAMED || resource.starts_with("nvidia.com/mig-")
}

/// The MIG instances and replicas that the node offers under names of their own.
pub fn parts(node: &Node) -> impl Iterator<Item = Card> {
    let listed = node.status.capacity.keys().chain(node.status.allocatable.keys());
    let resources = BTreeSet::from_iter(listed.filter(|resource| is_part(resource)));
    resources.into_iter().flat_map(|resource| counted::instances(node, resource, model(node)))
}

/// The names under which the pod asks for such parts.
pub fn parts_asked(pod: &Pod) -> BTreeSet<&str> {
    let named = containers(pod).flat_map(|(_, container)| container.extended_resources());
    let parts = named.map(|(resource, _)| resource.as_str()).filter(|resource| is_part(resource));
    parts.filter(|resource| amounts::pod_asks(pod, resource)).collect()
}

fn model(node: &Node) -> &str {
    node.label("nvidia.com/gpu.product").unwrap_or_default()
}

/// Whether a unit of `nvidia.com/gpu` is less than a card, as GPU Feature Discovery's labels say.
fn counts_parts(node: &Node) -> bool {
    let number = |key| node.label(key).and_then(|text| text.trim().parse::<u64>().ok());
    let is_shared = number("nvidia.com/gpu.replicas") > Some(1) && installed(node, RENAMED) == 0;
    is_shared
        || ["-SHARED", "-MIG-"].iter().any(|mark| model(node).contains(mark))
        || number("nvidia.com/gpu.count")
            .is_some_and(|cards| installed(node, COUNT) >= 2 * cards.max(1))
}

impl Nvidia {
    pub fn new(config: &DeviceConfig) -> Self {
        Self { slicing: config.nvidia_slicing() }
    }

    fn alternative(&self, pod: &Pod, resource: &str) -> Result<CardRequest, String> {
        let mut request = counted::request(pod, PLUGIN.kind(""), resource)?;
        counted::refuse_slices(pod, &self.slicing)?;
        request.selectors = hami::nvidia_selectors(pod)?;
        match request.selectors.iter().all(|selector| matches!(selector, Selector::Model { .. })) {
            true => Ok(request),
            false => Err("the device plugin picks the cards itself, so it cannot honour id or mode selectors".into()),
        }
    }
}

impl Codec for Nvidia {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        let mut cards = match counts_parts(node) {
            true => counted::instances(node, COUNT, model(node)),
            false => counted::cards(node, COUNT, model(node)),
        };
        cards.extend(parts(node));
        // HAMi's plugin advertises slots, and does so before it has registered its cards.
        if cards.is_empty() || hami::runs_on(node) {
            return None;
        }
        Some(Inventory::new(PLUGIN.kind(""), cards).map(|inventory| {
            let mut found = Registration::new(inventory);
            if let Some(state @ ("pending" | "rebooting")) = node.label(MIG_STATE) {
                let why = format!(
                    "MIG Manager is reconfiguring the node's cards: {MIG_STATE} is {}",
                    quoted(state)
                );
                found.close(ClosedReason::NotReady, why);
            }
            found
        }))
    }

    /// Of a pod with several of these resources we place the first, and the scheduler counts the rest.
    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        let whole = amounts::pod_asks(pod, COUNT).then_some(COUNT);
        let resource = whole.or_else(|| parts_asked(pod).pop_first())?;
        Some(ParsedRequest::one(resource, self.alternative(pod, resource)))
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        let resources = [COUNT].into_iter().chain(parts_asked(pod));
        let records = resources.filter_map(|resource| counted::record(pod, resource));
        let grants = Vec::from_iter(records.flat_map(|it| it.grants));
        (!grants.is_empty()).then(|| Ok(Recorded { grants, ..Recorded::default() }))
    }

    fn hand_over(&self, _: &Allocation) -> Strings {
        Strings::new()
    }
}
