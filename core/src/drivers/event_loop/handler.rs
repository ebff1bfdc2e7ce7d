use std::{fmt, io};

use super::{Conn, Paused};
use crate::connection::Cutoff;
use crate::handshake::{Decision, Failure};
use crate::pki::validation::Rejection;

/// What a worker does with its connections. Each worker has its own, which never leaves its thread.
///
/// No method may block. A panic in one costs the connection that it was called for.
///
/// ```
/// # let engine = handclasp_tests::engine();
/// use std::io::{self, Write};
///
/// use handclasp::server::{Conn, Handler};
///
/// /// Sends each client a long text, as fast as it reads.
/// struct Sender(&'static [u8]);
///
/// impl Handler for Sender {
///     type State = &'static [u8];
///
///     fn open(&mut self, _: &mut Conn<'_>) -> io::Result<Self::State> {
///         Ok(self.0)
///     }
///
///     fn ready(&mut self, unsent: &mut Self::State, conn: &mut Conn<'_>) -> io::Result<()> {
///         while !unsent.is_empty() {
///             // `WouldBlock` is no failure: it is called again when there is room.
///             *unsent = &unsent[conn.write(unsent)?..];
///         }
///         conn.close();
///         Ok(())
///     }
/// }
/// # let server = handclasp::server::Server::builder(&engine).workers(1).start(|_| Sender(&[b'a'; 200_000]))?;
/// # assert_eq!(handclasp_tests::wire::visit(server.bindings()[0].address()).join().unwrap().len(), 200_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Handler {
    /// What you keep for each connection.
    type State;

    /// A client has been admitted, or passed through. [`Handler::ready`] follows at once.
    ///
    /// An error resets the connection.
    fn open(&mut self, conn: &mut Conn<'_>) -> io::Result<Self::State>;

    /// Something may have changed: the client's socket, a source that you registered, your timer or your waker.
    ///
    /// Read and write until `WouldBlock`, or until you are waiting for something else: readiness is reported
    /// once. `WouldBlock` may be passed on with `?`. Any other error resets the connection, so that the client
    /// cannot take it for a clean end.
    fn ready(&mut self, state: &mut Self::State, conn: &mut Conn<'_>) -> io::Result<()>;

    /// A hello has arrived, and no key work has been done. By default it is accepted.
    fn hello(&mut self, paused: Paused<'_>) {
        paused.decide(Decision::Accept);
    }

    /// A client has sent [plain HTTP](Failure::plain_http). What you give is sent to it in the clear before the close.
    fn plain_http(&mut self, failure: &Failure) -> Vec<u8> {
        let _ = failure;
        Vec::new()
    }

    /// The connection is no longer yours. This is not called after a panic.
    fn closed(&mut self, state: Self::State, reason: &Closed) {
        let _ = (state, reason);
    }
}

/// Why a connection left its [`Handler`]. Other than by `Finished` and `Detached`, the client sees a reset.
#[derive(Debug)]
#[non_exhaustive]
pub enum Closed {
    /// You closed it.
    Finished,
    /// You detached it.
    Detached,
    /// You returned this error, or the worker met it.
    Failed(io::Error),
    /// No data passed for `idle_timeout`.
    Idle,
    /// Its client has [lapsed](crate::Session::lapsed), on a port that closes such connections.
    Lapsed(Rejection),
    /// The server stopped.
    Shutdown,
}

impl Closed {
    pub(super) fn by(cutoff: Cutoff) -> Self {
        match cutoff {
            Cutoff::Idle => Self::Idle,
            Cutoff::Lapsed(rejection) => Self::Lapsed(rejection),
            Cutoff::Shutdown => Self::Shutdown,
        }
    }
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => f.write_str("finished"),
            Self::Detached => f.write_str("detached"),
            Self::Failed(error) => error.fmt(f),
            Self::Idle => f.write_str("idle for too long"),
            Self::Lapsed(rejection) => rejection.fmt(f),
            Self::Shutdown => f.write_str("the server stopped"),
        }
    }
}
