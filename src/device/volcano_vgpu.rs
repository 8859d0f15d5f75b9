//! Volcano's own vGPU device plugin. It knows no lock of ours, and serves the oldest pod on its node
//! whose list of cards to allocate is not empty.

use std::sync::{Arc, LazyLock};

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::amounts::{self, amount, pod_asks};
use super::codec::{
    Allocation, Answer, Codec, NodeData, ParsedRequest, Recorded, Registration, SliceResources,
};
use super::hami::{self, devices};
use super::{counted, hardware};
use crate::k8s::api::AnnotationChanges;
use crate::k8s::objects::{Container, Node, Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, ClosedReason, ContainerRequest, DevicePlugin, Grant, Inventory, Memory,
    Outage, Selector, Share,
};
use crate::text::quoted;
use crate::yaml::{self, AnyCase};

pub(super) static PLUGIN: LazyLock<Arc<DevicePlugin>> = LazyLock::new(|| {
    let (id, vendor) = ("volcano-vgpu".into(), hardware::NVIDIA.into());
    let cards = "NVIDIA cards under volcano-vgpu".into();
    Arc::new(DevicePlugin { id, vendor, cards, confines: true, ..DevicePlugin::default() })
});

const REGISTER: &str = "volcano.sh/node-vgpu-register";
const NODE: &str = "volcano.sh/vgpu-node";
const TIME: &str = "volcano.sh/vgpu-time";
const BIND_TIME: &str = "volcano.sh/bind-time";
const BIND_PHASE: &str = "volcano.sh/bind-phase";
const ALLOCATED: &str = "volcano.sh/vgpu-ids-new";
const TO_ALLOCATE: &str = "volcano.sh/devices-to-allocate";

/// From the plugin's ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VgpuConfig {
    resource_count_name: String,
    resource_memory_name: String,
    resource_memory_percentage_name: String,
    resource_core_name: String,
    /// Every amount of memory, on nodes and on pods, is in units of so many MiB.
    gpu_memory_factor: u32,
}

impl Default for VgpuConfig {
    fn default() -> Self {
        Self {
            resource_count_name: "volcano.sh/vgpu-number".into(),
            resource_memory_name: "volcano.sh/vgpu-memory".into(),
            resource_memory_percentage_name: "volcano.sh/vgpu-memory-percentage".into(),
            resource_core_name: "volcano.sh/vgpu-cores".into(),
            gpu_memory_factor: 1,
        }
    }
}

impl VgpuConfig {
    pub const NAME: &str = "volcano-vgpu-device-config";
    /// The plugin takes the first that has the ConfigMap.
    pub const NAMESPACES: [&str; 2] = ["kube-system", "volcano-system"];

    pub fn parse(text: &str) -> Result<Self, yaml::Error> {
        #[derive(Default, Deserialize)]
        struct Document {
            nvidia: Option<AnyCase<VgpuConfig>>,
        }
        let AnyCase(Document { nvidia }) = yaml::parse(text)?;
        Ok(nvidia.unwrap_or_default().0)
    }

    fn unit(&self) -> u32 {
        self.gpu_memory_factor.max(1)
    }
}

/// The node on which the plugin could take this pod for the one that it is asked about. It looks
/// at every pod, also at those that have failed or are not bound.
pub fn awaits_plugin(pod: &Pod) -> Option<&str> {
    let is_waiting = pod.annotation(TO_ALLOCATE).is_some_and(|list| devices::unserved(list) > 0);
    pod.annotation(NODE).filter(|_| is_waiting)
}

/// What the plugin itself writes on a pod that it is done with.
pub fn done_with() -> AnnotationChanges {
    [(TO_ALLOCATE, Some(String::new())), (TIME, Some(u64::MAX.to_string()))].into()
}

pub struct VolcanoVgpu(pub VgpuConfig);

impl VolcanoVgpu {
    /// `id,slots,memory,model,health`, and since 2024 `,mode`.
    fn card(&self, index: u32, text: &str) -> Result<Card, String> {
        let fields: Vec<&str> = text.split(',').map(str::trim).collect();
        let read = || {
            let ([id, slots, memory, model, health], mode) = fields.split_first_chunk()?;
            let memory = memory.parse::<u32>().ok()?.checked_mul(self.0.unit())?;
            Some(Card {
                id: hami::card_id(id).ok()?,
                index,
                model: model.trim_start_matches("NVIDIA-").into(),
                mode: mode
                    .first()
                    .copied()
                    .filter(|it| !it.is_empty())
                    .unwrap_or("hami-core")
                    .into(),
                capacity: Share { memory, cores: Share::ALL_CORES, slots: slots.parse().ok()? },
                outage: (!hami::go_bool(health)?).then_some(Outage::Unhealthy),
                ..Card::default()
            })
        };
        read().ok_or_else(|| format!("{} is not id,count,memory,type,health[,mode]", quoted(text)))
    }

