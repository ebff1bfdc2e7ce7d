//! For those who want `axum::serve` itself.

use std::future::pending;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use handclasp::tokio::{HttpListener, HttpStream, TlsListener};

use crate::Tls;

/// A listener for `axum::serve`. Give that `app.into_make_service_with_connect_info::<Tls>()`.
///
/// A listener sees no requests, so add a [`VouchLayer`](crate::VouchLayer) after every route and fallback. Without it,
/// a client can forge identity headers, or ask for another listener's host. It closes passthrough connections.
///
/// It cannot tell whether you added that layer, so it serves no one on a socket with tenants. Use [`serve`](crate::serve()) there.
///
/// ```no_run
/// use handclasp_axum::{Listener, Tls, VouchLayer};
///
/// # async fn serve(listener: handclasp::tokio::TlsListener, app: axum::Router) -> std::io::Result<()> {
/// let listener = Listener::new(listener);
/// let signal = listener.winding_down();
/// let app = app.layer(VouchLayer::new()).into_make_service_with_connect_info::<Tls>();
/// axum::serve(listener, app).with_graceful_shutdown(signal).await
/// # }
/// ```
#[derive(Debug)]
pub struct Listener(HttpListener);

impl Listener {
    /// Wraps the engine's listener.
    pub fn new(listener: TlsListener) -> Self {
        Self(HttpListener::new(listener))
    }

    /// The signal for `with_graceful_shutdown`, without which `axum::serve` never returns. See [`HttpListener::winding_down`].
    pub fn winding_down(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.winding_down()
    }
}

impl axum::serve::Listener for Listener {
    type Io = HttpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        let Some(mut stream) = self.0.next().await else { return pending().await };
        stream.mark_unchecked("`handclasp_axum::serve` in the place of `Listener`");
        let peer = stream.session().peer().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        (stream, peer)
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
