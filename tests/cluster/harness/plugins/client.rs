//! A plugin's connection to the API server.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::harness::kubelet::Behaviour;
use crate::harness::{Api, PODS, name};

/// HAMi's plugins keep client-go's defaults: five requests a second, after a burst of ten.
const INTERVAL: Duration = Duration::from_millis(200);
const BURST: u32 = 10;

pub struct Client {
    api: Api,
    behaviour: watch::Receiver<Behaviour>,
    /// When the requests so far would have ended, had there been no burst.
    busy_until: Mutex<Instant>,
}

impl Client {
    pub fn new(api: Api, behaviour: watch::Receiver<Behaviour>) -> Self {
        Self { api, behaviour, busy_until: Instant::now().into() }
    }

    /// Waits until the rate limit allows this many more requests.
    pub async fn throttle(&self, requests: u32) {
        if !self.behaviour.borrow().fast_plugin {
            let ready = {
                let mut busy_until = self.busy_until.lock().unwrap();
                *busy_until = Instant::now().max(*busy_until) + INTERVAL * requests;
                *busy_until - INTERVAL * BURST
            };
            sleep_until(ready).await;
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value, String> {
        self.api.send("GET", path, None).await.map_err(|error| error.to_string())
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Result<(), String> {
        let answer = self.api.send("PATCH", path, Some(&patch)).await;
        answer.map(drop).map_err(|error| error.to_string())
    }

    /// By name alone, so a namesake would get it.
    pub async fn annotate(&self, pod: &Value, key: &str, value: &str) -> Result<(), String> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.patch(&format!("{PODS}/{}", name(pod)), patch).await
    }
}
