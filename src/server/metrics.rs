//! Metrics, read from the ledger at each scrape so that they cannot disagree with it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::cluster::Cluster;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

pub async fn scrape(State(cluster): State<Arc<Cluster>>) -> Result<impl IntoResponse, StatusCode> {
    let ready = Gauge::<i64>::default();
    ready.set(cluster.is_ready().into());

    let (closed, holds, invalid) = (Gauges::default(), Gauges::default(), Gauges::default());
    cluster.engine.ledger.for_each_node(|_, state| {
        if let Some(closure) = state.closure {
            closed.get_or_create(&vec![("reason", closure.name().into())]).inc();
        }
        for hold in state.holds.iter().filter(|hold| !hold.grants.is_empty() && !hold.is_wish()) {
            holds.get_or_create(&vec![("stage", hold.stage.name().into())]).inc();
        }
    });
    // The API server allows only DNS names here, so they need no escaping.
    for (namespace, name) in cluster.invalid_config_maps() {
        invalid.get_or_create(&vec![("namespace", namespace), ("name", name)]).set(1);
    }

    let stale = Gauges::default();
    for (source, nodes) in cluster.stale_sources() {
        stale.get_or_create(&vec![("source", source.to_string())]).set(nodes);
    }

    let mut registry = Registry::with_prefix("toposched");
    registry.register("ready", "1 while cards are being granted", ready);
    registry.register("closed_nodes", "Nodes that take no new accelerator pods", closed);
    registry.register(
        "stale_fault_reports",
        "Nodes about which a fault source has fallen silent",
        stale,
    );
    registry.register("holds", "Pods that hold cards", holds);
    registry.register("invalid_configmap", "1 for each ConfigMap that cannot be read", invalid);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, FORMAT)], text))
}
