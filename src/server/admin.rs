//! The read-only JSON API.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::Routes;
use crate::cluster::Cluster;
use crate::inspect::{self, explain};
use crate::ledger::Denial;
use crate::objects::Object;

pub fn routes() -> Routes {
    vec![
        ("/api/v1/summary", plain(inspect::summary)),
        ("/api/v1/nodes", plain(|cluster| inspect::nodes(&cluster.engine))),
        ("/api/v1/nodes/{name}", get(node)),
        ("/api/v1/pending", plain(inspect::pending)),
        ("/api/v1/pending/{namespace}/{name}", get(pending_pod)),
        ("/api/v1/decisions", plain(Cluster::journal)),
        ("/api/v1/config", plain(config)),
    ]
}

fn plain<T: Serialize + 'static>(view: fn(&Cluster) -> T) -> MethodRouter<Arc<Cluster>> {
    get(async move |State(cluster): State<Arc<Cluster>>| {
        answer(cluster, move |cluster| Ok(view(cluster))).await
    })
}

async fn node(State(cluster): State<Arc<Cluster>>, Path(name): Path<String>) -> Response {
    answer(cluster, move |cluster| inspect::node(&cluster.engine, &name).ok_or("no such node"))
        .await
}

async fn pending_pod(
    State(cluster): State<Arc<Cluster>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    answer(cluster, move |cluster| {
        let pod = cluster
            .pending_pods()
            .into_iter()
            .find(|pod| pod.name() == name && pod.namespace_name() == namespace);
        pod.map(|pod| explain::pod(cluster, &pod)).ok_or("no such pod is waiting for cards")
    })
    .await
}

fn config(cluster: &Cluster) -> serde_json::Value {
    let invalid = cluster.invalid_config_maps().into_iter();
    let invalid: BTreeMap<_, _> =
        invalid.map(|((namespace, name), why)| (format!("{namespace}/{name}"), why)).collect();
    json!({"policies": cluster.engine.policies(), "topology": cluster.topology(), "invalid": invalid})
}

/// One view at a time and off the async threads, so that onlookers cannot crowd out scheduling.
async fn answer<T: Serialize>(
    cluster: Arc<Cluster>,
    view: impl FnOnce(&Cluster) -> Result<T, &'static str> + Send + 'static,
) -> Response {
    static TURN: Semaphore = Semaphore::const_new(1);
    if !cluster.engine.is_ready() {
        return (StatusCode::SERVICE_UNAVAILABLE, Denial::NotReady.to_string()).into_response();
    }
    let turn = TURN.acquire().await;
    let work = move || {
        let _turn = turn;
        view(&cluster).map(Json).map_err(|why| (StatusCode::NOT_FOUND, why)).into_response()
    };
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
