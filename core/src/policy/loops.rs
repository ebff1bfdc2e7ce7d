//! Backends that are the very port whose clients they would get.

use std::net::SocketAddr;

use crate::base::diagnostic::Diagnostic;
use crate::config::{BackendAddress, ListenerConfig, PortConfig};

/// Only what the addresses themselves show. A name, or another of the machine's addresses, shows when it is dialled.
pub(super) fn to_own_port(port: &PortConfig, listener: &ListenerConfig) -> Option<Diagnostic> {
    let is_own = |backend: &SocketAddr| {
        let ip = backend.ip().to_canonical();
        port.addresses.iter().filter(|own| own.port() == backend.port()).any(|own| {
            let is_wide = own.ip().is_unspecified() && (own.is_ipv6() || ip.is_ipv4());
            own.ip().to_canonical() == ip || is_wide && ip.is_loopback()
        })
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
    Some(
        Diagnostic::error("backend_loop", message, remedy).at(&listener.origin).on_port(port.resolved_name()),
    )
}
