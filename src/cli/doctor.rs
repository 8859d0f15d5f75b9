//! `toposched doctor`.

use std::process::ExitCode;

use serde::Serialize;

use super::flags::AnyNamespace;
use super::output::{Output, paragraphs};
use super::source::Source;
use crate::doctor::{self, Finding, Migration, Severity};
use crate::sim::Sandbox;
use crate::snapshot::{DAEMON_SETS, NPU_POLICIES, WEBHOOKS};
use crate::text::{counted, line};

/// Of one check, in text.
const MAX_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespace: AnyNamespace,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Report {
    errors: usize,
    warnings: usize,
    findings: Vec<Finding>,
    /// The kinds whose checks were left out.
    unread: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    migration: Option<Migration>,
}

pub async fn run(Args { output, source, .. }: Args) -> anyhow::Result<ExitCode> {
    let snapshot = source.read().await?.snapshot;
    let (findings, migration) =
        doctor::examine(&snapshot, &*Sandbox::still(snapshot.clone()).await?);
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let unread = [DAEMON_SETS, WEBHOOKS, NPU_POLICIES]
        .into_iter()
        .filter(|kind| snapshot.unread.contains(kind));
    let unread = unread.filter_map(|kind| kind.split('.').next()).collect();
    let report = Report { errors, warnings: findings.len() - errors, findings, unread, migration };
    output.print(&report, || describe(&report, snapshot.nodes.len()))?;
    Ok(if errors > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn describe(
    Report { errors, warnings, findings, unread, migration }: &Report,
    nodes: usize,
) -> String {
    let alike = findings.chunk_by(|a, b| (a.severity, a.check) == (b.severity, b.check)).flat_map(
        |alike| {
            let shown = alike.iter().take(MAX_SHOWN).map(
                |Finding { severity, check, object, message, fix }| {
                    Some(format!("{severity} {check}: {object}\n  {message}\n  fix: {fix}"))
                },
            );
            let more = alike.len().saturating_sub(MAX_SHOWN);
            shown.chain([(more > 0)
                .then(|| format!("... and {more} more of {}; -o json has all.", alike[0].check))])
        },
    );
    let mut total = format!(
        "{} and {} on {}.",
        counted(*errors, "error"),
        counted(*warnings, "warning"),
        counted(nodes, "node")
    );
    if !unread.is_empty() {
        total += &format!(
            " These kinds could not be read, and were not checked: {}.",
            unread.join(", ")
        );
    }
    let migration = migration.as_ref().map(|Migration { step, state, next }| {
        line(&format!("Moving from HAMi, {step} of 3 steps done: {state}."))
            + "\n  next: "
            + &line(next)
    });
    paragraphs(alike.chain([migration, Some(total)]))
}
