//! The node annotation from which a device plugin learns which pod it is serving.

use k8s_openapi::jiff::Timestamp;

use crate::k8s::objects::{Node, Object, Pod};
use crate::model::PodRef;

/// `time,namespace,pod`; old releases wrote the time alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeLock(String);

impl NodeLock {
    pub const KEY: &str = "hami.io/mutex.lock";

    pub fn new(pod: &PodRef, now: Timestamp) -> Self {
        Self(format!("{},{},{}", now.strftime("%Y-%m-%dT%H:%M:%SZ"), pod.namespace, pod.name))
    }

    pub fn of(node: &Node) -> Option<Self> {
        node.annotation(Self::KEY).map(|text| Self(text.to_owned()))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn taken_at(&self) -> Option<Timestamp> {
        self.0.split(',').next()?.parse().ok()
    }

    pub fn names(&self, pod: &PodRef) -> bool {
        self.holder() == Some((&pod.namespace, &pod.name))
    }

    /// For the pod of the name in the lock: whether it cannot be a namesake that was made since.
    pub fn is_surely_for(&self, pod: &Pod) -> bool {
        let created = pod.metadata.creation_timestamp.as_ref();
        created.zip(self.taken_at()).is_some_and(|(created, locked)| created.0 < locked)
    }

    /// The namespace and name of the pod, if the lock has ones that a pod could have.
    pub fn holder(&self) -> Option<(&str, &str)> {
        let (namespace, name) = self.0.split_once(',')?.1.split_once(',')?;
        (crate::k8s::objects::is_name(namespace) && crate::k8s::objects::is_name(name))
            .then_some((namespace, name))
    }
}
