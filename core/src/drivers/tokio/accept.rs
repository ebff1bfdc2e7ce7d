//! The stages of a handshake, as futures.

use std::future::poll_fn;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep_until, timeout_at};

use super::bridge::{Bridge, into_poll};
use super::{Replay, TlsStream};
use crate::admission::stalls::Place;
use crate::base::algorithm::Version;
use crate::base::time::Moment;
use crate::drivers::poll_stream::{
    Channel, DISCARD_AT_ONCE, Outbox, REFUSAL_LINGER, deserves_linger, discard_input, pump,
};
use crate::handshake::{Failure, FailureKind, Handshake, Hello, Port, Step};

/// Runs a whole handshake with a peer that has just connected, under the port's deadline.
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
    Wire::new(transport, None, Probes { has_gone: |_| false, acknowledge: |_| {} })
        .greet(port.handshake(peer, Moment::now()))
}

/// A [`Hello`] with its transport. Dropping it ends the handshake, with no alert.
#[derive(Debug)]
#[must_use]
pub struct Paused<T> {
    wire: Wire<T>,
    hello: Hello,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Paused<T> {
    /// Does the key work and finishes the handshake.
    pub async fn accept(self) -> Result<TlsStream<T>, Failure> {
        let Self { mut wire, hello } = self;
        let deadline = hello.deadline();
        if (wire.probes.has_gone)(&wire.transport) {
            return Err(hello.shed(FailureKind::PeerClosed));
        }
        let step = match hello.accept(Moment::now(), &mut wire.outbox.bytes) {
            Ok(handshake) => wire.advance(handshake).await,
            Err(failure) => Err(failure),
        };
        let connection = match step {
            Ok(Step::Done(connection)) => connection,
            Ok(_) => unreachable!("the pause comes once"),
            Err(failure) => return Err(wire.linger(failure).await),
        };
        let channel = Channel::new(connection, wire.outbox);
        if channel.owes_bare_ack() {
            (wire.probes.acknowledge)(&wire.transport);
        }
        let mut stream = TlsStream::new(wire.transport, channel);
        stream.permit = wire.place.map(Place::establish);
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
        let failure = self.hello.refuse(&mut self.wire.outbox.bytes);
        self.wire.linger(failure).await
    }

    /// Gives the connection with its TLS intact. See [`Hello::passthrough`].
    pub fn passthrough(self) -> Result<Replay<T>, Failure> {
        let mut replay = Replay::new(self.wire.transport, self.hello.passthrough()?);
        replay.permit = self.wire.place.map(Place::establish);
        Ok(replay)
    }

    /// Waits for `work`, such as the search for a certificate, but not beyond the handshake's deadline.
    pub async fn wait<F: Future>(mut self, work: F) -> Result<(Self, F::Output), Failure> {
        let (deadline, buffered, mut work) = (self.hello.deadline(), self.hello.buffered(), pin!(work));
        match self.wire.within(deadline, |_, cx| (work.as_mut().poll(cx), buffered)).await {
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
        &self.wire.transport
    }
}

/// The transport of an unfinished handshake.
#[derive(Debug)]
pub(super) struct Wire<T> {
    transport: T,
    outbox: Outbox,
    /// Its place under the caps, if it came through a listener.
    place: Option<Place>,
    probes: Probes<T>,
}

/// What only a socket can do.
#[derive(Debug)]
pub(super) struct Probes<T> {
    pub(super) has_gone: fn(&T) -> bool,
    pub(super) acknowledge: fn(&T),
}

impl<T: AsyncRead + AsyncWrite + Unpin> Wire<T> {
    pub(super) fn new(transport: T, place: Option<Place>, probes: Probes<T>) -> Self {
        Self { transport, outbox: Outbox::default(), place, probes }
    }

    pub(super) async fn greet(mut self, handshake: Handshake) -> Result<Paused<T>, Failure> {
        match self.advance(handshake).await {
            Ok(Step::Hello(hello)) => match self.claim_source(hello.proxied_client()) {
                Ok(()) => Ok(Paused { wire: self, hello }),
                Err(kind) => Err(hello.shed(kind)),
            },
            Ok(_) => unreachable!("no handshake finishes without the pause"),
            Err(failure) => Err(self.linger(failure).await),
        }
    }

    /// Runs a handshake to its next stage, which is never [`Step::Pending`].
    async fn advance(&mut self, handshake: Handshake) -> Result<Step, Failure> {
        let (deadline, mut waiting) = (handshake.deadline(), Some(handshake));
        let step = self.within(deadline, |wire, cx| {
            let handshake = waiting.take().expect("it is put back until the stage ends");
            if handshake.awaits_second_hello() && (wire.probes.has_gone)(&wire.transport) {
                return (Poll::Ready(Err(handshake.peer_closed())), 0);
            }
            match pump(handshake, &mut Bridge::new(&mut wire.transport, cx.waker()), &mut wire.outbox) {
                Ok(Step::Pending(handshake)) => match wire.claim_source(handshake.proxied_client()) {
                    Ok(()) => (Poll::Pending, waiting.insert(handshake).buffered()),
                    Err(kind) => (Poll::Ready(Err(handshake.shed(kind))), 0),
                },
                other => (Poll::Ready(other), 0),
            }
        });
        step.await.unwrap_or_else(|kind| Err(waiting.expect("the stage has not ended").shed(kind)))
    }

    /// Behind a balancer, the client's address is known only once its header has come.
    fn claim_source(&self, proxied: Option<SocketAddr>) -> Result<(), FailureKind> {
        self.place.as_ref().zip(proxied).map_or(Ok(()), |(place, client)| place.claim_source(client.ip()))
    }

    /// Sends the alert and waits briefly for the client to close first, or a reset could overtake it.
    async fn linger(mut self, failure: Failure) -> Failure {
        if !deserves_linger(&failure) {
            return failure;
        }
        let mut finished = false;
        let mut wind_down = |wire: &mut Self, cx: &mut Context<'_>| {
            if !finished {
                ready!(into_poll(wire.outbox.flush(&mut Bridge::new(&mut wire.transport, cx.waker()))))?;
                ready!(Pin::new(&mut wire.transport).poll_shutdown(cx))?;
                finished = true;
            }
            let mut input = Bridge::new(&mut wire.transport, cx.waker()).take(DISCARD_AT_ONCE);
            match discard_input(&mut input)? {
                true if input.limit() > 0 => return Poll::Ready(io::Result::Ok(())),
                true => cx.waker().wake_by_ref(),
                false => {}
            }
            Poll::Pending
        };
        let _ = self.within(Instant::now() + REFUSAL_LINGER, |wire, cx| (wind_down(wire, cx), 0)).await;
        failure
    }

    /// Polls `stage`, which also says how many bytes it holds, until it is ready, out of time or shed.
    async fn within<R>(
        &mut self,
        deadline: Instant,
        mut stage: impl FnMut(&mut Self, &mut Context<'_>) -> (Poll<R>, usize),
    ) -> Result<R, FailureKind> {
        // Boxed on first need, so that a task does not keep a timer's room for each stage while it lives.
        let mut timer = None;
        self.place.as_ref().map_or(Ok(()), Place::progress)?;
        poll_fn(|cx| {
            self.place.as_ref().map_or(Ok(()), Place::check)?;
            let held = match stage(self, cx) {
                (Poll::Ready(output), _) => return Poll::Ready(Ok(output)),
                (Poll::Pending, held) => held + self.outbox.bytes.capacity(),
            };
            self.place.as_ref().map_or(Ok(()), |place| place.stall(held, cx.waker()))?;
            // A peer that keeps sending uses up the task's turn, and the timer is then never ready.
            if Instant::now() < deadline {
                ready!(timer.get_or_insert_with(|| Box::pin(sleep_until(deadline.into()))).as_mut().poll(cx));
            }
            Poll::Ready(Err(FailureKind::Timeout))
        })
        .await
    }
}
