//! What the watches publish beside the engine's state. Only they write it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use k8s_openapi::jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use super::Unmatched;
use super::faults::Heartbeats;
use crate::controllers::NodeStatus;
use crate::device::Codecs;
use crate::device::dra::Dra;
use crate::k8s::objects::{Object, Pod, Strings};
use crate::model::{Grant, NodeName, PodRef, Refusal, Request, Uid};
use crate::workload::recovery::{LabelledPod, PROCESS_RECOVERY};
use crate::workload::{JobName, JobObject, VolcanoGroup, job_names, kinds};

#[derive(Default)]
pub struct Store {
    pub(super) codecs: ArcSwap<Codecs>,
    /// The engine reads it under its own lock, so nobody may call the engine while holding it.
    pub dra: RwLock<Dra>,
    /// The pods that volcano-vgpu's plugin would serve, each with the node that it names.
    pub awaiting_vgpu: DashMap<Uid, (PodRef, NodeName)>,
    /// The unbound pods that want something of us, so that a bind need not fetch its pod.
    pub(super) pending: DashMap<Uid, Arc<Pod>>,
    /// Every pod that has cards or waits for them, for people to look up.
    pub listed: DashMap<Uid, Arc<ListedPod>>,
    /// By `namespace/name`.
    pub volcano_groups: DashMap<Arc<str>, VolcanoGroup>,
    /// By kind and `namespace/name`, the workloads whose pods ask for devices.
    pub job_objects: DashMap<(&'static str, Arc<str>), JobObject>,
    /// By Volcano PodGroup, the labels that count as its pods' own.
    pub(super) inherited_labels: DashMap<Arc<str>, Strings>,
    /// Pending, running or failed.
    pub(super) labelled: DashMap<Uid, LabelledPod>,
    /// What each node shows of the things that our controllers write.
    pub node_statuses: DashMap<NodeName, NodeStatus>,
    /// The first list had a Volcano pod without [`crate::device::WANTS_CARDS`], which an earlier
    /// release may just have let Volcano bind.
    pub found_unannotated: AtomicBool,
    pub(super) heartbeats: Mutex<Heartbeats>,
    pub(super) status: Mutex<Status>,
}

/// What people need to know of a pod beyond its hold.
pub struct ListedPod {
    pub pod: PodRef,
    pub jobs: Box<[JobName]>,
    /// `None` while it waits.
    pub node: Option<NodeName>,
    pub has_started: bool,
    /// Each grant with its container's position. Empty if all are the first one's.
    pub containers: Box<[(usize, Grant)]>,
}

impl ListedPod {
    /// `reference` and `node` are the pod's own, and are passed in so that their texts are shared.
    pub(super) fn new(
        pod: &Pod,
        reference: PodRef,
        node: Option<NodeName>,
        by_container: Vec<(usize, Grant)>,
    ) -> Arc<Self> {
        let (jobs, containers) = (job_names(pod).into(), by_container.into());
        Arc::new(Self { pod: reference, jobs, node, has_started: pod.has_started(), containers })
    }
}

#[derive(Clone, Default)]
pub struct Status {
    /// When the watches were last known to be up to date.
    pub(super) synced_at: Option<Timestamp>,
    /// What our ConfigMaps name and the cluster does not have.
    pub unmatched: Vec<Unmatched>,
    /// By namespace and name, what is wrong with each.
    pub invalid_config_maps: BTreeMap<(String, String), String>,
    /// The optional kinds that the API server fails to list, each with its error.
    pub failing_kinds: BTreeMap<&'static str, String>,
    /// The text of the topology in force.
    pub topology: Option<String>,
}

impl Store {
    pub fn new(dra_drivers: &[String]) -> Self {
        Self { dra: Dra::new(dra_drivers).into(), ..Self::default() }
    }

    pub fn codecs(&self) -> Arc<Codecs> {
        self.codecs.load_full()
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    /// What the pod asks for, under this cluster's resource names.
    pub fn request(&self, pod: &Pod) -> Result<Request, Refusal> {
        self.codecs.load().request(&self.with_inherited_labels(pod), &self.dra.read())
    }

    pub fn with_inherited_labels<'a>(&self, pod: &'a Pod) -> Cow<'a, Pod> {
        let group =
            pod.marker(kinds::VOLCANO_GROUP).map(|name| kinds::key(pod.namespace_name(), name));
        let mut pod = Cow::Borrowed(pod);
        if let Some(mut labels) =
            group.and_then(|group| Some(self.inherited_labels.get(&group)?.clone()))
        {
            // clusterd switches this one on the PodGroup alone.
            let live = labels.remove_entry(PROCESS_RECOVERY);
            labels.extend(pod.labels().clone().into_iter().chain(live));
            pod.to_mut().metadata.labels = Some(labels);
        }
        pod
    }

    /// With the labels that they inherit, and without those that are being deleted.
    pub fn labelled_pods(&self) -> Vec<LabelledPod> {
        let copy = |it: &LabelledPod| LabelledPod {
            pod: self.with_inherited_labels(&it.pod).into_owned(),
            job: it.job.clone(),
        };
        self.labelled.iter().map(|it| copy(&it)).collect()
    }

    pub fn listed_pods(&self) -> Vec<Arc<ListedPod>> {
        self.listed.iter().map(|pod| pod.clone()).collect()
    }

    pub fn pending_pod(&self, uid: &str) -> Option<Arc<Pod>> {
        Some(self.pending.get(uid)?.clone())
    }

    /// Whichever scheduler they name.
    pub fn pending_pods(&self) -> Vec<Arc<Pod>> {
        self.pending.iter().map(|pod| pod.clone()).collect()
    }
}
