//! Stands between toposched and the API server, to count its requests and to get in their way.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Api;

#[derive(Clone, Default)]
pub struct Trouble {
    pub write_delay: Duration,
    /// Watch events are held back.
    pub watches_stalled: bool,
    /// New watches are answered with 429, as while the API server fills its cache.
    pub watches_throttled: bool,
    /// Lists of all pods get no answer.
    pub pod_lists_stalled: bool,
    /// Raising this ends the open watches as expired, and what they held back is lost.
    pub watch_generation: u32,
    /// Bindings are answered with a gateway timeout, and kept to be sent later.
    pub bindings_swallowed: bool,
    /// Writes are made, and answered this much later.
    pub reply_delay: Duration,
    /// Writes are made, and answered with a gateway timeout.
    pub replies_dropped: bool,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    _tasks: JoinSet<std::io::Result<()>>,
}

struct Shared {
    upstream: Api,
    trouble: watch::Sender<Trouble>,
    requests: Mutex<Vec<String>>,
    swallowed: Mutex<Vec<(String, serde_json::Value)>>,
}

impl Proxy {
    pub async fn start(upstream: Api) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            upstream,
            trouble: Default::default(),
            requests: Default::default(),
            swallowed: Default::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(
            axum::serve(listener, axum::Router::new().fallback(forward).with_state(shared.clone()))
                .into_future(),
        );
        Self { url, shared, _tasks: tasks }
    }

    pub fn cause(&self, change: impl FnOnce(&mut Trouble)) {
        self.shared.trouble.send_modify(change);
    }

    /// The method and path of each request since the last call, watches aside.
    pub fn take_requests(&self) -> Vec<String> {
        let mut requests = std::mem::take(&mut *self.shared.requests.lock().unwrap());
        // toposched polls for a missing API, and for whether the API server still answers.
        let is_polled =
            |it: &str| it.ends_with("/devicetaintrules") || it.ends_with("/nodes/toposched");
        requests.retain(|it| !(it.starts_with("GET ") && is_polled(it)));
        requests
    }

    /// The path and body of each Binding that was kept back.
    pub fn swallowed(&self) -> Vec<(String, serde_json::Value)> {
        self.shared.swallowed.lock().unwrap().clone()
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let trouble = shared.trouble.borrow().clone();
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    if !is_watch {
        shared.requests.lock().unwrap().push(format!("{} {}", head.method, head.uri.path()));
    }
    if is_watch && trouble.watches_throttled {
        let status =
            r#"{"kind":"Status","status":"Failure","reason":"TooManyRequests","code":429}"#;
        return (StatusCode::TOO_MANY_REQUESTS, status).into_response();
    }
    if trouble.bindings_swallowed && head.uri.path().ends_with("/binding") {
        shared
            .swallowed
            .lock()
            .unwrap()
            .push((head.uri.path().into(), serde_json::from_slice(&body).unwrap()));
        return StatusCode::GATEWAY_TIMEOUT.into_response();
    }
    if !is_watch && head.uri.path() == "/api/v1/pods" {
        let _ = shared.trouble.subscribe().wait_for(|now| !now.pod_lists_stalled).await;
    }
    let is_write = head.method != Method::GET;
    if is_write {
        tokio::time::sleep(trouble.write_delay).await;
    }
    head.headers.remove("host");
    head.headers.remove("authorization");
    let Ok(response) = shared.upstream.0.send(Request::from_parts(head, body.into())).await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    if is_write {
        tokio::time::sleep(trouble.reply_delay).await;
        if trouble.replies_dropped {
            return StatusCode::GATEWAY_TIMEOUT.into_response();
        }
    }
    let (head, body) = response.into_parts();
    let body = if is_watch {
        meddle(Body::new(body), shared.trouble.subscribe(), trouble.watch_generation)
    } else {
        Body::new(body)
    };
    Response::from_parts(head, body)
}

fn meddle(events: Body, trouble: watch::Receiver<Trouble>, generation: u32) -> Body {
    const EXPIRED: &str = "{\"type\":\"ERROR\",\"object\":{\"kind\":\"Status\",\"status\":\"Failure\",\"reason\":\"Expired\",\"code\":410}}\n";
    let mut cut = trouble.clone();
    let passing = events.into_data_stream().then(move |chunk| {
        let mut trouble = trouble.clone();
        async move {
            let _ = trouble
                .wait_for(|now| !now.watches_stalled && now.watch_generation == generation)
                .await;
            chunk
        }
    });
    let cut = async move { drop(cut.wait_for(|now| now.watch_generation != generation).await) };
    Body::from_stream(passing.take_until(cut).chain(futures::stream::iter([Ok(EXPIRED.into())])))
}
