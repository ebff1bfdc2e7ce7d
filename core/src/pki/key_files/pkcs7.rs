//! The certificates and CRLs in a PKCS#7 bundle (RFC 5652 section 5.1), byte for byte.
//!
//! A library that decodes them and encodes them again may change a date's form or a set's order, and so break their
//! signatures. Only the outline is read here. Windows and Java write it with BER's indefinite lengths.

use crate::pki::x509::{Element, oid, tag};

pub(super) struct Bundle<'a> {
    pub(super) certificates: Vec<&'a [u8]>,
    pub(super) crls: Vec<&'a [u8]>,
}

impl<'a> Bundle<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [content_info] = values(bytes)?[..] else { return None };
        let [kind, content] = parts(content_info, tag::SEQUENCE)?[..] else { return None };
        let [signed_data] = parts(content, tag::constructed(0))?[..] else { return None };
        let fields = parts(signed_data, tag::SEQUENCE).filter(|_| kind.content == SIGNED_DATA)?;
        let [_version, _digests, _content, lists @ .., signers] = &fields[..] else { return None };
        let mut this = Self { certificates: Vec::new(), crls: Vec::new() };
        for list in lists {
            let (tag, all) = match list.tag() {
                tag @ CERTIFICATES => (tag, &mut this.certificates),
                _ => (CRLS, &mut this.crls),
            };
            for each in parts(*list, tag)? {
                all.push(each.tagged(tag::SEQUENCE)?.whole);
            }
        }
        (signers.tag() == tag::SET).then_some(this)
    }
}

/// The value that `bytes` starts with, whose length may be indefinite: X.690 section 8.1.3.6.
fn first(bytes: &[u8], depth: usize) -> Option<Element<'_>> {
    let [tag, 0x80, rest @ ..] = bytes else { return Element::first(bytes) };
    if tag & CONSTRUCTED == 0 || depth >= MAX_DEPTH {
        return None;
    }
    let mut length = 0;
    while !rest[length..].starts_with(&END_OF_CONTENTS) {
        length += first(&rest[length..], depth + 1)?.whole.len();
    }
    Some(Element { whole: &bytes[..2 + length + END_OF_CONTENTS.len()], content: &rest[..length] })
}

fn parts(value: Element<'_>, tag: u8) -> Option<Vec<Element<'_>>> {
    values(value.tagged(tag)?.content)
}

/// The values that exactly fill `bytes`.
fn values(mut bytes: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let next = first(bytes, 0).filter(|_| all.len() < MAX_VALUES)?;
        bytes = &bytes[next.whole.len()..];
        all.push(next);
    }
    Some(all)
}

const SIGNED_DATA: &[u8] = oid!("1.2.840.113549.1.7.2");
const CERTIFICATES: u8 = tag::constructed(0);
const CRLS: u8 = tag::constructed(1);
const CONSTRUCTED: u8 = 0x20;
const END_OF_CONTENTS: [u8; 2] = [0, 0];
/// A bundle nests six deep. This bounds the recursion.
const MAX_DEPTH: usize = 16;
/// More certificates than the largest file of CAs holds. This bounds the memory for a file of empty values.
const MAX_VALUES: usize = 100_000;
