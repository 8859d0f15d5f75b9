//! A node's ResourceSlices as its cards.

use std::collections::BTreeSet;
use std::sync::Arc;

use smol_str::SmolStr;

use super::Dra;
use super::driver::Driver;
use super::expression::Expression;
use super::objects::{ClassSpec, Pool, SliceSpec, TaintRuleSpec, expressions};
use crate::device::NodeReading;
use crate::device::codec::Registration;
use crate::k8s::objects::{Node, Object};
use crate::model::{Attribute, ClosedReason, Device, Inventory, Link, LinkMatrix, NodeName};
use crate::text::quoted;
use crate::topology::Topology;

const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

#[derive(PartialEq)]
pub(super) struct Slice {
    driver: SmolStr,
    pool: Pool,
    /// Each with whether it is a whole card of its node.
    devices: Vec<(Arc<Device>, bool)>,
}

/// What a class selects in the cluster.
#[derive(Default)]
pub(super) struct Selection {
    /// One card of each driver that we follow.
    pub samples: Vec<Arc<Device>>,
    pub cards: Vec<Arc<Device>>,
    /// We cannot tell which of those the scheduler would give out.
    pub is_unsure: bool,
    /// The devices that are no such cards.
    pub others: Vec<Arc<Device>>,
}

impl Dra {
    /// Returns the nodes that this changes.
    pub(super) fn set_slice(&mut self, key: Arc<str>, spec: Option<SliceSpec>) -> Vec<NodeName> {
        let mut nodes = Vec::from_iter(self.node_of_slice.remove(&key));
        for node in &nodes {
            self.slices.entry(node.clone()).or_default().remove(&key);
            if self.slices[node].is_empty() {
                self.slices.remove(node);
            }
        }
        if let Some(SliceSpec { driver, node_name: node, pool, devices }) = spec {
            let known = Driver::named(&driver);
            let devices = devices.into_iter().map(|written| {
                let device = written.read(&driver, &pool.name);
                let is_card = !node.is_empty() && known.is_card(&device);
                (Arc::new(device), is_card)
            });
            let slice = Slice { devices: devices.collect(), driver, pool };
            self.slices.entry(node.clone()).or_default().insert(key.clone(), slice);
            self.node_of_slice.insert(key, node.clone());
            nodes.push(node);
        }
        self.selections.get_mut().clear();
        nodes.dedup();
        nodes
    }

    /// Those of each pool's newest generation.
    fn current_slices(&self, node: &str) -> impl Iterator<Item = &Slice> + Clone {
        let all = self.slices.get(node).into_iter().flat_map(|slices| slices.values());
        let others = all.clone();
        all.filter(move |own| {
            !others
                .clone()
                .any(|it| it.is_in_pool_of(own) && it.pool.generation > own.pool.generation)
        })
    }

    /// Each with whether it is a card.
    pub(super) fn devices(&self, node: &str) -> impl Iterator<Item = &(Arc<Device>, bool)> + Clone {
        self.current_slices(node).flat_map(|slice| &slice.devices)
    }

    pub(super) fn node_of_pool(&self, driver: &str, pool: &str) -> Option<&NodeName> {
        let has_it = |node: &&NodeName| {
            self.current_slices(node).any(|it| it.driver == driver && it.pool.name == pool)
        };
        let namesake = self.slices.get_key_value(pool).map(|(node, _)| node);
        namesake.into_iter().chain(self.slices.keys()).find(has_it)
    }

    /// Whether a driver for this vendor's cards runs on the node.
    pub fn has_driver_for(&self, node: &str, vendor: &str) -> bool {
        self.current_slices(node)
            .any(|it| Driver::named(&it.driver).vendor.as_deref() == Some(vendor))
    }

    pub(super) fn first_driver_of(&self, class: &ClassSpec) -> Option<SmolStr> {
        let slices = self.slices.values().flat_map(|slices| slices.values());
        let cards = slices.flat_map(|it| &it.devices).filter(|(_, is_card)| *is_card);
        cards.filter(|(card, _)| class.selects(card)).map(|(card, _)| card.driver.clone()).min()
    }

