//! Our connections as tonic's.

use std::convert::Infallible;
use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use handclasp::Session;
use handclasp::tokio::{HttpListener, HttpStream, TlsListener};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

/// Connections for `serve_with_incoming_shutdown`. It closes passthrough connections.
///
/// It ends when a shutdown is [winding down](HttpListener::winding_down), and tonic then tells its clients to go.
///
/// It sees no requests, so prefer [`serve`](crate::serve()). If you use it yourself, make `handclasp_axum::VouchLayer` your
/// server's first layer. Without that, a client can forge identity metadata, or ask for another listener's host.
/// It cannot tell whether you did, so it serves no one on a socket with tenants.
pub struct Incoming {
    listener: HttpListener,
    is_checked: bool,
    /// None once it has ended.
    winding_down: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl Incoming {
    /// Wraps the engine's listener, whose port must offer `h2`.
    pub fn new(listener: TlsListener) -> Self {
        let listener = HttpListener::new(listener);
        Self { winding_down: Some(Box::pin(listener.winding_down())), listener, is_checked: false }
    }

    /// For a server that is known to have the layer.
    pub(crate) fn checked(listener: TlsListener) -> Self {
        Self { is_checked: true, ..Self::new(listener) }
    }
}

impl Stream for Incoming {
    type Item = Result<Connection, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.winding_down.is_some()
            && let Poll::Ready(Some(mut stream)) = self.listener.poll_next(cx)
        {
            if !self.is_checked {
                stream.mark_unchecked("`handclasp_tonic::serve` in the place of `Incoming`");
            }
            return Poll::Ready(Some(Ok(Connection(stream))));
        }
        self.winding_down.take_if(|signal| signal.as_mut().poll(cx).is_ready());
        if self.winding_down.is_some() { Poll::Pending } else { Poll::Ready(None) }
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Incoming").field(&self.listener).finish()
    }
}

/// A finished connection, whose connect info is its [`Session`].
#[derive(Debug)]
pub struct Connection(HttpStream);

impl Connected for Connection {
    type ConnectInfo = Session;

    fn connect_info(&self) -> Session {
        self.0.session().clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
