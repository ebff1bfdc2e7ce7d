//! Policies loaded from real files and judged on a virtual clock.

mod chains;
mod identity;
mod reload;
mod revocation;
mod rotation;
mod scale;
mod withdrawal;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa,
    KeyIdMethod, KeyPair, RevokedCertParams, SerialNumber,
};
use rustls_pki_types::CertificateDer;

use super::TrustLoader;
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::config::{ClientMode, ClientValidation, CrlPolicy, Source};
use crate::loading::files::{FileCache, Scope};
use crate::pki::validation::{Identity, Verdict};
use crate::policy::trust::ClientPolicy;

/// The test clock starts at day 0.
fn day(number: i64) -> time::OffsetDateTime {
    rcgen::date_time_ymd(2030, 1, 1) + time::Duration::days(number)
}

/// A certificate and its key, valid from day -10 to day 100 unless adjusted.
struct Cert {
    params: CertificateParams,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Cert {
    fn new(name: &str, parent: Option<&Self>, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        (params.not_before, params.not_after) = (day(-10), day(100));
        adjust(&mut params);
        Self::sign(params, KeyPair::generate().unwrap(), parent)
    }

    fn sign(mut params: CertificateParams, key: KeyPair, parent: Option<&Self>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0x80);
        params.serial_number.get_or_insert_with(|| SERIALS.fetch_add(1, Ordering::Relaxed).into());
        let issuer = match parent {
            Some(parent) => CertifiedIssuer::signed_by(params.clone(), key, &parent.issuer),
            None => CertifiedIssuer::self_signed(params.clone(), key),
        };
        Self { params, issuer: issuer.unwrap() }
    }

    fn ca(name: &str, parent: Option<&Self>) -> Self {
        Self::ca_with(name, parent, |_| {})
    }

    fn ca_with(name: &str, parent: Option<&Self>, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        Self::new(name, parent, |params| {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            adjust(params);
        })
    }

    fn leaf(&self) -> Self {
        self.leaf_with(|_| {})
    }

    fn leaf_with(&self, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        Self::new("deck", Some(self), adjust)
    }

    /// Another certificate for the same name and key.
    fn again(&self, parent: Option<&Self>, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = self.params.clone();
        params.serial_number = None;
        adjust(&mut params);
        Self::sign(params, KeyPair::try_from(self.issuer.key().serialize_der()).unwrap(), parent)
    }

    fn der(&self) -> CertificateDer<'static> {
        self.issuer.der().clone()
    }

    /// Good until day 50.
    fn crl(&self, number: u64, revoked: &[&Self]) -> Vec<u8> {
        self.crl_with(number, revoked, |_| {})
    }

    fn crl_with(
        &self,
        number: u64,
        revoked: &[&Self],
        adjust: impl FnOnce(&mut CertificateRevocationListParams),
    ) -> Vec<u8> {
        let mut params = CertificateRevocationListParams {
            this_update: day(-1),
            next_update: day(50),
            crl_number: number.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked
                .iter()
                .map(|each| entry(each.params.serial_number.clone().unwrap()))
                .collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        adjust(&mut params);
        params.signed_by(&self.issuer).unwrap().der().to_vec()
    }
}

fn entry(serial_number: SerialNumber) -> RevokedCertParams {
    RevokedCertParams { serial_number, revocation_time: day(-1), reason_code: None, invalidity_date: None }
}

fn chain(certs: &[&Cert]) -> Vec<CertificateDer<'static>> {
    certs.iter().map(|cert| cert.der()).collect()
}

fn bundle(certs: &[&Cert]) -> String {
    certs.iter().map(|cert| cert.issuer.pem()).collect()
}

fn source(bytes: impl Into<Vec<u8>>) -> Source {
    Source::bytes("given", bytes)
}

fn require(cas: &[&Cert]) -> ClientValidation {
    ClientValidation::require(source(bundle(cas)))
}

/// Flips the last bit of the signature.
fn damaged(mut der: Vec<u8>) -> Vec<u8> {
    *der.last_mut().unwrap() ^= 1;
    der
}

struct Bench {
    loader: TrustLoader,
    files: FileCache,
    folder: tempfile::TempDir,
    now: SystemTime,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { loader: TrustLoader::default(), files: FileCache::default(), folder, now: day(0).into() }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Source {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.into()
    }

    fn load(&mut self, validation: &ClientValidation) -> Port {
        let mut found = Diagnostics::default();
        self.files.begin(Scope::All, self.now);
        self.loader.begin(&["443"].into());
        let policy = self.loader.policy("443", validation, &mut self.files, self.now, &mut found);
        self.loader.finish();
        self.files.finish();
        Port { policy, codes: found.iter().map(Diagnostic::code).collect() }
    }
}

fn load(validation: ClientValidation) -> Port {
    Bench::new().load(&validation)
}

struct Port {
    policy: Arc<ClientPolicy>,
    codes: Vec<&'static str>,
}

impl Port {
    fn says(&self, certs: &[&Cert]) -> &'static str {
        self.says_at(day(0), certs)
    }

    /// The status of an admitted client or the reason for refusing it. The cache must not change the answer.
    fn says_at(&self, now: impl Into<SystemTime>, certs: &[&Cert]) -> &'static str {
        let (chain, now) = (chain(certs), now.into());
        let [first, second] = [(); 2].map(|()| {
            let judgement = self.policy.judge(&chain, now)?;
            self.policy.remember(&judgement);
            Ok::<_, crate::Rejection>(judgement.verdict().clone())
        });
        assert_eq!(first, second);
        first.map_or_else(|rejection| rejection.reason().name(), |verdict| verdict.status())
    }

    fn identity(&self, certs: &[&Cert]) -> Identity {
        self.policy.judge(&chain(certs), day(0).into()).unwrap().verdict().verified().unwrap().clone()
    }
}
