//! Writes an Event when a node closes, has a new fault or bad data, or one of its fault sources falls silent.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::Controller;
use crate::app::App;
use crate::engine::{ClusterState, Engine};
use crate::k8s::{Api, Recorder};
use crate::ledger::{ClusterEvent, Generation, NodeInfo};
use crate::model::{ClosedReason, NodeName};
use crate::policy::FaultRules;
use crate::sync::Store;
use crate::text::some_of;

pub struct Warnings {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    generation: Generation,
    /// What was last reported of each node: why it is closed, or else what is wrong with it.
    reported: HashMap<NodeName, Result<ClosedReason, String>>,
    /// The codes of each node's isolating faults, with their places.
    faults: HashMap<NodeName, BTreeSet<(Arc<str>, String)>>,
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
            faults: HashMap::new(),
            silences: HashSet::new(),
        }
    }

    fn report_new_faults(&mut self, info: &NodeInfo, rules: &FaultRules) {
        let (earlier, mut now) =
            (self.faults.remove(&info.name).unwrap_or_default(), BTreeSet::new());
        let mut news = [("Fault", Vec::new()), ("Maintenance", Vec::new())];
        for report in &info.faults {
            for fault in report.faults.iter().filter(|fault| rules.isolates(fault)) {
                let id = (fault.code.clone(), report.place_of(fault, info.inventory()));
                if !earlier.contains(&id) & now.insert(id) {
                    news[usize::from(fault.is_maintenance())]
                        .1
                        .push(report.describe(fault, info.inventory()));
                }
            }
        }
        for (reason, news) in news.into_iter().filter(|(_, news)| !news.is_empty()) {
            let message = format!("new pods are kept away because of {}", some_of(news, 3));
            self.recorder.warn_about_node(&info.name, reason, message);
        }
        self.faults.extend((!now.is_empty()).then(|| (info.name.clone(), now)));
    }
}

impl Controller for Warnings {
    const NAME: &str = "warnings";

    async fn reconcile(&mut self) {
        let ClusterState { ledger, policies, .. } = self.engine.view();
        let rules = policies.fault_rules();
        self.faults.retain(|node, _| ledger.node(node).is_some());
        self.reported
            .retain(|node, _| ledger.node(node).is_some_and(|info| info.trouble().is_some()));
        for (_, event) in
            ledger.log.since(std::mem::replace(&mut self.generation, ledger.log.generation()))
        {
            let ClusterEvent::NodeUpdated(node) = event else { continue };
            let Some(info) = ledger.node(node) else { continue };
            if info.closed != Some(ClosedReason::NotManaged) {
                self.report_new_faults(info, &rules);
            }
            let Some((closed, details)) = info.trouble() else { continue };
            let trouble = closed.ok_or_else(|| details.clone());
            if self.reported.insert(node.clone(), trouble.clone()) != Some(trouble) {
                let prefix = closed
                    .map(|it| format!("closed to new accelerator pods, since {}: ", it.sentence()));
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
