//! Distinguished names as text.

use std::fmt::Write;

use x509_parser::asn1_rs::{Any, Class, Tag, ToDer};
use x509_parser::prelude::X509Name;

use super::Element;

/// A name as RFC 4514 writes it: last part first, and escaped so that no value can pose as two.
pub(crate) fn rfc4514(name: &X509Name<'_>) -> String {
    let mut parts = Vec::new();
    for rdn in name.iter() {
        let mut attributes = Vec::from_iter(rdn.iter().map(|attribute| {
            let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
            let short = SHORT_NAMES.iter().find(|(known, _)| *known == oid).map(|(_, short)| *short);
            match (short, text(value)) {
                (Some(short), Some(text)) => format!("{short}={}", escape(&text)),
                _ => format!("{}=#{}", short.unwrap_or(&oid), hex(&value.to_der_vec().unwrap_or_default())),
            }
        }));
        // The RFC leaves the order within a part open; this is OpenSSL's.
        attributes.reverse();
        parts.push(attributes.join("+"));
    }
    parts.reverse();
    parts.join(",")
}

/// x509-parser stops quietly at a part of a name that it cannot read, and what is left may be another's name.
pub(super) fn is_whole(name: &X509Name<'_>) -> bool {
    let parts = Element::only(name.as_raw()).and_then(|name| name.children()).unwrap_or_default();
    let counts = parts.iter().map(|part| part.children().map(|attributes| attributes.len()));
    counts.eq(name.iter().map(|rdn| Some(rdn.iter().count())))
}

pub(super) fn text(value: &Any<'_>) -> Option<String> {
    if value.class() != Class::Universal || value.header.is_constructed() {
        return None;
    }
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::NumericString | Tag::VisibleString => {
            str::from_utf8(value.data).ok().map(str::to_owned)
        }
        // Latin-1 in practice, and OpenSSL reads it so.
        Tag::TeletexString => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => match value.data.as_chunks() {
            (units, []) => {
                char::decode_utf16(units.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect()
            }
            _ => None,
        },
        _ => None,
    }
}

/// One attribute value as RFC 4514 writes it.
pub(crate) fn escape(value: &str) -> String {
    let mut out = String::with_capacity(value.len());
    for (at, c) in value.char_indices() {
        let (first, last) = (at == 0, at + c.len_utf8() == value.len());
        // Line separators and direction overrides can disguise a log line as well as a newline can.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(out, "\\{byte:02X}");
            }
            continue;
        }
        if "\"+,;<>\\".contains(c) || (c == '#' && first) || (c == ' ' && (first || last)) {
            out.push('\\');
        }
        out.push(c);
    }
    out
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::with_capacity(bytes.len() * 2), |mut out, byte| {
        let _ = write!(out, "{byte:02X}");
        out
    })
}

/// RFC 4514 section 3, then registered names in common use, spelt as OpenSSL prints them.
pub(crate) const SHORT_NAMES: [(&str, &str); 19] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.6", "C"),
    ("2.5.4.9", "STREET"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.12", "title"),
    ("2.5.4.13", "description"),
    ("2.5.4.15", "businessCategory"),
    ("2.5.4.17", "postalCode"),
    ("2.5.4.42", "GN"),
    ("2.5.4.46", "dnQualifier"),
    ("2.5.4.97", "organizationIdentifier"),
];
