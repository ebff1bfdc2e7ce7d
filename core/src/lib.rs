//! A TLS accept engine for proxies. It takes a connection, decides who is served with which certificate and under
//! which policy, finishes the handshake, and hands over a stream with a verified identity.
//!
//! # The model
//!
//! - A [`Config`](config::Config) lists **ports**. A port has one TLS [`Profile`] and one
//!   [client validation](config::ClientValidation), which no hostname can weaken.
//! - A port has **listeners**. The client's SNI chooses one, and then one of its certificates.
//! - An [`Engine`] loads all that, and [reloads](Engine::reload) it without dropping a connection.
//! - A handshake pauses at the [`Hello`], before any key work, for you to accept, refuse, supply a certificate or
//!   pass it through. It ends in a [`Session`] or a [`Failure`], and gives one [`Event`].
//!
//! ```
//! use std::io::Write;
//! use std::net::TcpListener;
//! use std::time::Duration;
//!
//! use handclasp::Engine;
//! use handclasp::config::{CertificateConfig, Config, PortConfig};
//!
//! # use handclasp::config::Source;
//! # let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
//! # let chain = Source::bytes("chain", made.cert.pem());
//! # let key = Source::bytes("key", made.signing_key.serialize_pem());
//! // `chain` and `key` are paths, or `Source::bytes`.
//! let port = PortConfig::named("https").certificate(CertificateConfig::pair(chain, key));
//! let engine = Engine::new(Config::builder().port(port).build()?)?;
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! # let (address, mut roots) = (listener.local_addr()?, rustls::RootCertStore::empty());
//! # roots.add(made.cert.der().clone())?;
//! # let client = std::thread::spawn(move || {
//! #     let provider = rustls::crypto::aws_lc_rs::default_provider().into();
//! #     let config = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
//! #     let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
//! #     let tls = rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
//! #     std::io::read_to_string(rustls::StreamOwned::new(tls, std::net::TcpStream::connect(address)?))
//! # });
//! let (socket, peer) = listener.accept()?;
//! socket.set_read_timeout(Some(Duration::from_secs(10)))?;
//! let mut stream = handclasp::stream::accept(&engine.ports()[0], socket, peer)?;
//!
//! let session = stream.session().clone();
//! assert_eq!(session.check_host("localhost:8443"), handclasp::HostCheck::Serve);
//! write!(stream, "your certificate: {}", session.client().status())?;
//! stream.close_write()?;
//! # assert_eq!(client.join().unwrap()?, "your certificate: none");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Ways in
//!
//! | You have | Use |
//! |---|---|
//! | tokio | `handclasp::tokio`: `TlsListener`, or `TlsAcceptor` over any `AsyncRead + AsyncWrite` |
//! | no loop yet | [`server`]: worker threads on mio |
//! | your own `Poll`, or blocking sockets | [`stream`], over any `Read + Write` |
//! | anything else | [`Port::handshake`]: bytes and the time in, bytes out |
//!
//! # Features
//!
//! None is on by default. `tokio` adds the adapter, `watch` a `Watcher` that reloads when files change, `yaml`
//! the configuration file, `gateway` Kubernetes Gateway API objects, `spiffe` SPIFFE trust bundles, `pkcs` PKCS#12,
//! PKCS#7 and encrypted keys, `compression` compressed certificates, `quic` the module of that name, and `test-util` the module `testing`. `fips`
//! builds on AWS-LC's FIPS module, and leaves out X25519, ChaCha20 and encrypted key files.

#![warn(missing_docs, clippy::exhaustive_enums, clippy::exhaustive_structs)]

#[cfg_attr(not(feature = "tokio"), allow(dead_code, unused_imports, reason = "only tokio needs all of it"))]
mod admission;
mod base;
pub mod config;
#[cfg_attr(not(feature = "tokio"), allow(dead_code, reason = "only tokio needs all of it"))]
mod connection;
mod drivers;
mod engine;
mod handshake;
mod loading;
mod pki;
mod policy;
#[cfg(feature = "quic")]
pub mod quic;
mod relay;
mod sources;
#[cfg(feature = "test-util")]
pub mod testing;
mod tls;
#[allow(unreachable_pub, clippy::exhaustive_enums, clippy::exhaustive_structs, reason = "see `internals`")]
mod wire;

pub use base::algorithm::{Cipher, Group, Version};
pub use base::diagnostic::{Diagnostic, Diagnostics, Origin, Severity};
pub use base::name::{HostPattern, Hostname};
pub use base::pool::SignerPool;
pub use base::profile::Profile;
pub use base::time::Moment;
#[cfg(feature = "tokio")]
pub use drivers::tokio;
pub use drivers::{event_loop as server, poll_stream as stream};
pub use engine::{Engine, supply};
pub use handshake::{
    Arrival, Connection, ConnectionError, Decision, Event, Failure, FailureKind, Handshake, HeaderEdits,
    Hello, HostCheck, Passthrough, Port, ProxyHeaderReader, Remote, Session, Step,
};
pub use pki::certificate_set::CertificateSet;
pub use pki::key_files::{KeyPair, KeyType, SignatureScheme, Signer};
pub use pki::validation::{Identity, Rejection, RejectionReason, Verdict};
pub use pki::x509::Fingerprint;
pub use policy::{Backend, BackendTls, Listener};
pub use relay::{Peer, Relayed};
#[cfg(feature = "gateway")]
pub use sources::gateway;
#[cfg(feature = "watch")]
pub use sources::watch;
pub use wire::grpc::grpc_refusal;

/// The engine's file formats, for tools that work beside it. Serving needs none of this.
pub mod files {
    pub use crate::loading::TicketKeyFile;
    pub use crate::pki::key_files::{read_chain, read_chain_and_key, read_password, read_server_cas};
    pub use crate::pki::trusted_server::TrustedServer;
}

/// The crates whose types appear in ours, at the versions that we use.
pub mod reexports {
    #[cfg(feature = "tokio")]
    pub use ::tokio;
    pub use {mio, rustls_pki_types};
}

/// What an [`Engine`] and its ports say about themselves, for status pages and metrics.
pub mod report {
    pub use crate::admission::EngineStats;
    pub use crate::engine::{ChosenCertificate, Explanation, ListenerCertificates, Loads};
    pub use crate::handshake::{HandshakeCount, LatencyBucket, PortStats};
    pub use crate::policy::CertificateMatch;
    pub use crate::policy::trust::{CrlSummary, TrustSummary, TrustedCertificate};
    pub use crate::tls::fips_module;

    /// The version of this library.
    pub const VERSION: &str = env!("CARGO_PKG_VERSION");
}

/// Parsers and tables that the benchmarks and fuzzers reach directly. Not part of the API: it may change at any time.
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::base::trie::{Matches, Trie};
    pub use crate::wire::hello::{ClientHello, HelloError, HelloReader};
    pub use crate::wire::proxy_header::{InvalidProxyHeader, ProxyHeader};
}
