//! The trust settings that OpenSSL puts behind the certificate in a `TRUSTED CERTIFICATE` block.

use x509_parser::asn1_rs::{Any, Tag};

use super::der::fields;

/// What a certificate in a trust file is to vouch for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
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

    fn is_among(self, listed: &[Any<'_>]) -> bool {
        // The encoded identifiers of RFC 5280 section 4.2.1.12.
        const ANY: [u8; 4] = [0x55, 0x1d, 0x25, 0];
        let own = [0x2b, 6, 1, 5, 5, 7, 3, if self == Self::Servers { 1 } else { 2 }];
        listed.iter().any(|oid| oid.data == own || oid.data == ANY)
    }
}

/// The purposes that `settings` reject, or leave out of a list of trusted ones. None if they are malformed.
pub(super) fn distrusted(settings: &[u8]) -> Option<Vec<Purpose>> {
    let [outer] = &fields(settings)?[..] else { return None };
    let parts = fields(outer.data).filter(|_| outer.tag() == Tag::Sequence)?;
    let list = |tag| {
        parts.iter().find(|part| part.tag() == tag).map_or(Some(None), |part| fields(part.data).map(Some))
    };
    let (trusted, rejected) = (list(Tag::Sequence)?, list(Tag(0))?.unwrap_or_default());
    let is_distrusted = |purpose: &Purpose| {
        purpose.is_among(&rejected) || trusted.as_ref().is_some_and(|trusted| !purpose.is_among(trusted))
    };
    Some([Purpose::Clients, Purpose::Servers].into_iter().filter(is_distrusted).collect())
}
