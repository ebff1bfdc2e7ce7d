//! A UDP socket that serves one port.

use std::net::{SocketAddr, UdpSocket};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;

use handclasp::quic::{Acceptor, Answer, Newcomer};
use handclasp::tokio::TlsAcceptor;
use handclasp::{Decision, Diagnostic, Diagnostics, Engine, Hello, Moment};
use parking_lot::Mutex;
use quinn::{Endpoint, EndpointConfig, Incoming, ServerConfig, TokioRuntime, TransportConfig, VarInt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use crate::Connection;
use crate::task::{Task, Terms, end};
use crate::tls::{Config, VERSION};

/// Accepts QUIC connections on a UDP socket, and gives those whose clients the port admits.
///
/// Dropping it ends the accepting. Connections that it has given go on.
#[derive(Debug)]
pub struct QuicListener {
    acceptor: Arc<TlsAcceptor>,
    address: SocketAddr,
    endpoint: Endpoint,
    admitted: mpsc::UnboundedReceiver<Connection>,
    intake: AbortHandle,
}

/// The settings of a [`QuicListener`].
#[derive(Debug)]
#[must_use]
pub struct Builder {
    quic: Acceptor,
    terms: Terms,
    transport: TransportConfig,
}

impl QuicListener {
    /// Serves HTTP/3 for the port of that name. Call it within a tokio runtime.
    ///
    /// # Errors
    ///
    /// As for [`QuicListener::builder`] and [`Builder::listen`].
    pub fn new(engine: &Engine, port: &str, socket: UdpSocket) -> Result<Self, Diagnostics> {
        Ok(Self::builder(engine, port, ["h3"])?.listen(socket)?)
    }

    /// For the port of that name, with these ALPN protocols, best first.
    ///
    /// # Errors
    ///
    /// If there is no such port, or it has what [QUIC cannot serve](Acceptor::new).
    pub fn builder(
        engine: &Engine,
        port: &str,
        alpn: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Builder, Diagnostics> {
        let (acceptor, alpn) = (TlsAcceptor::new(engine, port)?, Vec::from_iter(alpn));
        let (quic, mut transport) = (acceptor.quic(&alpn)?, TransportConfig::default());
        transport.datagram_receive_buffer_size(None);
        let is_http3 = alpn.iter().any(|each| each.as_ref() == b"h3");
        Ok(Builder {
            quic,
            terms: Terms { acceptor: acceptor.into(), is_http3, receive_window: VarInt::from_u32(8 << 20) },
            transport,
        })
    }

    /// The next admitted client. There is none once a shutdown has stopped the accepting, and the last handshake has ended.
    ///
    /// Handshakes go on between calls, and it is safe to cancel. A failure is counted and observed, and is not given here.
    pub async fn next(&mut self) -> Option<Connection> {
        loop {
            // One may have been shut out while it waited here, and quinn would still give what it had sent.
            let connection = self.admitted.recv().await?;
            if connection.close_reason() != Some(quinn::ConnectionError::LocallyClosed) {
                return Some(connection);
            }
        }
    }

    /// The address of its socket.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// For this listener's stats and its shutdown, as on TCP.
    pub fn acceptor(&self) -> &TlsAcceptor {
        &self.acceptor
    }
}

impl Drop for QuicListener {
    fn drop(&mut self) {
        self.intake.abort();
        self.endpoint.set_server_config(None);
    }
}

impl Builder {
    /// Has `decide` asked about each hello, before any key work. It runs under a lock of the whole socket, so keep it quick.
    pub fn on_hello(mut self, decide: impl Fn(&mut Hello) -> Decision + Send + Sync + 'static) -> Self {
        self.quic = self.quic.on_hello(decide);
        self
    }

    /// Changes quinn's settings for each connection. They start as quinn's own, but with no datagrams. The receive window is
    /// [set apart](Builder::receive_window).
    pub fn transport(mut self, change: impl FnOnce(&mut TransportConfig)) -> Self {
        change(&mut self.transport);
        self
    }

    /// How many unread bytes an admitted client's streams may hold together. It is 8 MiB, and 32 KiB while hooks decide.
    pub fn receive_window(mut self, bytes: u32) -> Self {
        self.terms.receive_window = bytes.into();
        self
    }

    /// Starts to accept on `socket`.
    ///
    /// # Errors
    ///
    /// If the socket cannot be used.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn listen(mut self, socket: UdpSocket) -> Result<QuicListener, Diagnostic> {
        self.transport.receive_window(VarInt::from_u32(32 << 10));
        let (mut config, mut versions) =
            (ServerConfig::with_crypto(Arc::new(Config::default())), EndpointConfig::default());
        versions.supported_versions(vec![VERSION]);
        // A session's peer, and the cap on each source, hold for one address.
        config.migration(false).transport_config(self.transport.into());
        config.max_incoming(1024).incoming_buffer_size(128 << 10).incoming_buffer_size_total(8 << 20);
        let unusable = |error| {
            Diagnostic::error(
                "cannot_bind",
                format!("cannot use the socket given: {error}"),
                "give a bound UDP socket",
            )
        };
        let address = socket.local_addr().map_err(unusable)?;
        let endpoint = Endpoint::new(versions, Some(config.clone()), socket, Arc::new(TokioRuntime))
            .map_err(unusable)?;
        let ((sender, admitted), acceptor) = (mpsc::unbounded_channel(), self.terms.acceptor.clone());
        let intake = Intake { quic: self.quic, config, admitted: Some(sender), terms: self.terms };
        let intake = tokio::spawn(intake.run(endpoint.clone())).abort_handle();
        Ok(QuicListener { acceptor, address, endpoint, admitted, intake })
    }
}

struct Intake {
    quic: Acceptor,
    config: ServerConfig,
    /// None once a shutdown has stopped the accepting. The caps bound what waits in it.
    admitted: Option<mpsc::UnboundedSender<Connection>>,
    terms: Terms,
}

impl Intake {
    async fn run(mut self, endpoint: Endpoint) {
        let acceptor = self.terms.acceptor.clone();
        let mut draining = pin!(acceptor.draining());
        loop {
            tokio::select! {
                biased;
                () = &mut draining, if self.admitted.is_some() => self.admitted = None,
                incoming = endpoint.accept() => match incoming {
                    // The observer runs in there, and its panic must not end the accepting.
                    Some(incoming) => drop(catch_unwind(AssertUnwindSafe(|| self.take(incoming)))),
                    None => return,
                },
            }
            // quinn's queue does not count against tokio's budget, and a flood must not starve open connections.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn take(&self, incoming: Incoming) {
        let mut newcomer = Newcomer::new(incoming.remote_address());
        (newcomer.is_proven, newcomer.local_address) =
            (incoming.remote_address_validated(), incoming.local_ip());
        let (tls, admitted) = match (self.quic.answer(newcomer, Moment::now()), &self.admitted) {
            (Answer::Accept(tls), Some(admitted)) => (Arc::new(Mutex::new(tls)), admitted.clone()),
            (Answer::Retry, _) => return drop(incoming.retry()),
            (Answer::Accept(_) | Answer::Refuse(_), _) => return incoming.refuse(),
        };
        let ((holder, held), mut config) = (oneshot::channel(), self.config.clone());
        config.crypto = Arc::new(Config::of(tls.clone(), holder));
        match incoming.accept_with(config.into()) {
            Ok(connecting) => {
                drop(tokio::spawn(Task { tls, admitted, held, terms: self.terms.clone() }.run(connecting)))
            }
            Err(error) => end(&tls, &error),
        }
    }
}
