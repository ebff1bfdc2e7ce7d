//! The ports that are served over QUIC, and what they and their tenants therefore may not have.

use std::sync::{Arc, Weak};

use crate::base::algorithm::Version;
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::base::sync::Mutex;
use crate::config::{ListenerMode, ProxyProtocol};
use crate::policy::PortState;

/// By name, each for as long as an acceptor of it lives.
#[derive(Default)]
pub(crate) struct QuicPorts(Mutex<Vec<Weak<str>>>);

impl QuicPorts {
    /// The port counts until what this gives is dropped.
    pub(crate) fn add(&self, name: &str) -> Arc<str> {
        let (name, mut names) = (Arc::from(name), self.0.lock());
        names.retain(|name| name.strong_count() > 0);
        names.push(Arc::downgrade(&name));
        name
    }

    /// Checks the port called `name`, which is reached at the socket of `front` or is that port itself.
    pub(crate) fn check(&self, front: &str, name: &str, state: &PortState, found: &mut Diagnostics) {
        if !self.0.lock().iter().filter_map(Weak::upgrade).any(|own| *own == *front) {
            return;
        }
        let mut report = |origin: &Origin, why: &str, remedy: &str| {
            let error = Diagnostic::error("unfit_for_quic", format!("it cannot serve QUIC: {why}"), remedy);
            found.push(error.at(origin).on_port(name));
        };
        let nowhere = Origin::default();
        if state.profile.max_version() < Version::Tls13 {
            report(&nowhere, "QUIC needs TLS 1.3", "allow TLS 1.3 in its profile");
        }
        if state.proxy_protocol.as_ref().is_some_and(ProxyProtocol::is_required) {
            let why = "it lets in only balancers that send a PROXY header, and QUIC has none";
            report(&nowhere, why, "set `allow_direct`, or serve QUIC from another port");
        }
        if state.routes.iter().any(|route| route.listener.mode() == ListenerMode::Passthrough) {
            report(&nowhere, "it has a passthrough listener", "serve QUIC from a port that has none");
        }
        let mut signer = None;
        for route in state.routes.iter() {
            route.certificates.any(|pair| {
                signer = signer.take().or_else(|| pair.pool().map(|_| pair.origin().clone()));
                signer.is_some()
            });
        }
        if let Some(origin) = signer {
            let why = "this key is in a `Signer`, and a QUIC handshake cannot wait for one";
            report(&origin, why, "serve QUIC from a port whose keys are in memory");
        }
    }
}
