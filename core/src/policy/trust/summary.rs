//! What a port trusts, for reports and metrics.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::AllowList;
use super::cache::Chains;
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::config::{Allow, ClientMode, ClientValidation, CrlPolicy};
use crate::pki::validation::authority::{Authorities, Authority, Role};
use crate::pki::validation::barred::Barred;
use crate::pki::validation::revocation::InForce;
use crate::pki::validation::trust_files::Trusted;
use crate::pki::x509::Fingerprint;

/// A port's client validation as it is in force. Cheap to clone.
#[derive(Clone, Debug)]
pub struct TrustSummary(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    settings: ClientValidation,
    closed: bool,
    cas: Arc<Cas>,
    pinned: Vec<TrustedCertificate>,
    crls: Vec<CrlSummary>,
}

impl TrustSummary {
    pub(super) fn new(validation: &ClientValidation, trust: &Trust<'_>) -> Self {
        let pin =
            |trusted: &Trusted| TrustedCertificate { trusted: trusted.clone(), trust_domains: Vec::new() };
        let crls = trust.listed_crls.iter().filter(|each| !each.superseded).map(|each| CrlSummary {
            issuer: each.crl.issuer_text.clone(),
            origin: each.crl.origin.clone(),
            entries: each.crl.len(),
            this_update: each.crl.this_update,
            next_update: each.crl.next_update,
            verified: each.signer.is_some(),
        });
        Self(Arc::new(Inner {
            settings: validation.clone(),
            closed: trust.closed && validation.mode != ClientMode::None,
            cas: trust.cas.clone(),
            pinned: trust.pinned.iter().map(pin).collect(),
            crls: crls.collect(),
        }))
    }

    /// What the port does about client certificates.
    pub fn mode(&self) -> ClientMode {
        self.0.settings.mode
    }

    /// Whether the port refuses everyone, because one of its trust files has no usable content.
    pub fn is_closed(&self) -> bool {
        self.0.closed
    }

    /// The CAs at which a path ends.
    pub fn anchors(&self) -> &[TrustedCertificate] {
        &self.0.cas.anchors
    }

    /// The CAs that are trusted only on a path to an anchor, and the signers of CRLs.
    pub fn intermediates(&self) -> &[TrustedCertificate] {
        &self.0.cas.intermediates
    }

    /// The self-signed client certificates that are valid as they are.
    pub fn pinned(&self) -> &[TrustedCertificate] {
        &self.0.pinned
    }

    /// The latest CRLs of each issuer.
    pub fn crls(&self) -> &[CrlSummary] {
        &self.0.crls
    }

    /// The allow-list, as it was written.
    pub fn allow(&self) -> Option<&Allow> {
        self.0.settings.allow.as_ref()
    }

    /// The longest time for which a client's certificate may have been issued.
    pub fn max_lifetime(&self) -> Option<Duration> {
        self.0.settings.max_lifetime
    }

    /// Whether a certificate may lack client authentication in its extended key usage.
    pub fn ignores_extended_key_usage(&self) -> bool {
        self.0.settings.any_key_usage
    }

    /// What happens to a certificate whose issuer has no CRL.
    pub fn missing_crl(&self) -> CrlPolicy {
        self.0.settings.on_missing_crl()
    }

    /// What happens to a certificate that an out-of-date CRL does not list.
    pub fn stale_crl(&self) -> CrlPolicy {
        self.0.settings.stale_crl
    }

    /// Whether connections end when their client's certificate expires, as well as when it is revoked.
    pub fn closes_lapsed(&self) -> bool {
        self.0.settings.close_lapsed || self.0.settings.close_untrusted == Some(true)
    }

    /// Whether connections end when a reload shuts their client out.
    pub fn closes_untrusted(&self) -> bool {
        self.0.settings.close_untrusted != Some(false)
    }
}

