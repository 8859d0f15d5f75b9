//! Binding a pod: assume it, wait for its node, lock the node, check the cards again, and write.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::fence::BindState;
use super::{Binder, InFlight, MAX_BINDS};
use crate::device::hami::NodeLock;
use crate::device::{Allocation, volcano_vgpu};
use crate::k8s::api::{ApiError, Binding, PodPatch};
use crate::k8s::objects::{self, Object, Pod, Strings};
use crate::ledger::{AssumedPod, Hold, ScheduleError, Stage, Trials};
use crate::model::{PodRef, Reason, Refusal, Request};
use crate::tasks::blocking;
use crate::telemetry::TELEMETRY;

/// Both end before the 30 s after which the caller gives up.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(24);
const ANSWER_WITHIN: Duration = Duration::from_secs(28);
/// A Binding conflicts whenever someone has just edited the pod.
const ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error(transparent)]
    Denied(#[from] ScheduleError),
    #[error("API server: {0}")]
    Api(#[from] ApiError),
    #[error("{0}")]
    InvalidAllocation(String),
    #[error(
        "a DRA driver manages the node's cards, but the scheduler has made no claim for the pod; turn on its feature gate DRAExtendedResource"
    )]
    NoClaim,
    #[error("the API server's call to toposched's webhook failed; the scheduler will try again")]
    Unreviewed,
    #[error("no such pod")]
    NoSuchPod,
    #[error("the pod's request changed while it waited; the scheduler will try again")]
    Edited,
    #[error("the node is still busy with earlier pods; the scheduler will try again")]
    TimedOut,
    #[error("more than {MAX_BINDS} binds are in progress; the scheduler will try again")]
    Crowded,
    #[error("this replica no longer leads; the scheduler will try again")]
    Deposed,
    #[error("toposched is shutting down; the scheduler will try again")]
    Stopping,
}

impl From<Refusal> for BindError {
    fn from(refusal: Refusal) -> Self {
        Self::Denied(refusal.into())
    }
}

/// An assumed pod whose node we have locked. Only this Binding is still to be sent.
pub(super) struct Prepared {
    assumed: AssumedPod,
    lock: NodeLock,
    pub binding: Binding,
    /// For the pod's Event.
    summary: String,
}

/// Where to read a pod from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Watch,
    ApiServer,
}

/// How long a bind may wait for its node.
pub(super) struct Deadline {
    pub at: Instant,
    pub cancelled: CancellationToken,
}

impl Deadline {
    async fn wait<T>(
        &self,
        step: impl Future<Output = Result<T, BindError>>,
    ) -> Result<T, BindError> {
        if Instant::now() >= self.at {
            return Err(BindError::TimedOut);
        }
        let outcome = self.cancelled.run_until_cancelled(timeout_at(self.at, step)).await;
        outcome.ok_or(BindError::Stopping)?.map_err(|_| BindError::TimedOut)?
    }
}

impl Binder {
    pub async fn bind(self: &Arc<Self>, pod: PodRef, node: String) -> Result<(), BindError> {
        let binder = self.clone();
        self.detached(async move {
            match binder.bind_now(&pod, &node).await {
                Err(BindError::Denied(ScheduleError::AlreadyBound(there))) if *there == node => {
                    Ok(())
                }
                outcome => outcome,
            }
        })
        .await
    }

