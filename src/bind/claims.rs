//! Reviews the write that allocates a ResourceClaim, and makes sure that one of unknown fate can
//! no longer land.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Binder;
use super::hand_over::{BindError, Source};
use crate::device::dra::{Claim, Pick};
use crate::device::{HAMI_SCHEDULER, VOLCANO_SCHEDULER};
use crate::engine::ClaimProposal;
use crate::k8s::api::concurrently;
use crate::k8s::objects::Pod;
use crate::ledger::ScheduleError;
use crate::model::{CardId, ClosedReason, PodRef, Request};
use crate::tasks::blocking;
use crate::telemetry::TELEMETRY;

/// An allocation that the watch has not shown after this long is fenced.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);

/// A write of a claim's status that the API server asks us to review.
pub struct ClaimReview {
    pub claim: Claim,
    /// The version of the claim that it would replace.
    pub resource_version: u64,
    /// The name under which our own kube-scheduler runs.
    pub scheduler_name: String,
    pub dry_run: bool,
}

impl Binder {
    /// The JSON patch that gives the claim our cards.
    pub async fn review_claim(&self, review: ClaimReview) -> Result<Vec<Value>, BindError> {
        if !self.engine.is_ready() || self.is_stopping() {
            return Err(ScheduleError::NotReady.into());
        }
        let pod = self.pod_of(&review.claim).await?;
        let reference = pod.as_ref().map(|pod| pod.reference());
        let scheduled = pod.as_deref().filter(|pod| {
            let known =
                [&*review.scheduler_name, "default-scheduler", VOLCANO_SCHEDULER, HAMI_SCHEDULER];
            known.contains(&&*pod.spec.scheduler_name)
                || self.engine.view().ledger.hold_of_pod(&pod.reference().uid).is_some()
        });
        let pick = blocking(|| self.store.dra.read().pick(&review.claim, scheduled));
        let Some(pick) = pick.map_err(BindError::InvalidAllocation)?.filter(|it| self.is_ours(it))
        else {
            return Ok(Vec::new());
        };
        // A new leader fences the claims that it finds in flight, and this one is there by now.
        if !self.api.still_leads().await? {
            return Err(BindError::Deposed);
        }
        let request = pod.map(|pod| self.store.request(&pod)).transpose()?;
        let proposal = ClaimProposal {
            picked: &pick.allocation,
            resource_version: review.resource_version,
            alternatives: &pick.alternatives,
            with_cards: &|cards| pick.with_cards(cards),
            pod: reference.as_ref().zip(request.as_ref()),
            dry_run: review.dry_run,
        };
        let cards = blocking(|| self.engine.allow_claim(&proposal));
        let patch = cards.as_ref().map(|cards| pick.patch(cards));
        if !review.dry_run {
            let outcome = patch
                .as_ref()
                .map_or("denied", |it| if it.is_empty() { "kept" } else { "swapped" });
            TELEMETRY.claims.get_or_create(&[("outcome", outcome)]).inc();
            reference.iter().zip(&cards).for_each(|(pod, cards)| self.announce(pod, &pick, cards));
        }
        Ok(patch.map_err(Clone::clone)?)
    }

    /// The pod for which a scheduler allocates the claim.
    async fn pod_of(&self, claim: &Claim) -> Result<Option<Arc<Pod>>, BindError> {
        let Some(pod) = claim.pods().next() else { return Ok(None) };
        match self.unbound(&pod, Source::Watch).await {
            Err(BindError::NoSuchPod | BindError::Denied(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The match conditions of a webhook cannot see a node, so we are also asked about the cards
    /// of nodes that are not ours, and about a second kind of card on a node.
    fn is_ours(&self, pick: &Pick) -> bool {
        self.engine.node(&pick.allocation.node).is_none_or(|info| {
            info.closed != Some(ClosedReason::NotManaged)
                && (info.inventory().is_none()
                    || pick.alternatives.iter().any(|it| info.serves(it)))
        })
    }

    fn announce(&self, pod: &PodRef, pick: &Pick, cards: &[CardId]) {
        let (node, claim) = (&pick.allocation.node, &pick.allocation.claim.name);
        let message = format!("on {node}: the claim {claim} gets {}", cards.join(", "));
        self.recorder.tell_pod(pod, "CardsAssigned", message);
    }

    /// Whether a claim, and not a device plugin, gives a pod its cards on this node.
    pub(super) fn is_served_by_claims(&self, node: &str) -> bool {
        self.engine.node(node).is_some_and(|info| info.is_dra())
    }

    /// The last check before such a pod is bound.
    pub(super) async fn confirm_claims(
        &self,
        pod: &PodRef,
        request: &Request,
        node: &str,
    ) -> Result<(), BindError> {
        // Only a scheduler with DRAExtendedResource turned on makes a claim for an extended resource.
        let is_extended =
            request.has_claims() && request.cards.iter().any(|it| !it.kind.plugin.is_dra);
        if is_extended
            && self
                .unbound(pod, Source::ApiServer)
                .await?
                .status
                .extended_resource_claim_status
                .is_none()
        {
            self.engine.deny_claim(&pod.uid, &node.into());
            return Err(BindError::NoClaim);
        }
        Ok(blocking(|| self.engine.confirm_claims(pod, request, node))?)
    }

    pub async fn settle_unconfirmed_claims(&self) {
        let unconfirmed = self.engine.view().ledger.unconfirmed_claims(CONFIRM_WITHIN);
        concurrently(unconfirmed, |claim| async move {
            match self.api.fence_claim(&claim).await.map(|it| it.as_ref().map(Claim::read)) {
                // The watch will show it.
                Ok(Some(now)) if now.is_allocated() => {}
                Ok(now) => self.engine.drop_unconfirmed_claim(
                    &claim.uid,
                    now.map_or(u64::MAX, |it| it.resource_version),
                ),
                Err(error) => {
                    tracing::warn!(%claim, error = ?error.to_string(), "cannot fence a claim")
                }
            }
        })
        .await;
    }
}
