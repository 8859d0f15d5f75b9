//! Copies a live cluster. It only lists, so it needs no right to write or to watch.

use std::collections::BTreeSet;

use anyhow::Context;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;

use super::redact::RedactedPod;
use super::{Program, Settings, Snapshot, other_kinds};
use crate::k8s::Client;
use crate::k8s::api::ApiError;
use crate::k8s::objects::Object;
use crate::text::{line, without_secrets};

/// Most clusters lack it, so a user need not have rights there.
const VOLCANO_NAMESPACE: &str = "volcano-system";

impl Snapshot {
    pub async fn take(client: &Client, given: Settings) -> anyhow::Result<Self> {
        let mut snapshot = Self {
            taken_at: Timestamp::now(),
            nodes: client.list("/api/v1/nodes").await.context("cannot list the nodes")?,
            ..Self::default()
        };
        let pods = client.list("/api/v1/pods").await.context("cannot list the pods")?;
        snapshot.pods = pods.into_iter().map(|RedactedPod(pod)| pod).collect();
        let list = async |kind| (kind, client.list_optional(kind).await);
        for (kind, listed) in join_all(other_kinds().map(list)).await {
            match listed {
                Ok(objects) => snapshot.others.extend(objects.map(|objects| (kind, objects))),
                Err(error) => {
                    snapshot.unread.insert(kind);
                    if !matches!(error, ApiError::Rejected(_)) {
                        snapshot.failing.insert(kind, line(&without_secrets(&error.to_string())));
                    }
                }
            }
        }
        snapshot.redact_objects();
        let installed = snapshot.installed();
        snapshot.settings = given.completed(&installed);
        let options = snapshot.options()?;

        let needed = options.namespaces();
        let configured = installed.iter().filter(|found| match found.program {
            Program::Toposched | Program::Volcano => true,
            Program::Plugin(plugin) => plugin.is_hamis,
            Program::HamiScheduler => false,
        });
        let wanted = configured.map(|found| found.pod.namespace_name());
        for namespace in wanted.chain(needed.iter().copied()).collect::<BTreeSet<_>>() {
            match client.list(&format!("/api/v1/namespaces/{namespace}/configmaps")).await {
                Err(ApiError::Rejected(_))
                    if !needed.contains(namespace) || namespace == VOLCANO_NAMESPACE => {}
                maps => snapshot.config_maps.extend(
                    maps.with_context(|| format!("cannot list the ConfigMaps in {namespace}"))?,
                ),
            }
        }
        snapshot.redact_config_maps(&options);
        Ok(snapshot)
    }
}
