//! Parsers for what a peer sends ahead of the handshake.

pub(crate) mod hello;
pub(crate) mod proxy_header;
