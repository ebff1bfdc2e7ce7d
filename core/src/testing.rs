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

use std::time::{Duration, SystemTime};
use std::{fmt, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, SanType};
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

use crate::base::sync::thread_waker;
use crate::base::time::Moment;
use crate::config::{
    CertificateConfig, ClientMode, ClientValidation, Config, ListenerConfig, PortConfig, Source,
};
use crate::engine::Engine;
use crate::handshake::{Failure, Port, Session, Step};
use crate::pki::key_files::KeyPair;
use crate::tls::TestClient;

/// A CA that exists only in memory.
pub struct Pki(CertifiedIssuer<'static, rcgen::KeyPair>);

impl Pki {
    /// Makes a new CA.
    pub fn new() -> Self {
        let mut params = params("Handclasp test CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, new_key()).expect("the parameters are sound"))
    }

    /// The CA's certificate, for a client to trust.
    pub fn ca_pem(&self) -> String {
        self.0.pem()
    }

    /// The same, for [`ClientValidation::require`].
    pub fn ca(&self) -> Source {
        Source::bytes("test CA", self.ca_pem())
    }

    /// A certificate for a server or a client, good for 90 days.
    ///
    /// Each of `names` is a URI if it has `://`, an e-mail address if it has `@`, or else an IP address or a DNS name.
    pub fn issue(&self, common_name: &str, names: &[&str]) -> Issued {
        let name = |text: &&str| {
            let ascii = || (*text).try_into().expect("a name must be ASCII");
            match text.parse() {
                Ok(address) => SanType::IpAddress(address),
                _ if text.contains("://") => SanType::URI(ascii()),
                _ if text.contains('@') => SanType::Rfc822Name(ascii()),
                _ => SanType::DnsName(ascii()),
            }
        };
        let (mut params, key) = (params(common_name), new_key());
        params.subject_alt_names = names.iter().map(name).collect();
        params.use_authority_key_identifier_extension = true;
        Issued { certificate: params.signed_by(&key, &self.0).expect("the parameters are sound"), key }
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
    /// # Errors
    ///
    /// If either side refuses the other.
    pub fn connect(&self, port: &Port, host: &str, client: Option<&Issued>) -> Result<Session, Failure> {
        let name = host.to_owned().try_into().expect("`host` must be a host name or an IP address");
        let mut client =
            TestClient::new(name, self.0.der().clone(), client.map(Issued::der)).expect("the keys are sound");
        let (mut step, mut out) = (Step::Pending(port.handshake(None, Moment::now())), Vec::new());
        loop {
            step = match step {
                Step::Pending(handshake) if handshake.is_waiting() => {
                    let step = handshake.resume(&thread_waker(), Moment::now(), &mut out)?;
                    if let Step::Pending(still) = &step
                        && still.is_waiting()
                    {
                        thread::park_timeout(
                            still.deadline().saturating_duration_since(Moment::now().instant()),
                        );
                    }
                    step
                }
                Step::Pending(handshake) => match &mut client.answer(&std::mem::take(&mut out))[..] {
                    [] => return Err(handshake.peer_closed()),
                    flight => handshake.receive(flight, Moment::now(), &mut out)?,
                },
                Step::Hello(hello) => Step::Pending(hello.accept(Moment::now(), &mut out)?),
                Step::Done(connection) => return Ok(connection.session().clone()),
            };
        }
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
    certificate: rcgen::Certificate,
    key: rcgen::KeyPair,
}

impl Issued {
    /// The certificate.
    pub fn cert_pem(&self) -> String {
        self.certificate.pem()
    }

    /// The private key.
    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// Both, for a [`CertificateSet`](crate::CertificateSet) or the pause.
    pub fn key_pair(&self) -> KeyPair {
        KeyPair::from_bytes(self.certificate.der(), self.key.serialized_der())
            .expect("they were made together")
    }

    /// Both, for a listener.
    pub fn certificate(&self) -> CertificateConfig {
        CertificateConfig::key_pair(self.key_pair())
    }

    fn der(&self) -> (CertificateDer<'static>, PrivateKeyDer<'static>) {
        (self.certificate.der().clone(), PrivateKeyDer::Pkcs8(self.key.serialize_der().into()))
    }
}

fn params(common_name: &str) -> CertificateParams {
    let (mut params, now, day) =
        (CertificateParams::default(), SystemTime::now(), Duration::from_secs(86_400));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = ((now - day).into(), (now + 90 * day).into());
    params
}

fn new_key() -> rcgen::KeyPair {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("aws-lc can make a P-256 key")
}
