//! What a policy makes of a client that is in already.

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use rustls_pki_types::CertificateDer;

use super::ClientPolicy;
use super::policy::whole_seconds;
use crate::config::ClientMode;
use crate::pki::validation::barred::Client;
use crate::pki::validation::{Identity, Refusal, Rejection, RejectionReason, Verdict, check_dates};

impl ClientPolicy {
    /// Why a client that some policy admitted with `verdict` is shut out by this one.
    ///
    /// Time does not change the answer: an expiry, or a CRL that is missing or stale, is no news of that client.
    pub(crate) fn withdrawn(
        &self,
        verdict: &Verdict,
        presented: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Option<Rejection> {
        match (verdict, self.mode()) {
            (_, ClientMode::None) => None,
            (Verdict::Verified(identity), _) => {
                let refusal = self.check_still_trusted(identity, presented, whole_seconds(now)).err()?;
                Some(Rejection::new(refusal.on(identity.path()), identity.chain()))
            }
            _ if !self.closes_untrusted() => None,
            (Verdict::None, ClientMode::Require) => Some(Rejection::new(RejectionReason::NoCertificate, &[])),
            (Verdict::Unverified(why), ClientMode::Optional | ClientMode::Require) => Some(why.clone()),
            _ => None,
        }
    }

    /// The same for a connection whose TLS went to a backend, so that we saw no certificate.
    pub(crate) fn withdrawn_from_passthrough(&self) -> Option<Rejection> {
        (self.mode() != ClientMode::None && self.closes_untrusted())
            .then(|| Rejection::new(RejectionReason::NoCertificate, &[]))
    }

    /// Whether its certificate has expired, or a CA above it has and was not renewed.
    pub(crate) fn expired(&self, identity: &Identity, now: SystemTime) -> Option<Rejection> {
        let (now, path, authorities) = (whole_seconds(now), identity.path(), &self.validator.authorities);
        let renewed =
            |ca: &_| authorities.same_as(ca).any(|other| check_dates(&other.certificate, now).is_ok());
        let (_, expired) = path
            .iter()
            .enumerate()
            .find(|(at, each)| now > each.not_after && (*at == 0 || !renewed(each)))?;
        Some(Rejection::new(check_dates(expired, now).err()?.on(path), identity.chain()))
    }

    /// Connections share an identity, so each policy does the work once for all of them.
    fn check_still_trusted(
        &self,
        identity: &Identity,
        presented: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<(), Refusal> {
        if identity.trusted_by().load(Relaxed) == self.number {
            return Ok(());
        }
        let (path, extras) = (identity.path(), presented.get(1..).unwrap_or_default());
        self.validator.revocations.check_listed(path, &self.validator.authorities)?;
        if self.closes_untrusted() {
            self.validator.barred.check(&path[0], Client::Connected)?;
            let verify_at =
                |time| self.verify(&path[0], time, || self.validator.revalidate(&path[0], extras, time));
            // Dates must not be the cause, so try again at the nearest time when all of them held.
            verify_at(now).or_else(|refusal| {
                let first = path.iter().map(|each| each.not_before).fold(now, SystemTime::max);
                let ends = path.iter().chain(&refusal.path).map(|each| each.not_after);
                let then = ends.fold(first, SystemTime::min);
                if then == now { Err(refusal) } else { verify_at(then) }
            })?;
        }
        identity.trusted_by().store(self.number, Relaxed);
        Ok(())
    }
}
