//! The scenario that is recorded from a real Volcano and replayed without one, and the recorder.

use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::{Json, Router, routing};

use super::bridge::{Bridge, member};
use crate::harness::*;

pub fn nodes() -> [Value; 3] {
    [dgx_1("oak"), node("elm", 2, 20_000), node("ash", 3, 20_000)]
}

/// Names and members. Volcano's own sums let `unfit` through, but each of its
/// members needs a card to itself, and may use only two.
pub fn gangs() -> [(&'static str, Vec<Value>); 3] {
    let gang = |name, size, limits: Value| {
        (name, (0..size).map(|number| member(name, number, limits.clone())).collect())
    };
    let (name, unfit): (_, Vec<Value>) = gang("unfit", 3, slice(11_000));
    let on_elm = unfit
        .into_iter()
        .map(|pod| pod.annotated("nvidia.com/use-gpuuuid", "elm-0,elm-1"))
        .collect();
    [
        (name, on_elm),
        gang("multi", 2, whole(4)),
        gang("sliced", 2, slice(3000).and("nvidia.com/gpucores", 30)),
    ]
}

pub async fn expect_outcome(bridge: &Bridge) {
    for (pod, node) in
        [("multi-0", "oak"), ("multi-1", "oak"), ("sliced-0", "elm"), ("sliced-1", "elm")]
    {
        assert_eq!(bridge.node_of(pod).await, node);
    }
    assert!(bridge.api.list(&format!("{PODS}?fieldSelector=spec.nodeName=")).await.len() == 3);
    eventually("the unfit gang to hold nothing", async || bridge.holds().await == 4).await;
}

#[derive(Clone)]
pub struct Recorder {
    upstream: String,
    calls: Arc<Mutex<Vec<Value>>>,
}

impl Recorder {
    /// Returns the URL prefix to give Volcano in place of `upstream`.
    pub async fn start(upstream: &str) -> (Self, String) {
        let recorder = Self { upstream: upstream.into(), calls: Arc::default() };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new()
            .route("/{verb}", routing::post(Self::forward))
            .with_state(recorder.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        (recorder, url)
    }

    async fn forward(
        State(this): State<Self>,
        Path(verb): Path<String>,
        Json(request): Json<Value>,
    ) -> Json<Value> {
        let reply = post_json(&format!("{}/{verb}", this.upstream), &request).await;
        this.calls.lock().unwrap().push(json!({"verb": verb, "reply": reply, "request": request}));
        Json(reply)
    }

    pub fn calls(&self) -> Vec<Value> {
        self.calls.lock().unwrap().clone()
    }

    pub fn count(&self, verb: &str) -> usize {
        self.calls.lock().unwrap().iter().filter(|call| call["verb"] == verb).count()
    }

    pub async fn wait_for_rounds(&self, more: usize) {
        let goal = self.count("close") + more;
        eventually("more of Volcano's rounds", async || self.count("close") >= goal).await;
    }

    /// The first round in which Volcano tried anything, one call a line.
    pub fn first_round(&self) -> String {
        let calls = self.calls();
        let round =
            calls.split_inclusive(|call| call["verb"] == "close").find(|round| round.len() > 1);
        round.unwrap().iter().map(|call| format!("{call}\n")).collect()
    }
}
