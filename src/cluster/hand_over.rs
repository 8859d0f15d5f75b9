//! Binding a pod: claim its cards, wait for the node, lock it, check again, and write.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::api::{ApiError, Binding, PodPatch};
use super::fence::Standing;
use super::review::InFlight;
use super::{Cluster, MAX_BINDS, Pending};
use crate::ledger::{Claim, Denial, Hold, NodeState, Stage, View};
use crate::model::{PodRef, Reason, Refusal, Request};
use crate::objects::{self, Object, Strings};
use crate::telemetry::TELEMETRY;
use crate::vendor::Order;
use crate::vendor::hami::NodeLock;

/// Both end before the 30 s after which the caller gives up.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(24);
const ANSWER_WITHIN: Duration = Duration::from_secs(28);
/// A Binding conflicts whenever someone has just edited the pod.
const ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("API server: {0}")]
    Api(#[from] ApiError),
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

/// A committed claim under the node's lock: all that is missing is this Binding.
pub(super) struct Admission {
    claim: Claim,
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
pub(super) struct Patience {
    pub deadline: Instant,
    pub cancelled: CancellationToken,
}

impl Patience {
    async fn wait<T>(
        &self,
        step: impl Future<Output = Result<T, BindError>>,
    ) -> Result<T, BindError> {
        if Instant::now() >= self.deadline {
            return Err(BindError::TimedOut);
        }
        let outcome = self.cancelled.run_until_cancelled(timeout_at(self.deadline, step)).await;
        outcome.ok_or(BindError::Stopping)?.map_err(|_| BindError::TimedOut)?
    }
}

impl Cluster {
    pub async fn bind(self: &Arc<Self>, pod: PodRef, node: String) -> Result<(), BindError> {
        let cluster = self.clone();
        self.detached(async move {
            match cluster.bind_now(&pod, &node).await {
                Err(BindError::Denied(Denial::AlreadyBound(there))) if *there == node => Ok(()),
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
            return Err(Denial::NotReady.into());
        }
        let permit = self.binds.clone().try_acquire_owned().map_err(|_| BindError::Crowded)?;
        let task = self.hand_overs.spawn(async move {
            let _permit = permit;
            let outcome = work.await;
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
        let patience =
            Patience { deadline: Instant::now() + LONGEST_WAIT, cancelled: self.stopping.clone() };
        let pending = self.unbound(pod, Source::Watch).await?;
        let request = pending.request.as_ref().as_ref().map_err(Refusal::clone)?;
        if request.cards.is_empty() {
            return self.bind_without_cards(pod, request, node).await;
        }
        let mut attempt = 1;
        loop {
            let source = if attempt == 1 { Source::Watch } else { Source::ApiServer };
            let claim = self.engine.claim(pod, request, node, View::Firm)?;
            let admission = self.admit(claim, request, source, &patience).await?;
            self.note_in_flight(&admission, false);
            match self.send(admission).await {
                Err(BindError::Api(ApiError::Conflict(_))) if attempt < ATTEMPTS => attempt += 1,
                outcome => return outcome,
            }
        }
    }

    async fn bind_without_cards(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
    ) -> Result<(), BindError> {
        if request.concerns_us() {
            self.engine.preview(request, node)?;
        }
        let binding = Binding {
            pod: pod.clone(),
            revision: None,
            node: node.into(),
            annotations: Strings::new(),
        };
        Ok(self.api.bind(binding).await?)
    }

    /// The pod as the API server has it, never as a caller describes it.
    pub(super) async fn unbound(&self, pod: &PodRef, source: Source) -> Result<Pending, BindError> {
        if let Some(pending) = self.pending.get(&pod.uid).filter(|_| source == Source::Watch)
            && pending.pod.reference() == *pod
        {
            return Ok(pending.clone());
        }
        if !objects::is_name(&pod.namespace) || !objects::is_name(&pod.name) {
            return Err(BindError::NoSuchPod);
        }
        let found = self.api.pod(&pod.namespace, &pod.name).await?;
        let found = found.filter(|found| found.reference() == *pod && !found.has_finished());
        let found = found.ok_or(BindError::NoSuchPod)?;
        match found.node() {
            Some(node) => Err(Denial::AlreadyBound(node.into()).into()),
            None => Ok(Pending { request: Arc::new(self.request(&found)), pod: Arc::new(found) }),
        }
    }

    /// Takes the claim up to the brink of its Binding, or releases it.
    pub(super) async fn admit(
        &self,
        claim: Claim,
        request: &Request,
        source: Source,
        patience: &Patience,
    ) -> Result<Admission, BindError> {
        let (pod, node) = (&claim.pod, claim.node.as_str());
        let admitted = async {
            let gate = self
                .gates
                .get(node)
                .map(|gate| gate.clone())
                .ok_or(Reason::UnknownNode.for_good())?;
            let arrived = Instant::now();
            patience.wait(self.wait_for_namesake(node, pod).map(Ok)).await?;
            let _turn = patience.wait(async { Ok(gate.turn.lock().await) }).await?;
            let (revision, lock) = loop {
                patience.wait(self.wait_until_clear(node, &gate)).await?;
                // Read before locking: whoever fences the pod because of our lock then outdates it.
                let Pending { pod: seen, request: latest } = self.unbound(pod, source).await?;
                if latest.as_ref().as_ref() != Ok(request) {
                    return Err(BindError::Edited);
                }
                if let Some(lock) = self.try_lock(node, &gate, pod).await? {
                    break (seen.revision().to_owned(), lock);
                }
            };
            TELEMETRY.hand_over_waits.observe(arrived.elapsed().as_secs_f64());
            // Only now, under the lock: see `election`.
            if !self.api.still_leads().await? {
                let _ = self.unlock(node, &lock).await;
                return Err(BindError::Deposed);
            }
            // Should this fail, the lock is ours and names an unbound pod, so it is cleared next.
            let decision = self.engine.commit(&claim, request)?;
            let order = Order { decision: &decision, pod, node, now: self.api.now() };
            let codecs = self.codecs();
            if let Some(key) = codecs.misleading_annotation(&order) {
                self.remove_from_pending_pods(node, key).await?;
            }
            let annotations = codecs.hand_over(&order);
            let binding = Binding {
                pod: pod.clone(),
                revision: Some(revision),
                node: node.into(),
                annotations,
            };
            Ok(Admission { claim: claim.clone(), lock, binding, summary: decision.to_string() })
        };
        admitted.await.inspect_err(|_| self.engine.ledger.release(&claim))
    }

    /// Takes the annotation from the node's pods with cards whose containers have not started.
    async fn remove_from_pending_pods(
        &self,
        node: &str,
        key: &'static str,
    ) -> Result<(), ApiError> {
        let is_pending = |hold: &&Hold| {
            hold.has_cards()
                && matches!(hold.stage, Stage::Bound { standing, .. } if standing.pending)
        };
        let pending = |state: &NodeState| -> Vec<PodRef> {
            state.holds.iter().filter(is_pending).map(|hold| hold.pod.clone()).collect()
        };
        for pod in self.engine.ledger.read(node, pending).unwrap_or_default() {
            let patch = PodPatch { annotations: [(key, None)].into(), ..PodPatch::default() };
            self.api.patch_pod(&pod, patch).await?;
        }
        Ok(())
    }

    pub(super) fn note_in_flight(&self, admission: &Admission, sent_by_another: bool) {
        let (claim, revision) =
            (admission.claim.clone(), admission.binding.revision.clone().unwrap_or_default());
        self.in_flight.insert(
            claim.pod.uid.clone(),
            InFlight { claim, revision, sent_by_another, summary: admission.summary.clone() },
        );
    }

    /// On success the claim stays until the watch replaces it. If the pod's fate cannot be learnt,
    /// claim and lock both stay, for upkeep to settle.
    async fn send(
        &self,
        Admission { claim, lock, binding, .. }: Admission,
    ) -> Result<(), BindError> {
        let Err(error) = self.api.bind(binding).await else {
            return Ok(());
        };
        let standing = match (self.settle(&claim.pod).await, &error) {
            // The only Binding that we sent was turned down, so none can land, fence or no fence.
            (Err(_), ApiError::Rejected(_) | ApiError::Conflict(_)) => Ok(Standing::Unbound),
            (standing, _) => standing,
        };
        match standing {
            Ok(Standing::Bound(node)) => return Err(Denial::AlreadyBound(node.into()).into()),
            // The Binding may have landed first, and then the kubelet still calls the plugin.
            Ok(Standing::Gone) if matches!(error, ApiError::Unknown(_)) => {
                self.engine.ledger.release_deleted(&claim)
            }
            Ok(Standing::Unbound | Standing::Gone) => {
                // In this order, so that the pod's next attempt cannot lose its own lock to this.
                if let Err(error) = self.unlock(&claim.node, &lock).await {
                    tracing::debug!(node = %claim.node, error = ?error.to_string(), "cannot unlock yet");
                }
                self.engine.ledger.release(&claim);
            }
            Err(error) => {
                tracing::warn!(pod = %claim.pod, error = ?error.to_string(), "a Binding's fate is unknown")
            }
        }
        Err(error.into())
    }
}
