//! `toposched demo`: the real server on a built-in cluster.

mod example;
mod scheduler;

use std::path::PathBuf;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

use super::flags::Addresses;
use super::output::{Output, paragraphs, table};
use super::signal::stop_signal;
use super::{source, status};
use crate::app::App;
use crate::inspect::{self, explain};
use crate::k8s::MemoryApi;
use crate::k8s::objects::{Object, Pod};
use crate::server::{Ports, Replica};
use crate::sim::Sandbox;
use crate::snapshot::Settings;
use scheduler::{Outcome, Scheduler};

#[derive(clap::Args)]
pub struct Args {
    /// Serve this snapshot, or this output of kubectl get, in place of the built-in cluster.
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    addresses: Addresses,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Args { snapshot, addresses, output }: Args) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let mut sandbox = match &snapshot {
        Some(path) => Sandbox::open(source::read_file(path, Settings::default())?).await?,
        None => Sandbox::start(example::cluster()).await?,
    };
    let routes =
        sandbox.extender().layer(from_fn_with_state(sandbox.api.clone(), create_offered_pod));
    let mut ports = Ports::default();
    let extender = ports.open("extender", addresses.listen, routes, None).await?;
    let admin = ports
        .open(
            "admin API",
            addresses.admin_listen,
            Replica::new(sandbox.app.clone(), true).admin_routes(),
            None,
        )
        .await?;

    let outcomes = match snapshot {
        Some(_) => backlog(&sandbox.app),
        None => Scheduler::new(extender, &sandbox.app).schedule_all(&example::pods()).await?,
    };
    output.print(&outcomes, || describe(&sandbox.app, &outcomes))?;
    eprintln!("\nThe page is at http://{admin}/ and the extender at http://{extender}");
    eprintln!("Press Ctrl-C to stop.");

    sandbox.tasks.supervise(ports.tasks.supervise(stop)).await??;
    std::mem::take(&mut sandbox.tasks).stop().await;
    sandbox.app.binder.stop().await;
    ports.close().await;
    Ok(())
}

/// A snapshot's Pending pods stay so, for the page to explain.
fn backlog(app: &App) -> Vec<Outcome> {
    const SHOWN: usize = 10;
    let mut pods = app.store.pending_pods();
    pods.sort_by_key(|pod| pod.full_name());
    let outcome = |pod: &Arc<Pod>| Outcome {
        pod: pod.full_name(),
        asks: inspect::asks(pod),
        why: vec![explain::pod(app, pod).summary],
        ..Outcome::default()
    };
    pods.iter().take(SHOWN).map(outcome).collect()
}

fn describe(app: &App, outcomes: &[Outcome]) -> String {
    let pods = outcomes.iter().map(|outcome| {
        let cards: Vec<String> = outcome.cards.iter().map(u32::to_string).collect();
        let node = outcome.node.as_deref().unwrap_or("Pending");
        [
            outcome.pod.clone(),
            outcome.asks.clone(),
            node.into(),
            cards.join(","),
            outcome.why.join("\n"),
        ]
    });
    let pods =
        (!outcomes.is_empty()).then(|| table(["POD", "ASKS FOR", "NODE", "CARDS", "WHY"], pods));
    paragraphs([pods, Some(status::totals(&inspect::models(&app.engine, |_| true)))])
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
