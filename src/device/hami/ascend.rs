//! The plugin of HAMi's Ascend device plugin: hard slices cut from templates, and soft slices.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::config::{AscendModel, DeviceConfig};
use super::handshake::BIND_TIME;
use super::{Handshake, annotations, register};
use crate::device::Amendment;
use crate::device::amounts::{self, amount, pod_asks};
use crate::device::codec::{
    Allocation, Codec, NodeData, ParsedRequest, Recorded, Registration, SliceResources,
};
use crate::device::hardware;
use crate::k8s::objects::{Container, Node, Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, ContainerRequest, DevicePlugin, Grant, Inventory, Memory, Selector, Share,
    Sharing,
};
use crate::workload::containers;

static PLUGIN: LazyLock<Arc<DevicePlugin>> = LazyLock::new(|| {
    DevicePlugin::hami("hami-ascend", hardware::ASCEND, "Ascend chips under HAMi")
});

const SOFT_MODE: &str = "hami-core";
/// Whether the two work on one chip is unknown, so they never share one.
const HARD: u8 = 1;
const SOFT: u8 = 2;

pub struct Ascend {
    chips: Vec<Chip>,
    soft_by_default: bool,
}

struct Chip {
    model: AscendModel,
    handshake: Handshake,
    register: String,
}

impl Ascend {
    pub fn new(config: &DeviceConfig) -> Self {
        let chip = |model: &AscendModel| Chip {
            handshake: Handshake::new(&model.common_word, &model.common_word),
            register: format!("hami.io/node-register-{}", model.common_word),
            model: model.clone(),
        };
        Self {
            chips: config.ascend_models.iter().map(chip).collect(),
            soft_by_default: config.soft_ascend,
        }
    }
}

fn is_soft(pod: &Pod) -> bool {
    pod.annotation("huawei.com/vnpu-mode") == Some(SOFT_MODE)
}

impl Chip {
    fn registration(
        &self,
        node: &Node,
        register: &str,
        soft_by_default: bool,
    ) -> Result<Registration, String> {
        let soft =
            node.annotation("hami-vnpu-core").map_or(soft_by_default, |value| value == "true");
        let mode = if soft { SOFT_MODE } else { "templates" };
        let cards = register::parse(register)?.into_iter().map(|card| {
            // Some plugins register the chip's number of cores, but soft slices are in percent.
            let cores = if soft { Share::ALL_CORES } else { card.capacity.cores };
            Card { mode: mode.into(), capacity: Share { cores, ..card.capacity }, ..card }
        });
        let mut found = Registration::new(Inventory::new(
            PLUGIN.kind(&self.model.common_word),
            cards.collect(),
        )?);
        let model = &self.model;
        // A pod may ask for all of a chip's capacity, which is more than it is booked as.
        let memory = |card: &Card| card.capacity.memory.max(model.memory_capacity).into();
        found.total(&model.resource_memory_name, memory, model.memory_factor);
        found.total(&model.resource_core_name, |_| 100, 1);
        found.require_offer(node, &model.resource_name);
        Ok(found)
    }

    fn container(
        &self,
        container: &Container,
        whole: ContainerRequest,
        soft: bool,
    ) -> Result<ContainerRequest, String> {
        let model = &self.model;
        let mib = amounts::mebibytes(container, &model.resource_memory_name, model.memory_factor)?;
        let core_name = &model.resource_core_name;
        if !soft && amount(container, core_name)?.is_some_and(|cores| cores > 0) {
            return Err(format!(
                "{core_name} needs the annotation huawei.com/vnpu-mode: {SOFT_MODE}"
            ));
        }
        let cores = amounts::percent(container, core_name)?.unwrap_or(0);
        let memory = match model.template_for(mib) {
            _ if mib == 0 => Memory::Percent(100),
            _ if soft => Memory::MiB(mib),
            // In a super-pod, admission has made one chip a module of two.
            Some(_) if whole.count > 1 + usize::from(model.super_pod) => {
                return Err(
                    "a hard slice cannot span several chips; ask for one, or for whole chips"
                        .into(),
                );
            }
            Some(template) => Memory::MiB(template.memory),
            None if mib <= model.memory_capacity => Memory::Percent(100),
            None => {
                return Err(format!(
                    "{} is {mib} MiB, but the chip has {}",
                    model.resource_memory_name, model.memory_capacity
                ));
            }
        };
        Ok(ContainerRequest { memory, cores: cores.into(), ..whole })
    }

