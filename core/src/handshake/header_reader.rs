//! A PROXY header read by itself, for protocols that speak in the clear between it and the hello.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;
use std::time::Instant;

use super::{Failure, FailureKind, Handshake, Port, Remote, Step};
use crate::base::time::Moment;

impl Port {
    /// Starts to read the PROXY header of a peer that has just connected, for a protocol with STARTTLS.
    ///
    /// It breaks at once if the port expects no header from `peer`. Give the [`Remote`] to [`Port::handshake`] later.
    ///
    /// ```
    /// # let certificate = handclasp::testing::Pki::new().issue("site", &["localhost"]).certificate();
    /// # let balancers = handclasp::config::ProxyProtocol::from_networks(["10.0.0.0/8"])?;
    /// # let port = handclasp::config::PortConfig::named("smtp").certificate(certificate);
    /// # let port = handclasp_tests::port(port.accept_proxy_protocol(balancers));
    /// # let balancer: std::net::SocketAddr = "10.0.0.1:4000".parse()?;
    /// use std::ops::ControlFlow::{Break, Continue};
    ///
    /// use handclasp::Moment;
    ///
    /// let mut received = &b"PROXY TCP4 192.0.2.7 10.0.0.2 50312 25\r\nEHLO"[..];
    /// let mut progress = port.read_proxy_header(balancer, Moment::now())?;
    /// let remote = loop {
    ///     match progress {
    ///         Continue(reader) => progress = reader.receive(&mut received, Moment::now())?,
    ///         Break(remote) => break remote,
    ///     }
    /// };
    /// assert_eq!((remote.peer(), received), (Some("192.0.2.7:50312".parse()?), &b"EHLO"[..]));
    /// // After STARTTLS:
    /// let handshake = port.handshake(remote, Moment::now());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the port takes only its balancers, and `peer` is none of them.
    pub fn read_proxy_header(
        &self,
        peer: impl Into<Option<SocketAddr>>,
        now: Moment,
    ) -> Result<ControlFlow<Remote, ProxyHeaderReader>, Failure> {
        // A stranger is refused before it has sent anything, since it may be waiting for our greeting.
        let peer = peer.into();
        let handshake = self.handshake(peer, now);
        let balancer = peer.filter(|_| handshake.awaits_proxy_header()).map(|peer| peer.ip());
        ProxyHeaderReader { handshake, balancer }.take(&[], now)
    }
}

/// A PROXY header that is not yet whole. A failure is counted and observed as a handshake's is, and a success is not.
#[derive(Debug)]
#[must_use]
pub struct ProxyHeaderReader {
    handshake: Handshake,
    balancer: Option<IpAddr>,
}

impl ProxyHeaderReader {
    /// Takes the header's bytes off the front of `bytes`, and leaves whatever follows it.
    pub fn receive(mut self, bytes: &mut &[u8], now: Moment) -> Result<ControlFlow<Remote, Self>, Failure> {
        loop {
            let own;
            (own, *bytes) = bytes.split_at(self.wanted().min(bytes.len()));
            match self.take(own, now)? {
                ControlFlow::Continue(reader) if !bytes.is_empty() => self = reader,
                progress => return Ok(progress),
            }
        }
    }

    /// How many bytes you can read with no risk of passing the header's end. It is never 0.
    pub fn wanted(&self) -> usize {
        self.handshake.header_wanted()
    }

    /// When to give up: `handshake_timeout` after its start. The handshake later gets as long again.
    pub fn deadline(&self) -> Instant {
        self.handshake.deadline()
    }

    /// Ends it because the peer closed the connection.
    pub fn peer_closed(self) -> Failure {
        self.handshake.peer_closed()
    }

    /// Ends it because its [deadline](Self::deadline) has passed.
    pub fn time_out(self) -> Failure {
        self.handshake.time_out()
    }

    /// Ends it because the transport failed.
    pub fn transport_failed(self, error: &io::Error) -> Failure {
        self.handshake.transport_failed(error)
    }

    pub(crate) fn buffered(&self) -> usize {
        self.handshake.buffered()
    }

    pub(crate) fn shed(self, kind: FailureKind) -> Failure {
        self.handshake.shed(kind)
    }

    fn take(self, own: &[u8], now: Moment) -> Result<ControlFlow<Remote, Self>, Failure> {
        let Self { handshake, balancer } = self;
        match handshake.receive(&mut own.to_vec(), now, &mut Vec::new())? {
            Step::Pending(handshake) if handshake.awaits_proxy_header() => {
                Ok(ControlFlow::Continue(Self { handshake, balancer }))
            }
            Step::Pending(handshake) => Ok(ControlFlow::Break(handshake.withdraw(balancer))),
            Step::Hello(_) | Step::Done(_) => unreachable!("it was given nothing beyond the header"),
        }
    }
}
