//! The first stage: an optional PROXY header, then the hello, up to the choice of listener.

use std::net::SocketAddr;

use super::fault::{Fault, Request};
use super::tracker::Tracker;
use super::{Arrival, FailureKind};
use crate::base::name::Hostname;
use crate::config::{ListenerMode, ProxyProtocol};
use crate::policy::{Listener, PortState, Route};
use crate::tls::Alert;
use crate::wire::hello::{HelloError, HelloReader};
use crate::wire::proxy_header::ProxyHeader;

#[derive(Debug)]
pub(super) struct FirstFlight {
    header: Header,
    hello: HelloReader,
}

#[derive(Debug)]
enum Header {
    NoneDue,
    Due(Vec<u8>),
    UntrustedPeer,
}

impl FirstFlight {
    pub(super) fn new(proxies: Option<&ProxyProtocol>, peer: Option<SocketAddr>) -> Self {
        let header = match proxies {
            Some(proxies) if peer.is_some_and(|peer| proxies.trusts(peer.ip())) => Header::Due(Vec::new()),
            Some(proxies) if !proxies.allow_direct => Header::UntrustedPeer,
            _ => Header::NoneDue,
        };
        Self { header, hello: HelloReader::default() }
    }

    /// Gives the listener once the hello is whole.
    pub(super) fn receive(&mut self, bytes: &[u8], tracker: &mut Tracker) -> Result<Option<Listener>, Fault> {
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
        tracker.sni = self.hello.parse()?.sni()?;
        Ok(Some(route(&tracker.port.peek(), tracker.sni.as_ref())?.listener.clone()))
    }

    pub(super) fn awaits_header(&self) -> bool {
        matches!(self.header, Header::Due(_))
    }

    pub(super) fn into_hello(self) -> HelloReader {
        self.hello
    }

    pub(super) fn buffered(&self) -> usize {
        self.hello.buffered() + if let Header::Due(so_far) = &self.header { so_far.capacity() } else { 0 }
    }
}

fn push(hello: &mut HelloReader, bytes: &[u8]) -> Result<bool, Fault> {
    hello.push(bytes).map_err(|error| Fault {
        request: (error == HelloError::PlainHttp).then(|| Request(hello.wire().into())),
        ..error.into()
    })
}

/// The listener that serves `sni`.
pub(super) fn route<'a>(state: &'a PortState, sni: Option<&Hostname>) -> Result<&'a Route, Fault> {
    match state.routes.find(sni) {
        _ if !state.open => Err(FailureKind::PortRemoved.into()),
        None => Err(Fault::with_alert(FailureKind::UnknownName, Alert::UnrecognisedName)),
        Some(route) if route.listener.mode() == ListenerMode::Close => {
            Err(FailureKind::ListenerClosed.into())
        }
        Some(route) => Ok(route),
    }
}

/// The same after the pause. What was decided there holds only for the listener that was shown.
pub(super) fn route_again<'a>(state: &'a PortState, arrival: &Arrival) -> Result<&'a Route, Fault> {
    let (route, shown) = (route(state, arrival.sni())?, arrival.listener());
    match route.listener.hostname() == shown.hostname() && route.listener.mode() == shown.mode() {
        true => Ok(route),
        false => Err(Fault::with_alert(FailureKind::PolicyChanged, Alert::InternalError)),
    }
}
