//! Who is at the other end of a transport, as a handshake is told.

use std::net::{IpAddr, SocketAddr};

/// Whom a handshake is with: the transport's peer, or the client that a PROXY header has already named.
///
/// An address, or `None`, converts to the first kind, and the handshake then reads a header if one is due. The second
/// kind comes from [`Port::read_proxy_header`](crate::Port::read_proxy_header), or a driver's function of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub(super) peer: Option<SocketAddr>,
    pub(super) destination: Option<SocketAddr>,
    /// The transport's peer, if a header has been read from it. The handshake's port must trust it too.
    pub(super) balancer: Option<IpAddr>,
}

impl Remote {
    /// The client's address, from the PROXY header if there was one.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// The address that the client dialled, if a PROXY header gave it.
    pub fn proxied_destination(&self) -> Option<SocketAddr> {
        self.destination
    }
}

impl<P: Into<Option<SocketAddr>>> From<P> for Remote {
    fn from(peer: P) -> Self {
        Self { peer: peer.into(), destination: None, balancer: None }
    }
}
