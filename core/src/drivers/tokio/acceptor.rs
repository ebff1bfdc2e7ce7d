//! Handshakes on transports that the embedder accepted.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::timer::now;
use super::transport::AsyncTransport;
use super::{Paused, Refusal, TlsStream};
use crate::admission::{Accepts, ServerStats, Service, Stage};
use crate::base::diagnostic::{Diagnostic, unknown_name};
use crate::connection::{Idling, Pending};
use crate::engine::Engine;
use crate::handshake::{FailureKind, Hooks, Port, Remote};

/// Runs handshakes for one port under the engine's [limits](crate::config::Limits), and drains them at a shutdown.
///
/// It is for those who own `accept`, or upgrade a connection after STARTTLS. Clones share their connections.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = handclasp_tests::engine();
/// use handclasp::tokio::TlsAcceptor;
/// use tokio::io::AsyncWriteExt;
///
/// let acceptor = TlsAcceptor::new(&engine, "https")?;
/// let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let client = handclasp_tests::wire::visit(socket.local_addr()?);
///
/// // For each connection, so that no handshake holds up the next:
/// let accepting = acceptor.accept_tcp(socket.accept().await?.0);
/// let task = tokio::spawn(async {
///     let mut stream = accepting.await?;
///     stream.write_all(b"hello\n").await?;
///     stream.close().await
/// });
/// # task.await??;
/// # assert_eq!(client.join().unwrap(), "hello\n");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TlsAcceptor {
    pub(super) port: Port,
    pub(super) service: Arc<Service>,
    idling: Idling,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    accepted: Accepts,
    /// Told when a shutdown begins or is cut short, and when its last connection ends.
    changed: Notify,
}

impl Shared {
    /// Tells all who wait that the drain of `service` has changed.
    fn announce(&self, service: &Service, hooks: &Hooks) {
        service.admission.wake_all(service.id());
        hooks.waiters.wake_all(service.id());
        self.changed.notify_waiters();
        service.admission.roster.wake();
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.changed.notify_waiters();
    }
}

impl TlsAcceptor {
    /// Serves the port of that name.
    ///
    /// # Errors
    ///
    /// If `engine` has no such port.
    pub fn new(engine: &Engine, port: &str) -> Result<Self, Diagnostic> {
        let unknown = || unknown_name("unknown_port", "port", port, engine.ports().iter().map(Port::name));
        let port = engine.port(port).ok_or_else(unknown)?;
        let shared = Arc::new(Shared { accepted: port.admission().count_accepts(0), changed: Notify::new() });
        let service = Service::new(port.admission().clone(), Some(shared.clone().into()));
        let (told, hooks) = (shared.clone(), engine.hooks().clone());
        service.enrol(move |service| {
            service.drain.begin(&service.admission.limits(), now());
            told.announce(service, &hooks);
        });
        Ok(Self { port, service, idling: Idling::ByTurn, shared })
    }

    /// Changes which streams fail with `TimedOut` after [`idle_timeout`](crate::config::Limits::idle_timeout).
    ///
    /// Unless you call it, those do that wait for their client. If the client spoke last, you may be working on its
    /// answer, so the stream fails only once a newcomer needs its slot. With `true` it fails in any case, and with
    /// `false` no stream ever idles.
    ///
    /// A stream with an [`OpenRequest`](super::OpenRequest) is not idle. Nor is one on which an HTTP/2 request waits for
    /// its answer. HTTP/2's PINGs count for nothing, and its first request must come within 30 seconds.
    #[must_use]
    pub fn close_idle(mut self, close: bool) -> Self {
        self.idling = if close { Idling::Strictly } else { Idling::Never };
        self
    }

    /// Runs a whole handshake. The connection counts against the caps from this call until you drop it.
    ///
    /// Spawn it, so that one slow client holds up no other. A refused client is sent its alert and given up to two
    /// seconds to close before the error is returned.
    pub fn accept<T, P>(
        &self,
        transport: T,
        peer: P,
    ) -> impl Future<Output = Result<TlsStream<T>, Refusal<T>>> + use<T, P>
    where
        T: AsyncRead + AsyncWrite + Unpin,
        P: Into<Remote>,
    {
        let pausing = self.pause(transport, peer);
        async { Ok(pausing.await?.accept().await?) }
    }

    /// [`TlsAcceptor::accept`], with all that a [`TlsListener`](super::TlsListener) does for a TCP socket. It sets
    /// `TCP_NODELAY`, reads past urgent bytes, and resets a connection that it cuts off.
    pub fn accept_tcp(
        &self,
        socket: TcpStream,
    ) -> impl Future<Output = Result<TlsStream<TcpStream>, Refusal<TcpStream>>> + use<> {
        let pausing = self.pause_tcp(socket);
        async { Ok(pausing.await?.accept().await?) }
    }

    /// [`TlsAcceptor::accept_tcp`], once you have [read the PROXY header](TlsAcceptor::read_proxy_header).
    pub fn accept_tcp_from(
        &self,
        socket: TcpStream,
        remote: Remote,
    ) -> impl Future<Output = Result<TlsStream<TcpStream>, Refusal<TcpStream>>> + use<> {
        let pausing = self.pause_tcp_from(socket, remote);
        async { Ok(pausing.await?.accept().await?) }
    }