    pub(super) fn selection(&self, class: &str) -> Option<Arc<Selection>> {
        let (spec, mut known) = (self.classes.get(class)?, self.selections.lock());
        let select = || {
            let mut selection = Selection::default();
            // In order, so that every process takes the same samples.
            for node in BTreeSet::from_iter(self.slices.keys()) {
                for (device, is_card) in self.devices(node) {
                    if !spec.selects(device) {
                        continue;
                    }
                    if !(*is_card && self.followed.contains_key(&device.driver)) {
                        selection.others.push(device.clone());
                        continue;
                    }
                    if selection.samples.iter().all(|it| it.driver != device.driver) {
                        selection.samples.push(device.clone());
                    }
                    selection.is_unsure |= device.has_side_effects
                        || Expression::all(expressions(&spec.selectors), device).is_none();
                    selection.cards.push(device.clone());
                }
            }
            Arc::new(selection)
        };
        Some(known.entry(class.into()).or_insert_with(select).clone())
    }

    /// The node's cards of this driver, each with the taints that keep claims from it.
    pub(super) fn cards(&self, node: &str, driver: &str) -> Vec<Arc<Device>> {
        let cards = self.devices(node).filter(|(it, is_card)| *is_card && it.driver == driver);
        let tainted = |(device, _): &(Arc<Device>, bool)| {
            let rules = self.taint_rules.values().filter(|rule| self.taints(rule, device));
            let all = device.taints.iter().chain(rules.map(|rule| &rule.taint));
            let taints: Vec<_> = all.filter(|taint| taint.effect != "None").cloned().collect();
            match taints == device.taints {
                true => device.clone(),
                false => Arc::new(Device { taints, ..Device::clone(device) }),
            }
        };
        cards.map(tainted).collect()
    }

