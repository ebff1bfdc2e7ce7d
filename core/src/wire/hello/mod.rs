//! The ClientHello, read before rustls sees it. rustls does not show key shares, and offers no pause.

mod ja4;
mod parse;
mod reader;
#[cfg(test)]
mod tests;

pub use parse::ClientHello;
pub use reader::HelloReader;

/// Why a peer's first bytes are not a usable ClientHello.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelloError {
    /// It starts like an HTTP request.
    PlainHttp,
    /// It does not start with a TLS handshake record.
    NotTls,
    /// It breaks the format.
    Malformed,
    /// It exceeds the limit on the message or on its wire bytes.
    TooLarge,
    /// Its SNI is neither a host name nor an IP address.
    InvalidServerName,
}
