#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod serve;

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use handclasp::tokio::{Accepted, TlsListener, TlsStream};
use handclasp::{Identity, Session};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tonic::transport::server::Connected;
use tonic::{Request, Status};

pub use crate::serve::serve;

/// Connections for `serve_with_incoming`. It ends after a shutdown, and closes passthrough connections.
///
/// It sees no requests, so prefer [`serve()`]. If you use it yourself, make `handclasp_axum::VouchLayer` your server's first
/// layer. Without that, a client can forge identity metadata, or ask for another listener's host.
#[derive(Debug)]
pub struct Incoming(TlsListener);

impl Incoming {
    /// Wraps the engine's listener, whose port must offer `h2`.
    pub fn new(listener: TlsListener) -> Self {
        Self(listener)
    }
}

impl Stream for Incoming {
    type Item = Result<Connection, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(accepted) = ready!(self.0.poll_next(cx)) {
            if let Accepted::Tls(stream) = accepted {
                return Poll::Ready(Some(Ok(Connection(stream))));
            }
        }
        Poll::Ready(None)
    }
}

/// What a request knows of its connection.
pub trait RequestExt {
    /// The TLS session.
    ///
    /// # Errors
    ///
    /// `INTERNAL` if the request did not come through an [`Incoming`].
    fn tls(&self) -> Result<&Session, Status>;

    /// The verified client.
    ///
    /// # Errors
    ///
    /// `UNAUTHENTICATED` if there is none.
    fn client(&self) -> Result<&Identity, Status> {
        self.tls()?
            .client()
            .verified()
            .ok_or_else(|| Status::unauthenticated("no verified client certificate"))
    }
}

impl<T> RequestExt for Request<T> {
    fn tls(&self) -> Result<&Session, Status> {
        self.extensions().get().ok_or_else(|| Status::internal("the request has no TLS session"))
    }
}

/// A finished connection, whose connect info is its [`Session`].
#[derive(Debug)]
pub struct Connection(TlsStream<TcpStream>);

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
