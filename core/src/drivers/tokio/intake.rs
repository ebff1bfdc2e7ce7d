//! A listening socket, for as long as it is to accept.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};

use super::TlsAcceptor;
use super::timer::{Timer, now};
use crate::admission::{Backoff, Hold, LAST_ACCEPTS, Retry};
use crate::base::sys;

pub(super) struct Intake {
    socket: TcpListener,
    address: SocketAddr,
    backoff: Backoff,
    /// Set while it rests.
    retry_at: Option<Instant>,
    rest: Timer,
    /// Ready once a shutdown says to stop accepting.
    pub(super) closing: Pin<Box<dyn Future<Output = ()> + Send + Sync>>,
    /// Due before any newcomer's deadline. To set its earliest timer, tokio spends a system call and a turn.
    earliest: Timer,
    nodelay: Nodelay,
    _hold: Hold,
}

impl Intake {
    pub(super) fn new(socket: TcpListener, address: SocketAddr, acceptor: &TlsAcceptor) -> Self {
        let (backoff, retry_at, rest, earliest) = Default::default();
        let handed_down = sys::INHERITS_NODELAY && SockRef::from(&socket).set_tcp_nodelay(true).is_ok();
        let nodelay = if handed_down { Nodelay::NotYetAccepting } else { Nodelay::NeverInherited };
        // Without it, a client only costs more reads.
        let _ = sys::report_unread(SockRef::from(&socket));
        let (_hold, acceptor) = (acceptor.service.hold(), acceptor.clone());
        let closing = Box::pin(async move { acceptor.draining().await });
        Self { socket, address, backoff, retry_at, rest, closing, earliest, nodelay, _hold }
    }

    pub(super) fn poll_accept(
        &mut self,
        acceptor: &TlsAcceptor,
        cx: &mut Context<'_>,
    ) -> Poll<(TcpStream, SocketAddr)> {
        loop {
            if let Some(time) = self.retry_at {
                ready!(self.rest.poll(time, cx.waker()));
                self.retry_at = None;
            }
            let error = match self.socket.poll_accept(cx) {
                Poll::Ready(Ok((socket, peer))) => {
                    self.nodelay.ensure(&socket);
                    return Poll::Ready((socket, peer));
                }
                Poll::Ready(Err(error)) => error,
                Poll::Pending => {
                    self.nodelay.note_pending();
                    return Poll::Pending;
                }
            };
            match self.backoff.failed(&error, self.address, &acceptor.service, now()) {
                Retry::Now => {}
                Retry::At(time) => self.retry_at = Some(time),
                Retry::NextTurn => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    }

    /// Call once a newcomer has been counted.
    pub(super) fn pace(&mut self, acceptor: &TlsAcceptor, deadline: Instant) {
        let _ = self.earliest.poll(deadline, Waker::noop());
        self.retry_at = self.backoff.succeeded(acceptor.port.admission(), now());
    }

    /// What the kernel has already accepted, which the runtime may not have heard of yet.
    pub(super) fn last_clients(
        &self,
        is_stopped: bool,
    ) -> impl Iterator<Item = (TcpStream, Option<SocketAddr>)> {
        let accept = || -> io::Result<_> {
            let (socket, peer) = SockRef::from(&self.socket).accept()?;
            socket.set_nonblocking(true)?;
            // One that is already dead must not keep out those behind it.
            let _ = socket.set_tcp_nodelay(true);
            Ok((TcpStream::from_std(socket.into())?, peer.as_socket()))
        };
        let count = if is_stopped { 0 } else { LAST_ACCEPTS };
        let go_on = |result: &io::Result<_>| result.as_ref().err().is_none_or(sys::is_lost_connection);
        std::iter::repeat_with(accept).take(count).take_while(go_on).flatten()
    }
}

/// Clients inherit `TCP_NODELAY` from the listener, but not those that were in its queue before it came to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Nodelay {
    NotYetAccepting,
    EmptyingQueue,
    Inherited,
    NeverInherited,
}

impl Nodelay {
    fn ensure(&mut self, client: &TcpStream) {
        if *self == Self::NotYetAccepting {
            *self = Self::EmptyingQueue;
        }
        if *self != Self::Inherited {
            // It fails only for a socket that is already dead, which the first read reports.
            let _ = client.set_nodelay(true);
        }
    }

    /// tokio also waits before it has heard of any client, and when a task has had its turn.
    fn note_pending(&mut self) {
        if *self == Self::EmptyingQueue && tokio::task::coop::has_budget_remaining() {
            *self = Self::Inherited;
        }
    }
}
