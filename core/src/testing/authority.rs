//! One CA of a test: what it signs, and what it has revoked.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, IsCa, Issuer, KeyIdMethod, KeyPair, RevokedCertParams, SanType,
};

use crate::base::sync::Mutex;

pub(super) struct Authority {
    pub(super) own: Signed,
    pub(super) parent: Option<Arc<Self>>,
    issuer: Issuer<'static, KeyPair>,
    revoked: Mutex<Vec<(u64, SystemTime)>>,
}

#[derive(Debug)]
pub(super) struct Signed {
    pub(super) certificate: Certificate,
    pub(super) serial: u64,
    /// The serial of its CA.
    issuer: u64,
}

impl Authority {
    pub(super) fn new(name: &str, parent: Option<Arc<Self>>) -> Arc<Self> {
        let (serial, key) = (next_number(), new_key());
        let mut params = params(name, serial, SystemTime::now() + LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.use_authority_key_identifier_extension = parent.is_some();
        let (certificate, issuer) = match &parent {
            Some(parent) => (params.signed_by(&key, &parent.issuer), parent.own.serial),
            None => (params.self_signed(&key), serial),
        };
        let own = Signed { certificate: certificate.expect("the parameters are sound"), serial, issuer };
        Arc::new(Self { own, parent, issuer: Issuer::new(params, key), revoked: Mutex::default() })
    }

    pub(super) fn issue(
        &self,
        common_name: &str,
        names: &[&str],
        not_after: SystemTime,
    ) -> (Signed, KeyPair) {
        let name = |text: &&str| {
            let ascii = || (*text).try_into().expect("a name must be ASCII");
            match text.parse() {
                Ok(address) => SanType::IpAddress(address),
                _ if text.contains("://") => SanType::URI(ascii()),
                _ if text.contains('@') => SanType::Rfc822Name(ascii()),
                _ => SanType::DnsName(ascii()),
            }
        };
        let (serial, key) = (next_number(), new_key());
        let mut params = params(common_name, serial, not_after);
        params.subject_alt_names = names.iter().map(name).collect();
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.issuer).expect("the parameters are sound");
        (Signed { certificate, serial, issuer: self.own.serial }, key)
    }

    pub(super) fn revoke(&self, signed: &Signed) {
        assert!(signed.issuer == self.own.serial, "only the `Pki` that issued a certificate can revoke it");
        self.revoked.lock().push((signed.serial, SystemTime::now()));
    }

    /// In PEM, and with a higher number than any before it.
    pub(super) fn crl(&self) -> String {
        let (now, revoked) = (SystemTime::now(), self.revoked.lock());
        let entry = |(serial, time): &(u64, SystemTime)| RevokedCertParams {
            serial_number: (*serial).into(),
            revocation_time: (*time).into(),
            reason_code: None,
            invalidity_date: None,
        };
        let params = CertificateRevocationListParams {
            this_update: now.into(),
            next_update: (now + LIFETIME).into(),
            crl_number: next_number().into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        params.signed_by(&self.issuer).and_then(|crl| crl.pem()).expect("the parameters are sound")
    }

    /// Itself, then each CA above it.
    pub(super) fn up_to_root(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |each| each.parent.as_deref())
    }
}

fn params(common_name: &str, serial: u64, not_after: SystemTime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(serial.into());
    (params.not_before, params.not_after) =
        ((not_after.min(SystemTime::now()) - DAY).into(), not_after.into());
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("aws-lc can make a P-256 key")
}

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub(super) const LIFETIME: Duration = DAY.saturating_mul(90);
const DAY: Duration = Duration::from_secs(86_400);
