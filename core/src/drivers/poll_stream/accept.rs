//! The stages of a handshake, each with its transport.

use std::io::{Read, Write};
use std::task::Waker;
use std::thread;
use std::time::Instant;

use mio::Interest;

use super::transport::{Io, interest};
use super::{Refusal, Stream};
use crate::base::time::Moment;
use crate::connection::{self, Idling, Next, Pending, Turn};
use crate::handshake::{Failure, FailureKind, Hello, Passthrough, Port, Remote};

/// Runs a whole handshake over a blocking transport, accepting whatever hello the port accepts.
///
/// Give the transport a read timeout: the deadline is checked only when a read returns. A read that times out
/// ends the handshake.
pub fn accept<T: Read + Write>(
    port: &Port,
    transport: T,
    peer: impl Into<Remote>,
) -> Result<Stream<T>, Failure> {
    let mut progress = Accept::new(port, transport, peer).advance()?;
    loop {
        match progress {
            Progress::Pending(stalled) => return Err(stalled.pending.abort(FailureKind::Timeout)),
            Progress::Hello(paused) => progress = paused.accept()?,
            Progress::Done(stream) => return Ok(stream),
        }
    }
}

/// A handshake under way over `T`.
///
/// ```
/// # let engine = handclasp_tests::engine();
/// # let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let (client, port) = (handclasp_tests::wire::visit(listener.local_addr()?), &engine.ports()[0]);
/// # let (socket, peer) = listener.accept()?;
/// # let wait_for = |_, _| ();
/// use handclasp::stream::{Accept, Progress};
///
/// let mut progress = Accept::new(port, socket, peer).advance();
/// let mut stream = loop {
///     progress = match progress.map_err(|refusal| refusal.into_parts().0)? {
///         Progress::Pending(accept) => {
///             wait_for(accept.interest(), accept.deadline());
///             accept.advance()
///         }
///         Progress::Hello(paused) => paused.accept(),
///         Progress::Done(stream) => break stream,
///     };
/// };
/// # stream.close_write()?;
/// # client.join().unwrap();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Accept<T> {
    transport: T,
    pending: Pending,
    waker: Option<Waker>,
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
    pub fn new(port: &Port, transport: T, peer: impl Into<Remote>) -> Self {
        let pending = Pending::new(port, port.service(), peer.into(), Idling::Never, None, Moment::now());
        Self { transport, pending, waker: None }
    }

    /// Has `waker` woken if this connection is shed, now or at a later stage, so that you can close it at once.
    ///
    /// Then call [`Accept::advance`], [`Paused::time_out`] or [`Refusal::linger`]. It may be woken on any thread, and
    /// from within a call for another connection.
    ///
    /// It is also woken when a [`Signer`](crate::Signer) or an [async hook](Port::authorize_async) has answered.
    /// Without a waker, [`Accept::advance`] blocks until then.
    pub fn set_waker(&mut self, waker: Waker) {
        self.pending.set_waker(waker.clone());
        self.waker = Some(waker);
    }

    /// What to wait for before the next [`Accept::advance`].
    pub fn interest(&self) -> Interest {
        interest(self.pending.has_unsent())
    }

    /// Whether it waits for its waker, and reads nothing meanwhile. A level-triggered loop must then not watch for input.
    pub fn is_waiting(&self) -> bool {
        self.pending.is_waiting()
    }

    /// When to call [`Accept::advance`] even if nothing is ready, for it to fail.
    pub fn deadline(&self) -> Instant {
        self.pending.deadline()
    }

    /// How many bytes it holds, for a cap of your own.
    pub fn buffered(&self) -> usize {
        self.pending.buffered()
    }

    /// The transport, to register it.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.transport
    }
}

impl<T: Read + Write> Accept<T> {
    /// Writes and reads until the transport would block or the next stage is reached.
    pub fn advance(self) -> Result<Progress<T>, Refusal<T>> {
        let Self { mut transport, mut pending, waker } = self;
        loop {
            let io = &mut Io(&mut transport, waker.as_ref());
            pending = match pending.advance(io, Turn::Now) {
                Next::Pending(pending) if pending.is_waiting() && waker.is_none() => pending,
                Next::Pending(pending) => return Ok(Progress::Pending(Self { transport, pending, waker })),
                Next::Paused(paused) => return Ok(Progress::Hello(Paused { transport, paused, waker })),
                Next::Open(mut open) => {
                    open.flush_unless_readable(io);
                    return Ok(Progress::Done(Stream::new(transport, open)));
                }
                Next::Refused(refused) => return Err(Refusal::new(refused, transport)),
            };
            thread::park_timeout(pending.deadline().saturating_duration_since(Instant::now()));
        }
    }
}

/// A [`Hello`] with its transport. Dropping it ends the handshake, with no alert.
#[derive(Debug)]
#[must_use]
pub struct Paused<T> {
    transport: T,
    paused: connection::Paused,
    waker: Option<Waker>,
}

impl<T: Read + Write> Paused<T> {
    /// Does the key work, and goes on as [`Accept::advance`] does.
    pub fn accept(self) -> Result<Progress<T>, Refusal<T>> {
        let Self { transport, paused, waker } = self;
        Accept { transport, pending: paused.accept(Instant::now()), waker }.advance()
    }

    /// Refuses the client with an `access_denied` alert.
    pub fn refuse(self) -> Refusal<T> {
        Refusal::new(self.paused.refuse(Instant::now()), self.transport)
    }

    /// Gives back the transport with the bytes read from it, which then counts against no cap. See
    /// [`Hello::passthrough`] and [`Arrival::may_stay_passed_through`](crate::Arrival::may_stay_passed_through).
    pub fn passthrough(self) -> Result<(T, Passthrough), Refusal<T>> {
        match self.paused.pass_through(Instant::now()) {
            Ok(open) => Ok((self.transport, open.into_passthrough())),
            Err(refused) => Err(Refusal::new(refused, self.transport)),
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

    /// Ends it because its [deadline](Hello::deadline) has passed, or it was shed, while you were deciding.
    pub fn time_out(self) -> Failure {
        self.paused.abort(FailureKind::Timeout)
    }

    /// The transport, to register it. Reading or writing it would break the connection.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.transport
    }
}
