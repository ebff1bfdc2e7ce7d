//! What an operator should know about a policy that loaded.

use std::time::SystemTime;

use humantime::format_rfc3339_seconds as date;

use super::policy::whole_seconds;
use super::{ClientPolicy, TrustSummary};
use crate::base::diagnostic::Diagnostic;
use crate::config::{ClientValidation, CrlPolicy};
use crate::pki::validation::signature::verify_signed;

/// Gaps in revocation, and intermediates that are revoked.
pub(super) fn on_revocation(policy: &ClientPolicy, validation: &ClientValidation) -> Vec<Diagnostic> {
    if policy.is_closed() {
        let message = "every client is refused, because a trust file has no usable content";
        let remedy = "repair that file, or take it off the list";
        return vec![Diagnostic::error("port_closed", message, remedy).at(&validation.origin)];
    }
    let mut found = Vec::from_iter(missing_crls(policy, validation));
    for crl in policy.summary().crls().iter().filter(|crl| !crl.is_verified()) {
        let message = format!(
            "the issuer of the CRL of `{}` is not in `ca_files`, so it is verified only when a client presents \
             that CA",
            crl.issuer()
        );
        let remedy = "add the intermediate to `ca_files`, to have a bad CRL caught at load";
        found.push(Diagnostic::warning("crl_issuer_unknown", message, remedy).at(crl.origin()));
    }
    for ca in policy.authorities.iter().filter(|ca| ca.anchor.is_none()).map(|ca| &ca.certificate) {
        let mut issuers = policy.authorities.named(&ca.facts.raw_issuer).map(|each| &each.certificate.facts);
        if issuers.any(|issuer| {
            policy.revocations.revokes(&ca.facts, issuer) && verify_signed(&ca.der, &issuer.spki).is_ok()
        }) {
            let message = format!("`{}` is revoked, and with it all that it issued", ca.facts.subject);
            found.push(Diagnostic::warning("ca_revoked", message, "remove or replace it").at(&ca.origin));
        }
    }
    found
}

/// One warning for them all, as a bundle may hold thousands. A port that lists no CRL has not asked for any.
fn missing_crls(policy: &ClientPolicy, validation: &ClientValidation) -> Option<Diagnostic> {
    let consequence = match validation.missing_crl {
        CrlPolicy::Admit if validation.crls.is_empty() => return None,
        CrlPolicy::Admit => "is admitted unchecked",
        CrlPolicy::Refuse => "is invalid",
    };
    let cas = policy.authorities.iter().map(|ca| &ca.certificate.facts);
    let mut names =
        Vec::from_iter(cas.filter(|ca| !policy.revocations.has_crl_of(ca)).map(|ca| &*ca.subject));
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
pub(super) fn on_dates(summary: &TrustSummary, now: SystemTime) -> Vec<Diagnostic> {
    let now = whole_seconds(now);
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
        let message = format!("`{}` {state}, so it admits no one", each.subject());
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
