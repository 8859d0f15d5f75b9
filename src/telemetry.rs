//! What the process counts as it goes. All other metrics are read from the ledger at a scrape.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub type Label = [(&'static str, &'static str); 1];

/// From a second to three days.
const POD_WAIT_BUCKETS: [f64; 12] =
    [1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 10_800.0, 28_800.0, 86_400.0, 259_200.0];

pub static TELEMETRY: LazyLock<Telemetry> = LazyLock::new(|| Telemetry {
    calls: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 2.0, 18))),
    refusals: Family::default(),
    binds: Family::default(),
    claims: Family::default(),
    hand_over_waits: Histogram::new(exponential_buckets(0.002, 2.0, 15)),
    pod_waits: Histogram::new(POD_WAIT_BUCKETS),
    evictions: Family::default(),
    gang_plans: Counter::default(),
    recovery_halted: Gauge::default(),
});

pub struct Telemetry {
    pub calls: Family<Label, Histogram, fn() -> Histogram>,
    pub refusals: Family<Label, Counter>,
    pub binds: Family<Label, Counter>,
    pub claims: Family<Label, Counter>,
    pub hand_over_waits: Histogram,
    pub pod_waits: Histogram,
    pub evictions: Family<Label, Counter>,
    pub gang_plans: Counter,
    pub recovery_halted: Gauge,
}
