//! MindCluster's Ascend device plugin, run with `-volcanoType=true`, in its three modes.

mod audit;
mod chips;
mod handshake;
mod node;
mod soft_share;
mod template_tables;
mod templates;

pub(super) use chips::Chips;
pub use node::DeviceInfo;
pub(super) use soft_share::SoftShare;
pub(super) use templates::Templates;

use super::amounts::{pod_asks, two_kinds};
use crate::k8s::objects::Pod;

const DOMAIN: &str = "huawei.com/";
/// 910, 910B and A3; A5; 310P; 310. Chips are named after them: `Ascend910-3`, `npu-3`.
pub const RESOURCES: [&str; 4] =
    ["huawei.com/Ascend910", "huawei.com/npu", "huawei.com/Ascend310P", "huawei.com/Ascend310"];

/// The resource of whole chips that the pod requests.
fn requested(pod: &Pod) -> Option<&'static str> {
    RESOURCES.into_iter().find(|resource| pod_asks(pod, resource))
}

fn require_one_resource(pod: &Pod, resource: &str) -> Result<(), String> {
    let other = RESOURCES.into_iter().find(|&other| other != resource && pod_asks(pod, other));
    other.map_or(Ok(()), |other| Err(two_kinds(resource, other)))
}

/// The physical id in a chip's name, such as 3 for `Ascend910-3`. A slice's name has more parts.
pub fn chip_number(name: &str) -> Option<u32> {
    name.trim().split_once('-')?.1.parse().ok()
}

/// The chip of a slice such as `Ascend310P-2c-100-3`, which may end in its group, `_1`. Also that
/// of a whole chip.
fn chip_of_slice(name: &str) -> Option<u32> {
    name.trim().rsplit('-').next()?.split('_').next()?.parse().ok()
}
