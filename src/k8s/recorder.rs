//! The writes that no caller waits for: Events, and patches of pods.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc;
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::api::{Api, NewEvent, PodPatch, with_retries};
use crate::journal::Journal;
use crate::model::PodRef;
use crate::text::inert;

/// Writes in flight at once, so that they never crowd out a bind.
const MAX_WRITES: usize = 16;
/// Past so many different Events, the next repeat of an earlier one starts a new Event.
const MAX_COUNTED: usize = 50_000;

pub struct Recorder {
    /// Every Event about a pod is noted here too.
    pub journal: Journal,
    api: Arc<dyn Api>,
    /// How many times each Event has happened, by a digest of it.
    counts: Mutex<HashMap<u64, i32>>,
    writes: mpsc::UnboundedSender<Write>,
    /// [`Self::run`] takes it.
    queue: Mutex<Option<mpsc::UnboundedReceiver<Write>>>,
}

#[derive(Clone)]
enum Write {
    Event(Box<NewEvent>),
    Patch(PodRef, PodPatch),
}

impl Recorder {
    pub fn new(api: Arc<dyn Api>) -> Self {
        let (writes, queue) = mpsc::unbounded();
        Self {
            journal: Journal::default(),
            api,
            counts: Mutex::default(),
            writes,
            queue: Mutex::new(Some(queue)),
        }
    }

    pub fn warn(&self, about: ObjectReference, reason: &'static str, message: String) {
        self.record(true, about, reason, message);
    }

    pub fn warn_about_node(&self, node: &str, reason: &'static str, message: String) {
        // The kubelet gives the name as the UID, and `kubectl describe node` looks for that.
        let (name, uid) = (Some(node.into()), Some(node.into()));
        self.warn(
            ObjectReference { kind: Some("Node".into()), name, uid, ..Default::default() },
            reason,
            message,
        );
    }

    pub fn tell_pod(&self, pod: &PodRef, reason: &'static str, message: String) {
        self.pod_event(pod, false, reason, message);
    }

    pub fn warn_pod(&self, pod: &PodRef, reason: &'static str, message: String) {
        self.pod_event(pod, true, reason, message);
    }

    pub fn patch_pod(&self, pod: PodRef, patch: PodPatch) {
        self.send(Write::Patch(pod, patch));
    }

    pub async fn run(self: Arc<Self>) {
        let (queue, permits) = (self.queue.lock().take(), &Semaphore::new(MAX_WRITES));
        let api = &self.api;
        let write = |write: Write| async move {
            let attempt = || async {
                let _permit = permits.acquire().await;
                match write.clone() {
                    Write::Event(event) => api.create_event(*event).await,
                    Write::Patch(pod, patch) => api.patch_pod(&pod, patch).await.map(drop),
                }
            };
            if let Err(error) = with_retries(attempt).await {
                tracing::warn!(error = ?error.to_string(), "cannot write an Event or patch a pod");
            }
        };
        futures::stream::iter(queue).flatten().for_each_concurrent(None, write).await;
    }

    fn pod_event(&self, pod: &PodRef, is_warning: bool, reason: &'static str, message: String) {
        self.journal.note(pod, reason, &message);
        let about = ObjectReference {
            kind: Some("Pod".into()),
            api_version: Some("v1".into()),
            namespace: Some(pod.namespace.to_string()),
            name: Some(pod.name.to_string()),
            uid: Some(pod.uid.to_string()),
            ..ObjectReference::default()
        };
        self.record(is_warning, about, reason, message);
    }

    fn record(
        &self,
        is_warning: bool,
        about: ObjectReference,
        reason: &'static str,
        message: String,
    ) {
        let message = inert(&message);
        if is_warning {
            tracing::warn!(object = about.name.as_deref(), reason, details = ?message);
        }
        let mut counts = self.counts.lock();
        if counts.len() >= MAX_COUNTED {
            *counts = HashMap::new();
        }
        // Each new map hashes differently, so no count starts over under an earlier name.
        let digest =
            counts.hasher().hash_one((&about.uid, &about.namespace, &about.name, reason, &message));
        let count = *counts.entry(digest).and_modify(|count| *count += 1).or_insert(1);
        let event = NewEvent {
            name: format!("toposched-{digest:016x}"),
            count,
            is_warning,
            about,
            reason,
            message,
        };
        self.send(Write::Event(Box::new(event)));
    }

    fn send(&self, write: Write) {
        // The queue closes only at shutdown.
        let _ = self.writes.unbounded_send(write);
    }
}
