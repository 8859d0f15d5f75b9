//! kube-scheduler, as far as liveness goes: it retries a pod that we have refused only if the pod
//! changes, or if its own CPU filter passes other nodes than before.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;

use super::NODES;
use super::flaky::World;
use crate::app::App;
use crate::engine::NormalizedScore;
use crate::k8s::objects::{Object, Pod};
use crate::ledger::ScheduleError;
use crate::model::Uid;
use crate::workload::requested;

const NODE_CPU_MILLI: u64 = 96_000;

/// The refused pods, each with its version and the nodes that it was offered.
#[derive(Default)]
pub struct Scheduler(HashMap<Uid, (String, Vec<&'static str>)>);

/// The nodes with enough CPU for the pod. One that requests none also passes an overfull node.
pub fn offered(pods: &[Pod], pod: &Pod) -> Vec<&'static str> {
    let has_room = |node: &&str| {
        let there = pods.iter().filter(|it| it.node() == Some(node) && !it.has_finished());
        there.chain([pod]).map(|pod| requested(pod).0.cpu_milli).sum::<u64>() <= NODE_CPU_MILLI
    };
    NODES.into_iter().filter(|node| requested(pod).0.cpu_milli == 0 || has_room(node)).collect()
}

impl Scheduler {
    /// Tries every pod that is due. Returns whether there was any.
    pub fn run(&mut self, world: &World, app: &Arc<App>) -> bool {
        let pods = world.truth.pods();
        let is_due = |pod: &&Pod| {
            let state = || (pod.resource_version().to_owned(), offered(&pods, pod));
            pod.node().is_none() && self.0.get(&pod.reference().uid) != Some(&state())
        };
        let due: Vec<&Pod> = pods.iter().filter(is_due).collect();
        due.iter().for_each(|pod| self.schedule(world, app, pod, false));
        !due.is_empty()
    }

    /// An `erratic` scheduler may skip a step, ignore our advice, give up, or bind a pod twice at once.
    pub fn schedule(&mut self, world: &World, app: &Arc<App>, pod: &Pod, erratic: bool) {
        let (request, reference) = (app.store.request(pod).unwrap(), pod.reference());
        let (offered, errs) =
            (offered(&world.truth.pods(), pod), |one_in| erratic && world.roll(one_in) == 0);
        self.0.remove(&reference.uid);
        let is_refused = offered.is_empty()
            || !errs(4)
                && match app.engine.filter(&reference, &request, &offered) {
                    Ok(refusals) => refusals.iter().all(Option::is_some),
                    Err(error) => matches!(error, ScheduleError::Refused(_)),
                };
        if is_refused {
            let condition = serde_json::from_value(json!([{"reason": "Unschedulable"}])).unwrap();
            let parked = world.truth.edit_pod(&reference, |pod| pod.status.conditions = condition);
            self.0.insert(reference.uid, (parked.unwrap().resource_version().into(), offered));
            return;
        }
        let scores = (!errs(3)).then(|| app.engine.prioritize(&reference, &request, &offered).ok());
        let winner = scores
            .flatten()
            .and_then(|scores| scores.iter().position(|it| *it == NormalizedScore::Winner));
        let node = winner
            .filter(|_| !errs(4))
            .map_or_else(|| world.pick(&offered).unwrap(), |at| offered[at]);
        if !errs(8) {
            let binder = app.binder.clone();
            tokio::spawn(async move { binder.bind(reference, node.into()).await });
        }
    }
}
