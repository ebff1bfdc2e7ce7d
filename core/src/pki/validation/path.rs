//! Finding a valid path from a client's certificate to an anchor.
//!
//! webpki builds paths and checks signatures, names and the certificates below the anchor. We add what it leaves
//! out: the anchor's own dates and path length, keyCertSign, and revocation at constant cost.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls_pki_types::{CertificateDer, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, KeyUsage, VerifiedPath};

use super::revocation::Revocations;
use super::{Identity, RejectionReason};
use crate::pki::validation::authority::{Authorities, Authority};
use crate::pki::x509::Facts;
use crate::tls::signature_algorithms;

/// A chain that verified.
#[derive(Clone, Debug)]
pub(crate) struct Verified {
    pub(crate) identity: Identity,
    /// When verifying the chain again is sure to give this same identity.
    pub(crate) holds: RangeInclusive<SystemTime>,
}

/// The certificates that may lie on one client's path.
pub(crate) struct Search<'a> {
    leaf: Link<'a>,
    anchors: Vec<(Link<'a>, &'a TrustAnchor<'static>)>,
    intermediates: Vec<Link<'a>>,
}

#[derive(Clone)]
struct Link<'a> {
    der: &'a [u8],
    facts: Arc<Facts>,
}

impl<'a> Search<'a> {
    /// Follows issuer names upwards, so that the size of the trust bundle costs nothing.
    pub(crate) fn new(
        leaf: &'a [u8],
        facts: Arc<Facts>,
        extras: &'a [CertificateDer<'_>],
        authorities: &'a Authorities,
    ) -> Self {
        let presented = Vec::from_iter(extras.iter().filter_map(|der| {
            let facts = Facts::parse(der).ok().filter(|facts| facts.is_ca)?;
            Some(Link { der, facts: Arc::new(facts) })
        }));
        let mut children = vec![facts.clone()];
        let mut search = Self { leaf: Link { der: leaf, facts }, anchors: vec![], intermediates: vec![] };
        let mut next = 0;
        while let Some(child) = children.get(next).cloned() {
            let repeated = children[..next].iter().any(|earlier| earlier.raw_issuer == child.raw_issuer);
            next += 1;
            if !repeated {
                let known = search.intermediates.len();
                search.add_issuers(&child, authorities, &presented);
                children.extend(search.intermediates[known..].iter().map(|link| link.facts.clone()));
            }
        }
        search
    }

    fn add_issuers(&mut self, child: &Facts, authorities: &'a Authorities, presented: &[Link<'a>]) {
        let mut ours: Vec<&'a Authority> = authorities.named(&child.raw_issuer).collect();
        // CAs that share a name are told apart by key. The identifier only says which to try first.
        ours.sort_by_key(|each| each.certificate.facts.key_id != child.issuer_key_id);
        for Authority { certificate, anchor } in &ours {
            let link = Link { der: &certificate.der, facts: certificate.facts.clone() };
            match anchor {
                Some(anchor) => self.anchors.push((link, anchor)),
                None => self.intermediates.push(link),
            }
        }
        let theirs = presented.iter().filter(|link| {
            link.facts.raw_subject == child.raw_issuer
                && ours.iter().all(|each| *each.certificate.der != *link.der)
        });
        self.intermediates.extend(theirs.take(MAX_NAMESAKES).cloned());
    }

    pub(crate) fn verify(
        &self,
        revocations: &Revocations,
        any_key_usage: bool,
        now: SystemTime,
    ) -> Result<Verified, RejectionReason> {
        let leaf = CertificateDer::from(self.leaf.der);
        let leaf = EndEntityCert::try_from(&leaf).map_err(reason)?;
        let anchors = Vec::from_iter(self.anchors.iter().map(|(_, anchor)| borrowed(anchor)));
        let intermediates = Vec::from_iter(self.intermediates.iter().map(|link| link.der.into()));

        let (accepted, refused) = (Cell::new(None), Cell::new(None));
        let check = |path: &VerifiedPath<'_>| {
            let links = self.links(path, &anchors).ok_or(webpki::Error::UnknownIssuer)?;
            match self.accept(&links, revocations, now) {
                Ok(entry) => accepted.set(Some(entry)),
                Err(reason) => {
                    refused
                        .set(refused.get().filter(|_| reason != RejectionReason::Revoked).or(Some(reason)));
                    return Err(webpki::Error::UnknownIssuer);
                }
            }
            Ok(())
        };
        let time = UnixTime::since_unix_epoch(now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        let usage = Usage { any: any_key_usage };
        match leaf.verify_for_usage(
            signature_algorithms(),
            &anchors,
            &intermediates,
            time,
            usage,
            None,
            Some(&check),
        ) {
            Ok(_) => accepted.take().ok_or(RejectionReason::UnknownIssuer),
            // What was wrong with a path whose signatures held says more than any dead end.
            Err(error) => Err(refused.get().unwrap_or_else(|| reason(error))),
        }
    }

    fn links(&self, path: &VerifiedPath<'_>, anchors: &[TrustAnchor<'_>]) -> Option<Vec<&Link<'a>>> {
        let mut links = vec![&self.leaf];
        for certificate in path.intermediate_certificates() {
            links.push(self.intermediates.iter().find(|link| *link.der == *certificate.der())?);
        }
        // By address: a renewed root has its predecessor's name and key, and so an equal anchor.
        let anchor = anchors.iter().position(|anchor| std::ptr::eq(anchor, path.anchor()))?;
        links.push(&self.anchors[anchor].0);
        Some(links)
    }

    fn accept(
        &self,
        links: &[&Link<'_>],
        revocations: &Revocations,
        now: SystemTime,
    ) -> Result<Verified, RejectionReason> {
        let path = Vec::from_iter(links.iter().map(|link| link.facts.clone()));
        let mut cas_below = 0;
        for ca in &path[1..] {
            check_dates(ca, now)?;
            if !ca.signs_certificates || ca.path_length.is_some_and(|limit| cas_below > limit) {
                return Err(RejectionReason::ConstraintViolated);
            }
            cas_below += u32::from(!ca.is_self_issued());
        }
        let fresh_until = revocations.check(&path, now)?;
        let identity = Identity::new(links.iter().map(|link| link.der.to_vec().into()).collect(), path);
        Ok(Verified { holds: self.holds(&identity, fresh_until, now), identity })
    }

    /// Until this path lapses, or a certificate that might make a better one becomes valid.
    fn holds(
        &self,
        identity: &Identity,
        fresh_until: Option<SystemTime>,
        now: SystemTime,
    ) -> RangeInclusive<SystemTime> {
        let candidates = self.anchors.iter().map(|(link, _)| link).chain(&self.intermediates);
        let starts = candidates.map(|link| link.facts.not_before).filter(|start| *start > now);
        let ends = starts.map(|start| start - Duration::from_secs(1)).chain(fresh_until);
        now..=ends.fold(identity.valid_until(), SystemTime::min)
    }
}

