//! An established connection as an async stream.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::coop;

use super::bell::Side;
use super::bridge::{Bridge, into_poll, poll_shutdown};
use super::client::Client;
use super::closing;
use super::lease::Open;
use super::transport::Transport;
use crate::admission::Linger;
use crate::drivers::transport::{Channel, unless_blocked};
use crate::handshake::{Arrival, Session};

/// An established TLS connection over `T`.
///
/// A read gives 0 only after the peer's close_notify; a transport that ends without one gives `UnexpectedEof`.
/// `shutdown` ends our direction cleanly, and reading goes on. Dropping it without one shows the peer a truncation.
///
/// A write is sent at once. If the transport has no room, up to 64 KiB wait here and leave with any later
/// write, flush or read, even a read that is already waiting in the other half of a `split`. A read or write that
/// is cancelled has taken nothing.
///
/// Once the engine cuts it off, every operation fails, even one that is already waiting:
///
/// | Error | When |
/// |---|---|
/// | `PermissionDenied` | a reload has [shut its client out](Session::lapsed), or it has expired under [`close_lapsed`](crate::config::ClientValidation::close_lapsed) |
/// | `TimedOut` | it has been [idle](super::TlsAcceptor::close_idle) |
/// | `ConnectionAborted` | a [shutdown](super::TlsAcceptor::shutdown) has run out of time |
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = handclasp_tests::engine();
/// # let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let client = handclasp_tests::wire::visit(socket.local_addr()?);
/// # let mut stream = handclasp::tokio::TlsAcceptor::new(&engine, "https")?.accept_tcp(socket.accept().await?.0).await?;
/// use tokio::io::AsyncWriteExt;
///
/// let greeting = format!("your certificate: {}", stream.session().client().status());
/// stream.write_all(greeting.as_bytes()).await?;
/// stream.close().await?;
/// # assert_eq!(client.join().unwrap(), "your certificate: none");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TlsStream<T> {
    transport: Transport<T>,
    channel: Channel,
    /// Whether the transport has put off bytes that we hold.
    backlog: bool,
    /// Who was last told to wait, by [`Side`].
    parked: [Option<Waker>; 2],
    lease: Open,
}

impl<T> TlsStream<T> {
    pub(super) fn new(transport: Transport<T>, channel: Channel, lease: Open) -> Self {
        Self { transport, channel, backlog: false, parked: [None, None], lease }
    }

    /// What was negotiated, and who the client is. Clone it before you give the stream away.
    pub fn session(&self) -> &Session {
        self.channel.session()
    }

    /// The transport.
    pub fn get_ref(&self) -> &T {
        &self.transport.io
    }

    /// The transport. Reading or writing it would break the connection.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.transport.io
    }

    fn check(&mut self) -> io::Result<()> {
        let session = self.channel.session();
        self.lease.check(session.arrival(), Some(session)).inspect_err(|_| self.transport.reset_on_close())
    }

    fn has_chatter(&mut self) -> bool {
        self.lease.activity().is_some_and(|activity| activity.has_chatter())
    }

    /// How to ask when the client last took data from the kernel.
    fn progress(&mut self) -> fn(&Transport<T>) -> Option<Instant> {
        if self.has_chatter() { Transport::queue_progress } else { Transport::progress }
    }

    /// `Pending`, unless it is to be cut off instead.
    fn wait<R>(&mut self, side: Side, cx: &Context<'_>) -> Poll<io::Result<R>> {
        let progress = self.progress();
        let session = self.channel.session();
        self.lease
            .wait(session.arrival(), Some(session), (side, self.backlog), cx.waker(), || {
                progress(&self.transport)
            })
            .inspect_err(|_| self.transport.reset_on_close())?;
        Poll::Pending
    }

    /// A transport keeps one waker for writing, and either side may be the one to send a backlog. So while
    /// there is one, that waker wakes both.
    fn drive<R>(
        &mut self,
        side: Side,
        cx: &Context<'_>,
        step: impl FnOnce(&mut Channel, &mut Bridge<'_, T>) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let [reader, writer] = &mut self.parked;
        let (own, other) = match side {
            Side::Reader => (reader, writer),
            Side::Writer => (writer, reader),
        };
        let other_task = other.as_ref().filter(|other| !other.will_wake(cx.waker()));
        let both = other_task
            .filter(|_| self.backlog)
            .map(|other| Waker::from(Arc::new(Both([other.clone(), cx.waker().clone()]))));
        let mut bridge = Bridge::new(&mut self.transport, cx.waker());
        bridge.on_writable = both.as_ref().unwrap_or(cx.waker());
        let result = into_poll(step(&mut self.channel, &mut bridge));

        if bridge.moved
            && (self.backlog || self.lease.activity().is_none_or(|activity| !activity.has_chatter()))
        {
            self.lease.note_activity();
        }
        if bridge.send_blocked.is_some_and(|blocked| blocked != self.backlog) {
            self.backlog = !self.backlog;
            other.take().into_iter().for_each(Waker::wake);
        }
        match (&result, own) {
            (Poll::Pending, Some(own)) => own.clone_from(cx.waker()),
            (Poll::Pending, own) => *own = Some(cx.waker().clone()),
            (Poll::Ready(_), own) => *own = None,
        }
        if result.is_pending() { self.wait(side, cx) } else { result }
    }
}

