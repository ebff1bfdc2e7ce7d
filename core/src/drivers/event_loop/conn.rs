//! A handler's hold on one connection, for the length of one call.

use std::fmt;
use std::io::{self, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use mio::Interest;
use mio::event::Source;

use super::Readiness;
use super::id::MAX_SOURCES;
use super::mailbox::ConnectionWaker;
use super::socket::{Io, Share};
use crate::admission::Stage;
use crate::base::sys::Delivery;
use crate::config::Limits;
use crate::connection::{Open, Scheduler, Transport};
use crate::drivers::poll_stream::Stream;
use crate::handshake::{Arrival, Passthrough, Session};
use crate::relay::Endpoint;

/// One open connection, as a non-blocking byte stream: plaintext, or raw TLS if it was passed through.
///
/// A read gives 0 at the client's clean end, and `UnexpectedEof` if TLS was cut short. A write gives
/// `WouldBlock` while the client is not keeping up. Both also do when this connection has had its share of the
/// worker for now, and you are then called again unasked. What you write is flushed when you return.
pub struct Conn<'a> {
    io: Io<'a>,
    served: &'a mut Served,
    pub(super) ending: Option<Ending>,
}

/// What the worker keeps for an open connection, besides the handler's state.
#[derive(Debug)]
pub(super) struct Served {
    pub(super) open: Open,
    pub(super) timer: Option<Instant>,
    pub(super) timer_fired: bool,
    pub(super) waker: Option<Arc<ConnectionWaker>>,
    pub(super) sources: [Readiness; Conn::MAX_SOURCES],
    /// Set once sending has failed. Reading goes on, so that nothing that the client sent is lost.
    pub(super) send_failure: Option<io::ErrorKind>,
    /// Whether a relay has it, whose upstream may be busy while the client is not.
    pub(super) is_relayed: bool,
}

impl Served {
    pub(super) fn new(open: Open) -> Self {
        let (timer, timer_fired, waker, sources, send_failure, is_relayed) = Default::default();
        Self { open, timer, timer_fired, waker, sources, send_failure, is_relayed }
    }
}

pub(super) enum Ending {
    Close { linger: bool },
    Truncate,
    Detach(Receiver),
}

pub(super) type Receiver = Box<dyn FnOnce(Detached)>;

impl<'a> Conn<'a> {
    pub(super) fn new(io: Io<'a>, served: &'a mut Served) -> Self {
        Self { io, served, ending: None }
    }

    pub(super) fn now(&self) -> Instant {
        self.io.worker.now
    }

    /// Has the handler called again once others have had a turn.
    pub(super) fn yield_turn(&mut self) {
        self.io.socket.share = Share::Spent;
    }

    /// Counts an upstream's progress against idling. `progress` is told whether the connection is idle otherwise.
    pub(super) fn note_upstream(&mut self, progress: impl FnOnce(bool) -> Option<Instant>) {
        self.served.is_relayed = true;
        let open = &mut self.served.open;
        progress(open.seems_idle(self.io.now())).into_iter().for_each(|last| open.note_activity(last));
    }
}

