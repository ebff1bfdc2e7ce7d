//! Accepting, in the place of Pingora's listening service.

use std::sync::Arc;
use std::{fmt, io, net};

use async_trait::async_trait;
use handclasp::Engine;
use handclasp::tokio::{Accepted, TlsAcceptor, TlsListener};
use pingora_core::apps::ServerApp;
use pingora_core::connectors::http::custom::Connector;
use pingora_core::protocols::Stream;
use pingora_core::protocols::l4::stream::DEFAULT_L4_WRITE_BUFFER_SIZE;
use pingora_core::server::{ListenFds, ShutdownWatch};
use pingora_core::services::Service;
use pingora_proxy::HttpProxy;
use tokio::net::TcpListener;

use crate::connection::Connection;
use crate::proxy::{VouchModule, Vouched};

/// Gives an application, such as `http_proxy(..)`, the connections of one port. It closes passthrough connections.
pub struct TlsService<A> {
    engine: Engine,
    port: String,
    socket: Option<net::TcpListener>,
    app: Arc<A>,
    close_idle: Option<bool>,
    write_buffer: usize,
}

impl<SV, C: Connector> TlsService<Vouched<HttpProxy<SV, C>>> {
    /// Serves the port of that name on a socket that you bound.
    ///
    /// Each request's host is checked, the identity headers that came with it are removed, and the true ones are set.
    ///
    /// # Errors
    ///
    /// If `engine` has no such port, or the socket cannot be made non-blocking.
    pub fn new(
        engine: &Engine,
        port: &str,
        socket: net::TcpListener,
        proxy: HttpProxy<SV, C>,
    ) -> io::Result<Self> {
        Self::for_proxy(engine, port, socket, Vouched::new(proxy, VouchModule { any_host: false }))
    }

    /// [`TlsService::new`] without the check of the host, for a forward proxy, whose requests name other servers.
    pub fn for_any_host(
        engine: &Engine,
        port: &str,
        socket: net::TcpListener,
        proxy: HttpProxy<SV, C>,
    ) -> io::Result<Self> {
        Self::for_proxy(engine, port, socket, Vouched::new(proxy, VouchModule { any_host: true }))
    }

    /// A proxy writes a reply's head and body apart, and counts on its stream to join them until it flushes.
    fn for_proxy(
        engine: &Engine,
        port: &str,
        socket: net::TcpListener,
        proxy: Vouched<HttpProxy<SV, C>>,
    ) -> io::Result<Self> {
        Ok(Self {
            write_buffer: DEFAULT_L4_WRITE_BUFFER_SIZE,
            ..Self::unchecked(engine, port, socket, proxy)?
        })
    }
}

impl<A> TlsService<A> {
    /// [`TlsService::new`] for any `ServerApp`, whose requests we do not see.
    ///
    /// If it speaks HTTP, it must call [`SessionExt::vouch`](crate::SessionExt::vouch) for each of them.
    pub fn unchecked(engine: &Engine, port: &str, socket: net::TcpListener, app: A) -> io::Result<Self> {
        // Pingora has no way to report a service that fails to start.
        TlsAcceptor::new(engine, port).map_err(io::Error::other)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            engine: engine.clone(),
            port: port.to_owned(),
            socket: Some(socket),
            app: Arc::new(app),
            close_idle: None,
            write_buffer: 0,
        })
    }

    /// See [`TlsAcceptor::close_idle`].
    #[must_use]
    pub fn close_idle(mut self, close: bool) -> Self {
        self.close_idle = Some(close);
        self
    }

    fn listen(&mut self) -> io::Result<TlsListener> {
        let socket = self.socket.take().ok_or_else(|| io::Error::other("it has run already"))?;
        let listener = TlsListener::new(&self.engine, &self.port, TcpListener::from_std(socket)?)
            .map_err(io::Error::other)?;
        Ok(self.close_idle.into_iter().fold(listener, TlsListener::close_idle))
    }
}

#[async_trait]
impl<A: ServerApp + Send + Sync + 'static> Service for TlsService<A> {
    async fn start_service(&mut self, _: Option<ListenFds>, shutdown: ShutdownWatch, _: usize) {
        let mut listener = match self.listen() {
            Ok(listener) => listener,
            Err(error) => return tracing::error!(port = self.port, %error, "the service cannot start"),
        };
        let (acceptor, mut watch) = (listener.acceptor().clone(), shutdown.clone());
        tokio::spawn(async move {
            _ = watch.wait_for(|is_due| *is_due).await;
            acceptor.shutdown();
        });
        while let Some(accepted) = listener.next().await {
            let Accepted::Tls(stream) = accepted else { continue };
            let (app, shutdown, write_buffer) = (self.app.clone(), shutdown.clone(), self.write_buffer);
            tokio::spawn(async move {
                let mut reusable = Some(Box::new(Connection::new(stream, write_buffer)) as Stream);
                while let Some(stream) = reusable {
                    reusable = app.process_new(stream, &shutdown).await;
                }
            });
        }
        self.app.cleanup().await;
    }

    fn name(&self) -> &str {
        &self.port
    }
}

impl<A> fmt::Debug for TlsService<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsService").field("port", &self.port).finish_non_exhaustive()
    }
}
