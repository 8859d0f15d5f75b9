//! All talk with the API server: keeping the ledger true to it, and writing decisions into it.

mod admission;
pub mod api;
mod capacity;
mod chores;
mod client;
mod election;
mod fence;
mod follow;
mod gate;
mod hand_over;
mod journal;
mod last_good;
#[cfg(test)]
mod model_test;
mod node_notes;
mod nodes;
mod optional;
mod options;
mod preemption;
mod recovery;
mod rejection;
mod reports;
mod review;
mod settings;
mod site;
mod upkeep;
mod watches;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use client::Client;
pub use election::{Election, Peer};
pub use last_good::original_of;
pub use optional::{QUOTAS, optional_kinds};
pub use options::{Options, Role, TOPOLOGY_NAME, USUAL_NAME};
pub use review::Proposal;
pub use site::Site;

use crate::engine::Engine;
use crate::model::{NodeName, Refusal, Request, Uid};
use crate::objects::{Object, Pod, Resources};

use crate::vendor::hami::DeviceConfig;
use crate::vendor::{Codecs, workloads};
use api::{Api, StatusPatch};
use gate::Gate;
use hand_over::BindError;
use review::InFlight;

/// Binds in progress at once, over all nodes.
const MAX_BINDS: usize = 4096;
/// Background writes in flight at once, so that they never crowd out a bind.
const MAX_CHORES: usize = 16;

pub struct Cluster {
    pub engine: Engine,
    api: Arc<dyn Api>,
    options: Options,
    /// `None` until the ConfigMaps have been read.
    device_config: watch::Sender<Option<DeviceConfig>>,
    codecs: ArcSwap<Codecs>,
    site: watch::Sender<Site>,
    /// The optional kinds that have not been read yet.
    unlisted_kinds: watch::Sender<BTreeSet<&'static str>>,
    /// By `namespace/name`, each ResourceQuota's limits.
    quotas: Mutex<BTreeMap<Arc<str>, Resources>>,
    node_sources: Mutex<nodes::NodeSources>,
    heartbeats: Mutex<reports::Heartbeats>,
    /// The unbound pods that want something of us, so that a bind need not fetch its pod.
    pending: DashMap<Uid, Pending>,
    /// The last Binding of each pod that is not yet known as bound.
    in_flight: DashMap<Uid, InFlight>,
    /// What `publish_capacity` has yet to write.
    unpublished: DashMap<NodeName, StatusPatch>,
    /// One for each node on which we hand cards over.
    gates: DashMap<NodeName, Arc<Gate>>,
    /// By namespace and name, what is wrong with each.
    invalid_config_maps: Mutex<BTreeMap<(String, String), String>>,
    /// The text of the topology in force.
    topology: Mutex<Option<String>>,
    journal: Mutex<journal::Journal>,
    binds: Arc<Semaphore>,
    chores: Semaphore,
    hand_overs: TaskTracker,
    stopping: CancellationToken,
    stopped: CancellationToken,
}

#[derive(Clone)]
struct Pending {
    pod: Arc<Pod>,
    request: Arc<Result<Request, Refusal>>,
}

impl Cluster {
    pub fn new(api: Arc<dyn Api>, options: Options) -> Arc<Self> {
        Arc::new(Self {
            engine: Engine::default(),
            api,
            options,
            device_config: watch::Sender::new(None),
            codecs: ArcSwap::default(),
            site: watch::Sender::default(),
            unlisted_kinds: watch::Sender::default(),
            quotas: Mutex::default(),
            node_sources: Mutex::default(),
            heartbeats: Mutex::default(),
            pending: DashMap::new(),
            in_flight: DashMap::new(),
            unpublished: DashMap::new(),
            gates: DashMap::new(),
            invalid_config_maps: Mutex::default(),
            topology: Mutex::default(),
            journal: Mutex::default(),
            binds: Arc::new(Semaphore::new(MAX_BINDS)),
            chores: Semaphore::new(MAX_CHORES),
            hand_overs: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        })
    }

    /// Starts following the cluster. The engine turns ready once the ledger is rebuilt.
    pub fn start(self: &Arc<Self>) {
        self.engine.set_policies(self.options.policies.clone());
        self.spawn(settings::follow(self.clone()));
        self.follow_optional_kinds();
        self.spawn(self.clone().follow());
        self.spawn(self.clone().keep_time());
        self.spawn(self.clone().keep_house());
    }

    /// Turns waiting binds away, and lets those that hold a node's lock finish.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.hand_overs.close();
        self.hand_overs.wait().await;
        self.stopped.cancel();
    }

    pub fn is_ready(&self) -> bool {
        self.engine.is_ready() && !self.stopping.is_cancelled()
    }

    /// What the pod asks for, under this site's resource names.
    pub fn request(&self, pod: &Pod) -> Result<Request, Refusal> {
        self.codecs.load().request(&self.with_inherited_labels(pod))
    }

    fn with_inherited_labels<'a>(&self, pod: &'a Pod) -> Cow<'a, Pod> {
        let group = pod
            .marker(workloads::VOLCANO_GROUP)
            .map(|name| workloads::key(pod.namespace_name(), name));
        let mut heir = Cow::Borrowed(pod);
        if let Some(mut labels) =
            group.and_then(|group| self.engine.jobs.markers(workloads::VOLCANO, &group))
        {
            labels.extend(pod.labels().clone());
            heir.to_mut().metadata.labels = Some(labels);
        }
        heir
    }

    pub fn invalid_config_maps(&self) -> BTreeMap<(String, String), String> {
        self.invalid_config_maps.lock().clone()
    }

    pub fn topology(&self) -> Option<String> {
        self.topology.lock().clone()
    }

    /// The unbound pods that want something of us, whichever scheduler they name.
    pub fn pending_pods(&self) -> Vec<Arc<Pod>> {
        self.pending.iter().map(|pending| pending.pod.clone()).collect()
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn now(&self) -> Timestamp {
        self.api.now()
    }

    pub fn codecs(&self) -> Arc<Codecs> {
        self.codecs.load_full()
    }

    /// Runs `work` in the background until it ends or the cluster is stopped.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }
}
