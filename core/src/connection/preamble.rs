//! A connection whose PROXY header is read ahead of STARTTLS. It counts against the caps until the header is whole.

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::errors::{uninterrupted, unless_blocked};
use super::scratch::with_scratch;
use super::transport::Transport;
use crate::admission::{Permit, Progress, Service};
use crate::base::time::Moment;
use crate::handshake::{Failure, Port, ProxyHeaderReader, Remote};

#[derive(Debug)]
pub(crate) struct Preamble {
    reader: ProxyHeaderReader,
    permit: Permit,
}

impl Preamble {
    /// `waker` is woken if it is shed.
    pub(crate) fn start(
        port: &Port,
        service: &Arc<Service>,
        peer: Option<SocketAddr>,
        waker: Option<Waker>,
        now: Moment,
    ) -> Result<ControlFlow<Remote, Self>, Failure> {
        let counted = |reader| Self { reader, permit: Permit::new(service, None, waker, now.instant()) };
        Ok(port.read_proxy_header(peer, now)?.map_continue(counted))
    }

    /// Reads until the transport would block or the header is whole, and never beyond it.
    pub(crate) fn advance(
        self,
        transport: &mut impl Transport,
    ) -> Result<ControlFlow<Remote, Self>, Failure> {
        let Self { mut reader, mut permit } = self;
        with_scratch(|scratch| {
            loop {
                let (now, held) =
                    (transport.now(), Progress { bytes: reader.buffered(), ..Progress::default() });
                if let Err(kind) =
                    permit.end_step(held, now).and_then(|()| permit.check_time(reader.deadline(), now))
                {
                    return Err(reader.shed(kind));
                }
                let wanted = reader.wanted().min(scratch.len());
                let count = match unless_blocked(uninterrupted(|| transport.read(&mut scratch[..wanted]))) {
                    Ok(None) => return Ok(ControlFlow::Continue(Self { reader, permit })),
                    Ok(Some(0)) => return Err(reader.peer_closed()),
                    Ok(Some(count)) => count,
                    Err(error) => return Err(reader.transport_failed(&error)),
                };
                match reader.receive(&mut &scratch[..count], transport.moment())? {
                    ControlFlow::Continue(rest) => reader = rest,
                    ControlFlow::Break(remote) => return Ok(ControlFlow::Break(remote)),
                }
            }
        })
    }

    /// Has `waker` woken if it is shed, or now if it has been.
    pub(crate) fn set_waker(&mut self, waker: Waker) {
        self.permit.set_waker(waker);
    }

    /// When to call again at the latest.
    pub(crate) fn deadline(&self) -> Instant {
        self.permit.deadline(self.reader.deadline())
    }

    pub(crate) fn time_out(self) -> Failure {
        self.reader.time_out()
    }
}
