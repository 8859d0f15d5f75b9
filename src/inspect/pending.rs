//! The pods that wait for cards.

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::app::App;
use crate::k8s::objects::{Object, Pod};
use crate::text::some_of;
use crate::workload::containers;

const MAX_LISTED: usize = 10_000;

#[derive(Serialize)]
pub struct Backlog {
    pub total: usize,
    /// Oldest first.
    pub pods: Vec<Waiter>,
}

#[derive(Serialize)]
pub struct Waiter {
    pub namespace: String,
    pub name: String,
    created: Option<Timestamp>,
    asks: String,
}

pub fn pending(app: &App) -> Backlog {
    let mut pods = app.store.pending_pods();
    pods.sort_by_cached_key(|pod| (pod.created(), pod.full_name()));
    let waiters = pods.iter().take(MAX_LISTED).map(|pod| Waiter {
        namespace: pod.namespace_name().into(),
        name: pod.name().into(),
        created: pod.created(),
        asks: asks(pod),
    });
    Backlog { total: pods.len(), pods: waiters.collect() }
}

/// The pod's extended resources, container by container, and its claims.
pub fn asks(pod: &Pod) -> String {
    let lists = containers(pod).map(|(_, container)| {
        let amounts = container
            .extended_resources()
            .filter(|(_, amount)| amount.whole() != Ok(0))
            .map(|(name, amount)| format!("{name}: {amount}"));
        some_of(amounts, 8)
    });
    let claims = pod.spec.resource_claims.iter().map(|it| format!("claim {}", it.name));
    lists.chain([some_of(claims, 8)]).filter(|list| !list.is_empty()).collect::<Vec<_>>().join("; ")
}
