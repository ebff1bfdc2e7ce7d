use std::{fmt, io};

use crate::handshake::Failure;

/// A handshake of a [`TlsAcceptor`](super::TlsAcceptor) that failed. It converts to [`Failure`] and `io::Error`.
///
/// ```no_run
/// # use tokio::io::AsyncWriteExt;
/// # async fn serve(acceptor: handclasp::tokio::TlsAcceptor, socket: tokio::net::TcpStream) -> std::io::Result<()> {
/// if let Err(refusal) = acceptor.accept_tcp(socket).await
///     && let (_, Some(mut socket)) = refusal.into_parts()
/// {
///     socket.write_all(b"HTTP/1.1 400 Use HTTPS\r\nContent-Length: 0\r\n\r\n").await?;
/// }
/// # Ok(()) }
/// ```
pub struct Refusal<T> {
    pub(super) failure: Failure,
    /// Kept only for plain HTTP.
    pub(super) transport: Option<T>,
}

impl<T> Refusal<T> {
    /// Why it failed.
    pub fn failure(&self) -> &Failure {
        &self.failure
    }

    /// The failure and, if the client sent [plain HTTP](Failure::plain_http), its transport to answer on. That has
    /// no deadline, and counts against no cap.
    pub fn into_parts(self) -> (Failure, Option<T>) {
        (self.failure, self.transport)
    }
}

impl<T> From<Failure> for Refusal<T> {
    fn from(failure: Failure) -> Self {
        Self { failure, transport: None }
    }
}

impl<T> From<Refusal<T>> for Failure {
    fn from(refusal: Refusal<T>) -> Self {
        refusal.failure
    }
}

impl<T> From<Refusal<T>> for io::Error {
    fn from(refusal: Refusal<T>) -> Self {
        refusal.failure.into()
    }
}

impl<T> fmt::Debug for Refusal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refusal").field(&self.failure).finish()
    }
}

impl<T> fmt::Display for Refusal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure.fmt(f)
    }
}

impl<T> std::error::Error for Refusal<T> {}
