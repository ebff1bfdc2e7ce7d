//! HTTP/2 on a socket with tenants, behind a proxy that reads no request.
//!
//! A browser sends a request for any name in a connection's certificate over that connection (RFC 9113 section 9.1.1).
//! A byte relay would then hand one port's requests, cookies and all, to another's backend.

use crate::base::diagnostic::Diagnostic;
use crate::base::name::HostPattern;
use crate::config::{CertificateFiles, Config, ListenerConfig, ListenerMode, PortConfig};
use crate::policy::CertificateTable;

/// Takes `h2` out of `alpn` if that could happen, and says why.
pub(super) fn prevent(
    config: &Config,
    (port, listener): (&PortConfig, &ListenerConfig),
    certificates: &CertificateTable,
    alpn: &mut Vec<Vec<u8>>,
) -> Option<Diagnostic> {
    let front = config.front_of(port)?;
    let is_blind =
        !config.checks_hosts && !listener.backend_checks_host && listener.real_backends().next().is_some();
    if !is_blind || listener.mode != ListenerMode::Terminate || !alpn.iter().any(|each| each == H2) {
        return None;
    }
    // By the names that another port could have, so that one tenant's coming changes nothing for the rest.
    let is_foreign = |name: &&HostPattern| match port.via {
        Some(_) => !port.takes(name) && front.sends_any(name, |mode| mode != ListenerMode::Close),
        None => front.sends_any(name, |mode| mode == ListenerMode::Delegate),
    };
    let can_change = listener.on_demand
        || listener.certificates.iter().any(|each| matches!(each.files, CertificateFiles::Set(_)));
    let mut why =
        can_change.then(|| "certificates that come later may cover another port's names".to_owned());
    certificates.any(|pair| {
        let foreign = pair.hostnames().iter().find(is_foreign);
        why = why
            .take()
            .or(foreign.map(|name| format!("its certificate covers {name}, which may be another port's")));
        why.is_some()
    });
    let message = format!("listener {} does not offer h2: {}", listener.effective_name(), why?);
    let remedy =
        "give it a certificate for its own names alone, leave h2 out of `alpn`, or set `backend_checks_host`";
    alpn.retain(|each| each != H2);
    Some(Diagnostic::error("h2_across_ports", message, remedy).at(&listener.origin))
}

const H2: &[u8] = b"h2";
