//! Mirrors pods into the engine.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::StreamExt;

use super::{ListedPod, Syncer, rejection};
use crate::device::{PodReading, WANTS_CARDS, volcano_vgpu};
use crate::engine::PodUpdate;
use crate::k8s::api::PodPatch;
use crate::k8s::objects::{Object, Pod};
use crate::k8s::{Change, Informer};
use crate::ledger::Departure;
use crate::model::Uid;
use crate::telemetry::TELEMETRY;
use crate::workload::recovery::{self, LabelledPod};
use crate::workload::{self, kinds};

/// The pending pods whose requests are to be read again.
#[derive(Default)]
pub(super) struct StalePods {
    pub all: bool,
    pub of_volcano: bool,
    /// Of pods with claims.
    pub uids: BTreeSet<Uid>,
}

impl Syncer {
    /// Bound pods are read through the codecs and then dropped, so new codecs need a new list.
    pub(super) async fn follow_pods(self: Arc<Self>) {
        let mut nodes_synced = self.nodes_synced.subscribe();
        let mut informer =
            Informer::new(futures::stream::pending().boxed(), |pod: &Pod| pod.reference().uid);
        while nodes_synced.wait_for(|&synced| synced).await.is_ok() {
            self.binder.fence_lock_holders().await;
            informer.restart(self.api.watch_pods());
            loop {
                let change = tokio::select! {
                    biased;
                    _ = nodes_synced.changed() => break,
                    () = self.pods_outdated.notified() => {
                        self.take_stale_pods().into_iter().for_each(|pod| self.set_pending(pod));
                        continue;
                    }
                    change = informer.next() => change,
                };
                self.note_recovery_labels(change.as_ref());
                self.note_awaited_plugin(change.as_ref());
                self.note_hami_scheduler(change.as_ref());
                match change {
                    Some(Change::Applied(pod)) if pod.has_finished() => {
                        self.remove_pod(&pod.reference().uid, Some(&pod))
                    }
                    Some(Change::Applied(pod)) => {
                        match self.store.codecs().bound(&pod, self.api.now()) {
                            Some(reading) => self.set_bound(&pod, reading),
                            None => self.set_pending(Arc::new(pod)),
                        }
                    }
                    Some(Change::Deleted(uid, last)) => self.remove_pod(&uid, last.as_ref()),
                    Some(_) if self.engine.is_ready() => {}
                    Some(_) => {
                        crate::tasks::blocking(|| self.engine.finish_rebuild());
                        crate::tasks::blocking(|| self.review_unmatched());
                        // While this is borrowed, the codecs cannot change.
                        let synced = nodes_synced.borrow();
                        self.engine.set_ready(!synced.has_changed());
                        tracing::info!("all nodes and pods have been read; ready");
                    }
                    None => return,
                }
            }
        }
    }

    pub(super) fn read_pods_again(&self, add: impl FnOnce(&mut StalePods)) {
        let mut stale = self.stale_pods.lock();
        add(&mut stale);
        if stale.all || stale.of_volcano || !stale.uids.is_empty() {
            self.pods_outdated.notify_one();
        }
    }

    fn take_stale_pods(&self) -> Vec<Arc<Pod>> {
        let StalePods { all, of_volcano, uids } = std::mem::take(&mut *self.stale_pods.lock());
        let mut pods = if all || of_volcano { self.store.pending_pods() } else { Vec::new() };
        pods.retain(|pod| all || pod.marker(kinds::VOLCANO_GROUP).is_some());
        let dra = self.store.dra.read();
        match all {
            true => pods.extend(dra.claimants().cloned()),
            false => pods.extend(uids.iter().filter_map(|uid| dra.claimant(uid))),
        }
        pods
    }

    /// `pod` is `None` once it is bound or gone.
    fn note_claims(&self, uid: &Uid, pod: Option<&Arc<Pod>>) {
        let pod = pod.filter(|pod| !pod.spec.resource_claims.is_empty());
        if pod.is_some() || self.store.dra.read().claimant(uid).is_some() {
            let others = self.store.dra.write().set_claimant(uid, pod.cloned());
            self.read_pods_again(|stale| stale.uids.extend(others));
        }
    }

    fn note_awaited_plugin(&self, change: Option<&Change<Pod>>) {
        let awaiting = &self.store.awaiting_vgpu;
        match change {
            Some(Change::Applied(pod)) => match volcano_vgpu::awaits_plugin(pod) {
                Some(node) => {
                    drop(awaiting.insert(pod.reference().uid, (pod.reference(), node.into())))
                }
                None => drop(awaiting.remove(&pod.reference().uid)),
            },
            Some(Change::Deleted(uid, _)) => drop(awaiting.remove(uid)),
            _ => {}
        }
    }

