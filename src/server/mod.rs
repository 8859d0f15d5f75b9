//! The HTTP front ends: decode, call the engine, encode.

mod admin;
mod body;
mod extender;
mod metrics;
mod replies;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use admin::routes as admin_routes;
pub use extender::routes as extender_routes;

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
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address} for the {what}"))?;
        let address = listener.local_addr()?;
        tracing::info!("serving the {what} on {address}");
        // The scheduler's loop waits for every reply, so none may sit in a send buffer.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = axum::serve(listener, routes)
            .with_graceful_shutdown(self.closing.clone().cancelled_owned());
        self.tasks.spawn(server.into_future());
        Ok(address)
    }

    pub async fn close(self) {
        self.closing.cancel();
        self.tasks.close();
        if tokio::time::timeout(DRAIN, self.tasks.wait()).await.is_err() {
            tracing::warn!("dropping connections that are still open");
        }
    }
}
