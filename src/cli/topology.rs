//! `toposched topology`.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::json;

use super::output::Output;
use crate::topology::{self, Topology};
use crate::yaml;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a topology file.
    Check {
        /// The bare YAML or the whole ConfigMap; `-` for standard input.
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
}

pub fn run(Command::Check { file, output }: Command) -> anyhow::Result<()> {
    let load = || anyhow::Ok(Topology::parse(&yaml::read_document(&file, topology::KEY)?)?);
    let topology = load().with_context(|| file.display().to_string())?;
    let (machines, profiles) = topology.summary();
    let entries: Vec<_> = machines.iter().map(|profile| json!({"profile": profile})).collect();
    output.print(&json!({"machines": entries, "profiles": profiles}), || {
        format!("valid: {} under machines, {} under profiles", machines.len(), profiles.len())
    })
}
