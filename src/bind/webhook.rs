//! The hand-over for a Binding that another scheduler sends: we complete it while it is admitted.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::hand_over::{BindError, Deadline, LONGEST_WAIT, Source};
use super::{Binder, InFlight};
use crate::k8s::api::Binding;
use crate::k8s::objects::{self, Object, Pod};
use crate::ledger::Trials;
use crate::model::PodRef;
use crate::tasks::blocking;

/// A Binding that the API server asks us to review.
pub struct Proposal {
    /// Its pod's UID may be empty.
    pub binding: Binding,
    pub dry_run: bool,
    /// When the API server will give up on us.
    pub timeout: Option<Duration>,
}

impl Binder {
    /// What to add to the Binding, or `None` to let it pass as it is.
    pub async fn review(
        self: &Arc<Self>,
        proposal: Proposal,
    ) -> Result<Option<Binding>, BindError> {
        if self.is_in_flight(&proposal.binding) {
            return Ok(None);
        }
        let binder = self.clone();
        // A Binding whose sender has hung up can never land, so it must not take a turn.
        let cancelled = self.stopping.child_token();
        let _hang_up = cancelled.clone().drop_guard();
        self.detached(async move { binder.review_now(proposal, cancelled).await }).await
    }

    async fn review_now(
        &self,
        Proposal { binding, dry_run, timeout }: Proposal,
        cancelled: CancellationToken,
    ) -> Result<Option<Binding>, BindError> {
        // The rest of the caller's time is for taking the lock and answering.
        let at = Instant::now()
            + timeout.map_or(LONGEST_WAIT, |all| LONGEST_WAIT.min(all.saturating_mul(4) / 5));
        let pod = self.identify(binding.pod).await?;
        let request = &self.store.request(&*self.unbound(&pod, Source::Watch).await?)?;
        if dry_run || request.cards.is_empty() {
            if request.concerns_us() {
                blocking(|| self.engine.check_trial(&pod, request, &binding.node))?;
            }
            return Ok(None);
        }
        if self.is_served_by_claims(&binding.node) {
            self.confirm_claims(&pod, request, &binding.node).await?;
            return Ok(None);
        }
        // Spare the trials of the pod's siblings if possible; but this pod is real, and they may not be.
        let assume = |trials| self.engine.assume(&pod, request, &binding.node, trials);
        let assumed = blocking(|| assume(Trials::Counted).or_else(|_| assume(Trials::Ignored)))?;
        // We get no second attempt, so the pod's version must not come from a watch that lags.
        let prepared =
            self.prepare(assumed, request, Source::ApiServer, &Deadline { at, cancelled }).await?;
        self.note_in_flight(&prepared, true);
        Ok(Some(prepared.binding))
    }

    /// Lets a Binding through as it is if its pod needs nothing written on it.
    pub async fn pass_unreviewed(&self, binding: Binding, dry_run: bool) -> Result<(), BindError> {
        let pod = self.identify(binding.pod).await?;
        let request = self.store.request(&*self.unbound(&pod, Source::Watch).await?)?;
        let view = self.engine.view();
        let mut claims = view.ledger.own_claims(&pod.uid).map(|it| &it.node).peekable();
        let is_extended = request.cards.iter().any(|it| !it.kind.plugin.is_dra);
        let has_claims = (claims.peek().is_some() || !is_extended)
            && self.is_served_by_claims(&binding.node)
            && claims.all(|node| *node == binding.node);
        (dry_run || request.cards.is_empty() || has_claims)
            .then_some(())
            .ok_or(BindError::Unreviewed)
    }

    /// Fills in the UID of a Binding that names its pod only by name.
    async fn identify(&self, pod: PodRef) -> Result<PodRef, BindError> {
        if !pod.uid.is_empty() || !objects::is_name(&pod.namespace) || !objects::is_name(&pod.name)
        {
            return Ok(pod);
        }
        Ok(self.api.pod(&pod.namespace, &pod.name).await?.ok_or(BindError::NoSuchPod)?.reference())
    }

    /// Our own Binding, or one that is shown to us a second time.
    fn is_in_flight(&self, binding: &Binding) -> bool {
        self.in_flight.get(&binding.pod.uid).is_some_and(|sent| {
            sent.assumed.node == binding.node
                && binding.resource_version.as_ref() == Some(&sent.resource_version)
        })
    }

    /// A scheduler whose Binding failed says so in the pod's status. That edit is as good as a
    /// fence, so the cards and the node need not wait for ours.
    pub fn see_unbound(&self, unbound: &Pod) {
        let number = |resource_version: &str| resource_version.parse::<u64>().ok();
        let outdated = |sent: &InFlight| {
            sent.sent_by_another
                && number(&sent.resource_version)
                    .zip(number(unbound.resource_version()))
                    .is_some_and(|(sent, now)| now > sent)
        };
        if let Some((_, sent)) =
            self.in_flight.remove_if(&unbound.reference().uid, |_, sent| outdated(sent))
        {
            self.waking_queue(&sent.assumed.node, || self.engine.forget(&sent.assumed));
        }
    }
}
