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
use crate::app::App;
use crate::inspect::{self, explain};
use crate::k8s::objects::Object;
use crate::ledger::ScheduleError;

pub fn routes() -> Routes {
    vec![
        ("/api/v1/summary", plain(inspect::summary)),
        ("/api/v1/nodes", plain(|app| inspect::nodes(&app.engine))),
        ("/api/v1/nodes/{name}", get(node)),
        ("/api/v1/pending", plain(inspect::pending)),
        ("/api/v1/pending/{namespace}/{name}", get(pending_pod)),
        ("/api/v1/decisions", plain(|app| app.recorder.journal.entries())),
        ("/api/v1/config", plain(config)),
    ]
}

fn plain<T: Serialize + 'static>(view: fn(&App) -> T) -> MethodRouter<Arc<App>> {
    get(async move |State(app): State<Arc<App>>| answer(app, move |app| Ok(view(app))).await)
}

async fn node(State(app): State<Arc<App>>, Path(name): Path<String>) -> Response {
    answer(app, move |app| inspect::node(&app.engine, &name).ok_or("no such node")).await
}

async fn pending_pod(
    State(app): State<Arc<App>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    answer(app, move |app| {
        let pod = app
            .store
            .pending_pods()
            .into_iter()
            .find(|pod| pod.name() == name && pod.namespace_name() == namespace);
        pod.map(|pod| explain::pod(app, &pod)).ok_or("no such pod is waiting for cards")
    })
    .await
}

fn config(app: &App) -> serde_json::Value {
    let status = app.store.status();
    let maps = status.invalid_config_maps.into_iter();
    let invalid: BTreeMap<_, _> =
        maps.map(|((namespace, name), why)| (format!("{namespace}/{name}"), why)).collect();
    json!({
        "policies": app.engine.view().policies,
        "topology": status.topology,
        "invalid": invalid,
        "failingKinds": status.failing_kinds,
    })
}

/// One view at a time and off the async threads, so that onlookers cannot crowd out scheduling.
async fn answer<T: Serialize>(
    app: Arc<App>,
    view: impl FnOnce(&App) -> Result<T, &'static str>,
) -> Response {
    static TURN: Semaphore = Semaphore::const_new(1);
    if !app.engine.is_ready() {
        return (StatusCode::SERVICE_UNAVAILABLE, ScheduleError::NotReady.to_string())
            .into_response();
    }
    let _turn = TURN.acquire().await;
    crate::tasks::blocking(|| {
        view(&app).map(Json).map_err(|why| (StatusCode::NOT_FOUND, why)).into_response()
    })
}
