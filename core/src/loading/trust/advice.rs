//! What an operator should know about a policy that loaded.

use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;

use crate::base::diagnostic::{Diagnostic, Origin};
use crate::config::{ClientValidation, CrlPolicy};
use crate::pki::validation::authority::{Authorities, Authority, Role};
use crate::pki::validation::{Refusal, Validator, check_extensions, check_purpose};
use crate::pki::x509::{self, BadSignature};
use crate::policy::trust::{ClientPolicy, CrlSummary, whole_seconds};

pub(super) fn closed(validation: &ClientValidation) -> Diagnostic {
    let message = "every client is refused, because a trust file has no usable content";
    Diagnostic::error("port_closed", message, "repair that file, or take it off the list")
        .at(&validation.origin)
}

/// Gaps in revocation.
pub(super) fn on_crls(
    policy: &ClientPolicy,
    validation: &ClientValidation,
    now: SystemTime,
) -> Vec<Diagnostic> {
    let mut found = Vec::from_iter(missing_crls(&policy.validator, validation, now));
    for crl in policy.summary().crls().iter().filter(|crl| !crl.is_verified()) {
        let message = format!(
            "the issuer of the CRL of `{}` is not listed, so it is verified only when a client presents that CA",
            crl.issuer()
        );
        let remedy = "add the intermediate to `intermediate_files`, to have a bad CRL caught at load";
        found.push(Diagnostic::warning("crl_issuer_unknown", message, remedy).at(crl.origin()));
    }
    found
}

/// CAs that will not do what they seem to.
pub(super) fn on_cas(policy: &ClientPolicy, validation: &ClientValidation) -> Vec<Diagnostic> {
    let validator = &policy.validator;
    let on_each = |ca: &Authority| {
        let finding = overlap(ca, &validator.authorities).or_else(|| on_ca(ca, validator, validation));
        Some(finding?.at(&ca.origin))
    };
    validator.authorities.iter().filter_map(on_each).collect()
}

pub(super) fn awaiting(url: &String) -> Diagnostic {
    let remedy = "run `handclasp serve`, or the fetcher of `handclasp-acme`, where that URL can be reached";
    Diagnostic::warning("awaiting_crl", "every client is refused until this has been fetched", remedy)
        .at(&Origin::new(url))
}

/// The trust domain that a bundle holds `ca` to, if it would be trusted without that limit once the bundle drops it.
pub(super) fn overlapping_domain<'a>(ca: &'a Authority, authorities: &'a Authorities) -> Option<&'a String> {
    let line = || ca.anchors.iter().flat_map(|anchor| authorities.same_as(anchor)).chain([ca]);
    match ca.trust_domains.first() {
        Some(own) => line().any(|each| each.is_trusted_directly).then_some(own),
        None => line().find_map(|each| each.trust_domains.first()).filter(|_| ca.is_trusted_directly),
    }
}

fn overlap(ca: &Authority, authorities: &Authorities) -> Option<Diagnostic> {
    let domain = overlapping_domain(ca, authorities)?;
    let message = format!(
        "`{}` is trusted both by the bundle of `{domain}` and outside `spiffe`, itself or through a CA above it; \
         it could issue any name once that bundle drops it",
        ca.certificate.subject_text()
    );
    let remedy = "give the trust domain a root of its own; or list this hierarchy in `ca_files` alone, and limit it with `allow.uris`";
    Some(Diagnostic::error("bundle_overlap", message, remedy))
}

