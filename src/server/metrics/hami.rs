//! hami-scheduler's series, with its labels and its scales, so that its dashboards keep working.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::repeat;

use prometheus_client::encoding::DescriptorEncoder;

use super::{Labels, label, write_gauge};
use crate::app::App;
use crate::ledger::{Hold, Ledger, NodeInfo};
use crate::model::{Load, Share};

const MIB: f64 = 1_048_576.0;

pub fn write(app: &App, out: &mut DescriptorEncoder) -> fmt::Result {
    // While the ledger is being rebuilt, cards would seem free.
    if !app.engine.is_ready() {
        return Ok(());
    }
    let ledger = &app.engine.view().ledger;
    write_cards(ledger, out)?;
    write_quotas(app, ledger, out)?;
    if app.options.pod_metrics { write_containers(app, ledger, out) } else { Ok(()) }
}

fn labels<const N: usize>(own: [(&'static str, &str); N]) -> Labels {
    [("zone", "vGPU")].into_iter().chain(own).map(|(key, value)| (key, label(value))).collect()
}

fn write_cards(ledger: &Ledger, out: &mut DescriptorEncoder) -> fmt::Result {
    let mut write = |name, help, extra_labels: usize, value: fn(&Load) -> f64| {
        let samples = ledger.nodes().flat_map(|info| {
            let cards = info.inventory().into_iter().flat_map(|inventory| inventory.cards());
            let cards =
                cards.zip(info.promised().cards).filter(|(card, _)| card.capacity.memory > 0);
            cards.map(move |(card, load)| {
                let index = card.index.to_string();
                let mut all = labels([
                    ("node", &info.name),
                    ("device_uuid", &card.id),
                    ("device_index", &index),
                    ("device_type", &card.model),
                ]);
                let extra = [
                    ("device_cores", load.capacity.cores),
                    ("device_memory_limit", load.capacity.memory),
                ];
                all.extend(extra[..extra_labels].iter().map(|(key, it)| (*key, it.to_string())));
                (all, value(&load))
            })
        });
        write_gauge(out, name, help, samples)
    };
    let allocated = |it: &Load| f64::from(it.used.memory) * MIB;
    write("gpu_memory_limit_bytes", "A card's memory", 0, |it| {
        f64::from(it.capacity.memory) * MIB
    })?;
    write("gpu_core_limit_ratio", "A card's cores, in percent", 0, |it| it.capacity.cores.into())?;
    write("gpu_shared_count", "Containers on a card", 0, |it| it.used.slots.into())?;
    write("gpu_core_allocated_ratio", "Percent of a card's cores that are allocated", 0, |it| {
        it.used.cores.into()
    })?;
    write(
        "node_gpu_memory_allocated_ratio",
        "The share of a card's memory that is allocated",
        0,
        |it| f64::from(it.used.memory) / f64::from(it.capacity.memory),
    )?;
    write("gpu_memory_allocated_bytes", "Allocated memory of a card", 1, allocated)?;
    write("node_gpu_overview", "Allocated memory of a card, with its size as a label", 2, allocated)
}

fn write_containers(app: &App, ledger: &Ledger, out: &mut DescriptorEncoder) -> fmt::Result {
    let shares = |hold: &Hold| {
        let grants = match app.store.listed.get(&hold.pod.uid) {
            Some(pod) if !pod.containers.is_empty() => pod.containers.to_vec(),
            Some(_) => hold.grants.iter().map(|grant| (0, grant.clone())).collect(),
            None => Vec::new(),
        };
        // Two claims or MIG instances of a container may be on one card.
        let mut shares = BTreeMap::<_, Share>::new();
        for (index, grant) in grants.into_iter().filter(|(_, grant)| grant.share.memory > 0) {
            let sum = shares.entry((index, grant.card)).or_default();
            *sum = sum.plus(grant.share);
        }
        shares
    };
    let of_node = |info: &NodeInfo| {
        let holds = info.holds.iter().filter(|hold| hold.is_bound());
        let shares = holds.flat_map(|hold| shares(hold).into_iter().map(move |it| (&hold.pod, it)));
        Vec::from_iter(shares.map(|(pod, ((index, card), share))| {
            let index = index.to_string();
            let own = [
                ("namespace", &*pod.namespace),
                ("node", &info.name),
                ("pod", &pod.name),
                ("container_index", &index),
                ("device_uuid", &card),
            ];
            (labels(own), share)
        }))
    };
    let mut write = |name, help, value: fn(Share) -> f64| {
        let samples =
            ledger.nodes().flat_map(of_node).map(|(labels, share)| (labels, value(share)));
        write_gauge(out, name, help, samples)
    };
    write("vgpu_memory_allocated_bytes", "A container's memory on a card", |it| {
        f64::from(it.memory) * MIB
    })?;
    write("vgpu_core_allocated_ratio", "A container's percent of a card's cores", |it| {
        it.cores.into()
    })
}

/// Memory is in MiB. Of several limits on one resource, the one with the least left is shown.
fn write_quotas(app: &App, ledger: &Ledger, out: &mut DescriptorEncoder) -> fmt::Result {
    let mut rows = BTreeMap::new();
    for resources in app.store.codecs().slice_resources() {
        let names = [&resources.memory.0, &resources.cores].into_iter().enumerate();
        for ((at, resource), namespace) in
            names.flat_map(|it| repeat(it).zip(ledger.quota_namespaces()))
        {
            let limits = ledger.quotas(&namespace).iter();
            let limits = limits.filter(|it| it.kind == resources.kind && it.amounts[at] < u64::MAX);
            let limits =
                limits.map(|it| (ledger.quota_used(&namespace, it)[at], Some(it.amounts[at])));
            let tightest =
                limits.min_by_key(|(used, limit)| limit.map(|it| it.saturating_sub(*used)));
            let unlimited =
                || ledger.namespace_total(&namespace, &resources.kind).map(|it| (it[at], None));
            if let Some((used, limit)) =
                tightest.or_else(unlimited).filter(|_| !resource.is_empty())
            {
                // Two device plugins may share a resource.
                rows.entry((namespace, resource.clone())).or_insert((0, limit)).0 += used;
            }
        }
    }
    let used = rows.iter().map(|((namespace, resource), (used, limit))| {
        let limit = limit.unwrap_or(0).to_string();
        (
            labels([("namespace", namespace), ("quota_name", resource), ("limit", &limit)]),
            *used as f64,
        )
    });
    write_gauge(out, "resource_quota_used", "A namespace's use of card memory or cores", used)?;
    let limits = rows.iter().filter_map(|((namespace, resource), (_, limit))| {
        Some((labels([("namespace", namespace), ("quota_name", resource)]), (*limit)? as f64))
    });
    write_gauge(out, "resource_quota_limit", "A namespace's quota of card memory or cores", limits)
}
