//! For those who want `axum::serve` itself.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use handclasp::tokio::{Accepted, TlsListener, TlsStream};
use tokio::net::TcpStream;

use crate::Tls;

/// A listener for `axum::serve`. Give that `app.into_make_service_with_connect_info::<Tls>()`.
///
/// A listener sees no requests, so add a [`VouchLayer`](crate::VouchLayer) after every route and fallback. Without it,
/// a client can forge identity headers, or ask for another listener's host. It closes passthrough connections.
#[derive(Debug)]
pub struct Listener(TlsListener);

impl Listener {
    /// Wraps the engine's listener.
    pub fn new(listener: TlsListener) -> Self {
        Self(listener)
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            if let Accepted::Tls(stream) = self.0.accept().await {
                let peer = stream.session().peer().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl Connected<IncomingStream<'_, Listener>> for Tls {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        Self(stream.io().session().clone())
    }
}
