//! The commands.

mod demo;
mod flags;
mod output;
mod policy;
mod serve;
mod signal;
mod simulate;
mod source;
mod topology;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

/// A topology-aware Kubernetes scheduler extender for accelerator clusters.
#[derive(Parser)]
#[command(name = "toposched", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the extender.
    Serve(Box<serve::Args>),
    /// Run the extender on a built-in cluster, and place a few pods there.
    Demo(demo::Args),
    /// Replay a workload through the engine, and compare policies.
    Simulate(simulate::Args),
    /// Work with policy files.
    #[command(subcommand)]
    Policy(policy::Command),
    /// Work with topology files.
    #[command(subcommand)]
    Topology(topology::Command),
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let level = if matches!(command, Command::Serve(_)) { "warn,toposched=info" } else { "warn" };
    let filter = EnvFilter::try_from_env("TOPOSCHED_LOG").unwrap_or_else(|_| level.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match &command {
        Command::Serve(args) if matches!(args.log_format, output::Format::Json) => {
            logs.json().flatten_event(true).init()
        }
        _ => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    tokio::runtime::Runtime::new()?.block_on(async {
        match command {
            Command::Serve(args) => serve::run(*args).await,
            Command::Demo(args) => demo::run(args).await,
            Command::Simulate(args) => simulate::run(args),
            Command::Policy(command) => policy::run(command),
            Command::Topology(command) => topology::run(command).await,
        }
    })
}
