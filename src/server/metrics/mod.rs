//! The metrics page. Gauges are read from the ledger at each scrape, so they cannot disagree with it.

mod hami;
mod usage;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::app::App;
use crate::ledger::NodeInfo;
use crate::model::WHOLE;
use crate::placement::availability;
use crate::telemetry::TELEMETRY;
use crate::text::steers;

pub const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge>;
type Fractions = Family<Labels, Gauge<f64, AtomicU64>>;

pub fn page(app: &Arc<App>, leads: bool) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    let own = registry.sub_registry_with_prefix("toposched");
    for (name, help, is) in [
        ("ready", "1 while cards are being granted", app.is_ready()),
        ("leader", "1 on the replica that grants cards", leads),
    ] {
        let gauge = Gauge::<i64>::default();
        gauge.set(is.into());
        own.register(name, help, gauge);
    }
    register_ledger(own, app);
    register_health(own, app);
    register_counts(own);
    own.register_collector(Box::new(Series(app.clone(), usage::write)));
    registry
        .sub_registry_with_prefix("hami")
        .register_collector(Box::new(Series(app.clone(), hami::write)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}

fn register_ledger(registry: &mut Registry, app: &App) {
    let [closed, holds, faults, invalid, stale, failing] = [(); 6].map(|()| Gauges::default());
    let (free, reserved) = (Fractions::default(), Gauge::<f64, AtomicU64>::default());
    for info in app.engine.view().ledger.nodes() {
        if let Some(reason) = info.closed {
            closed.get_or_create(&vec![("reason", reason.name().into())]).inc();
        }
        for hold in info.holds.iter().filter(|hold| hold.has_cards()) {
            holds.get_or_create(&vec![("stage", hold.stage.name().into())]).inc();
            if hold.is_for_starving_job() {
                reserved.inc_by(info.size_of(hold) as f64 / WHOLE as f64);
            }
        }
        for (report, fault) in info
            .faults
            .iter()
            .flat_map(|report| report.faults.iter().map(move |fault| (report, fault)))
        {
            faults
                .get_or_create(&vec![
                    ("source", label(&report.source)),
                    ("level", format!("{:?}", fault.level)),
                ])
                .inc();
        }
        for (place, cards) in free_cards(info) {
            free.get_or_create(&vec![("on", place.into())]).inc_by(cards);
        }
    }
    for (namespace, name) in app.store.status().invalid_config_maps.into_keys() {
        invalid
            .get_or_create(&vec![("namespace", label(&namespace)), ("name", label(&name))])
            .set(1);
    }
    for (source, ..) in app.store.silences(app.api.now()) {
        stale.get_or_create(&vec![("source", label(&source))]).inc();
    }
    for kind in app.store.status().failing_kinds.into_keys() {
        failing.get_or_create(&vec![("kind", kind.into())]).set(1);
    }
    registry.register("failing_kind", "1 for each optional kind that cannot be listed", failing);
    registry.register("closed_nodes", "Nodes that take no new accelerator pods", closed);
    registry.register("reserved_cards", "Cards that are reserved for waiting jobs", reserved);
    registry.register("holds", "Pods that hold cards", holds);
    registry.register("faults", "Faults that are being reported", faults);
    registry.register("free_cards", "Free capacity in cards, by how fragmented it is", free);
    registry.register("invalid_configmap", "1 for each ConfigMap that cannot be read", invalid);
    registry.register(
        "stale_fault_reports",
        "Nodes about which a fault source has fallen silent",
        stale,
    );
}

fn register_health(registry: &mut Registry, app: &App) {
    let (view, cards, pods) = (app.engine.view(), Gauges::default(), Gauges::default());
    let add = |gauges: &Gauges, is_maintenance: bool, count: usize| {
        let cause = if is_maintenance { "maintenance" } else { "fault" };
        gauges.get_or_create(&vec![("cause", cause.into())]).inc_by(count as i64);
    };
    for info in view.ledger.nodes() {
        let (faulty, in_maintenance) = availability::out_of_use(info.to_ref(), &view.policies);
        add(&cards, false, faulty.len());
        add(&cards, true, in_maintenance.len());
    }
    view.survey_faults().pods.into_iter().for_each(|(_, is_drain)| add(&pods, is_drain, 1));
    registry.register("unavailable_cards", "Cards that take no new pods", cards);
    registry.register(
        "pods_on_unavailable_cards",
        "Running pods that a fault or a drain hits",
        pods,
    );
}

fn free_cards(info: &NodeInfo) -> [(&'static str, f64); 2] {
    let in_service = info.inventory().map(|inventory| inventory.in_service()).unwrap_or_default();
    let usage = &info.promised();
    let parts: usize = (in_service - usage.idle).iter().map(|card| usage.cards[card].free()).sum();
    let place = if usage.idle.len() == usage.cards.len() { "idle_nodes" } else { "idle_cards" };
    [(place, (in_service & usage.idle).len() as f64), ("shared_cards", parts as f64 / WHOLE as f64)]
}

fn register_counts(registry: &mut Registry) {
    let counts = &*TELEMETRY;
    registry.register(
        "call_duration_seconds",
        "Time to answer a scheduler or the API server",
        counts.calls.clone(),
    );
    registry.register(
        "refusals",
        "Pods that no node would take, by the commonest reason",
        counts.refusals.clone(),
    );
    registry.register("binds", "Binds and admitted Bindings", counts.binds.clone());
    registry.register("claims", "Reviewed allocations of ResourceClaims", counts.claims.clone());
    registry.register(
        "hand_over_wait_seconds",
        "Time that a bind waited for its node",
        counts.hand_over_waits.clone(),
    );
    registry.register(
        "pod_wait_seconds",
        "Time from the creation of a pod with cards to its binding",
        counts.pod_waits.clone(),
    );
    registry.register("gang_plans", "Runs of the gang planner", counts.gang_plans.clone());
    registry.register("evictions", "Pods evicted", counts.evictions.clone());
    registry.register(
        "recovery_halted",
        "1 while too many nodes have faults to evict for them",
        counts.recovery_halted.clone(),
    );
}

/// Series that grow with the cluster. They are written as they are read, and never all in memory.
struct Series(Arc<App>, fn(&App, &mut DescriptorEncoder) -> fmt::Result);

impl Collector for Series {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.1(&self.0, &mut encoder)
    }
}

impl fmt::Debug for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Series")
    }
}

fn write_gauge(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels, f64)>,
) -> fmt::Result {
    let mut samples = samples.into_iter().peekable();
    if samples.peek().is_none() {
        return Ok(());
    }
    let mut gauge = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    samples.try_for_each(|(labels, value)| match labels.is_empty() {
        true => gauge.encode_gauge(&value),
        false => gauge.encode_family(&labels)?.encode_gauge(&value),
    })
}

/// Foreign text that cannot end its label.
fn label(text: &str) -> String {
    text.chars()
        .take(253)
        .map(|c| if steers(c) || c == '"' || c == '\\' { '?' } else { c })
        .collect()
}
