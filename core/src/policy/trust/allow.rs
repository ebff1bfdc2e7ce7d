//! The allow-list, checked once and ready to match.

use std::collections::HashSet;

use crate::base::diagnostic::Diagnostic;
use crate::base::name::HostPattern;
use crate::config::Allow;
use crate::pki::x509::{self, Facts, Fingerprint};

#[derive(Debug, Default)]
pub(super) struct AllowList {
    uris: HashSet<String>,
    /// Without the `/*`.
    uri_prefixes: HashSet<String>,
    dns_names: HashSet<HostPattern>,
    subjects: HashSet<String>,
    fingerprints: HashSet<Fingerprint>,
}

impl AllowList {
    /// An entry that is wrong is reported and admits no one.
    pub(super) fn new(allow: &Allow, mut report: impl FnMut(Diagnostic)) -> Self {
        let mut list = Self::default();
        let mut check = |key: &str, entry: &str, added: Option<bool>, remedy: &str| {
            if added.is_none() {
                let message = format!("`{}` in `allow.{key}` can match nothing", entry.escape_debug());
                report(Diagnostic::error("invalid_allow", message, remedy));
            }
        };
        for uri in &allow.uris {
            let remedy = "write a whole URI such as spiffe://example.org/ns/ci; `*` may only be a last `/*`";
            check("uris", uri, list.add_uri(uri), remedy);
        }
        for name in &allow.dns_names {
            let added = name.parse().ok().map(|name| list.dns_names.insert(name));
            check("dns_names", name, added, "write a DNS name, or `*.` and one");
        }
        for subject in &allow.subjects {
            let added = canonical_subject(subject).map(|subject| list.subjects.insert(subject));
            let remedy = "write it like CN=deck,O=Example, with no spaces around `,` and `=`: \
                          `openssl x509 -noout -subject -nameopt RFC2253` prints that form";
            check("subjects", subject, added, remedy);
        }
        for hex in &allow.fingerprints {
            let added = Fingerprint::from_hex(hex).map(|fingerprint| list.fingerprints.insert(fingerprint));
            let remedy = "write the 64 hex digits that `openssl x509 -noout -fingerprint -sha256` prints";
            check("fingerprints", hex, added, remedy);
        }
        list
    }

    fn add_uri(&mut self, entry: &str) -> Option<bool> {
        let (set, uri) = match entry.strip_suffix("/*") {
            Some(prefix) => (&mut self.uri_prefixes, prefix),
            None => (&mut self.uris, entry),
        };
        let (scheme, rest) = uri.split_once(':')?;
        let plain = uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'*');
        (plain && !scheme.is_empty() && !rest.trim_matches('/').is_empty())
            .then(|| set.insert(uri.to_owned()))
    }

    pub(super) fn admits(&self, leaf: &Facts) -> bool {
        self.fingerprints.contains(&leaf.fingerprint)
            || self.subjects.contains(&leaf.subject)
            || leaf.uris.iter().any(|uri| self.admits_uri(uri))
            || leaf.dns_names.iter().any(|name| self.admits_dns_name(name))
    }

    fn admits_uri(&self, uri: &str) -> bool {
        let mut rest = uri;
        while let Some((prefix, _)) = rest.rsplit_once('/').filter(|(_, segment)| is_plain_segment(segment)) {
            if self.uri_prefixes.contains(prefix) {
                return true;
            }
            rest = prefix;
        }
        self.uris.contains(uri)
    }

    /// A wildcard in the certificate matches only the same wildcard: it is no licence to be any one name.
    fn admits_dns_name(&self, name: &str) -> bool {
        let Ok(name) = name.parse::<HostPattern>() else { return false };
        let parent = name.base().as_str().split_once('.').filter(|_| !name.is_wildcard());
        let wildcard = parent.and_then(|(_, parent)| format!("*.{parent}").parse().ok());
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

/// The spelling that [`Facts::subject`] has, since RFC 4514 lets a character be escaped in several ways.
fn canonical_subject(text: &str) -> Option<String> {
    let mut out = String::new();
    let mut rest = text;
    loop {
        let (kind, after) = rest.split_once('=')?;
        let numeric =
            kind.split('.').all(|arc| !arc.is_empty() && arc.bytes().all(|byte| byte.is_ascii_digit()));
        let named = x509::SHORT_NAMES.iter().find(|(_, short)| short.eq_ignore_ascii_case(kind));
        out += named.map(|(_, short)| *short).or(numeric.then_some(kind))?;
        out.push('=');
        let (value, end) = unescape(after)?;
        match after.starts_with('#') {
            true => out += &value.to_ascii_uppercase(),
            false if numeric => return None,
            false => out += &x509::escape(&value),
        }
        let Some(separator) = after[end..].chars().next() else { return Some(out) };
        out.push(separator);
        rest = &after[end + 1..];
    }
}

/// The value that `text` starts with, and where it ends.
fn unescape(text: &str) -> Option<(String, usize)> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let (mut value, mut rest) = (Vec::new(), text.as_bytes());
    while let [first, after @ ..] = rest {
        let (byte, after) = match (first, after) {
            (b',' | b'+', _) => break,
            (b' ', [] | [b',' | b'+', ..]) => return None,
            (b' ', _) if value.is_empty() => return None,
            (b'\\', [special, after @ ..]) if digit(special).is_none() => (*special, after),
            (b'\\', [high, low, after @ ..]) => ((digit(high)? << 4 | digit(low)?) as u8, after),
            (b'\\', _) => return None,
            _ => (*first, after),
        };
        value.push(byte);
        rest = after;
    }
    Some((String::from_utf8(value).ok()?, text.len() - rest.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(allow: Allow) -> AllowList {
        AllowList::new(&allow, |error| panic!("{error}"))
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
    fn subjects_may_be_escaped_in_any_way_that_the_rfc_allows() {
        for (given, canonical) in [
            (r"CN=M\C3\BCller\2C J.,O=a b", r"CN=Müller\, J.,O=a b"),
            (r"cn=\ a\\+UID=b=c", r"CN=\ a\\+UID=b=c"),
            ("1.2.3=#0c0178", "1.2.3=#0C0178"),
        ] {
            assert_eq!(canonical_subject(given).as_deref(), Some(canonical));
        }
    }

    #[test]
    fn entries_that_can_match_nothing_are_reported() {
        let subjects =
            ["", "deck", "/CN=deck", "CN=a, O=b", "CN = a", "CN= a", "CN=a ,O=b", "CN=a,", "CN=a\\"];
        let uris = ["", "*", "spiffe://*", "spiffe://a/*/b", "spiffe://a/b*", "a.test/b"];
        let entries = (subjects.map(|subject| Allow::new().subject(subject)).into_iter())
            .chain(uris.map(|uri| Allow::new().uri(uri)))
            .chain([Allow::new().dns_name("a.*.test"), Allow::new().fingerprint("ab:cd")]);
        for allow in entries {
            let mut codes = Vec::new();
            AllowList::new(&allow, |error| codes.push(error.code()));
            assert_eq!(codes, ["invalid_allow"], "{allow:?}");
        }
    }
}
