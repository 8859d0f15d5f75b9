//! Warns of anything in our own ConfigMaps that matches nothing in the cluster.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use serde::Serialize;

use super::Syncer;
use crate::device::faults::OWN_CODES;
use crate::engine::ClusterState;
use crate::k8s::objects::{Node, Object};
use crate::ledger::ClusterEvent;
use crate::options::{DEVICE_PLUGINS_NAME, POLICY_NAME, TOPOLOGY_NAME};
use crate::policy::{FaultRules, Policies};
use crate::text::{did_you_mean, glob, line, quoted, suggestion};
use crate::topology::{NodeFacts, Topology};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// For each ConfigMap.
const MAX_WARNINGS: usize = 20;

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unmatched {
    pub config_map: &'static str,
    pub message: String,
}

impl Syncer {
    pub(super) async fn follow_unmatched(self: Arc<Self>) {
        let mut last = None;
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let hardware = self.engine.view().ledger.log.latest(&ClusterEvent::HardwareChanged);
            let revisions = self.own_config_maps.lock().clone();
            let now = Some((hardware, revisions));
            if self.engine.is_ready() && last != now {
                last = now;
                crate::tasks::blocking(|| self.review_unmatched());
            }
        }
    }

    /// Writes an Event for each finding that is new.
    pub(super) fn review_unmatched(&self) {
        let sources = self.own_config_maps.lock().clone();
        if sources.is_empty() {
            return self.store.status.lock().unmatched.clear();
        }
        let (view, config) = (self.engine.view(), self.topology.borrow().clone());
        let declared = self.device_config.borrow().as_ref().map(|it| it.declared.counts());
        let found = self.with_nodes(|nodes| {
            let of = |(&config_map, source): (&&'static str, &OwnConfigMap)| {
                let messages = match config_map {
                    _ if source.is_empty => vec!["it is empty, and so changes nothing".into()],
                    TOPOLOGY_NAME => in_topology(&config.topology, nodes, &view),
                    POLICY_NAME => unmatched_in_policy(&config.fault_rules, nodes),
                    DEVICE_PLUGINS_NAME => unoffered(declared.iter().flatten(), nodes),
                    _ => Vec::new(),
                };
                messages.into_iter().map(move |it| Unmatched { config_map, message: line(&it) })
            };
            Vec::from_iter(sources.iter().flat_map(of))
        });
        let earlier = std::mem::replace(&mut self.store.status.lock().unmatched, found.clone());
        // A command that reads a copy of the cluster prints these in its own way.
        let news = found.into_iter().filter(|it| !earlier.contains(it) && !self.api.is_snapshot());
        for Unmatched { config_map, message } in news {
            self.recorder.warn(sources[config_map].reference.clone(), "MatchesNothing", message);
        }
    }
}

/// A ConfigMap of ours that exists.
#[derive(Clone, PartialEq)]
pub(super) struct OwnConfigMap {
    pub reference: ObjectReference,
    pub is_empty: bool,
}

fn in_topology(topology: &Topology, nodes: &[&Node], view: &ClusterState) -> Vec<String> {
    let facts = nodes.iter().map(|node| {
        let info = view.ledger.node(node.name()).map(|info| info.to_ref());
        let (inventory, address) = info.map(|it| (it.inventory, it.address)).unwrap_or_default();
        (node.name(), NodeFacts { labels: node.labels(), inventory, address })
    });
    topology.unmatched(&facts.collect()).take(MAX_WARNINGS).collect()
}

/// The built-in rules are for detectors that a cluster need not run, so only added conditions count.
pub fn unmatched_in_policy(rules: &FaultRules, nodes: &[&Node]) -> Vec<String> {
    static BUILT_IN: LazyLock<FaultRules> = LazyLock::new(|| Policies::default().fault_rules());
    let conditions = nodes.iter().flat_map(|node| &node.status.conditions);
    let present: BTreeSet<&str> = conditions.map(|it| &*it.r#type).collect();
    let missing = rules.condition_patterns().filter(|&pattern| {
        BUILT_IN.condition_patterns().all(|it| it != pattern)
            && !present.iter().any(|kind| glob(pattern, kind))
    });
    let describe = |pattern| {
        let hint = did_you_mean(pattern, present.iter().copied());
        format!("faults.conditions names {}, which no node reports{hint}", quoted(pattern))
    };
    let misspelt = rules.codes().filter_map(|code| {
        // Vendors' codes cannot be listed, so only a near miss of one of ours counts.
        let distance = |own: &&&str| strsim::damerau_levenshtein(code, &own.to_uppercase());
        let own =
            OWN_CODES.iter().min_by_key(distance).filter(|it| (1..=2).contains(&distance(it)))?;
        Some(format!("faults.codes names {}, which no fault has{}", quoted(code), suggestion(own)))
    });
    missing.map(describe).chain(misspelt).take(MAX_WARNINGS).collect()
}

/// A declaration with models has `{}` in its resource, which stands for any of them.
fn unoffered<'a>(counts: impl Iterator<Item = &'a String>, nodes: &[&Node]) -> Vec<String> {
    let resources = nodes.iter().flat_map(|node| node.status.allocatable.keys());
    let offered: BTreeSet<&str> =
        resources.map(String::as_str).filter(|it| it.contains('/')).collect();
    let missing =
        counts.filter(|count| !offered.iter().any(|it| glob(&count.replace("{}", "*"), it)));
    let describe = |count: &String| {
        let hint = did_you_mean(count, offered.iter().copied());
        format!("it declares the resource {}, which no node offers{hint}", quoted(count))
    };
    missing.take(MAX_WARNINGS).map(describe).collect()
}
