//! The trust settings that OpenSSL puts behind the certificate in a `TRUSTED CERTIFICATE` block.

use super::der::fields;
use crate::pki::x509::{Element, oid, tag};

/// What a certificate in a trust file is to vouch for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Clients,
    Servers,
}

impl Purpose {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Clients => "clientAuth",
            Self::Servers => "serverAuth",
        }
    }

    fn is_among(self, listed: &[Element<'_>]) -> bool {
        // RFC 5280 section 4.2.1.12.
        let own = if self == Self::Servers { oid!("1.3.6.1.5.5.7.3.1") } else { oid!("1.3.6.1.5.5.7.3.2") };
        listed.iter().any(|each| each.content == own || each.content == oid!("2.5.29.37.0"))
    }
}

/// The purposes that `settings` reject, or leave out of a list of trusted ones. None if they are malformed.
pub(super) fn distrusted(settings: &[u8]) -> Option<Vec<Purpose>> {
    let parts = fields(Element::only(settings)?.tagged(tag::SEQUENCE)?)?;
    // By its number alone, so that a list with a flaw in its tag is not passed over.
    let list = |wanted: u8| {
        let found = parts.iter().find(|part| part.tag() & tag::NUMBER == wanted & tag::NUMBER);
        found.map_or(Some(None), |part| fields(*part).map(Some))
    };
    let (trusted, rejected) = (list(tag::SEQUENCE)?, list(tag::constructed(0))?.unwrap_or_default());
    let is_distrusted = |purpose: &Purpose| {
        purpose.is_among(&rejected) || trusted.as_ref().is_some_and(|trusted| !purpose.is_among(trusted))
    };
    Some([Purpose::Clients, Purpose::Servers].into_iter().filter(is_distrusted).collect())
}
