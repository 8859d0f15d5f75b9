//! `toposched policy`.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::output::{Output, print_json, table};
use super::source::Source;
use crate::policy::{self, Policies};
use crate::sync::unmatched_in_policy;
use crate::{text, yaml};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a policy, and print the policies that it would put in force. With a cluster, also check
    /// its node conditions against the nodes.
    Check {
        /// The bare YAML or the whole ConfigMap; `-` for standard input.
        file: PathBuf,
        #[command(flatten)]
        source: Box<Source>,
        #[command(flatten)]
        output: Output,
    },
    /// Print the JSON Schema of a policy file.
    Schema,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Check { file, source, output } => check(&file, &source, output).await,
        Command::Schema => print_json(&Policies::schema()),
    }
}

async fn check(file: &Path, source: &Source, output: Output) -> anyhow::Result<()> {
    let (policies, text) = read(file)?;
    if yaml::is_empty(&text) {
        eprintln!("warning: the file is empty, so the built-in policies would stay in force");
    } else if source.is_given() {
        let nodes = source.read().await?.snapshot.nodes;
        for warning in unmatched_in_policy(&policies.fault_rules(), &Vec::from_iter(&nodes)) {
            eprintln!("warning: {warning}");
        }
    }
    output.print(&policies, || {
        let rows = policies.iter().map(|(name, policy)| {
            let weights = policy.weights;
            [
                text::printable(name),
                weights.links.to_string(),
                weights.fragmentation.to_string(),
                weights.binpack.to_string(),
                weights.spread.to_string(),
                weights.fabric.to_string(),
                weights.health.to_string(),
                serde_json::json!(policy.cards).as_str().unwrap_or_default().into(),
            ]
        });
        table(
            ["POLICY", "LINKS", "FRAGMENTATION", "BINPACK", "SPREAD", "FABRIC", "HEALTH", "CARDS"],
            rows,
        )
    })
}

pub fn load(file: &Path) -> anyhow::Result<Policies> {
    Ok(read(file)?.0)
}

/// The policies and their text.
fn read(file: &Path) -> anyhow::Result<(Policies, String)> {
    let read = || {
        let text = yaml::read_document(file, policy::KEY)?;
        anyhow::Ok((Policies::parse(&text)?, text))
    };
    read().with_context(|| file.display().to_string())
}
