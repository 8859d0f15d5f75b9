//! HAMi's dynamic MIG from v2.10: the profiles on a node, and the instances on a pod.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::device::codec::Allocation;
use crate::k8s::objects::json;
use crate::model::{Card, Grant, InstanceProfile, Share, Sharing};
use crate::text::quoted;

pub const MODE: &str = "mig";
pub const ALLOCATIONS: &str = "hami.io/vgpu-mig-allocations";
/// NVIDIA's cards have up to seven.
const MAX_PROFILES: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Profile {
    name: String,
    #[serde(rename = "memoryMB")]
    memory: u32,
    core: u32,
    placements: Vec<Placement>,
}

/// In memory slices.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default)]
struct Placement {
    start: u32,
    size: u32,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    container_index: usize,
    device_index: usize,
    #[serde(rename = "gpuUUID")]
    card: String,
    profile: String,
    placement: Placement,
}

impl Placement {
    fn partitions(self) -> Result<u8, String> {
        let Self { start, size } = self;
        match start.checked_add(size) {
            Some(1..=8) if size > 0 => Ok((u8::MAX >> (8 - size)) << start),
            _ => Err(format!("a placement of {size} from {start} is not within 8 memory slices")),
        }
    }
}

/// Smallest first.
pub fn profiles(written: Vec<Profile>) -> Result<Arc<[InstanceProfile]>, String> {
    if written.len() > MAX_PROFILES {
        return Err(format!("a card has more than {MAX_PROFILES} MIG profiles"));
    }
    let read = |Profile { name, memory, core, placements }| {
        let mut placements: Vec<u8> =
            placements.into_iter().map(Placement::partitions).collect::<Result<_, _>>()?;
        placements.sort();
        placements.dedup();
        let share = Share { memory, cores: core, slots: 1 };
        Ok(InstanceProfile { name: name.into(), share, placements })
    };
    let mut profiles: Vec<_> = written.into_iter().map(read).collect::<Result<_, String>>()?;
    profiles.sort_by_key(|it| (it.share.memory, it.share.cores));
    Ok(profiles.into())
}

/// Marks the partitions that the pod's instances take of its cards.
pub fn read(text: &str, grants: &mut [Grant]) -> Result<(), String> {
    for Instance { card, placement, .. } in json::<Vec<Instance>>(text)? {
        let grant = grants.iter_mut().find(|grant| *grant.card == card);
        let grant = grant.ok_or_else(|| format!("the pod's cards lack {}", quoted(&card)))?;
        let partitions = grant.sharing.partitions | placement.partitions()?;
        grant.sharing = Sharing { class: Sharing::INSTANCES, partitions };
    }
    Ok(())
}

/// `None` unless the pod gets instances.
pub fn write(order: &Allocation) -> Option<String> {
    let mut instances = Vec::new();
    for (container_index, grants) in order.by_position().into_iter().enumerate() {
        for (device_index, grant) in grants.iter().enumerate() {
            let partitions = grant.sharing.partitions;
            let card: &Card = order.decision.inventory.card(&grant.card)?;
            instances.push(Instance {
                container_index,
                device_index,
                card: card.id.to_string(),
                profile: card.profile_of(grant)?.name.to_string(),
                placement: Placement {
                    start: partitions.trailing_zeros(),
                    size: partitions.count_ones(),
                },
            });
        }
    }
    serde_json::to_string(&instances).ok()
}
