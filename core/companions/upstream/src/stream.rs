//! The byte stream to a backend, over whatever socket, with TLS or without.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use rustls::HandshakeKind;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::client::TlsStream;

/// A connection to a backend. With TLS, a read gives `UnexpectedEof` if it ends without a close_notify.
pub struct Stream(Layer);

enum Layer {
    Plain(Box<dyn Socket>),
    Tls(Box<TlsStream<Box<dyn Socket>>>),
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

impl Stream {
    pub(crate) fn plain(socket: Box<dyn Socket>) -> Self {
        Self(Layer::Plain(socket))
    }

    pub(crate) fn tls(stream: TlsStream<Box<dyn Socket>>) -> Self {
        Self(Layer::Tls(Box::new(stream)))
    }

    /// The protocol that the backend chose. There is none without TLS, or if the backend ignores ALPN.
    pub fn alpn(&self) -> Option<&[u8]> {
        self.connection()?.alpn_protocol()
    }

    /// Whether it has TLS, and resumed an earlier session.
    pub fn resumed(&self) -> bool {
        self.connection().is_some_and(|tls| tls.handshake_kind() == Some(HandshakeKind::Resumed))
    }

    fn socket(self: Pin<&mut Self>) -> Pin<&mut dyn Socket> {
        match &mut self.get_mut().0 {
            Layer::Plain(socket) => Pin::new(&mut **socket),
            Layer::Tls(stream) => Pin::new(&mut **stream),
        }
    }

    fn connection(&self) -> Option<&rustls::ClientConnection> {
        match &self.0 {
            Layer::Plain(_) => None,
            Layer::Tls(stream) => Some(stream.get_ref().1),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.socket().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.socket().poll_write(cx, data)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket().poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        match &self.0 {
            Layer::Plain(socket) => socket.is_write_vectored(),
            Layer::Tls(stream) => stream.is_write_vectored(),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket().poll_shutdown(cx)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("tls", &self.connection().is_some()).finish_non_exhaustive()
    }
}
