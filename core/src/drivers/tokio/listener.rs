//! A listening socket that yields finished connections.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Instant;
use std::{fmt, io};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::hooks::Hooks;
use super::intake::Intake;
use super::transport::AsyncTransport;
use super::{Accepted, TlsAcceptor, handover};
use crate::admission::ACCEPT_BURST;
use crate::base::diagnostic::Diagnostic;
use crate::engine::Engine;
use crate::handshake::{Decision, Failure, Hello};

/// Accepts on one socket, runs each handshake as a task, and yields those that finish.
///
/// It applies the engine's [limits](crate::config::Limits), following reloads. A connection counts until you drop it.
/// Failures go to [`Engine::set_observer`] and the port's counters. Dropping it ends the handshakes under way.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = handclasp_tests::engine();
/// use handclasp::tokio::{Accepted, TlsListener};
/// use tokio::io::AsyncWriteExt;
///
/// let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let client = handclasp_tests::wire::visit(socket.local_addr()?);
/// # let signal = tokio::task::spawn_blocking(|| client.join().unwrap());
/// let mut listener = TlsListener::new(&engine, "https", socket)?;
/// let acceptor = listener.acceptor().clone();
/// let stopping = tokio::spawn(async move {
///     let reason = signal.await;
///     acceptor.shutdown();
///     reason
/// });
/// while let Some(accepted) = listener.next().await {
///     let Accepted::Tls(mut stream) = accepted else { continue };
///     tokio::spawn(async {
///         stream.write_all(b"hello\n").await?;
///         stream.close().await
///     });
/// }
/// listener.acceptor().drained().await;
/// # assert_eq!(stopping.await??, "hello\n");
/// # Ok(()) }
/// ```
pub struct TlsListener {
    acceptor: TlsAcceptor,
    address: SocketAddr,
    /// None once a shutdown has closed the socket.
    intake: Option<Intake>,
    handshakes: JoinSet<Option<Accepted>>,
    hooks: Arc<Hooks>,
}

impl TlsListener {
    /// Serves the port of that name on a socket that you bound.
    ///
    /// # Errors
    ///
    /// If `engine` has no such port, or the socket has no address.
    pub fn new(engine: &Engine, port: &str, socket: TcpListener) -> Result<Self, Diagnostic> {
        let acceptor = TlsAcceptor::new(engine, port)?;
        let address = socket.local_addr().map_err(|error| {
            Diagnostic::error(
                "cannot_bind",
                format!("cannot use the socket given: {error}"),
                "give a listening TCP socket",
            )
        })?;
        let intake = Some(Intake::new(socket, address, &acceptor));
        Ok(Self { acceptor, address, intake, handshakes: JoinSet::new(), hooks: Arc::default() })
    }

    /// See [`TlsAcceptor::close_idle`].
    #[must_use]
    pub fn close_idle(mut self, close: bool) -> Self {
        self.acceptor = self.acceptor.close_idle(close);
        self
    }

    /// Calls `decide` for each hello before any key work, and awaits the future that it returns.
    ///
    /// The deadline and the caps apply meanwhile, and may cancel the future. A panic costs that one connection.
    ///
    /// Several hooks run in the order given. A refusal by any of them stands, and otherwise a passthrough does.
    #[must_use]
    pub fn on_hello<F>(mut self, decide: impl Fn(&mut Hello) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        Arc::make_mut(&mut self.hooks).on_hello.push(Arc::new(move |hello| Box::pin(decide(hello))));
        self
    }

    /// Gives `answer` the socket of each client that sends [plain HTTP](Failure::plain_http), and awaits its future.
    ///
    /// The handshake's deadline and the caps apply meanwhile, and may cancel the future. It replaces an earlier one.
    #[must_use]
    pub fn on_plain_http<F>(
        mut self,
        answer: impl Fn(Failure, TcpStream) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Arc::make_mut(&mut self.hooks).on_plain_http =
            Some(Arc::new(move |failure, socket| Box::pin(answer(failure, socket))));
        self
    }

    /// The next finished connection. Cancelling it loses none.
    ///
    /// New clients are accepted only while you wait here. It has no error: when descriptors run out, it sheds a
    /// stalled handshake or backs off, and logs a warning. After a shutdown it waits for ever, so a loop that is to
    /// end calls [`TlsListener::next`].
    pub async fn accept(&mut self) -> Accepted {
        poll_fn(|cx| self.poll_accept(cx)).await
    }

    /// [`TlsListener::accept`], but gives `None` once a shutdown has closed the socket and the last handshake has
    /// ended. A drain waits for that, or for the listener to be dropped.
    pub async fn next(&mut self) -> Option<Accepted> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// [`TlsListener::accept`], for those who implement a trait that polls.
    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Accepted> {
        ready!(self.poll_next(cx)).map_or(Poll::Pending, Poll::Ready)
    }

    /// [`TlsListener::next`], for those who implement `Stream`.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Accepted>> {
        if let Some(intake) = self.intake.take_if(|intake| intake.closing.as_mut().poll(cx).is_ready()) {
            intake
                .last_clients(self.acceptor.service.drain.is_stopped())
                .for_each(|(socket, peer)| _ = self.admit(socket, peer));
        }
        for _ in 0..ACCEPT_BURST {
            while let Poll::Ready(Some(outcome)) = handover::poll(&mut self.handshakes, cx) {
                match outcome {
                    Ok(Some(accepted)) => return Poll::Ready(Some(accepted)),
                    Err(error) if error.is_panic() => {
                        self.acceptor.service.counters.panics.fetch_add(1, Relaxed);
                    }
                    _ => {}
                }
            }
            let Some(intake) = &mut self.intake else {
                return if self.handshakes.is_empty() { Poll::Ready(None) } else { Poll::Pending };
            };
            let (socket, peer) = ready!(intake.poll_accept(&self.acceptor, cx));
            let deadline = self.admit(socket, Some(peer));
            self.intake.iter_mut().for_each(|intake| intake.pace(&self.acceptor, deadline));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// What its connections belong to. Clone it to shut down, to wait for the drain or to read the counters.
    pub fn acceptor(&self) -> &TlsAcceptor {
        &self.acceptor
    }

    /// The address of its socket.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    /// Gives the handshake's deadline.
    fn admit(&mut self, socket: TcpStream, peer: Option<SocketAddr>) -> Instant {
        let transport = AsyncTransport::from_tcp(socket);
        let pending = self.acceptor.begin(&transport, peer.into());
        let deadline = pending.deadline();
        self.handshakes.spawn(self.hooks.clone().run(transport, pending));
        deadline
    }
}

impl fmt::Debug for TlsListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsListener")
            .field("port", &self.acceptor.port)
            .field("address", &self.address)
            .finish()
    }
}
