//! Tells what a DER object is from its outline, so that neither a label nor a file name has to be believed.

use x509_parser::asn1_rs::{Any, FromDer, Tag};

use super::kind::Kind;

/// The kind and length of the object that `bytes` starts with, if it is whole and one that we know.
pub(super) fn identify(bytes: &[u8]) -> Option<(Kind, usize)> {
    const INTEGER: Tag = Tag::Integer;
    const OCTETS: Tag = Tag::OctetString;
    const SEQUENCE: Tag = Tag::Sequence;

    if bytes.first() != Some(&SEQUENCE_BYTE) {
        return None;
    }
    let (rest, outer) = Any::from_der(bytes).ok()?;
    let parts = fields(outer.data)?;
    let kind = match (&tags(&parts)[..], parts.first()?.data) {
        ([SEQUENCE, SEQUENCE, Tag::BitString], signed) => match tags(&fields(signed)?)[..] {
            [INTEGER, SEQUENCE, SEQUENCE, Tag::UtcTime | Tag::GeneralizedTime, ..]
            | [SEQUENCE, SEQUENCE, Tag::UtcTime | Tag::GeneralizedTime, ..] => Kind::Crl,
            [Tag(0), INTEGER, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE, ..]
            | [INTEGER, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE, ..] => Kind::Certificate,
            [INTEGER, SEQUENCE, SEQUENCE, ..] => Kind::Request,
            _ => return None,
        },
        ([INTEGER, SEQUENCE, OCTETS, ..], [0 | 1])
        | ([INTEGER, OCTETS, ..], [1])
        | ([INTEGER, INTEGER, INTEGER, INTEGER, INTEGER, INTEGER, ..], [0 | 1]) => Kind::Key,
        ([INTEGER, SEQUENCE, ..], [3]) => Kind::Pkcs12,
        ([SEQUENCE, OCTETS], _) => Kind::EncryptedKey,
        ([SEQUENCE, Tag::BitString], _) => Kind::PublicKey,
        ([Tag::Oid, Tag(0)], _) => Kind::Pkcs7,
        _ => return None,
    };
    Some((kind, bytes.len() - rest.len()))
}

/// Whether `bytes` starts as a certificate, CRL or key does, and as no text does.
pub(super) fn starts_like_an_object(bytes: &[u8]) -> bool {
    match bytes {
        [SEQUENCE_BYTE, long @ 0x81..=0x84, rest @ ..] => {
            rest.get(usize::from(long & 0x7f)).is_none_or(|first| [SEQUENCE_BYTE, 0x02].contains(first))
        }
        [SEQUENCE_BYTE, _, 0x02, 0x01, ..] => true,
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
pub(super) fn fields(mut content: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut found = Vec::new();
    while !content.is_empty() {
        let (rest, field) = Any::from_der(content).ok()?;
        found.push(field);
        content = rest;
        if found.len() > MAX_FIELDS {
            return None;
        }
    }
    Some(found)
}

fn tags(fields: &[Any<'_>]) -> Vec<Tag> {
    fields.iter().map(Any::tag).collect()
}

pub(super) const SEQUENCE_BYTE: u8 = 0x30;

/// More than any structure that we walk has. It keeps the search through a binary file linear.
const MAX_FIELDS: usize = 32;
