//! The plugin of HAMi's NVIDIA device plugin and its node monitor.

use std::sync::{Arc, LazyLock};

use super::config::{DeviceConfig, NvidiaConfig};
use super::handshake::BIND_PHASE;
use super::pair_scores::PairScores;
use super::{Handshake, annotations, mig, register};
use crate::device::Amendment;
use crate::device::amounts::{self, amount, pod_asks};
use crate::device::codec::{
    Allocation, Codec, NodeData, ParsedRequest, Recorded, Registration, SliceResources,
};
use crate::device::{counted, hardware, nvidia};
use crate::k8s::objects::{Container, Node, Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, ClosedReason, ContainerRequest, DevicePlugin, Inventory, MAX_CARDS, Memory,
    Outage, Selector, Share, Sharing,
};
use crate::text::{comma_list, printable, quoted};
use crate::workload::containers;

static PLUGIN: LazyLock<Arc<DevicePlugin>> =
    LazyLock::new(|| DevicePlugin::hami("hami-nvidia", hardware::NVIDIA, "NVIDIA cards"));

const REGISTER: &str = "hami.io/node-nvidia-register";
const PAIR_SCORES: &str = "hami.io/node-nvidia-score";
const CORDON: &str = "hami.io/device-cordon";

/// The class of slices, which never share a card with instances.
const SLICES: u8 = 1;

/// Whether the plugin runs on the node, or is meant to: `gpu=on` is its DaemonSet's selector.
pub fn runs_on(node: &Node) -> bool {
    // hami-scheduler writes its own half of the handshake on every node.
    let has_reported =
        node.annotation("hami.io/node-handshake").is_some_and(|it| it.starts_with("Reported"));
    [REGISTER, PAIR_SCORES].iter().any(|key| node.annotation(key).is_some())
        || has_reported
        || node.label("gpu") == Some("on")
}

pub fn selectors(pod: &Pod) -> Result<Vec<Selector>, String> {
    let mut selectors =
        annotations::id_selectors(pod, "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid")?;
    selectors.extend(annotations::selector(pod, "nvidia.com/use-gputype", |parts| {
        Selector::Model { parts, wanted: true }
    })?);
    selectors.extend(annotations::selector(pod, "nvidia.com/nouse-gputype", |parts| {
        Selector::Model { parts, wanted: false }
    })?);
    selectors.extend(annotations::selector(pod, "nvidia.com/vgpu-mode", Selector::Mode)?);
    Ok(selectors)
}

pub struct Nvidia {
    config: NvidiaConfig,
    handshake: Handshake,
}

impl Nvidia {
    pub fn new(config: &DeviceConfig) -> Self {
        Self { config: config.nvidia.clone(), handshake: Handshake::new("vgpu", "NVIDIA") }
    }

    /// Zero memory means "not given", because a recorded zero would lift the container's limit.
    fn container(
        &self,
        container: &Container,
        whole: ContainerRequest,
    ) -> Result<ContainerRequest, String> {
        let config = &self.config;
        let mib =
            amounts::mebibytes(container, &config.resource_memory_name, config.memory_factor)?;
        let percent =
            amounts::percent(container, &config.resource_memory_percentage_name)?.unwrap_or(0);
        let memory = match (mib, percent, config.default_memory) {
            (0, 0, 0) => Memory::Percent(100),
            (0, 0, default) => Memory::MiB(default),
            (0, percent, _) => Memory::Percent(percent),
            (mib, _, _) => Memory::MiB(mib),
        };
        let cores =
            amount(container, &config.resource_core_name)?.unwrap_or(config.default_cores.into());
        Ok(ContainerRequest { memory, cores: cores.min(100) as u32, ..whole })
    }