fn on_ca(
    ca: &Authority,
    Validator { authorities, revocations, .. }: &Validator,
    validation: &ClientValidation,
) -> Option<Diagnostic> {
    let (certificate, name) = (&ca.certificate, ca.certificate.subject_text());
    if !x509::is_supported_key(&certificate.key()) {
        let message =
            format!("`{name}` has a key of an unsupported type or size, so nothing that it signed is valid");
        let remedy =
            "use a CA with an RSA key of 2048 to 8192 bits, or a P-256, P-384, P-521, Ed25519 or ML-DSA key";
        return Some(Diagnostic::warning("unsupported_ca", message, remedy));
    }
    let refusing = |refusal: Refusal| {
        refusal.detail.unwrap_or_default() + consequence(ca, authorities, ", so its clients are refused")
    };
    if let Err(refusal) = check_extensions(certificate) {
        let remedy = "have it issued again without that, or list the CA below it in `anchor_files`";
        return Some(Diagnostic::warning("unsupported_ca", refusing(refusal), remedy));
    }
    if let Err(refusal) = check_purpose(certificate)
        && ca.can_issue()
        && !validation.any_key_usage
    {
        let remedy = "use a CA for clients; or, if this one is meant, set `ignore_extended_key_usage: true`";
        return Some(Diagnostic::warning("ca_not_for_clients", refusing(refusal), remedy));
    }
    // With no parent, any namesake shows whether its algorithm is the cause.
    let namesake = authorities.named(&certificate.issuer).next().filter(|_| ca.parents.is_empty());
    let issuers = ca.parents.iter().chain(namesake.map(|each| &each.certificate));
    issuers.filter(|_| ca.role == Role::Intermediate).find_map(|issuer| match certificate.verify_by(issuer) {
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

/// One finding for them all, as a bundle may hold thousands. A port that lists no CRL has not asked for any.
fn missing_crls(
    Validator { authorities, revocations, .. }: &Validator,
    validation: &ClientValidation,
    now: SystemTime,
) -> Option<Diagnostic> {
    let consequence = match validation.on_missing_crl() {
        CrlPolicy::Admit if validation.all_crls().is_empty() => return None,
        CrlPolicy::Admit => "is admitted unchecked",
        CrlPolicy::Refuse => "is refused",
    };
    // The others are on no path that we know of.
    let admits =
        |ca: &&Authority| ca.can_issue() && !ca.anchors.is_empty() && now <= ca.certificate.not_after;
    let cas = authorities.iter().filter(admits).map(|ca| &ca.certificate);
    let mut names =
        Vec::from_iter(revocations.uncovered(cas, authorities).into_iter().map(|ca| ca.subject_text()));
    names.sort_unstable();
    names.dedup();
    let (named, others) = names.split_at(names.len().min(3));
    let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let message =
        format!("there is no CRL from `{}`{others}, so what it issued {consequence}", named.join("`, `"));
    let remedy = "add a CRL from each CA to `crl_files`, even an empty one";
    let finding = match validation.missing_crl {
        Some(_) => Diagnostic::warning("missing_crl", message, remedy),
        None => {
            let remedy = format!(
                "{remedy}; or, to admit such clients unchecked, write `missing_crl: admit` on this port, \
                 or `crl_files: []` if it inherits only the CRLs of other CAs"
            );
            Diagnostic::error("missing_crl", message, remedy)
        }
    };
    (!names.is_empty()).then(|| finding.at(&validation.origin))
}

/// When [`on_dates`] changes what it says of `crl`.
pub(super) fn turning_points(crl: &CrlSummary) -> impl Iterator<Item = SystemTime> {
    crl.expiring_from().into_iter().chain(crl.next_update().map(|last| last + Duration::from_secs(1)))
}

/// What is out of date at `now`.
pub(super) fn on_dates(policy: &ClientPolicy, now: SystemTime) -> Vec<Diagnostic> {
    let (summary, exact, now) = (policy.summary(), now, whole_seconds(now));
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
    let (then, remedy) = match summary.stale_crl() {
        CrlPolicy::Admit => ("it goes on revoking only what it lists", "fetch a current one"),
        CrlPolicy::Refuse => (
            "all that its CA issued is refused",
            "fetch a current one; or, to admit those that it does not list, write `stale_crl: admit`",
        ),
    };
    for crl in summary.crls() {
        let (Some(soon), Some(due)) = (crl.expiring_from(), crl.next_update()) else { continue };
        let (code, state) = match () {
            () if now > due => ("stale_crl", format!("is out of date since {}; {then}", date(due))),
            () if exact >= soon => {
                ("crl_expiring", format!("goes out of date at {}; from then on {then}", date(due)))
            }
            () => continue,
        };
        found.push(
            Diagnostic::warning(code, format!("the CRL of `{}` {state}", crl.issuer()), remedy)
                .at(crl.origin()),
        );
    }
    found
}
