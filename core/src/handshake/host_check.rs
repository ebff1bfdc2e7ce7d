//! Whether a request's host belongs on the connection that it came over.

use super::Port;
use crate::base::name::{Hostname, NotAHostname};
use crate::config::ListenerMode;
use crate::pki::key_files::KeyPair;
use crate::policy::{Listener, Offer, Route};

/// The answer of [`Session::check_host`](crate::Session::check_host).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[expect(clippy::exhaustive_enums, reason = "a wildcard arm might serve what a later answer forbids")]
pub enum HostCheck {
    /// The host belongs to this connection's listener.
    Serve,
    /// It belongs to another listener, another tenant or, under `strict_sni`, another certificate: answer 421, and the client will open a connection for it.
    Misdirected,
    /// No listener takes it, or it is not a host: answer 404.
    Unknown,
}

impl HostCheck {
    /// For a connection to the listener `own`, which asked for `sni` and got `certificate`.
    pub(crate) fn of(
        port: &Port,
        own: &Listener,
        sni: Option<&Hostname>,
        certificate: Option<&KeyPair>,
        host: &[u8],
    ) -> Self {
        let Some(host) = without_port(host) else { return Self::Unknown };
        let name = match Hostname::normalize(host.as_bytes()) {
            Ok(name) => Some(name),
            Err(NotAHostname::IpAddress) => None,
            Err(NotAHostname::Malformed) => return Self::Unknown,
        };
        let covered = |route: &Route, pair: &KeyPair| match &name {
            // A pair may be served for fewer names than it has, or a tenant may have its own for this one.
            Some(name) => {
                let chosen = route.certificates.choose(Some(name), None, &Offer::ANY, pair.not_before());
                pair.covers(name) && chosen.is_ok_and(|(chosen, _)| chosen.hostnames() == pair.hostnames())
            }
            None => host.parse().is_ok_and(|address| pair.addresses().contains(&address)),
        };
        let ours = |route: &Route| {
            route.listener.hostname() == own.hostname()
                && route.listener.mode() == ListenerMode::Terminate
                && (!route.listener.is_strict()
                    || sni.is_some() && name.as_ref() == sni
                    || certificate.is_some_and(|pair| covered(route, pair)))
        };
        // The front's table comes first, as it did for the hello.
        if port.via().is_some() && !port.is_tenant_for(name.as_ref()) {
            let is_taken = port
                .front()
                .is_some_and(|front| front.governing_state().routes.find(name.as_ref()).is_some());
            return if is_taken { Self::Misdirected } else { Self::Unknown };
        }
        match port.governing_state().routes.find(name.as_ref()) {
            Some(route) if ours(route) => Self::Serve,
            Some(_) => Self::Misdirected,
            None => Self::Unknown,
        }
    }
}

/// The host of `host`, `host:port`, `[v6]` or `[v6]:port` (RFC 9110 section 7.2).
fn without_port(authority: &[u8]) -> Option<&str> {
    let authority = str::from_utf8(authority).ok()?;
    let is_port = |(_, port): &(&str, &str)| port.bytes().all(|digit| digit.is_ascii_digit());
    let host = authority.rsplit_once(':').filter(is_port).map_or(authority, |(host, _)| host);
    match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']').filter(|inside| inside.contains(':')),
        None => Some(host).filter(|host| !host.contains(':')),
    }
}
