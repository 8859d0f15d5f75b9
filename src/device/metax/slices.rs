//! sGPU mode, in which the scheduler picks the cards.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::DEVICES;
use crate::device::amounts::{self, amount, pod_asks};
use crate::device::codec::{
    Allocation, Answer, Codec, NodeData, ParsedRequest, Recorded, Registration, SliceResources,
    nanosecond_stamp,
};
use crate::device::hami::{self, DeviceConfig, Handshake, MetaxConfig};
use crate::device::hardware;
use crate::k8s::objects::{self, Container, Node, Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, ContainerRequest, DevicePlugin, FillWeights, Grant, Inventory, Link,
    LinkMatrix, Memory, Outage, Packing, Share, Sharing,
};
use crate::text::{quoted, unknown};

static PLUGIN: LazyLock<Arc<DevicePlugin>> =
    LazyLock::new(|| DevicePlugin::hami("metax-sgpu", hardware::METAX, "MetaX cards"));

const ALLOCATED: &str = "metax-tech.com/gpu-devices-allocated";
const STATUS: &str = "metax-tech.com/gpu-allocated-status";
const TIME: &str = "metax-tech.com/predicate-time";
const QOS: &str = "metax-tech.com/sgpu-qos-policy";
const APP_CLASS: &str = "metax-tech.com/sgpu-app-class";

/// A card runs one of them at a time. The first is the default.
const QOS_POLICIES: [&str; 3] = ["best-effort", "fixed-share", "burst-share"];
const MIB: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    uuid: String,
    bdf: String,
    /// The card's mode, not its product.
    model: String,
    total_dev_count: u32,
    total_compute: u32,
    total_v_ram: u32,
    numa: i32,
    healthy: bool,
    link_zone: i32,
}

#[derive(Deserialize, Serialize)]
struct Slice {
    uuid: String,
    #[serde(default)]
    compute: u32,
    #[serde(default, rename = "vRam")]
    memory: u32,
}

pub struct Slices {
    config: MetaxConfig,
    /// HAMi's own books, which the plugin ignores and hami-scheduler would need to take over again.
    handshake: Handshake,
}

impl Slices {
    pub fn new(config: &DeviceConfig) -> Self {
        Self { config: config.metax.clone(), handshake: Handshake::new("metax-sgpu", "Metax-SGPU") }
    }

    fn registration(&self, node: &Node) -> Result<Registration, String> {
        let mut devices: Vec<Device> = objects::json(node.annotation(DEVICES).unwrap_or_default())?;
        // The list is in no fixed order, while indices follow the bus.
        devices.sort_by(|a, b| a.bdf.cmp(&b.bdf));
        let card = |(index, device): (u32, &Device)| {
            let native = (device.model == "native").then_some(Outage::UnsupportedMode("native"));
            Ok(Card {
                id: hami::card_id(&device.uuid)?,
                index,
                model: super::product(node).into(),
                numa: device.numa,
                capacity: Share {
                    memory: device.total_v_ram,
                    cores: device.total_compute,
                    slots: device.total_dev_count,
                },
                outage: native.or((!device.healthy).then_some(Outage::Unhealthy)),
                ..Card::default()
            })
        };
        let cards = (0..).zip(&devices).map(card).collect::<Result<_, String>>()?;
        let mut found = Registration::new(Inventory::new(PLUGIN.kind(""), cards)?);
        if devices.iter().any(|device| device.link_zone != 0) {
            let cards = found.inventory.cards();
            found.links = LinkMatrix::from_fn(cards.len(), |a, b| match devices[a].link_zone {
                zone if zone != 0 && zone == devices[b].link_zone => Link::direct(1),
                _ => Link::by_numa(&cards[a], &cards[b]),
            });
            found.measured = true;
        }
        found.total(&self.config.resource_v_core_name, |card| card.capacity.cores.into(), 1);
        // In bytes, the larger of the two units that a pod may use.
        found.total(
            &self.config.resource_v_memory_name,
            |card| u64::from(card.capacity.memory) * MIB,
            1,
        );
        found.require_offer(node, &self.config.resource_v_count_name);
        super::require_readiness(&mut found, node);
        Ok(found)
    }

    fn container(
        &self,
        container: &Container,
        whole: ContainerRequest,
    ) -> Result<ContainerRequest, String> {
        let (core_name, memory_name) =
            (&self.config.resource_v_core_name, &self.config.resource_v_memory_name);
        let cores = amounts::percent(container, core_name)?.unwrap_or(100);
        let written = container.amount(memory_name).map_or("", |quantity| quantity.text());
        let units = amount(container, memory_name)?.unwrap_or(0);
        let mib = if written.contains(char::is_alphabetic) {
            units / MIB
        } else {
            units.saturating_mul(1024)
        };
        let memory = match u32::try_from(mib) {
            _ if units == 0 => Memory::Percent(100),
            Ok(mib @ 1..1_000_000) => Memory::MiB(mib),
            _ => {
                return Err(format!(
                    "{memory_name} is {}; write GiB as a bare number, or bytes with a unit such as 2048Mi",
                    quoted(written)
                ));
            }
        };
        Ok(ContainerRequest { memory, cores: cores.into(), ..whole })
    }