    fn alternative(&self, pod: &Pod) -> Result<CardRequest, String> {
        let count = &self.config.resource_count_name;
        let request = amounts::card_request(pod, PLUGIN.kind(""), count, |container, whole| {
            self.container(container, whole)
        })?;
        let same_numa =
            pod.annotation("nvidia.com/numa-bind").and_then(annotations::go_bool) == Some(true);
        // A list that was copied from another pod would count as this one's.
        let details = Strings::from_iter(
            pod.annotation(mig::ALLOCATIONS).map(|_| (mig::ALLOCATIONS.into(), "[]".into())),
        );
        annotations::steer(
            pod,
            CardRequest {
                selectors: selectors(pod)?,
                same_numa,
                class: SLICES,
                details,
                ..request
            },
        )
    }

    fn recorded(&self, pod: &Pod, count: &str) -> Result<Recorded, String> {
        let mut found = self
            .handshake
            .read(pod, &amounts::lifetimes(pod, count))?
            .shared(Sharing::class(SLICES));
        if let Some(text) = pod.annotation(mig::ALLOCATIONS).filter(|text| !text.trim().is_empty())
        {
            mig::read(text, &mut found.grants)
                .map_err(|why| format!("{}: {why}", mig::ALLOCATIONS))?;
            // The plugin fails a pod that changes while it cuts the instances.
            found.is_labelled_late =
                pod.has_started() || pod.annotation(BIND_PHASE) == Some("success");
            found.missing_labels.retain(|_, _| found.is_labelled_late);
        }
        Ok(found)
    }

    fn registration(&self, node: &Node, register: &str) -> Result<Registration, String> {
        let mut cards = register::parse(register)?;
        let cordoned = comma_list(node.annotation(CORDON).unwrap_or_default());
        let cordoned = cordoned.take(2 * MAX_CARDS);
        for card in cards.iter_mut().take(MAX_CARDS) {
            if cordoned.clone().any(|name| card.is_called(name)) {
                card.outage.get_or_insert(Outage::Cordoned);
            }
        }
        cards.extend(nvidia::parts(node));
        let mut found = Registration::new(Inventory::new(PLUGIN.kind(""), cards)?);
        let is_stray = |name: &&str| found.inventory.card_called(name).is_none();
        found.data_error = (cordoned.into_iter().find(is_stray))
            .map(|name| format!("{CORDON}: no card has the id or index {}", quoted(name)));
        match node.annotation(PAIR_SCORES).map(PairScores::parse) {
            Some(Ok(scores)) => {
                (found.links, found.measured) = (scores.links(found.inventory.cards()), true)
            }
            Some(Err(why)) => {
                found.data_error =
                    Some(format!("{PAIR_SCORES} is unreadable, so links follow NUMA ids: {why}"))
            }
            None => {}
        }
        let config = &self.config;
        found.total(
            &config.resource_memory_name,
            |card| card.capacity.memory.into(),
            config.memory_factor,
        );
        found.total(&config.resource_memory_percentage_name, |_| 100, 1);
        // A pod may ask for all the cores of a card that is scaled to fewer.
        let cores = |card: &Card| card.capacity.cores.max(Share::ALL_CORES).into();
        found.total(&config.resource_core_name, cores, 1);
        // Not an amount at all: each container asks for 0 or 1.
        found.total(&config.resource_priority_name, |card| card.capacity.slots.into(), 1);
        // After a change of the name, the kubelet lists the old one until the plugin restarts.
        let names = [&*config.resource_count_name, NvidiaConfig::USUAL_COUNT_NAME];
        let listed = names.into_iter().find(|name| node.offer(name).is_some());
        found.require_offer(node, listed.unwrap_or(names[0]));
        if found
            .inventory
            .cards()
            .iter()
            .any(|card| &*card.mode == mig::MODE && card.profiles.is_empty())
        {
            let why = "its plugin registers MIG cards with no profiles; drain the node and upgrade the plugin to v2.10";
            found.close(ClosedReason::MigGeometries, why.into());
        }
        Ok(found)
    }
}

