//! A certificate that is picked up again when its files change.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;

const POLL: Duration = Duration::from_secs(1);

pub struct Certificate {
    pub config: RustlsConfig,
    files: [PathBuf; 2],
    /// The certificate and key that were last read, whether or not they were usable.
    seen: [Vec<u8>; 2],
}

impl Certificate {
    pub async fn load(cert: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        let seen = [read(&cert).await?, read(&key).await?];
        let [cert_pem, key_pem] = seen.clone();
        let config = RustlsConfig::from_pem(cert_pem, key_pem).await;
        let config = config.with_context(|| {
            format!(
                "{} and {} are not a PEM certificate and its key",
                cert.display(),
                key.display()
            )
        })?;
        Ok(Self { config, files: [cert, key], seen })
    }

    /// Compares contents, because the kubelet rotates a Secret by swapping a symbolic link.
    pub async fn keep_fresh(mut self) {
        loop {
            tokio::time::sleep(POLL).await;
            let (Ok(cert), Ok(key)) = (read(&self.files[0]).await, read(&self.files[1]).await)
            else {
                continue;
            };
            if [&cert, &key] != self.seen.each_ref() {
                self.seen = [cert.clone(), key.clone()];
                match self.config.reload_from_pem(cert, key).await {
                    Ok(()) => tracing::info!("reloaded the TLS certificate"),
                    Err(error) => {
                        tracing::warn!(%error, "the new TLS certificate is unusable; keeping the old one")
                    }
                }
            }
        }
    }
}

/// Without the byte order mark that some editors add.
async fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes =
        tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
