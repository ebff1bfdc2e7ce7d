//! The allow-list, checked once and ready to match.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::diagnostic::Diagnostic;
use crate::base::name::HostPattern;
use crate::config::Allow;
use crate::pki::validation::{Refusal, RejectionReason, spiffe};
use crate::pki::x509::{Certificate, Fingerprint, Form, GeneralName, Name, WrittenName};

#[derive(Debug, Default)]
pub(crate) struct AllowList {
    /// About its entries.
    pub(super) findings: Vec<Diagnostic>,
    uris: HashSet<String>,
    /// Without the `/*`.
    uri_prefixes: HashSet<String>,
    /// Hashing every longer prefix of a client's URI would take quadratic time.
    longest_prefix: usize,
    dns_names: HashSet<HostPattern>,
    subjects: HashSet<Name>,
    /// Each subject in the other order, which is another name, and only explains a refusal.
    reversed_subjects: HashSet<Name>,
    fingerprints: HashSet<Fingerprint>,
    emails: Mailboxes,
    /// In lower case.
    upns: Mailboxes,
    ip_ranges: HashSet<IpNet>,
}

impl AllowList {
    /// An entry that is wrong is reported and admits no one.
    pub(crate) fn new(allow: &Allow) -> Self {
        let (mut list, mut findings) = (Self::default(), Vec::new());
        let mut check = |key: &str, entry: &str, added: Option<bool>, remedy: &str| {
            if added.is_none() {
                let message = format!("`{}` in `allow.{key}` can match nothing", entry.escape_debug());
                findings.push(Diagnostic::error("invalid_allow", message, remedy));
            }
        };
        for uri in allow.uris() {
            let remedy = "write a whole URI such as spiffe://example.org/ns/ci; `*` may only be a last `/*`";
            check("uris", uri, list.add_uri(uri), remedy);
        }
        for name in allow.dns_names() {
            let added = name.parse().ok().map(|name| list.dns_names.insert(name));
            check("dns_names", name, added, "write a DNS name, or `*.` and one");
        }
        let mut doubtful = Vec::new();
        for subject in allow.subjects() {
            let added = WrittenName::parse(subject).map(|written| {
                doubtful.extend(written.looks_reversed().then_some(subject));
                list.subjects.insert(written.name());
                list.reversed_subjects.insert(written.reversed().name())
            });
            let remedy = "write it like CN=deck,O=Example, with no spaces around `,` and `=`: \
                          `openssl x509 -noout -subject -nameopt RFC2253` prints that form";
            check("subjects", subject, added, remedy);
        }
        let remedy = "write it like deck@example.org, or *@example.org";
        for email in allow.emails() {
            check("emails", email, list.emails.add(email), remedy);
        }
        for upn in allow.upns() {
            check("upns", upn, list.upns.add(&upn.to_ascii_lowercase()), remedy);
        }
        for entry in allow.ip_addresses() {
            let range = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)).ok();
            // 10.0.0.1/8 could mean one address or sixteen million.
            let added =
                range.filter(|range| *range == range.trunc()).map(|range| list.ip_ranges.insert(range));
            check("ip_addresses", entry, added, "write an address, or a range such as 10.0.0.0/8");
        }
        for hex in allow.fingerprints() {
            let added = Fingerprint::from_hex(hex).map(|fingerprint| list.fingerprints.insert(fingerprint));
            let remedy = "write the 64 hex digits that `openssl x509 -noout -fingerprint -sha256` prints";
            check("fingerprints", hex, added, remedy);
        }
        for subject in doubtful {
            let message = format!(
                "`{}` in `allow.subjects` matches only a certificate whose first part is its CN; with commas the last \
                 part comes first, as in CN=deck,O=Example, and with slashes it comes last, as in /O=Example/CN=deck",
                subject.escape_debug()
            );
            findings.push(Diagnostic::note("subject_order", message));
        }
        Self { findings, ..list }
    }

    fn add_uri(&mut self, entry: &str) -> Option<bool> {
        self.longest_prefix = self.longest_prefix.max(entry.len());
        let (set, uri) = match entry.strip_suffix("/*") {
            Some(prefix) => (&mut self.uri_prefixes, prefix),
            None => (&mut self.uris, entry),
        };
        let (scheme, rest) = uri.split_once(':')?;
        let plain = uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'*');
        (plain && !scheme.is_empty() && !rest.trim_matches('/').is_empty())
            .then(|| set.insert(uri.to_owned()))
    }

    /// A CA that is bound to a trust domain vouches for `only_spiffe` IDs, and for no other name.
    pub(super) fn check(&self, leaf: &Certificate, only_spiffe: bool) -> Result<(), Refusal> {
        let mut uris = leaf.names(Form::Uri).filter(|uri| self.admits_uri(uri)).peekable();
        let (has_uri, has_name) = (uris.peek().is_some(), self.admits_names(leaf));
        if uris.any(|uri| spiffe::domain(uri).is_none() || spiffe::only_uri(leaf).is_some())
            || has_name && !only_spiffe
            || !self.fingerprints.is_empty() && self.fingerprints.contains(&leaf.fingerprint())
        {
            return Ok(());
        }
        let fault = if has_uri {
            "has an allowed SPIFFE ID, but it does not count beside another URI or in a certificate that can sign others"
        } else if has_name {
            "has an allowed name, but its CA is trusted only for SPIFFE IDs"
        } else if self.reversed_subjects.contains(&leaf.subject) {
            "is in `allow.subjects`, but with its parts in the other order"
        } else {
            return Err(RejectionReason::NotAllowed.into());
        };
        Err(Refusal::new(RejectionReason::NotAllowed, leaf, fault))
    }

    fn admits_names(&self, leaf: &Certificate) -> bool {
        let admits = |name: &GeneralName| match (&name.form, name.text()) {
            (Form::Dns, Some(name)) => !self.dns_names.is_empty() && self.admits_dns_name(name),
            (Form::Email, Some(address)) => self.emails.contains(address),
            (Form::Upn, Some(name)) => self.upns.contains(&name.to_ascii_lowercase()),
            _ => name.address().is_some_and(|address| self.admits_address(address)),
        };
        self.subjects.contains(&leaf.subject) || leaf.extensions.alt_names.iter().any(admits)
    }

    fn admits_address(&self, address: IpAddr) -> bool {
        std::iter::successors(Some(IpNet::from(address)), IpNet::supernet)
            .any(|range| self.ip_ranges.contains(&range))
    }

    fn admits_uri(&self, uri: &str) -> bool {
        let mut rest = uri;
        while let Some((prefix, _)) = rest.rsplit_once('/').filter(|(_, segment)| is_plain_segment(segment)) {
            if prefix.len() <= self.longest_prefix && self.uri_prefixes.contains(prefix) {
                return true;
            }
            rest = prefix;
        }
        self.uris.contains(uri)
    }

    /// A wildcard in the certificate matches only the same wildcard: it is no licence to be any one name.
    fn admits_dns_name(&self, name: &str) -> bool {
        let Ok(name) = name.parse::<HostPattern>() else { return false };
        let parent = name.base().parent().filter(|_| !name.is_wildcard());
        let wildcard = parent.and_then(|parent| format!("*.{parent}").parse().ok());
        self.dns_names.contains(&name) || wildcard.is_some_and(|wildcard| self.dns_names.contains(&wildcard))
    }
}

