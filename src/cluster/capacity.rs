//! Publishes node totals of the resources that no device plugin advertises, because Volcano
//! refuses a pod that requests anything a node does not list.

use std::collections::BTreeMap;

use super::Cluster;
use super::api::{ApiError, StatusPatch};
use super::upkeep::concurrently;
use crate::model::NodeName;
use crate::objects::{Node, Object};
use crate::text::comma_list;
use crate::vendor::Totals;

/// The resources that are ours to withdraw.
const PUBLISHED: &str = "toposched.io/published-capacity";

impl Cluster {
    /// Notes what must be written for the node to show these totals, if anything.
    pub(super) fn plan_capacity(&self, node: &Node, totals: &Totals) {
        match difference(node, totals).filter(|_| self.options.publish_capacity) {
            Some(patch) => drop(self.unpublished.insert(node.name().into(), patch)),
            None => drop(self.unpublished.remove(node.name())),
        }
    }

    pub(super) async fn publish_capacity(&self) {
        let nodes: Vec<NodeName> =
            self.unpublished.iter().map(|entry| entry.key().clone()).collect();
        concurrently(nodes, |node| async move {
            let Some((node, patch)) = self.unpublished.remove(&node) else { return };
            if let Err(error) = self.api.patch_node_status(&node, &patch).await {
                tracing::warn!(%node, error = ?error.to_string(), "cannot publish capacity");
                if !matches!(error, ApiError::Rejected(_)) {
                    self.unpublished.entry(node).or_insert(patch);
                }
            }
        })
        .await;
    }
}

fn difference(node: &Node, totals: &Totals) -> Option<StatusPatch> {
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