    /// Reads the hello, and stops before any key work.
    pub fn pause<T, P>(
        &self,
        transport: T,
        peer: P,
    ) -> impl Future<Output = Result<Paused<T>, Refusal<T>>> + use<T, P>
    where
        T: AsyncRead + AsyncWrite + Unpin,
        P: Into<Remote>,
    {
        self.pause_over(AsyncTransport::new(transport), peer.into())
    }

    /// [`TlsAcceptor::pause`], for a TCP socket as in [`TlsAcceptor::accept_tcp`].
    pub fn pause_tcp(
        &self,
        socket: TcpStream,
    ) -> impl Future<Output = Result<Paused<TcpStream>, Refusal<TcpStream>>> + use<> {
        let peer = socket.peer_addr().ok();
        self.pause_tcp_from(socket, peer.into())
    }

    /// [`TlsAcceptor::pause_tcp`], once you have [read the PROXY header](TlsAcceptor::read_proxy_header).
    pub fn pause_tcp_from(
        &self,
        socket: TcpStream,
        remote: Remote,
    ) -> impl Future<Output = Result<Paused<TcpStream>, Refusal<TcpStream>>> + use<> {
        // It fails only for a socket that is already dead, which the first read reports.
        let _ = socket.set_nodelay(true);
        self.pause_over(AsyncTransport::from_tcp(socket), remote)
    }

    /// Begins to stop, and returns. New handshakes are taken for `shutdown_delay`; open connections then get
    /// `drain_timeout` to finish, after which their reads and writes fail with `ConnectionAborted`.
    ///
    /// [`Engine::shutdown`] does this for every acceptor.
    pub fn shutdown(&self) {
        self.shutdown_within(self.port.admission().limits().drain_timeout);
    }

    /// [`TlsAcceptor::shutdown`] with another time to drain, for a program that has a grace period of its own.
    pub fn shutdown_within(&self, drain_timeout: Duration) {
        self.service.drain.begin_with(self.port.admission().limits().shutdown_delay, drain_timeout, now());
        self.wake_all();
    }

    /// Ends every handshake and fails every stream at once. It cuts a shutdown short.
    pub fn stop(&self) {
        self.service.drain.stop();
        self.wake_all();
    }

    /// Whether it should be sent new clients: false from the moment that a shutdown begins.
    pub fn is_ready(&self) -> bool {
        !self.service.drain.has_begun()
    }

    /// Resolves when a shutdown has stopped taking new handshakes: the time to tell clients to go, as by GOAWAY.
    pub async fn draining(&self) {
        self.until(|stage| stage != Stage::Accepting).await;
    }

    /// Resolves when a shutdown is over: every connection has been dropped, or the time to drain has run out.
    pub async fn drained(&self) {
        self.until(|stage| self.service.is_drained(stage)).await;
    }

    /// Its counters. Those of handshakes are the [`Port`]'s, and [`Engine::stats`] has the engine's.
    pub fn stats(&self) -> ServerStats {
        self.service.stats(vec![self.shared.accepted.load(Relaxed)])
    }

    /// An acceptor for QUIC on the same port, whose connections count in these stats and end with this shutdown.
    ///
    /// # Errors
    ///
    /// As for [`quic::Acceptor::new`](crate::quic::Acceptor::new).
    #[cfg(feature = "quic")]
    pub fn quic(
        &self,
        alpn: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<crate::quic::Acceptor, crate::Diagnostics> {
        let (accepted, alpn) = (self.shared.accepted.clone(), crate::config::protocols(alpn));
        crate::quic::Acceptor::within(&self.port, &self.service, accepted, alpn)
    }

    pub(super) fn begin<T>(&self, transport: &AsyncTransport<T>, peer: Remote) -> Pending {
        self.shared.accepted.fetch_add(1, Relaxed);
        transport.begin(&self.port, &self.service, peer, self.idling)
    }

    fn pause_over<T>(
        &self,
        transport: AsyncTransport<T>,
        peer: Remote,
    ) -> impl Future<Output = Result<Paused<T>, Refusal<T>>> + use<T>
    where
        T: AsyncRead + AsyncWrite + Unpin,
    {
        // It joins first, so that no drain can end without having seen it.
        let (pending, drain) = (self.begin(&transport, peer), &self.service.drain);
        let begun = match drain.has_begun() && drain.stage(now()) != Stage::Accepting {
            true => Err(pending.abort(FailureKind::ShuttingDown)),
            false => Ok((transport, pending)),
        };
        async {
            let (transport, pending) = begun?;
            Paused::reach(transport, pending).await
        }
    }

    fn wake_all(&self) {
        self.shared.announce(&self.service, self.port.hooks());
    }

    async fn until(&self, reached: impl Fn(Stage) -> bool) {
        loop {
            let (changed, stage) = (self.shared.changed.notified(), self.service.drain.stage(now()));
            match self.service.drain.end_of(stage) {
                _ if reached(stage) => return,
                Some(time) => drop(timeout_at(time.into(), changed).await),
                None => self.poll_sparingly(changed).await,
            }
        }
    }

    /// A connection polls this at every request, and a poll of `changed` takes a lock that all of them share. So while
    /// there is no shutdown, it is polled only to be given a new waker.
    async fn poll_sparingly(&self, changed: impl Future<Output = ()>) {
        let (mut changed, mut given) = (pin!(changed), None::<Waker>);
        poll_fn(|cx| {
            if self.is_ready() && given.as_ref().is_some_and(|given| given.will_wake(cx.waker())) {
                return Poll::Pending;
            }
            given = Some(cx.waker().clone());
            changed.as_mut().poll(cx)
        })
        .await;
    }
}
