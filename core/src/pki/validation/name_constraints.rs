//! Name constraints (RFC 5280 section 4.2.1.10). A name that cannot be compared with one of its form is refused.

use std::sync::Arc;

use super::budget::{Budget, Work};
use super::reason::RejectionReason::ConstraintViolated;
use super::refusal::{Refusal, quoted};
use crate::pki::x509::extensions::Subtree;
use crate::pki::x509::{Certificate, Form, GeneralName, Value};

/// Holds every name of `certificate` to each CA `above` it, which is the same as to their intersection.
pub(super) fn check(
    certificate: &Certificate,
    above: &[Arc<Certificate>],
    budget: &Budget,
) -> Result<(), Refusal> {
    let count = |ca: &Certificate| ca.extensions.permitted.len() + ca.extensions.excluded.len();
    for ca in above.iter().filter(|ca| count(ca) > 0) {
        let subject =
            (!certificate.subject.is_empty()).then(|| GeneralName::directory(certificate.subject.clone()));
        let in_subject = Vec::from_iter(subject.into_iter().chain(certificate.subject_emails()));
        for name in in_subject.iter().chain(&certificate.extensions.alt_names) {
            budget.spend(Work::Comparison, count(ca))?;
            let Err(how) = check_name(name, ca) else { continue };
            let fault = format!("has {}, which {} {how}", describe(name), quoted(ca.subject_text()));
            return Err(Refusal::new(ConstraintViolated, certificate, fault));
        }
    }
    Ok(())
}

fn check_name(name: &GeneralName, ca: &Certificate) -> Result<(), &'static str> {
    let (of_its_form, name) = (|subtree: &&Subtree| subtree.base.form == name.form, Comparable::of(name));
    let compare = |subtree: &Subtree| {
        let relation =
            name.as_ref().filter(|_| !subtree.has_distances).and_then(|name| name.compare(&subtree.base));
        relation.ok_or("has a constraint for, but the two cannot be compared")
    };
    for subtree in ca.extensions.excluded.iter().filter(of_its_form) {
        if compare(subtree)? != Relation::Outside {
            return Err("excludes");
        }
    }
    let mut outcome = Ok(());
    for subtree in ca.extensions.permitted.iter().filter(of_its_form) {
        outcome = match compare(subtree) {
            Ok(Relation::Within) => return Ok(()),
            other => other.and(Err("does not permit")),
        };
    }
    outcome
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    Within,
    /// A wildcard that stands for names within and outside.
    Overlaps,
    Outside,
}

/// A well-formed name, taken apart once for all the constraints.
enum Comparable<'a> {
    Dns(&'a str),
    UriHost(&'a str),
    Mailbox { local: &'a str, host: &'a str },
    Plain(&'a Value),
}

impl<'a> Comparable<'a> {
    fn of(name: &'a GeneralName) -> Option<Self> {
        match (&name.form, &name.value) {
            (Form::Dns, Value::Text(text)) => {
                is_host(text.strip_prefix("*.").unwrap_or(text)).then_some(Self::Dns(text))
            }
            (Form::Uri, Value::Text(uri)) => uri_host(uri).map(Self::UriHost),
            (Form::Email | Form::Upn, Value::Text(text)) => {
                let (local, host) = text.split_once('@')?;
                // Quotes would give one mailbox two spellings.
                let plain =
                    !local.is_empty() && !local.contains(|c: char| c.is_control() || "\"\\ ".contains(c));
                (plain && is_host(host)).then_some(Self::Mailbox { local, host })
            }
            (Form::Ip, value) => name.address().map(|_| Self::Plain(value)),
            (Form::Directory, value @ Value::Name(name)) if !name.is_obscure => Some(Self::Plain(value)),
            _ => None,
        }
    }

    /// `None` if the constraint is malformed.
    fn compare(&self, constraint: &GeneralName) -> Option<Relation> {
        let within = match (self, &constraint.value) {
            (Self::Dns(name), Value::Text(base)) => {
                let parent = base.split_once('.').map(|(_, parent)| parent);
                if has_host(base, name)? || is_below(name, base) {
                    true
                } else if name.strip_prefix("*.").zip(parent).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
                {
                    return Some(Relation::Overlaps);
                } else {
                    false
                }
            }
            (Self::UriHost(host), Value::Text(base)) => has_host(base, host)?,
            (Self::Mailbox { local, host }, Value::Text(base)) => {
                let (user, base) = base.split_once('@').unwrap_or(("", base));
                let same_user =
                    user == *local || constraint.form == Form::Upn && user.eq_ignore_ascii_case(local);
                has_host(base, host)? && (user.is_empty() || same_user)
            }
            (Self::Plain(Value::Name(name)), Value::Name(base)) if !base.is_obscure => name.is_within(base),
            (Self::Plain(Value::Bytes(address)), Value::Bytes(range)) if matches!(range.len(), 8 | 32) => {
                let (network, mask) = range.split_at(range.len() / 2);
                let mut bytes = address.iter().zip(network).zip(mask);
                address.len() == network.len()
                    && bytes.all(|((own, network), mask)| (own ^ network) & mask == 0)
            }
            _ => return None,
        };
        Some(if within { Relation::Within } else { Relation::Outside })
    }
}

/// `example.org` stands for that host, `.example.org` for those below it, and nothing for all.
fn has_host(base: &str, host: &str) -> Option<bool> {
    match base.strip_prefix('.') {
        _ if base.is_empty() => Some(true),
        Some(domain) => is_host(domain).then(|| is_below(host, domain)),
        None => is_host(base).then(|| host.eq_ignore_ascii_case(base)),
    }
}

fn is_below(host: &str, domain: &str) -> bool {
    let split = host.len().checked_sub(domain.len()).and_then(|at| host.split_at_checked(at));
    split.is_some_and(|(labels, rest)| labels.ends_with('.') && rest.eq_ignore_ascii_case(domain))
}

/// A final dot, an escape or another script would give one host two spellings.
fn is_host(host: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    host.len() <= 255 && host.split('.').all(|label| !label.is_empty() && label.bytes().all(plain))
}

/// The host of a URI, if it has one that is a domain name.
fn uri_host(uri: &str) -> Option<&str> {
    let authority = uri.split_once(':')?.1.strip_prefix("//")?.split(['/', '?', '#']).next()?;
    // Browsers end the authority at a backslash.
    let (_, host) =
        authority.split_once('@').filter(|(user, _)| !user.contains('\\')).unwrap_or(("", authority));
    let (host, port) = host.split_once(':').unwrap_or((host, ""));
    let numeric = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    (is_host(host) && numeric(port) && !host.rsplit('.').next().is_some_and(numeric)).then_some(host)
}

fn describe(name: &GeneralName) -> String {
    match (name.text(), name.address()) {
        (Some(text), _) => format!("the name {}", quoted(&text.escape_default().to_string())),
        (_, Some(address)) => format!("the address {address}"),
        _ if name.form == Form::Directory => "a subject or directory name".into(),
        _ => "an alternative name".into(),
    }
}
