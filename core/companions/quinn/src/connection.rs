use std::ops::Deref;
use std::sync::Arc;

use handclasp::Session;
use handclasp::tokio::TlsAcceptor;
use quinn::VarInt;

/// An admitted client's connection. It has all the methods of [quinn's](quinn::Connection).
///
/// Dropping it closes the connection, even if you have cloned quinn's handle from it. The engine closes it when its client
/// [lapses](Session::lapsed), or at the end of a shutdown.
#[derive(Debug)]
pub struct Connection {
    pub(crate) quinn: quinn::Connection,
    pub(crate) session: Session,
    pub(crate) close_code: VarInt,
    #[cfg_attr(not(feature = "http3"), allow(dead_code))]
    pub(crate) acceptor: Arc<TlsAcceptor>,
}

impl Connection {
    /// What was negotiated, and who the client is.
    pub fn session(&self) -> &Session {
        &self.session
    }
}

impl Deref for Connection {
    type Target = quinn::Connection;

    fn deref(&self) -> &Self::Target {
        &self.quinn
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        close(&self.quinn, self.close_code, "");
    }
}

/// quinn would replace the reason of one that has closed already.
pub(crate) fn close(connection: &quinn::Connection, code: VarInt, reason: &str) {
    if connection.close_reason().is_none() {
        connection.close(code, reason.as_bytes());
    }
}
