//! What no two ports of one socket may both have: a name, or a backend that cannot tell their clients apart.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path;
use std::sync::Arc;

use crate::base::diagnostic::{Diagnostic, Origin};
use crate::base::name::HostPattern;
use crate::config::{BackendAddress, Config, ListenerConfig, ListenerMode, PortConfig};

/// Each claim with its owner. Sorted, so that finding a rival costs no more as tenants are added.
#[derive(Clone, Default)]
pub(super) struct Claims(BTreeSet<(Key, Arc<str>)>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    front: Arc<str>,
    kind: Kind,
    /// A name's labels from the right, so that those below a wildcard stand together, or a backend's address.
    text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Name,
    /// A backend that takes any request at its word, and so cannot be shared.
    Backend,
    /// One that holds each request to the name in the PROXY header. Those who all send that may share it.
    CheckingBackend,
    /// One that does its own handshakes. So may those who all pass TLS through.
    TlsBackend,
}

pub(super) struct Claim {
    key: Key,
    what: What,
    origin: Origin,
}

pub(super) enum What {
    Name(HostPattern),
    Backend(BackendAddress),
}

impl Claim {
    /// Those of a tenant, or of a front. A front's names need none, since it looks at each name first.
    pub(super) fn all_of(port: &PortConfig, config: &Config) -> Vec<Self> {
        let front = Arc::<str>::from(port.via.as_deref().unwrap_or(port.resolved_name()));
        let mut claims = Vec::new();
        for listener in &port.listeners {
            let mut claim = |kind, text, what| {
                claims.push(Self {
                    key: Key { front: front.clone(), kind, text },
                    what,
                    origin: listener.origin.clone(),
                })
            };
            if let Some(name) = listener.hostname.as_ref().filter(|_| port.via.is_some()) {
                claim(Kind::Name, from_the_right(name), What::Name(name.clone()));
            }
            if let Some(kind) = kind_of_backends(listener, config) {
                for backend in listener.real_backends() {
                    claim(kind, canonical(&backend.address), What::Backend(backend.address.clone()));
                }
            }
        }
        claims
    }

    pub(super) fn what(&self) -> &What {
        &self.what
    }

    /// The error for its owner.
    pub(super) fn lost_to(&self, rival: &str) -> Diagnostic {
        match &self.what {
            What::Name(name) => Diagnostic::error(
                "overlapping_tenants",
                format!("its hostname {name} overlaps one of port {rival}"),
                "give each name to one tenant; to hand one over, take it from the other first",
            ),
            What::Backend(address) => Diagnostic::error(
                "shared_backend",
                format!("its backend {address} is also that of port {rival}, so a client of one could ask it for the other's host"),
                "give each its own backend; or if it checks each Host against the PROXY header, set `backend_checks_host` \
                 and `send_proxy_protocol` on both; or if your program vouches for each request, call `proxy_checks_hosts()`",
            ),
        }
        .at(&self.origin)
    }
}

impl Claims {
    pub(super) fn insert(&mut self, claim: &Claim, owner: &Arc<str>) {
        self.0.insert((claim.key.clone(), owner.clone()));
    }

    pub(super) fn remove(&mut self, claim: &Claim, owner: &Arc<str>) {
        self.0.remove(&(claim.key.clone(), owner.clone()));
    }

    pub(super) fn has(&self, claim: &Claim, owner: &Arc<str>) -> bool {
        self.0.contains(&(claim.key.clone(), owner.clone()))
    }

    /// Another port, whose claim stands in the way of this one.
    pub(super) fn rival(&self, claim: &Claim, owner: &str) -> Option<&Arc<str>> {
        let Key { front, kind: own, text } = &claim.key;
        let find = |kind, start: &str, is_match: fn(&str, &str) -> bool| {
            let first = Key { front: front.clone(), kind, text: start.to_owned() };
            let from_there = self.0.range((first, Arc::default())..);
            let matching = from_there
                .take_while(|(key, _)| key.front == *front && key.kind == kind && is_match(&key.text, start));
            matching.map(|(_, other)| other).find(|other| ***other != *owner)
        };
        let equal = |kind, text: &str| find(kind, text, |a, b| a == b);
        match own {
            Kind::Name => {
                let mut above = text.match_indices('.').map(|(dot, _)| format!("{}*", &text[..=dot]));
                let below =
                    || find(Kind::Name, text.strip_suffix('*')?, |name, start| name.starts_with(start));
                equal(Kind::Name, text)
                    .or_else(|| above.find_map(|wider| equal(Kind::Name, &wider)))
                    .or_else(below)
            }
            _ => [Kind::Backend, Kind::CheckingBackend, Kind::TlsBackend]
                .into_iter()
                .filter(|other| other != own || *own == Kind::Backend)
                .find_map(|other| equal(other, text)),
        }
    }
}

fn kind_of_backends(listener: &ListenerConfig, config: &Config) -> Option<Kind> {
    match listener.mode {
        ListenerMode::Terminate if listener.backend_checks_host || config.checks_hosts => {
            Some(Kind::CheckingBackend)
        }
        ListenerMode::Terminate => Some(Kind::Backend),
        ListenerMode::Passthrough => Some(Kind::TlsBackend),
        ListenerMode::Close | ListenerMode::Delegate => None,
    }
}

fn from_the_right(name: &HostPattern) -> String {
    Vec::from_iter(name.base().as_str().rsplit('.').chain(name.is_wildcard().then_some("*"))).join(".")
}

/// The same for the spellings of one address that can be told without asking a resolver or a disk.
fn canonical(address: &BackendAddress) -> String {
    let is_local =
        |ip: IpAddr| ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST || ip.is_ipv6() && ip.is_loopback();
    match address {
        BackendAddress::Ip(at) if is_local(at.ip().to_canonical()) => format!("localhost:{}", at.port()),
        BackendAddress::Ip(at) => format!("{}:{}", at.ip().to_canonical(), at.port()),
        BackendAddress::Unix(own) => {
            format!("unix:{}", path::absolute(own).as_ref().unwrap_or(own).display())
        }
        other => other.to_string(),
    }
}
