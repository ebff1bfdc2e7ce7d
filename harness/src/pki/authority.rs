//! Issues certificates and CRLs in memory.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, PublicKeyData,
    RevokedCertParams, RsaKeySize, SanType,
};
use rustls::pki_types::{CertificateDer, DnsName, PrivateKeyDer, PrivatePkcs8KeyDer};
use time::OffsetDateTime;

/// A certificate authority with a P-256 key.
#[derive(Debug)]
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    identity: Identity,
    validity: Validity,
}

impl Authority {
    /// Makes a new authority. It and all that it issues last for a year.
    pub fn new() -> Result<Self> {
        Self::lasting(Duration::from_secs(365 * 24 * 3600))
    }

    /// Makes a new authority. It and all that it issues last for `lifetime`.
    pub fn lasting(lifetime: Duration) -> Result<Self> {
        let now = OffsetDateTime::now_utc();
        let until = lifetime.try_into().ok().and_then(|lifetime| now.checked_add(lifetime));
        let validity = Validity { from: now - CLOCK_SKEW, until: until.context("the lifetime is too long")? };
        Self::make(validity, 0, None)
    }

    /// Makes a root and an authority under it, and gives the root's certificate with that authority.
    #[cfg(feature = "unstable-internals")]
    pub fn under_a_root() -> Result<(Identity, Self)> {
        let root = Self::make(Self::new()?.validity, 1, None)?;
        Ok((root.identity.clone(), Self::make(root.validity, 0, Some(&root))?))
    }

    fn make(validity: Validity, path_length: u8, parent: Option<&Self>) -> Result<Self> {
        let key = KeyType::P256.generate()?;
        // Verifiers look issuers up by name, so two authorities must not share one.
        let suffix: String = key.der_bytes()[1..5].iter().map(|byte| format!("{byte:02x}")).collect();
        let mut params = validity.params(&format!("Handclasp test CA {suffix}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(path_length));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = match parent {
            Some(parent) => params.signed_by(&key, &parent.issuer),
            None => params.self_signed(&key),
        };
        let identity = Identity::new(&certificate?, &key);
        Ok(Self { issuer: Issuer::new(params, key), identity, validity })
    }

    /// Carries on with an authority that was saved. What it issues lasts `until` it expires itself.
    pub(super) fn resume(
        cert_pem: String,
        cert: CertificateDer<'static>,
        key: KeyPair,
        until: OffsetDateTime,
    ) -> Result<Self> {
        let identity = Identity { cert_pem, cert, key_pem: key.serialize_pem(), key: key.serialize_der() };
        let validity = Validity { from: OffsetDateTime::now_utc() - CLOCK_SKEW, until };
        Ok(Self { issuer: Issuer::from_ca_cert_der(&identity.cert, key)?, identity, validity })
    }

    /// Issues a server certificate for `localhost`, `127.0.0.1`, `::1` and `extra_names`, each of
    /// which is a hostname, a wildcard or an IP address.
    pub fn server(&self, extra_names: &[String], key_type: KeyType) -> Result<Identity> {
        let mut params = self.validity.params("localhost");
        for name in
            ["localhost", "127.0.0.1", "::1"].into_iter().chain(extra_names.iter().map(String::as_str))
        {
            let name = server_name(name)?;
            if !params.subject_alt_names.contains(&name) {
                params.subject_alt_names.push(name);
            }
        }
        self.leaf(params, ExtendedKeyUsagePurpose::ServerAuth, key_type)
    }

    /// Issues a P-256 client certificate for `CN=name` and `spiffe://handclasp.test/name`.
    pub fn client(&self, name: &str) -> Result<Identity> {
        let mut params = self.validity.params(name);
        params.subject_alt_names = vec![SanType::URI(format!("spiffe://handclasp.test/{name}").try_into()?)];
        self.leaf(params, ExtendedKeyUsagePurpose::ClientAuth, KeyType::P256)
    }

    /// Signs a CRL, in PEM, that revokes nothing.
    pub fn empty_crl(&self) -> Result<String> {
        self.crl(1, Vec::new())
    }

    /// The authority's own certificate and key.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(super) fn crl(&self, number: u64, revoked_certs: Vec<RevokedCertParams>) -> Result<String> {
        let params = CertificateRevocationListParams {
            this_update: OffsetDateTime::now_utc() - CLOCK_SKEW,
            next_update: self.validity.until,
            crl_number: number.into(),
            issuing_distribution_point: None,
            revoked_certs,
            key_identifier_method: KeyIdMethod::Sha256,
        };
        Ok(params.signed_by(&self.issuer)?.pem()?)
    }

    fn leaf(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        key_type: KeyType,
    ) -> Result<Identity> {
        let key = key_type.generate()?;
        // rcgen writes a subject key identifier only beside explicit basic constraints.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        Ok(Identity::new(&params.signed_by(&key, &self.issuer)?, &key))
    }
}

/// A certificate and its private key.
#[derive(Clone)]
pub struct Identity {
    /// The certificate in PEM.
    pub cert_pem: String,
    /// The key in PKCS#8 PEM.
    pub key_pem: String,
    /// The certificate in DER.
    pub cert: CertificateDer<'static>,
    key: Vec<u8>,
}

impl Identity {
    fn new(cert: &rcgen::Certificate, key: &KeyPair) -> Self {
        Self {
            cert_pem: cert.pem(),
            key_pem: key.serialize_pem(),
            cert: cert.der().clone(),
            key: key.serialize_der(),
        }
    }

    /// The key in DER.
    pub fn key(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.key.clone()).into()
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("cert_pem", &self.cert_pem).finish_non_exhaustive()
    }
}

/// The algorithm of a server's key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum KeyType {
    #[default]
    P256,
    P384,
    Ed25519,
    Rsa2048,
    Rsa3072,
    Rsa4096,
}

impl KeyType {
    fn generate(self) -> Result<KeyPair, rcgen::Error> {
        let rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        match self {
            Self::P256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            Self::P384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
            Self::Ed25519 => KeyPair::generate_for(&rcgen::PKCS_ED25519),
            Self::Rsa2048 => rsa(RsaKeySize::_2048),
            Self::Rsa3072 => rsa(RsaKeySize::_3072),
            Self::Rsa4096 => rsa(RsaKeySize::_4096),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Validity {
    from: OffsetDateTime,
    until: OffsetDateTime,
}

impl Validity {
    fn params(&self, common_name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.not_before = self.from;
        params.not_after = self.until;
        params
    }
}

fn server_name(name: &str) -> Result<SanType> {
    if let Ok(address) = name.parse::<IpAddr>() {
        return Ok(SanType::IpAddress(address));
    }
    let host = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    if DnsName::try_from(host.strip_prefix("*.").unwrap_or(&host)).is_err() {
        bail!("{name:?} is not a hostname, a wildcard such as *.example.com or an IP address");
    }
    Ok(SanType::DnsName(host.try_into()?))
}

/// Backdating, so that a peer whose clock is a little behind accepts what was just issued.
const CLOCK_SKEW: time::Duration = time::Duration::minutes(5);
