//! Judging one path whose names chain and whose signatures hold: RFC 5280 section 6.1.

use std::sync::Arc;
use std::time::SystemTime;

use humantime::format_rfc3339_seconds as date;

use super::budget::Budget;
use super::name_constraints;
use super::policies::Policies;
use super::reason::RejectionReason as Reason;
use super::refusal::Refusal;
use crate::pki::x509::Certificate;
use crate::pki::x509::extensions::{Flaw, KeyUsage};

/// `path` runs from the target up. Beyond the RFC, the anchor's dates and extensions count, but for its policies.
pub(super) fn check(path: &[Arc<Certificate>], now: SystemTime, budget: &Budget) -> Result<(), Refusal> {
    let [target, intermediates @ .., anchor] = path else { return Err(Reason::UnknownIssuer.into()) };
    // 6.1.2
    check_extensions(anchor).and_then(|()| check_dates(anchor, now))?;
    let mut policies = Policies::new();
    let mut room = anchor.extensions.path_length.map(|limit| (limit, anchor));

    for (index, ca) in intermediates.iter().enumerate().rev() {
        // 6.1.3
        check_alone(ca, now)?;
        if !ca.is_self_issued() {
            name_constraints::check(ca, &path[index + 2..], budget)?;
        }
        policies.narrow(ca, ca.is_self_issued(), budget)?;
        // 6.1.4 (a), (b), (h) to (j)
        policies.prepare_for_next(ca, budget)?;
        // (k), (n)
        if !ca.extensions.is_ca {
            return Err(Refusal::new(Reason::UnknownIssuer, ca, "is not marked CA:TRUE"));
        }
        if !ca.extensions.allows(KeyUsage::KeyCertSign) {
            return Err(Refusal::new(Reason::ConstraintViolated, ca, "has a key usage without keyCertSign"));
        }
        // (l), (m)
        if let Some((left, limiter)) = room.as_mut().filter(|_| !ca.is_self_issued()) {
            let fault = "has more CAs below it than its path length allows";
            *left = left
                .checked_sub(1)
                .ok_or_else(|| Refusal::new(Reason::ConstraintViolated, limiter, fault))?;
        }
        let own = ca.extensions.path_length.map(|limit| (limit, ca));
        room = room.into_iter().chain(own).min_by_key(|(left, _)| *left);
    }

    // 6.1.3 and 6.1.5
    check_alone(target, now)?;
    name_constraints::check(target, &path[1..], budget)?;
    policies.narrow(target, false, budget)?;
    policies.finish(target)
}

/// What a client's own certificate must be, whatever its path.
pub(super) fn check_client(leaf: &Certificate, now: SystemTime) -> Result<(), Refusal> {
    check_alone(leaf, now)?;
    if leaf.extensions.is_ca {
        return Err(Refusal::new(Reason::CaAsClient, leaf, "is marked CA:TRUE"));
    }
    // RFC 8446 section 4.4.2.2 and RFC 5246 section 7.4.6.
    if !leaf.extensions.allows(KeyUsage::DigitalSignature) {
        return Err(Refusal::new(Reason::WrongKeyUsage, leaf, "has a key usage without digitalSignature"));
    }
    Ok(())
}

/// The RFC gives this extension no meaning in a CA. OpenSSL, webpki and browsers all apply it there too.
pub(crate) fn check_purpose(certificate: &Certificate) -> Result<(), Refusal> {
    if certificate.extensions.excludes_clients {
        let fault = "has an extended key usage without clientAuth";
        return Err(Refusal::new(Reason::WrongKeyUsage, certificate, fault));
    }
    Ok(())
}

pub(crate) fn check_dates(certificate: &Certificate, now: SystemTime) -> Result<(), Refusal> {
    let Certificate { not_before, not_after, .. } = *certificate;
    if now > not_after {
        return Err(Refusal::new(
            Reason::Expired,
            certificate,
            format_args!("expired on {}", date(not_after)),
        ));
    }
    if now < not_before {
        let fault = format!("is not valid until {}", date(not_before));
        return Err(Refusal::new(Reason::NotYetValid, certificate, fault));
    }
    Ok(())
}

fn check_alone(certificate: &Certificate, now: SystemTime) -> Result<(), Refusal> {
    check_extensions(certificate)?;
    match certificate.version {
        3 => check_dates(certificate, now),
        version => Err(Refusal::new(Reason::UnsupportedVersion, certificate, format!("is X.509 v{version}"))),
    }
}

/// A critical extension that we do not know may be a limit that we would fail to apply.
pub(crate) fn check_extensions(certificate: &Certificate) -> Result<(), Refusal> {
    let (reason, fault) = match &certificate.extensions.flaw {
        None => return Ok(()),
        Some(Flaw::Malformed) => (Reason::Malformed, "has a field that is malformed or repeated".into()),
        Some(Flaw::UnknownCritical(id)) => {
            (Reason::Unsupported, format!("has the unknown critical extension {id}"))
        }
    };
    Err(Refusal::new(reason, certificate, fault))
}
