//! A port's CRLs, found by their issuer's name and key.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::SubjectPublicKeyInfoDer;

use super::RejectionReason;
use crate::pki::validation::crl::{Crl, Listing};
use crate::pki::x509::Facts;

#[derive(Debug, Default)]
pub(crate) struct Revocations {
    by_issuer: HashMap<String, Vec<InForce>, foldhash::fast::RandomState>,
    refuse: Refuse,
}

/// A CRL and whose it is.
#[derive(Clone, Debug)]
pub(crate) struct InForce {
    pub(crate) crl: Arc<Crl>,
    /// The key that it was verified with at load. Absent if only clients present its issuer.
    pub(crate) signer: Option<SubjectPublicKeyInfoDer<'static>>,
    /// Its issuer has a later one in force. What it revokes stays revoked, but its holds and dates do not count.
    pub(crate) superseded: bool,
}

impl InForce {
    /// An error means that it claims to be `issuer`'s and does not verify as such.
    fn is_from(&self, issuer: &Facts) -> Result<bool, RejectionReason> {
        match &self.signer {
            Some(signer) => Ok(*signer == issuer.spki),
            None if self.crl.is_signed_by(&issuer.spki) && issuer.signs_crls => Ok(true),
            None if self.crl.may_be_from(issuer) => Err(RejectionReason::RevocationUnknown),
            None => Ok(false),
        }
    }
}

impl Revocations {
    pub(crate) fn new(crls: &[InForce], refuse: Refuse) -> Self {
        let mut this = Self { refuse, ..Self::default() };
        for each in crls {
            this.by_issuer.entry(each.crl.issuer.clone()).or_default().push(each.clone());
        }
        this
    }

    /// Judges a verified path, and says when the passing of time alone would change the answer.
    pub(crate) fn check(
        &self,
        path: &[Arc<Facts>],
        now: SystemTime,
    ) -> Result<Option<SystemTime>, RejectionReason> {
        if self.revokes_any(path) {
            return Err(RejectionReason::Revoked);
        }
        let mut deadlines = Vec::new();
        for [certificate, issuer] in path.array_windows() {
            let mut covering = Vec::new();
            for each in self.named(issuer) {
                if each.is_from(issuer)? && !each.superseded && each.crl.scope.covers(certificate) {
                    covering.push(&each.crl);
                }
            }
            if covering.is_empty() && self.refuse.missing {
                return Err(RejectionReason::RevocationUnknown);
            }
            if !covering.is_empty() && self.refuse.stale {
                let fresh = covering.iter().find(|crl| !crl.is_stale(now));
                deadlines.extend(fresh.ok_or(RejectionReason::StaleCrl)?.next_update);
            }
        }
        Ok(deadlines.into_iter().min())
    }

    pub(crate) fn revokes_any(&self, path: &[Arc<Facts>]) -> bool {
        path.array_windows().any(|[certificate, issuer]| self.revokes(certificate, issuer))
    }

    /// Scope plays no part here: a serial number means one certificate, whichever of its issuer's CRLs lists it.
    pub(crate) fn revokes(&self, certificate: &Facts, issuer: &Facts) -> bool {
        self.named(issuer).iter().any(|each| {
            let listed = each.crl.listing(certificate);
            listed.is_some_and(|listing| listing == Listing::Revoked || !each.superseded)
                && each.is_from(issuer) == Ok(true)
        })
    }

    pub(crate) fn has_crl_of(&self, issuer: &Facts) -> bool {
        self.named(issuer).iter().any(|each| each.is_from(issuer) == Ok(true))
    }

    fn named(&self, issuer: &Facts) -> &[InForce] {
        self.by_issuer.get(&issuer.subject).map_or(&[], Vec::as_slice)
    }
}

/// Whether a certificate is refused when its issuer has no CRL, and when it has only one that is out of date.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Refuse {
    pub(crate) missing: bool,
    pub(crate) stale: bool,
}
