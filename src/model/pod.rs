use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{Contract, Grant, HostShare, NodeName};

pub type Uid = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PodRef {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Uid,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.63}/{:.253}",
            self.namespace.escape_debug().to_string(),
            self.name.escape_debug().to_string()
        )
    }
}

/// What a bound pod's annotations say that it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// One grant a card.
    Holds(Vec<Grant>),
    /// The pod requests cards, and this is why we cannot tell which it has.
    Unreadable(String),
}

/// A pod that has a node and has not finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoundPod {
    pub pod: PodRef,
    pub node: NodeName,
    pub host: HostShare,
    /// One for each contract that could have served the pod; its node's contract decides.
    pub records: Vec<(&'static Contract, Record)>,
    /// The cards are those that the device plugin itself has reported.
    pub reported: bool,
    /// How long the pod has waited for its device plugin, if it still does.
    pub awaiting_plugin: Option<Duration>,
    pub standing: Standing,
}

/// How readily a bound pod gives way to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub priority: i32,
    /// It is being deleted already.
    pub leaving: bool,
}
