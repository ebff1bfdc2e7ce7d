//! SPIFFE IDs, and the CAs that are bound to a trust domain.

use std::sync::Arc;

use super::authority::Authorities;
use super::reason::RejectionReason::ConstraintViolated;
use super::refusal::Refusal;
use crate::pki::x509::extensions::KeyUsage;
use crate::pki::x509::{Certificate, Form};

/// Holds a path to the port's trust domains, and says whether a CA on it is bound to one.
pub(crate) fn check(path: &[Arc<Certificate>], authorities: &Authorities) -> Result<bool, Refusal> {
    let (leaf, mut bound) = (&path[0], false);
    for ca in &path[1..] {
        let domains = authorities.domains_of(ca);
        bound |= !domains.is_empty();
        if !domains.is_empty()
            && !id(leaf).and_then(domain).is_some_and(|own| domains.iter().any(|each| *each == own))
        {
            let fault = format!("has no SPIFFE ID of `{}`, and its CA issues nothing else", domains[0]);
            return Err(Refusal::new(ConstraintViolated, leaf, fault));
        }
    }
    match leaf.names(Form::Uri).filter_map(domain).find_map(|claimed| authorities.trust_domain(claimed)) {
        Some(claimed) if !bound => {
            let fault =
                format!("claims the trust domain `{claimed}`, and is not from a CA in that domain's bundle");
            Err(Refusal::new(ConstraintViolated, leaf, fault))
        }
        _ => Ok(bound),
    }
}

/// The ID of a workload, by sections 2 and 5.2 of the X509-SVID standard and section 2 of the SPIFFE-ID one.
pub(crate) fn id(leaf: &Certificate) -> Option<&str> {
    let uri = only_uri(leaf).filter(|uri| uri.len() <= 2048)?;
    let (domain, path) = uri.strip_prefix(SCHEME)?.split_once('/')?;
    (is_trust_domain(domain) && path.split('/').all(is_segment)).then_some(uri)
}

/// The one URI of a certificate that is fit to carry a SPIFFE ID.
pub(crate) fn only_uri(leaf: &Certificate) -> Option<&str> {
    let extensions = &leaf.extensions;
    let signs = extensions.is_ca
        || extensions.asserts(KeyUsage::KeyCertSign)
        || extensions.asserts(KeyUsage::CrlSign);
    let mut uris = extensions.alt_names.iter().filter(|name| name.form == Form::Uri);
    uris.next().filter(|_| !signs && uris.next().is_none())?.text()
}

/// The trust domain that a URI claims, well-formed or not.
pub(crate) fn domain(uri: &str) -> Option<&str> {
    let (_, rest) =
        uri.split_at_checked(SCHEME.len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME))?;
    let authority = rest.split(['/', '?', '#']).next()?;
    Some(authority.rsplit('@').next()?.split(':').next()?.trim_end_matches('.'))
}

pub(crate) fn is_trust_domain(name: &str) -> bool {
    is_segment(name) && !name.ends_with('.') && !name.bytes().any(|byte| byte.is_ascii_uppercase())
}

fn is_segment(part: &str) -> bool {
    !matches!(part, "" | "." | "..")
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

const SCHEME: &str = "spiffe://";
