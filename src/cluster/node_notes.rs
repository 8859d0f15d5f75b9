//! Node annotations that keep across a restart what no other object says of a node.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Cluster;
use super::upkeep::concurrently;
use crate::ledger::NodeState;
use crate::model::NodeName;
use crate::objects::{Node, Object};
use crate::vendor::age;

const MISMATCH: &str = "toposched.io/allocatable-mismatch";
const STRAY_CALL: &str = "toposched.io/unserved-pod";
const REJECTIONS: &str = "toposched.io/rejected-pods";
const KEYS: [&str; 3] = [MISMATCH, STRAY_CALL, REJECTIONS];
/// Each value is a fact, this word, and a time.
const SINCE: &str = " since ";

/// The facts, without their times.
pub type Notes = BTreeMap<&'static str, String>;

pub fn on(node: &Node) -> Notes {
    let fact = |key| Some((key, node.annotation(key)?.split(SINCE).next()?.to_owned()));
    KEYS.into_iter().filter_map(fact).collect()
}

fn wanted(state: &NodeState) -> Notes {
    let mismatch =
        state.held_for().map(|it| (MISMATCH, format!("{} of {}", it.offered, it.registered)));
    let stray_call = state.expects_stray_call().then(|| (STRAY_CALL, "deleted".into()));
    let rejections = (state.rejections() > 0).then(|| (REJECTIONS, state.rejections().to_string()));
    [mismatch, stray_call, rejections].into_iter().flatten().collect()
}

impl Cluster {
    /// For a node that this process sees for the first time. From then on the ledger knows best.
    pub(super) fn adopt_notes(&self, name: &NodeName, node: &Node) {
        let age_of = |key| {
            let time = node.annotation(key).and_then(|note| note.split_once(SINCE)?.1.parse().ok());
            time.map_or(Duration::ZERO, |time| age(time, self.api.now()))
        };
        let (ledger, notes) = (&self.engine.ledger, on(node));
        if notes.contains_key(STRAY_CALL) {
            ledger.expect_stray_call(name, age_of(STRAY_CALL));
        }
        if let Some(count @ 1..) = notes.get(REJECTIONS).and_then(|count| count.parse().ok()) {
            ledger.recall_rejections(name, count, age_of(REJECTIONS));
        }
        if let Some(noted) = notes.get(MISMATCH)
            && ledger.read(name, wanted).unwrap_or_default().get(MISMATCH) == Some(noted)
        {
            ledger.backdate_mismatch(name, age_of(MISMATCH));
        }
    }

    pub(super) async fn write_notes(&self) {
        let (now, mut patches) = (self.api.now(), Vec::new());
        for gate in self.gates.iter() {
            let wanted = self.engine.ledger.read(gate.key(), wanted).unwrap_or_default();
            let noted = gate.notes.lock();
            let changed = KEYS.into_iter().filter(|key| wanted.get(key) != noted.get(key));
            let note = |key| (key, wanted.get(key).map(|fact| format!("{fact}{SINCE}{now:.0}")));
            let patch: BTreeMap<_, _> = changed.map(note).collect();
            patches.extend((!patch.is_empty()).then(|| (gate.key().clone(), patch)));
        }
        concurrently(patches, |(node, patch)| async move {
            if let Err(error) = self.api.annotate_node(&node, patch).await {
                tracing::warn!(%node, error = ?error.to_string(), "cannot annotate the node");
            }
        })
        .await;
    }
}
