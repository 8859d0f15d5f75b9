//! The read-only view of the ledger.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Serialize;

use super::Routes;
use crate::cluster::Cluster;
use crate::ledger::{Denial, NodeState};
use crate::model::{
    Address, CardId, Closure, FaultReport, Grant, HostShare, NodeName, PodRef, Share,
};

pub fn routes() -> Routes {
    vec![("/api/v1/nodes", get(nodes))]
}

#[derive(Serialize)]
struct NodeView {
    name: NodeName,
    closed: Option<&'static str>,
    groups: Address,
    allocatable: HostShare,
    requested: HostShare,
    cards: Vec<CardView>,
    holds: Vec<HoldView>,
    faults: Vec<FaultReport>,
}

#[derive(Serialize)]
struct CardView {
    id: CardId,
    index: u32,
    model: Arc<str>,
    outage: Option<String>,
    capacity: Share,
    used: Share,
}

#[derive(Serialize)]
struct HoldView {
    #[serde(flatten)]
    pod: PodRef,
    stage: &'static str,
    cards: Vec<Grant>,
}

async fn nodes(
    State(cluster): State<Arc<Cluster>>,
) -> Result<Json<Vec<NodeView>>, (StatusCode, String)> {
    if !cluster.engine.is_ready() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, Denial::NotReady.to_string()));
    }
    let mut nodes = Vec::new();
    cluster.engine.ledger.for_each_node(|name, state| nodes.push(view(name, state)));
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Json(nodes))
}

fn view(name: &NodeName, state: &NodeState) -> NodeView {
    let cards = state.inventory().into_iter().flat_map(|inventory| inventory.cards());
    let promised = state.promised();
    let cards = cards.zip(&promised.cards).map(|(card, load)| CardView {
        id: card.id.clone(),
        index: card.index,
        model: card.model.clone(),
        outage: card.outage.map(|outage| outage.to_string()),
        capacity: load.capacity,
        used: load.used,
    });
    let is_here = |grant: &Grant| {
        state
            .inventory()
            .is_some_and(|cards| cards.locate(&grant.card, &state.usage.cards).is_some())
    };
    let mut holds: Vec<_> =
        (state.holds.iter().filter(|hold| !hold.grants.is_empty() && !hold.is_wish()))
            .map(|hold| HoldView {
                pod: hold.pod.clone(),
                stage: hold.stage.name(),
                cards: hold.grants.iter().filter(|grant| is_here(grant)).cloned().collect(),
            })
            .collect();
    holds.sort_by(|a, b| a.pod.cmp(&b.pod));
    NodeView {
        name: name.clone(),
        closed: state.closure.map(Closure::name),
        groups: state.host().address.to_vec(),
        allocatable: state.node.as_ref().map(|node| node.allocatable).unwrap_or_default(),
        requested: state.usage.host,
        cards: cards.collect(),
        holds,
        faults: state.faults.clone(),
    }
}
