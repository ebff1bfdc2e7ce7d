//! Parsers for what a peer sends ahead of the handshake, and for the frame headers of HTTP/2.

pub(crate) mod hello;
pub(crate) mod http2;
pub(crate) mod proxy_header;