    /// A caller that hangs up must not leave a hand-over half done.
    pub(super) async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, BindError>> + Send + 'static,
    ) -> Result<T, BindError> {
        if self.stopping.is_cancelled() {
            return Err(BindError::Stopping);
        }
        if !self.engine.is_ready() {
            return Err(ScheduleError::NotReady.into());
        }
        let permit = self.permits.clone().try_acquire_owned().map_err(|_| BindError::Crowded)?;
        let on_panic = self.panicked.clone().drop_guard();
        let task = self.tasks.spawn(async move {
            let (_permit, outcome) = (permit, work.await);
            on_panic.disarm();
            TELEMETRY
                .binds
                .get_or_create(&[("outcome", if outcome.is_ok() { "granted" } else { "refused" })])
                .inc();
            outcome
        });
        timeout(ANSWER_WITHIN, task)
            .await
            .map_err(|_| BindError::TimedOut)?
            .map_err(|_| BindError::Stopping)?
    }

    async fn bind_now(&self, pod: &PodRef, node: &str) -> Result<(), BindError> {
        let deadline =
            Deadline { at: Instant::now() + LONGEST_WAIT, cancelled: self.stopping.clone() };
        let request = &self.store.request(&*self.unbound(pod, Source::Watch).await?)?;
        if request.cards.is_empty() || self.is_served_by_claims(node) {
            return self.bind_without_hand_over(pod, request, node).await;
        }
        let mut attempt = 1;
        loop {
            let source = if attempt == 1 { Source::Watch } else { Source::ApiServer };
            let assumed = blocking(|| self.engine.assume(pod, request, node, Trials::Ignored))?;
            let prepared = self.prepare(assumed, request, source, &deadline).await?;
            self.note_in_flight(&prepared, false);
            match self.send(prepared).await {
                Err(BindError::Api(ApiError::Conflict(_))) if attempt < ATTEMPTS => attempt += 1,
                outcome => return outcome,
            }
        }
    }

    async fn bind_without_hand_over(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
    ) -> Result<(), BindError> {
        if !request.cards.is_empty() {
            self.confirm_claims(pod, request, node).await?;
        } else if request.concerns_us() {
            self.engine.preview(request, node)?;
        }
        let binding = Binding {
            pod: pod.clone(),
            resource_version: None,
            node: node.into(),
            annotations: Strings::new(),
        };
        Ok(self.api.bind(binding).await?)
    }

    /// The pod as the API server has it, never as a caller describes it.
    pub(super) async fn unbound(
        &self,
        pod: &PodRef,
        source: Source,
    ) -> Result<Arc<Pod>, BindError> {
        let watched = self.store.pending_pod(&pod.uid).filter(|_| source == Source::Watch);
        if let Some(watched) = watched.filter(|watched| watched.reference() == *pod) {
            return Ok(watched);
        }
        if !objects::is_name(&pod.namespace) || !objects::is_name(&pod.name) {
            return Err(BindError::NoSuchPod);
        }
        let found = self.api.pod(&pod.namespace, &pod.name).await?;
        let found = found.filter(|found| found.reference() == *pod && !found.has_finished());
        let found = found.ok_or(BindError::NoSuchPod)?;
        match found.node() {
            Some(node) => Err(ScheduleError::AlreadyBound(node.into()).into()),
            None => Ok(Arc::new(found)),
        }
    }

    /// Locks the node, checks the cards again and builds the Binding. Frees the cards on an error.
    pub(super) async fn prepare(
        &self,
        assumed: AssumedPod,
        request: &Request,
        source: Source,
        deadline: &Deadline,
    ) -> Result<Prepared, BindError> {
        let (pod, node) = (&assumed.pod, assumed.node.as_str());
        let prepared = async {
            let queue = self
                .queues
                .get(node)
                .map(|queue| queue.clone())
                .ok_or(Reason::UnknownNode.unresolvable())?;
            let arrived = Instant::now();
            deadline.wait(self.wait_for_namesake(node, pod).map(Ok)).await?;
            let _head = deadline.wait(async { Ok(queue.head.lock().await) }).await?;
            let (resource_version, lock) = loop {
                deadline.wait(self.wait_until_clear(node, &queue)).await?;
                // Read before locking: whoever fences the pod because of our lock then outdates it.
                let seen = self.unbound(pod, source).await?;
                if self.store.request(&seen).as_ref() != Ok(request) {
                    return Err(BindError::Edited);
                }
                if let Some(lock) = self.try_lock(node, &queue, pod).await? {
                    break (seen.resource_version().to_owned(), lock);
                }
            };
            TELEMETRY.hand_over_waits.observe(arrived.elapsed().as_secs_f64());
            // Only now, under the lock: see `election`.
            if !self.api.still_leads().await? {
                let _ = self.unlock(node, &lock).await;
                return Err(BindError::Deposed);
            }
            // Should this fail, the lock is ours and names an unbound pod, so it is cleared next.
            let decision = blocking(|| self.engine.pre_bind(&assumed, request))?;
            let order = Allocation { decision: &decision, pod, node, now: self.api.now() };
            let codecs = self.store.codecs();
            if let Some(key) = codecs.misleading_annotation(&order) {
                self.remove_from_pending_pods(node, key).await?;
            }
            self.dismiss_stale_vgpu_pods(node, pod).await?;
            let annotations = codecs.hand_over(&order);
            let binding = Binding {
                pod: pod.clone(),
                resource_version: Some(resource_version),
                node: node.into(),
                annotations,
            };
            Ok(Prepared { assumed: assumed.clone(), lock, binding, summary: decision.to_string() })
        };
        prepared.await.inspect_err(|_| self.engine.forget(&assumed))
    }

    /// Takes the annotation from the node's pods with cards whose containers have not started.
    async fn remove_from_pending_pods(
        &self,
        node: &str,
        key: &'static str,
    ) -> Result<(), ApiError> {
        let is_pending = |hold: &&Hold| {
            hold.has_cards()
                && matches!(hold.stage, Stage::Bound { lifecycle, .. } if lifecycle.pending)
        };
        let info = self.engine.node(node).unwrap_or_default();
        for Hold { pod, .. } in info.holds.iter().filter(is_pending) {
            let patch = PodPatch { annotations: [(key, None)].into(), ..PodPatch::default() };
            self.api.patch_pod(pod, patch).await?;
        }
        Ok(())
    }

    /// No pod has the turn, so one that still awaits the plugin was rejected or is not bound, and
    /// would be given the call that is meant for `next`.
    async fn dismiss_stale_vgpu_pods(&self, node: &str, next: &PodRef) -> Result<(), ApiError> {
        let awaiting = self.store.awaiting_vgpu.iter().map(|it| it.value().clone());
        let stale = Vec::from_iter(awaiting.filter(|(pod, there)| there == node && pod != next));
        for (pod, _) in stale {
            // It may be bound to another node at any moment, and must then keep its new list.
            let found = self.api.pod(&pod.namespace, &pod.name).await?;
            if let Some(found) = found
                .filter(|it| volcano_vgpu::awaits_plugin(it) == Some(node) && it.reference() == pod)
            {
                let (annotations, resource_version) =
                    (volcano_vgpu::done_with(), Some(found.resource_version().into()));
                self.api
                    .patch_pod(
                        &pod,
                        PodPatch { annotations, resource_version, ..PodPatch::default() },
                    )
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) fn note_in_flight(&self, prepared: &Prepared, sent_by_another: bool) {
        let (assumed, resource_version) = (
            prepared.assumed.clone(),
            prepared.binding.resource_version.clone().unwrap_or_default(),
        );
        self.in_flight.insert(
            assumed.pod.uid.clone(),
            InFlight {
                assumed,
                resource_version,
                sent_by_another,
                summary: prepared.summary.clone(),
            },
        );
    }

    /// On success the pod stays assumed until the watch shows it. If we cannot learn whether it is
    /// bound, it keeps its cards and the lock until [`Self::settle_unconfirmed`] can.
    async fn send(
        &self,
        Prepared { assumed, lock, binding, .. }: Prepared,
    ) -> Result<(), BindError> {
        let Err(error) = self.api.bind(binding).await else {
            return Ok(());
        };
        let state = match (self.settle(&assumed.pod).await, &error) {
            // The only Binding that we sent was turned down, so none can land, fence or no fence.
            (Err(_), ApiError::Rejected(_) | ApiError::Conflict(_)) => Ok(BindState::Unbound),
            (state, _) => state,
        };
        match state {
            Ok(BindState::Bound(node)) => {
                return Err(ScheduleError::AlreadyBound(node.into()).into());
            }
            // The Binding may have landed first, and then the kubelet still calls the plugin.
            Ok(BindState::Gone) if matches!(error, ApiError::Unknown(_)) => {
                self.engine.forget_deleted(&assumed)
            }
            Ok(BindState::Unbound | BindState::Gone) => {
                // In this order, so that the pod's next attempt cannot lose its own lock to this.
                if let Err(error) = self.unlock(&assumed.node, &lock).await {
                    tracing::debug!(node = %assumed.node, error = ?error.to_string(), "cannot unlock yet");
                }
                self.engine.forget(&assumed);
            }
            Err(error) => {
                tracing::warn!(pod = %assumed.pod, error = ?error.to_string(), "it is unknown whether a Binding took effect")
            }
        }
        Err(error.into())
    }
}
