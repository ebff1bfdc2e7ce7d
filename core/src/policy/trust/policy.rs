//! One port's client validation, compiled: the mode table and what "valid" means.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls_pki_types::CertificateDer;

use super::TrustSummary;
use super::allow::AllowList;
use super::cache::{ChainCache, Hit, Key};
use super::summary::Trust;
use crate::base::diagnostic::Diagnostic;
use crate::config::{ClientMode, ClientValidation, CrlPolicy};
use crate::pki::validation::authority::{Authorities, Trusted};
use crate::pki::validation::path::{Search, Verified, check_dates};
use crate::pki::validation::rejection::MAX_PRESENTED;
use crate::pki::validation::revocation::{Refuse, Revocations};
use crate::pki::validation::{Identity, Rejection, RejectionReason, Verdict};
use crate::pki::x509::{Facts, Fingerprint};
use crate::tls::CaNames;

/// Immutable but for its cache. A change of any input makes a new one.
pub(crate) struct ClientPolicy {
    pub(super) authorities: Authorities,
    pub(super) revocations: Revocations,
    pinned: HashMap<Fingerprint, Arc<Trusted>>,
    allow: Option<AllowList>,
    hints: CaNames,
    cache: ChainCache,
    summary: TrustSummary,
}

impl ClientPolicy {
    pub(super) fn new(validation: &ClientValidation, trust: Trust<'_>, found: &mut Vec<Diagnostic>) -> Self {
        let mut report = |diagnostic: Diagnostic| found.push(diagnostic.at(&validation.origin));
        let hints = hints(&trust).unwrap_or_else(|| {
            let message = "there are too many CAs to name in the certificate request, so none is named; \
                           a client with several certificates has to choose unaided";
            report(Diagnostic::note("no_ca_hints", message));
            CaNames::default()
        });
        let refuse = Refuse {
            missing: validation.missing_crl == CrlPolicy::Refuse,
            stale: validation.stale_crl == CrlPolicy::Refuse,
        };
        Self {
            hints,
            allow: validation.allow.as_ref().map(|allow| AllowList::new(allow, report)),
            summary: TrustSummary::new(validation, &trust),
            revocations: Revocations::new(trust.crls, refuse),
            pinned: trust.pinned.into_iter().map(|each| (each.facts.fingerprint, each)).collect(),
            authorities: trust.authorities,
            cache: ChainCache::new(),
        }
    }

    pub(crate) fn mode(&self) -> ClientMode {
        self.summary.mode()
    }

    /// Whether the port refuses everyone, because some trust file has no usable content.
    pub(crate) fn is_closed(&self) -> bool {
        self.summary.is_closed()
    }

    pub(crate) fn closes_lapsed(&self) -> bool {
        self.summary.closes_lapsed()
    }

    /// The names for the certificate request.
    pub(crate) fn hints(&self) -> &CaNames {
        &self.hints
    }

    pub(crate) fn summary(&self) -> TrustSummary {
        self.summary.clone()
    }

