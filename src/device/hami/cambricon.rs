//! Cambricon's device plugin in its dynamic sMLU mode. It registers no cards, and is told an index.

use std::sync::{Arc, LazyLock};

use super::config::{DeviceConfig, VendorConfig};
use super::{Handshake, annotations};
use crate::device::amounts::{self, pod_asks};
use crate::device::codec::{
    Allocation, Answer, Codec, NodeData, ParsedRequest, Recorded, Registration, SliceResources,
};
use crate::device::counted::installed;
use crate::k8s::objects::{Container, Node, Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, ContainerRequest, DevicePlugin, Inventory, MAX_CARDS, Memory, Share,
};

static PLUGIN: LazyLock<Arc<DevicePlugin>> = LazyLock::new(|| {
    let (id, vendor, cards) = ("cambricon".into(), "Cambricon".into(), "Cambricon cards".into());
    Arc::new(DevicePlugin { id, vendor, cards, confines: true, ..DevicePlugin::default() })
});

const PROFILE: &str = "CAMBRICON_DSMLU_PROFILE";
/// The plugin reads the first, and HAMi from v2.7.1 writes the second.
const ASSIGNED: [&str; 2] = ["CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_ASSIGNED"];
/// The plugin must run with `min-dsmlu-unit=256`.
const UNIT_MIB: u32 = 256;
const SLOTS: u32 = 100;

pub struct Cambricon {
    count: String,
    memory: String,
    cores: String,
    handshake: Handshake,
}

impl Cambricon {
    pub fn new(config: &DeviceConfig) -> Self {
        let VendorConfig { count, memory, cores, .. } = config.cambricon.clone();
        Self {
            count: count.unwrap_or("cambricon.com/vmlu".into()),
            memory: memory.unwrap_or("cambricon.com/mlu.smlu.vmemory".into()),
            cores: cores.unwrap_or("cambricon.com/mlu.smlu.vcore".into()),
            handshake: Handshake::new("cambricon-mlu", "MLU"),
        }
    }

    /// The cards have the ids that hami-scheduler makes up for them.
    fn registration(&self, node: &Node, count: u64) -> Result<Registration, String> {
        let memory = (installed(node, &self.memory) / count).saturating_mul(UNIT_MIB.into());
        let capacity = Share {
            memory: memory.try_into().unwrap_or(u32::MAX),
            cores: Share::ALL_CORES,
            slots: SLOTS,
        };
        let card = |index: u32| Card {
            id: format!("{}-cambricon-mlu-{index}", node.name()).into(),
            index,
            model: "MLU".into(),
            capacity,
            ..Card::default()
        };
        let cards = (0..count.min(MAX_CARDS as u64 + 1) as u32).map(card).collect();
        let mut found = Registration::new(Inventory::new(PLUGIN.kind(""), cards)?);
        found.total(&self.count, |_| SLOTS.into(), 1);
        found.require_offer_of_cores(node, &self.cores);
        Ok(found)
    }

    fn container(
        &self,
        container: &Container,
        whole: ContainerRequest,
    ) -> Result<ContainerRequest, String> {
        let mib = amounts::mebibytes(container, &self.memory, UNIT_MIB)?;
        match (mib, amounts::percent(container, &self.cores)?) {
            (1.., Some(cores @ 1..)) => {
                Ok(ContainerRequest { memory: Memory::MiB(mib), cores: cores.into(), ..whole })
            }
            _ => Err(format!(
                "the device plugin gives a card only to a container that requests both {} and {}",
                self.memory, self.cores
            )),
        }
    }

    fn alternative(&self, pod: &Pod) -> Result<CardRequest, String> {
        let refine = |container: &Container, whole| self.container(container, whole);
        let request = amounts::card_request(pod, PLUGIN.kind(""), &self.count, refine)?;
        if !matches!(request.containers[..], [ContainerRequest { count: 1, .. }]) {
            return Err(format!(
                "the device plugin serves one card in one container; request {}: 1, once",
                self.count
            ));
        }
        let selectors = annotations::id_selectors(
            pod,
            "cambricon.com/use-gpuuuid",
            "cambricon.com/nouse-gpuuuid",
        )?;
        annotations::steer(pod, CardRequest { selectors, ..request })
    }
}

impl Codec for Cambricon {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        let count = installed(node, &self.cores).div_ceil(Share::ALL_CORES.into());
        (count > 0).then(|| self.registration(node, count))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        ParsedRequest::of_slices(pod, &self.count, &[&self.memory, &self.cores], || {
            self.alternative(pod)
        })
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        let lifetimes = amounts::lifetimes(pod, &self.count);
        let is_served = ASSIGNED.iter().any(|key| pod.annotation(key) == Some("true"));
        // The plugin never drains HAMi's list of cards to allocate.
        let settle = |it: Recorded| Recorded {
            answer: if is_served { Answer::Served } else { it.answer },
            ..it
        };
        (!lifetimes.is_empty() || pod_asks(pod, &self.cores))
            .then(|| self.handshake.read(pod, &lifetimes).map(settle))
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        let mut annotations = self.handshake.write(order);
        annotations.extend(ASSIGNED.map(|key| (key.into(), "false".into())));
        annotations.extend(order.cards().map(|(grant, card)| {
            let Share { memory, cores, .. } = grant.share;
            (PROFILE.into(), format!("{}_{cores}_{}", card.index, memory / UNIT_MIB))
        }));
        annotations
    }

    fn slice_resources(&self) -> Vec<SliceResources> {
        vec![SliceResources {
            kind: PLUGIN.kind(""),
            memory: (self.memory.clone(), UNIT_MIB),
            cores: self.cores.clone(),
        }]
    }
}
