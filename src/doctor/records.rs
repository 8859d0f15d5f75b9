//! What bound pods say that they hold, against the cards and against the plugins' own reports.

use std::time::Duration;

use super::{Check, Context, Finding};
use crate::device::{Flaw, age};
use crate::inspect::{self, CardView};
use crate::k8s::objects::{Object, Pod};
use crate::text::some_of;

/// The plugin reports on a pod at its next poll, which is 5 s away at most by default.
const REPORT_WITHIN: Duration = Duration::from_secs(30);

pub fn check(context: &Context) -> Vec<Finding> {
    let nodes = inspect::nodes(&context.app.engine);
    let cards = nodes
        .iter()
        .flat_map(|node| node.cards.iter().filter_map(|card| over_promised(&node.name, card)));
    let pods = context.snapshot.pods.iter().filter(|pod| !pod.has_finished());
    cards.chain(pods.filter_map(|pod| audit(context, pod))).collect()
}

fn over_promised(node: &str, card: &CardView) -> Option<Finding> {
    let (used, capacity) = (card.used, card.capacity);
    let amounts = [
        (used.memory, capacity.memory, "MiB"),
        (used.cores, capacity.cores, "cores"),
        (used.slots, capacity.slots, "slots"),
    ];
    let (used, capacity, unit) = amounts.into_iter().find(|(used, capacity, _)| used > capacity)?;
    let name = card
        .pool
        .as_ref()
        .map_or(format!("card {}", card.index), |pool| format!("a unit of {pool}"));
    let pods = some_of(card.pods.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)), 6);
    let message = format!("{name} has {capacity} {unit}, and {used} are promised to {pods}");
    Some(Check::OverPromised.error(
        &format!("Node {node}"),
        &message,
        "delete one of those pods, and check that the node has only one allocator",
    ))
}

fn audit(context: &Context, pod: &Pod) -> Option<Finding> {
    let Context { snapshot, app, .. } = context;
    let flaw = app.store.codecs().audit(pod, app.engine.node(pod.node()?)?.inventory()?)?;
    let object = format!("Pod {}", pod.full_name());
    Some(match flaw {
        Flaw::LostCard(card) => {
            let message = format!("it is recorded on card {card}, which its node does not have");
            Check::LostCard.error(
                &object,
                &message,
                "check the card, and delete the pod so that it is placed again",
            )
        }
        Flaw::OtherCards { recorded, real } => {
            let message = format!("it was given {recorded}, and the device plugin reports {real}");
            Check::CardsDiffer.error(
                &object,
                &message,
                "delete the pod, and check that no other scheduler binds to its node",
            )
        }
        Flaw::RankTable { key, why, is_needed } => {
            let started = pod.status.start_time.as_ref().and_then(|time| time.parse().ok());
            if !pod.has_started()
                || started.is_some_and(|at| age(at, snapshot.taken_at) < REPORT_WITHIN)
            {
                return None;
            }
            let fix = match is_needed {
                true => {
                    "hccl.json cannot be built without it; check the device plugin's log and the chips' addresses, and delete the pod"
                }
                false => {
                    "this pod can do without it, but a distributed job could not; check the device plugin's log"
                }
            };
            Check::RankTable.error(&object, &format!("{key} {why}"), fix).grave_if(is_needed)
        }
    })
}
