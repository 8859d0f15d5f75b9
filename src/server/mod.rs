//! The HTTP front ends: decode, call the engine, encode.

mod admin;
mod body;
mod extender;
mod fronts;
mod metrics;
mod page;
mod ports;
mod replica;
mod replies;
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

use crate::cluster::Cluster;
use crate::ledger::Denial;
use crate::model::{PodRef, Request};
use crate::objects::Pod;
use body::BadRequest;

/// One port's routes, each with what answers it on the leader.
type Routes = Vec<(&'static str, MethodRouter<Arc<Cluster>>)>;

/// Reads the pod of a call and puts it to `operation`. `None` for a pod that wants nothing of us.
fn judge<T>(
    cluster: &Cluster,
    pod: &Pod,
    operation: impl FnOnce(&PodRef, &Request) -> Result<T, Denial>,
) -> Result<Result<Option<T>, Denial>, BadRequest> {
    // Until then not even the resource names are known.
    if !cluster.is_ready() {
        return Ok(Err(Denial::NotReady));
    }
    let reference = pod.reference();
    match cluster.request(pod) {
        Err(refusal) => Ok(Err(refusal.into())),
        Ok(request) if !request.concerns_us() => Ok(Ok(None)),
        Ok(_) if reference.uid.is_empty() => Err(BadRequest::new("the pod has no metadata.uid")),
        Ok(request) => Ok(operation(&reference, &request).map(Some)),
    }
}
