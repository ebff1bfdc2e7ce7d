//! The stages of a handshake, each with its transport.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::Interest;

use super::scratch::with_scratch;
use super::{Channel, Outbox, Stream, uninterrupted, unless_blocked};
use crate::base::time::Moment;
use crate::handshake::{Failure, FailureKind, Handshake, Hello, Passthrough, Port, Step};

/// Runs a whole handshake over a blocking transport, accepting whatever hello the port accepts.
///
/// Give the transport a read timeout: the deadline is checked only when a read returns. A read that times out
/// ends the handshake.
pub fn accept<T: Read + Write>(
    port: &Port,
    transport: T,
    peer: impl Into<Option<SocketAddr>>,
) -> Result<Stream<T>, Failure> {
    let mut progress = Accept::new(port, transport, peer).advance()?;
    loop {
        match progress {
            Progress::Pending(stalled) => return Err(stalled.handshake.time_out()),
            Progress::Hello(paused) => progress = paused.accept()?,
            Progress::Done(stream) => return Ok(stream),
        }
    }
}

/// A handshake under way over `T`.
#[derive(Debug)]
#[must_use]
pub struct Accept<T> {
    transport: T,
    handshake: Handshake,
    outbox: Outbox,
}

/// Where an [`Accept`] stands.
#[derive(Debug)]
#[must_use]
#[expect(clippy::exhaustive_enums, reason = "a driver could do nothing with a step that it does not know")]
pub enum Progress<T> {
    /// The transport would block.
    Pending(Accept<T>),
    /// The hello is whole, and no key work has been done. This comes once.
    Hello(Paused<T>),
    /// The client is admitted. Read before you wait: data may have come with the handshake.
    Done(Stream<T>),
}

impl<T> Accept<T> {
    /// Starts with a peer that has just connected.
    pub fn new(port: &Port, transport: T, peer: impl Into<Option<SocketAddr>>) -> Self {
        Self { transport, handshake: port.handshake(peer, Moment::now()), outbox: Outbox::default() }
    }

    /// What to wait for before the next [`Accept::advance`].
    pub fn interest(&self) -> Interest {
        self.outbox.interest()
    }

    /// When to call [`Accept::advance`] even if nothing is ready, for it to fail.
    pub fn deadline(&self) -> Instant {
        self.handshake.deadline()
    }

    /// How many bytes it holds, for a cap of your own.
    pub fn buffered(&self) -> usize {
        self.handshake.buffered() + self.outbox.bytes.capacity()
    }

    /// The transport, to register it.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.transport
    }
}

impl<T: Read + Write> Accept<T> {
    /// Writes and reads until the transport would block or the next stage is reached.
    pub fn advance(self) -> Result<Progress<T>, Refusal<T>> {
        let Self { mut transport, handshake, mut outbox } = self;
        match pump(handshake, &mut transport, &mut outbox) {
            Ok(Step::Pending(handshake)) => Ok(Progress::Pending(Self { transport, handshake, outbox })),
            Ok(Step::Hello(hello)) => Ok(Progress::Hello(Paused { transport, hello })),
            Ok(Step::Done(connection)) => {
                let mut channel = Channel::new(connection, outbox);
                channel.settle(&mut transport);
                Ok(Progress::Done(Stream::new(transport, channel)))
            }
            Err(failure) => Err(Refusal::new(failure, transport, outbox)),
        }
    }
}

/// A [`Hello`] with its transport. Dropping it ends the handshake, with no alert.
#[derive(Debug)]
#[must_use]
pub struct Paused<T> {
    transport: T,
    hello: Hello,
}

impl<T: Read + Write> Paused<T> {
    /// Does the key work, and goes on as [`Accept::advance`] does.
    pub fn accept(self) -> Result<Progress<T>, Refusal<T>> {
        let (transport, mut outbox) = (self.transport, Outbox::default());
        match self.hello.accept(Moment::now(), &mut outbox.bytes) {
            Ok(handshake) => Accept { transport, handshake, outbox }.advance(),
            Err(failure) => Err(Refusal::new(failure, transport, outbox)),
        }
    }

    /// Refuses the client with an `access_denied` alert.
    pub fn refuse(self) -> Refusal<T> {
        let mut outbox = Outbox::default();
        Refusal::new(self.hello.refuse(&mut outbox.bytes), self.transport, outbox)
    }

