//! The stages of a handshake, as futures.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout_at;

use super::lease::Pending;
use super::transport::Transport;
use super::wire::Wire;
use super::{Refusal, Replay, TlsStream};
use crate::base::algorithm::Version;
use crate::base::time::Moment;
use crate::drivers::transport::Channel;
use crate::handshake::{Failure, FailureKind, Handshake, Hello, Port};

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
    P: Into<Option<SocketAddr>>,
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
    P: Into<Option<SocketAddr>>,
{
    let (handshake, lease) = Pending::begin(port, peer.into(), None, None);
    let pausing = Paused::reach(Ok((Wire::new(Transport::new(transport), lease), handshake)));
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
    pub(super) wire: Wire<T>,
    pub(super) hello: Hello,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Paused<T> {
    /// Plain HTTP is given back untouched, for the embedder to answer.
    pub(super) async fn reach(begun: Result<(Wire<T>, Handshake), Failure>) -> Result<Self, Refusal<T>> {
        let (mut wire, handshake) = begun?;
        match wire.read_hello(handshake).await {
            Ok(hello) => Ok(Self { wire, hello }),
            Err(failure) if failure.kind() == FailureKind::PlainHttp => {
                Err(Refusal { failure, transport: Some(wire.transport.io) })
            }
            Err(failure) => {
                wire.linger(&failure).await;
                Err(failure.into())
            }
        }
    }

    /// Waits for its turn at key work, does that, and finishes the handshake.
    pub async fn accept(self) -> Result<TlsStream<T>, Failure> {
        let Self { mut wire, hello } = self;
        let deadline = hello.deadline();
        let channel = match wire.negotiate(hello).await {
            Ok(connection) => Channel::new(connection, wire.outbox),
            Err(failure) => {
                wire.linger(&failure).await;
                return Err(failure);
            }
        };
        if channel.owes_bare_ack() {
            wire.transport.acknowledge();
        }
        let lease = wire.lease.into_open(Some(channel.session()));
        let mut stream = TlsStream::new(wire.transport, channel, lease);
        // A TLS 1.2 client waits for our last flight. In TLS 1.3 that is only a ticket, which it need not read.
        let awaited = stream.session().version() == Version::Tls12;
        let settled = poll_fn(|cx| match stream.poll_settle(cx) {
            Poll::Pending if awaited => Poll::Pending,
            _ => Poll::Ready(()),
        });
        let _ = timeout_at(deadline.into(), settled).await;
        Ok(stream)
    }

    /// Refuses the client with an `access_denied` alert.
    pub async fn refuse(mut self) -> Failure {
        let failure = self.wire.lease.permit.refuse(self.hello, Moment::now(), &mut self.wire.outbox.bytes);
        self.wire.linger(&failure).await;
        failure
    }

    /// Gives the connection with its TLS intact. See [`Hello::passthrough`].
    pub fn passthrough(mut self) -> Result<Replay<T>, Failure> {
        let passthrough = self.wire.lease.permit.passthrough(self.hello, Moment::now())?;
        Ok(Replay::new(self.wire.transport, passthrough, self.wire.lease.into_open(None)))
    }

    /// Waits for `work`, such as the search for a certificate, but not beyond the handshake's deadline or the caps.
    pub async fn wait<F: Future>(mut self, work: F) -> Result<(Self, F::Output), Failure> {
        let mut work = pin!(work);
        match self.wire.within(self.hello.deadline(), |_, cx| work.as_mut().poll(cx)).await {
            Ok(output) => Ok((self, output)),
            Err(kind) => Err(self.hello.shed(kind)),
        }
    }
}

impl<T> Paused<T> {
    /// The hello.
    pub fn hello(&self) -> &Hello {
        &self.hello
    }

    /// The hello, to set its certificate or ALPN protocols.
    pub fn hello_mut(&mut self) -> &mut Hello {
        &mut self.hello
    }

    /// The transport.
    pub fn get_ref(&self) -> &T {
        &self.wire.transport.io
    }
}