    /// Where we cannot be sure, the device counts as tainted.
    fn taints(&self, rule: &TaintRuleSpec, device: &Device) -> bool {
        rule.device_selector.as_ref().is_some_and(|it| {
            let class = it.device_class_name.as_ref().map(|name| self.classes.get(name));
            let of_class = class.flatten().into_iter().flat_map(|it| expressions(&it.selectors));
            [(&it.driver, &device.driver), (&it.pool, &device.pool), (&it.device, &device.name)]
                .iter()
                .all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == *own))
                && !matches!(class, Some(None))
                && Expression::all(of_class.chain(expressions(&it.selectors)), device)
                    != Some(false)
        })
    }

    /// The followed drivers that have cards on the node. Those of the first are the node's inventory.
    pub(super) fn drivers_on(&self, node: &str) -> Vec<&Driver> {
        let has_cards = |driver: &&Driver| {
            self.devices(node).any(|(it, is_card)| *is_card && it.driver == driver.name)
        };
        let mut drivers = Vec::from_iter(self.followed.values().filter(has_cards));
        drivers.sort_by_key(|it| (it.vendor.is_none(), !self.named.contains(&it.name)));
        drivers
    }

    /// Adds what the node's slices say to what its device plugins say.
    pub fn amend(&self, node: &Node, topology: &Topology, mut reading: NodeReading) -> NodeReading {
        let name = node.name();
        let close = |closed, why| {
            let mut closed = NodeReading::closed(closed, Some(why)).with_host(node);
            closed.node.address = reading.node.address.clone();
            closed
        };
        let mut drivers = self.drivers_on(name).into_iter();
        let (first, second) = (drivers.next(), drivers.next());
        // Cards that we only count must not displace another vendor's driver.
        let yields = |inventory: &&Inventory| {
            let vendor = first.and_then(|driver| driver.vendor.as_ref());
            inventory.of_pool(None).is_empty()
                && vendor.is_some_and(|it| *it != inventory.kind().plugin.vendor)
        };
        if let Some(inventory) = reading.node.inventory.as_ref().filter(|it| !yields(it)) {
            if let Some(device) = self.also_offered(name, inventory) {
                let why = format!(
                    "its {} are offered by a device plugin, and also by the DRA driver {} as {}, so one could be given out twice; stop one of the two there, and remove what it left behind",
                    inventory.kind().plugin.cards,
                    device.driver,
                    quoted(&device.name)
                );
                return close(ClosedReason::Contested, why);
            }
            if let Some(claim) = self.stranded_claim(name, &inventory.kind().plugin.vendor) {
                let why = format!(
                    "the ResourceClaim {} still holds one of its cards, through a DRA driver that no longer lists the card; end the pods of that claim",
                    claim.reference
                );
                return close(ClosedReason::Contested, why);
            }
            reading.data_error = reading.data_error.or(first.map(passed_over));
            return reading;
        }
        let Some(driver) = first.filter(|_| reading.node.closed.is_none()) else { return reading };
        if let Some(other) = second.filter(|it| it.vendor.is_some() && it.vendor == driver.vendor) {
            let why = format!(
                "the DRA drivers {} and {} both offer its cards; stop one of the two there",
                driver.name, other.name
            );
            return close(ClosedReason::Contested, why);
        }
        let mut registration = match self.registration(name, driver) {
            Ok(registration) => registration,
            Err(why) => return close(ClosedReason::UnreadableInventory, why),
        };
        registration.data_error = second.map(passed_over);
        let mut own = NodeReading::of(registration, node, topology).with_host(node);
        own.node.address = reading.node.address;
        own
    }

    fn registration(&self, node: &str, driver: &Driver) -> Result<Registration, String> {
        let slices = self.current_slices(node).filter(|it| it.driver == driver.name);
        for slice in slices.clone() {
            let Pool { name, resource_slice_count: wanted, .. } = &slice.pool;
            let found = slices.clone().filter(|it| it.is_in_pool_of(slice)).count();
            if found < *wanted {
                return Err(format!(
                    "pool {} has {found} of its {wanted} ResourceSlices",
                    quoted(name)
                ));
            }
        }
        let cards = driver.cards(node, self.cards(node, &driver.name));
        let mut registration = Registration::new(Inventory::new(driver.kind(), cards)?);
        let cards = registration.inventory.cards();
        let root = |card: usize| cards[card].device.as_ref()?.text(PCIE_ROOT);
        registration.links = LinkMatrix::from_fn(cards.len(), |a, b| {
            let is_near = root(a).is_some() && root(a) == root(b);
            if is_near { Link::HOST_BRIDGE } else { Link::by_numa(&cards[a], &cards[b]) }
        });
        Ok(registration)
    }

    /// A device that is one of a device plugin's cards, or a part of one. Without ids to compare,
    /// any device of the same vendor may be.
    fn also_offered(&self, node: &str, inventory: &Inventory) -> Option<&Device> {
        let has_ids = !inventory.of_pool(None).is_empty();
        self.devices(node).map(|(device, _)| &**device).find(|device| {
            let is_card = |(_, value): &(_, Attribute)| {
                matches!(value, Attribute::Text(id) if inventory.card(id).is_some())
            };
            let id = device.text("parentUUID").or(device.text("uuid"));
            let can_tell = has_ids && id.is_some_and(|id| id.starts_with("GPU-"));
            let vendor = || Driver::named(&device.driver).vendor;
            device.attributes.iter().any(is_card)
                || (!can_tell && vendor().as_ref() == Some(&inventory.kind().plugin.vendor))
        })
    }
}

fn passed_over(driver: &Driver) -> String {
    format!("a node has one kind of card, so toposched does not choose its {} devices", driver.name)
}

impl Slice {
    fn is_in_pool_of(&self, other: &Self) -> bool {
        (&self.driver, &self.pool.name) == (&other.driver, &other.pool.name)
    }
}

impl ClassSpec {
    /// A class that we cannot evaluate is taken to select the devices of a driver that it names.
    fn selects(&self, device: &Device) -> bool {
        let all = expressions(&self.selectors);
        Expression::all(all.clone(), device)
            .unwrap_or_else(|| all.into_iter().any(|it| it.names(&device.driver)))
    }
}
