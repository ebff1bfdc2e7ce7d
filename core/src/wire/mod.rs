//! Parsers for what a peer sends ahead of the handshake, and for where HTTP's requests begin and end.

pub(crate) mod grpc;
pub(crate) mod hello;
pub(crate) mod http1;
pub(crate) mod http2;
pub(crate) mod proxy_header;
