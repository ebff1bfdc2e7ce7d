//! What standard output says of the sockets, for scripts to read.

use std::net::SocketAddr;

pub(super) fn listening(addresses: impl Iterator<Item = SocketAddr>) -> String {
    addresses.map(|address| format!("listening on {address}\n")).collect()
}

pub(super) fn admin(address: SocketAddr) -> String {
    format!("admin on {address}\n")
}
