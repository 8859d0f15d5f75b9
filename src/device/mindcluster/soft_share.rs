//! Soft share: each chip is 100 units of the resource, and a pod's labels say how much it takes.

use std::sync::{Arc, LazyLock};

use super::node::{self, Mode};
use super::{handshake, requested};
use crate::device::amounts;
use crate::device::codec::{Allocation, Codec, NodeData, ParsedRequest, Recorded, Registration};
use crate::device::hardware;
use crate::k8s::objects::{Object, Pod, Strings};
use crate::model::{
    Card, CardRequest, ContainerRequest, DevicePlugin, Inventory, Memory, Share, Sharing,
};
use crate::text::{quoted, unknown};

static PLUGIN: LazyLock<Arc<DevicePlugin>> = LazyLock::new(|| {
    DevicePlugin::plain("mindcluster-soft-share", hardware::ASCEND, "soft-share Ascend chips")
});

const CORES: &str = "huawei.com/scheduler.softShareDev.aicoreQuota";
const MEMORY: &str = "huawei.com/scheduler.softShareDev.hbmQuota";
const POLICY: &str = "huawei.com/scheduler.softShareDev.policy";

/// A chip runs one of them at a time.
const POLICIES: [&str; 3] = ["fixed-share", "elastic", "best-effort"];
/// Without one of these the plugin writes no quota file, and the pod would run unlimited.
const JOB_LABELS: [&str; 3] =
    ["volcano.sh/job-name", "training.kubeflow.org/job-name", "deploy-name"];
const MEMORY_LABELS: [&str; 2] = ["huawei.com/npu.chip.memory", "mind-cluster/npu-chip-memory"];

pub struct SoftShare;

pub fn is_wanted(pod: &Pod) -> bool {
    [CORES, MEMORY, POLICY].iter().any(|key| pod.marker(key).is_some())
}

/// The pod's share of its chip, and the class of its policy.
fn quota(pod: &Pod) -> Result<(Share, u8), String> {
    let text = |key| pod.marker(key).ok_or_else(|| format!("the label {key} is missing"));
    let number = |key, most: u32| {
        let text = text(key)?;
        text.parse()
            .ok()
            .filter(|number| (1..=most).contains(number))
            .ok_or_else(|| format!("{key} is {}; it must be from 1 to {most}", quoted(text)))
    };
    let policy = text(POLICY)?;
    let class = POLICIES
        .into_iter()
        .zip(1..)
        .find(|(known, _)| *known == policy)
        .ok_or_else(|| unknown(&format!("{POLICY} value"), policy, POLICIES))?
        .1;
    Ok((Share { memory: number(MEMORY, 999_999)?, cores: number(CORES, 100)?, slots: 1 }, class))
}

fn registration(data: NodeData) -> Result<Registration, String> {
    let label = MEMORY_LABELS.iter().find_map(|key| data.node.label(key));
    let gib = label.and_then(|text| text.trim_end_matches(char::is_alphabetic).parse::<u16>().ok());
    let gib =
        gib.ok_or_else(|| format!("the label {} is not a size like 64G", MEMORY_LABELS[1]))?;
    let capacity = Share { memory: u32::from(gib) * 1024, cores: 100, slots: 100 };
    let (resource, chips) = node::chips(data)?;
    let cards = chips.into_iter().map(|chip| Card { capacity, ..chip }).collect();
    let mut found = Registration::new(Inventory::new(PLUGIN.kind(resource), cards)?);
    found.inventory.is_partial = node::is_partial(data.node);
    found.require_offer_of_cores(data.node, resource);
    Ok(found)
}

fn alternative(pod: &Pod, resource: &str) -> Result<CardRequest, String> {
    super::require_one_resource(pod, resource)?;
    handshake::refuse_copied_report(pod)?;
    let (share, class) = quota(pod)?;
    if JOB_LABELS.iter().all(|key| pod.label(key).is_none()) {
        return Err(format!("soft share needs one of the labels {}", JOB_LABELS.join(", ")));
    }
    let request =
        amounts::card_request(pod, PLUGIN.kind(resource), resource, |_, whole| {
            match whole.count == share.cores as usize {
                true => Ok(ContainerRequest {
                    count: 1,
                    memory: Memory::MiB(share.memory),
                    cores: share.cores,
                    ..whole
                }),
                false => Err(format!(
                    "{resource} must equal the label {CORES}, which is {}",
                    share.cores
                )),
            }
        })?;
    // The plugin reads them as annotations.
    let details = [CORES, MEMORY, POLICY]
        .into_iter()
        .filter_map(|key| Some((key.into(), pod.marker(key)?.into())))
        .collect();
    handshake::complete(pod, CardRequest { class, details, ..request })
}

impl Codec for SoftShare {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, data: NodeData) -> Option<Result<Registration, String>> {
        (node::mode(data)? == Mode::SoftShare).then(|| registration(data))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        requested(pod)
            .filter(|_| is_wanted(pod))
            .map(|resource| ParsedRequest::one(resource, alternative(pod, resource)))
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        let resource = requested(pod).filter(|_| is_wanted(pod))?;
        Some(quota(pod).and_then(|(share, class)| {
            Ok(handshake::read(pod, resource, share)?.shared(Sharing::class(class)))
        }))
    }

    fn hand_over(&self, order: &Allocation) -> Strings {
        handshake::write(
            order,
            &order.decision.request.kind.variant,
            handshake::names_for_plugin(order),
        )
    }
}
