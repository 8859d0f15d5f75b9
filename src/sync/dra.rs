//! Follows the DRA objects. One task reads all their kinds, so a claim is never read against
//! slices that are newer or older than those of the last reading.

use std::collections::BTreeSet;
use std::sync::Arc;

use backon::{ConstantBuilder, Retryable};
use futures::{Stream, StreamExt};
use kube::core::DynamicObject;

use super::Syncer;
use crate::device::dra::{self, Claim, Outdated};
use crate::k8s::api::{ApiError, Unavailable, concurrently};
use crate::k8s::objects::Object;
use crate::k8s::{Change, Informer};
use crate::model::{ClaimRef, NodeName};
use crate::tasks::blocking;
use crate::workload::kinds;

fn key(object: &DynamicObject) -> Arc<str> {
    kinds::key(object.namespace_name(), object.name())
}

impl Syncer {
    pub(super) async fn follow_dra(self: Arc<Self>) {
        let streams = dra::KINDS.map(|kind| self.changes(kind).boxed());
        let (mut changes, mut listed) = (futures::stream::select_all(streams), BTreeSet::new());
        // Until the first lists have ended, nothing is worked out from them.
        let mut awaited = BTreeSet::from(dra::KINDS);
        while let Some((kind, change)) = changes.next().await {
            let outcome = match change {
                Change::Applied(object) => {
                    self.set_dra_object(kind, key(&object), Some(&object), awaited.is_empty());
                    continue;
                }
                Change::Deleted(key, _) => {
                    self.set_dra_object(kind, key, None, awaited.is_empty());
                    continue;
                }
                Change::Synced => Ok(()),
                Change::Unavailable(Unavailable::Forbidden)
                    if !self.options.dra_drivers.is_empty() =>
                {
                    Err(Unavailable::Failing("toposched may not list this kind".into()))
                }
                Change::Unavailable(why) => Err(why),
            };
            if awaited.remove(kind) && awaited.is_empty() {
                self.read_dra_again(Outdated::Everything);
            }
            listed.extend(outcome.is_ok().then_some(kind));
            self.set_kind_status(kind, outcome, listed.contains(kind));
        }
    }

    /// A process that died may have allowed a write that is still on its way. So the claims that
    /// the first list shows in flight are fenced, and only a second list counts as complete.
    fn changes(
        &self,
        kind: &'static str,
    ) -> impl Stream<Item = (&'static str, Change<DynamicObject>)> {
        let must_fence = kind == dra::CLAIMS && !self.options.dra_drivers.is_empty();
        let start = (Informer::new(self.api.watch_optional(kind), key), must_fence.then(Vec::new));
        futures::stream::unfold(start, move |(mut informer, mut in_flight)| async move {
            loop {
                let change = self.next_change(kind, &mut informer).await?;
                match (&change, &mut in_flight) {
                    (Change::Applied(object), Some(claims)) => {
                        let claim = Claim::read(object);
                        claims.extend(claim.may_be_in_flight().then_some(claim.reference));
                    }
                    (Change::Synced, Some(_)) => {
                        if let Some(claims) = in_flight.take().filter(|it| !it.is_empty()) {
                            concurrently(claims, |claim| self.fence(claim)).await;
                            informer.restart(self.api.watch_optional(kind));
                            continue;
                        }
                    }
                    _ => {}
                }
                return Some(((kind, change), (informer, in_flight)));
            }
        })
    }

    /// One claim that refuses patches must not keep the whole cluster waiting.
    async fn fence(&self, claim: ClaimRef) {
        let attempts =
            (|| self.api.fence_claim(&claim)).retry(ConstantBuilder::new().without_max_times());
        if let Err(error) = attempts.when(|error| !matches!(error, ApiError::Rejected(_))).await {
            tracing::warn!(%claim, error = ?error.to_string(), "cannot fence a claim");
        }
    }

    fn set_dra_object(
        &self,
        kind: &'static str,
        key: Arc<str>,
        object: Option<&DynamicObject>,
        is_listed: bool,
    ) {
        if kind == dra::CLASSES && key.trim_start_matches('/') == crate::k8s::api::OWN_DEVICE_CLASS
        {
            return;
        }
        let uid = |dra: &dra::Dra| {
            dra.claim(&key).filter(|_| kind == dra::CLAIMS).map(|it| it.reference.uid.clone())
        };
        let mut dra = self.store.dra.write();
        let (old, outdated, new) = (uid(&dra), dra.set(kind, key.clone(), object), uid(&dra));
        drop(dra);
        if let Some(gone) = old.filter(|old| Some(old) != new.as_ref()) {
            self.engine.set_claim(&gone, u64::MAX, None);
        }
        if is_listed {
            self.read_claims(
                |dra| dra.claim(&key).filter(|_| new.is_some()).into_iter().collect(),
                |_| true,
            );
            self.read_dra_again(outdated);
        }
    }

    fn read_dra_again(&self, outdated: Outdated) {
        let (mut nodes, mut everything) = match outdated {
            Outdated::Pods(uids) => return self.read_pods_again(|stale| stale.uids.extend(uids)),
            Outdated::Nodes(nodes) => (nodes, false),
            Outdated::Everything => (Vec::new(), true),
        };
        blocking(|| {
            let codecs = self.store.codecs();
            let has_other_drivers = self.store.dra.write().review_drivers(|it| codecs.serves(it));
            everything |= has_other_drivers;
            let is_outdated =
                |node: Option<&NodeName>| everything || node.is_some_and(|it| nodes.contains(it));
            // The claims first, so that no card ever seems free.
            self.read_claims(
                |dra| dra.claims().filter(|it| it.is_allocated()).collect(),
                is_outdated,
            );
            if everything {
                nodes.extend(self.store.dra.read().nodes());
            }
            self.read_nodes(&nodes, false);
            if has_other_drivers || self.store.dra.read().follows_any_driver() {
                self.read_pods_again(|stale| stale.all = true);
            }
        });
    }

    /// The engine is called only once the DRA objects are unlocked, since it reads them under its own lock.
    fn read_claims(
        &self,
        claims: impl FnOnce(&dra::Dra) -> Vec<&Claim>,
        is_outdated: impl Fn(Option<&NodeName>) -> bool,
    ) {
        let dra = self.store.dra.read();
        let all = claims(&dra)
            .into_iter()
            .map(|it| (it.reference.uid.clone(), it.resource_version, dra.allocation_of(it)));
        let outdated =
            Vec::from_iter(all.filter(|(.., it)| is_outdated(it.as_ref().map(|it| &it.node))));
        drop(dra);
        outdated.into_iter().for_each(|(uid, resource_version, it)| {
            self.engine.set_claim(&uid, resource_version, it)
        });
    }
}
