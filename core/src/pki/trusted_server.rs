//! A server's certificate that a client trusts by itself, with no CA above it.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use rustls_pki_types::{ServerName, SubjectPublicKeyInfoDer};

use super::x509::{Certificate, Element, Form, GeneralName, oid};
use crate::base::name::{HostPattern, Hostname};

/// What is left to check of a server's certificate that is itself among those that a client trusts.
///
/// rustls refuses most of what `openssl req -x509` makes: it is marked as a CA, and may have only a common name.
/// `handclasp-upstream` has a verifier that uses this.
///
/// ```
/// # let der = handclasp::testing::Pki::new().issue("app", &["app.test"]).key_pair().chain()[0].clone();
/// let server = handclasp::files::TrustedServer::parse(&der).unwrap();
/// assert!(server.has_name(&"app.test".try_into()?) && !server.has_name(&"other.test".try_into()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct TrustedServer(Certificate);

impl TrustedServer {
    /// `None` unless `der` is one well-formed certificate, of any version, with no unknown critical extension.
    pub fn parse(der: &[u8]) -> Option<Self> {
        Certificate::parse(der).filter(|certificate| certificate.extensions.flaw.is_none()).map(Self)
    }

    /// Its dates.
    pub fn validity(&self) -> RangeInclusive<SystemTime> {
        self.0.not_before..=self.0.not_after
    }

    /// Whether its extended key usage, if it has one, includes serving.
    pub fn may_serve(&self) -> bool {
        let is_serving = |purpose: Element<'_>| purpose.content == oid!("1.3.6.1.5.5.7.3.1");
        self.0.extension(oid!("2.5.29.37")).is_none_or(|purposes| purposes.items().any(is_serving))
    }

    /// Whether it is for `name`. The common name counts only if it has no DNS name and no IP address, as in curl.
    pub fn has_name(&self, name: &ServerName<'_>) -> bool {
        let mut addresses =
            Vec::from_iter(self.0.extensions.alt_names.iter().filter_map(GeneralName::address));
        let mut names = Vec::from_iter(self.0.names(Form::Dns).map(str::to_owned));
        if self.0.extensions.alt_names.iter().all(|each| !matches!(each.form, Form::Dns | Form::Ip)) {
            names.extend(self.0.common_name());
            addresses.extend(names.iter().filter_map(|name| name.parse::<std::net::IpAddr>().ok()));
        }
        match name {
            ServerName::IpAddress(address) => addresses.contains(&(*address).into()),
            _ => name.to_str().parse::<Hostname>().is_ok_and(|name| {
                names.iter().filter_map(|own| own.parse::<HostPattern>().ok()).any(|own| own.certifies(&name))
            }),
        }
    }

    /// Its URI subject alternative names.
    pub fn uris(&self) -> impl Iterator<Item = &str> {
        self.0.names(Form::Uri)
    }

    /// The key with which the server must sign the handshake.
    pub fn public_key(&self) -> SubjectPublicKeyInfoDer<'_> {
        self.0.key()
    }
}
