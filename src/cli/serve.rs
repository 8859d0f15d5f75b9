//! `toposched serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use clap::ArgAction;
use clap::builder::BoolishValueParser;

use super::flags::{Addresses, address, full_name, name};
use super::output::Format;
use super::signal::stop_signal;
use crate::app::App;
use crate::bootstrap::{Bootstrap, Names};
use crate::device::hami::DeviceConfig;
use crate::k8s::objects::LabelSelector;
use crate::k8s::{Client, Peer};
use crate::options::{Options, USUAL_NAME};
use crate::server::{Certificate, Ports, Replica, Secret};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster to serve. Without it: KUBECONFIG, ~/.kube/config, then the service account.
    #[arg(long, env = "TOPOSCHED_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The namespace of toposched's own ConfigMaps.
    #[arg(long, env = "TOPOSCHED_NAMESPACE", default_value = USUAL_NAME, value_parser = name)]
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
    /// Let Volcano's preemption and queues count cards: give its pods a request for the resource
    /// toposched.io/millicards, in thousandths of a card, and publish each node's total.
    /// It implies --publish-capacity.
    #[arg(long, env = "TOPOSCHED_MILLICARDS", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = ArgAction::Set, value_name = "BOOL")]
    millicards: bool,
    /// Give each pod that waits for cards a placeholder pod in our namespace, for which
    /// cluster-autoscaler adds a node. It implies --publish-capacity.
    #[arg(long, env = "TOPOSCHED_PLACEHOLDERS", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = ArgAction::Set, value_name = "BOOL")]
    placeholders: bool,
    /// Export metrics with a series for each pod. Set it to false to spare Prometheus on a large cluster.
    #[arg(long, env = "TOPOSCHED_POD_METRICS", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true", action = ArgAction::Set, value_name = "BOOL")]
    pod_metrics: bool,
    /// Share a Lease with other replicas, so that exactly one grants cards.
    #[arg(long, env = "TOPOSCHED_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = ArgAction::Set, value_name = "BOOL")]
    leader_elect: bool,
    /// Where other replicas reach this one while it leads. Across hosts, give this host's own address.
    #[arg(long, env = "TOPOSCHED_PEER_LISTEN", default_value = "127.0.0.1:0", value_name = "ADDRESS", value_parser = address)]
    peer_listen: SocketAddr,
    /// The schedulerName that the admission webhook sets on pods that ask for cards.
    #[arg(long, env = "TOPOSCHED_SCHEDULER_NAME", default_value = USUAL_NAME, value_name = "NAME", value_parser = name)]
    scheduler_name: String,
    /// Choose the devices of this DRA driver's claims, such as gpu.nvidia.com. Repeat it for each
    /// driver. It needs the webhook /admit/claim.
    #[arg(long, env = "TOPOSCHED_DRA_DRIVER", value_name = "NAME", value_delimiter = ',', value_parser = name)]
    dra_driver: Vec<String>,
    /// Holds a secret that Volcano must have in its URL prefix, as http://volcano:SECRET@HOST/volcano.
    #[arg(long, env = "TOPOSCHED_VOLCANO_SECRET_FILE", value_name = "FILE")]
    volcano_secret_file: Option<PathBuf>,
    /// Holds the secret of /admit/binding/SECRET and /admit/claim/SECRET. Without it, only loopback
    /// may call those.
    #[arg(long, env = "TOPOSCHED_WEBHOOK_SECRET_FILE", value_name = "FILE")]
    webhook_secret_file: Option<PathBuf>,
    /// Take both of those secrets from this Secret, under the keys volcano and webhook, and write
    /// them into the chart's webhooks. The Secret toposched is created if it is missing.
    #[arg(long, env = "TOPOSCHED_SECRET", value_name = "NAME", value_parser = name)]
    #[arg(conflicts_with_all = ["volcano_secret_file", "webhook_secret_file"])]
    secret: Option<String>,
    /// Take the webhooks' certificate from this Secret, and write its authority into the chart's
    /// webhooks. The Secret toposched-tls is created if it is missing.
    #[arg(long, env = "TOPOSCHED_TLS_SECRET", value_name = "NAME", value_parser = name)]
    #[arg(requires = "secret", group = "certificate")]
    tls_secret: Option<String>,
    /// Keep the URL and secret up to date in this configuration of Volcano's, once it calls toposched.
    #[arg(long, env = "TOPOSCHED_VOLCANO_CONFIG", value_name = "NAMESPACE/NAME", value_parser = full_name, requires = "secret")]
    volcano_config: Option<(String, String)>,
    /// How to write logs.
    #[arg(long, env = "TOPOSCHED_LOG_FORMAT", value_enum, default_value_t = Format::Text, ignore_case = true)]
    pub log_format: Format,
    #[command(flatten)]
    addresses: Addresses,
    /// Where Volcano's extender plugin calls. Off unless given.
    #[arg(long, env = "TOPOSCHED_VOLCANO_LISTEN", value_name = "ADDRESS", value_parser = address)]
    volcano_listen: Option<SocketAddr>,
    /// Where the API server calls the webhooks, over TLS. Off unless given.
    #[arg(long, env = "TOPOSCHED_WEBHOOK_LISTEN", value_name = "ADDRESS", value_parser = address, requires = "certificate")]
    webhook_listen: Option<SocketAddr>,
    /// The webhook's certificate chain, in PEM. Reloaded when it changes.
    #[arg(
        long,
        env = "TOPOSCHED_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key",
        group = "certificate"
    )]
    tls_cert: Option<PathBuf>,
    /// The webhook's private key, in PEM.
    #[arg(long, env = "TOPOSCHED_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop_signal()?);
    let options = Options {
        namespace: args.namespace,
        publish_capacity: args.publish_capacity || args.millicards || args.placeholders,
        pod_metrics: args.pod_metrics,
        placeholders: args.placeholders,
        annotates_volcano_pods: args.secret.is_some() && args.volcano_listen.is_some(),
        yields_to_hami: true,
        millicards: args.millicards,
        scheduler_name: args.scheduler_name,
        dra_drivers: args.dra_driver,
        hami_namespace: args.hami_namespace,
        hami_config: args.hami_config,
        node_selector: args.node_selector.unwrap_or_default(),
        policies: args.policy.as_deref().map(super::policy::load).transpose()?.unwrap_or_default(),
    };
    let mut ports = Ports::default();
    let mut secret = |file: Option<PathBuf>| {
        let secret = file.as_deref().map(Secret::read).transpose()?;
        if let Some((secret, file)) = secret.clone().zip(file) {
            ports.attend("secret", secret.follow(file));
        }
        anyhow::Ok(secret)
    };
    let (mut volcano_secret, mut webhook_secret) =
        (secret(args.volcano_secret_file)?, secret(args.webhook_secret_file)?);
    let mut tls = None;
    if let (Some(_), Some(cert), Some(key)) = (args.webhook_listen, args.tls_cert, args.tls_key) {
        let files = [cert, key];
        let certificate = Certificate::load(&files).await?;
        tls = Some(certificate.config.clone());
        ports.attend("certificate", certificate.follow(files));
    }
    let client = Client::connect(args.kubeconfig.as_deref(), None).await?;
    let app = App::new(Arc::new(client.clone()), options.clone());
    let replica = Replica::new(app.clone(), !args.leader_elect);

    let Addresses { listen, admin_listen } = args.addresses;
    if !listen.ip().is_loopback() {
        tracing::warn!("--listen is not on loopback; whoever reaches it can bind pods");
    }
    ports.open("extender", listen, replica.extender_routes(), None).await?;
    ports.open("admin API", admin_listen, replica.admin_routes(), None).await?;
    if let Some(secret) = args.secret {
        let (namespace, tls_secret, volcano_config) =
            (options.namespace.clone(), args.tls_secret, args.volcano_config);
        let bootstrap = tokio::select! {
            done = Bootstrap::start(&client, Names { namespace, secret, tls_secret, volcano_config }) => done,
            () = &mut stop => return Ok(()),
        };
        volcano_secret = Some(bootstrap.volcano_secret.clone());
        webhook_secret = Some(bootstrap.webhook_secret.clone());
        tls = tls.or(bootstrap.certificate.as_ref().map(|it| it.config.clone()));
        ports.attend("bootstrap", bootstrap.run(replica.clone()));
    }
    if let Some(address) = args.volcano_listen {
        ports.open("Volcano bridge", address, replica.volcano_routes(volcano_secret), None).await?;
    }
    if let Some(address) = args.webhook_listen {
        ports.open("webhooks", address, replica.webhook_routes(webhook_secret), tls).await?;
    } else if args.volcano_listen.is_some() {
        tracing::warn!("without --webhook-listen, the pods that Volcano binds get no cards");
    } else if !options.dra_drivers.is_empty() {
        tracing::warn!("without --webhook-listen, the scheduler picks the devices of claims");
    }

    if args.leader_elect {
        ensure!(
            !args.peer_listen.ip().is_unspecified(),
            "--peer-listen must be an address that other replicas can call"
        );
        let token = Secret::random()?;
        let address = ports
            .open("other replicas", args.peer_listen, replica.peer_routes(token.clone()), None)
            .await?;
        let own = Peer { address: address.to_string(), token: token.reveal() };
        ports.tasks.supervise(replica.take_turns(&client, &options, &own, stop)).await??;
    } else {
        // Only now: a second process started by mistake must fail before it fences the first one's pods.
        let mut tasks = app.start();
        ports.tasks.supervise(tasks.supervise(stop)).await??;
        app.binder.stop().await;
        tasks.stop().await;
    }
    tracing::info!("shutting down");
    ports.close().await;
    Ok(())
}
