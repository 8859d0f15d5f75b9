//! The writes that no caller waits for: Events and labels.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::sleep;

use super::Cluster;
use super::api::{ApiError, Notice, PodPatch};
use crate::model::PodRef;
use crate::objects::Strings;

const CHORE_ATTEMPTS: u32 = 8;

impl Cluster {
    pub(super) fn warn_about_node(
        self: &Arc<Self>,
        node: &str,
        reason: &'static str,
        message: String,
    ) {
        let about = ObjectReference {
            kind: Some("Node".into()),
            name: Some(node.into()),
            // As the kubelet does it; `kubectl describe node` looks for this.
            uid: Some(node.into()),
            ..ObjectReference::default()
        };
        self.notify(Notice { warns: true, about, reason, message });
    }

    pub(super) fn tell_about_pod(
        self: &Arc<Self>,
        pod: &PodRef,
        warns: bool,
        reason: &'static str,
        message: String,
    ) {
        self.note(pod, reason, &message);
        let about = ObjectReference {
            kind: Some("Pod".into()),
            api_version: Some("v1".into()),
            namespace: Some(pod.namespace.to_string()),
            name: Some(pod.name.to_string()),
            uid: Some(pod.uid.to_string()),
            ..ObjectReference::default()
        };
        self.notify(Notice { warns, about, reason, message });
    }

    pub(super) fn notify(self: &Arc<Self>, notice: Notice) {
        if notice.warns {
            tracing::warn!(object = notice.about.name.as_deref(), reason = notice.reason, details = ?notice.message);
        }
        self.chore("record an Event", move |cluster| {
            let notice = notice.clone();
            async move { cluster.api.notify(notice).await }
        });
    }

    pub(super) fn label(self: &Arc<Self>, pod: PodRef, labels: Strings) {
        self.chore("label a pod", move |cluster| {
            let (pod, patch) =
                (pod.clone(), PodPatch { labels: labels.clone(), ..PodPatch::default() });
            async move { cluster.api.patch_pod(&pod, patch).await.map(drop) }
        });
    }

    /// Makes a write in the background, and tries again for a minute or so if the server is away.
    fn chore<F>(
        self: &Arc<Self>,
        what: &'static str,
        write: impl Fn(Arc<Self>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<(), ApiError>> + Send,
    {
        let cluster = self.clone();
        self.spawn(async move {
            for attempt in 1..=CHORE_ATTEMPTS {
                let permit = cluster.chores.acquire().await;
                let Err(error) = write(cluster.clone()).await else { return };
                drop(permit);
                if attempt == CHORE_ATTEMPTS || matches!(error, ApiError::Rejected(_)) {
                    return tracing::warn!(error = ?error.to_string(), "cannot {what}");
                }
                sleep(Duration::from_millis(250 << attempt)).await;
            }
        });
    }
}
