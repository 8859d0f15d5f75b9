//! Flags and kinds of value that several commands have.

use std::net::{SocketAddr, ToSocketAddrs};

use crate::k8s::objects;

#[derive(clap::Args)]
pub struct Addresses {
    /// Where kube-scheduler calls. Whoever can reach it can bind pods.
    #[arg(long, env = "TOPOSCHED_LISTEN", default_value = "127.0.0.1:9480", value_name = "ADDRESS", value_parser = address)]
    pub listen: SocketAddr,
    /// Where probes, metrics and the read-only API are served.
    #[arg(long, env = "TOPOSCHED_ADMIN_LISTEN", default_value = "127.0.0.1:9481", value_name = "ADDRESS", value_parser = address)]
    pub admin_listen: SocketAddr,
}

/// `host:port`, or `:port` for all interfaces. An IPv6 host needs no brackets.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let found = full.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "expected host:port, such as 127.0.0.1:9480".into())
}

pub fn name(text: &str) -> Result<String, &'static str> {
    objects::is_name(text).then(|| text.to_owned()).ok_or("not a Kubernetes name")
}

pub fn full_name(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, own) = text.split_once('/').ok_or("expected NAMESPACE/NAME")?;
    Ok((name(namespace)?, name(own)?))
}

/// kubectl passes it to any plugin.
#[derive(clap::Args)]
pub struct AnyNamespace {
    /// Has no effect, since cards are shared by all namespaces.
    #[arg(short, long, value_name = "NAME", hide = true)]
    namespace: Option<String>,
}
