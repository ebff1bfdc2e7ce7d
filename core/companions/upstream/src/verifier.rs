//! Whether a backend's certificate is the one that its settings ask for.

use std::sync::Arc;

use handclasp::BackendTls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// rustls's own checks, except that listed SANs take the place of the server name.
#[derive(Debug)]
pub(crate) struct Verifier {
    cas: RootCertStore,
    /// Apart, so that all backends share one copy.
    system_roots: Option<Arc<RootCertStore>>,
    dns_names: Vec<ServerName<'static>>,
    uris: Vec<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(crate) fn new(
        tls: &BackendTls,
        system_roots: Option<Arc<RootCertStore>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let mut cas = RootCertStore::empty();
        cas.add_parsable_certificates(tls.cas().iter().cloned());
        if cas.is_empty() && system_roots.as_ref().is_none_or(|roots| roots.is_empty()) {
            return Err("there is no usable CA; set `ca_file`, or install the system's roots".into());
        }
        let dns_names = tls.dns_names().iter().map(|name| ServerName::try_from(name.to_string()));
        let dns_names = dns_names.collect::<Result<_, _>>()?;
        Ok(Self { cas, system_roots, dns_names, uris: tls.uris().to_vec(), algorithms })
    }

    fn has_listed_uri(&self, leaf: &CertificateDer<'_>) -> bool {
        let is_listed = |uri: &str| self.uris.iter().any(|each| each == uri);
        webpki::EndEntityCert::try_from(leaf).is_ok_and(|leaf| leaf.valid_uri_names().any(is_listed))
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
        let parsed = ParsedCertificate::try_from(leaf)?;
        let chains_to = |roots: &RootCertStore| {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)
        };
        match (chains_to(&self.cas), &self.system_roots) {
            (Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)), Some(roots)) => {
                chains_to(roots)?
            }
            (Err(error), Some(roots)) => chains_to(roots).or(Err(error))?,
            (outcome, _) => outcome?,
        }
        let has_name = |name| verify_server_name(&parsed, name).is_ok();
        if self.dns_names.is_empty() && self.uris.is_empty() {
            verify_server_name(&parsed, server_name)?;
        } else if !self.dns_names.iter().any(has_name) && !self.has_listed_uri(leaf) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
