//! Plays kube-scheduler: filter, prioritize and bind, over HTTP.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, bail};
use axum::body::{Body, to_bytes};
use axum::http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::objects::Pod;
use crate::placement::Placement;

#[derive(Serialize)]
pub struct Outcome {
    pub pod: String,
    pub asks: &'static str,
    /// `None` if the pod stays Pending.
    pub node: Option<String>,
    pub cards: Vec<u32>,
    pub why: Vec<String>,
}

pub struct Scheduler<'a> {
    client: Client<HttpConnector, Body>,
    extender: SocketAddr,
    cluster: &'a Cluster,
    nodes: Vec<&'a str>,
}

impl<'a> Scheduler<'a> {
    pub fn new(extender: SocketAddr, cluster: &'a Cluster, nodes: Vec<&'a str>) -> Self {
        Self {
            client: Client::builder(TokioExecutor::new()).build_http(),
            extender,
            cluster,
            nodes,
        }
    }

    pub async fn schedule(&self, asks: &'static str, manifest: Value) -> anyhow::Result<Outcome> {
        let pod: Pod = serde_json::from_value(manifest.clone())?;
        let (request, pod) = (self.cluster.request(&pod)?, pod.reference());
        let mut outcome = Outcome {
            pod: pod.name.to_string(),
            asks,
            node: None,
            cards: Vec::new(),
            why: Vec::new(),
        };
        // The protocol carries no reasons for a choice, so those come from the engine, beforehand.
        let preview = |&node| Some((node, self.cluster.engine.preview(&request, node).ok()?));
        let previews: BTreeMap<&str, Placement> = self.nodes.iter().filter_map(preview).collect();

        let filtered =
            self.call("filter", json!({"Pod": manifest, "NodeNames": self.nodes})).await?;
        let fitting: Vec<String> = serde_json::from_value(filtered["NodeNames"].clone())?;
        let node = match fitting.as_slice() {
            [] => {
                let failed = ["FailedNodes", "FailedAndUnresolvableNodes"]
                    .map(|key| filtered[key].as_object());
                let reasons = failed.into_iter().flatten().flatten();
                outcome.why = reasons
                    .map(|(node, why)| format!("{node}: {}", why.as_str().unwrap_or_default()))
                    .collect();
                return Ok(outcome);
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

        let held = self.cluster.engine.ledger.read(&node, |state| {
            let hold = state.holds.iter().find(|hold| hold.pod == pod)?;
            let cards = state.inventory()?.cards().iter();
            Some(
                cards
                    .filter(|card| hold.grants.iter().any(|grant| grant.card == card.id))
                    .map(|card| card.index)
                    .collect(),
            )
        });
        outcome.cards = held.flatten().context("the bound pod holds no cards")?;
        outcome.why =
            previews.get(&*node).map(|chosen| reasons(chosen, previews.len())).unwrap_or_default();
        outcome.node = Some(node);
        Ok(outcome)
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

fn reasons(chosen: &Placement, fitting: usize) -> Vec<String> {
    let terms = chosen.terms;
    let standing = match fitting {
        1 => "the only node that fits".to_owned(),
        _ => format!(
            "best of {fitting}: links {:.2}, fragmentation {:.2}, spread {:.2}, health {:.0}",
            terms.links, terms.fragmentation, terms.spread, terms.health
        ),
    };
    let rings = chosen.choices.iter().filter_map(|choice| choice.quality);
    [standing]
        .into_iter()
        .chain(rings.map(|quality| format!("slowest link of the ring: {}", quality.ring)))
        .collect()
}
