//! What a port may have that QUIC cannot serve.

use crate::base::algorithm::Version;
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::config::ListenerMode;
use crate::policy::PortState;

pub(super) fn obstacles(name: &str, state: &PortState) -> Diagnostics {
    let mut found = Diagnostics::default();
    let mut report = |origin: &Origin, why: &str, remedy: &str| {
        let error = Diagnostic::error("unfit_for_quic", format!("it cannot serve QUIC: {why}"), remedy);
        found.push(error.at(origin).on_port(name));
    };
    let nowhere = Origin::default();
    if state.profile.max_version() < Version::Tls13 {
        report(&nowhere, "QUIC needs TLS 1.3", "allow TLS 1.3 in its profile");
    }
    if state.needs_proxy() {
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
    found
}
