//! `toposched serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::{Client, Cluster, Options};
use crate::objects::{self, LabelSelector};
use crate::server::{self, Ports};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster to serve. Without it: KUBECONFIG, ~/.kube/config, then the service account.
    #[arg(long, env = "TOPOSCHED_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The namespace of toposched's own ConfigMaps.
    #[arg(long, env = "TOPOSCHED_NAMESPACE", default_value = "toposched", value_parser = namespace)]
    namespace: String,
    /// The namespace of HAMi's ConfigMap hami-scheduler-device.
    #[arg(long, env = "TOPOSCHED_HAMI_NAMESPACE", default_value = "kube-system", value_parser = namespace)]
    hami_namespace: String,
    /// The policy in force while the ConfigMap toposched-policy does not exist.
    #[arg(long, env = "TOPOSCHED_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A label selector; accelerator pods are refused on all other nodes.
    #[arg(long, env = "TOPOSCHED_NODE_SELECTOR", value_name = "SELECTOR")]
    node_selector: Option<LabelSelector>,
    #[command(flatten)]
    addresses: Addresses,
}

#[derive(clap::Args)]
pub struct Addresses {
    /// Where kube-scheduler calls. Whoever can reach it can bind pods.
    #[arg(long, env = "TOPOSCHED_LISTEN", default_value = "127.0.0.1:9480", value_name = "ADDRESS", value_parser = address)]
    pub listen: SocketAddr,
    /// Where probes, metrics and the read-only API are served.
    #[arg(long, env = "TOPOSCHED_ADMIN_LISTEN", default_value = "127.0.0.1:9481", value_name = "ADDRESS", value_parser = address)]
    pub admin_listen: SocketAddr,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let options = Options {
        namespace: args.namespace,
        hami_namespace: args.hami_namespace,
        node_selector: args.node_selector.unwrap_or_default(),
        policies: args.policy.as_deref().map(super::policy::load).transpose()?.unwrap_or_default(),
    };
    let client = Client::connect(args.kubeconfig.as_deref()).await?;
    let cluster = Cluster::new(Arc::new(client), options);

    let ports = Ports::default();
    let Addresses { listen, admin_listen } = args.addresses;
    ports.open("extender", listen, server::extender_routes(cluster.clone())).await?;
    ports.open("admin API", admin_listen, server::admin_routes(cluster.clone())).await?;
    // Only now: a second process started by mistake must fail before it fences the first one's pods.
    cluster.start();

    stop.await;
    tracing::info!("shutting down");
    cluster.stop().await;
    ports.close().await;
    Ok(())
}

/// Listens from now on, and completes at the first SIGTERM or SIGINT.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// `host:port`, or `:port` for all interfaces.
fn address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let found = full.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "expected host:port, such as 127.0.0.1:9480".into())
}

fn namespace(text: &str) -> Result<String, &'static str> {
    objects::is_name(text).then(|| text.to_owned()).ok_or("not a namespace name")
}
