//! A stream that looks after itself, since the library that takes it never gives it back.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use super::open::OpenStream;
use super::timer::now;
use super::{TlsAcceptor, TlsStream};
use crate::admission::LAST_REQUESTS;
use crate::handshake::Session;

/// A [`TlsStream`] from an [`HttpListener`](super::HttpListener). It does two things that HTTP libraries leave out.
///
/// - The first request's head, and in HTTP/1.1 each later one, must be whole within 30 seconds, or `idle_timeout` if that is
///   less. Otherwise it fails with `TimedOut`.
/// - Once it is dropped, a task waits for the client's close, so that no reset overtakes the last answer. A client that
///   is neither sending nor receiving gets two seconds.
#[derive(Debug)]
pub struct HttpStream {
    /// None only while it is being dropped.
    stream: Option<TlsStream<TcpStream>>,
    /// Held until its first write, for those who wait to wind down: its listener's, and its own.
    unanswered: [Option<watch::Receiver<()>>; 2],
    /// If no one checks its requests' hosts: what to use instead.
    advice: Option<&'static str>,
    is_refused: bool,
}

impl HttpStream {
    pub(super) fn new(
        mut stream: TlsStream<TcpStream>,
        expects_http: bool,
        newcomer: Option<watch::Receiver<()>>,
    ) -> Self {
        if expects_http {
            stream.0.open.expect_http(now());
        }
        Self { stream: Some(stream), unanswered: [newcomer, None], advice: None, is_refused: false }
    }

    /// Says that no one is known to [check](Session::check_host) its requests' hosts.
    ///
    /// As soon as it [shares its socket](Session::shares_socket) with tenants, even through a reload, it fails with
    /// `PermissionDenied`. An error is logged that tells the reader to use `instead`.
    pub fn mark_unchecked(&mut self, instead: &'static str) {
        self.advice = Some(instead);
    }

    /// Resolves when it is time to tell this client to go: when `acceptor` is [draining](TlsAcceptor::draining), and the
    /// client has had its first answer or three seconds for it. Call it once, before the first write.
    pub fn winding_down(&mut self, acceptor: &TlsAcceptor) -> impl Future<Output = ()> + Send + use<> {
        let (answered, unanswered) = watch::channel(());
        self.unanswered[1] = Some(unanswered);
        wind_down(acceptor.clone(), answered)
    }

    /// What was negotiated, and who the client is. Clone it before you give the stream away.
    pub fn session(&self) -> &Session {
        self.stream.as_ref().expect(PRESENT).session()
    }

    /// The socket.
    pub fn get_ref(&self) -> &TcpStream {
        self.stream.as_ref().expect(PRESENT).get_ref()
    }

    /// The socket. Reading or writing it would break the connection.
    pub fn get_mut(&mut self) -> &mut TcpStream {
        self.stream.as_mut().expect(PRESENT).get_mut()
    }

    fn stream(&mut self) -> io::Result<Pin<&mut TlsStream<TcpStream>>> {
        if let Some(instead) = self.advice.filter(|_| !self.is_refused && self.session().shares_socket()) {
            tracing::error!(port = self.session().port().name(), "{UNCHECKED}: use {instead}");
            self.is_refused = true;
        }
        if self.is_refused {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, UNCHECKED));
        }
        Ok(Pin::new(self.stream.as_mut().expect(PRESENT)))
    }
}

impl Drop for HttpStream {
    fn drop(&mut self) {
        let (Some(stream), Ok(runtime)) = (self.stream.take(), Handle::try_current()) else { return };
        let OpenStream { mut transport, open } = stream.0;
        if let Some(mut closing) = open.abandon(now()) {
            runtime.spawn(async move { transport.close(&mut closing).await });
        }
    }
}

impl AsyncRead for HttpStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream()?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for HttpStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.unanswered = [None, None];
        self.stream()?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(cx)
    }
}

pub(super) async fn wind_down(acceptor: TlsAcceptor, newcomers: watch::Sender<()>) {
    acceptor.draining().await;
    let _ = timeout(LAST_REQUESTS, newcomers.closed()).await;
}

const UNCHECKED: &str =
    "a connection was closed, since its socket has tenants and its requests' hosts go unchecked";
const PRESENT: &str = "it is taken only when it is dropped";
