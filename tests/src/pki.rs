//! Keys, certificates and CRLs made for one test.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use handclasp::config::{CertificateConfig, Source};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams,
    SerialNumber, SignatureAlgorithm,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub const DAY: Duration = Duration::from_secs(86_400);

/// A root or an intermediate.
#[derive(Debug)]
pub struct Ca {
    issuer: Issuer<'static, KeyPair>,
    /// Its own certificate, then those above it short of the root.
    pub own: Leaf,
    is_root: bool,
}

impl Ca {
    pub fn new(name: &str) -> Self {
        Self::make(ca_params(name), None)
    }

    pub fn intermediate(&self, name: &str) -> Self {
        Self::make(ca_params(name), Some(self))
    }

    /// A CA from parameters of the test's own, below `parent` or else a root.
    pub fn make(params: CertificateParams, parent: Option<&Self>) -> Self {
        Self::with_key(params, parent, KeyPair::generate().unwrap())
    }

    pub fn with_key(params: CertificateParams, parent: Option<&Self>, key: KeyPair) -> Self {
        let own = match parent {
            Some(parent) => parent.issue(params.clone(), &key),
            None => Leaf::new(&params.self_signed(&key).unwrap(), &params, &key),
        };
        Self { issuer: Issuer::new(params, key), own, is_root: parent.is_none() }
    }

    /// A P-256 server certificate.
    pub fn server(&self, names: &[&str]) -> Leaf {
        self.server_with(names, &rcgen::PKCS_ECDSA_P256_SHA256)
    }

    pub fn server_with(&self, names: &[&str], algorithm: &'static SignatureAlgorithm) -> Leaf {
        self.issue(server_params(names), &KeyPair::generate_for(algorithm).unwrap())
    }

    /// A client certificate for `CN=name`. Like a CA, it has rcgen's default key, P-384.
    pub fn client(&self, name: &str) -> Leaf {
        self.issue(client_params(name), &KeyPair::generate().unwrap())
    }

    pub fn issue(&self, mut params: CertificateParams, key: &KeyPair) -> Leaf {
        params.use_authority_key_identifier_extension = true;
        let mut leaf = Leaf::new(&params.signed_by(key, &self.issuer).unwrap(), &params, key);
        if !self.is_root {
            leaf.chain.extend(self.own.chain.iter().cloned());
            leaf.chain_pem.push_str(&self.own.chain_pem);
        }
        leaf
    }

    /// A CRL in PEM, newer than every earlier one, and good for a month.
    pub fn crl(&self, revoked: &[&Leaf]) -> String {
        self.crl_until(revoked, SystemTime::now() + 30 * DAY)
    }

    pub fn crl_until(&self, revoked: &[&Leaf], next_update: SystemTime) -> String {
        let now = SystemTime::now();
        let entry = |leaf: &&Leaf| RevokedCertParams {
            serial_number: leaf.serial.clone(),
            revocation_time: (now - DAY).into(),
            reason_code: None,
            invalidity_date: None,
        };
        let params = CertificateRevocationListParams {
            this_update: (now - DAY).into(),
            next_update: next_update.into(),
            crl_number: next_number(),
            issuing_distribution_point: None,
            revoked_certs: revoked.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        params.signed_by(&self.issuer).unwrap().pem().unwrap()
    }

    pub fn pem(&self) -> &str {
        &self.own.chain_pem
    }

    /// As `openssl x509 -addreject clientAuth -trustout` writes it.
    pub fn distrusted_pem(&self) -> String {
        use base64::prelude::{BASE64_STANDARD, Engine as _};

        let rejecting_clients = [0x30, 12, 0xa0, 10, 6, 8, 0x2b, 6, 1, 5, 5, 7, 3, 2];
        let body = BASE64_STANDARD.encode([&self.own.chain[0][..], &rejecting_clients].concat());
        format!("-----BEGIN TRUSTED CERTIFICATE-----\n{body}\n-----END TRUSTED CERTIFICATE-----\n")
    }

    pub fn source(&self) -> Source {
        Source::bytes("ca", self.pem())
    }
}

/// A certificate with its key and intermediates.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub chain: Vec<CertificateDer<'static>>,
    pub chain_pem: String,
    pub key_pem: String,
    pub serial: SerialNumber,
}

impl Leaf {
    fn new(certificate: &rcgen::Certificate, params: &CertificateParams, key: &KeyPair) -> Self {
        Self {
            chain: vec![certificate.der().clone()],
            chain_pem: certificate.pem(),
            key_pem: key.serialize_pem(),
            serial: params.serial_number.clone().unwrap(),
        }
    }

    pub fn key(&self) -> PrivateKeyDer<'static> {
        rustls::pki_types::pem::PemObject::from_pem_slice(self.key_pem.as_bytes()).unwrap()
    }

    pub fn certificate(&self) -> CertificateConfig {
        CertificateConfig::pair(
            Source::bytes("chain", &*self.chain_pem),
            Source::bytes("key", &*self.key_pem),
        )
    }

    pub fn key_pair(&self) -> handclasp::KeyPair {
        handclasp::KeyPair::from_bytes(self.chain_pem.as_bytes(), self.key_pem.as_bytes()).unwrap()
    }
}

/// Valid from yesterday, for ten years.
pub fn ca_params(name: &str) -> CertificateParams {
    let mut params = params(name, &[], 3650 * DAY);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// Valid from yesterday, for 90 days.
pub fn server_params(names: &[&str]) -> CertificateParams {
    let mut params = params("server", names, 90 * DAY);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params
}

/// Valid from yesterday, for 90 days.
pub fn client_params(name: &str) -> CertificateParams {
    let mut params = params(name, &[], 90 * DAY);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params
}

fn params(common_name: &str, names: &[&str], lifetime: Duration) -> CertificateParams {
    let mut params =
        CertificateParams::new(Vec::from_iter(names.iter().map(|name| name.to_string()))).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(next_number());
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = params.not_before + lifetime;
    params
}

fn next_number() -> SerialNumber {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed).into()
}
