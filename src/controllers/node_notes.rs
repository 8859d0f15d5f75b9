//! Node annotations that keep across a restart what no other object says of a node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::Controller;
use crate::app::App;
use crate::device::age;
use crate::engine::Engine;
use crate::k8s::api::{Api, concurrently};
use crate::k8s::objects::{Node, Object};
use crate::ledger::NodeInfo;
use crate::model::MAX_CARDS;
use crate::sync::Store;
use crate::text::comma_list;

const MISMATCH: &str = "toposched.io/allocatable-mismatch";
const STRAY_CALL: &str = "toposched.io/unserved-pod";
const REJECTIONS: &str = "toposched.io/rejected-pods";
pub const MISSING_CARDS: &str = "toposched.io/missing-cards";
const KEYS: [&str; 4] = [MISMATCH, STRAY_CALL, REJECTIONS, MISSING_CARDS];
/// Each value is a fact, this word, and a time.
const SINCE: &str = " since ";

/// The facts, without their times.
pub type Notes = BTreeMap<&'static str, String>;

pub fn on(node: &Node) -> Notes {
    let fact = |key| Some((key, node.annotation(key)?.split(SINCE).next()?.to_owned()));
    KEYS.into_iter().filter_map(fact).collect()
}

fn wanted(info: &NodeInfo) -> Notes {
    let mismatch =
        info.known_mismatch().map(|it| (MISMATCH, format!("{} of {}", it.offered, it.registered)));
    let stray_call = info.expects_stray_call().then(|| (STRAY_CALL, "deleted".into()));
    let rejections = (info.rejections() > 0).then(|| (REJECTIONS, info.rejections().to_string()));
    let lost = Vec::from_iter(info.lost_cards().map(|id| &**id).collect::<BTreeSet<_>>());
    let missing = (!lost.is_empty()).then(|| (MISSING_CARDS, lost.join(",")));
    [mismatch, stray_call, rejections, missing].into_iter().flatten().collect()
}

/// For a node that this process sees for the first time. From then on the ledger knows best.
pub fn adopt(engine: &Engine, node: &Node, now: Timestamp) {
    let age_of = |key| {
        let time = node.annotation(key).and_then(|note| note.split_once(SINCE)?.1.parse().ok());
        time.map_or(Duration::ZERO, |time| age(time, now))
    };
    let (name, notes) = (&node.name().into(), on(node));
    if notes.contains_key(STRAY_CALL) {
        engine.expect_stray_call(name, age_of(STRAY_CALL));
    }
    if let Some(count @ 1..) = notes.get(REJECTIONS).and_then(|count| count.parse().ok()) {
        engine.recall_rejections(name, count, age_of(REJECTIONS));
    }
    if let Some(ids) = notes.get(MISSING_CARDS) {
        engine.set_lost_cards(name, comma_list(ids).take(MAX_CARDS).map(Into::into).collect());
    }
    if let Some(noted) = notes.get(MISMATCH)
        && engine.node(name).is_some_and(|info| wanted(&info).get(MISMATCH) == Some(noted))
    {
        engine.backdate_mismatch(name, age_of(MISMATCH));
    }
}

pub struct NodeNotes {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    store: Arc<Store>,
}

impl NodeNotes {
    pub fn new(app: &App) -> Self {
        let App { api, engine, store, .. } = app.clone();
        Self { api, engine, store }
    }
}

impl Controller for NodeNotes {
    const NAME: &str = "node-notes";

    async fn reconcile(&mut self) {
        let (api, now, mut patches) = (&self.api, self.api.now(), Vec::new());
        for info in self.engine.view().ledger.nodes() {
            let status = self.store.node_statuses.get(&info.name);
            let (Some(noted), wanted) =
                (status.as_ref().and_then(|it| it.notes.as_ref()), wanted(info))
            else {
                continue;
            };
            let changed = KEYS.into_iter().filter(|key| wanted.get(key) != noted.get(key));
            let note = |key| (key, wanted.get(key).map(|fact| format!("{fact}{SINCE}{now:.0}")));
            let patch: BTreeMap<_, _> = changed.map(note).collect();
            patches.extend((!patch.is_empty()).then(|| (info.name.clone(), patch)));
        }
        concurrently(patches, |(node, patch)| async move {
            if let Err(error) = api.annotate_node(&node, patch).await {
                tracing::warn!(%node, error = ?error.to_string(), "cannot annotate the node");
            }
        })
        .await;
    }
}
