//! A port's CRLs, and what they say of a path: RFC 5280 section 6.3.
//!
//! Revoking takes less than vouching. A CRL revokes what it lists under its issuer's name unless it is known to be
//! from under another anchor. It vouches only within its scope, and only if its signer has a valid path.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use super::authority::Authorities;
use super::crl::{Crl, Listing};
use super::path;
use super::reason::RejectionReason as Reason;
use super::refusal::Refusal;
use super::search::Search;
use crate::pki::x509::extensions::KeyUsage;
use crate::pki::x509::{Certificate, Name};

#[derive(Debug, Default)]
pub(crate) struct Revocations {
    by_issuer: HashMap<Name, Vec<InForce>, foldhash::fast::RandomState>,
    refuse: Refuse,
}

impl Revocations {
    pub(crate) fn new(crls: &[InForce], refuse: Refuse) -> Self {
        let mut this = Self { refuse, ..Self::default() };
        for each in crls {
            this.by_issuer.entry(each.crl.issuer.clone()).or_default().push(each.clone());
        }
        this
    }

    /// Refuses a path on which a certificate is listed.
    ///
    /// Scope plays no part: a serial number means one certificate, whichever of its issuer's CRLs lists it.
    pub(crate) fn check_listed(
        &self,
        path: &[Arc<Certificate>],
        authorities: &Authorities,
    ) -> Result<(), Refusal> {
        let mut doubt = Ok(());
        for (certificate, above) in links(path) {
            for each in self.named(&certificate.issuer).filter(|each| each.lists(certificate)) {
                match each.relation(above, authorities) {
                    Relation::Foreign => {}
                    Relation::OnPath | Relation::OffPath(_) => {
                        let fault = format!("is listed in {}", each.crl.origin);
                        return Err(Refusal::new(Reason::Revoked, certificate, fault));
                    }
                    Relation::Unknown | Relation::Broken => {
                        let fault = format!(
                            "is listed in {}, which may be its issuer's: list that CA's certificates to tell",
                            each.crl.origin
                        );
                        doubt = Err(Refusal::new(Reason::RevocationUnknown, certificate, fault));
                    }
                }
            }
        }
        doubt
    }

    /// Refuses a path that lacks a CRL which the port insists on. Says when time alone would change the answer.
    pub(super) fn check_covered(
        &self,
        path: &[Arc<Certificate>],
        search: &Search<'_>,
    ) -> Result<Until, Refusal> {
        self.covered(path, search, &[])
    }

    /// Those of `cas` that have no CRL.
    pub(crate) fn uncovered<'a>(
        &self,
        cas: impl Iterator<Item = &'a Arc<Certificate>>,
        authorities: &Authorities,
    ) -> Vec<&'a Arc<Certificate>> {
        // Most have signed one themselves, and need not be held against the CRL of each namesake.
        let signers = self.by_issuer.values().flatten().filter_map(|each| each.signer.as_ref());
        let signers = HashSet::<_>::from_iter(
            signers.map(|own| (&own.certificate.subject, own.certificate.key_bytes())),
        );
        let has_crl = |ca: &Arc<Certificate>| {
            let mut relations =
                self.named(&ca.subject).map(|each| each.relation(std::slice::from_ref(ca), authorities));
            signers.contains(&(&ca.subject, ca.key_bytes()))
                || relations.any(|relation| matches!(relation, Relation::OnPath | Relation::OffPath(_)))
        };
        cas.filter(|ca| !has_crl(ca)).collect()
    }

    /// `in_doubt` are the signers whose own paths are being judged, and who so cannot vouch for them.
    fn covered(
        &self,
        path: &[Arc<Certificate>],
        search: &Search<'_>,
        in_doubt: &[&Signer],
    ) -> Result<Until, Refusal> {
        let mut until = None;
        for (certificate, above) in links(path) {
            let (mut stale, mut fresh) = (None, None);
            for each in self.named(&certificate.issuer) {
                let relation = each.relation(above, search.authorities);
                if matches!(relation, Relation::Broken) {
                    let fault = format!("has an issuer whose CRL in {} does not verify", each.crl.origin);
                    return Err(Refusal::new(Reason::RevocationUnknown, certificate, fault));
                }
                let needed = fresh.is_none() && (self.refuse.missing || self.refuse.stale);
                let due = each.crl.next_update.filter(|_| self.refuse.stale);
                match relation {
                    _ if !needed || each.superseded || !each.crl.scope.covers(certificate) => {}
                    Relation::OnPath | Relation::OffPath(_) if due.is_some_and(|due| search.now > due) => {
                        stale = Some(&each.crl.origin);
                    }
                    Relation::OnPath => fresh = Some(due),
                    Relation::OffPath(signer) => {
                        fresh = self
                            .check_signer(signer, above, search, in_doubt)?
                            .map(|until| earlier(until, due));
                        // Once it is overdue it refuses, whatever has become of its signer.
                        until = earlier(until, due);
                    }
                    _ => {}
                }
            }
            match (fresh, stale) {
                (Some(own), _) => until = earlier(until, own),
                (None, Some(origin)) => {
                    let fault = format!("is covered only by a CRL that is out of date, in {origin}");
                    return Err(Refusal::new(Reason::StaleCrl, certificate, fault));
                }
                (None, None) if self.refuse.missing => {
                    return Err(Refusal::new(Reason::RevocationUnknown, certificate, "is covered by no CRL"));
                }
                (None, None) => {}
            }
        }
        Ok(until)
    }

    /// 6.3.3 (f): until when `signer` has a valid path to the anchor that `above` ends in, if it has one.
    fn check_signer(
        &self,
        signer: &Signer,
        above: &[Arc<Certificate>],
        search: &Search<'_>,
        in_doubt: &[&Signer],
    ) -> Result<Option<Until>, Refusal> {
        if in_doubt.len() == MAX_SIGNER_DEPTH || in_doubt.iter().any(|other| other.is(&signer.certificate)) {
            return Ok(None);
        }
        let in_doubt = [in_doubt, &[signer]].concat();
        let accept = |path: &[Arc<Certificate>]| {
            if !path[path.len() - 1].same_entity(&above[above.len() - 1]) {
                return Err(Reason::UnknownIssuer.into());
            }
            path::check(path, search.now, &search.budget)?;
            self.check_listed(path, search.authorities)?;
            let until = self.covered(path, search, &in_doubt)?;
            Ok(earlier(until, path.iter().map(|each| each.not_after).min()))
        };
        let certificates = search.authorities.same_as(&signer.certificate).map(|each| &each.certificate);
        for certificate in certificates.filter(|each| each.extensions.allows(KeyUsage::CrlSign)) {
            match search.find(certificate, &accept) {
                Ok(until) => return Ok(Some(until)),
                Err(refusal) if search.budget.is_spent() => return Err(refusal),
                Err(_) => {}
            }
        }
        Ok(None)
    }

    fn named(&self, issuer: &Name) -> impl Iterator<Item = &InForce> {
        self.by_issuer.get(issuer).into_iter().flatten()
    }
}

