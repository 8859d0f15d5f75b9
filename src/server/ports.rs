//! Listening, and closing down.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::ListenerExt;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::RustlsAcceptor;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Certificate;

/// How long open requests get to finish once the ports are closed.
const DRAIN: Duration = Duration::from_secs(5);

/// The ports of one process, which close together.
#[derive(Default)]
pub struct Ports {
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Ports {
    /// Returns the address that was bound, which differs if `address` leaves the port to the system.
    pub async fn open(
        &self,
        what: &str,
        address: SocketAddr,
        routes: Router,
    ) -> anyhow::Result<SocketAddr> {
        let listener = listen(what, address).await?;
        let address = listener.local_addr()?;
        // The scheduler's loop waits for every reply, so none may sit in a send buffer.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = axum::serve(listener, routes)
            .with_graceful_shutdown(self.closing.clone().cancelled_owned());
        self.tasks.spawn(server.into_future());
        Ok(address)
    }

    pub async fn open_tls(
        &self,
        what: &str,
        address: SocketAddr,
        routes: Router,
        certificate: Certificate,
    ) -> anyhow::Result<()> {
        let listener = listen(what, address).await?.into_std()?;
        let acceptor =
            RustlsAcceptor::new(certificate.config.clone()).acceptor(NoDelayAcceptor::new());
        let handle = axum_server::Handle::new();
        let server = axum_server::from_tcp(listener)?.acceptor(acceptor).handle(handle.clone());
        self.tasks.spawn(server.serve(routes.into_make_service()));
        let closing = self.closing.clone();
        self.tasks.spawn(async move {
            closing.run_until_cancelled(certificate.keep_fresh()).await;
            handle.graceful_shutdown(None);
        });
        Ok(())
    }

    pub async fn close(self) {
        self.closing.cancel();
        self.tasks.close();
        if tokio::time::timeout(DRAIN, self.tasks.wait()).await.is_err() {
            tracing::warn!("dropping connections that are still open");
        }
    }
}

async fn listen(what: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address} for the {what}"))?;
    tracing::info!("serving the {what} on {}", listener.local_addr()?);
    Ok(listener)
}
