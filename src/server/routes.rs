//! What each port offers, and to whom.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on, post};
use axum::{Extension, Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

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

/// Serves `path` at `pattern`, which has a place for the secret, and to a caller whose password is
/// the secret.
fn guarded(
    routes: Router<Arc<Replica>>,
    pattern: &str,
    path: &'static str,
    secret: Secret,
) -> Router<Arc<Replica>> {
    let check =
        async move |State(replica): Answerer, shown: Option<Path<String>>, request: Request| {
            let shown = shown.map(|Path(shown)| shown).or_else(|| password(request.headers()));
            match secret.matches(shown.as_deref()) {
                true => replica.answer(path, request).await,
                false => forbidden(),
            }
        };
    routes.route(pattern, post(check.clone())).route(path, post(check))
}

/// Go sends the user and password of a URL by HTTP's Basic scheme, and hides the password in errors.
fn password(headers: &HeaderMap) -> Option<String> {
    let encoded = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(pair.split_once(':')?.1.into())
}

/// On any status but 200, Volcano would put the whole URL in a pod's Events, password included.
async fn hide_failures(request: Request, next: Next) -> Response {
    let has_password = request.headers().contains_key(AUTHORIZATION);
    let response = next.run(request).await;
    match has_password && response.status() != StatusCode::OK {
        true => Json(volcano::failure(response.status())).into_response(),
        false => response,
    }
}

fn forbidden() -> Response {
    (StatusCode::FORBIDDEN, "this route needs its secret in the URL\n").into_response()
}

impl Replica {
    pub fn extender_routes(self: &Arc<Self>) -> Router {
        paths(extender::routes()).fold(Router::new(), open).with_state(self.clone())
    }

    /// Volcano can only be given a URL, so the secret is its password, or goes after `/volcano`.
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
        let routes = paths(volcano::routes()).fold(Router::new(), add);
        routes.layer(middleware::from_fn(hide_failures)).with_state(self.clone())
    }

    /// A review of a Binding or a claim takes cards, so it needs the secret, or else loopback.
    /// The other reviews change nothing.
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
        let add = |routes: Router<Arc<Replica>>, path: &'static str| {
            let answer = async move |State(replica): Answerer, request: Request| {
                replica.answer_patiently(path, request).await
            };
            routes.route(path, post(answer))
        };
        ["/admit/pod", "/admit/fallback"].into_iter().fold(routes, add).with_state(self.clone())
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
    match (role.app.is_ready() && !role.is_cut_off) || role.leader.is_some() {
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
