//! What an operator should know about a listener that loaded.

use std::net::SocketAddr;
use std::time::SystemTime;

use crate::base::diagnostic::Diagnostic;
use crate::base::name::HostPattern;
use crate::config::{BackendAddress, ListenerConfig, PortConfig, accepts};
use crate::policy::{CertificateMatch, CertificateTable, Offer};

/// Whether its certificates leave out its hostname, which a client that checks names will insist on.
pub(super) fn uncovered(
    listener: &ListenerConfig,
    table: &CertificateTable,
    now: SystemTime,
) -> Option<Diagnostic> {
    let hostname = listener.hostname.as_ref().filter(|_| !listener.on_demand && table.any(|_| true))?;
    let covered = if hostname.is_wildcard() {
        let mut given = listener.certificates.iter().flat_map(|each| each.hostnames.iter().flatten());
        let covers = |name: &HostPattern| hostname.covers(name);
        given.any(covers) || table.any(|pair| pair.hostnames().iter().any(covers))
    } else {
        let chosen = table.choose(Some(hostname.base()), None, &Offer::ANY, now);
        chosen.is_ok_and(|(_, how)| !matches!(how, CertificateMatch::Default | CertificateMatch::Spare))
    };
    let message = format!(
        "no certificate of listener {} is for {hostname}, so clients will reject it",
        listener.effective_name()
    );
    let remedy = "give it a certificate with that name, or correct `hostname`";
    (!covered).then(|| Diagnostic::warning("hostname_not_covered", message, remedy).at(&listener.origin))
}

/// A backend that is the very port whose clients it would get.
///
/// Only what the addresses themselves show. A name, or another of the machine's addresses, shows when it is dialled.
pub(super) fn backend_loop(port: &PortConfig, listener: &ListenerConfig) -> Option<Diagnostic> {
    let is_own = |backend: &SocketAddr| {
        let ip = backend.ip().to_canonical();
        let mut own = port.addresses.iter().filter(|own| own.port() == backend.port()).map(SocketAddr::ip);
        own.any(|own| own.to_canonical() == ip || ip.is_loopback() && accepts(own, ip))
    };
    let backend = listener.backends.iter().find_map(|backend| match &backend.address {
        BackendAddress::Ip(address) => Some(address).filter(|address| is_own(address)),
        _ => None,
    })?;
    let message = format!(
        "listener {} has the backend {backend}, which is this port itself",
        listener.effective_name()
    );
    let remedy = "set `backend` to the address of the service behind it";
    Some(Diagnostic::error("backend_loop", message, remedy).at(&listener.origin))
}

/// A backend whose address no connection can ever be made to.
pub(super) fn backend_undialable(listener: &ListenerConfig) -> Option<Diagnostic> {
    let (address, fault, remedy) = listener.backends.iter().find_map(|backend| {
        let (fault, remedy) = match backend.address.undotted() {
            BackendAddress::Ip(address) if address.port() == 0 => NO_PORT,
            BackendAddress::Dns(_, 0) => NO_PORT,
            #[cfg(unix)]
            BackendAddress::Unix(path) if std::os::unix::net::SocketAddr::from_pathname(&path).is_err() => (
                "whose path does not fit a socket's address",
                "move the socket to a path of at most 100 bytes",
            ),
            _ => return None,
        };
        Some((&backend.address, fault, remedy))
    })?;
    let message = format!("listener {} has the backend {address}, {fault}", listener.effective_name());
    Some(Diagnostic::error("invalid_backend", message, remedy).at(&listener.origin))
}

const NO_PORT: (&str, &str) = ("whose port is 0", "give the port that it listens on");
