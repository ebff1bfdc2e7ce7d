//! What an operator should know about a policy that loaded.

use std::time::SystemTime;

use humantime::format_rfc3339_seconds as date;

use super::policy::{ClientPolicy, whole_seconds};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::config::{ClientValidation, CrlPolicy};
use crate::pki::validation::Validator;
use crate::pki::validation::authority::{Authorities, Authority, Role};
use crate::pki::x509::{self, BadSignature};

/// Gaps in revocation, and CAs that will not do what they seem to.
pub(super) fn on_trust(policy: &ClientPolicy, validation: &ClientValidation) -> Vec<Diagnostic> {
    if policy.is_closed() {
        let message = "every client is refused, because a trust file has no usable content";
        let remedy = "repair that file, or take it off the list";
        return vec![Diagnostic::error("port_closed", message, remedy).at(&validation.origin)];
    }
    let mut found = Vec::from_iter(missing_crls(&policy.validator, validation));
    for crl in policy.summary().crls().iter().filter(|crl| !crl.is_verified()) {
        let message = format!(
            "the issuer of the CRL of `{}` is not listed, so it is verified only when a client presents that CA",
            crl.issuer()
        );
        let remedy = "add the intermediate to `intermediate_files`, to have a bad CRL caught at load";
        found.push(Diagnostic::warning("crl_issuer_unknown", message, remedy).at(crl.origin()));
    }
    found.extend(
        policy
            .validator
            .authorities
            .iter()
            .filter_map(|ca| Some(on_ca(ca, &policy.validator)?.at(&ca.origin))),
    );
    found
}

pub(super) fn awaiting(url: &String) -> Diagnostic {
    let remedy = "run `handclasp serve`, or the fetcher of `handclasp-acme`, where that URL can be reached";
    Diagnostic::warning("awaiting_crl", "every client is refused until this has been fetched", remedy)
        .at(&Origin::new(url))
}

fn on_ca(ca: &Authority, Validator { authorities, revocations, .. }: &Validator) -> Option<Diagnostic> {
    let (certificate, name) = (&ca.certificate, ca.certificate.subject_text());
    if !x509::is_supported_key(&certificate.key()) {
        let message =
            format!("`{name}` has a key of an unsupported type or size, so nothing that it signed is valid");
        let remedy =
            "use a CA with an RSA key of 2048 to 8192 bits, or a P-256, P-384, P-521, Ed25519 or ML-DSA key";
        return Some(Diagnostic::warning("unsupported_ca", message, remedy));
    }
    if ca.is_guessed {
        let message = format!(
            "`{name}` is not self-signed, and became an anchor because its issuer `{}` is not a listed CA above it; \
             that issuer's dates and CRL do not apply to it",
            certificate.issuer_text()
        );
        let remedy = "list its issuer too; or, if it is meant as an anchor, move it to `anchor_files`";
        return Some(Diagnostic::warning("guessed_anchor", message, remedy));
    }
    let mut above = ca.anchors.iter().flat_map(|anchor| authorities.same_as(anchor));
    if let Some(domain) = ca.trust_domains.first()
        && above.any(|each| !each.is_only_bundled)
    {
        let message = format!(
            "`{name}` is in the bundle of `{domain}`, and it or a CA above it is listed outside `spiffe` too; \
             it issues only that domain's IDs now, and could issue other names once it leaves the bundle"
        );
        let remedy = "keep the two hierarchies apart, or limit the port's clients with `allow`";
        return Some(Diagnostic::warning("bundle_overlap", message, remedy));
    }
    let issuers = authorities.named(&certificate.issuer).filter(|_| ca.role == Role::Intermediate);
    issuers.map(|each| &each.certificate).find_map(|issuer| match certificate.verify_by(issuer) {
        Ok(()) => {
            revocations.check_listed(&[certificate.clone(), issuer.clone()], authorities).err().map(|_| {
                let message = format!(
                    "`{name}` is revoked{}",
                    consequence(ca, authorities, ", and with it all that it issued")
                );
                Diagnostic::warning("ca_revoked", message, "remove or replace it")
            })
        }
        Err(BadSignature::UnknownAlgorithm) => {
            let consequence = consequence(ca, authorities, ", so its clients are refused");
            let message = format!("`{name}` is signed with an unsupported algorithm{consequence}");
            let remedy = "have it signed with SHA-256 or better, or move it to `anchor_files`";
            Some(Diagnostic::warning("unsupported_ca", message, remedy))
        }
        Err(_) => None,
    })
}

/// What follows from a fault in one certificate, unless another stands for the same CA.
fn consequence(ca: &Authority, authorities: &Authorities, alone: &'static str) -> &'static str {
    match authorities.same_as(&ca.certificate).count() {
        1 => alone,
        _ => "; its clients may still get in by another listed certificate of the same name and key",
    }
}

/// One warning for them all, as a bundle may hold thousands. A port that lists no CRL has not asked for any.
fn missing_crls(
    Validator { authorities, revocations, .. }: &Validator,
    validation: &ClientValidation,
) -> Option<Diagnostic> {
    let consequence = match validation.missing_crl {
        CrlPolicy::Admit if validation.all_crls().is_empty() => return None,
        CrlPolicy::Admit => "is admitted unchecked",
        CrlPolicy::Refuse => "is invalid",
    };
    let cas = authorities.iter().map(|ca| &ca.certificate);
    let mut names =
        Vec::from_iter(cas.filter(|ca| !revocations.has_crl_of(ca, authorities)).map(|ca| ca.subject_text()));
    names.sort_unstable();
    names.dedup();
    let (named, others) = names.split_at(names.len().min(3));
    let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let message =
        format!("there is no CRL from `{}`{others}, so what it issued {consequence}", named.join("`, `"));
    let remedy = "add a CRL from each CA to `crl_files`, even an empty one";
    (!names.is_empty()).then(|| Diagnostic::warning("missing_crl", message, remedy).at(&validation.origin))
}

/// What is out of date at `now`.
pub(super) fn on_dates(policy: &ClientPolicy, now: SystemTime) -> Vec<Diagnostic> {
    let (summary, now) = (policy.summary(), whole_seconds(now));
    let mut found = Vec::new();
    for each in [summary.anchors(), summary.intermediates(), summary.pinned()].into_iter().flatten() {
        let (code, state, remedy) = if now > each.not_after() {
            ("trust_expired", format!("expired on {}", date(each.not_after())), "renew or remove it")
        } else if now < each.not_before() {
            (
                "trust_not_yet_valid",
                format!("is not valid until {}", date(each.not_before())),
                "check the clock",
            )
        } else {
            continue;
        };
        let message = format!("`{}` {state}, so this certificate admits no one", each.subject());
        found.push(Diagnostic::warning(code, message, remedy).at(each.origin()));
    }
    let consequence = match summary.stale_crl() {
        CrlPolicy::Admit => "it still revokes what it lists",
        CrlPolicy::Refuse => "all that its CA issued is invalid",
    };
    for crl in summary.crls() {
        if let Some(due) = crl.next_update().filter(|due| now > *due) {
            let message =
                format!("the CRL of `{}` is out of date since {}; {consequence}", crl.issuer(), date(due));
            found.push(Diagnostic::warning("stale_crl", message, "fetch a current one").at(crl.origin()));
        }
    }
    found
}
