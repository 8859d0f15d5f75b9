//! Starts the watches in their order, and mirrors pods into the ledger.

use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::sync::oneshot;

use super::{Cluster, Pending, rejection};
use crate::engine::Sighting;
use crate::ledger::Departure;
use crate::model::{Refusal, Request, Uid};
use crate::objects::Pod;
use crate::vendor::{self, Codecs};

impl Cluster {
    /// Pods are read through the resource names and then dropped, so new names mean a new start.
    pub(super) async fn follow(self: Arc<Self>) {
        let mut configs = self.device_config.subscribe();
        let _ = self.unlisted_kinds.subscribe().wait_for(|kinds| kinds.is_empty()).await;
        loop {
            let config = configs.borrow_and_update().clone();
            let mirror = async {
                if let Some(config) = config {
                    self.codecs.store(Arc::new(Codecs::new(&config)));
                    self.apply_quotas();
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
                Event::InitApply(pod) | Event::Apply(pod) if pod.has_finished() => {
                    self.forget_pod(&pod)
                }
                Event::InitApply(pod) => {
                    listed.insert(self.see_pod(&pod));
                    self.adopt_if_parked(&pod);
                }
                Event::Apply(pod) => drop(self.see_pod(&pod)),
                Event::Delete(pod) => self.forget_pod(&pod),
                Event::InitDone => {
                    self.forget_unlisted_pods(&std::mem::take(&mut listed));
                    if !self.engine.is_ready() {
                        self.engine.ledger.review_mix();
                        self.engine.resume_gangs();
                        self.engine.set_ready(true);
                        tracing::info!("the ledger is rebuilt; ready");
                    }
                }
            }
        }
    }

    fn see_pod(self: &Arc<Self>, pod: &Pod) -> Uid {
        let reference = pod.reference();
        let membership = || vendor::membership(pod).unwrap_or_default();
        let Some(reading) = self.codecs.load().bound(pod, self.api.now()) else {
            let request = self.request(pod);
            self.release_if_outdated(pod);
            match &request {
                Ok(request) if !request.cards.is_empty() => {
                    self.enrol(pod, Sighting::Unbound(request))
                }
                Ok(_) => self.enrol(pod, Sighting::WithoutCards(&membership())),
                Err(_) => self.engine.forget_member(&reference.uid),
            }
            if request.as_ref().map_or(true, |request| request.concerns_us()) {
                let pending = Pending { pod: Arc::new(pod.clone()), request: Arc::new(request) };
                let request = pending.request.clone();
                if self.pending.insert(reference.uid.clone(), pending).is_none() {
                    self.note_arrival(&request);
                }
            }
            return reference.uid;
        };
        let node = reading.bound.node.clone();
        let has_cards = !reading.bound.records.is_empty();
        let newly_bound =
            self.noting_hand_over(&node, || self.engine.ledger.set_bound(reading.bound));
        if newly_bound && has_cards && !self.pending.contains_key(&reference.uid) {
            self.note_arrival(&self.request(pod));
        }
        let membership = membership();
        self.enrol(
            pod,
            if has_cards {
                Sighting::Bound(&membership)
            } else {
                Sighting::WithoutCards(&membership)
            },
        );
        if let Some((_, sent)) =
            self.in_flight.remove(&reference.uid).filter(|(_, sent)| sent.claim.node == node)
        {
            self.tell_about_pod(
                &reference,
                false,
                "CardsAssigned",
                format!("on {node}: {}", sent.summary),
            );
        }
        self.no_longer_pending(&reference.uid);
        self.unlock_for_plugin(&node, pod);
        if newly_bound && !reading.missing_labels.is_empty() && self.gates.contains_key(&node) {
            self.label(reference.clone(), reading.missing_labels);
        }
        reference.uid
    }

    fn note_arrival(&self, request: &Result<Request, Refusal>) {
        if let Some(request) = request.as_ref().ok().filter(|request| !request.cards.is_empty()) {
            self.engine.ledger.note_arrival(request);
            // While the ledger is being rebuilt, once at the end will do.
            if self.engine.is_ready() {
                self.engine.ledger.review_mix();
            }
        }
    }

    fn enrol(&self, pod: &Pod, sighting: Sighting) {
        match pod.is_leaving() {
            true => self.engine.forget_member(&pod.reference().uid),
            false => self.engine.see_member(&pod.reference().uid, sighting),
        }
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

    /// `pod` is the last version of one that has finished or is deleted.
    fn forget_pod(&self, pod: &Pod) {
        let (uid, ledger) = (pod.reference().uid, &self.engine.ledger);
        self.no_longer_pending(&uid);
        let reading = ledger.holds(&uid).then(|| self.codecs.load().bound(pod, self.api.now()));
        self.noting_hand_over(pod.node().unwrap_or_default(), || {
            let departure = match reading.flatten() {
                None => Departure::Ended,
                Some(reading) if pod.has_finished() => {
                    rejection::departure(pod, reading.was_served)
                }
                Some(_) => Departure::Deleted,
            };
            ledger.remove_pod(&uid, departure);
        });
        self.engine.forget_member(&uid);
    }

    fn no_longer_pending(&self, uid: &str) {
        self.pending.remove(uid);
        self.in_flight.remove(uid);
        self.engine.stop_waiting(uid);
    }

    fn forget_unlisted_pods(&self, listed: &HashSet<Uid>) {
        self.engine.ledger.retain_bound(listed);
        self.engine.jobs.retain(listed);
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
