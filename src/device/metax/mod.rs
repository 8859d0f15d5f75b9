//! MetaX's device plugin, in its two modes.

mod slices;
mod whole;

pub(super) use slices::Slices;
pub(super) use whole::WholeCards;

use super::codec::Registration;
use super::hami::MetaxConfig;
use crate::k8s::objects::{Node, Object};
use crate::model::ClosedReason;

const DEVICES: &str = "metax-tech.com/node-gpu-devices";

/// The card list stays on the node in both modes, so what the kubelet offers tells them apart.
fn offers_slices(node: &Node, config: &MetaxConfig) -> bool {
    let offers = |resource| node.offer(resource).unwrap_or(0) > 0;
    node.annotation(DEVICES).is_some()
        && (offers(&config.resource_v_count_name) || !offers(&config.resource_count_name))
}

fn product(node: &Node) -> &str {
    node.label("metax-tech.com/gpu.product").unwrap_or_default()
}

/// An absent label proves nothing: not every install has the operator.
pub fn unreadiness(node: &Node) -> Option<String> {
    let labels = ["driver", "maca", "runtime"].map(|part| format!("metax-tech.com/{part}.ready"));
    labels
        .into_iter()
        .find(|label| node.label(label).is_some_and(|value| !value.eq_ignore_ascii_case("true")))
        .map(|label| format!("the label {label} is not true"))
}

fn require_readiness(found: &mut Registration, node: &Node) {
    if let Some(why) = unreadiness(node) {
        found.close(ClosedReason::NotReady, why);
    }
}
