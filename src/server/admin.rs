//! The read-only JSON API.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;

use super::Routes;
use crate::app::App;
use crate::inspect;
use crate::inspect::explain::{self, Explanation};
use crate::k8s::objects::Object;
use crate::ledger::ScheduleError;

pub fn routes() -> Routes {
    vec![
        ("/api/v1/summary", plain(inspect::summary)),
        ("/api/v1/nodes", plain(|app| inspect::nodes(&app.engine))),
        ("/api/v1/nodes/{name}", get(node)),
        ("/api/v1/pending", plain(inspect::pending)),
        (
            "/api/v1/pending/{namespace}/{name}",
            named(pending_pod, "no such pod is waiting for cards"),
        ),
        (
            "/api/v1/pods/{namespace}/{name}",
            named(explain::listed_pod, "no such pod has cards or waits for them"),
        ),
        ("/api/v1/jobs", get(jobs)),
        (
            "/api/v1/jobs/{namespace}/{name}",
            named(explain::job, "no such job has cards or waits for them"),
        ),
        ("/api/v1/search", get(search)),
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

fn named(
    view: fn(&App, &str, &str) -> Option<Explanation>,
    missing: &'static str,
) -> MethodRouter<Arc<App>> {
    get(
        async move |State(app): State<Arc<App>>,
                    Path((namespace, name)): Path<(String, String)>| {
            answer(app, move |app| view(app, &namespace, &name).ok_or(missing)).await
        },
    )
}

fn pending_pod(app: &App, namespace: &str, name: &str) -> Option<Explanation> {
    let mut pods = app.store.pending_pods().into_iter();
    let pod = pods.find(|pod| pod.name() == name && pod.namespace_name() == namespace)?;
    Some(explain::pod(app, &pod))
}

#[derive(Deserialize)]
struct Filter {
    namespace: Option<String>,
}

async fn jobs(State(app): State<Arc<App>>, Query(filter): Query<Filter>) -> Response {
    answer(app, move |app| Ok(inspect::jobs(app, filter.namespace.as_deref()))).await
}

#[derive(Deserialize)]
struct Search {
    q: String,
}

async fn search(State(app): State<Arc<App>>, Query(Search { q }): Query<Search>) -> Response {
    /// A namespace and a name come to at most 317.
    const MAX_BYTES: usize = 1024;
    if q.len() > MAX_BYTES {
        return (StatusCode::BAD_REQUEST, format!("q is longer than {MAX_BYTES} bytes"))
            .into_response();
    }
    answer(app, move |app| Ok(inspect::search(app, &q))).await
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
        "unmatched": status.unmatched,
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
