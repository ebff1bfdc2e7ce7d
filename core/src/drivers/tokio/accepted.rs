use std::io;

use tokio::net::TcpStream;

use super::lease::Open;
use super::transport::Transport;
use super::{Replay, TlsStream};
use crate::drivers::event_loop::Detached;

/// A connection from a [`TlsListener`](super::TlsListener), or one that has left the event loop.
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
        Ok(match detached {
            Detached::Tls(stream) => {
                let (socket, channel, permit, cutoff) = stream.into_parts();
                Self::Tls(TlsStream::new(
                    Transport::tcp(TcpStream::from_std(socket)?),
                    channel,
                    Open::resume(permit, cutoff),
                ))
            }
            Detached::Passthrough(socket, passthrough) => Self::Passthrough(Replay::new(
                Transport::tcp(TcpStream::from_std(socket)?),
                passthrough,
                Open::default(),
            )),
        })
    }
}
