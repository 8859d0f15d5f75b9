use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{CardType, DevicePlugin, Grant, HostShare, NodeName, PodScopes, Scalars};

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
    pub scalars: Scalars,
    /// One for each plugin that could have served the pod; its node's plugin decides.
    pub records: Vec<(Arc<DevicePlugin>, Record)>,
    /// The type under whose quota its cards count, by its record alone.
    pub card_type: Option<CardType>,
    pub scopes: PodScopes,
    /// The cards are those that the device plugin itself has reported.
    pub reported: bool,
    pub admission: Admission,
    pub priority: i32,
    pub lifecycle: Lifecycle,
}

/// How far a bound pod has come with its kubelet and its device plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The plugin has served some of the pod's containers with cards, and has some left.
    Unserved {
        since: Duration,
        served: usize,
        left: usize,
    },
    /// The plugin has given up on the pod, and the kubelet has not reported on it yet.
    Failed,
    /// The pod's annotations ask nothing more of the plugin, and the kubelet has not reported yet.
    Served,
    Admitted,
}

/// Where a bound pod is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifecycle {
    /// It is being deleted already.
    pub leaving: bool,
    /// When its grace period ends, once the watch has shown that.
    pub ends_by: Option<Timestamp>,
    /// Its containers have not all started.
    pub pending: bool,
}
