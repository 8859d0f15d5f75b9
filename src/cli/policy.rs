//! `toposched policy`.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::output::{Output, print_json, table};
use crate::policy::{self, Policies};
use crate::{text, yaml};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a policy, and print the policies that it would put in force.
    Check {
        /// The bare YAML or the whole ConfigMap; `-` for standard input.
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Print the JSON Schema of a policy file.
    Schema,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Check { file, output } => check(&file, output),
        Command::Schema => print_json(&Policies::schema()),
    }
}

fn check(file: &Path, output: Output) -> anyhow::Result<()> {
    let policies = load(file)?;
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
    let load = || anyhow::Ok(Policies::parse(&yaml::read_document(file, policy::KEY)?)?);
    load().with_context(|| file.display().to_string())
}
