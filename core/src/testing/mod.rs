//! A throwaway PKI, and real [`Session`]s from it, for the tests of your own handlers.
//!
//! ```
//! use handclasp::testing::Pki;
//!
//! let pki = Pki::new();
//! let deck = pki.issue("deck", &["spiffe://example.org/deck"]);
//! let session = pki.session("api.example.org", Some(&deck));
//! assert_eq!(session.client().verified().unwrap().subject(), "CN=deck");
//! assert!(pki.session("api.example.org", None).client().verified().is_none());
//! ```
//!
//! As befits a test, anything that is wrong with an argument is a panic.

mod authority;
mod in_memory;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::{CertificateDer, PrivateKeyDer};

use self::authority::{Authority, LIFETIME, Signed};
use self::in_memory::InMemory;
use crate::config::{
    CertificateConfig, ClientMode, ClientValidation, Config, ListenerConfig, PortConfig, Source,
};
use crate::engine::Engine;
use crate::handshake::{Failure, Port, Session};
use crate::pki::key_files::KeyPair;
use crate::tls::TestClient;

/// A CA that exists only in memory.
///
/// ```
/// use handclasp::config::{ClientValidation, Config, PortConfig};
/// use handclasp::testing::Pki;
/// use handclasp::{Engine, RejectionReason};
///
/// let pki = Pki::new();
/// let config = || {
///     let port = PortConfig::named("api").certificate(pki.issue("api", &["api.test"]).certificate());
///     Config::builder().port(port.client_validation(ClientValidation::require(pki.ca()).crl(pki.crl()))).build()
/// };
/// let (engine, deck) = (Engine::new(config()?)?, pki.issue("deck", &[]));
///
/// pki.revoke(&deck);
/// engine.try_reload(config()?)?;
/// let failure = pki.connect(&engine.ports()[0], "api.test", Some(&deck)).unwrap_err();
/// assert_eq!(failure.rejection().unwrap().reason(), RejectionReason::Revoked);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pki(Arc<Authority>);

impl Pki {
    /// Makes a new root CA.
    pub fn new() -> Self {
        Self(Authority::new("Handclasp test CA", None))
    }

    /// Makes a CA below this one. What it issues comes with the chain that leads to the root.
    pub fn intermediate(&self, common_name: &str) -> Self {
        Self(Authority::new(common_name, Some(self.0.clone())))
    }

    /// The root's certificate, for a client to trust.
    pub fn ca_pem(&self) -> String {
        self.root().pem()
    }

    /// The same, for [`ClientValidation::require`].
    pub fn ca(&self) -> Source {
        Source::bytes("test CA", self.ca_pem())
    }

    /// A certificate for a server or a client, good for 90 days.
    ///
    /// Each of `names` is a URI if it has `://`, an e-mail address if it has `@`, or else an IP address or a DNS name.
    pub fn issue(&self, common_name: &str, names: &[&str]) -> Issued {
        self.issue_until(common_name, names, SystemTime::now() + LIFETIME)
    }

    /// [`Pki::issue`], for a certificate that expires at `not_after`. With a time in the past, it has expired.
    pub fn issue_until(&self, common_name: &str, names: &[&str], not_after: SystemTime) -> Issued {
        let (signed, key) = self.0.issue(common_name, names, not_after);
        let intermediates = self.0.up_to_root().filter(|ca| ca.parent.is_some());
        Issued { signed, key, intermediates: intermediates.map(|ca| ca.own.certificate.clone()).collect() }
    }

    /// Lists a certificate of this CA in its later [CRLs](Pki::crl). A port learns of that when you reload it with one.
    pub fn revoke(&self, issued: &Issued) {
        self.0.revoke(&issued.signed);
    }

    /// The same for one of its [intermediates](Pki::intermediate).
    pub fn revoke_intermediate(&self, intermediate: &Self) {
        self.0.revoke(&intermediate.0.own);
    }