    fn note_recovery_labels(&self, change: Option<&Change<Pod>>) {
        let (uid, labelled) = match change {
            Some(Change::Applied(pod)) => {
                let stays = !pod.is_leaving() && pod.status.phase != "Succeeded";
                (pod.reference().uid, stays.then(|| LabelledPod::of(pod)).flatten())
            }
            Some(Change::Deleted(uid, _)) => (uid.clone(), None),
            _ => return,
        };
        match labelled {
            Some(labelled) => drop(self.store.labelled.insert(uid, labelled)),
            None => drop(self.store.labelled.remove(&uid)),
        }
    }

    fn set_pending(&self, pod: Arc<Pod>) {
        let reference = pod.reference();
        self.note_claims(&reference.uid, Some(&pod));
        let request = self.store.request(&pod);
        self.binder.see_unbound(&pod);
        let concerns_us = request.as_ref().map_or(true, |request| request.concerns_us());
        // An invalid pod is no member of its job, and one that is leaving may have been replaced.
        let request = request.ok().filter(|_| !pod.is_leaving());
        let membership =
            request.as_ref().and_then(|_| workload::membership(&pod).ok()).unwrap_or_default();
        if concerns_us && self.options.annotates_volcano_pods {
            self.annotate_for_volcano(&pod);
        }
        if concerns_us || membership.job.is_some() {
            let wants_cards = request.as_ref().is_some_and(|request| !request.cards.is_empty());
            self.engine.set_pending(PodUpdate {
                request: request.filter(|_| concerns_us).map(Arc::new),
                is_unschedulable: pod.is_unschedulable(),
                lacks_room: match membership.is_volcanos {
                    true => pod.fits_no_node_of_volcanos(),
                    false => {
                        pod.is_unschedulable()
                            && pod.spec.scheduler_name == self.options.scheduler_name
                    }
                },
                ..PodUpdate::watched(reference.clone(), membership, wants_cards)
            });
        } else {
            self.engine.remove_pod(&reference.uid, Departure::Ended);
        }
        let uid = reference.uid.clone();
        if concerns_us {
            self.store
                .listed
                .insert(uid.clone(), ListedPod::new(&pod, reference, None, Vec::new()));
            self.store.pending.insert(uid, pod);
        } else {
            self.store.listed.remove(&uid);
            self.store.pending.remove(&uid);
        }
    }

    /// For a pod that admission has not seen.
    fn annotate_for_volcano(&self, pod: &Pod) {
        if workload::is_volcanos(pod) && pod.annotation(WANTS_CARDS).is_none() {
            self.store.found_unannotated.fetch_or(!self.engine.is_ready(), Ordering::Relaxed);
            let annotations = [(WANTS_CARDS, Some("true".into()))].into();
            self.recorder
                .patch_pod(pod.reference(), PodPatch { annotations, ..PodPatch::default() });
        }
    }

    fn set_bound(
        &self,
        pod: &Pod,
        PodReading { bound, by_container, missing_labels, is_labelled_late, .. }: PodReading,
    ) {
        let (reference, node) = (bound.pod.clone(), bound.node.clone());
        let membership = workload::membership(pod).ok().filter(|_| !recovery::has_backup(pod));
        let membership = membership.unwrap_or_default();
        let has_cards = !bound.records.is_empty()
            || pod.claims().next().is_some()
            || pod.status.extended_resource_claim_status.is_some();
        let set = || self.engine.set_bound(bound, membership, || self.store.request(pod).ok());
        let is_new = self.binder.waking_queue(&node, set);
        let was_pending = self.store.pending.remove(&reference.uid).is_some();
        if has_cards || was_pending {
            let listed = ListedPod::new(pod, reference.clone(), Some(node.clone()), by_container);
            self.store.listed.insert(reference.uid.clone(), listed);
        }
        if was_pending {
            TELEMETRY.pod_waits.observe(pod.age(self.api.now()).as_secs_f64());
        }
        if was_pending && self.binder.serves(&node) && !self.binder.has_sent(&reference.uid, &node)
        {
            self.engine.note_foreign_binding(&reference.uid);
        }
        self.note_claims(&reference.uid, None);
        self.binder.see_bound(&reference, &node);
        if (is_new || is_labelled_late) && !missing_labels.is_empty() && self.binder.serves(&node) {
            self.recorder
                .patch_pod(reference, PodPatch { labels: missing_labels, ..PodPatch::default() });
        }
    }

    /// `last` is the last version of a pod that has finished or is deleted, if the watch showed it.
    fn remove_pod(&self, uid: &Uid, last: Option<&Pod>) {
        let departure = match last.map(|pod| (pod, self.store.codecs().bound(pod, self.api.now())))
        {
            Some((_, None)) => Departure::Ended,
            Some((pod, Some(reading))) if pod.has_finished() => {
                rejection::departure(pod, reading.was_served)
            }
            _ => Departure::Deleted,
        };
        self.store.pending.remove(uid);
        self.store.listed.remove(uid);
        self.note_claims(uid, None);
        self.binder.see_gone(uid);
        let node = last.and_then(Pod::node).unwrap_or_default();
        self.binder.waking_queue(node, || self.engine.remove_pod(uid, departure));
    }
}
