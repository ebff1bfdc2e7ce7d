//! A handshake up to its pause, and on from there.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite};

use super::bridge::Bridge;
use super::open::OpenStream;
use super::timer::now;
use super::transport::AsyncTransport;
use super::wakers::Side;
use super::{Refusal, Replay, TlsStream};
use crate::base::sys;
use crate::connection::{self, Idling, Next, Pending};
use crate::handshake::{Failure, FailureKind, Hello, Port, Remote};

/// Runs a whole handshake with a peer that has just connected, under the engine's limits.
///
/// To drain at a shutdown, or to change how streams idle, use a [`TlsAcceptor`](super::TlsAcceptor).
///
/// Spawn it, so that one slow client holds up no other. A refused client is sent its alert and given up to two
/// seconds to close before the error is returned, since a reset could overtake the alert.
///
/// ```no_run
/// # async fn serve(port: handclasp::Port, listener: tokio::net::TcpListener) -> std::io::Result<()> {
/// let (socket, peer) = listener.accept().await?;
/// socket.set_nodelay(true)?;
/// let stream = handclasp::tokio::accept(&port, socket, peer).await?;
/// # Ok(()) }
/// ```
pub fn accept<T, P>(
    port: &Port,
    transport: T,
    peer: P,
) -> impl Future<Output = Result<TlsStream<T>, Failure>> + use<T, P>
where
    T: AsyncRead + AsyncWrite + Unpin,
    P: Into<Remote>,
{
    let pausing = pause(port, transport, peer);
    async { pausing.await?.accept().await }
}

/// Reads the hello of a peer that has just connected, and stops before any key work.
///
/// ```no_run
/// # async fn find(name: Option<handclasp::Hostname>) -> Option<handclasp::KeyPair> { None }
/// # async fn serve(port: handclasp::Port, socket: tokio::net::TcpStream) -> std::io::Result<()> {
/// let paused = handclasp::tokio::pause(&port, socket, None).await?;
/// let name = paused.hello().sni().cloned();
/// let (mut paused, found) = paused.wait(find(name)).await?;
/// let Some(certificate) = found else { return Err(paused.refuse().await.into()) };
/// paused.hello_mut().set_certificate(certificate);
/// let stream = paused.accept().await?;
/// # Ok(()) }
/// ```
pub fn pause<T, P>(
    port: &Port,
    transport: T,
    peer: P,
) -> impl Future<Output = Result<Paused<T>, Failure>> + use<T, P>
where
    T: AsyncRead + AsyncWrite + Unpin,
    P: Into<Remote>,
{
    let transport = AsyncTransport::new(transport);
    let pending = transport.begin(port, port.service(), peer.into(), Idling::ByTurn);
    let pausing = Paused::reach(transport, pending);
    async { Ok(pausing.await?) }
}

/// A [`Hello`] with its transport. Dropping it ends the handshake, with no alert.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = handclasp_tests::engine();
/// # let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let client = handclasp_tests::wire::visit(socket.local_addr()?);
/// # let (acceptor, socket) = (handclasp::tokio::TlsAcceptor::new(&engine, "https")?, socket.accept().await?.0);
/// # let look_up = async |_| Some(handclasp::testing::Pki::new().issue("site", &["localhost"]).key_pair());
/// let paused = acceptor.pause_tcp(socket).await?;
/// let name = paused.hello().sni().cloned();
/// let (mut paused, found) = paused.wait(look_up(name)).await?;
/// let Some(certificate) = found else { return Err(paused.refuse().await.into()) };
/// paused.hello_mut().set_certificate(certificate);
/// let stream = paused.accept().await?;
/// # stream.close().await?;
/// # client.join().unwrap();
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Paused<T> {
    pub(super) transport: AsyncTransport<T>,
    pub(super) paused: connection::Paused,
    pub(super) has_waited: bool,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Paused<T> {
    /// Plain HTTP is given back untouched, for the embedder to answer.
    pub(super) async fn reach(
        mut transport: AsyncTransport<T>,
        pending: Pending,
    ) -> Result<Self, Refusal<T>> {
        let refused = match transport.shake(pending).await {
            Next::Paused(paused) => return Ok(Self { transport, paused, has_waited: false }),
            Next::Refused(refused) => refused,
            Next::Pending(_) | Next::Open(_) => unreachable!("no handshake finishes without the pause"),
        };
        Err(match refused.failure.kind() {
            FailureKind::PlainHttp => Refusal { failure: refused.failure, transport: Some(transport.io) },
            _ => transport.turn_away(refused).await.into(),
        })
    }

    /// Waits for its turn at key work, does that, and finishes the handshake.
    pub async fn accept(self) -> Result<TlsStream<T>, Failure> {
        let Self { mut transport, paused, has_waited } = self;
        // What was waited for may wake the task before the runtime has heard of the client's close.
        if has_waited && transport.tcp().is_some_and(|socket| sys::peer_has_gone(socket.into())) {
            return Err(paused.abort(FailureKind::PeerClosed));
        }
        let deadline = paused.hello.deadline();
        let refused = match transport.shake(paused.accept(now())).await {
            Next::Open(open) => {
                let mut stream = OpenStream::new(transport, open);
                poll_fn(|cx| stream.poll_last_flight(cx, deadline)).await;
                return Ok(TlsStream(stream));
            }
            Next::Refused(refused) => refused,
            Next::Pending(_) | Next::Paused(_) => unreachable!("the pause comes once"),
        };
        Err(transport.turn_away(refused).await)
    }

    /// Refuses the client with an `access_denied` alert.
    pub async fn refuse(mut self) -> Failure {
        self.transport.turn_away(self.paused.refuse(now())).await
    }

    /// Gives the connection with its TLS intact. See [`Hello::passthrough`].
    pub fn passthrough(self) -> Result<Replay<T>, Failure> {
        let open = self.paused.pass_through(now()).map_err(|refused| refused.failure)?;
        Ok(Replay(OpenStream::new(self.transport, open)))
    }

    /// Waits for `work`, such as the search for a certificate, but not beyond the handshake's deadline or the caps.
    pub async fn wait<F: Future>(mut self, work: F) -> Result<(Self, F::Output), Failure> {
        let mut work = pin!(work);
        let waited = poll_fn(|cx| {
            if let Poll::Ready(output) = work.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            self.transport.wakers.register(Side::Reader, cx.waker());
            let deadline = self.paused.review(&Bridge::new(&mut self.transport, cx.waker()))?;
            self.transport.timer.wake_at(deadline, cx.waker());
            Poll::Pending
        });
        match waited.await {
            Ok(output) => Ok((Self { has_waited: true, ..self }, output)),
            Err(kind) => Err(self.paused.abort(kind)),
        }
    }
}

impl<T> Paused<T> {
    /// The hello.
    pub fn hello(&self) -> &Hello {
        &self.paused.hello
    }

    /// The hello, to set its certificate or ALPN protocols.
    pub fn hello_mut(&mut self) -> &mut Hello {
        &mut self.paused.hello
    }

    /// The transport.
    pub fn get_ref(&self) -> &T {
        &self.transport.io
    }
}
