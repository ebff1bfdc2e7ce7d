//! The certificates and CRLs in a PKCS#7 bundle (RFC 5652 section 5.1), byte for byte.
//!
//! A library that decodes them and encodes them again may change a date's form or a set's order, and so break their
//! signatures. Only the outline is read here.

use super::ber::{parts, values};
use crate::pki::x509::{oid, tag};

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

const SIGNED_DATA: &[u8] = oid!("1.2.840.113549.1.7.2");
const CERTIFICATES: u8 = tag::constructed(0);
const CRLS: u8 = tag::constructed(1);
