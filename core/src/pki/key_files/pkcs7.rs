//! The certificates and CRLs in a PKCS#7 bundle (RFC 5652 section 5.1), byte for byte.
//!
//! A library that decodes them and encodes them again may change a date's form or a set's order, and so break their
//! signatures. Only the outline is read here. Windows and Java write it with BER's indefinite lengths.

use x509_parser::asn1_rs::oid;

use crate::pki::x509::tag;

pub(super) struct Bundle<'a> {
    pub(super) certificates: Vec<&'a [u8]>,
    pub(super) crls: Vec<&'a [u8]>,
}

impl<'a> Bundle<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [content_info] = values(bytes)?[..] else { return None };
        let [kind, content] = content_info.parts(tag::SEQUENCE)?[..] else { return None };
        let [signed_data] = content.parts(tag::constructed(0))?[..] else { return None };
        let fields = signed_data.parts(tag::SEQUENCE).filter(|_| kind.content == SIGNED_DATA)?;
        let [_version, _digests, _content, lists @ .., signers] = &fields[..] else { return None };
        let mut this = Self { certificates: Vec::new(), crls: Vec::new() };
        for list in lists {
            let (tag, all) = match list.whole[0] {
                tag @ CERTIFICATES => (tag, &mut this.certificates),
                _ => (CRLS, &mut this.crls),
            };
            for each in list.parts(tag)? {
                all.push(Some(each.whole).filter(|whole| whole[0] == tag::SEQUENCE)?);
            }
        }
        (signers.whole[0] == tag::SET).then_some(this)
    }
}

#[derive(Clone, Copy)]
struct Value<'a> {
    whole: &'a [u8],
    content: &'a [u8],
}

impl<'a> Value<'a> {
    /// The value that `bytes` starts with: X.690 section 8.1.
    fn first(bytes: &'a [u8], depth: usize) -> Option<Self> {
        let [tag, size, rest @ ..] = bytes else { return None };
        let (start, length, trailer) = match *size {
            short @ ..0x80 => (2, usize::from(short), 0),
            0x80 if tag & CONSTRUCTED != 0 && depth < MAX_DEPTH => {
                let mut length = 0;
                while !rest[length..].starts_with(&END_OF_CONTENTS) {
                    length += Self::first(&rest[length..], depth + 1)?.whole.len();
                }
                (2, length, END_OF_CONTENTS.len())
            }
            long @ 0x81..=0x84 => {
                let digits = rest.get(..usize::from(long & 0x7f))?;
                (2 + digits.len(), digits.iter().fold(0, |sum, digit| sum << 8 | usize::from(*digit)), 0)
            }
            _ => return None,
        };
        let content = bytes[start..].get(..length)?;
        Some(Self { whole: &bytes[..start + length + trailer], content })
    }

    fn parts(self, tag: u8) -> Option<Vec<Self>> {
        if self.whole[0] == tag { values(self.content) } else { None }
    }
}

/// The values that exactly fill `bytes`.
fn values(mut bytes: &[u8]) -> Option<Vec<Value<'_>>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let next = Value::first(bytes, 0).filter(|_| all.len() < MAX_VALUES)?;
        bytes = &bytes[next.whole.len()..];
        all.push(next);
    }
    Some(all)
}

const SIGNED_DATA: &[u8] = &oid!(raw 1.2.840.113549.1.7.2);
const CERTIFICATES: u8 = tag::constructed(0);
const CRLS: u8 = tag::constructed(1);
const CONSTRUCTED: u8 = 0x20;
const END_OF_CONTENTS: [u8; 2] = [0, 0];
/// A bundle nests six deep. This bounds the recursion.
const MAX_DEPTH: usize = 16;
/// More certificates than the largest file of CAs holds. This bounds the memory for a file of empty values.
const MAX_VALUES: usize = 100_000;