/// A CRL and whose it is.
#[derive(Clone, Debug)]
pub(crate) struct InForce {
    pub(crate) crl: Arc<Crl>,
    /// Who it was verified by at load. Absent if only clients present its issuer.
    pub(crate) signer: Option<Signer>,
    /// Its signer has a later one in force. What it revokes stays revoked, but its holds and dates do not count.
    pub(crate) superseded: bool,
}

impl InForce {
    fn lists(&self, certificate: &Certificate) -> bool {
        self.crl.listing(certificate).is_some_and(|listing| listing == Listing::Revoked || !self.superseded)
    }

    /// `above` runs from the issuer whose name it has to the anchor.
    fn relation(&self, above: &[Arc<Certificate>], authorities: &Authorities) -> Relation<'_> {
        // After a key rollover, the same name stands on the path twice.
        let mut namesakes = above.iter().filter(|ca| ca.subject == self.crl.issuer);
        let Some(signer) = &self.signer else {
            return match namesakes.find(|ca| self.crl.is_signed_by(ca)) {
                Some(ca) if ca.extensions.allows(KeyUsage::CrlSign) => Relation::OnPath,
                None if !self.crl.may_be_from(&above[0]) => Relation::Unknown,
                _ => Relation::Broken,
            };
        };
        let mut anchors = above.iter().flat_map(|ca| authorities.anchors_of(ca));
        let own = || signer.anchors.iter().chain(authorities.anchors_of(&signer.certificate));
        let shared = |anchor: &Arc<Certificate>| own().any(|own| own.same_entity(anchor));
        if namesakes.any(|ca| signer.is(ca)) {
            Relation::OnPath
        } else if signer.anchors.is_empty() || anchors.any(shared) {
            Relation::OffPath(signer)
        } else if authorities.anchors_of(&above[0]).next().is_none() {
            // The issuer may be under the signer's anchor too, by a certificate that the client has kept back.
            Relation::Unknown
        } else {
            Relation::Foreign
        }
    }
}

/// A listed certificate that verified a CRL. It is kept for as long as the CRL is, even if it leaves the files.
#[derive(Clone, Debug)]
pub(crate) struct Signer {
    pub(crate) certificate: Arc<Certificate>,
    /// Those that it led to then. None if a CA above it is one that only clients present.
    anchors: Arc<[Arc<Certificate>]>,
}

impl Signer {
    pub(crate) fn new(certificate: &Arc<Certificate>, authorities: &Authorities) -> Self {
        let anchors = || authorities.anchors_of(certificate);
        // A bundle must not adopt a key that is listed elsewhere, and so make its CRL foreign to its own CA.
        let is_placed = authorities.same_as(certificate).all(|each| each.is_only_bundled)
            || anchors().any(|anchor| authorities.domains_of(anchor).is_empty());
        Self { certificate: certificate.clone(), anchors: anchors().filter(|_| is_placed).cloned().collect() }
    }

    /// Whether it led to anchors, and only to such as these.
    pub(crate) fn leads_only_to(&self, is_such: impl Fn(&Certificate) -> bool) -> bool {
        !self.anchors.is_empty() && self.anchors.iter().all(|anchor| is_such(anchor))
    }

    pub(crate) fn is(&self, ca: &Certificate) -> bool {
        self.certificate.same_entity(ca)
    }
}

/// How a CRL's signer stands to a path.
enum Relation<'a> {
    OnPath,
    /// Another key of the issuer's: an older one, a newer one, or one just for CRLs.
    OffPath(&'a Signer),
    /// A namesake under another anchor.
    Foreign,
    /// The listed certificates do not show whether it is the issuer's.
    Unknown,
    /// It claims the issuer's own key, and does not verify as such.
    Broken,
}

/// Whether a certificate is refused when its issuer has no CRL, and when it has only one that is out of date.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Refuse {
    pub(crate) missing: bool,
    pub(crate) stale: bool,
}

/// The last moment at which an answer holds, if there is one.
pub(super) type Until = Option<SystemTime>;

fn earlier(a: Until, b: Until) -> Until {
    a.into_iter().chain(b).min()
}

/// Each certificate but the anchor, with those above it.
fn links(path: &[Arc<Certificate>]) -> impl Iterator<Item = (&Certificate, &[Arc<Certificate>])> {
    (1..path.len()).map(|at| (&*path[at - 1], &path[at..]))
}

/// One for each CA on the longest path, if each has a key just for CRLs.
const MAX_SIGNER_DEPTH: usize = 7;
