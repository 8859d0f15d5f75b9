//! Feeds the watches to the engine. The ConfigMaps and the optional kinds are read first, since
//! they say how to read a node. Then come the nodes, and last the pods.

mod config_maps;
mod dra;
mod faults;
mod freshness;
mod hami_scheduler;
mod last_good;
mod nodes;
mod optional;
mod pods;
mod rejection;
mod store;
mod topology_config;
mod unmatched;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use last_good::original_of;
pub use optional::{QUOTAS, optional_kinds};
pub use store::{ListedPod, Store};
pub use topology_config::TopologyConfig;
pub use unmatched::{Unmatched, unmatched_in_policy};

use crate::app::App;
use crate::bind::Binder;
use crate::device::hami::DeviceConfig;
use crate::engine::Engine;
use crate::k8s::{Api, Recorder};
use crate::model::Uid;
use crate::options::Options;
use crate::tasks::Tasks;

/// What the informers' tasks share.
pub struct Syncer {
    api: Arc<dyn Api>,
    options: Arc<Options>,
    engine: Arc<Engine>,
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    binder: Arc<Binder>,
    /// `None` until the ConfigMaps have been read.
    device_config: watch::Sender<Option<DeviceConfig>>,
    topology: watch::Sender<TopologyConfig>,
    /// The optional kinds whose first list has neither ended nor failed.
    awaited_kinds: watch::Sender<BTreeSet<&'static str>>,
    /// Whether every node has been read with the codecs that are in force.
    nodes_synced: watch::Sender<bool>,
    /// A pod's request also depends on its PodGroup and its claims. When those change, the pod is
    /// noted here, and the pods' task is told.
    stale_pods: Mutex<pods::StalePods>,
    pods_outdated: Notify,
    /// By `namespace/name`, each ResourceQuota's `spec`.
    quotas: Mutex<BTreeMap<Arc<str>, serde_json::Value>>,
    /// By name.
    own_config_maps: Mutex<BTreeMap<&'static str, unmatched::OwnConfigMap>>,
    nodes: Mutex<nodes::NodeSources>,
    hami_schedulers: Mutex<BTreeMap<Uid, hami_scheduler::HamiScheduler>>,
}

impl Syncer {
    pub fn start(app: &App, tasks: &mut Tasks) {
        let App { api, options, engine, store, recorder, binder } = app.clone();
        let fault_rules = Arc::new(options.policies.fault_rules());
        let syncer = Arc::new(Self {
            api,
            options,
            engine,
            store,
            recorder,
            binder,
            device_config: watch::Sender::default(),
            topology: watch::Sender::new(TopologyConfig { fault_rules, ..Default::default() }),
            awaited_kinds: watch::Sender::new(optional_kinds().collect()),
            nodes_synced: watch::Sender::default(),
            stale_pods: Mutex::default(),
            pods_outdated: Notify::new(),
            quotas: Mutex::default(),
            own_config_maps: Mutex::default(),
            nodes: Mutex::default(),
            hami_schedulers: Mutex::default(),
        });
        let (last_good, writer) =
            last_good::LastGood::new(syncer.api.clone(), &syncer.options.namespace);
        tasks.spawn("last-good", writer);
        tasks.spawn("configmaps", config_maps::follow(syncer.clone(), last_good));
        optional::plain_kinds()
            .for_each(|kind| tasks.spawn(kind, syncer.clone().follow_kind(kind)));
        tasks.spawn("dra", syncer.clone().follow_dra());
        tasks.spawn("nodes", syncer.clone().follow_nodes());
        tasks.spawn("freshness", syncer.clone().follow_freshness());
        tasks.spawn("unmatched", syncer.clone().follow_unmatched());
        tasks.spawn("pods", syncer.follow_pods());
    }
}