/// The parsed files that a policy is made from.
pub(crate) struct Trust<'a> {
    pub(crate) cas: &'a Arc<Cas>,
    pub(crate) pinned: Vec<Trusted>,
    pub(crate) crls: &'a [InForce],
    /// Those of `crls` that are not there only because a CA which has left may still be presented.
    pub(crate) listed_crls: &'a [InForce],
    pub(crate) barred: Barred,
    pub(crate) allow: Option<Arc<AllowList>>,
    pub(crate) chains: Arc<Chains>,
    /// Some file has no usable content.
    pub(crate) closed: bool,
}

/// What some files of CAs come to. The ports that list the same files share it.
#[derive(Debug)]
pub(crate) struct Cas {
    pub(crate) authorities: Arc<Authorities>,
    pub(crate) findings: Vec<Diagnostic>,
    /// There are too many, so it has none and its ports are closed.
    pub(crate) is_refused: bool,
    anchors: Vec<TrustedCertificate>,
    intermediates: Vec<TrustedCertificate>,
}

impl Cas {
    pub(crate) fn new(authorities: Result<Authorities, Diagnostic>, mut findings: Vec<Diagnostic>) -> Self {
        let is_refused = authorities.is_err();
        let authorities = authorities.map_err(|fault| findings.push(fault)).unwrap_or_default();
        let describe =
            |Authority { certificate, origin, trust_domains, .. }: &Authority| TrustedCertificate {
                trusted: Trusted { certificate: certificate.clone(), origin: origin.clone() },
                trust_domains: trust_domains.clone(),
            };
        let [anchors, intermediates] = [Role::Anchor, Role::Intermediate]
            .map(|role| authorities.iter().filter(|each| each.role == role).map(describe).collect());
        Self { authorities: Arc::new(authorities), findings, is_refused, anchors, intermediates }
    }
}

/// A CA or a pinned certificate.
#[derive(Clone, Debug)]
pub struct TrustedCertificate {
    trusted: Trusted,
    trust_domains: Vec<String>,
}

impl TrustedCertificate {
    /// The subject as an RFC 4514 string. Two CAs may share it.
    pub fn subject(&self) -> &str {
        self.trusted.certificate.subject_text()
    }

    /// The SHA-256 of the certificate.
    pub fn fingerprint(&self) -> Fingerprint {
        self.trusted.certificate.fingerprint()
    }

    /// The file that holds it.
    pub fn origin(&self) -> &Origin {
        &self.trusted.origin
    }

    /// When it becomes valid.
    pub fn not_before(&self) -> SystemTime {
        self.trusted.certificate.not_before
    }

    /// When it expires.
    pub fn not_after(&self) -> SystemTime {
        self.trusted.certificate.not_after
    }

    /// The SPIFFE trust domains whose bundles hold it. If there are any, it issues their IDs and nothing else.
    pub fn trust_domains(&self) -> &[String] {
        &self.trust_domains
    }
}

/// A certificate revocation list in force.
#[derive(Clone, Debug)]
pub struct CrlSummary {
    issuer: String,
    origin: Origin,
    entries: usize,
    this_update: SystemTime,
    next_update: Option<SystemTime>,
    verified: bool,
}

impl CrlSummary {
    /// The issuer as an RFC 4514 string.
    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// The file that it came from.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// How many certificates it lists.
    pub fn entry_count(&self) -> usize {
        self.entries
    }

    /// When it was issued.
    pub fn this_update(&self) -> SystemTime {
        self.this_update
    }

    /// When it goes out of date, if it says.
    pub fn next_update(&self) -> Option<SystemTime> {
        self.next_update
    }

    /// From when a successor is overdue: with a quarter of its lifetime left, or 14 days if that is less.
    ///
    /// From then on there is a `crl_expiring` warning, and the engine looks for a new file by itself.
    pub fn expiring_from(&self) -> Option<SystemTime> {
        let lifetime = self.next_update?.duration_since(self.this_update).unwrap_or_default();
        Some(self.next_update? - (lifetime / 4).min(Duration::from_secs(14 * 86_400)))
    }

    /// Whether it was verified at load. If not, only clients present its issuer, and it is verified on first use.
    pub(crate) fn is_verified(&self) -> bool {
        self.verified
    }
}