    fn registration(&self, node: &Node, register: &str) -> Result<Registration, String> {
        let entries = register.split(':').filter(|entry| !entry.trim().is_empty());
        let cards = (0..).zip(entries).map(|(index, entry)| self.card(index, entry));
        let cards = cards.collect::<Result<_, _>>()?;
        let mut found = Registration::new(Inventory::new(PLUGIN.kind(""), cards)?);
        found.total(&self.0.resource_memory_percentage_name, |_| 100, 1);
        found.require_offer(node, &self.0.resource_count_name);
        if found.inventory.cards().iter().any(|card| &*card.mode == "mig") {
            let why = "its plugin cuts MIG instances from named geometries; run it in hami-core mode, or use HAMi v2.10's plugin";
            found.close(ClosedReason::MigGeometries, why.into());
        }
        Ok(found)
    }

    /// Unlike under HAMi, a percentage beats an amount of memory.
    fn container(
        &self,
        container: &Container,
        whole: ContainerRequest,
    ) -> Result<ContainerRequest, String> {
        let config = &self.0;
        let mib = amounts::mebibytes(container, &config.resource_memory_name, config.unit())?;
        let memory =
            match (amounts::percent(container, &config.resource_memory_percentage_name)?, mib) {
                (None | Some(0), 0) => Memory::Percent(100),
                (None | Some(0), mib) => Memory::MiB(mib),
                (Some(percent), _) => Memory::Percent(percent),
            };
        let cores = amount(container, &config.resource_core_name)?.unwrap_or(0).min(100) as u32;
        Ok(ContainerRequest { memory, cores, ..whole })
    }

    fn alternative(&self, pod: &Pod) -> Result<CardRequest, String> {
        let count = &self.0.resource_count_name;
        let refine = |container: &Container, whole| self.container(container, whole);
        let mut request = amounts::card_request(pod, PLUGIN.kind(""), count, refine)?;
        // The plugin counts app containers only, and crashes on a longer list.
        let init = pod.spec.init_containers.len();
        match &mut request.containers[..] {
            [only] if only.position >= init => only.position -= init,
            _ => {
                return Err(format!(
                    "volcano-vgpu's plugin serves one app container of a pod; request {count} in just one"
                ));
            }
        }
        request.positions -= init;
        request.selectors = hami::nvidia_selectors(pod)?;
        request.selectors.extend(hami::selector(pod, "volcano.sh/vgpu-mode", Selector::Mode)?);
        hami::steer(pod, request)
    }

    fn recorded(&self, pod: &Pod) -> Result<Recorded, String> {
        let lifetimes = amounts::lifetimes(pod, &self.0.resource_count_name);
        let list = pod.annotation(ALLOCATED).ok_or("is missing".into());
        let mut grants = (list.and_then(|text| devices::held(text, &lifetimes)))
            .map_err(|why| format!("{ALLOCATED} {why}"))?;
        for Grant { share, .. } in &mut grants {
            share.memory = share.memory.saturating_mul(self.0.unit());
        }
        let since = pod.unix_time(BIND_TIME).unwrap_or(Timestamp::MAX);
        let answer = match pod.annotation(BIND_PHASE) {
            Some("failed") => Answer::Failed,
            _ => Answer::unless(awaits_plugin(pod).is_none(), since),
        };
        Ok(Recorded { grants, answer, ..Recorded::default() })
    }
}

impl Codec for VolcanoVgpu {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        let register = node.annotation(REGISTER)?;
        // The annotation outlasts the plugin on a node that has moved to another.
        let is_left_over = counted::installed(node, &self.0.resource_count_name) == 0
            && node.offer("pods").is_some();
        (!is_left_over)
            .then(|| self.registration(node, register).map_err(|why| format!("{REGISTER}: {why}")))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        let config = &self.0;
        let extras = [
            &*config.resource_memory_name,
            &config.resource_memory_percentage_name,
            &config.resource_core_name,
        ];
        ParsedRequest::of_slices(pod, &config.resource_count_name, &extras, || {
            self.alternative(pod)
        })
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        pod_asks(pod, &self.0.resource_count_name).then(|| self.recorded(pod))
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        let in_units = |grant: &Grant| {
            let memory = (grant.share.memory / self.0.unit()).max(1);
            Grant::new(grant.card.clone(), Share { memory, ..grant.share })
        };
        let lists = order
            .by_position()
            .into_iter()
            .map(|grants| Vec::from_iter(grants.iter().map(in_units)));
        let list = devices::encode("NVIDIA", &Vec::from_iter(lists));
        let (list, now) =
            (list.strip_suffix(';').unwrap_or(&list), &*order.now.as_second().to_string());
        [
            (NODE, order.node),
            (TIME, now),
            (BIND_TIME, now),
            (BIND_PHASE, "allocating"),
            (ALLOCATED, list),
            (TO_ALLOCATE, list),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
    }

    fn slice_resources(&self) -> Vec<SliceResources> {
        let memory = (self.0.resource_memory_name.clone(), self.0.unit());
        vec![SliceResources {
            kind: PLUGIN.kind(""),
            memory,
            cores: self.0.resource_core_name.clone(),
        }]
    }
}