    /// Gives back the transport with the bytes read from it. See [`Hello::passthrough`].
    pub fn passthrough(self) -> Result<(T, Passthrough), Refusal<T>> {
        match self.hello.passthrough() {
            Ok(passthrough) => Ok((self.transport, passthrough)),
            Err(failure) => Err(Refusal::new(failure, self.transport, Outbox::default())),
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

    /// Ends it because its [deadline](Hello::deadline) has passed while you were deciding.
    pub fn time_out(self) -> Failure {
        self.hello.time_out()
    }

    /// The transport, to register it. Reading or writing it would break the connection.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.transport
    }
}

/// A failed handshake and its transport, to which any alert has been written.
///
/// Closing a socket with unread input resets it, and some clients then never see the alert. To avoid that,
/// keep the refusal for a second or two and call [`Refusal::linger`] whenever the transport is ready.
pub struct Refusal<T> {
    failure: Failure,
    transport: T,
    outbox: Outbox,
}

impl<T: Read + Write> Refusal<T> {
    fn new(failure: Failure, mut transport: T, mut outbox: Outbox) -> Self {
        // The handshake has already failed, and `linger` tries again.
        let _ = outbox.flush(&mut transport);
        Self { failure, transport, outbox }
    }

    /// Sends what is left of the alert and discards up to 256 KiB of input. Says whether to keep waiting.
    pub fn linger(&mut self) -> bool {
        if !deserves_linger(&self.failure) {
            return false;
        }
        let mut input = (&mut self.transport).take(DISCARD_AT_ONCE);
        let open = discard_input(&mut input).is_ok_and(|ended| !ended);
        open && unless_blocked(self.outbox.flush(&mut self.transport)).is_ok()
    }
}

impl<T> Refusal<T> {
    /// Why it failed.
    pub fn failure(&self) -> &Failure {
        &self.failure
    }

    /// The transport, to shut down its writing half or deregister it.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.transport
    }
}

impl<T> From<Refusal<T>> for Failure {
    fn from(refusal: Refusal<T>) -> Self {
        refusal.failure
    }
}

impl<T> From<Refusal<T>> for io::Error {
    fn from(refusal: Refusal<T>) -> Self {
        refusal.failure.into()
    }
}

impl<T> fmt::Debug for Refusal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refusal").field(&self.failure).finish()
    }
}

impl<T> fmt::Display for Refusal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure.fmt(f)
    }
}

impl<T> std::error::Error for Refusal<T> {}

/// Moves bytes between a handshake and its transport until that would block or the handshake moves on.
/// What a final step has to send is left in `outbox`.
pub(crate) fn pump(
    mut handshake: Handshake,
    transport: &mut (impl Read + Write),
    outbox: &mut Outbox,
) -> Result<Step, Failure> {
    with_scratch(|scratch| {
        loop {
            let exchange = unless_blocked(outbox.flush(transport))
                .and_then(|_| unless_blocked(uninterrupted(|| transport.read(scratch))));
            let count = match exchange {
                Ok(None) if Instant::now() >= handshake.deadline() => return Err(handshake.time_out()),
                Ok(None) => return Ok(Step::Pending(handshake)),
                Ok(Some(0)) => return Err(handshake.peer_closed()),
                Ok(Some(count)) => count,
                Err(error) => return Err(handshake.transport_failed(&error)),
            };
            match handshake.receive(&mut scratch[..count], Moment::now(), &mut outbox.bytes)? {
                Step::Pending(next) => handshake = next,
                step => return Ok(step),
            }
        }
    })
}

/// Reads until the transport would block, and says whether it ended instead.
pub(crate) fn discard_input(transport: &mut impl Read) -> io::Result<bool> {
    with_scratch(|scratch| {
        loop {
            match unless_blocked(uninterrupted(|| transport.read(scratch)))? {
                Some(0) => return Ok(true),
                Some(_) => {}
                None => return Ok(false),
            }
        }
    })
}

/// Whether the peer may still be sending, with an alert of ours yet to read.
pub(crate) fn deserves_linger(failure: &Failure) -> bool {
    use FailureKind::*;
    let gone = matches!(failure.kind(), EmptyProbe | PeerClosed | PeerAlert | Timeout | Transport);
    let shed =
        matches!(failure.kind(), TooManyConnections | TooManyFromSource | TooManyHandshakes | TooManyBytes);
    !gone && !shed
}

/// Several round trips on a slow path.
pub(crate) const REFUSAL_LINGER: Duration = Duration::from_secs(2);
/// So that a peer that never stops sending cannot keep the thread.
pub(crate) const DISCARD_AT_ONCE: u64 = 256 << 10;
