//! Whether a server's certificate is one that we trust, for every connection that Handclasp makes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use handclasp::BackendTls;
use handclasp::files::TrustedServer;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// rustls's own checks of a server, which also admit a certificate that is itself trusted, such as a self-signed one.
///
/// That certificate must be the same byte for byte. Its dates, its purposes and its name are still checked.
///
/// ```
/// # let trusted = handclasp::testing::Pki::new().issue("app", &["app.test"]).key_pair().chain().to_vec();
/// let verifier = handclasp_upstream::Verifier::new(trusted);
/// let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
///     .with_safe_default_protocol_versions()?
///     .dangerous()
///     .with_custom_certificate_verifier(std::sync::Arc::new(verifier))
///     .with_no_client_auth();
/// # Ok::<(), rustls::Error>(())
/// ```
#[derive(Debug)]
pub struct Verifier {
    own: Trusted,
    /// Apart, so that all backends share one copy.
    system_roots: Option<Arc<Trusted>>,
    /// If either lists any, they take the place of the server name.
    dns_names: Vec<ServerName<'static>>,
    uris: Vec<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// One that trusts these certificates, and those that they have issued.
    pub fn new(trusted: impl IntoIterator<Item = CertificateDer<'static>>) -> Self {
        Self {
            own: Trusted::new(trusted),
            system_roots: None,
            dns_names: Vec::new(),
            uris: Vec::new(),
            algorithms: default_provider().signature_verification_algorithms,
        }
    }

    pub(crate) fn of_backend(
        tls: &BackendTls,
        system_roots: Option<Arc<Trusted>>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let dns_names = tls.dns_names().iter().map(|name| ServerName::try_from(name.to_string()));
        let (dns_names, uris) = (dns_names.collect::<Result<_, _>>()?, tls.uris().to_vec());
        let this = Self { system_roots, dns_names, uris, ..Self::new(tls.cas().iter().cloned()) };
        match this.is_empty() {
            true => Err("there is no usable CA; set `ca_file`, or install the system's roots".into()),
            false => Ok(this),
        }
    }

    /// Whether it has no usable certificate, and so admits no server.
    pub fn is_empty(&self) -> bool {
        self.stores().all(Trusted::is_empty)
    }

    fn stores(&self) -> impl Iterator<Item = &Trusted> {
        [&self.own].into_iter().chain(self.system_roots.as_deref())
    }

    fn trusted_by_itself(&self, leaf: &CertificateDer<'_>) -> Option<TrustedServer> {
        self.stores().any(|store| store.whole.contains(&**leaf)).then(|| TrustedServer::parse(leaf))?
    }

    fn check_name(
        &self,
        server_name: &ServerName<'_>,
        check: impl Fn(&ServerName<'_>) -> Result<(), Error>,
        has_uri: impl Fn(&str) -> bool,
    ) -> Result<ServerCertVerified, Error> {
        if self.dns_names.is_empty() && self.uris.is_empty() {
            check(server_name)?;
        } else if self.dns_names.iter().all(|name| check(name).is_err())
            && !self.uris.iter().any(|uri| has_uri(uri))
        {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(server) = self.trusted_by_itself(leaf) {
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(now.as_secs());
            require(now >= *server.validity().start(), CertificateError::NotValidYet)?;
            require(now <= *server.validity().end(), CertificateError::Expired)?;
            require(server.may_serve(), CertificateError::InvalidPurpose)?;
            let check =
                |name: &ServerName<'_>| require(server.has_name(name), CertificateError::NotValidForName);
            return self.check_name(server_name, check, |uri| server.uris().any(|own| own == uri));
        }
        let parsed = ParsedCertificate::try_from(leaf)?;
        let chains_to = |store: &Trusted| {
            let (roots, algorithms) = (&store.anchors, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms)
        };
        match (chains_to(&self.own), &self.system_roots) {
            (Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)), Some(roots)) => {
                chains_to(roots)?
            }
            (Err(error), Some(roots)) => chains_to(roots).or(Err(error))?,
            (outcome, _) => outcome?,
        }
        let has_uri = |uri: &str| {
            webpki::EndEntityCert::try_from(leaf)
                .is_ok_and(|leaf| leaf.valid_uri_names().any(|own| own == uri))
        };
        self.check_name(server_name, |name| verify_server_name(&parsed, name), has_uri)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // rustls reads no key from a certificate of version 1, and has no TLS 1.2 form of its check by a bare key.
        let Some(server) =
            self.trusted_by_itself(leaf).filter(|_| ParsedCertificate::try_from(leaf).is_err())
        else {
            return verify_tls12_signature(message, leaf, signed, &self.algorithms);
        };
        let key = server.public_key();
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let is_signed = (of_scheme.flat_map(|(_, algorithms)| *algorithms))
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        require(is_signed, CertificateError::BadSignature).map(|()| HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted_by_itself(leaf) {
            Some(server) => {
                verify_tls13_signature_with_raw_key(message, &server.public_key(), signed, &self.algorithms)
            }
            None => verify_tls13_signature(message, leaf, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Certificates that are trusted, both as CAs and by themselves.
#[derive(Debug)]
pub(crate) struct Trusted {
    anchors: RootCertStore,
    whole: HashSet<Box<[u8]>>,
}

impl Trusted {
    pub(crate) fn new(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Self {
        let (mut anchors, mut whole) = (RootCertStore::empty(), HashSet::new());
        anchors.add_parsable_certificates(certificates.into_iter().inspect(|der| {
            whole.insert(Box::from(&**der));
        }));
        Self { anchors, whole }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.anchors.is_empty()
    }
}

fn require(is_so: bool, otherwise: CertificateError) -> Result<(), Error> {
    if is_so { Ok(()) } else { Err(otherwise.into()) }
}
