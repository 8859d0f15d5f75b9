//! Keeps the last readable data of each ConfigMap that we depend on, in ConfigMaps of our own, so
//! that a broken edit does not take effect through a restart.

use std::collections::HashMap;
use std::sync::Arc;

use backon::{ConstantBuilder, Retryable};
use futures::StreamExt;
use futures::channel::mpsc;

use crate::k8s::objects::{ConfigMap, Object, Strings};
use crate::k8s::{Api, ApiError};

const NAME_PREFIX: &str = "last-good.";

pub struct LastGood {
    /// By the name of the copy.
    copies: HashMap<String, Strings>,
    writes: mpsc::UnboundedSender<(String, Option<Strings>)>,
}

impl LastGood {
    /// Also returns the task that writes the copies.
    pub fn new(api: Arc<dyn Api>, namespace: &str) -> (Self, impl Future<Output = ()> + use<>) {
        let (writes, queue) = mpsc::unbounded();
        (Self { copies: HashMap::new(), writes }, write_in_order(api, namespace.to_owned(), queue))
    }

    /// Takes in a ConfigMap of our namespace, if it is a copy that an earlier process left.
    pub fn restore(&mut self, map: &ConfigMap) {
        if map.name().starts_with(NAME_PREFIX) {
            self.copies.insert(map.name().into(), map.data.clone());
        }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Strings> {
        self.copies.get(&copy_name(namespace, name))
    }

    pub fn set(&mut self, namespace: &str, name: &str, data: Option<&Strings>) {
        if self.get(namespace, name) == data {
            return;
        }
        let copy = copy_name(namespace, name);
        match data {
            Some(data) => self.copies.insert(copy.clone(), data.clone()),
            None => self.copies.remove(&copy),
        };
        // The writer ends only at shutdown.
        let _ = self.writes.unbounded_send((copy, data.cloned()));
    }

    /// The names of the ConfigMaps in `namespace` that have a copy.
    pub fn originals(&self, namespace: &str) -> Vec<String> {
        let prefix = copy_name(namespace, "");
        self.copies
            .keys()
            .filter_map(|copy| copy.strip_prefix(&prefix))
            .map(str::to_owned)
            .collect()
    }
}

/// The namespace and name of the ConfigMap that this one is a copy of.
pub fn original_of(copy: &str) -> Option<(&str, &str)> {
    copy.strip_prefix(NAME_PREFIX)?.split_once('.')
}

/// A namespace has no dot, so no two originals share a copy.
fn copy_name(namespace: &str, name: &str) -> String {
    format!("{NAME_PREFIX}{namespace}.{name}")
}

async fn write_in_order(
    api: Arc<dyn Api>,
    namespace: String,
    mut queue: mpsc::UnboundedReceiver<(String, Option<Strings>)>,
) {
    while let Some((name, data)) = queue.next().await {
        let write = (|| api.store(&namespace, &name, data.clone()))
            .retry(ConstantBuilder::new().without_max_times());
        if let Err(error) = write.when(|error| !matches!(error, ApiError::Rejected(_))).await
            && data.is_some()
        {
            tracing::warn!(name, error = ?error.to_string(), "cannot save a last good version; it lasts only until a restart");
        }
    }
    // Without this, the death of the ConfigMap task could be blamed on this one.
    std::future::pending().await
}
