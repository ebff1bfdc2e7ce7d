//! Accepting, in the place of Pingora's listening service.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use handclasp::Engine;
use handclasp::tokio::{HttpListener, TlsAcceptor, TlsListener};
use pingora_core::apps::ServerApp;
use pingora_core::connectors::http::custom::Connector;
use pingora_core::protocols::l4::stream::DEFAULT_L4_WRITE_BUFFER_SIZE;
use pingora_core::protocols::{ALPN, Stream};
use pingora_core::server::{ListenFds, ShutdownWatch};
use pingora_core::services::Service;
use pingora_proxy::HttpProxy;
use tokio::sync::watch;

use crate::connection::{Connection, alpn};
use crate::endpoint::{Endpoint, Socket};
use crate::proxy::Vouched;

/// Gives an application, such as `http_proxy(..)`, the connections of one port. It closes passthrough connections.
pub struct TlsService<A> {
    engine: Engine,
    port: String,
    socket: Socket,
    app: Arc<A>,
    close_idle: Option<bool>,
    write_buffer: usize,
    /// Whether its application is a proxy, whose HTTP requests we see.
    is_checked: bool,
}

impl<SV, C: Connector> TlsService<Vouched<HttpProxy<SV, C>>> {
    /// Serves the port of that name at an address, such as `"0.0.0.0:443"`, or on a socket that you bound.
    ///
    /// Each request's host is checked, the identity headers that came with it are removed, and the true ones are set.
    ///
    /// # Errors
    ///
    /// If `engine` has no such port, or the address cannot be bound. One that is in use is no error yet, since `--upgrade`
    /// may hand it over. If that does not happen, the service tries it for 30 seconds and then panics, as Pingora's own do.
    pub fn new(
        engine: &Engine,
        port: &str,
        endpoint: impl Into<Endpoint>,
        proxy: HttpProxy<SV, C>,
    ) -> io::Result<Self> {
        Self::for_proxy(engine, port, endpoint.into(), proxy, false)
    }

    /// [`TlsService::new`] without the check of the host, for a forward proxy, whose requests name other servers.
    pub fn for_any_host(
        engine: &Engine,
        port: &str,
        endpoint: impl Into<Endpoint>,
        proxy: HttpProxy<SV, C>,
    ) -> io::Result<Self> {
        Self::for_proxy(engine, port, endpoint.into(), proxy, true)
    }

    fn for_proxy(
        engine: &Engine,
        port: &str,
        endpoint: Endpoint,
        proxy: HttpProxy<SV, C>,
        any_host: bool,
    ) -> io::Result<Self> {
        let is_custom = proxy.server_options.as_ref().is_some_and(|options| options.force_custom);
        let mut service = Self::unchecked(engine, port, endpoint, Vouched::new(proxy, any_host))?;
        // A proxy writes a reply's head and body apart, and counts on its stream to join them until it flushes.
        service.write_buffer = DEFAULT_L4_WRITE_BUFFER_SIZE;
        service.is_checked = !is_custom;
        Ok(service)
    }
}

impl<A> TlsService<A> {
    /// [`TlsService::new`] for any `ServerApp`, whose requests we do not see.
    ///
    /// If it speaks HTTP, it must call [`SessionExt::vouch`](crate::SessionExt::vouch) for each of them. We cannot tell
    /// whether it does, so it serves no one on a socket with tenants.
    pub fn unchecked(engine: &Engine, port: &str, endpoint: impl Into<Endpoint>, app: A) -> io::Result<Self> {
        // Pingora has no way to report a service that fails to start.
        TlsAcceptor::new(engine, port).map_err(io::Error::other)?;
        Ok(Self {
            engine: engine.clone(),
            port: port.to_owned(),
            socket: endpoint.into().into_socket()?,
            app: Arc::new(app),
            close_idle: None,
            write_buffer: 0,
            is_checked: false,
        })
    }

    /// See [`TlsAcceptor::close_idle`].
    #[must_use]
    pub fn close_idle(mut self, close: bool) -> Self {
        self.close_idle = Some(close);
        self
    }

    /// Its address, with the number that the system chose if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.socket.address
    }

    async fn listen(&mut self, table: Option<&ListenFds>) -> io::Result<HttpListener> {
        let socket = self.socket.open(table).await?;
        let listener = TlsListener::new(&self.engine, &self.port, socket).map_err(io::Error::other)?;
        let listener = self.close_idle.into_iter().fold(listener, TlsListener::close_idle);
        Ok(if self.is_checked {
            HttpListener::new(listener)
        } else {
            HttpListener::for_any_protocol(listener)
        })
    }
}

#[async_trait]
impl<A: ServerApp + Send + Sync + 'static> Service for TlsService<A> {
    async fn start_service(&mut self, table: Option<ListenFds>, mut shutdown: ShutdownWatch, _: usize) {
        let mut listener = self.listen(table.as_ref()).await.unwrap_or_else(|error| {
            table.iter().for_each(|table| self.socket.withdraw(table));
            panic!("the port {} cannot listen on {}: {error}", self.port, self.socket.address)
        });
        let (acceptor, winding_down) = (listener.acceptor().clone(), listener.winding_down());
        // The application is told when our drain begins, whether Pingora or the engine began it.
        let (tell_app, draining) = watch::channel(false);
        let accepting = async {
            while let Some(mut stream) = listener.next().await {
                if !self.is_checked {
                    stream.mark_unchecked(
                        "`TlsService::new` and an `HttpProxy` in the place of `TlsService::unchecked`",
                    );
                } else if matches!(alpn(stream.session()), Some(ALPN::Custom(_))) {
                    stream.mark_unchecked("only `h2` and `http/1.1` in its `alpn`");
                }
                let (app, draining, write_buffer) = (self.app.clone(), draining.clone(), self.write_buffer);
                tokio::spawn(async move {
                    let mut reusable = Some(Box::new(Connection::new(stream, write_buffer)) as Stream);
                    while let Some(stream) = reusable {
                        reusable = app.process_new(stream, &draining).await;
                    }
                });
            }
        };
        let stopping = async {
            let is_signalled = async { shutdown.wait_for(|is_due| *is_due).await.map(drop) };
            tokio::select! {
                // Pingora ends what is left when its grace period is over.
                _ = is_signalled => acceptor.shutdown_within(Duration::MAX),
                () = acceptor.draining() => {}
            }
            acceptor.draining().await;
            table.iter().for_each(|table| self.socket.withdraw(table));
            tell_app.send_replace(true);
            winding_down.await;
            self.app.cleanup().await;
        };
        tokio::join!(accepting, stopping);
    }

    fn name(&self) -> &str {
        &self.port
    }

    fn listen_addresses(&self) -> Option<Vec<String>> {
        Some(vec![self.socket.key()])
    }
}

impl<A> fmt::Debug for TlsService<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsService").field("port", &self.port).finish_non_exhaustive()
    }
}