impl Codec for Nvidia {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        let registration = self.registration(node, node.annotation(REGISTER)?);
        Some(registration.map_err(|why| format!("{REGISTER}: {why}")))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        let config = &self.config;
        let (count, other) = (&config.resource_count_name, NvidiaConfig::OTHER_COUNT_NAME);
        if count != other && pod_asks(pod, other) {
            // Bound as a pod without cards, it would be served another pod's.
            let why = format!(
                "requests {other}, but the count here is {count}; check --hami-namespace and --hami-config"
            );
            return Some(ParsedRequest::one(other, Err(why)));
        }
        let extras = [
            &*config.resource_memory_name,
            &config.resource_memory_percentage_name,
            &config.resource_core_name,
        ];
        ParsedRequest::of_slices(pod, count, &extras, || self.alternative(pod)).or_else(|| {
            // With a MIG strategy, the plugin also offers the instances that were cut beforehand.
            let part = nvidia::parts_asked(pod).pop_first()?;
            Some(ParsedRequest::one(part, counted::request(pod, PLUGIN.kind(""), part)))
        })
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        // Pods placed under another name for the count still hold their cards.
        let names = [
            &self.config.resource_count_name,
            NvidiaConfig::USUAL_COUNT_NAME,
            NvidiaConfig::OTHER_COUNT_NAME,
        ];
        let names = if pod.annotation(&self.handshake.allocated).is_some() {
            &names[..]
        } else {
            &names[..1]
        };
        match names.iter().find(|name| pod_asks(pod, name)) {
            Some(count) => Some(self.recorded(pod, count)),
            // The codec of NVIDIA's own plugin counts these, on whichever node they are.
            None => nvidia::parts_asked(pod).first().map(|_| Ok(Recorded::default())),
        }
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        if order.decision.request.pool.is_some() {
            return Strings::new();
        }
        let mut annotations = self.handshake.write(order);
        annotations.extend(order.decision.request.details.clone());
        annotations.extend(mig::write(order).map(|list| (mig::ALLOCATIONS.into(), list)));
        annotations
    }

    fn amend(&self, amendment: &mut Amendment) -> Result<(), String> {
        let config = &self.config;
        for (position, (_, container)) in containers(amendment.pod).enumerate() {
            let given =
                |resource: &String| container.amount(resource).map(|amount| amount.lenient(0));
            let parts = [
                &config.resource_memory_name,
                &config.resource_memory_percentage_name,
                &config.resource_core_name,
            ];
            let [memory, percent, cores] = parts.map(given);
            if memory > Some(0) && percent > Some(0) {
                return Err(format!(
                    "container {}: has both {} and {}; keep one",
                    printable(&container.name),
                    parts[0],
                    parts[1]
                ));
            }
            let mut count = given(&config.resource_count_name);
            if count.is_none() && memory.or(percent).or(cores).is_some() && config.default_count > 0
            {
                amendment.set_amount(
                    position,
                    &config.resource_count_name,
                    *count.insert(config.default_count),
                );
            }
            if count.unwrap_or(0) == 0 {
                if config.overwrite_env {
                    amendment.set_variable(position, "NVIDIA_VISIBLE_DEVICES", "none");
                }
                continue;
            }
            if cores.is_none()
                && percent.map_or(memory.is_none(), |percent| percent == 100)
                && !amendment.sparing
            {
                amendment.set_amount(position, &config.resource_core_name, 100);
            }
            if let Some(priority) = given(&config.resource_priority_name) {
                amendment.set_variable(position, "CUDA_TASK_PRIORITY", &priority.to_string());
            }
            if !matches!(&*config.gpu_core_policy, "" | "default") {
                amendment.set_variable(
                    position,
                    "GPU_CORE_UTILIZATION_POLICY",
                    &config.gpu_core_policy,
                );
            }
            amendment.default_runtime_class(&config.runtime_class_name);
        }
        Ok(())
    }

    fn slice_resources(&self) -> Vec<SliceResources> {
        let config = self.config.clone();
        vec![SliceResources {
            kind: PLUGIN.kind(""),
            memory: (config.resource_memory_name, config.memory_factor),
            cores: config.resource_core_name,
        }]
    }
}
