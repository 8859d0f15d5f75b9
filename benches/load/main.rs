//! Loads extenders in turn on a real control plane, all on loopback. See docs/performance.md.

#[macro_use]
#[allow(unused, reason = "the tests use the rest")]
#[path = "../../tests/cluster/harness/mod.rs"]
mod harness;

mod binds;
mod claims;
mod contender;
mod decisions;
mod echo;
mod plugin;

use clap::Parser;

use contender::Contender;
use harness::control_plane::ControlPlane;

#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    scenario: Option<Scenario>,
    /// Any other extender, with filter and bind at this loopback address. It is waited for, so
    /// start it on the kubeconfig that is printed.
    #[arg(long, global = true, value_name = "ADDRESS")]
    extender: Option<std::net::SocketAddr>,
    #[arg(long, global = true, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..=25))]
    runs: u8,
    /// Passed by cargo.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(clap::Subcommand)]
enum Scenario {
    /// Decision time and memory, as the cluster grows to each of these numbers of nodes.
    Decide {
        #[arg(required = true, value_parser = clap::value_parser!(u16).range(1..=5000))]
        nodes: Vec<u16>,
    },
    /// Pods bound a second through kube-scheduler.
    Burst,
    /// DRA claims under a stock kube-scheduler, and with toposched.
    Claims,
    /// Forty pods onto one node.
    Queue,
    /// A burst of slices through kube-scheduler and HAMi's real device plugin.
    Plugin {
        #[arg(value_parser = clap::value_parser!(u8).range(1..=50))]
        nodes: u8,
        #[arg(value_parser = clap::value_parser!(u16).range(1..=4000))]
        pods: u16,
        /// The pods ask for emptier nodes.
        #[arg(long)]
        spread: bool,
    },
    #[command(hide = true)]
    Echo { address: String },
}

#[tokio::main]
async fn main() {
    let Args { scenario, extender, runs, .. } = Args::parse();
    let scenario = match scenario {
        None => return eprintln!("the load benchmark runs only when a scenario is named"),
        Some(Scenario::Echo { address }) => return echo::serve(&address).await,
        Some(scenario) => scenario,
    };
    assert!(
        extender.is_none_or(|address| address.ip().is_loopback()),
        "load goes only to loopback"
    );
    let plane = ControlPlane::lease().await;
    let rival = extender
        .map(Contender::Other)
        .or(std::env::var_os("HAMI_BIN").map(|path| Contender::Hami(path.into())));
    match scenario {
        Scenario::Decide { nodes } => decisions::run(&plane, &nodes, rival, runs).await,
        Scenario::Claims => claims::run(&plane, runs).await,
        Scenario::Burst => binds::burst(&plane, rival, runs).await,
        Scenario::Plugin { nodes, pods, spread } => {
            let burst = plugin::Burst { nodes: nodes.into(), pods: pods.into(), spread };
            plugin::run(&plane, burst, rival, runs).await
        }
        _ => binds::queue(&plane, rival, runs).await,
    }
}

fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

/// Prints each figure's median over the runs, and its range.
fn report<const N: usize>(name: &str, labels: [&str; N], runs: &[[f64; N]]) {
    println!("{name}");
    for (at, label) in labels.iter().enumerate() {
        let [least, median, most] =
            [1, 50, 100].map(|percent| percentile(runs.iter().map(|run| run[at]), percent));
        println!("  {label:32} {median:10.3}   ({least:.3} to {most:.3})");
    }
}
