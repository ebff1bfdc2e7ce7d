//! CAs that became anchors only because their issuers are not listed.
//!
//! A bundle of intermediates alone is common, and means what it seems to. Beside a root or another CA's CRL, it may be
//! a chain with a link missing, and the guess would put the CA out of reach of the revocation above it. So it is where that root
//! or CRL was listed until a reload.
//!
//! Every rotation passes through such a state. So a CA that is already serving goes on, until a CRL may have revoked it.

use super::ca_history::CaHistory;
use crate::base::diagnostic::Diagnostic;
use crate::pki::validation::authority::{Authorities, Authority, Role};
use crate::pki::validation::barred::Bar;
use crate::pki::validation::revocation::InForce;
use crate::pki::x509::{Certificate, Fingerprint};

/// Reports each, and gives those that must admit no one.
pub(super) fn bars(
    authorities: &Authorities,
    listed_crls: &[InForce],
    history: &mut CaHistory,
    found: &mut Vec<Diagnostic>,
) -> Vec<(Fingerprint, Bar)> {
    let mut guessed = authorities.iter().filter(|ca| ca.is_guessed).peekable();
    if guessed.peek().is_none() {
        return Vec::new();
    }
    // Others may write a bundle, and must not be able to shut out the port's own CAs.
    let own = || authorities.iter().filter(|ca| !ca.is_only_bundled);
    let root = own().find(|ca| ca.is_root());
    let strange_crl = listed_crls.iter().find(|each| authorities.named(&each.crl.issuer).next().is_none());
    let mut bars = Vec::new();
    for ca in guessed {
        let certificate = &ca.certificate;
        let is_meant = |other: &Authority| other.role == Role::Anchor && !other.is_guessed;
        // An issuer that is an anchor in turn has been cross-signed by this one, and nothing is above the two.
        let issuer = authorities.named(&certificate.issuer).find(|other| {
            other.role == Role::Intermediate && other.anchors.is_empty() && !other.is_only_bundled
        });
        let listed = issuer.or(root).map(|above| format!("`{}`", above.certificate.subject_text()));
        let above = listed.or_else(|| Some(format!("the CRL of `{}`", strange_crl?.crl.issuer_text)));
        let was_below = history.subordinates.contains(&certificate.subject);
        let above = above.or_else(|| was_below.then(|| "what the port listed before".into()));
        let fact = format!(
            "`{}` is not self-signed, and its issuer `{}` is not a listed CA above it",
            certificate.subject_text(),
            certificate.issuer_text()
        );
        let remedy = "list each CA up to its root in `ca_files`; or, if it is meant as an anchor, move it to `anchor_files`, \
                      or for a Gateway to a ConfigMap with `anchors: \"true\"`";
        let is_serving = !was_below && history.unlisted_issuers.contains(&certificate.issuer);
        let revoking = Vec::from_iter(
            listed_crls.iter().filter(|each| may_revoke(each, certificate, authorities, history)),
        );
        let finding = match above.filter(|_| !authorities.same_as(certificate).any(is_meant)) {
            Some(above) if is_serving && revoking.is_empty() => {
                let message = format!(
                    "{fact}; {above} may belong above it, so it stays an anchor only until a restart, \
                     or until a CRL may have revoked it"
                );
                Diagnostic::error("guessed_anchor", message, remedy)
            }
            Some(above) => {
                // An unknown CA's CRL may yet prove to be that of the next intermediate.
                let is_placed =
                    |each: &InForce| each.signer.is_some() || each.crl.issuer == certificate.issuer;
                if !is_serving || revoking.into_iter().any(is_placed) {
                    history.subordinates.insert(certificate.subject.clone());
                }
                bars.push((certificate.fingerprint(), Bar::Guessed));
                let message = format!(
                    "{fact}; {above} may belong above it and would not apply, so it is not taken for an anchor"
                );
                Diagnostic::error("guessed_anchor", message, remedy)
            }
            None => {
                history.unlisted_issuers.insert(certificate.issuer.clone());
                let message =
                    format!("{fact}, so it became an anchor; that issuer's dates and CRL do not apply to it");
                Diagnostic::warning("guessed_anchor", message, remedy)
            }
        };
        found.push(finding.at(&ca.origin));
    }
    bars
}

/// Whether a CRL lists `ca`, or something that may be the missing link above it.
fn may_revoke(
    InForce { crl, signer, .. }: &InForce,
    ca: &Certificate,
    authorities: &Authorities,
    history: &CaHistory,
) -> bool {
    if crl.issuer == ca.issuer {
        return crl.listing(ca).is_some();
    }
    // Intermediates that have served side by side, even if one has since been retired.
    let is_peer = |top: &Certificate| !top.is_self_issued() && history.unlisted_issuers.contains(&top.issuer);
    let is_apart = signer.as_ref().is_some_and(|signer| {
        let mut listings = authorities.same_as(&signer.certificate).peekable();
        signer.leads_only_to(is_peer)
            || listings.peek().is_some() && listings.all(|each| each.is_only_bundled)
    });
    crl.len() > 0 && !is_apart
}
