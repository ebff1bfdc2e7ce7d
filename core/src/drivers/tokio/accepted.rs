use std::io;

use tokio::net::TcpStream;

use super::open::OpenStream;
use super::transport::AsyncTransport;
use super::{Replay, TlsStream};
use crate::connection::Open;
use crate::drivers::event_loop::Detached;

/// A connection from a [`TlsListener`](super::TlsListener), or one that has left the event loop.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = handclasp_tests::engine();
/// # let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let client = handclasp_tests::wire::visit(socket.local_addr()?);
/// # let mut listener = handclasp::tokio::TlsListener::new(&engine, "https", socket)?;
/// # let backend = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let backend_address = backend.local_addr()?;
/// # std::thread::spawn(move || std::io::Write::write_all(&mut backend.accept()?.0, b"hello\n"));
/// // Terminated or passed through, it can be forwarded.
/// let accepted = listener.accept().await;
/// let relayed = accepted.relay(tokio::net::TcpStream::connect(backend_address).await?).await;
/// assert_eq!(relayed.downloaded(), 6);
/// # assert_eq!(client.join().unwrap(), "hello\n");
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Accepted {
    /// It was terminated.
    Tls(TlsStream<TcpStream>),
    /// It was passed through.
    Passthrough(Replay<TcpStream>),
}

impl Accepted {
    /// Moves a connection from the event loop onto the current runtime, with all that is unread or unsent.
    ///
    /// # Panics
    ///
    /// Outside a runtime. Call it in the task that you spawn for the connection.
    pub fn from_detached(detached: Detached) -> io::Result<Self> {
        let adopt = |socket, open| {
            TcpStream::from_std(socket).map(|socket| OpenStream::new(AsyncTransport::from_tcp(socket), open))
        };
        Ok(match detached {
            Detached::Tls(stream) => {
                let (socket, open) = stream.into_parts();
                Self::Tls(TlsStream(adopt(socket, open)?))
            }
            Detached::Passthrough(socket, passthrough) => {
                Self::Passthrough(Replay(adopt(socket, Open::from_passthrough(passthrough))?))
            }
        })
    }
}
