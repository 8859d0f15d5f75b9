//! Plays kube-scheduler over HTTP, and the controller that replaces a moved pod.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::body::{Body, to_bytes};
use axum::http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::app::App;
use crate::engine::Action;
use crate::inspect::explain::{self, Explanation};
use crate::k8s::objects::Pod;
use crate::ledger::Hold;
use crate::model::{NodeName, PodRef};
use crate::text::some_of;

#[derive(Default, Serialize)]
pub struct Outcome {
    pub pod: String,
    pub asks: String,
    /// `None` if the pod stays Pending.
    pub node: Option<String>,
    pub cards: Vec<u32>,
    pub why: Vec<String>,
}

pub struct Scheduler<'a> {
    client: Client<HttpConnector, Body>,
    extender: SocketAddr,
    app: &'a App,
    nodes: Vec<NodeName>,
}

impl<'a> Scheduler<'a> {
    pub fn new(extender: SocketAddr, app: &'a App) -> Self {
        let nodes = app.engine.view().ledger.node_names();
        Self { client: Client::builder(TokioExecutor::new()).build_http(), extender, app, nodes }
    }

    /// Each pod comes with what it asks for, in words.
    pub async fn schedule_all(&self, pods: &[(&str, Value)]) -> anyhow::Result<Vec<Outcome>> {
        let mut outcomes: Vec<Outcome> = Vec::new();
        for (asks, manifest) in pods {
            let (mut outcome, in_the_way) = self.schedule(asks, manifest).await?;
            for moved in &in_the_way {
                self.wait_until(moved, "moved", |hold| hold.is_none()).await?;
                let row = pods.iter().position(|(_, it)| it["metadata"]["name"] == *moved.name);
                let row = row.context("a pod that is not the demo's was moved")?;
                let (asks, mut replacement) = pods[row].clone();
                replacement["metadata"]["uid"] = format!("{}-again", moved.uid).into();
                let why = format!(
                    "moved from {} for {}",
                    outcomes[row].node.take().unwrap_or_default(),
                    outcome.pod
                );
                outcomes[row] =
                    Outcome { why: vec![why], ..self.schedule(asks, &replacement).await?.0 };
            }
            if !in_the_way.is_empty() {
                let why = format!(
                    "fitted once {} was moved",
                    some_of(in_the_way.iter().map(|it| &it.name), 4)
                );
                outcome = Outcome { why: vec![why], ..self.schedule(asks, manifest).await?.0 };
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }

    /// Waits until the pod's hold, or its having none, passes the test.
    async fn wait_until(
        &self,
        pod: &PodRef,
        what: &str,
        test: fn(Option<&Hold>) -> bool,
    ) -> anyhow::Result<()> {
        let passes = async {
            while !test(self.app.engine.view().ledger.hold_of_pod(&pod.uid).map(|(_, hold)| hold)) {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(Duration::from_secs(60), passes)
            .await
            .with_context(|| format!("{pod} was not {what}"))
    }

    /// Also returns the pods that toposched will move for a pod that does not fit.
    async fn schedule(
        &self,
        asks: &str,
        manifest: &Value,
    ) -> anyhow::Result<(Outcome, Vec<PodRef>)> {
        let pod: Pod = serde_json::from_value(manifest.clone())?;
        // The protocol carries no reasons for a choice, so those come from the engine, beforehand.
        let explanation = explain::pod(self.app, &pod);
        let pod = pod.reference();
        let mut outcome = Outcome {
            pod: pod.name.to_string(),
            asks: asks.into(),
            why: reasons(&explanation),
            ..Outcome::default()
        };
        let filtered =
            self.call("filter", json!({"Pod": manifest, "NodeNames": self.nodes})).await?;
        let fitting: Vec<String> = serde_json::from_value(filtered["NodeNames"].clone())?;
        let node = match fitting.as_slice() {
            [] => {
                let mut steps = explanation.make_room.into_iter();
                let moves = steps.find(|step| step.allowed && step.action == Action::Move);
                return Ok((outcome, moves.map(|step| step.pods).unwrap_or_default()));
            }
            [only] => only.clone(),
            _ => {
                let scores =
                    self.call("prioritize", json!({"Pod": manifest, "NodeNames": fitting})).await?;
                let best = scores
                    .as_array()
                    .into_iter()
                    .flatten()
                    .max_by_key(|entry| entry["Score"].as_i64());
                best.and_then(|entry| entry["Host"].as_str())
                    .context("prioritize named no node")?
                    .to_owned()
            }
        };
        self.call("bind", json!({"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": node})).await?;
        // Only a bound pod can be moved, so the next pod's plan depends on it.
        self.wait_until(&pod, "bound", |hold| hold.is_some_and(Hold::is_bound)).await?;

        let held = self.app.engine.node(&node).and_then(|info| {
            let hold = info.holds.iter().find(|hold| hold.pod == pod)?;
            let inventory = info.inventory()?;
            Some(
                inventory
                    .granted(&hold.grants)
                    .iter()
                    .map(|card| inventory.cards()[card].index)
                    .collect(),
            )
        });
        outcome.cards = held.context("the bound pod holds no cards")?;
        outcome.node = Some(node);
        Ok((outcome, Vec::new()))
    }

    async fn call(&self, verb: &str, body: Value) -> anyhow::Result<Value> {
        let request = Request::post(format!("http://{}/{verb}", self.extender))
            .body(body.to_string().into())?;
        let response = self.client.request(request).await?.map(Body::new);
        let reply: Value =
            serde_json::from_slice(&to_bytes(response.into_body(), usize::MAX).await?)?;
        match reply["Error"].as_str() {
            Some(error) => bail!("{verb} failed: {error}"),
            None => Ok(reply),
        }
    }
}

fn reasons(explanation: &Explanation) -> Vec<String> {
    let Some(best) = explanation.best.first() else {
        let refusals = explanation
            .refusals
            .iter()
            .map(|group| format!("{} ({})", group.sentence, some_of(&group.nodes, 2)));
        return refusals
            .chain(explanation.remedies.first().map(|remedy| format!("to fit: {}", remedy.change)))
            .collect();
    };
    let terms = best.terms.iter().filter(|term| term.weight > 0 && term.name != "fabric");
    let standing = match explanation.fitting_nodes {
        _ if best.planned => "planned with its gang".to_owned(),
        1 => "the only node that fits".to_owned(),
        fitting => format!(
            "best of {fitting}: {}",
            some_of(terms.map(|term| format!("{} {:.2}", term.name, term.value)), 5)
        ),
    };
    let rings = best.containers.iter().filter_map(|cards| cards.ring_name.as_ref());
    [standing]
        .into_iter()
        .chain(rings.map(|ring| format!("slowest link between its cards: {ring}")))
        .collect()
}