impl Conn<'_> {
    /// How many sources one connection may [register](Conn::register). A later release may raise it.
    pub const MAX_SOURCES: usize = MAX_SOURCES;

    /// Who arrived where.
    pub fn arrival(&self) -> &Arrival {
        self.served.open.arrival()
    }

    /// What was negotiated, and who the client is. A connection that was passed through has none.
    pub fn session(&self) -> Option<&Session> {
        self.served.open.session()
    }

    /// The address that the client dialled, from the PROXY header if there was one.
    pub fn destination(&self) -> io::Result<SocketAddr> {
        self.arrival().proxied_destination().map_or_else(|| self.io.socket.stream.local_addr(), Ok)
    }

    /// The limits now in force.
    pub fn limits(&self) -> &Limits {
        &self.io.worker.limits
    }

    /// Whether the server has stopped accepting. You are called once when that happens.
    pub fn is_draining(&self) -> bool {
        self.io.worker.stage != Stage::Accepting
    }

    /// Has events of `source`, such as an upstream socket, lead to [`Handler::ready`](super::Handler::ready)
    /// for this connection. `key` is yours to choose, below [`Conn::MAX_SOURCES`].
    ///
    /// Dropping a source deregisters it. Deregister one that outlives the connection.
    pub fn register(
        &mut self,
        source: &mut (impl Source + ?Sized),
        key: usize,
        interest: Interest,
    ) -> io::Result<()> {
        let readiness = self.served.sources.get_mut(key).ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "the key must be below Conn::MAX_SOURCES")
        })?;
        *readiness = Readiness::default();
        self.io.worker.registry.register(source, self.io.id.token(Some(key)), interest)
    }

    /// Undoes [`Conn::register`].
    pub fn deregister(&mut self, source: &mut (impl Source + ?Sized)) -> io::Result<()> {
        self.io.worker.registry.deregister(source)
    }

    /// What was reported for the source with `key` since the last call to the handler.
    pub fn readiness(&self, key: usize) -> Readiness {
        self.served.sources.get(key).copied().unwrap_or_default()
    }

    /// Sets, moves or clears this connection's timer.
    pub fn set_timer(&mut self, at: Option<Instant>) {
        self.served.timer = at;
    }

    /// Whether the timer is among the causes of this call. It is then no longer set.
    pub fn timer_fired(&self) -> bool {
        self.served.timer_fired
    }

    /// A waker that has the handler called for this connection, from any thread. Once it is closed, waking does nothing.
    pub fn waker(&mut self) -> Waker {
        let new = || ConnectionWaker::new(self.io.worker.mailbox.clone(), self.io.id);
        self.served.waker.get_or_insert_with(new).clone().into()
    }

    /// Ends our direction cleanly, behind all that was written. Reading goes on.
    pub fn close_write(&mut self) -> io::Result<()> {
        self.served.open.close_write(&self.io)
    }

    /// Ends the connection cleanly when you return.
    ///
    /// The worker sends what is left, and then discards input until the client closes too: a socket that is
    /// closed while the client still sends is reset, and loses what it had yet to deliver.
    pub fn close(&mut self) {
        self.ending = Some(Ending::Close { linger: true });
    }

    /// Like [`Conn::close`], but does not wait for the client. That saves a wake-up, and is right when the
    /// protocol says that the client has nothing more to send.
    pub fn close_without_linger(&mut self) {
        self.ending = Some(Ending::Close { linger: false });
    }

    /// Like [`Conn::close`], but leaves out the close_notify, so that the client sees TLS cut short.
    ///
    /// It passes on an upstream's truncation without losing what was written, as a reset would. A connection
    /// that was passed through has no such mark, and simply closes.
    pub fn close_truncated(&mut self) {
        self.ending = Some(Ending::Truncate);
    }

    /// Takes the connection off this worker when you return, and gives it to `receive`, which must not block.
    ///
    /// It then no longer counts against any cap, and has no timeout.
    pub fn detach(&mut self, receive: impl FnOnce(Detached) + 'static) {
        self.ending = Some(Ending::Detach(Box::new(receive)));
    }

    fn check_sendable(&self) -> io::Result<()> {
        self.served.send_failure.map_or(Ok(()), |kind| Err(kind.into()))
    }
}

impl Read for Conn<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.served.open.read(&mut self.io, buffer)
    }
}

impl Write for Conn<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.check_sendable()?;
        self.io.socket.share.check()?;
        self.served.open.write(&mut self.io, &[IoSlice::new(data)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.check_sendable()?;
        self.served.open.flush(&mut self.io)
    }
}

impl Endpoint for Conn<'_> {
    fn close_write(&mut self) -> io::Result<()> {
        self.check_sendable().and_then(|()| Conn::close_write(self))
    }

    fn delivery(&mut self) -> Delivery {
        self.io.delivery()
    }

    fn can_truncate(&self) -> bool {
        self.session().is_some()
    }

    fn has_failed(&self) -> bool {
        self.io.socket.readiness.has_failed() || self.served.send_failure.is_some()
    }
}

impl fmt::Debug for Conn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conn").field("arrival", self.arrival()).finish_non_exhaustive()
    }
}

/// A connection that has left its worker. The socket is still non-blocking.
#[derive(Debug)]
#[non_exhaustive]
pub enum Detached {
    /// It was terminated. Anything unread or unsent is still in the stream.
    Tls(Stream<TcpStream>),
    /// It was passed through. Its bytes came from the socket and have not been read yet.
    Passthrough(TcpStream, Passthrough),
}

impl Detached {
    pub(super) fn new(socket: TcpStream, mut open: Open) -> Self {
        open.release();
        match open.session() {
            Some(_) => Self::Tls(Stream::new(socket, open)),
            None => Self::Passthrough(socket, open.into_passthrough()),
        }
    }
}
