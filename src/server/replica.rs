//! One process among several: it answers calls itself while it leads, and relays them while not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::watch;
use tower::ServiceExt;

use super::{Secret, admin, body, extender, volcano, webhook};
use crate::app::App;
use crate::k8s::{Client, Election, Peer};
use crate::options::Options;
use crate::tasks::Tasks;
use crate::telemetry::TELEMETRY;

/// A leader that is paused still accepts connections. Both end before the callers' own timeouts.
const RELAY_WITHIN: Duration = Duration::from_secs(4);
const RELAY_BIND_WITHIN: Duration = Duration::from_secs(29);
const NEW_LEADER_WITHIN: Duration = Duration::from_secs(5);

pub struct Replica {
    role: watch::Sender<Role>,
    http: HttpClient<HttpConnector, Body>,
}

#[derive(Clone)]
pub(super) struct Role {
    /// A standby's is never started, and so gives every caller a retryable error in its own protocol.
    pub app: Arc<App>,
    routes: Router,
    pub leads: bool,
    /// The leader, if it is another replica and known.
    pub leader: Option<Peer>,
    /// It leads, for all it knows, but cannot reach the API server.
    pub is_cut_off: bool,
}

impl Role {
    fn new(app: Arc<App>, leads: bool) -> Self {
        let routes = [extender::routes(), volcano::routes(), webhook::routes(), admin::routes()];
        let add = |router: Router<_>, (path, handler)| router.route(path, handler);
        let routes = routes.into_iter().flatten().fold(Router::new(), add).with_state(app.clone());
        Self { app, routes, leads, leader: None, is_cut_off: false }
    }
}

impl Replica {
    pub fn new(app: Arc<App>, leads: bool) -> Arc<Self> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let http = HttpClient::builder(TokioExecutor::new()).build(connector);
        Arc::new(Self { role: watch::Sender::new(Role::new(app, leads)), http })
    }

    /// Leads whenever it can, until `stop`. Each term starts from nothing, as a new process would.
    pub async fn take_turns(
        &self,
        client: &Client,
        options: &Options,
        own: &Peer,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let mut election = Election::new(client, &options.namespace);
        let (standby, mut tasks) = (self.role(), Tasks::default());
        let terms = async {
            loop {
                let follow = |leader: Option<Peer>| {
                    self.role.send_if_modified(|role| {
                        std::mem::replace(&mut role.leader, leader) != role.leader
                    });
                };
                let answers = async |leader: &Peer| {
                    let (head, ()) = Request::new(()).into_parts();
                    self.relay(leader, &head, Bytes::new()).await.is_some()
                };
                let client = election.campaign(own, follow, answers).await;
                let app = App::new(Arc::new(client), options.clone());
                tracing::info!("this replica now leads");
                tasks = app.start();
                self.role.send_replace(Role::new(app.clone(), true));
                let set_cut_off = |now: bool| {
                    self.role.send_if_modified(|role| {
                        std::mem::replace(&mut role.is_cut_off, now) != now
                    });
                };
                if let Err(failure) = tasks.supervise(election.hold(set_cut_off)).await {
                    break failure;
                }
                tracing::warn!("this replica no longer leads");
                self.role.send_replace(standby.clone());
                let ending = std::mem::take(&mut tasks);
                tokio::spawn(async move {
                    app.binder.stop().await;
                    ending.stop().await;
                });
            }
        };
        let outcome = tokio::select! {
            failure = terms => Err(failure),
            () = stop => Ok(()),
        };
        self.role().app.binder.stop().await;
        election.resign().await;
        tasks.stop().await;
        outcome
    }

    pub(super) fn role(&self) -> Role {
        self.role.borrow().clone()
    }

    /// The server, while this replica leads and has caught up.
    pub fn leading(&self) -> Option<Arc<App>> {
        Some(self.role().app).filter(|app| app.is_ready())
    }

    /// As [`Self::answer`], but it waits out a change of leaders. It is for calls that change
    /// nothing, and whose failure a user would see.
    pub(super) async fn answer_patiently(&self, path: &'static str, request: Request) -> Response {
        let (start, (head, body)) = (Instant::now(), request.into_parts());
        let bytes = match body::read(body, webhook::MAX_BODY).await {
            Ok(bytes) => Bytes::from(bytes),
            Err(error) => return error.into_response(),
        };
        loop {
            let again = Request::from_parts(head.clone(), bytes.clone().into());
            let response = self.answer(path, again).await;
            if response.status() != StatusCode::SERVICE_UNAVAILABLE
                || start.elapsed() > NEW_LEADER_WITHIN
            {
                return response;
            }
            tokio::time::sleep(NEW_LEADER_WITHIN / 25).await;
        }
    }

    /// Answers as the leader would. `path` is the route, without any secret.
    pub(super) async fn answer(&self, path: &'static str, request: Request) -> Response {
        let (start, mut changes) = (Instant::now(), self.role.subscribe());
        let Role { routes, leader, .. } = changes.borrow_and_update().clone();
        let (mut head, mut body) = request.into_parts();
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let has_parameters = path.contains('{');
        head.uri = format!("{}{query}", if has_parameters { head.uri.path() } else { path })
            .parse()
            .unwrap_or_default();
        // The port's router has left its own parameters there.
        head.extensions.clear();
        if let Some(leader) = leader {
            let limit = if path.starts_with("/volcano") {
                volcano::MAX_PRIORITIZE_BODY
            } else {
                extender::MAX_BODY
            };
            let bytes = match body::read(body, limit).await {
                Ok(bytes) => Bytes::from(bytes),
                Err(error) => return error.into_response(),
            };
            let patience = if path.contains("bind") { RELAY_BIND_WITHIN } else { RELAY_WITHIN };
            let relayed = tokio::select! {
                outcome = tokio::time::timeout(patience, self.relay(&leader, &head, bytes.clone())) => outcome.ok().flatten(),
                _ = changes.changed() => None,
            };
            if let Some(response) = relayed {
                return response;
            }
            body = bytes.into();
        }
        let Ok(response) = routes.oneshot(Request::from_parts(head, body)).await;
        TELEMETRY.calls.get_or_create(&[("route", path)]).observe(start.elapsed().as_secs_f64());
        response
    }

    async fn relay(&self, leader: &Peer, head: &Parts, body: Bytes) -> Option<Response> {
        let request = Request::builder()
            .method(&head.method)
            .uri(format!("http://{}{}", leader.address, head.uri));
        let request = request.header(AUTHORIZATION, &leader.token).body(body.into()).ok()?;
        let response = self.http.request(request).await.ok()?;
        (response.status() != StatusCode::UNAUTHORIZED).then(|| response.map(Body::new))
    }

    /// The port on which the leader answers its standbys. They relay no further.
    pub fn peer_routes(self: &Arc<Self>, token: Secret) -> Router {
        let replica = self.clone();
        Router::new().fallback(async move |request: Request| {
            let shown = request.headers().get(AUTHORIZATION).and_then(|token| token.to_str().ok());
            match token.matches(shown) {
                true => replica.role().routes.oneshot(request).await.into_response(),
                false => StatusCode::UNAUTHORIZED.into_response(),
            }
        })
    }
}