/// Whether nobody who reads the URI later could take this segment for a way out of the prefix.
fn is_plain_segment(segment: &str) -> bool {
    let decoded = segment.to_ascii_lowercase().replace("%2e", ".");
    !matches!(decoded.split(';').next(), Some("" | "." | ".."))
        && !["%2f", "%5c", "\\", "?", "#"].iter().any(|way_out| decoded.contains(way_out))
        && segment.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Addresses as user and domain, the domain in lower case. The user `*` stands for all.
#[derive(Debug, Default)]
struct Mailboxes(HashSet<(String, String)>);

impl Mailboxes {
    fn add(&mut self, entry: &str) -> Option<bool> {
        let (user, domain) = Self::split(entry)
            .filter(|(user, domain)| !domain.contains('*') && (user == "*" || !user.contains('*')))?;
        Some(self.0.insert((user, domain)))
    }

    fn contains(&self, address: &str) -> bool {
        Self::split(address)
            .is_some_and(|exact| self.0.contains(&exact) || self.0.contains(&("*".into(), exact.1)))
    }

    fn split(address: &str) -> Option<(String, String)> {
        let (user, domain) = address.split_once('@')?;
        let plain =
            |part: &str| !part.is_empty() && !part.contains(|c: char| c.is_control() || " @<>".contains(c));
        (plain(user) && plain(domain)).then(|| (user.into(), domain.to_ascii_lowercase()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(allow: Allow) -> AllowList {
        let list = AllowList::new(&allow);
        assert_eq!(list.findings, []);
        list
    }

    #[test]
    fn a_uri_wildcard_stands_for_whole_plain_segments() {
        let list = list(Allow::new().uri("spiffe://a.test/ci/*").uri("urn:exact"));
        for uri in ["spiffe://a.test/ci/x", "spiffe://a.test/ci/x/y.z", "urn:exact"] {
            assert!(list.admits_uri(uri), "{uri}");
        }
        let tails = [
            "",
            "/",
            "x/y",
            "/x/",
            "//x",
            "/../prod",
            "/%2E%2e/prod",
            "/..%2Fprod",
            "/..;/prod",
            "/x?y",
            "/x\n",
        ];
        for tail in tails {
            assert!(!list.admits_uri(&format!("spiffe://a.test/ci{tail}")), "{tail}");
        }
        assert!(!list.admits_uri("urn:exact/x"));
    }

    #[test]
    fn a_dns_wildcard_stands_for_one_label() {
        let list = list(Allow::new().dns_name("*.ci.test").dns_name("One.a.test"));
        for name in ["x.ci.test", "X.CI.test.", "*.ci.test", "one.a.test"] {
            assert!(list.admits_dns_name(name), "{name}");
        }
        for name in ["ci.test", "x.y.ci.test", "xci.test", "*.x.ci.test", "*.a.test", "one.a.test\0.b.test"] {
            assert!(!list.admits_dns_name(name), "{name}");
        }
    }

    #[test]
    fn entries_that_can_match_nothing_are_reported() {
        let subjects = [
            "",
            "deck",
            "/",
            "/CN",
            "CN=#0c",
            "9=a",
            "CN=a, O=b",
            "CN = a",
            "CN= a",
            "CN=a ,O=b",
            "CN=a,",
            "CN=a\\",
        ];
        let uris = ["", "*", "spiffe://*", "spiffe://a/*/b", "spiffe://a/b*", "a.test/b"];
        let entries = (subjects.map(|subject| Allow::new().subject(subject)).into_iter())
            .chain(uris.map(|uri| Allow::new().uri(uri)))
            .chain([Allow::new().dns_name("a.*.test"), Allow::new().fingerprint("ab:cd")])
            .chain(
                ["a.test", "@a.test", "a*@a.test", "a@*.test", "A <a@a.test>"]
                    .map(|text| Allow::new().email(text)),
            )
            .chain(["a.test", "10.0.0.1/8", "10.0.0"].map(|text| Allow::new().ip_address(text)));
        for allow in entries {
            let codes = Vec::from_iter(AllowList::new(&allow).findings.iter().map(Diagnostic::code));
            assert_eq!(codes, ["invalid_allow"], "{allow:?}");
        }
    }
}
