//! The two kinds of stream that a handshake ends in.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::open::OpenStream;
use crate::handshake::{Arrival, Session};

/// An established TLS connection over `T`.
///
/// A read gives 0 only after the peer's close_notify; a transport that ends without one gives `UnexpectedEof`.
/// `shutdown` ends our direction cleanly, and reading goes on. Dropping it without one shows the peer a truncation.
///
/// A write is sent at once. If the transport has no room, up to 64 KiB wait here and leave with any later
/// write, flush or read, even a read that is already waiting in the other half of a `split`. A read or write that
/// is cancelled has taken nothing.
///
/// Once the engine cuts it off, every operation fails, even one that is already waiting:
///
/// | Error | When |
/// |---|---|
/// | `PermissionDenied` | a reload has [shut its client out](Session::lapsed), or it has expired under [`close_lapsed`](crate::config::ClientValidation::close_lapsed) |
/// | `TimedOut` | it has been [idle](super::TlsAcceptor::close_idle) |
/// | `ConnectionAborted` | a [shutdown](super::TlsAcceptor::shutdown) has run out of time |
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = handclasp_tests::engine();
/// # let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let client = handclasp_tests::wire::visit(socket.local_addr()?);
/// # let mut stream = handclasp::tokio::TlsAcceptor::new(&engine, "https")?.accept_tcp(socket.accept().await?.0).await?;
/// use tokio::io::AsyncWriteExt;
///
/// let greeting = format!("your certificate: {}", stream.session().client().status());
/// stream.write_all(greeting.as_bytes()).await?;
/// stream.close().await?;
/// # assert_eq!(client.join().unwrap(), "your certificate: none");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TlsStream<T>(pub(super) OpenStream<T>);

impl<T> TlsStream<T> {
    /// What was negotiated, and who the client is. Clone it before you give the stream away.
    pub fn session(&self) -> &Session {
        self.0.open.session().expect("it was terminated")
    }

    /// The transport.
    pub fn get_ref(&self) -> &T {
        &self.0.transport.io
    }

    /// The transport. Reading or writing it would break the connection.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.0.transport.io
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> TlsStream<T> {
    /// Ends our direction cleanly, and discards input until the client closes too.
    ///
    /// A socket that is dropped while the client still sends is reset, and loses what it had yet to deliver. This
    /// waits up to `idle_timeout` for the client to take more of what is unsent, and then 30 seconds for its close.
    pub async fn close(mut self) -> io::Result<()> {
        self.0.close_write()?;
        self.0.close().await
    }
}

/// A connection that was passed through, with its TLS intact. Reading starts again from the hello.
///
/// Idling and a shutdown end it as they end a [`TlsStream`]. So does a reload after which its port validates clients.
#[derive(Debug)]
pub struct Replay<T>(pub(super) OpenStream<T>);

impl<T> Replay<T> {
    /// Who arrived where.
    pub fn arrival(&self) -> &Arrival {
        self.0.open.arrival()
    }

    /// The transport.
    pub fn get_ref(&self) -> &T {
        &self.0.transport.io
    }

    /// The transport and the bytes to send on ahead of it, as for `splice`. It then counts against no cap.
    pub fn into_parts(self) -> (T, Vec<u8>) {
        (self.0.transport.io, self.0.open.into_passthrough().into_parts().1)
    }
}

macro_rules! forward_io {
    ($($stream:ident),*) => {$(
        impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for $stream<T> {
            fn poll_read(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buffer: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                Pin::new(&mut self.0).poll_read(cx, buffer)
            }
        }

        impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for $stream<T> {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
                self.poll_write_vectored(cx, &[IoSlice::new(data)])
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.0).poll_write_vectored(cx, slices)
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
    )*};
}

forward_io!(TlsStream, Replay);