    fn alternative(&self, pod: &Pod) -> Result<CardRequest, String> {
        let (word, soft) = (&self.model.common_word, is_soft(pod));
        let refine = |container: &Container, whole| self.container(container, whole, soft);
        let request =
            amounts::card_request(pod, PLUGIN.kind(word), &self.model.resource_name, refine)?;
        let mut selectors = annotations::id_selectors(
            pod,
            &format!("hami.io/use-{word}-uuid"),
            &format!("hami.io/no-use-{word}-uuid"),
        )?;
        selectors.extend(soft.then(|| Selector::Mode(vec![SOFT_MODE.into()])));
        // The plugin looks slices up by chip, so containers on one chip would all get the last.
        let (separate_cards, class) = (true, if soft { SOFT } else { HARD });
        annotations::steer(pod, CardRequest { selectors, separate_cards, class, ..request })
    }

    /// Zero fields are left out, as Go does.
    fn runtime_info(&self, Grant { card, share, sharing }: &Grant) -> Value {
        let mut info = json!({"UUID": card, "memory": share.memory});
        if let Some(template) = self
            .model
            .template_for(share.memory)
            .filter(|template| sharing.class == HARD && template.memory == share.memory)
        {
            info["temp"] = json!(template.name);
        }
        if share.cores > 0 {
            info["core"] = json!(share.cores);
        }
        info
    }
}

impl Codec for Ascend {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        let (chip, register) =
            self.chips.iter().find_map(|chip| Some((chip, node.annotation(&chip.register)?)))?;
        Some(
            chip.registration(node, register, self.soft_by_default)
                .map_err(|why| format!("{}: {why}", chip.register)),
        )
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        let mut annotations = self.chips.iter().filter_map(|chip| {
            let AscendModel {
                resource_name: count,
                resource_memory_name: memory,
                resource_core_name: cores,
                ..
            } = &chip.model;
            ParsedRequest::of_slices(pod, count, &[memory, cores], || chip.alternative(pod))
        });
        let parsed = annotations.next()?;
        Some(match annotations.next() {
            Some(other) => ParsedRequest::one(
                &parsed.resource,
                Err(amounts::two_kinds(&parsed.resource, &other.resource)),
            ),
            None => parsed,
        })
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        let chip = self.chips.iter().find(|chip| pod_asks(pod, &chip.model.resource_name))?;
        let recorded =
            chip.handshake.read(pod, &amounts::lifetimes(pod, &chip.model.resource_name));
        Some(recorded.map(|recorded| {
            Recorded { variant: chip.model.common_word.as_str().into(), ..recorded }
                .shared(Sharing::class(if is_soft(pod) { SOFT } else { HARD }))
        }))
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        let word = &order.decision.request.kind.variant;
        let Some(chip) = self.chips.iter().find(|chip| chip.model.common_word == *word) else {
            return Strings::new();
        };
        let slices: Value = order.cards().map(|(grant, _)| chip.runtime_info(grant)).collect();
        let mut annotations = chip.handshake.write(order);
        annotations.insert(format!("huawei.com/{word}"), slices.to_string());
        annotations.insert("predicate-time".into(), order.now.as_second().to_string());
        annotations
    }

    /// The plugin unlocks after a pod's first container. For the others it takes the first Pending
    /// pod with a bind time, even one that it has served.
    fn misleading_annotation(&self, order: &Allocation) -> Option<&'static str> {
        (order.decision.request.containers.len() > 1).then_some(BIND_TIME)
    }

    fn amend(&self, amendment: &mut Amendment) -> Result<(), String> {
        let (pod, models) = (amendment.pod, || self.chips.iter().map(|chip| &chip.model));
        for (position, (_, container)) in containers(pod).enumerate() {
            let Some(model) = models().find(|model| amounts::asks(container, &model.resource_name))
            else {
                // MindCluster's plugin sets this variable for its own containers.
                let has_chips = container
                    .resources
                    .limits
                    .keys()
                    .any(|resource| resource.starts_with("huawei.com/"));
                if !has_chips && models().any(|model| model.overwrite_env) {
                    amendment.set_variable(position, "ASCEND_VISIBLE_DEVICES", "");
                }
                continue;
            };
            if model.super_pod && amount(container, &model.resource_name)? == Some(1) {
                amendment.set_amount(position, &model.resource_name, 2);
            }
            let mib =
                amounts::mebibytes(container, &model.resource_memory_name, model.memory_factor)?;
            if let Some(template) = model
                .template_for(mib)
                .filter(|_| mib > 0 && !is_soft(pod) && model.memory_factor <= 1)
            {
                amendment.set_amount(position, &model.resource_memory_name, template.memory.into());
            }
            amendment.default_runtime_class(&model.runtime_class_name);
        }
        Ok(())
    }

    fn slice_resources(&self) -> Vec<SliceResources> {
        let meter = |model: AscendModel| SliceResources {
            kind: PLUGIN.kind(&model.common_word),
            memory: (model.resource_memory_name, model.memory_factor),
            cores: model.resource_core_name,
        };
        self.chips.iter().map(|chip| meter(chip.model.clone())).collect()
    }
}
