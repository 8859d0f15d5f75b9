//! `toposched serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use clap::ArgAction;
use clap::builder::BoolishValueParser;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::{Client, Cluster, Options};
use crate::objects::{self, LabelSelector};
use crate::server::{self, Certificate, Ports};
use crate::vendor::hami::DeviceConfig;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster to serve. Without it: KUBECONFIG, ~/.kube/config, then the service account.
    #[arg(long, env = "TOPOSCHED_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The namespace of toposched's own ConfigMaps.
    #[arg(long, env = "TOPOSCHED_NAMESPACE", default_value = "toposched", value_parser = name)]
    namespace: String,
    /// The namespace of HAMi's device ConfigMap.
    #[arg(long, env = "TOPOSCHED_HAMI_NAMESPACE", default_value = "kube-system", value_parser = name)]
    hami_namespace: String,
    /// The name of that ConfigMap, which HAMi's chart derives from the release name.
    #[arg(long, env = "TOPOSCHED_HAMI_CONFIG", default_value = DeviceConfig::USUAL_NAME, value_name = "NAME", value_parser = name)]
    hami_config: String,
    /// The policy in force while the ConfigMap toposched-policy does not exist.
    #[arg(long, env = "TOPOSCHED_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A label selector; accelerator pods are refused on all other nodes.
    #[arg(long, env = "TOPOSCHED_NODE_SELECTOR", value_name = "SELECTOR")]
    node_selector: Option<LabelSelector>,
    /// Keep node totals of card memory, cores and the like in each node's status, for Volcano.
    #[arg(long, env = "TOPOSCHED_PUBLISH_CAPACITY", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = ArgAction::Set, value_name = "BOOL")]
    publish_capacity: bool,
    #[command(flatten)]
    addresses: Addresses,
    /// Where Volcano's extender plugin calls. Off unless given.
    #[arg(long, env = "TOPOSCHED_VOLCANO_LISTEN", value_name = "ADDRESS", value_parser = address)]
    volcano_listen: Option<SocketAddr>,
    /// Where the API server calls the Binding webhook, over TLS. Off unless given.
    #[arg(long, env = "TOPOSCHED_WEBHOOK_LISTEN", value_name = "ADDRESS", value_parser = address, requires_all = ["tls_cert", "tls_key"])]
    webhook_listen: Option<SocketAddr>,
    /// The webhook's certificate chain, in PEM. Reloaded when it changes.
    #[arg(long, env = "TOPOSCHED_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The webhook's private key, in PEM.
    #[arg(long, env = "TOPOSCHED_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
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
        publish_capacity: args.publish_capacity,
        hami_namespace: args.hami_namespace,
        hami_config: args.hami_config,
        node_selector: args.node_selector.unwrap_or_default(),
        policies: args.policy.as_deref().map(super::policy::load).transpose()?.unwrap_or_default(),
    };
    let client = Client::connect(args.kubeconfig.as_deref()).await?;
    let cluster = Cluster::new(Arc::new(client), options);

    let ports = Ports::default();
    let Addresses { listen, admin_listen } = args.addresses;
    ports.open("extender", listen, server::extender_routes(cluster.clone())).await?;
    ports.open("admin API", admin_listen, server::admin_routes(cluster.clone())).await?;
    if let Some(address) = args.volcano_listen {
        ports.open("Volcano bridge", address, server::volcano_routes(cluster.clone())).await?;
    }
    if let (Some(address), Some(cert), Some(key)) =
        (args.webhook_listen, args.tls_cert, args.tls_key)
    {
        let certificate = Certificate::load(cert, key).await?;
        ports
            .open_tls("webhook", address, server::webhook_routes(cluster.clone()), certificate)
            .await?;
    } else if args.volcano_listen.is_some() {
        tracing::warn!("without --webhook-listen, the pods that Volcano binds get no cards");
    }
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

pub fn name(text: &str) -> Result<String, &'static str> {
    objects::is_name(text).then(|| text.to_owned()).ok_or("not a Kubernetes name")
}
