//! Builds the parts of one server and runs their tasks. Each part owns its own state.

#[cfg(test)]
mod model_test;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::bind::Binder;
use crate::controllers;
use crate::engine::Engine;
use crate::k8s::objects::Pod;
use crate::k8s::{Api, Recorder};
use crate::options::Options;
use crate::sync::{Store, Syncer};
use crate::tasks::Tasks;

/// Handles to the parts. A clone shares them.
#[derive(Clone)]
pub struct App {
    pub api: Arc<dyn Api>,
    pub options: Arc<Options>,
    pub engine: Arc<Engine>,
    pub store: Arc<Store>,
    pub recorder: Arc<Recorder>,
    pub binder: Arc<Binder>,
}

impl App {
    pub fn new(api: Arc<dyn Api>, options: Options) -> Arc<Self> {
        let (engine, store) =
            (Arc::<Engine>::default(), Arc::new(Store::new(&options.dra_drivers)));
        let recorder = Arc::new(Recorder::new(api.clone()));
        let binder = Binder::new(api.clone(), engine.clone(), store.clone(), recorder.clone());
        engine.set_policies(options.policies.clone());
        Arc::new(Self { api, options: Arc::new(options), engine, store, recorder, binder })
    }

    /// Starts following the cluster. The engine turns ready once the ledger is rebuilt.
    pub fn start(&self) -> Tasks {
        let mut tasks = Tasks::default();
        tasks.spawn("events", self.recorder.clone().run());
        tasks.spawn("binds", self.binder.clone().wait_for_panic());
        Syncer::start(self, &mut tasks);
        controllers::start(self, &mut tasks);
        tasks
    }

    /// A caller may be ahead of our watches, so this blocks for a moment while the pod names a
    /// claim, a template or a class that we have not seen.
    pub fn wait_for_claims(&self, pod: &Pod) {
        const LONGEST_LAG: Duration = Duration::from_millis(500);
        let (start, is_missing) =
            (Instant::now(), || !self.store.dra.read().missing_objects(pod).is_empty());
        while !self.options.dra_drivers.is_empty()
            && is_missing()
            && self.engine.view().ensure_claims_readable().is_ok()
            && start.elapsed() < LONGEST_LAG
        {
            std::thread::sleep(LONGEST_LAG / 100);
        }
    }

    pub fn is_ready(&self) -> bool {
        self.engine.is_ready() && !self.binder.is_stopping()
    }
}
