//! A certificate that can be replaced while it is served.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;

const POLL: Duration = Duration::from_secs(1);

/// A certificate chain and its key.
type Pem = [Vec<u8>; 2];

pub struct Certificate {
    pub config: RustlsConfig,
    /// What is being served.
    pem: Pem,
}

impl Certificate {
    pub async fn new(pem: Pem) -> anyhow::Result<Self> {
        let [cert, key] = pem.each_ref().map(|pem| without_mark(pem));
        Ok(Self { config: RustlsConfig::from_pem(cert, key).await?, pem })
    }

    pub async fn load(files: &[PathBuf; 2]) -> anyhow::Result<Self> {
        let [cert, key] = files.each_ref().map(|file| file.display());
        let certificate = Self::new(read(files).await?).await;
        certificate
            .with_context(|| format!("{cert} and {key} are not a PEM certificate and its key"))
    }

    pub async fn replace(&mut self, pem: Pem) -> anyhow::Result<()> {
        if pem != self.pem {
            let [cert, key] = pem.each_ref().map(|pem| without_mark(pem));
            self.config.reload_from_pem(cert, key).await?;
            self.pem = pem;
            tracing::info!("reloaded the TLS certificate");
        }
        Ok(())
    }

    /// Compares contents, because the kubelet rotates a Secret by swapping a symbolic link.
    pub async fn follow(mut self, files: [PathBuf; 2]) {
        let mut seen = self.pem.clone();
        loop {
            tokio::time::sleep(POLL).await;
            if let Ok(pem) = read(&files).await
                && std::mem::replace(&mut seen, pem.clone()) != pem
                && let Err(error) = self.replace(pem).await
            {
                tracing::warn!(%error, "the new TLS certificate is unusable; keeping the old one");
            }
        }
    }
}

async fn read([cert, key]: &[PathBuf; 2]) -> anyhow::Result<Pem> {
    let read = async |path: &PathBuf| {
        tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))
    };
    Ok([read(cert).await?, read(key).await?])
}

/// Without the byte order mark that some editors add.
fn without_mark(bytes: &[u8]) -> Vec<u8> {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).to_vec()
}
