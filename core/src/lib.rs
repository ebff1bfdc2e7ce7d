//! A TLS accept engine for proxies.

#![warn(missing_docs)]

pub mod config;
#[cfg(feature = "gateway")]
pub mod gateway;
pub mod server;
pub mod stream;
#[cfg(feature = "tokio")]
pub mod tokio;

mod algorithm;
mod cursor;
mod diagnostic;
mod engine;
mod gate;
mod handshake;
mod hello;
mod material;
mod name;
mod profile;
mod proxy_header;
mod snapshot;
#[cfg(feature = "tokio")]
mod stalls;
mod store;
mod sys;
mod ticket;
mod time;
mod trie;
mod trust;
#[cfg(feature = "watch")]
mod watch;
mod x509;
#[cfg(feature = "yaml")]
mod yaml;

pub use algorithm::{Cipher, Group, Version};
pub use diagnostic::{Diagnostic, Diagnostics, Origin, Severity};
pub use engine::{Engine, Explanation};
pub use handshake::{
    Arrival, Connection, ConnectionError, Event, Failure, FailureKind, Handshake, Hello, HostCheck,
    Passthrough, Port, PortStats, Session, Step,
};
pub use material::{KeyPair, KeyType, read_certificates, read_chain_and_key};
pub use name::{HostPattern, Hostname};
pub use profile::Profile;
pub use snapshot::{Backend, BackendTls, CertificateMatch, Listener};
pub use ticket::TicketKeyFile;
pub use time::Moment;
pub use trust::{
    CrlSummary, Identity, Rejection, RejectionReason, TrustSummary, TrustedCertificate, Verdict,
};
#[cfg(feature = "watch")]
pub use watch::{Detection, Reload, Watcher, WatcherBuilder};
pub use x509::Fingerprint;

/// Parsers and tables that the benchmarks and fuzzers reach directly. Not part of the API: it may change at any time.
#[doc(hidden)]
pub mod internals {
    pub use crate::hello::{ClientHello, HelloError, HelloReader};
    pub use crate::proxy_header::{InvalidProxyHeader, ProxyHeader};
    pub use crate::trie::{Matches, Trie};
}