    fn alternative(&self, pod: &Pod) -> Result<CardRequest, String> {
        let (policy, class) = qos(pod)?;
        let count = &self.config.resource_v_count_name;
        let request = amounts::card_request(pod, PLUGIN.kind(""), count, |container, whole| {
            let asked = self.container(container, whole)?;
            match class {
                _ if asked.count > 1 && pod.annotation(APP_CLASS).is_some() => {
                    Err(format!("a pod with {APP_CLASS} can have one card; request {count}: 1"))
                }
                Sharing::ONLINE => Ok(ContainerRequest { cores: 0, ..asked }),
                _ => Ok(asked),
            }
        })?;
        let selectors =
            hami::id_selectors(pod, "metax-tech.com/use-gpuuuid", "metax-tech.com/nouse-gpuuuid")?;
        let mut details = Strings::from_iter(policy.map(|it| (QOS.into(), it.into())));
        // An answer that was copied from another pod would count as this one's.
        details.extend(pod.annotation(STATUS).map(|_| (STATUS.into(), "[]".into())));
        let mut request = hami::steer(pod, CardRequest { selectors, class, details, ..request })?;
        if class == Sharing::ONLINE && request.packing.is_none() {
            // Online pods compete for the same cores, so each goes to the card with the fewest pods.
            (request.packing, request.fill_weights) =
                (Some(Packing::Spread), FillWeights { memory: 0, cores: 0, slots: 1 });
        }
        Ok(request)
    }

    /// The plugin's own list comes first: other schedulers write only that.
    fn recorded(&self, pod: &Pod) -> Result<Recorded, String> {
        let lifetimes = amounts::lifetimes(pod, &self.config.resource_v_count_name);
        let grants = match pod.annotation(ALLOCATED) {
            None => self.handshake.read(pod, &lifetimes)?.grants,
            Some(text) => {
                let lists: Vec<Option<Vec<Slice>>> =
                    objects::json(text).map_err(|why| format!("{ALLOCATED}: {why}"))?;
                let grant = |slice: Slice| {
                    Grant::new(
                        slice.uuid,
                        Share { memory: slice.memory, cores: slice.compute, slots: 1 },
                    )
                };
                let lists =
                    lists.into_iter().flatten().map(|list| list.into_iter().map(grant).collect());
                hami::peak_use(lists.collect(), &lifetimes)
                    .map_err(|why| format!("{ALLOCATED} {why}"))?
            }
        };
        // `hami.io/bind-phase` stays at `allocating` here, and the list to allocate is never drained.
        let status = pod.annotation(STATUS).unwrap_or_default().replace(char::is_whitespace, "");
        let served = status.matches(r#""status":"finished""#).count();
        let answer = match lifetimes.len().saturating_sub(served) {
            0 => Answer::Served,
            left => {
                Answer::Unserved { since: nanosecond_stamp(pod.annotation(TIME)), served, left }
            }
        };
        let class = qos(pod).map_or(Sharing::ALONE, |(_, class)| class);
        Ok(Recorded {
            grants,
            answer,
            missing_labels: hami::missing_labels(pod),
            ..Recorded::default()
        }
        .shared(Sharing::class(class)))
    }
}

/// The pod's policy, which an online pod lacks, and the class that stands for it and its app class.
fn qos(pod: &Pod) -> Result<(Option<&'static str>, u8), String> {
    // The plugin reads this too, so no other spelling will do.
    let app_class = match pod.annotation(APP_CLASS) {
        None => 0,
        Some("offline") => Sharing::OFFLINE,
        Some("online") => return Ok((None, Sharing::ONLINE)),
        Some(other) => {
            return Err(unknown(&format!("{APP_CLASS} value"), other, ["online", "offline"]));
        }
    };
    let named = pod.annotation(QOS).map_or(QOS_POLICIES[0], str::trim);
    let found =
        QOS_POLICIES.into_iter().zip(1..).find(|(policy, _)| policy.eq_ignore_ascii_case(named));
    let (policy, class) =
        found.ok_or_else(|| unknown(&format!("{QOS} value"), named, QOS_POLICIES))?;
    Ok((Some(policy), class + app_class))
}

impl Codec for Slices {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        super::offers_slices(node, &self.config)
            .then(|| self.registration(node).map_err(|why| format!("{DEVICES}: {why}")))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        let MetaxConfig {
            resource_v_count_name: count,
            resource_v_memory_name: memory,
            resource_v_core_name: cores,
            ..
        } = &self.config;
        ParsedRequest::of_slices(pod, count, &[memory, cores], || self.alternative(pod))
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        pod_asks(pod, &self.config.resource_v_count_name).then(|| self.recorded(pod))
    }

    fn slice_resources(&self) -> Vec<SliceResources> {
        let config = self.config.clone();
        vec![SliceResources {
            kind: PLUGIN.kind(""),
            memory: (config.resource_v_memory_name, 1024),
            cores: config.resource_v_core_name,
        }]
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        let slice = |Grant { card, share, .. }: &Grant| Slice {
            uuid: card.to_string(),
            compute: share.cores,
            memory: share.memory,
        };
        let lists: Vec<Vec<Slice>> =
            order.by_position().iter().map(|grants| grants.iter().map(slice).collect()).collect();
        let mut annotations = self.handshake.write(order);
        annotations.extend(order.decision.request.details.clone());
        annotations.insert(ALLOCATED.into(), serde_json::to_string(&lists).unwrap_or_default());
        annotations.insert(TIME.into(), order.now.as_nanosecond().to_string());
        annotations
    }
}
