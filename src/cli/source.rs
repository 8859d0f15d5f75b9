//! The cluster that a read-only command looks at.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::flags::name;
use crate::k8s::Client;
use crate::k8s::objects::LabelSelector;
use crate::snapshot::{Settings, Snapshot};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Source {
    /// The cluster to read. Without it: KUBECONFIG, ~/.kube/config, then the service account.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use.
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Read a snapshot, or the output of `kubectl get nodes,pods,configmaps -A -o json` or `-o yaml`.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kubeconfig", "context"])]
    snapshot: Option<PathBuf>,
    /// The namespace of toposched's own ConfigMaps. This and the next four are otherwise taken from
    /// the toposched that is installed.
    #[arg(long, env = "TOPOSCHED_NAMESPACE", value_name = "NAME", value_parser = name)]
    toposched_namespace: Option<String>,
    /// The namespace of HAMi's device ConfigMap.
    #[arg(long, value_name = "NAME", value_parser = name)]
    hami_namespace: Option<String>,
    /// The name of that ConfigMap.
    #[arg(long, value_name = "NAME", value_parser = name)]
    hami_config: Option<String>,
    /// A label selector for the nodes that are toposched's.
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    node_selector: Option<String>,
    /// A DRA driver whose devices toposched chooses. Where none is installed: all that it knows.
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    dra_driver: Vec<String>,
}

/// A cluster, and the namespace that kubectl would use there.
pub struct Reading {
    pub snapshot: Snapshot,
    pub namespace: String,
}

impl Source {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || self.snapshot.is_some()
    }

    pub fn file(&self) -> Option<&Path> {
        self.snapshot.as_deref()
    }

    pub async fn read(&self) -> anyhow::Result<Reading> {
        let settings = Settings {
            namespace: self.toposched_namespace.clone(),
            hami_namespace: self.hami_namespace.clone(),
            hami_config: self.hami_config.clone(),
            node_selector: self.node_selector.clone(),
            scheduler_name: None,
            dra_drivers: Some(self.dra_driver.join(",")).filter(|it| !it.is_empty()),
        };
        if let Some(path) = &self.snapshot {
            return Ok(Reading {
                snapshot: read_file(path, settings)?,
                namespace: "default".into(),
            });
        }
        let client = Client::connect(self.kubeconfig.as_deref(), self.context.clone()).await?;
        Ok(Reading {
            snapshot: Snapshot::take(&client, settings).await?,
            namespace: client.default_namespace().into(),
        })
    }
}

pub fn read_file(path: &Path, settings: Settings) -> anyhow::Result<Snapshot> {
    Snapshot::read(path, settings).with_context(|| path.display().to_string())
}

fn selector(text: &str) -> Result<String, String> {
    text.parse::<LabelSelector>().map(|_| text.to_owned())
}
