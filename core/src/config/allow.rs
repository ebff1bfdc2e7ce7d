//! The identities that a port admits.

/// The identities that count as valid, on top of the chain check. A match in any list admits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Allow {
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
        self.uris.push(uri.into());
        self
    }

    /// A DNS SAN. A leading `*.` stands for one label.
    pub fn dns_name(mut self, name: impl Into<String>) -> Self {
        self.dns_names.push(name.into());
        self
    }

    /// A whole subject, as `CN=deck,O=Example` or `/O=Example/CN=deck`. Case and spacing make no difference.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.subjects.push(subject.into());
        self
    }

    /// The SHA-256 of a certificate, in hex, with or without colons.
    pub fn fingerprint(mut self, fingerprint: impl Into<String>) -> Self {
        self.fingerprints.push(fingerprint.into());
        self
    }

    /// An e-mail SAN, whose domain may be in any case. `*@example.org` stands for every mailbox there.
    pub fn email(mut self, address: impl Into<String>) -> Self {
        self.emails.push(address.into());
        self
    }

    /// A user principal name, in any case. `*@example.org` stands for every user there.
    pub fn upn(mut self, name: impl Into<String>) -> Self {
        self.upns.push(name.into());
        self
    }

    /// An IP SAN, or a range of them such as `10.0.0.0/8`. It is not the address that the client connects from.
    pub fn ip_address(mut self, address: impl Into<String>) -> Self {
        self.ip_addresses.push(address.into());
        self
    }

    /// What [`Allow::uri`] has added.
    pub fn uris(&self) -> impl Iterator<Item = &str> {
        self.uris.iter().map(String::as_str)
    }

    /// What [`Allow::dns_name`] has added.
    pub fn dns_names(&self) -> impl Iterator<Item = &str> {
        self.dns_names.iter().map(String::as_str)
    }

    /// What [`Allow::subject`] has added.
    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        self.subjects.iter().map(String::as_str)
    }

    /// What [`Allow::fingerprint`] has added.
    pub fn fingerprints(&self) -> impl Iterator<Item = &str> {
        self.fingerprints.iter().map(String::as_str)
    }

    /// What [`Allow::email`] has added.
    pub fn emails(&self) -> impl Iterator<Item = &str> {
        self.emails.iter().map(String::as_str)
    }

    /// What [`Allow::upn`] has added.
    pub fn upns(&self) -> impl Iterator<Item = &str> {
        self.upns.iter().map(String::as_str)
    }

    /// What [`Allow::ip_address`] has added.
    pub fn ip_addresses(&self) -> impl Iterator<Item = &str> {
        self.ip_addresses.iter().map(String::as_str)
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
