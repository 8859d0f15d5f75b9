//! Publishes node totals of the resources that no device plugin advertises, because Volcano
//! refuses a pod that requests anything a node does not list.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Controller;
use crate::app::App;
use crate::device::{PUBLISHED, Totals};
use crate::k8s::api::{Api, ApiError, StatusPatch, concurrently};
use crate::k8s::objects::{Node, Object};
use crate::sync::Store;
use crate::text::comma_list;

pub struct Capacity {
    api: Arc<dyn Api>,
    store: Arc<Store>,
}

impl Capacity {
    pub fn new(app: &App) -> Self {
        Self { api: app.api.clone(), store: app.store.clone() }
    }
}

impl Controller for Capacity {
    const NAME: &str = "capacity";

    async fn reconcile(&mut self) {
        let (api, statuses) = (&self.api, &self.store.node_statuses);
        let nodes =
            statuses.iter().filter(|it| it.unpublished.is_some()).map(|it| it.key().clone());
        concurrently(nodes.collect(), |node| async move {
            let Some(patch) = statuses.get_mut(&node).and_then(|mut it| it.unpublished.take())
            else {
                return;
            };
            let Err(error) = api.patch_node_status(&node, &patch).await else { return };
            tracing::warn!(%node, error = ?error.to_string(), "cannot publish capacity");
            if let Some(mut status) =
                statuses.get_mut(&node).filter(|_| !matches!(error, ApiError::Rejected(_)))
            {
                status.unpublished.get_or_insert(patch);
            }
        })
        .await;
    }
}

/// What must be written for the node to show these totals, if anything.
pub fn difference(node: &Node, totals: &Totals) -> Option<StatusPatch> {
    let earlier = comma_list(node.annotation(PUBLISHED).unwrap_or_default());
    // Only extended resources, whatever the annotation has been edited to say.
    let withdrawn = earlier.filter(|name| name.contains('/')).map(|name| (name.to_owned(), None));
    let mut resources: BTreeMap<String, Option<u64>> = withdrawn.collect();
    resources.extend(totals.iter().map(|(name, &total)| (name.clone(), Some(total))));

    let lists = [&node.status.capacity, &node.status.allocatable];
    resources.retain(|name, total| {
        lists.iter().any(|list| list.get(name).map(|now| now.lenient(0)) != *total)
    });
    let names = totals.keys().map(String::as_str).collect::<Vec<_>>().join(",");
    let annotations = [(PUBLISHED, (!names.is_empty()).then_some(names))].into();
    (!resources.is_empty()).then_some(StatusPatch { resources, annotations })
}
