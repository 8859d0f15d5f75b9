//! `toposched demo`: the real server on a built-in cluster.

mod example;
mod scheduler;

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

use super::flags::Addresses;
use super::output::{Output, table};
use super::signal::stop_signal;
use crate::objects::Pod;
use crate::server::{Ports, Replica};
use crate::sim::{MemoryApi, Sandbox};
use scheduler::{Outcome, Scheduler};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    addresses: Addresses,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Args { addresses, output }: Args) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let sandbox = Sandbox::start(example::cluster()).await?;
    let routes =
        sandbox.extender().layer(from_fn_with_state(sandbox.api.clone(), create_offered_pod));
    let ports = Ports::default();
    let extender = ports.open("extender", addresses.listen, routes, None).await?;
    let admin = ports
        .open(
            "admin API",
            addresses.admin_listen,
            Replica::new(sandbox.cluster.clone(), true).admin_routes(),
            None,
        )
        .await?;

    let scheduler =
        Scheduler::new(extender, &sandbox.cluster, example::NODES.map(|(name, ..)| name).into());
    let mut outcomes = Vec::new();
    for (asks, pod) in example::pods() {
        outcomes.push(scheduler.schedule(asks, pod).await?);
    }
    output.print(&outcomes, || describe(&outcomes))?;
    eprintln!(
        "\nServing the extender on http://{extender} and the ledger on http://{admin}/api/v1/nodes"
    );
    eprintln!("Press Ctrl-C to stop.");

    stop.await;
    sandbox.cluster.stop().await;
    ports.close().await;
    Ok(())
}

fn describe(outcomes: &[Outcome]) -> String {
    let nodes = example::NODES.map(|(name, machine, note)| {
        [name.into(), format!("{} x {}", machine.cards, machine.model), note.into()]
    });
    let pods = outcomes.iter().map(|outcome| {
        let cards: Vec<String> = outcome.cards.iter().map(u32::to_string).collect();
        let node = outcome.node.as_deref().unwrap_or("Pending");
        [
            outcome.pod.clone(),
            outcome.asks.into(),
            node.into(),
            cards.join(","),
            outcome.why.join("\n"),
        ]
    });
    format!(
        "{}\n\n{}",
        table(["NODE", "CARDS", "STATE"], nodes),
        table(["POD", "ASKS FOR", "NODE", "CARDS", "WHY"], pods)
    )
}

/// Nobody can create pods in this cluster, so a pod exists from the moment it is offered.
async fn create_offered_pod(
    State(api): State<Arc<MemoryApi>>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    const MAX_BODY: usize = 16 << 20;

    #[derive(serde::Deserialize)]
    struct Offer {
        #[serde(rename = "Pod", alias = "pod")]
        pod: Pod,
    }

    let (head, body) = request.into_parts();
    let bytes = to_bytes(body, MAX_BODY).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    if let Ok(Offer { pod }) = serde_json::from_slice(&bytes)
        && pod.node().is_none()
    {
        api.create_pod(pod);
    }
    Ok(next.run(Request::from_parts(head, Body::from(bytes))).await)
}
