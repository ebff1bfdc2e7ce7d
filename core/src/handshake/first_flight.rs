//! The first stage: an optional PROXY header, then the hello, up to the choice of listener.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use arc_swap::Guard;

use super::acme::AcmeValidation;
use super::fault::{Fault, Request};
use super::tracker::Tracker;
use super::{FailureKind, Port, routing};
use crate::base::time::Moment;
use crate::config::ProxyProtocol;
use crate::policy::{Listener, PortState};
use crate::wire::hello::{ClientHello, HelloError, HelloReader};
use crate::wire::proxy_header::ProxyHeader;

#[derive(Debug)]
pub(super) struct FirstFlight {
    header: Header,
    hello: HelloReader,
}

/// Whom a whole hello is from.
pub(super) enum Caller {
    Client(Listener),
    Ca(Box<AcmeValidation>),
}

#[derive(Debug)]
enum Header {
    NoneDue,
    Due(Vec<u8>),
    UntrustedPeer,
}

impl FirstFlight {
    /// A `balancer` has sent its header already.
    pub(super) fn new(
        proxies: Option<&ProxyProtocol>,
        peer: Option<SocketAddr>,
        balancer: Option<IpAddr>,
    ) -> Self {
        let header = match proxies {
            Some(proxies) if let Some(balancer) = balancer => match proxies.trusts(balancer) {
                true => Header::NoneDue,
                false => Header::UntrustedPeer,
            },
            Some(proxies) if peer.is_some_and(|peer| proxies.trusts(peer.ip())) => Header::Due(Vec::new()),
            Some(proxies) if !proxies.allow_direct => Header::UntrustedPeer,
            _ => Header::NoneDue,
        };
        Self { header, hello: HelloReader::default() }
    }

    /// Gives nothing until the hello is whole.
    pub(super) fn receive(
        &mut self,
        bytes: &[u8],
        tracker: &mut Tracker,
        now: Moment,
    ) -> Result<Option<Caller>, Fault> {
        let whole = match &mut self.header {
            Header::NoneDue => push(&mut self.hello, bytes)?,
            Header::UntrustedPeer => return Err(FailureKind::UntrustedProxy.into()),
            Header::Due(so_far) => {
                so_far.extend_from_slice(bytes);
                let parsed = ProxyHeader::parse(so_far).map_err(|_| FailureKind::InvalidProxyHeader)?;
                let Some(header) = parsed else { return Ok(None) };
                if let Some((peer, destination)) = header.endpoints {
                    (tracker.peer, tracker.destination) = (Some(peer), Some(destination));
                }
                // A balancer's health check is a header and nothing more.
                tracker.heard = so_far.len() > header.length;
                let whole = push(&mut self.hello, &so_far[header.length..])?;
                self.header = Header::NoneDue;
                whole
            }
        };
        if !whole {
            return Ok(None);
        }
        let hello = self.hello.parse()?;
        let state = identify(&hello, tracker)?;
        Ok(Some(match AcmeValidation::recognise(&hello, tracker.sni.as_ref(), &tracker.port, &state)? {
            Some(certificate) => Caller::Ca(Box::new(AcmeValidation::start(&hello, certificate, now)?)),
            None => Caller::Client(routing::route(&state, tracker.sni.as_ref())?.listener.clone()),
        }))
    }

    pub(super) fn awaits_header(&self) -> bool {
        matches!(self.header, Header::Due(_))
    }

    pub(super) fn header_wanted(&self) -> usize {
        if let Header::Due(so_far) = &self.header { ProxyHeader::least_missing(so_far) } else { 0 }
    }

    pub(super) fn into_hello(self) -> HelloReader {
        self.hello
    }

    pub(super) fn buffered(&self) -> usize {
        self.hello.buffered() + if let Header::Due(so_far) = &self.header { so_far.capacity() } else { 0 }
    }
}

/// Notes the name that `hello` asks for, hands it to the tenant that has that name, and gives the state of its port.
pub(super) fn identify(
    hello: &ClientHello<'_>,
    tracker: &mut Tracker,
) -> Result<Guard<Arc<PortState>>, Fault> {
    let mut state = tracker.port.peek();
    tracker.sni = hello.sni()?;
    if let Some(tenant) =
        tracker.sni.as_ref().and_then(|sni| tracker.port.with_tenant(&state, sni, Port::clone))
    {
        state = tenant.peek();
        tracker.hand_to(tenant);
    }
    Ok(state)
}

fn push(hello: &mut HelloReader, bytes: &[u8]) -> Result<bool, Fault> {
    hello.push(bytes).map_err(|error| Fault {
        request: (error == HelloError::PlainHttp).then(|| Request(hello.wire().into())),
        ..error.into()
    })
}
