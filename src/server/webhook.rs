//! The mutating webhooks: on new pods, on the Bindings of schedulers that bind pods themselves,
//! and on the allocations of ResourceClaims.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::routing::post;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Routes;
use super::body::{self, BadRequest, MIB};
use crate::app::App;
use crate::bind::{BindError, ClaimReview, Proposal};
use crate::device::dra::Claim;
use crate::k8s::api::Binding;
use crate::k8s::objects::Pod;
use crate::ledger::ScheduleError;
use crate::model::PodRef;
use crate::text::printable;

/// The API server takes no object over 3 MiB.
pub const MAX_BODY: usize = 4 * MIB;

/// Shows the fallback webhook that we have reviewed an allocation. The API server never stores it,
/// since a write of the status cannot change annotations.
const REVIEWED: &str = "toposched.io/reviewed";

pub fn routes() -> Routes {
    vec![
        ("/admit/pod", post(admit_pod)),
        ("/admit/binding", post(admit_binding)),
        ("/admit/claim", post(admit_claim)),
        ("/admit/fallback", post(admit_unreviewed)),
    ]
}

async fn read(body: Body) -> Result<AdmissionRequest<DynamicObject>, BadRequest> {
    let review: AdmissionReview<DynamicObject> = body::parse(&body::read(body, MAX_BODY).await?)?;
    review.try_into().map_err(|_| BadRequest::new("the review has no request"))
}

/// Until then it gives a failure and not a denial, so that the webhook's failurePolicy decides.
async fn read_when_ready(
    app: &App,
    body: Body,
) -> Result<AdmissionRequest<DynamicObject>, BadRequest> {
    let request = read(body).await?;
    app.is_ready()
        .then_some(request)
        .ok_or_else(|| BadRequest::unavailable(ScheduleError::NotReady.to_string()))
}

async fn admit_pod(
    State(app): State<Arc<App>>,
    body: Body,
) -> Result<Json<AdmissionReview<DynamicObject>>, BadRequest> {
    let request = read_when_ready(&app, body).await?;
    let submitted =
        json!(request.object.as_ref().ok_or_else(|| BadRequest::new("the review has no pod"))?);
    let (mut amended, response) = (submitted.clone(), AdmissionResponse::from(&request));
    let response = match crate::tasks::blocking(|| {
        Pod::deserialize(&submitted).iter().for_each(|pod| app.wait_for_claims(pod));
        app.admit_pod(request.namespace.as_deref().unwrap_or_default(), &mut amended)
    }) {
        Err(why) => response.deny(why),
        Ok(warning) => {
            let mut response = response;
            response.warnings = warning.map(|warning| vec![warning]);
            match json_patch::diff(&submitted, &amended) {
                patch if patch.is_empty() => response,
                patch => response.clone().with_patch(patch).unwrap_or_else(|it| response.deny(it)),
            }
        }
    };
    Ok(Json(response.into_review()))
}