    /// New CRLs of this CA and of those above it, good for 90 days.
    pub fn crl_pem(&self) -> String {
        self.0.up_to_root().map(Authority::crl).collect()
    }

    /// The same, for [`ClientValidation::crl`].
    pub fn crl(&self) -> Source {
        Source::bytes(format!("test CRLs {}", self.0.own.serial), self.crl_pem())
    }

    /// The session of `client`, or of one with no certificate, on a new port whose only listener is for `host`.
    pub fn session(&self, host: &str, client: Option<&Issued>) -> Session {
        let listener = ListenerConfig::new().hostname(host.parse().expect("`host` must be a host name"));
        let port = PortConfig::named("test")
            .listener(listener.certificate(self.issue(host, &[host]).certificate()))
            .client_validation(ClientValidation::new(ClientMode::Optional).ca(self.ca()));
        let engine = Config::builder().port(port).build().and_then(Engine::new).expect("the port is sound");
        self.connect(&engine.ports()[0], host, client).expect("`client` must be of this PKI")
    }

    /// Runs a handshake in memory with a port of yours, whose certificate for `host` must be of this PKI.
    ///
    /// With the feature `tokio`, the port's [hooks](Port::authorize_async) run on a runtime of their own, so they may
    /// await timers and sockets.
    ///
    /// # Errors
    ///
    /// If either side refuses the other.
    pub fn connect(&self, port: &Port, host: &str, client: Option<&Issued>) -> Result<Session, Failure> {
        let handshake = self.start(port, host, client);
        #[cfg(feature = "tokio")]
        if port.has_authorizers() {
            return handshake.run_on_own_runtime();
        }
        handshake.run()
    }

    /// [`Pki::connect`] on your runtime, for a hook that awaits another task of the test, or its paused clock.
    ///
    /// # Errors
    ///
    /// If either side refuses the other.
    #[cfg(feature = "tokio")]
    pub async fn connect_async(
        &self,
        port: &Port,
        host: &str,
        client: Option<&Issued>,
    ) -> Result<Session, Failure> {
        self.start(port, host, client).run_async().await
    }

    fn start(&self, port: &Port, host: &str, client: Option<&Issued>) -> InMemory {
        let name = host.to_owned().try_into().expect("`host` must be a host name or an IP address");
        let client = TestClient::new(name, self.root().der().clone(), client.map(Issued::der));
        InMemory::new(port, client.expect("the keys are sound"))
    }

    fn root(&self) -> &rcgen::Certificate {
        &self.0.up_to_root().last().unwrap_or(&self.0).own.certificate
    }
}

impl Default for Pki {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Pki {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pki").finish_non_exhaustive()
    }
}

/// A certificate from a [`Pki`], with its P-256 key.
#[derive(Debug)]
pub struct Issued {
    signed: Signed,
    intermediates: Vec<rcgen::Certificate>,
    key: rcgen::KeyPair,
}

impl Issued {
    /// The certificate, then any intermediates.
    pub fn cert_pem(&self) -> String {
        self.chain().map(rcgen::Certificate::pem).collect()
    }

    /// The private key.
    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// Both, for a [`CertificateSet`](crate::CertificateSet) or the pause.
    pub fn key_pair(&self) -> KeyPair {
        KeyPair::from_bytes(self.cert_pem().as_bytes(), self.key.serialized_der())
            .expect("they were made together")
    }

    /// Both, for a listener.
    pub fn certificate(&self) -> CertificateConfig {
        CertificateConfig::key_pair(self.key_pair())
    }

    fn der(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let chain = self.chain().map(|each| each.der().clone()).collect();
        (chain, PrivateKeyDer::Pkcs8(self.key.serialize_der().into()))
    }

    fn chain(&self) -> impl Iterator<Item = &rcgen::Certificate> {
        [&self.signed.certificate].into_iter().chain(&self.intermediates)
    }
}
