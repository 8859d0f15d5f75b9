//! What each port offers, and to whom.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on, post};
use axum::{Extension, Router};

use super::ports::Caller;
use super::{Replica, Routes, Secret, admin, extender, metrics, page, volcano};

type Answerer = State<Arc<Replica>>;

fn paths(routes: Routes) -> impl Iterator<Item = &'static str> {
    routes.into_iter().map(|(path, _)| path)
}

fn offer(
    routes: Router<Arc<Replica>>,
    method: MethodFilter,
    path: &'static str,
) -> Router<Arc<Replica>> {
    let answer =
        async move |State(replica): Answerer, request: Request| replica.answer(path, request).await;
    routes.route(path, on(method, answer))
}

fn open(routes: Router<Arc<Replica>>, path: &'static str) -> Router<Arc<Replica>> {
    offer(routes, MethodFilter::POST, path)
}

/// Serves `path` at `pattern`, which has a place for the secret.
fn guarded(
    routes: Router<Arc<Replica>>,
    pattern: &str,
    path: &'static str,
    secret: Secret,
) -> Router<Arc<Replica>> {
    let check = async move |State(replica): Answerer,
                            Path(shown): Path<String>,
                            request: Request| match secret.matches(Some(&shown)) {
        true => replica.answer(path, request).await,
        false => forbidden(),
    };
    routes.route(pattern, post(check)).route(path, post(async || forbidden()))
}

fn forbidden() -> Response {
    (StatusCode::FORBIDDEN, "this route needs its secret in the URL\n").into_response()
}

impl Replica {
    pub fn extender_routes(self: &Arc<Self>) -> Router {
        paths(extender::routes()).fold(Router::new(), open).with_state(self.clone())
    }

    /// Volcano sends no headers, so a secret goes after `/volcano`.
    pub fn volcano_routes(self: &Arc<Self>, secret: Option<Secret>) -> Router {
        let add = |routes, path: &'static str| match &secret {
            Some(secret) => guarded(
                routes,
                &path.replace("/volcano", "/volcano/{secret}"),
                path,
                secret.clone(),
            ),
            None => open(routes, path),
        };
        paths(volcano::routes()).fold(Router::new(), add).with_state(self.clone())
    }

    /// A review of a Binding or a claim takes cards, so it needs the secret, or else loopback.
    /// A review of a pod changes nothing.
    pub fn webhook_routes(self: &Arc<Self>, secret: Option<Secret>) -> Router {
        let add = |routes: Router<Arc<Replica>>, path: &'static str| {
            let local_only =
                async move |State(replica): Answerer,
                            Extension(caller): Extension<Caller>,
                            request: Request| match caller.is_local() {
                    true => replica.answer(path, request).await,
                    false => forbidden(),
                };
            match &secret {
                Some(secret) => {
                    guarded(routes, &format!("{path}/{{secret}}"), path, secret.clone())
                }
                None => routes.route(path, post(local_only)),
            }
        };
        let routes = ["/admit/binding", "/admit/claim"].into_iter().fold(Router::new(), add);
        open(routes, "/admit/pod").with_state(self.clone())
    }

    pub fn admin_routes(self: &Arc<Self>) -> Router {
        paths(admin::routes())
            .fold(Router::new(), |routes, path| offer(routes, MethodFilter::GET, path))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(scrape))
            .with_state(self.clone())
            .merge(page::routes())
    }
}

/// A standby is ready while it has a leader to relay to.
async fn ready(State(replica): Answerer) -> (StatusCode, &'static str) {
    let role = replica.role();
    match role.app.is_ready() || role.leader.is_some() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

async fn scrape(State(replica): Answerer) -> Result<impl IntoResponse, StatusCode> {
    let role = replica.role();
    let page = tokio::task::spawn_blocking(move || metrics::page(&role.app, role.leads)).await;
    Ok((
        [(CONTENT_TYPE, metrics::FORMAT)],
        page.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)?,
    ))
}
