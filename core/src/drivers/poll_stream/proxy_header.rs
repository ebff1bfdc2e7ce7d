//! A PROXY header, read ahead of STARTTLS.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::task::Waker;
use std::time::Instant;

use super::transport::Io;
use crate::base::time::Moment;
use crate::connection::Preamble;
use crate::handshake::{Failure, Port, Remote};

/// Reads the PROXY header that `port` expects from `peer`, if any, off a blocking transport, and not a byte more.
///
/// After STARTTLS, give the result to [`accept`](super::accept) as the peer. As there, the transport needs a read timeout.
pub fn read_proxy_header(
    port: &Port,
    transport: &mut (impl Read + Write),
    peer: impl Into<Option<SocketAddr>>,
) -> Result<Remote, Failure> {
    match ReadProxyHeader::start(port, transport, peer)? {
        ControlFlow::Continue(stalled) => Err(stalled.0.time_out()),
        ControlFlow::Break(remote) => Ok(remote),
    }
}

/// [`read_proxy_header`] for a transport that does not block. It counts against the caps until the header is whole.
#[derive(Debug)]
#[must_use]
pub struct ReadProxyHeader(Preamble);

impl ReadProxyHeader {
    /// Starts with a peer that has just connected, and [advances](Self::advance).
    pub fn start(
        port: &Port,
        transport: &mut (impl Read + Write),
        peer: impl Into<Option<SocketAddr>>,
    ) -> Result<ControlFlow<Remote, Self>, Failure> {
        match Preamble::start(port, port.service(), peer.into(), None, Moment::now())? {
            ControlFlow::Continue(preamble) => Self(preamble).advance(transport),
            ControlFlow::Break(remote) => Ok(ControlFlow::Break(remote)),
        }
    }

    /// Reads until the transport would block. Call it when that is readable, or the [deadline](Self::deadline) passes.
    ///
    /// Once it gives the [`Remote`], read before you wait: the client's first bytes may have come with the header.
    pub fn advance(self, transport: &mut (impl Read + Write)) -> Result<ControlFlow<Remote, Self>, Failure> {
        Ok(self.0.advance(&mut Io(transport, None))?.map_continue(Self))
    }

    /// Has `waker` woken if this connection is shed, so that you can advance it and close it at once.
    pub fn set_waker(&mut self, waker: Waker) {
        self.0.set_waker(waker);
    }

    /// When to advance even if nothing is ready, for it to fail.
    pub fn deadline(&self) -> Instant {
        self.0.deadline()
    }
}