    /// Applies the mode table to a presented chain, which may be empty. Possession is the caller's to check.
    pub(crate) fn judge(
        &self,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<Judgement, Rejection> {
        let mode = self.mode();
        let outcome = match chain {
            _ if mode == ClientMode::None => Ok(Verdict::None.into()),
            _ if self.is_closed() => return Err(Rejection::new(RejectionReason::TrustUnavailable, chain)),
            _ if chain.len() > MAX_PRESENTED => {
                return Err(Rejection::new(RejectionReason::ChainTooLarge, chain));
            }
            [] if mode == ClientMode::Require => Err(RejectionReason::NoCertificate),
            [] => Ok(Verdict::None.into()),
            _ => self.validate(chain, whole_seconds(now)),
        };
        outcome.or_else(|reason| match Rejection::new(reason, chain) {
            rejection if mode == ClientMode::InsecureFallback => Ok(Verdict::Unverified(rejection).into()),
            rejection => Err(rejection),
        })
    }

    /// Caches a verified chain. Only for a completed handshake, or a copied certificate could fill the cache.
    pub(crate) fn remember(&self, judgement: &Judgement) {
        if let Some((key, entry)) = &judgement.uncached {
            self.cache.insert(*key, entry.clone());
        }
    }

    /// Whether a path that some policy verified has since been revoked or has expired.
    pub(crate) fn lapsed(&self, identity: &Identity, now: SystemTime) -> Option<Rejection> {
        let now = whole_seconds(now);
        let renewed = |ca: &Facts| {
            let mut namesakes = self.authorities.named(&ca.raw_subject).map(|each| &each.certificate.facts);
            namesakes.any(|other| other.same_entity(ca) && check_dates(other, now).is_ok())
        };
        let reason = if self.revocations.revokes_any(identity.path()) {
            RejectionReason::Revoked
        } else if now > identity.not_after()
            || identity.path()[1..].iter().any(|ca| now > ca.not_after && !renewed(ca))
        {
            RejectionReason::Expired
        } else {
            return None;
        };
        Some(Rejection::new(reason, identity.chain()))
    }

    fn validate(&self, chain: &[CertificateDer<'_>], now: SystemTime) -> Result<Judgement, RejectionReason> {
        if chain.len() > MAX_CHAIN_LENGTH
            || chain.iter().map(|der| der.len()).sum::<usize>() > MAX_CHAIN_BYTES
        {
            return Err(RejectionReason::ChainTooLarge);
        }
        let key = self.cache.key(chain);
        let entry = match self.cache.get(&key, now) {
            Some(Hit::Young(identity)) => return Ok(Verdict::Verified(identity).into()),
            Some(Hit::Old(entry)) => entry,
            None => self.verify(chain, now)?,
        };
        Ok(Judgement { verdict: Verdict::Verified(entry.identity.clone()), uncached: Some((key, entry)) })
    }

    fn verify(&self, chain: &[CertificateDer<'_>], now: SystemTime) -> Result<Verified, RejectionReason> {
        let (leaf, extras) = chain.split_first().ok_or(RejectionReason::NoCertificate)?;
        let facts = Arc::new(Facts::parse(leaf).map_err(|_| RejectionReason::Malformed)?);
        let entry = match self.pinned.get(&facts.fingerprint) {
            Some(pinned) => {
                check_dates(&facts, now)?;
                let identity = Identity::new(vec![pinned.der.clone()], vec![pinned.facts.clone()]);
                Verified { identity, holds: now..=facts.not_after }
            }
            None => Search::new(leaf, facts.clone(), extras, &self.authorities).verify(
                &self.revocations,
                self.summary.ignores_extended_key_usage(),
                now,
            )?,
        };
        if self.allow.as_ref().is_some_and(|allow| !allow.admits(&facts)) {
            return Err(RejectionReason::NotAllowed);
        }
        let lifetime = facts.not_after.duration_since(facts.not_before).unwrap_or_default();
        match self.summary.max_lifetime() {
            Some(limit) if lifetime > limit => Err(RejectionReason::LifetimeTooLong),
            _ => Ok(entry),
        }
    }
}

impl fmt::Debug for ClientPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientPolicy")
            .field("mode", &self.mode())
            .field("closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}

/// The verdict on an admitted client.
#[derive(Clone, Debug)]
pub(crate) struct Judgement {
    verdict: Verdict,
    uncached: Option<(Key, Verified)>,
}

impl Judgement {
    pub(crate) fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    #[cfg(test)]
    pub(super) fn was_cached(&self) -> bool {
        self.uncached.is_none()
    }
}

impl From<Verdict> for Judgement {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, uncached: None }
    }
}

/// All the names or none: a client whose CA is missing from a list sends no certificate.
fn hints(trust: &Trust<'_>) -> Option<CaNames> {
    let all = trust.authorities.iter().map(|each| &each.certificate).chain(&trust.pinned);
    let mut names = Vec::from_iter(all.map(|each| &each.facts.raw_subject));
    names.sort();
    names.dedup();
    let size = names.iter().map(|name| name.len() + 2).sum::<usize>();
    (size <= MAX_HINT_BYTES).then(|| names.into_iter().cloned().collect())
}

/// Certificates count in seconds, and are valid throughout their last one.
pub(super) fn whole_seconds(time: SystemTime) -> SystemTime {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    SystemTime::UNIX_EPOCH + Duration::from_secs(since.as_secs())
}

/// webpki's longest path has 8; Java allows 10.
const MAX_CHAIN_LENGTH: usize = 10;
/// Room for four ML-DSA-87 certificates.
const MAX_CHAIN_BYTES: usize = 32 * 1024;
/// The request then fits one record. Java refuses a handshake message over 32 KiB, and rustls would overflow
/// the list's length at 64 KiB.
const MAX_HINT_BYTES: usize = 15 * 1024;
