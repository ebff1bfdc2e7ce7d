//! Which listed CAs signed which, without trying every pair of those that share a name.

use std::collections::{BTreeSet, HashMap};

use super::trust_files::{is_self_signed, unfit_to_issue};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::x509::{BadSignature, Certificate};

pub(super) struct Ca<'a> {
    pub(super) certificate: &'a Certificate,
    pub(super) origin: &'a Origin,
    pub(super) is_trusted_directly: bool,
    pub(super) is_only_bundled: bool,
}

/// For each CA, the others that signed it, all by their places.
///
/// `named` gives those with the name of a CA's issuer, and `likely` those of them that its key identifier points at. That
/// only says where to look first: unless it finds the signer, every namesake is tried.
pub(super) fn find<N: Iterator<Item = usize>, L: Iterator<Item = usize>>(
    all: &[Ca<'_>],
    named: impl Fn(usize) -> N,
    likely: impl Fn(usize) -> L,
) -> Result<Vec<BTreeSet<usize>>, Diagnostic> {
    let certificate = |index: usize| all[index].certificate;
    let signed = |child: usize, issuer: usize| is_parent(certificate(issuer), certificate(child));
    let mut twins = HashMap::<_, Vec<_>>::new();
    for (index, Ca { certificate, .. }) in all.iter().enumerate() {
        twins.entry((&certificate.subject, key_start(certificate))).or_default().push(index);
    }

    let mut parents = vec![BTreeSet::new(); all.len()];
    let mut open =
        Vec::from_iter((0..all.len()).filter(|child| {
            named(*child).any(|other| other != *child) && !is_self_signed(certificate(*child))
        }));
    check_work(all, &open, &likely)?;
    open.retain(|&child| {
        let found = &mut parents[child];
        found.extend(likely(child).filter(|issuer| signed(child, *issuer)));
        // A key can be made to fit a given signature, so only a CA that the port itself trusts ends the search.
        let is_signer =
            |ca: &&Ca<'_>| ca.is_trusted_directly && certificate(child).verify_by(ca.certificate).is_ok();
        let Some(signer) = found.iter().map(|index| &all[*index]).find(is_signer) else { return true };
        let twins = &twins[&(&signer.certificate.subject, key_start(signer.certificate))];
        found.extend(twins.iter().filter(|issuer| signed(child, **issuer)));
        false
    });
    check_work(all, &open, &named)?;
    for child in open {
        parents[child].extend(named(child).filter(|issuer| signed(child, *issuer)));
    }
    Ok(parents)
}

fn is_parent(issuer: &Certificate, child: &Certificate) -> bool {
    !issuer.same_entity(child)
        && unfit_to_issue(issuer).is_none()
        && match child.verify_by(issuer) {
            Ok(()) => true,
            Err(BadSignature::Wrong) => false,
            // There is no telling, and as an anchor it would be out of reach of its issuer's dates and CRL.
            Err(_) => issuer.may_have_key_id(child.extensions.issuer_key_id.as_deref()),
        }
}

/// The same however a key is written: as a compressed point or not, and for RSA-PSS alone or not.
fn key_start(certificate: &Certificate) -> Option<&[u8]> {
    certificate.bare_key()?.get(1..32)
}

/// Refuses before the work is done. Bundles do not count, since others may write them and must not close the port.
fn check_work<I: Iterator<Item = usize>>(
    all: &[Ca<'_>],
    children: &[usize],
    candidates: impl Fn(usize) -> I,
) -> Result<(), Diagnostic> {
    let is_own = |index: &usize| !all[*index].is_only_bundled;
    let mut pairs = children.iter().copied().filter(is_own).flat_map(candidates).filter(is_own);
    pairs.nth(MAX_CHECKS).map_or(Ok(()), |index| {
        let message = format!(
            "so many CAs are named `{}` that it takes over {MAX_CHECKS} signature checks to tell which signed which",
            all[index].certificate.subject_text()
        );
        let remedy = "issue them with key identifiers or with names of their own, or spread them over several ports";
        Err(Diagnostic::error("too_many_cas", message, remedy).at(all[index].origin))
    })
}

/// A thousand roots of one name and an intermediate of each, with no key identifiers.
const MAX_CHECKS: usize = 1_000_000;
