use std::io;
use std::task::Waker;
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::handshake::Arrival;

/// What a relay needs of either kind of client.
pub(super) trait Client: AsyncRead + AsyncWrite + Unpin + Sized {
    const HAS_TLS: bool;

    fn socket(&self) -> &TcpStream;

    fn arrival(&self) -> &Arrival;

    /// Fails if the engine has cut it off, and otherwise has `waker` woken when it may. `upstream` gives when the
    /// other side last took data, which counts against idling.
    fn watch(&mut self, waker: &Waker, upstream: impl FnOnce() -> Option<Instant>) -> io::Result<()>;

    /// Delivers what is left, with no mark of a clean end but one that was queued, and waits for the client's close.
    fn wind_down(self) -> impl Future<Output = io::Result<()>> + Send;
}
