//! The latest decisions, for people to look at. Nothing depends on it, and a restart forgets it.

use std::collections::{BTreeMap, VecDeque};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::model::{NodeName, PodRef, Reason, Refusal};
use crate::telemetry::TELEMETRY;
use crate::text::{line, printable};

const MAX_ENTRIES: usize = 200;
/// A scheduler that never closes its round must not fill the memory.
const MAX_ROUND: usize = 10_000;

#[derive(Default)]
pub struct Journal {
    /// Newest first.
    entries: Mutex<VecDeque<Entry>>,
    round: Mutex<Round>,
    last_round: Mutex<Round>,
}

/// For each pod, one node that refused it and why, or `None` once a node would take it.
type Round = BTreeMap<PodRef, Option<(NodeName, Reason)>>;

#[derive(Clone, Serialize)]
pub struct Entry {
    time: Timestamp,
    namespace: String,
    name: String,
    outcome: &'static str,
    message: String,
    /// How many times in a row the pod had this outcome.
    count: u32,
}

impl Journal {
    pub fn entries(&self) -> Vec<Entry> {
        self.entries.lock().iter().cloned().collect()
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
        let telling = |(nodes, reason): &(usize, &Reason)| (relevance(reason), *nodes);
        if let Some((nodes, reason)) = by_reason.into_values().max_by_key(telling) {
            self.note(pod, "Refused", &reason.sentence().about(nodes));
        }
    }

    /// One node's answer to Volcano, which asks node by node.
    pub fn note_answer(&self, pod: PodRef, node: &str, refusal: Option<&Reason>) {
        let round = &mut *self.round.lock();
        let settles =
            |(_, known): &(_, Reason)| refusal.is_none_or(|new| relevance(new) > relevance(known));
        let is_kept = match round.get(&pod) {
            Some(known) => known.as_ref().is_some_and(settles),
            None => round.len() < MAX_ROUND,
        };
        if is_kept {
            round.insert(pod, refusal.map(|reason| (node.into(), reason.clone())));
        }
    }

    /// Volcano retries every pod each second, so only a new refusal gets an entry.
    pub fn note_round(&self) {
        let round = std::mem::take(&mut *self.round.lock());
        let earlier = std::mem::replace(&mut *self.last_round.lock(), round.clone());
        for (pod, refusal) in &round {
            if let (Some((node, reason)), None | Some(None)) = (refusal, earlier.get(pod)) {
                self.note(pod, "Refused", &format!("no node takes it; on {node}, {reason}"));
            }
        }
    }

    /// A pod that is retried has one entry, so that it cannot push all others out.
    pub fn note(&self, pod: &PodRef, outcome: &'static str, message: &str) {
        let (namespace, name) = (printable(&pod.namespace), line(&pod.name));
        let journal = &mut *self.entries.lock();
        let latest =
            journal.iter().position(|entry| entry.name == name && entry.namespace == namespace);
        let repeated =
            latest.filter(|&at| journal[at].outcome == outcome).and_then(|at| journal.remove(at));
        let count = repeated.map_or(1, |entry| entry.count.saturating_add(1));
        journal.truncate(MAX_ENTRIES - 1);
        journal.push_front(Entry {
            time: Timestamp::now(),
            namespace,
            name,
            outcome,
            message: line(message),
            count,
        });
    }
}

/// Least for nodes of another vendor, and most for those whose hardware would do.
fn relevance(reason: &Reason) -> u8 {
    u8::from(!matches!(reason, Reason::NoSuchCards(_))) + u8::from(!reason.is_wrong_hardware())
}
