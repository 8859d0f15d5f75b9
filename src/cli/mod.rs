//! The commands.

mod demo;
mod doctor;
mod explain;
mod flags;
mod output;
mod policy;
mod serve;
mod signal;
mod simulate;
mod snapshot;
mod source;
mod status;
mod topology;

use std::ffi::OsString;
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
    /// Show each card's use and health, and how many pods still fit.
    Status(status::Args),
    /// Say where a pod or a job runs, or why it waits and what would help.
    Explain(explain::Args),
    /// Check the nodes, device plugins, webhooks and schedulers for problems. Exits 1 on an error.
    Doctor(doctor::Args),
    /// Save the cluster's state to a file, without environment variables or secrets.
    Snapshot(snapshot::Args),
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
    run(Cli::parse_from(subcommand_first(std::env::args_os().collect())).command).unwrap_or_else(
        |error| {
            eprintln!("error: {}", crate::text::inert(&format!("{error:#}")));
            ExitCode::FAILURE
        },
    )
}

/// kubectl's users also write its flags before the command.
fn subcommand_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut at = 1;
    while let Some(word) = words.get(at).and_then(|word| word.to_str()) {
        let is_its = |flag: &&str| {
            let is_short = !flag.starts_with("--");
            word.strip_prefix(flag)
                .is_some_and(|rest| is_short || rest.is_empty() || rest.starts_with('='))
        };
        let flags =
            ["-n", "--namespace", "--context", "--kubeconfig", "-o", "--output", "--snapshot"];
        let Some(flag) = flags.into_iter().find(is_its) else {
            words[1..=at].rotate_right(1);
            break;
        };
        at += if word == flag { 2 } else { 1 };
    }
    words
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    let level = match command {
        Command::Serve(_) => "warn,toposched=info",
        // What the engine would warn of is their finding, and the client's errors are theirs to report.
        Command::Doctor(_) | Command::Snapshot(_) => "off",
        _ => "warn,kube_client=off",
    };
    let filter = EnvFilter::try_from_env("TOPOSCHED_LOG").unwrap_or_else(|_| level.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match &command {
        Command::Serve(args) if matches!(args.log_format, output::Format::Json) => {
            logs.json().flatten_event(true).init()
        }
        _ => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    let mut runtime = match command {
        // On one thread, the allocator reuses the memory of the pods that have been read.
        Command::Status(_) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    runtime.enable_all().build()?.block_on(async {
        match command {
            Command::Serve(args) => serve::run(*args).await,
            Command::Demo(args) => demo::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Explain(args) => explain::run(args).await,
            Command::Doctor(args) => return doctor::run(args).await,
            Command::Snapshot(args) => snapshot::run(args).await,
            Command::Simulate(args) => simulate::run(args).await,
            Command::Policy(command) => policy::run(command).await,
            Command::Topology(command) => topology::run(command).await,
        }
        .map(|()| ExitCode::SUCCESS)
    })
}
