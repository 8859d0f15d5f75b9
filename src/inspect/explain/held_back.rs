//! What keeps a pod Pending although its cards are free.

use crate::app::App;
use crate::k8s::objects::{Object, Pod};
use crate::text::{quoted, some_of};
use crate::workload::{self, kinds};

/// The start of a sentence whose subject is the pod.
pub fn cause(app: &App, pod: &Pod) -> Option<String> {
    if pod.is_leaving() {
        return Some("is being deleted".into());
    }
    let gates = pod.spec.scheduling_gates.iter().map(|gate| &gate.name);
    let gates = Some(some_of(gates, 4)).filter(|it| !it.is_empty());
    let gated = gates.map(|gates| format!("waits until its scheduling gates are removed: {gates}"));
    gated.or_else(|| workload::is_volcanos(pod).then(|| by_volcano(app, pod))?)
}

/// Volcano tries every pod each second, so one that it has set aside and that we would take is held
/// by a rule of its own. Its message on the pod does not say which.
fn by_volcano(app: &App, pod: &Pod) -> Option<String> {
    let key = pod.marker(kinds::VOLCANO_GROUP).map(|name| kinds::key(pod.namespace_name(), name));
    let group = key.and_then(|key| Some(app.store.volcano_groups.get(&key)?.clone()));
    let was_tried = pod.failed_condition("PodScheduled").is_some();
    let Some(group) = group else { return was_tried.then(|| "is held back by Volcano".into()) };
    let queue = quoted(&group.queue);
    match group.highest_tier {
        _ if group.is_pending => {
            Some(format!("waits for Volcano to admit its job to the queue {queue}"))
        }
        _ if !was_tried => None,
        Some(tier) => Some(format!(
            "is held back by Volcano, probably because the whole job fits in no single HyperNode of {tier} or lower, or not in its queue {queue}"
        )),
        None if pod.fits_no_node_of_volcanos() => {
            Some("is held back by Volcano, whose own checks refuse every node".into())
        }
        None => Some(format!(
            "is held back by Volcano, probably until its queue {queue} has room and the rest of its gang can start"
        )),
    }
}