pub(crate) fn check_dates(facts: &Facts, now: SystemTime) -> Result<(), RejectionReason> {
    if now > facts.not_after {
        return Err(RejectionReason::Expired);
    }
    if now < facts.not_before {
        return Err(RejectionReason::NotYetValid);
    }
    Ok(())
}

fn borrowed<'a>(anchor: &'a TrustAnchor<'_>) -> TrustAnchor<'a> {
    TrustAnchor {
        subject: anchor.subject[..].into(),
        subject_public_key_info: anchor.subject_public_key_info[..].into(),
        name_constraints: anchor.name_constraints.as_ref().map(|constraints| constraints[..].into()),
    }
}

struct Usage {
    any: bool,
}

impl ExtendedKeyUsageValidator for Usage {
    fn validate(&self, purposes: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        match self.any {
            true => Ok(()),
            false => KeyUsage::client_auth().validate(purposes),
        }
    }
}

fn reason(error: webpki::Error) -> RejectionReason {
    use webpki::Error as E;
    match error {
        // A wrong signature is what a stranger with the name of one of our CAs leads to.
        E::UnknownIssuer
        | E::InvalidSignatureForPublicKey
        | E::UnsupportedSignatureAlgorithmForPublicKeyContext(_)
        | E::EndEntityUsedAsCa
        | E::CertDistrusted => RejectionReason::UnknownIssuer,
        E::CertExpired { .. } | E::InvalidCertValidity => RejectionReason::Expired,
        E::CertNotValidYet { .. } => RejectionReason::NotYetValid,
        E::RequiredEkuNotFoundContext(_) | E::EmptyEkuExtension => RejectionReason::WrongKeyUsage,
        E::CaUsedAsEndEntity => RejectionReason::CaAsClient,
        E::NameConstraintViolation | E::PathLenConstraintViolated => RejectionReason::ConstraintViolated,
        E::MaximumPathDepthExceeded
        | E::MaximumPathBuildCallsExceeded
        | E::MaximumSignatureChecksExceeded
        | E::MaximumNameConstraintComparisonsExceeded => RejectionReason::ChainTooLarge,
        E::UnsupportedCertVersion => RejectionReason::UnsupportedVersion,
        E::UnsupportedSignatureAlgorithmContext(_) | E::UnsupportedCriticalExtension => {
            RejectionReason::Unsupported
        }
        _ => RejectionReason::Malformed,
    }
}

/// How many presented CAs of one name are tried. A key rollover needs two or three. With nine, a stranger could
/// have webpki walk 80,000 orderings of them.
const MAX_NAMESAKES: usize = 3;
