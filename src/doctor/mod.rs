//! Walks the chain from a node's hardware to the schedulers, and says what is broken and how to
//! mend it. Each check stays silent about what an earlier link explains.

mod claims;
mod config_maps;
mod extender;
mod faults;
mod installation;
mod job_labels;
mod kube_scheduler;
mod migration;
mod nodes;
mod operator;
mod plugin_config;
mod plugins;
mod records;
mod volcano;
mod webhooks;

use serde::Serialize;
use serde_json::Value;

pub use migration::Migration;

use crate::app::App;
use crate::k8s::objects::Node;
use crate::snapshot::{Installed, Program, Snapshot};
use crate::text::line;

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: Check,
    /// Its kind and name.
    pub object: String,
    pub message: String,
    pub fix: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// In the order of the chain.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::VariantNames,
)]
pub enum Check {
    OperatorComponent,
    NodeNotReady,
    DriverNotReady,
    NoDevicePlugin,
    PluginNotSelected,
    PluginNotRunning,
    PluginIgnoresScheduler,
    NoCardsRegistered,
    UnreadableInventory,
    Contested,
    UnservedCards,
    InvalidNodeData,
    AllocatableMismatch,
    CardFault,
    OrphanedFaultReport,
    InvalidFaultReport,
    StaleFaultSource,
    InvalidPolicy,
    InvalidTopology,
    InvalidDeviceConfig,
    MatchesNothing,
    FailingKind,
    HandOverOverdue,
    PodsRejected,
    StaleLock,
    UnrecordedPod,
    OverPromised,
    LostCard,
    CardsDiffer,
    RankTable,
    UnservedLabel,
    NotInstalled,
    NotRunning,
    HamiScheduler,
    OtherScheduler,
    ExtenderVerb,
    ExtenderIgnorable,
    ExtenderTimeout,
    ExtenderWeight,
    NodeSampling,
    UnmanagedResource,
    UnlistedResource,
    VolcanoTooOld,
    VolcanoNotBridged,
    SecondAllocator,
    SessionOpenVerb,
    CapacityNotPublished,
    BindingWebhook,
    ClaimWebhook,
    ClaimNotAccepted,
    HamiWebhook,
    NoPodWebhook,
    FailingCalls,
}

/// The cluster as it was copied, and as the engine reads it.
struct Context<'a> {
    snapshot: &'a Snapshot,
    app: &'a App,
    installed: Vec<Installed>,
}

/// The findings, errors first, and how far a move from HAMi has come.
pub fn examine(snapshot: &Snapshot, app: &App) -> (Vec<Finding>, Option<Migration>) {
    let context = Context { snapshot, app, installed: snapshot.installed() };
    let checks = [
        operator::check,
        nodes::check,
        plugin_config::check,
        config_maps::check,
        faults::check,
        records::check,
        job_labels::check,
        installation::check,
        kube_scheduler::check,
        volcano::check,
        webhooks::check,
        claims::check,
    ];
    let mut findings: Vec<Finding> = checks.iter().flat_map(|check| check(&context)).collect();
    findings
        .sort_by(|a, b| (a.severity, a.check, &a.object).cmp(&(b.severity, b.check, &b.object)));
    findings.dedup_by(|a, b| (a.check, &a.object, &a.message) == (b.check, &b.object, &b.message));
    (findings, migration::progress(&context))
}

impl Check {
    fn error(self, object: &str, message: &str, fix: &str) -> Finding {
        Finding {
            severity: Severity::Error,
            check: self,
            object: line(object),
            message: line(message),
            fix: line(fix),
        }
    }

    fn warning(self, object: &str, message: &str, fix: &str) -> Finding {
        self.error(object, message, fix).grave_if(false)
    }
}

impl Finding {
    fn grave_if(self, is_grave: bool) -> Self {
        Self { severity: if is_grave { Severity::Error } else { Severity::Warning }, ..self }
    }
}

impl Context<'_> {
    fn our_nodes(&self) -> impl Iterator<Item = &Node> {
        self.snapshot.nodes.iter().filter(|node| self.app.options.node_selector.matches(node))
    }

    fn running(&self, program: Program) -> impl Iterator<Item = &Installed> {
        self.installed.iter().filter(move |found| found.program == program)
    }

    /// The workloads and pods of the instance whose settings are in use.
    fn own(&self) -> impl Iterator<Item = &Installed> {
        let namespace = &self.app.options.namespace;
        self.running(Program::Toposched).filter(move |own| own.home() == namespace)
    }
}

/// The items of what should be a list.
fn each(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    /// The cluster tests cause every check that the page lists.
    #[test]
    fn every_check_is_documented() {
        let page = include_str!("../../docs/doctor.md");
        for check in super::Check::VARIANTS {
            assert!(page.contains(&format!("`{check}`")), "{check}");
        }
    }
}
