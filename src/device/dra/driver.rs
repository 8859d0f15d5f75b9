//! How to read one driver's devices as cards.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use smol_str::SmolStr;

use crate::model::{Card, CardId, CardType, Device, DevicePlugin, Outage, Share};

pub const MEMORY: &str = "memory";
pub const CORES: &str = "cores";
/// Kubernetes sets no limit on the claims of one device.
const SHARES_PER_CARD: u32 = 1000;
const BUS_IDS: [&str; 3] = ["resource.kubernetes.io/pciBusID", "pcieBusID", "pciBusID"];

#[expect(clippy::expect_used, reason = "no input reaches it, and tests read every built-in driver")]
static BUILT_IN: LazyLock<Vec<Driver>> = LazyLock::new(|| {
    let text = include_str!("../../../policies/dra-drivers.yaml");
    crate::yaml::parse(text).expect("the built-in drivers are valid")
});

/// An entry of `policies/dra-drivers.yaml`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Driver {
    pub name: SmolStr,
    pub vendor: Option<SmolStr>,
    not_cards: BTreeMap<String, Vec<String>>,
    pub companions: Vec<String>,
    index: Option<String>,
    model: Option<String>,
}

pub fn built_in_drivers() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|driver| driver.name.as_str())
}

impl Driver {
    pub fn named(name: &str) -> Self {
        let known = BUILT_IN.iter().find(|driver| driver.name == name);
        known.cloned().unwrap_or_else(|| Self { name: name.into(), ..Self::default() })
    }

    pub fn kind(&self) -> CardType {
        let plugin = DevicePlugin {
            id: format!("dra:{}", self.name).into(),
            vendor: self.vendor.as_ref().unwrap_or(&self.name).clone(),
            cards: format!("{} devices", self.name).into(),
            is_dra: true,
            ..DevicePlugin::default()
        };
        Arc::new(plugin).kind("")
    }

    pub fn is_card(&self, device: &Device) -> bool {
        let is_marked = |(attribute, values): (&String, &Vec<String>)| {
            device.text(attribute).is_some_and(|own| values.iter().any(|value| value == own))
        };
        !self.not_cards.iter().any(is_marked)
    }

    /// Numbers the devices of one node as the vendor's tools do.
    pub fn cards(&self, node: &str, mut devices: Vec<Arc<Device>>) -> Vec<Card> {
        // Shorter first, so that gpu-2 comes before gpu-10.
        devices.sort_by_cached_key(|it| {
            let bus_id = BUS_IDS.iter().find_map(|name| it.text(name)).map(str::to_lowercase);
            (bus_id, it.number("index"), it.pool.clone(), it.name.len(), it.name.clone())
        });
        let own_index = |it: &Arc<Device>| it.number(self.index.as_ref()?)?.try_into().ok();
        let has_indices = devices.iter().all(|it| own_index(it).is_some());
        let card = |(position, device): (u32, Arc<Device>)| Card {
            id: card_id(node, &device.pool, &device.name),
            alias: device.text("uuid").map(Into::into),
            index: own_index(&device).filter(|_| has_indices).unwrap_or(position),
            model: device.text(self.model.as_deref().unwrap_or("productName")).unwrap_or("").into(),
            numa: device.number("resource.kubernetes.io/numaNode").unwrap_or(0) as i32,
            capacity: capacity(&device),
            outage: (!device.taints.is_empty()).then_some(Outage::Tainted),
            device: Some(device),
            ..Card::default()
        };
        (0..).zip(devices).map(card).collect()
    }
}

/// Drivers name a node's only pool after the node.
pub fn card_id(node: &str, pool: &str, device: &str) -> CardId {
    if pool == node { device.into() } else { format!("{pool}/{device}").into() }
}

pub fn capacity(device: &Device) -> Share {
    let amount = |name, shift: u32| {
        device.capacity(name).map_or(0, |it| (it.value >> shift).try_into().unwrap_or(u32::MAX))
    };
    let slots = if device.is_shareable { SHARES_PER_CARD } else { 1 };
    Share { memory: amount(MEMORY, 20), cores: amount(CORES, 0), slots }
}

/// A part of a card, from its bytes of memory and its cores.
pub fn share([memory, cores]: [u64; 2]) -> Share {
    let [memory, cores] =
        [memory.div_ceil(1 << 20), cores].map(|amount| amount.try_into().unwrap_or(u32::MAX));
    Share { memory, cores, slots: 1 }
}
