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
    /// A [reversed](HostPattern::reversed) name, or a backend's address.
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
                claim(Kind::Name, name.reversed(), What::Name(name.clone()));
            }
            if let Some(kind) = kind_of_backends(listener, config) {
                for backend in listener.real_backends() {
                    claim(kind, canonical(&backend.address), What::Backend(backend.address.clone()));
                }
            }
        }
        claims
    }

    pub(super) fn of_name(front: &str, name: &HostPattern) -> Self {
        let key = Key { front: front.into(), kind: Kind::Name, text: name.reversed() };
        Self { key, what: What::Name(name.clone()), origin: Origin::default() }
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

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds the names among `other`'s.
    pub(super) fn add_names(&mut self, other: &Self) {
        self.0.extend(other.0.iter().filter(|(key, _)| key.kind == Kind::Name).cloned());
    }

    pub(super) fn has_front(&self, front: &str) -> bool {
        self.names_at(front).next().is_some()
    }

    /// Has the names at the front `from` be at `to` as well.
    pub(super) fn copy_front(&mut self, from: &str, to: &str) {
        if from != to {
            let front = Arc::<str>::from(to);
            let copy =
                |(key, owner): &(Key, Arc<str>)| (Key { front: front.clone(), ..key.clone() }, owner.clone());
            self.0.extend(Vec::from_iter(self.names_at(from).map(copy)));
        }
    }

    /// The names at `front` that overlap `hostname`, or all if there is none, with their owners.
    pub(super) fn names_near(
        &self,
        front: &str,
        hostname: Option<&HostPattern>,
    ) -> Vec<(HostPattern, &Arc<str>)> {
        let near = match hostname {
            Some(hostname) => Vec::from_iter(self.in_the_way(Claim::of_name(front, hostname).key)),
            None => Vec::from_iter(self.names_at(front)),
        };
        let name =
            |key: &Key| Vec::from_iter(key.text.rsplit('.')).join(".").parse().expect("it was a hostname");
        near.into_iter().map(|(key, owner)| (name(key), owner)).collect()
    }

    /// Lets go of just what `claim` is for, whoever had it.
    pub(super) fn clear(&mut self, claim: &Claim) {
        let all =
            self.0.range((claim.key.clone(), Arc::default())..).take_while(|(key, _)| *key == claim.key);
        Vec::from_iter(all.cloned()).iter().for_each(|each| _ = self.0.remove(each));
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|(_, owner)| keeps(owner));
    }

    /// The other ports whose claims stand in the way of this one. The first costs no more as they grow.
    pub(super) fn rivals<'a>(
        &'a self,
        claim: &'a Claim,
        owner: &'a str,
    ) -> impl Iterator<Item = &'a Arc<str>> {
        self.in_the_way(claim.key.clone()).map(|(_, other)| other).filter(move |other| ***other != *owner)
    }

    fn names_at(&self, front: &str) -> impl Iterator<Item = &(Key, Arc<str>)> + use<'_> {
        let first = Key { front: front.into(), kind: Kind::Name, text: String::new() };
        let from_there = self.0.range((first.clone(), Arc::default())..);
        from_there.take_while(move |(key, _)| key.front == first.front && key.kind == Kind::Name)
    }

    fn in_the_way(&self, Key { front, kind: own, text }: Key) -> impl Iterator<Item = &(Key, Arc<str>)> {
        // Each is a kind, a text, and whether that is only how the text starts.
        let places = match own {
            Kind::Name => {
                let above = text.match_indices('.').map(|(dot, _)| (format!("{}*", &text[..=dot]), false));
                let at =
                    text.strip_suffix('*').map_or((text.clone(), false), |start| (start.to_owned(), true));
                Vec::from_iter(
                    [at].into_iter().chain(above).map(|(text, is_start)| (Kind::Name, text, is_start)),
                )
            }
            _ => [Kind::Backend, Kind::CheckingBackend, Kind::TlsBackend]
                .into_iter()
                .filter(|other| *other != own || own == Kind::Backend)
                .map(|other| (other, text.clone(), false))
                .collect(),
        };
        places.into_iter().flat_map(move |(kind, text, is_start)| {
            let from_there =
                self.0.range((Key { front: front.clone(), kind, text: text.clone() }, Arc::default())..);
            let is_match = move |other: &str| if is_start { other.starts_with(&text) } else { other == text };
            let front = front.clone();
            from_there
                .take_while(move |(key, _)| key.front == front && key.kind == kind && is_match(&key.text))
        })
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
        other => other.undotted().to_string(),
    }
}
