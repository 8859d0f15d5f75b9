//! Cards that the device plugin picks itself. We count them, and choose only the node.

use std::sync::Arc;

use super::amounts::{self, amount};
use super::codec::{Allocation, Codec, NodeData, ParsedRequest, Recorded, Registration};
use crate::k8s::objects::{Node, Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, CardType, DevicePlugin, Grant, InstanceProfile, Inventory, Lifetime,
    MAX_CARDS, Outage, Share,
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

/// As [`units`], unless there are too many for each to be a card.
pub fn cards(node: &Node, resource: &str, model: &str) -> Vec<Card> {
    match installed(node, resource) > MAX_CARDS as u64 {
        true => instances(node, resource, model),
        false => units(node, resource, model).collect(),
    }
}

/// For units that are parts of cards: one card with a slot for each that is offered, and an
/// unhealthy one for the rest.
pub fn instances(node: &Node, resource: &str, model: &str) -> Vec<Card> {
    let (pool, model): (Arc<str>, Arc<str>) = (resource.into(), model.into());
    let offered = node.offer(resource).unwrap_or(0);
    let amounts = [(offered, None), (installed(node, resource) - offered, Some(Outage::Unhealthy))];
    let card = |(number, (slots, outage)): (usize, (u64, _))| Card {
        capacity: Share { slots: slots.try_into().unwrap_or(u32::MAX), ..Card::WHOLE },
        outage,
        profiles: [InstanceProfile { name: "".into(), share: Card::WHOLE, placements: vec![0] }]
            .into(),
        ..Card::pooled(&pool, number, &model)
    };
    amounts.into_iter().enumerate().filter(|(_, (slots, _))| *slots > 0).map(card).collect()
}

/// `slicing` has the resources that ask for a part of a card, each with the amount that means all.
pub fn refuse_slices(pod: &Pod, slicing: &[(String, u64)]) -> Result<(), String> {
    let asks_for_part = |(resource, all): &&(String, u64)| {
        containers(pod).any(|(_, container)| {
            amounts::asks(container, resource) && amount(container, resource) != Ok(Some(*all))
        })
    };
    slicing.iter().find(asks_for_part).map_or(Ok(()), |(resource, _)| {
        Err(format!("the device plugin gives only whole cards, so it cannot honour {resource}"))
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

/// A plugin of which we know only the resource.
pub struct Counted {
    pub plugin: Arc<DevicePlugin>,
    pub resource: String,
    /// A node with one of these annotations has another plugin for the resource.
    pub registers: Vec<String>,
    /// See [`refuse_slices`].
    pub slicing: Vec<(String, u64)>,
}

impl Codec for Counted {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &self.plugin
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        let is_ours = installed(node, &self.resource) > 0
            && self.registers.iter().all(|key| node.annotation(key).is_none());
        is_ours.then(|| {
            Inventory::new(self.plugin.kind(""), cards(node, &self.resource, ""))
                .map(Registration::new)
        })
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        let alternative = || {
            refuse_slices(pod, &self.slicing).and(request(
                pod,
                self.plugin.kind(""),
                &self.resource,
            ))
        };
        amounts::pod_asks(pod, &self.resource)
            .then(|| ParsedRequest::one(&self.resource, alternative()))
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        record(pod, &self.resource).map(Ok)
    }

    fn hand_over(&self, _: &Allocation) -> Strings {
        Strings::new()
    }
}
