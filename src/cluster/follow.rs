//! Mirrors nodes and pods into the ledger.

use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::sync::oneshot;

use super::{Cluster, Pending};
use crate::model::{Closure, NodeName, Uid};
use crate::objects::{Node, Object, Pod};
use crate::vendor::hami::NodeLock;
use crate::vendor::{Codecs, NodeReading};

impl Cluster {
    /// Pods are read through the resource names and then dropped, so new names mean a new start.
    pub(super) async fn follow(self: Arc<Self>) {
        let mut configs = self.device_config.subscribe();
        loop {
            let config = configs.borrow_and_update().clone();
            let mirror = async {
                if let Some(config) = config {
                    self.codecs.store(Arc::new(Codecs::new(&config)));
                    let (listed, on_listed) = oneshot::channel();
                    tokio::join!(self.follow_nodes(listed), self.follow_pods(on_listed));
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = configs.changed() => self.engine.set_ready(false),
                () = mirror => {}
            }
        }
    }

    async fn follow_nodes(self: &Arc<Self>, first_list: oneshot::Sender<()>) {
        let mut first_list = Some(first_list);
        let mut listed = HashSet::new();
        let mut events = self.api.watch_nodes();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(node) => drop(listed.insert(self.see_node(&node))),
                Event::Apply(node) => drop(self.see_node(&node)),
                Event::Delete(node) => self.forget_node(&node.name().into()),
                Event::InitDone => {
                    let mut known = Vec::new();
                    self.engine.ledger.for_each_node(|name, _| known.push(name.clone()));
                    known
                        .iter()
                        .filter(|name| !listed.contains(*name))
                        .for_each(|name| self.forget_node(name));
                    listed = HashSet::new();
                    first_list.take().map(|signal| signal.send(()));
                }
            }
        }
    }

    fn see_node(self: &Arc<Self>, object: &Node) -> NodeName {
        let name: NodeName = object.name().into();
        let NodeReading { node, links, totals, complaint } =
            match self.options.node_selector.matches(object) {
                true => self.codecs.load().node(object),
                false => NodeReading::closed(Closure::NotManaged),
            };
        match node.closure {
            // The totals are unknown, not gone.
            Some(Closure::UnreadableInventory) => {}
            // They may be another instance's, unless the node has only just left us.
            Some(Closure::NotManaged) if !self.gates.contains_key(&name) => {}
            _ => self.plan_capacity(object, &totals),
        }
        // Elsewhere the lock is another allocator's business.
        if node.inventory.is_some() || node.closure == Some(Closure::UnreadableInventory) {
            let changed =
                self.gates.entry(name.clone()).or_default().see_lock(NodeLock::of(object));
            if changed {
                self.engine.ledger.set_stuck_lock(&name, None);
            }
        } else {
            self.gates.remove(&name);
            self.engine.ledger.set_stuck_lock(&name, None);
        }
        self.engine.ledger.set_node(&name, node, links, complaint);
        name
    }

    fn forget_node(&self, name: &NodeName) {
        self.engine.ledger.remove_node(name);
        self.gates.remove(name);
    }

    async fn follow_pods(self: &Arc<Self>, nodes_listed: oneshot::Receiver<()>) {
        if nodes_listed.await.is_err() {
            return;
        }
        self.fence_lock_holders().await;
        let mut listed = HashSet::new();
        let mut events = self.api.watch_pods();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(pod) => {
                    listed.insert(self.see_pod(&pod));
                    self.adopt_if_parked(&pod);
                }
                Event::Apply(pod) => drop(self.see_pod(&pod)),
                Event::Delete(pod) => self.forget_pod(&pod.reference().uid, pod.node()),
                Event::InitDone => {
                    self.forget_unlisted_pods(&std::mem::take(&mut listed));
                    if !self.engine.is_ready() {
                        self.engine.set_ready(true);
                        tracing::info!("the ledger is rebuilt; ready");
                    }
                }
            }
        }
    }

    fn see_pod(self: &Arc<Self>, pod: &Pod) -> Uid {
        let reference = pod.reference();
        let Some(reading) = self.codecs.load().bound(pod, self.api.now()) else {
            let request = self.request(pod);
            self.release_if_outdated(pod);
            if request.as_ref().map_or(true, |request| request.concerns_us()) {
                let pending = Pending {
                    pod: reference.clone(),
                    request: Arc::new(request),
                    revision: pod.revision().into(),
                };
                self.pending.insert(reference.uid.clone(), pending);
            }
            return reference.uid;
        };
        let node = reading.bound.node.clone();
        let newly_bound =
            self.noting_hand_over(&node, || self.engine.ledger.set_bound(reading.bound));
        self.no_longer_pending(&reference.uid);
        if newly_bound && !reading.missing_labels.is_empty() && self.gates.contains_key(&node) {
            self.label(reference.clone(), reading.missing_labels);
        }
        reference.uid
    }

    /// A pod that an earlier process refused would otherwise wait for the scheduler's next sweep.
    fn adopt_if_parked(&self, pod: &Pod) {
        let reference = pod.reference();
        if !self.engine.is_ready()
            && pod.is_parked()
            && let Some(pending) = self.pending.get(&reference.uid)
            && let Ok(request) = &*pending.request
        {
            self.engine.wake_when_it_fits(&reference, request);
        }
    }

    fn forget_pod(&self, uid: &str, node: Option<&str>) {
        self.no_longer_pending(uid);
        self.noting_hand_over(node.unwrap_or_default(), || self.engine.ledger.remove_pod(uid));
    }

    fn no_longer_pending(&self, uid: &str) {
        self.pending.remove(uid);
        self.in_flight.remove(uid);
        self.engine.stop_waiting(uid);
    }

    fn forget_unlisted_pods(&self, listed: &HashSet<Uid>) {
        self.engine.ledger.retain_bound(listed);
        self.pending.retain(|uid, _| listed.contains(uid));
        self.in_flight
            .retain(|uid, sent| listed.contains(uid) || self.engine.ledger.is_open(&sent.claim));
    }

    /// Runs `change`, and tells the node's waiting binds if it ended a hand-over.
    pub(super) fn noting_hand_over<T>(&self, node: &str, change: impl FnOnce() -> T) -> T {
        let before = self.hand_over(node);
        let outcome = change();
        if self.hand_over(node) != before
            && let Some(gate) = self.gates.get(node)
        {
            gate.stir();
        }
        outcome
    }
}
