//! Cards that the device plugin picks itself. We count them, and choose only the node.

use std::sync::{Arc, LazyLock};

use super::amounts::{self, amount};
use super::codec::{Allocation, Codec, NodeData, ParsedRequest, Recorded, Registration};
use super::hami::{self, DeviceConfig};
use crate::device::hardware;
use crate::k8s::objects::{Node, Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, CardType, DevicePlugin, Grant, Inventory, Lifetime, MAX_CARDS, Outage,
    Selector,
};
use crate::workload::containers;

/// Those that the plugin has withdrawn are included, and so are all of them while it restarts.
pub fn installed(node: &Node, resource: &str) -> u64 {
    let capacity = node.status.capacity.get(resource).map_or(0, |count| count.lenient(0));
    capacity.max(node.offer(resource).unwrap_or(0))
}

/// The kubelet's units, up to the limit of cards on a node. Those that it has and does not offer
/// come last, as unhealthy.
pub fn units(node: &Node, resource: &str, model: &str) -> impl Iterator<Item = Card> + use<> {
    let (pool, model): (Arc<str>, Arc<str>) = (resource.into(), model.into());
    let offered = node.offer(resource).unwrap_or(0);
    (0..installed(node, resource).min(MAX_CARDS as u64)).map(move |number| Card {
        outage: (number >= offered).then_some(Outage::Unhealthy),
        ..Card::pooled(&pool, number as usize, &model)
    })
}

pub fn request(pod: &Pod, kind: CardType, resource: &str) -> Result<CardRequest, String> {
    let request = amounts::card_request(pod, kind, resource, |_, whole| Ok(whole))?;
    Ok(CardRequest { pool: Some(resource.into()), ..request })
}

/// The pod's spec is its record.
pub fn record(pod: &Pod, resource: &str) -> Option<Recorded> {
    let (mut running, mut peak) = (0u64, 0);
    for (lifetime, container) in containers(pod) {
        let now =
            running.saturating_add(container.amount(resource).map_or(0, |count| count.lenient(0)));
        peak = peak.max(now);
        if lifetime == Lifetime::Lasting {
            running = now;
        }
    }
    let units = 0..peak.min(MAX_CARDS as u64) as usize;
    let grants =
        units.map(|number| Grant::new(Card::pooled_id(resource, number), Card::WHOLE)).collect();
    (peak > 0).then(|| Recorded { grants, ..Recorded::default() })
}

static NVIDIA: LazyLock<Arc<DevicePlugin>> =
    LazyLock::new(|| DevicePlugin::plain("nvidia", hardware::NVIDIA, "NVIDIA cards"));

/// NVIDIA's own device plugin.
pub struct Nvidia {
    /// HAMi's names for a part of a card, each with the amount that means all of it.
    slicing: Vec<(String, u64)>,
}

impl Nvidia {
    const COUNT: &str = "nvidia.com/gpu";

    pub fn new(config: &DeviceConfig) -> Self {
        Self { slicing: config.nvidia_slicing() }
    }

    fn alternative(&self, pod: &Pod) -> Result<CardRequest, String> {
        let mut request = request(pod, NVIDIA.kind(""), Self::COUNT)?;
        for (resource, all) in &self.slicing {
            if containers(pod).any(|(_, container)| {
                amounts::asks(container, resource) && amount(container, resource) != Ok(Some(*all))
            }) {
                return Err(format!(
                    "node's device plugin gives only whole cards, so it cannot honour {resource}"
                ));
            }
        }
        request.selectors = hami::nvidia_selectors(pod)?;
        match request.selectors.iter().all(|selector| matches!(selector, Selector::Model { .. })) {
            true => Ok(request),
            false => Err("node's device plugin picks the cards itself, so it cannot honour id or mode selectors".into()),
        }
    }
}

impl Codec for Nvidia {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &NVIDIA
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        // HAMi's plugin advertises slots, and does so before it has registered its cards.
        if installed(node, Self::COUNT) == 0 || hami::runs_on(node) {
            return None;
        }
        let model = node.label("nvidia.com/gpu.product").unwrap_or_default();
        Some(
            Inventory::new(NVIDIA.kind(""), units(node, Self::COUNT, model).collect())
                .map(Registration::new),
        )
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        amounts::pod_asks(pod, Self::COUNT)
            .then(|| ParsedRequest::one(Self::COUNT, self.alternative(pod)))
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        record(pod, Self::COUNT).map(Ok)
    }

    fn hand_over(&self, _: &Allocation) -> Strings {
        Strings::new()
    }
}
