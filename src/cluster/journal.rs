//! The latest decisions, for people to look at. Nothing depends on it, and a restart forgets it.

use std::collections::{BTreeMap, VecDeque};

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::Cluster;
use crate::model::{PodRef, Reason, Refusal};
use crate::telemetry::TELEMETRY;
use crate::text::{counted, line, printable};

const MAX_ENTRIES: usize = 200;

/// Newest first.
pub(super) type Journal = VecDeque<Entry>;

#[derive(Clone, Serialize)]
pub struct Entry {
    time: Timestamp,
    namespace: String,
    name: String,
    outcome: &'static str,
    message: String,
    /// How often in a row the pod had this outcome.
    count: u32,
}

impl Cluster {
    pub fn journal(&self) -> Vec<Entry> {
        self.journal.lock().iter().cloned().collect()
    }

    /// No node would take the pod.
    pub fn note_refusal<'a>(&self, pod: &PodRef, refusals: impl IntoIterator<Item = &'a Refusal>) {
        let mut by_reason = BTreeMap::<&'static str, (usize, &Reason)>::new();
        for Refusal { reason, .. } in refusals {
            by_reason.entry(reason.into()).or_insert((0, reason)).0 += 1;
        }
        let Some((&commonest, _)) = by_reason.iter().max_by_key(|(_, (nodes, _))| nodes) else {
            return;
        };
        TELEMETRY.refusals.get_or_create(&[("reason", commonest)]).inc();
        // That other nodes have other cards is no news.
        let telling = |(nodes, reason): &(usize, &Reason)| {
            (!matches!(reason, Reason::NoSuchCards(_)), *nodes)
        };
        if let Some((nodes, reason)) = by_reason.into_values().max_by_key(telling) {
            self.note(pod, "Refused", &format!("on {}: {reason}", counted(nodes, "node")));
        }
    }

    /// A pod that is retried has one entry, so that it cannot push all others out.
    pub fn note(&self, pod: &PodRef, outcome: &'static str, message: &str) {
        let (namespace, name) = (printable(&pod.namespace), line(&pod.name));
        let mut journal = self.journal.lock();
        let latest =
            journal.iter().position(|entry| entry.name == name && entry.namespace == namespace);
        let repeated =
            latest.filter(|&at| journal[at].outcome == outcome).and_then(|at| journal.remove(at));
        let count = repeated.map_or(1, |entry| entry.count.saturating_add(1));
        journal.truncate(MAX_ENTRIES - 1);
        journal.push_front(Entry {
            time: self.now(),
            namespace,
            name,
            outcome,
            message: line(message),
            count,
        });
    }
}
