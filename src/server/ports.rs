//! Listening, within limits, and closing down.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::{Extension, Router};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use futures::FutureExt;
use hyper_util::rt::TokioTimer;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tower::Layer;

use crate::tasks::Tasks;

/// How long open requests get to finish once the ports are closed.
const DRAIN: Duration = Duration::from_secs(5);
/// On each port; twice the binds that may wait.
const MAX_CONNECTIONS: usize = 8192;
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// Longer than Go's clients keep an idle connection, so that they are the ones to close it.
const NEXT_REQUEST_WITHIN: Duration = Duration::from_secs(120);

/// The other end of a connection, which counts against the limit for as long as this lives.
#[derive(Clone)]
pub struct Caller {
    address: SocketAddr,
    _place: Arc<OwnedSemaphorePermit>,
}

impl Caller {
    pub fn is_local(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }
}

/// The ports of one process, which close together.
#[derive(Default)]
pub struct Ports {
    pub tasks: Tasks,
    closing: CancellationToken,
}

impl Ports {
    /// Returns the address that was bound, which differs if `address` leaves the port to the system.
    pub async fn open(
        &mut self,
        what: &'static str,
        address: SocketAddr,
        routes: Router,
        tls: Option<RustlsConfig>,
    ) -> anyhow::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {address} for the {what}"))?;
        let address = listener.local_addr()?;
        tracing::info!("serving the {what} on {address}");

        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let connect = tower::service_fn(move |address: SocketAddr| {
            let caller = places
                .clone()
                .try_acquire_owned()
                .map(|place| Caller { address, _place: Arc::new(place) });
            std::future::ready(caller.map(|caller| Extension(caller).layer(routes.clone())))
        });
        let handle = axum_server::Handle::new();
        let mut server = axum_server::from_tcp(listener.into_std()?)?
            .handle(handle.clone())
            .first_request_timeout(FIRST_REQUEST_WITHIN);
        server
            .http_builder()
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(NEXT_REQUEST_WITHIN);
        // The scheduler's loop waits for every reply, so none may sit in a send buffer.
        let no_delay = NoDelayAcceptor::new();
        let serving = match tls {
            None => server.acceptor(no_delay).serve(connect).boxed(),
            Some(tls) => {
                server.acceptor(RustlsAcceptor::new(tls).acceptor(no_delay)).serve(connect).boxed()
            }
        };
        let closed =
            self.closing.clone().cancelled_owned().map(move |()| handle.graceful_shutdown(None));
        self.tasks.spawn(what, serving.map(drop));
        self.tasks.spawn("shutdown", closed);
        Ok(address)
    }

    /// Runs a task that serves the ports, until they close.
    pub fn attend(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(name, self.closing.clone().run_until_cancelled_owned(task).map(drop));
    }

    pub async fn close(self) {
        self.closing.cancel();
        if tokio::time::timeout(DRAIN, self.tasks.join()).await.is_err() {
            tracing::warn!("dropping connections that are still open");
        }
    }
}
