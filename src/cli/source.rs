//! The cluster that a read-only command looks at.

use std::path::PathBuf;

use crate::cluster::{Client, Options};
use crate::sim::Snapshot;

#[derive(clap::Args)]
pub struct Source {
    /// The cluster to read. Without it: KUBECONFIG, ~/.kube/config, then the service account.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The namespace of toposched's own ConfigMaps.
    #[arg(long, env = "TOPOSCHED_NAMESPACE", default_value = "toposched", value_name = "NAME", value_parser = super::flags::name)]
    toposched_namespace: String,
}

impl Source {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some()
    }

    pub fn options(&self) -> Options {
        Options { namespace: self.toposched_namespace.clone(), ..Options::default() }
    }

    pub async fn read(&self) -> anyhow::Result<Snapshot> {
        let client = Client::connect(self.kubeconfig.as_deref()).await?;
        Snapshot::take(&client, &self.options()).await
    }
}