impl<T: AsyncWrite + Unpin> TlsStream<T> {
    /// Sends the handshake's last flight, unless it can leave with the reply to a request that is already here.
    pub(super) fn poll_settle(&mut self, cx: &Context<'_>) -> Poll<()> {
        let _ = self.drive(Side::Writer, cx, |channel, bridge| {
            channel.settle(bridge);
            Ok(())
        });
        // An error comes again with the first operation.
        if self.backlog && self.check().is_ok() {
            self.wait::<()>(Side::Writer, cx).map(drop)
        } else {
            Poll::Ready(())
        }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> TlsStream<T> {
    /// Ends our direction cleanly, and discards input until the client closes too.
    ///
    /// A socket that is dropped while the client still sends is reset, and loses what it had yet to deliver. This
    /// waits up to `idle_timeout` for the client to take more of what is unsent, and then 30 seconds for its close.
    pub async fn close(mut self) -> io::Result<()> {
        self.check()?;
        self.channel.close_write()?;
        self.linger().await
    }

    async fn linger(self) -> io::Result<()> {
        let linger =
            if self.channel.connection().peer_has_closed() { Linger::FinalReply } else { Linger::Reply };
        let (session, outbox) = (self.session().clone(), self.channel.into_outbox());
        closing::close(self.transport, outbox, self.lease, session.arrival(), Some(&session), linger).await
    }
}

impl Client for TlsStream<TcpStream> {
    const HAS_TLS: bool = true;

    fn socket(&self) -> &TcpStream {
        self.get_ref()
    }

    fn arrival(&self) -> &Arrival {
        self.session().arrival()
    }

    fn watch(&mut self, waker: &Waker, upstream: impl FnOnce() -> Option<Instant>) -> io::Result<()> {
        self.check()?;
        let own = self.progress();
        let progress = || own(&self.transport).max(upstream());
        let session = self.channel.session();
        self.lease.wait(session.arrival(), Some(session), (Side::Reader, self.backlog), waker, progress)
    }

    async fn wind_down(self) -> io::Result<()> {
        self.linger().await
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check()?;
        let (backlog, before) = (self.backlog, buffer.filled().len());
        ready!(self.drive(Side::Reader, cx, |channel, bridge| {
            if backlog || !channel.outbox().is_empty() {
                channel.settle(bridge);
            }
            channel.read_with(bridge, buffer.remaining(), |data| buffer.put_slice(data))
        }))?;
        if self.lease.activity().is_some_and(|activity| activity.receive(&buffer.filled()[before..])) {
            self.lease.note_activity();
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for TlsStream<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check()?;
        if self.backlog {
            ready!(self.as_mut().poll_flush(cx))?;
        }
        // A task that has used up its turn must yield before we take the data, or they would stay here unsent.
        drop(ready!(coop::poll_proceed(cx)));
        let count = ready!(self.drive(Side::Writer, cx, |channel, bridge| {
            let count = channel.write_vectored(bridge, slices)?;
            unless_blocked(channel.flush(bridge))?;
            Ok(count)
        }))?;
        let mut left = count;
        for slice in slices {
            let taken = &slice[..slice.len().min(left)];
            left -= taken.len();
            if self.lease.activity().is_some_and(|activity| activity.send(taken)) {
                self.lease.note_activity();
            }
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check()?;
        if !self.backlog && self.channel.outbox().is_empty() {
            return Poll::Ready(Ok(()));
        }
        self.get_mut().drive(Side::Writer, cx, |channel, bridge| channel.flush(bridge))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check()?;
        self.channel.close_write()?;
        ready!(self.drive(Side::Writer, cx, |channel, bridge| {
            bridge.finishing = true;
            channel.flush(bridge)
        }))?;
        match poll_shutdown(Pin::new(&mut self.transport.io), cx) {
            Poll::Pending => self.wait(Side::Writer, cx),
            result => result,
        }
    }
}

struct Both([Waker; 2]);

impl Wake for Both {
    fn wake(self: Arc<Self>) {
        self.0.iter().for_each(Waker::wake_by_ref);
    }
}
