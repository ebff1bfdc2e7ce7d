//! Where the connections of a route, or of a listener with its own backend, go.

use super::backend::{Backends, Transport};
use super::cluster::Cluster;
use super::endpoints;
use super::listener::Listener;
use super::manifests::Object;
use super::reference::Reference;
use super::status::Fault;
use crate::config::{BackendAddress, BackendConfig};

/// A Service, its port and its weight.
pub(super) type Target<'a> = (Reference<'a>, Option<u16>, u32);

/// One share for each endpoint of each target.
pub(super) struct Shares<'a> {
    object: &'a Object,
    shares: Vec<Share>,
    pub(super) unresolved: Vec<Fault>,
}

impl<'a> Shares<'a> {
    pub(super) fn resolve(object: &'a Object, targets: &[Target<'_>], backends: &Backends<'a>) -> Self {
        let mut this = Self { object, shares: Vec::new(), unresolved: Vec::new() };
        let mut resolved = Vec::new();
        for &(ref service, port, weight) in targets {
            let (addresses, target) = match backends.addresses(object, service, port) {
                Ok(addresses) => (addresses, port.map(|port| (service.id(), port))),
                Err(fault) => {
                    this.unresolved.push(fault);
                    (Vec::new(), None)
                }
            };
            resolved.extend((weight > 0).then_some((weight, addresses, target)));
        }
        let weighted =
            Vec::from_iter(resolved.iter().map(|(weight, addresses, _)| (*weight, &addresses[..])));
        for (shares, (.., target)) in endpoints::spread(&weighted).into_iter().zip(&resolved) {
            this.shares.extend(shares.into_iter().map(|(address, weight)| Share {
                address,
                weight,
                target: target.clone(),
            }));
        }
        this
    }

    pub(super) fn count(&self) -> usize {
        self.shares.len()
    }

    pub(super) fn backends(
        &self,
        cluster: &Cluster<'a>,
        policies: &Backends<'a>,
        listener: &Listener<'_>,
    ) -> Vec<BackendConfig> {
        let annotation =
            cluster.field(self.object).at("metadata.annotations").and_then(|all| all.get(BACKEND_TLS));
        let waives_tls = annotation.is_some_and(|value| value.is_word("none"));
        let all = Vec::from_iter(self.shares.iter().map(|share| {
            let target = share.target.as_ref().filter(|_| !listener.passthrough);
            (
                share.backend(target.map(|(service, port)| policies.transport(service, *port)), waives_tls),
                share.weight,
            )
        }));
        if all.iter().all(|(backend, _)| backend.is_none()) {
            return Vec::new();
        }
        let refuse = || BackendConfig::new(BackendAddress::Refuse);
        all.into_iter().map(|(backend, weight)| backend.unwrap_or_else(refuse).weight(weight)).collect()
    }
}

/// A part of the connections.
struct Share {
    address: BackendAddress,
    weight: u32,
    /// The Service and port that it goes to, if that resolves.
    target: Option<(String, u16)>,
}

impl Share {
    /// None if it is refused. Without a `transport`, the client's own TLS passes through.
    fn backend(&self, transport: Option<Transport>, waives_tls: bool) -> Option<BackendConfig> {
        let backend = BackendConfig::new(self.address.clone());
        match (transport, &self.address) {
            (_, BackendAddress::Refuse)
            | (Some(Transport::Unavailable), _)
            | (Some(Transport::Tls(_)), BackendAddress::Builtin(_)) => None,
            (Some(Transport::Tls(tls)), _) => Some(backend.tls(tls)),
            (Some(Transport::Plaintext), _) if waives_tls => Some(backend.plaintext()),
            (Some(Transport::Plaintext) | None, _) => Some(backend),
        }
    }
}

/// `none` here lets a reload of files give up a BackendTLSPolicy. It overrides none that is there.
const BACKEND_TLS: &str = "handclasp.rs/backend-tls";
