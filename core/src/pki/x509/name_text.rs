//! Distinguished names as text, written and read.

use std::fmt::Write;

use super::attributes;
use super::element::Element;
use super::hex::{hex, hex_byte, unhex};
use super::name::{self, Name, Value};
use super::oid::oid_text;

/// A name as RFC 4514 writes it: last part first, and escaped so that no value can pose as two.
pub(crate) fn rfc4514(name: Element<'_>) -> String {
    let attribute = |(kind, value): (&[u8], Element<'_>)| match (attributes::name(kind), name::text(value)) {
        (Some(name), Some(text)) => format!("{name}={}", escape(&text)),
        (Some(name), None) => format!("{name}=#{}", hex(value.whole)),
        (None, _) => format!("{}=#{}", oid_text(kind), hex(value.whole)),
    };
    // The RFC leaves the order within a part open; this is OpenSSL's.
    let part =
        |part| Some(Vec::from_iter(name::attributes(part)?.into_iter().rev().map(attribute)).join("+"));
    let mut parts: Vec<_> = name.fields().each(part).unwrap_or_default();
    parts.reverse();
    parts.join(",")
}

/// A name that someone has typed: its parts, in a certificate's order.
pub(crate) struct WrittenName(Vec<Vec<(Vec<u8>, Typed)>>);

enum Typed {
    Text(String),
    Hex(Vec<u8>),
}

impl WrittenName {
    /// Reads RFC 4514's `CN=deck,O=Example`, or OpenSSL's `/O=Example/CN=deck`, which runs the other way.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (mut rest, separator) = text.strip_prefix('/').map_or((text, b','), |rest| (rest, b'/'));
        let mut parts = vec![Vec::new()];
        loop {
            let (kind, after) = rest.split_once('=')?;
            let (value, end) = unescape(after, separator)?;
            let value = match after.starts_with('#') && separator == b',' {
                true => Typed::Hex(unhex(&value[1..]).filter(|der| Element::only(der).is_some())?),
                false => Typed::Text(value),
            };
            parts.last_mut()?.push((attributes::identifier(kind)?, value));
            match after.as_bytes().get(end) {
                None => break,
                Some(b'+') => {}
                Some(_) => parts.push(Vec::new()),
            }
            rest = &after[end + 1..];
        }
        Some(if separator == b',' { Self(parts).reversed() } else { Self(parts) })
    }

    pub(crate) fn reversed(mut self) -> Self {
        self.0.reverse();
        self
    }

    /// Whether it has a common name at the top and none at the bottom, as few certificates do.
    pub(crate) fn looks_reversed(&self) -> bool {
        let mut named =
            self.0.iter().map(|part| part.iter().any(|(kind, _)| kind == attributes::COMMON_NAME));
        named.next() == Some(true) && named.next_back() == Some(false)
    }

    pub(crate) fn name(&self) -> Name {
        let mut name = Name::default();
        for part in &self.0 {
            name.push(part.iter().map(|(kind, value)| match value {
                Typed::Text(text) => (&**kind, Value::Text(text.into())),
                Typed::Hex(der) => (&**kind, Element::only(der).map_or(Value::Encoded(der), Value::of)),
            }));
        }
        name
    }
}

/// The value that `text` starts with, and where it ends.
fn unescape(text: &str, separator: u8) -> Option<(String, usize)> {
    let (mut value, mut rest) = (Vec::new(), text.as_bytes());
    let ends = |rest: &[u8]| rest.first().is_none_or(|next| [separator, b'+'].contains(next));
    while !ends(rest) {
        let (byte, after) = match rest {
            // With spaces around its signs, it is OpenSSL's default form, whose order is the other.
            [b' ', after @ ..] if value.is_empty() || ends(after) => return None,
            [b'\\', b'x', high, low, after @ ..] if separator == b'/' => (hex_byte([*high, *low])?, after),
            [b'\\', special, after @ ..] if !special.is_ascii_hexdigit() => (*special, after),
            [b'\\', high, low, after @ ..] => (hex_byte([*high, *low])?, after),
            [] | [b'\\', ..] => return None,
            [byte, after @ ..] => (*byte, after),
        };
        value.push(byte);
        rest = after;
    }
    Some((String::from_utf8(value).ok()?, text.len() - rest.len()))
}

/// One attribute value as RFC 4514 writes it.
fn escape(value: &str) -> String {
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