async fn admit_binding(
    State(app): State<Arc<App>>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Json<AdmissionReview<DynamicObject>>, BadRequest> {
    let request = read(body).await?;
    let binding = binding(&request)
        .ok_or_else(|| BadRequest::new("the review is not of a Binding with a target"))?;
    let proposal = Proposal {
        binding: binding.clone(),
        dry_run: request.dry_run,
        timeout: query.as_deref().and_then(timeout),
    };

    let response = AdmissionResponse::from(&request);
    let (pod, node) = (&binding.pod, printable(&binding.node));
    let response = match app.binder.review(proposal).await {
        Ok(None) => response,
        Ok(Some(admitted)) => {
            tracing::info!(%pod, ?node, "admitted a Binding");
            amend(response.clone(), &binding, admitted).unwrap_or_else(|error| response.deny(error))
        }
        Err(error) => {
            tracing::info!(%pod, ?node, cause = ?error.to_string(), "denied a Binding");
            app.recorder.journal.note(pod, "NotBound", &format!("on {node}: {error}"));
            response.deny(error)
        }
    };
    Ok(Json(response.into_review()))
}

async fn admit_claim(
    State(app): State<Arc<App>>,
    body: Body,
) -> Result<Json<AdmissionReview<DynamicObject>>, BadRequest> {
    let request = read(body).await?;
    let claims = request.object.as_ref().zip(request.old_object.as_ref());
    let (claim, old) = claims
        .map(|(new, old)| (Claim::read(new), Claim::read(old)))
        .ok_or_else(|| BadRequest::new("the review is not of an update of a ResourceClaim"))?;
    let response = AdmissionResponse::from(&request);
    if old.is_allocated() || !claim.is_allocated() {
        return Ok(Json(response.into_review()));
    }
    let (name, pod) = (claim.reference.clone(), claim.pods().next());
    let scheduler_name = app.options.scheduler_name.clone();
    let review = ClaimReview {
        claim,
        resource_version: old.resource_version,
        scheduler_name,
        dry_run: request.dry_run,
    };
    let response = match app.binder.review_claim(review).await {
        Ok(mut patch) => {
            let mut annotations =
                request.object.and_then(|it| it.metadata.annotations).unwrap_or_default();
            annotations.insert(REVIEWED.into(), request.uid);
            patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": annotations}));
            patched(response.clone(), patch.into()).unwrap_or_else(|it| response.deny(it))
        }
        Err(error) => {
            tracing::info!(claim = %name, cause = ?error.to_string(), "denied an allocation");
            let message = format!("the claim {} is denied: {error}", printable(&name.name));
            pod.iter().for_each(|pod| app.recorder.journal.note(pod, "NotBound", &message));
            response.deny(error)
        }
    };
    Ok(Json(response.into_review()))
}

/// The API server quotes a webhook's URL to the user when a call fails, and the URLs for Bindings
/// and claims hold a secret. So those webhooks ignore failures, and this one, which has no secret
/// and grants nothing, is called for whatever they have left unchanged.
async fn admit_unreviewed(
    State(app): State<Arc<App>>,
    body: Body,
) -> Result<Json<AdmissionReview<DynamicObject>>, BadRequest> {
    let request = read_when_ready(&app, body).await?;
    let outcome = match binding(&request) {
        Some(binding) => app.binder.pass_unreviewed(binding, request.dry_run).await,
        None => Err(BindError::Unreviewed),
    };
    let response = AdmissionResponse::from(&request);
    let response = match outcome {
        Ok(()) => response,
        Err(error) => response.deny(error),
    };
    Ok(Json(response.into_review()))
}

fn patched(response: AdmissionResponse, patch: Value) -> anyhow::Result<AdmissionResponse> {
    Ok(response.with_patch(serde_json::from_value(patch)?)?)
}

fn binding(request: &AdmissionRequest<DynamicObject>) -> Option<Binding> {
    let DynamicObject { metadata, data, .. } = request.object.as_ref()?;
    Some(Binding {
        pod: PodRef {
            namespace: request.namespace.as_deref()?.into(),
            name: request.name.as_str().into(),
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
        },
        resource_version: metadata.resource_version.clone(),
        node: data.pointer("/target/name")?.as_str()?.into(),
        annotations: metadata.annotations.clone().unwrap_or_default(),
    })
}

/// The API server says how long it will wait, as `timeout=30s`.
fn timeout(query: &str) -> Option<Duration> {
    let seconds =
        query.split('&').find_map(|pair| pair.strip_prefix("timeout=")?.strip_suffix('s'))?;
    seconds.parse().ok().map(Duration::from_secs)
}

fn amend(
    response: AdmissionResponse,
    proposed: &Binding,
    admitted: Binding,
) -> anyhow::Result<AdmissionResponse> {
    let mut annotations = proposed.annotations.clone();
    annotations.extend(admitted.annotations);
    let patch = json!([
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/metadata/uid", "value": admitted.pod.uid},
        {"op": "add", "path": "/metadata/resourceVersion", "value": admitted.resource_version},
    ]);
    patched(response, patch)
}
