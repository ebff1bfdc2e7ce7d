//! One port's client validation, compiled: the mode table and what "valid" means.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustls_pki_types::CertificateDer;

use super::TrustSummary;
use super::allow::AllowList;
use super::cache::{ChainCache, Entry, Hit, Key};
use super::summary::Trust;
use crate::base::diagnostic::Diagnostic;
use crate::config::{ClientMode, ClientValidation, CrlPolicy};
use crate::pki::validation::barred::Client;
use crate::pki::validation::revocation::{Refuse, Revocations};
use crate::pki::validation::{
    Identity, MAX_CHAIN_BYTES, MAX_PRESENTED, Refusal, Rejection, RejectionReason, Validator, Verdict,
    Verified, check_dates, spiffe,
};
use crate::pki::x509::{self, Certificate};
use crate::tls::CaNames;

/// Immutable but for its cache. A change of any input makes a new one.
pub(crate) struct ClientPolicy {
    /// No other policy has it.
    pub(super) number: u64,
    pub(crate) validator: Validator,
    pinned: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
    pub(crate) allow: Option<Arc<AllowList>>,
    hints: CaNames,
    cache: ChainCache,
    summary: TrustSummary,
}

impl ClientPolicy {
    pub(crate) fn new(validation: &ClientValidation, trust: Trust<'_>, found: &mut Vec<Diagnostic>) -> Self {
        let mut report = |diagnostic: Diagnostic| found.push(diagnostic.at(&validation.origin));
        let hints = hints(&trust).unwrap_or_else(|| {
            let message = "there are too many CAs to name in the certificate request, so none is named; \
                           a client with several certificates has to choose unaided";
            report(Diagnostic::note("no_ca_hints", message));
            CaNames::default()
        });
        trust.allow.iter().flat_map(|allow| &allow.findings).cloned().for_each(report);
        let refuse = Refuse {
            missing: validation.on_missing_crl() == CrlPolicy::Refuse,
            stale: validation.stale_crl == CrlPolicy::Refuse,
        };
        static POLICIES: AtomicU64 = AtomicU64::new(0);
        let (number, revocations) = (POLICIES.fetch_add(1, Relaxed), Revocations::new(trust.crls, refuse));
        Self {
            number,
            hints,
            allow: trust.allow.clone(),
            summary: TrustSummary::new(validation, &trust),
            pinned: trust.pinned.iter().map(|each| (*each.certificate.der).into()).collect(),
            validator: Validator::new(
                trust.cas.authorities.clone(),
                revocations,
                trust.barred,
                validation.any_key_usage,
            ),
            cache: ChainCache::new(number, trust.chains),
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

    pub(crate) fn closes_untrusted(&self) -> bool {
        self.summary.closes_untrusted()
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
            [] if mode == ClientMode::Require => Err(RejectionReason::NoCertificate.into()),
            [] => Ok(Verdict::None.into()),
            _ => self.validate(chain, whole_seconds(now)),
        };
        outcome.or_else(|refusal| match Rejection::new(refusal, chain) {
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

    /// [`ClientPolicy::judge`], and then whether a handshake could check that the client holds its key.
    pub(crate) fn explain(
        &self,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<Verdict, Rejection> {
        let verdict = self.judge(chain, now)?.verdict;
        let asked = chain.first().filter(|_| self.mode() != ClientMode::None);
        if asked.is_some_and(|leaf| !x509::public_key(leaf).is_some_and(|key| x509::can_prove_with(&key))) {
            let detail = Some("its key is of an unsupported type or size".into());
            return Err(Rejection::new(
                Refusal { detail, ..RejectionReason::BadProofOfPossession.into() },
                chain,
            ));
        }
        Ok(verdict)
    }

    fn validate(&self, chain: &[CertificateDer<'_>], now: SystemTime) -> Result<Judgement, Refusal> {
        if chain.len() > MAX_CHAIN_LENGTH
            || chain.iter().map(|der| der.len()).sum::<usize>() > MAX_CHAIN_BYTES
        {
            return Err(RejectionReason::ChainTooLarge.into());
        }
        let key = self.cache.key(chain);
        let entry = match self.cache.get(&key, now) {
            Some(Hit::Young(identity)) => return Ok(Verdict::Verified(identity).into()),
            Some(Hit::Old(entry)) => entry,
            None => {
                let (leaf, extras) = chain.split_first().ok_or(RejectionReason::NoCertificate)?;
                let leaf = Arc::new(Certificate::parse(leaf).ok_or(RejectionReason::Malformed)?);
                self.validator.barred.check(&leaf, Client::New)?;
                let Verified { path, holds, .. } =
                    self.verify(&leaf, now, || self.validator.validate(&leaf, extras, now))?;
                Entry { identity: Identity::new(path, self.number), holds }
            }
        };
        Ok(Judgement { verdict: Verdict::Verified(entry.identity.clone()), uncached: Some((key, entry)) })
    }

    /// A pin or a path, and then the scope.
    pub(super) fn verify(
        &self,
        leaf: &Arc<Certificate>,
        now: SystemTime,
        find_path: impl FnOnce() -> Result<Verified, Refusal>,
    ) -> Result<Verified, Refusal> {
        let verified = if self.pinned.contains(&*leaf.der) {
            check_dates(leaf, now)?;
            let path = vec![leaf.clone()];
            let only_spiffe = spiffe::check(&path, &self.validator.authorities)?;
            Verified { path, holds: now..=leaf.not_after, only_spiffe }
        } else {
            find_path()?
        };
        if let Some(allow) = &self.allow {
            allow.check(leaf, verified.only_spiffe).map_err(|refusal| refusal.on(&verified.path))?;
        }
        let lifetime = leaf.not_after.duration_since(leaf.not_before).unwrap_or_default();
        if self.summary.max_lifetime().is_some_and(|limit| lifetime > limit) {
            let fault = format!("was issued for {}", humantime::format_duration(lifetime));
            return Err(Refusal::new(RejectionReason::LifetimeTooLong, leaf, fault).on(&verified.path));
        }
        Ok(verified)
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
    uncached: Option<(Key, Entry)>,
}

impl Judgement {
    pub(crate) fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    #[cfg(test)]
    pub(crate) fn was_cached(&self) -> bool {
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
    let cas = trust.cas.authorities.iter().map(|each| &each.certificate);
    let all = cas.chain(trust.pinned.iter().map(|each| &each.certificate));
    let mut names = Vec::from_iter(all.map(|each| each.encoded_subject()));
    names.sort();
    names.dedup();
    let size = names.iter().map(|name| name.len() + 2).sum::<usize>();
    (size <= MAX_HINT_BYTES).then(|| names.into_iter().map(<[u8]>::to_vec).collect())
}

/// Certificates count in seconds, and are valid throughout their last one.
pub(crate) fn whole_seconds(time: SystemTime) -> SystemTime {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    SystemTime::UNIX_EPOCH + Duration::from_secs(since.as_secs())
}

/// The longest path has 8; Java allows 10.
const MAX_CHAIN_LENGTH: usize = 10;
/// The request then fits one record. Java refuses a handshake message over 32 KiB, and rustls would overflow
/// the list's length at 64 KiB.
const MAX_HINT_BYTES: usize = 15 * 1024;
