//! The identities that a port admits.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::tls::Sha256;

/// The identities that count as valid, on top of the chain check. A match in any list admits.
///
/// Clones share their entries.
#[derive(Clone, Default)]
#[must_use]
pub struct Allow {
    lists: Arc<AllowLists>,
    digest: Arc<OnceLock<[u8; 32]>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct AllowLists {
    pub(crate) uris: Vec<String>,
    pub(crate) dns_names: Vec<String>,
    pub(crate) subjects: Vec<String>,
    pub(crate) fingerprints: Vec<String>,
    pub(crate) emails: Vec<String>,
    pub(crate) upns: Vec<String>,
    pub(crate) ip_addresses: Vec<String>,
}

impl Allow {
    /// Starts with no entries, which is an error if it stays so.
    pub fn new() -> Self {
        Self::default()
    }

    /// A URI SAN. A trailing `/*` stands for one or more whole path segments.
    pub fn uri(mut self, uri: impl Into<String>) -> Self {
        self.edit().uris.push(uri.into());
        self
    }

    /// A DNS SAN. A leading `*.` stands for one label.
    pub fn dns_name(mut self, name: impl Into<String>) -> Self {
        self.edit().dns_names.push(name.into());
        self
    }

    /// A whole subject, as `CN=deck,O=Example` or `/O=Example/CN=deck`. Case and spacing make no difference.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.edit().subjects.push(subject.into());
        self
    }

    /// The SHA-256 of a certificate, in hex, with or without colons.
    pub fn fingerprint(mut self, fingerprint: impl Into<String>) -> Self {
        self.edit().fingerprints.push(fingerprint.into());
        self
    }

    /// An e-mail SAN, whose domain may be in any case. `*@example.org` stands for every mailbox there.
    pub fn email(mut self, address: impl Into<String>) -> Self {
        self.edit().emails.push(address.into());
        self
    }

    /// A user principal name, in any case. `*@example.org` stands for every user there.
    pub fn upn(mut self, name: impl Into<String>) -> Self {
        self.edit().upns.push(name.into());
        self
    }

    /// An IP SAN, or a range of them such as `10.0.0.0/8`. It is not the address that the client connects from.
    pub fn ip_address(mut self, address: impl Into<String>) -> Self {
        self.edit().ip_addresses.push(address.into());
        self
    }

    /// What [`Allow::uri`] has added.
    pub fn uris(&self) -> impl Iterator<Item = &str> {
        self.lists.uris.iter().map(String::as_str)
    }

    /// What [`Allow::dns_name`] has added.
    pub fn dns_names(&self) -> impl Iterator<Item = &str> {
        self.lists.dns_names.iter().map(String::as_str)
    }

    /// What [`Allow::subject`] has added.
    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        self.lists.subjects.iter().map(String::as_str)
    }

    /// What [`Allow::fingerprint`] has added.
    pub fn fingerprints(&self) -> impl Iterator<Item = &str> {
        self.lists.fingerprints.iter().map(String::as_str)
    }

    /// What [`Allow::email`] has added.
    pub fn emails(&self) -> impl Iterator<Item = &str> {
        self.lists.emails.iter().map(String::as_str)
    }

    /// What [`Allow::upn`] has added.
    pub fn upns(&self) -> impl Iterator<Item = &str> {
        self.lists.upns.iter().map(String::as_str)
    }

    /// What [`Allow::ip_address`] has added.
    pub fn ip_addresses(&self) -> impl Iterator<Item = &str> {
        self.lists.ip_addresses.iter().map(String::as_str)
    }

    /// How many entries it has, of all kinds.
    pub fn len(&self) -> usize {
        self.all().into_iter().map(Vec::len).sum()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What it is compared by, since a reload compares one long list once for each port that inherits it.
    pub(crate) fn digest(&self) -> [u8; 32] {
        *self.digest.get_or_init(|| {
            let mut hash = Sha256::new();
            for list in self.all() {
                hash.update(&list.len().to_be_bytes());
                for entry in list {
                    hash.update(&entry.len().to_be_bytes());
                    hash.update(entry.as_bytes());
                }
            }
            hash.finish()
        })
    }

    fn all(&self) -> [&Vec<String>; 7] {
        let AllowLists { uris, dns_names, subjects, fingerprints, emails, upns, ip_addresses } = &*self.lists;
        [uris, dns_names, subjects, fingerprints, emails, upns, ip_addresses]
    }

    fn edit(&mut self) -> &mut AllowLists {
        self.digest = Arc::default();
        Arc::make_mut(&mut self.lists)
    }
}

impl From<AllowLists> for Allow {
    fn from(lists: AllowLists) -> Self {
        Self { lists: Arc::new(lists), digest: Arc::default() }
    }
}

impl PartialEq for Allow {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Allow {}

impl fmt::Debug for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lists.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_equal_only_with_the_same_entries_of_the_same_kinds() {
        let one = Allow::new().email("ab");
        assert_eq!(one, Allow::new().email("ab"));
        for other in [Allow::new().upn("ab"), Allow::new().email("a").email("b"), one.clone().email("")] {
            assert_ne!(one, other);
        }
    }
}
