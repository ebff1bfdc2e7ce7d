//! Tells what a DER object is from its outline, so that neither a label nor a file name has to be believed.

use super::kind::Kind;
use crate::pki::x509::Element;
use crate::pki::x509::tag::{
    self, BIT_STRING, GENERALIZED_TIME, INTEGER, OCTET_STRING, OID, SEQUENCE, UTC_TIME,
};

/// The kind and length of the object that `bytes` starts with, if it is whole and one that we know.
pub(super) fn identify(bytes: &[u8]) -> Option<(Kind, usize)> {
    const EXPLICIT: u8 = tag::constructed(0);

    let outer = Element::first(bytes)?.tagged(SEQUENCE)?;
    let parts = fields(outer)?;
    let kind = match (&tags(&parts)[..], parts.first()?.content) {
        ([SEQUENCE, SEQUENCE, BIT_STRING], _) => match tags(&fields(parts[0])?)[..] {
            [INTEGER, SEQUENCE, SEQUENCE, UTC_TIME | GENERALIZED_TIME, ..]
            | [SEQUENCE, SEQUENCE, UTC_TIME | GENERALIZED_TIME, ..] => Kind::Crl,
            [EXPLICIT, INTEGER, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE, ..]
            | [INTEGER, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE, ..] => Kind::Certificate,
            [INTEGER, SEQUENCE, SEQUENCE, ..] => Kind::Request,
            _ => return None,
        },
        ([INTEGER, SEQUENCE, OCTET_STRING, ..], [0 | 1])
        | ([INTEGER, OCTET_STRING, ..], [1])
        | ([INTEGER, INTEGER, INTEGER, INTEGER, INTEGER, INTEGER, ..], [0 | 1]) => Kind::Key,
        ([INTEGER, SEQUENCE, ..], [3]) => Kind::Pkcs12,
        ([SEQUENCE, OCTET_STRING], _) => Kind::EncryptedKey,
        ([SEQUENCE, BIT_STRING], _) => Kind::PublicKey,
        ([OID, EXPLICIT], _) => Kind::Pkcs7,
        _ => return None,
    };
    Some((kind, outer.whole.len()))
}

/// Whether `bytes` starts as a certificate, CRL or key does, and as no text does.
pub(super) fn starts_like_an_object(bytes: &[u8]) -> bool {
    match bytes {
        [SEQUENCE, long @ 0x81..=0x84, rest @ ..] => {
            rest.get(usize::from(long & 0x7f)).is_none_or(|first| [SEQUENCE, 0x02].contains(first))
        }
        [SEQUENCE, _, 0x02, 0x01, ..] => true,
        _ => false,
    }
}

/// Whether what should be text holds an identifier that certificates, CRLs or trust settings have in DER: that of
/// a name's part, an extension or a key purpose.
pub(super) fn holds_remains(text: &[u8]) -> bool {
    text.contains(&6)
        && text.windows(4).any(|start| matches!(start, [6, 3 | 4, 0x55, 0x04 | 0x1d] | [6, 8, 0x2b, 6]))
}

/// Whether `text` has a stretch that was never written, as a crash leaves. Joining two UTF-32 files makes six NULs.
pub(super) fn holds_gap(text: &[u8]) -> bool {
    text.contains(&0) && text.windows(8).any(|run| run == [0; 8])
}

/// Whether `text` has control characters, and is not PEM in UTF-16 or UTF-32, where any byte may stand.
pub(super) fn is_binary(text: &[u8]) -> bool {
    text.iter().any(|byte| matches!(byte, 1..=8 | 0x0e..=0x19 | 0x1c..=0x1f))
        && !text.windows(8).any(|run| matches!(run, b"-\0-\0-\0-\0" | b"-\0\0\0-\0\0\0"))
}

/// The values that exactly fill the content of a constructed one.
pub(super) fn fields(outer: Element<'_>) -> Option<Vec<Element<'_>>> {
    let mut rest = outer.fields();
    let found = std::iter::from_fn(|| rest.any()).take(MAX_FIELDS).collect();
    rest.end(found)
}

/// Those of the value that `bytes` starts with.
pub(super) fn first_fields(bytes: &[u8]) -> Option<Vec<Element<'_>>> {
    fields(Element::first(bytes)?)
}

fn tags(fields: &[Element<'_>]) -> Vec<u8> {
    fields.iter().map(|field| field.tag()).collect()
}

/// More than any structure that we walk has. It keeps the search through a binary file linear.
const MAX_FIELDS: usize = 32;
