//! Writes an Event when a node closes, its data turns bad, or one of its fault sources falls silent.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::Controller;
use crate::app::App;
use crate::engine::Engine;
use crate::k8s::{Api, Recorder};
use crate::ledger::{ClusterEvent, Generation};
use crate::model::{ClosedReason, NodeName};
use crate::sync::Store;

pub struct Warnings {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    generation: Generation,
    /// What was last reported of each node: why it is closed, or else what is wrong with it.
    reported: HashMap<NodeName, Result<ClosedReason, String>>,
    silences: HashSet<(Arc<str>, NodeName, Timestamp)>,
}

impl Warnings {
    pub fn new(app: &App) -> Self {
        let App { api, engine, store, recorder, .. } = app.clone();
        Self {
            api,
            engine,
            store,
            recorder,
            generation: 0,
            reported: HashMap::new(),
            silences: HashSet::new(),
        }
    }
}

impl Controller for Warnings {
    const NAME: &str = "warnings";

    async fn reconcile(&mut self) {
        let ledger = self.engine.view().ledger;
        self.reported
            .retain(|node, _| ledger.node(node).is_some_and(|info| info.trouble().is_some()));
        for (_, event) in
            ledger.log.since(std::mem::replace(&mut self.generation, ledger.log.generation()))
        {
            let ClusterEvent::NodeUpdated(node) = event else { continue };
            let Some((closed, details)) = ledger.node(node).and_then(|info| info.trouble()) else {
                continue;
            };
            let trouble = closed.ok_or_else(|| details.clone());
            if self.reported.insert(node.clone(), trouble.clone()) != Some(trouble) {
                let prefix =
                    closed.map(|closed| format!("closed to new accelerator pods: {closed}: "));
                let reason = closed.map_or("InvalidNodeData", ClosedReason::name);
                self.recorder.warn_about_node(node, reason, prefix.unwrap_or_default() + &details);
            }
        }
        // A silent source keeps its last word and closes nothing, but the operator should know.
        let earlier = std::mem::replace(
            &mut self.silences,
            self.store.silences(self.api.now()).into_iter().collect(),
        );
        for (source, node, since) in self.silences.difference(&earlier) {
            let message = format!("the fault source {source} has been silent since {since:.0}");
            self.recorder.warn_about_node(node, "StaleFaultSource", message);
        }
    }
}
