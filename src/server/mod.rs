//! The HTTP routes: decode, call the engine, encode.

mod admin;
mod admission;
mod body;
mod extender;
mod metrics;
mod page;
mod ports;
mod replica;
mod replies;
mod routes;
mod secret;
mod tls;
mod volcano;
mod webhook;

use std::sync::Arc;

use axum::routing::MethodRouter;

pub use ports::Ports;
pub use replica::Replica;
pub use secret::Secret;
pub use tls::Certificate;

use crate::app::App;
use crate::k8s::objects::Pod;
use crate::ledger::ScheduleError;
use crate::model::{PodRef, Request};
use body::BadRequest;

/// One port's routes, each with what answers it on the leader.
type Routes = Vec<(&'static str, MethodRouter<Arc<App>>)>;

/// Reads the pod of a call and passes its request to `operation`. `None` for a pod that wants nothing of us.
fn with_request<T>(
    app: &App,
    pod: &Pod,
    operation: impl FnOnce(&PodRef, &Request) -> Result<T, ScheduleError>,
) -> Result<Result<Option<T>, ScheduleError>, BadRequest> {
    // Until then not even the resource names are known.
    if !app.is_ready() {
        return Ok(Err(ScheduleError::NotReady));
    }
    app.wait_for_claims(pod);
    let reference = pod.reference();
    match app.store.request(pod) {
        Err(refusal) => Ok(Err(refusal.into())),
        Ok(request) if !request.concerns_us() => Ok(Ok(None)),
        Ok(_) if reference.uid.is_empty() => Err(BadRequest::new("the pod has no metadata.uid")),
        Ok(request) => Ok(operation(&reference, &request).map(Some)),
    }
}
