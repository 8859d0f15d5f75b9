//! Keeps the last readable text of each ConfigMap that we depend on, in ConfigMaps of our own, so
//! that a broken edit does not take effect through a restart.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;

use super::Cluster;
use super::api::ApiError;
use crate::objects::{ConfigMap, Object};

const NAME_PREFIX: &str = "last-good.";
const KEY: &str = "text";

pub struct LastGood {
    /// By the name of the copy.
    texts: HashMap<String, String>,
    writes: mpsc::UnboundedSender<(String, Option<String>)>,
}

impl LastGood {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        let (writes, queue) = mpsc::unbounded();
        cluster.spawn(write_in_order(cluster.clone(), queue));
        Self { texts: HashMap::new(), writes }
    }

    /// Takes in a ConfigMap of our namespace, if it is a copy that an earlier process left.
    pub fn restore(&mut self, map: &ConfigMap) {
        if let Some(text) = map.data.get(KEY).filter(|_| map.name().starts_with(NAME_PREFIX)) {
            self.texts.insert(map.name().into(), text.clone());
        }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&str> {
        self.texts.get(&copy_name(namespace, name)).map(String::as_str)
    }

    pub fn set(&mut self, namespace: &str, name: &str, text: Option<&str>) {
        if self.get(namespace, name) == text {
            return;
        }
        let copy = copy_name(namespace, name);
        match text {
            Some(text) => self.texts.insert(copy.clone(), text.into()),
            None => self.texts.remove(&copy),
        };
        // The writer ends only at shutdown.
        let _ = self.writes.unbounded_send((copy, text.map(str::to_owned)));
    }

    /// The names of the ConfigMaps in `namespace` that have a copy.
    pub fn originals(&self, namespace: &str) -> Vec<String> {
        let prefix = copy_name(namespace, "");
        self.texts.keys().filter_map(|copy| copy.strip_prefix(&prefix)).map(str::to_owned).collect()
    }
}

/// A namespace has no dot, so no two originals share a copy.
fn copy_name(namespace: &str, name: &str) -> String {
    format!("{NAME_PREFIX}{namespace}.{name}")
}

async fn write_in_order(
    cluster: Arc<Cluster>,
    mut queue: mpsc::UnboundedReceiver<(String, Option<String>)>,
) {
    while let Some((name, text)) = queue.next().await {
        let data = text.map(|text| [(KEY.to_owned(), text)].into());
        while let Err(error) =
            cluster.api.store(&cluster.options.namespace, &name, data.clone()).await
        {
            if let ApiError::Rejected(error) = error {
                if data.is_some() {
                    tracing::warn!(
                        name,
                        ?error,
                        "cannot save a last good version; it lasts only until a restart"
                    );
                }
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
