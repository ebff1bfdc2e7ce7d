//! The TLS client towards a backend.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::Duration;

use handclasp::{BackendTls, Profile};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, ALL_KX_GROUPS, default_provider};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::extensions::GeneralName;

use super::lookup::Question;

/// One load of a backend's TLS settings. A reload makes another, so nothing is resumed across a change of trust.
#[derive(Clone)]
pub(super) struct Settings(Weak<BackendTls>);

impl Settings {
    pub(super) fn of(tls: &Arc<BackendTls>) -> Self {
        Self(Arc::downgrade(tls))
    }
}

impl Question for Settings {
    type Answer = Arc<ClientConfig>;

    /// No watcher follows the system's roots.
    const FRESH: Duration = Duration::from_secs(300);

    fn ask(&self) -> Result<Self::Answer, String> {
        let tls = self.0.upgrade().ok_or("a reload replaced these settings")?;
        client_config(&tls).map(Arc::new).map_err(|error| format!("cannot set up TLS: {error}"))
    }

    fn is_obsolete(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for Settings {}

impl Hash for Settings {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

fn client_config(tls: &BackendTls) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(tls.cas().iter().cloned());
    if tls.system_roots() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    anyhow::ensure!(!roots.is_empty(), "there is no usable CA; set `ca_file`, or install the system's roots");

    let provider = provider(tls.profile());
    let dns_names = tls.dns_names().iter().map(|name| ServerName::try_from(name.to_string()));
    let verifier = Verifier {
        roots,
        dns_names: dns_names.collect::<Result<_, _>>()?,
        uris: tls.uris().to_vec(),
        algorithms: provider.signature_verification_algorithms,
    };
    let versions = Vec::from_iter(rustls::ALL_VERSIONS.iter().copied().filter(|version| {
        provider.cipher_suites.iter().any(|suite| suite.version() == *version)
            && provider.kx_groups.iter().any(|group| group.usable_for_version(version.version))
    }));
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match tls.certificate() {
        Some((chain, key)) => builder.with_client_auth_cert(chain.to_vec(), key.clone_key())?,
        None => builder.with_no_client_auth(),
    })
}

/// Offers the profile's suites and groups, in its order.
fn provider(profile: &Profile) -> CryptoProvider {
    let suite = |code| ALL_CIPHER_SUITES.iter().copied().find(|suite| u16::from(suite.suite()) == code);
    let group = |code| ALL_KX_GROUPS.iter().copied().find(|group| u16::from(group.name()) == code);
    CryptoProvider {
        cipher_suites: profile.ciphers().filter_map(|cipher| suite(cipher.code())).collect(),
        kx_groups: profile.groups().flatten().filter_map(|each| group(each.code())).collect(),
        ..default_provider()
    }
}

/// rustls's own checks, except that listed SANs take the place of the server name.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    dns_names: Vec<ServerName<'static>>,
    uris: Vec<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn has_listed_uri(&self, leaf: &[u8]) -> bool {
        let Ok((_, leaf)) = x509_parser::parse_x509_certificate(leaf) else { return false };
        let Ok(Some(names)) = leaf.subject_alternative_name() else { return false };
        let listed = |uri: &str| self.uris.iter().any(|each| each == uri);
        names.value.general_names.iter().any(|name| matches!(name, GeneralName::URI(uri) if listed(uri)))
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
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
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
