mod api;
pub mod binaries;
pub mod browser;
pub mod checker;
pub mod control_plane;
mod device_manager;
mod device_protocol;
pub mod dra;
mod extender;
pub mod fleet;
mod kinds;
pub mod kubelet;
mod manifests;
pub mod plugins;
mod process;
mod proxy;
pub mod real_plugin;
mod records;
mod testbed;
mod tls;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use api::{ADMISSION, Api, NODES, PODS, annotation, name};
pub use control_plane::VOLCANO_USER;
pub use extender::{Extender, PROGRAM, Verdict, http, post_json, run, toposched, toposched_json};
pub use kinds::*;
pub use manifests::*;
pub use plugins::outages;
pub use process::{Process, free_port};
pub use serde_json::{Value, json};
pub use testbed::{Setup, Testbed};
pub use tls::issue_certificate;

/// Starts a [`Testbed`] with these nodes.
macro_rules! testbed {
    ($nodes:expr) => {
        testbed!($nodes, Setup::default())
    };
    ($nodes:expr, $setup:expr) => {
        Testbed::start(Vec::from($nodes), $setup).await
    };
}

/// Generous, because it only guards against a hang. It is still far below the five minutes after
/// which the scheduler would retry a pod by itself.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20).max(start.elapsed() / 20)).await;
    }
}

/// Leaves time for something that must not happen, and that no visible effect would follow.
pub async fn linger() {
    tokio::time::sleep(Duration::from_millis(1500)).await;
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read_yaml(path: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&std::fs::read_to_string(repository(path)).unwrap()).unwrap()
}

pub fn list(items: &Value) -> &[Value] {
    items.as_array().unwrap_or_else(|| panic!("{items} is no list"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// The names in backticks in the first column of the tables under a heading of a page.
pub fn documented(page: &str, heading: &str) -> std::collections::BTreeSet<String> {
    let page = std::fs::read_to_string(repository(page)).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(Into::into).collect()
}

/// As `kubectl get` prints several objects.
pub fn dump(
    nodes: impl IntoIterator<Item = Value>,
    pods: impl IntoIterator<Item = Value>,
    maps: impl IntoIterator<Item = Value>,
) -> Value {
    let nodes = nodes.into_iter().map(|node| node.and("kind", "Node"));
    let items = nodes.chain(pods.into_iter().map(|pod| pod.and("kind", "Pod"))).chain(maps);
    json!({"apiVersion": "v1", "kind": "List", "items": items.collect::<Value>()})
}
