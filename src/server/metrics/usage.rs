//! Who has the cards, who waits for them, and how old that knowledge is.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::encoding::DescriptorEncoder;

use super::{label, write_gauge};
use crate::app::App;
use crate::inspect::{self, NamespaceUsage};
use crate::k8s::objects::Object;

pub fn write(app: &App, out: &mut DescriptorEncoder) -> fmt::Result {
    let age = app.store.data_age().map(|(_, age)| (Vec::new(), age));
    write_gauge(
        out,
        "data_age_seconds",
        "Time since the view of the cluster was last known to be current",
        age,
    )?;
    // While the ledger is being rebuilt, a sum would show only a part.
    if !app.engine.is_ready() {
        return Ok(());
    }
    let mut cards = BTreeMap::<_, f64>::new();
    for total in inspect::models(&app.engine, |_| true) {
        *cards.entry(vec![("model", label(&total.model))]).or_default() += total.cards as f64;
    }
    write_gauge(out, "cards", "Cards in the cluster", cards)?;

    let namespaces = inspect::namespaces(app);
    let held = namespaces.iter().flat_map(|it| {
        let sample = |(model, &cards): (&Arc<str>, _)| {
            (vec![("namespace", label(&it.name)), ("model", label(model))], cards)
        };
        it.models.iter().map(sample)
    });
    write_gauge(
        out,
        "allocated_cards",
        "Cards that bound pods have, with a slice as its share of a card",
        held,
    )?;
    let each = |value: fn(&NamespaceUsage) -> f64| {
        namespaces.iter().map(move |it| (vec![("namespace", label(&it.name))], value(it)))
    };
    write_gauge(out, "pending_pods", "Pods that wait for cards", each(|it| it.waiting as f64))?;
    let longest = each(|it| it.longest_wait_seconds as f64);
    write_gauge(
        out,
        "longest_wait_seconds",
        "The age of the oldest pod that waits for cards",
        longest,
    )?;
    if app.options.pod_metrics { write_pods(app, out) } else { Ok(()) }
}

fn write_pods(app: &App, out: &mut DescriptorEncoder) -> fmt::Result {
    let view = app.engine.view();
    let holds =
        view.ledger.nodes().flat_map(|info| info.holds.iter().map(move |hold| (info, hold)));
    let held = holds.filter(|(_, hold)| hold.is_bound()).flat_map(|(info, hold)| {
        inspect::cards_by_model(info, hold).into_iter().map(move |(model, cards)| {
            let labels = [
                ("namespace", &*hold.pod.namespace),
                ("pod", &hold.pod.name),
                ("node", &info.name),
                ("model", &model),
            ];
            (labels.map(|(key, value)| (key, label(value))).into(), cards)
        })
    });
    write_gauge(out, "pod_allocated_cards", "Cards that a bound pod has", held)?;
    let waits = app.store.pending_pods().into_iter().map(|pod| {
        let labels = vec![("namespace", label(pod.namespace_name())), ("pod", label(pod.name()))];
        (labels, pod.age(app.api.now()).as_secs() as f64)
    });
    write_gauge(out, "pod_pending_seconds", "The age of a pod that waits for cards", waits)
}
