//! Distinguished names, and when two are the same (RFC 5280 section 7.1).

use std::borrow::Cow;

use stringprep::tables;
use unicode_normalization::UnicodeNormalization;

use super::element::{Element, tag};

/// A name in a form that is good only for comparing: string types, case and spacing make no difference.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name {
    parts: Vec<u8>,
    /// It has a string that cannot be decoded or prepared, and that other software may read as any name.
    pub(crate) is_obscure: bool,
}

impl Name {
    pub(crate) fn parse(name: Element<'_>) -> Option<Self> {
        let mut this = Self { parts: Vec::with_capacity(2 * name.content.len()), is_obscure: false };
        name.sequence()?.each(|part| this.push_encoded(part.tagged(tag::SET)?)).map(|()| this)
    }

    /// One part of a name, under any tag.
    pub(super) fn relative(part: Element<'_>) -> Option<Self> {
        let mut this = Self::default();
        this.push_encoded(part).map(|()| this)
    }

    /// Its parts below `base`, if it is within that.
    pub(super) fn below(&self, base: &Self) -> Option<Self> {
        Some(Self { parts: self.parts.strip_prefix(&*base.parts)?.to_vec(), is_obscure: false })
    }

    /// Adds a relative name, whose attributes are in no order.
    pub(super) fn push<'a>(&mut self, attributes: impl Iterator<Item = (&'a [u8], Value<'a>)>) {
        let mut attributes = Vec::from_iter(attributes.map(|(kind, value)| match value {
            Value::Text(text) => match prepare(&text) {
                Some(prepared) => (kind, Held::Prepared, Cow::from(prepared.into_bytes())),
                None => (kind, Held::Verbatim, Cow::from(text.into_owned().into_bytes())),
            },
            Value::Encoded(der) => (kind, Held::Encoded, Cow::from(der)),
        }));
        attributes.sort();
        // With every length stated, a prefix of the bytes is a prefix of the name.
        self.parts.extend((attributes.len() as u32).to_be_bytes());
        for (kind, held, value) in attributes {
            self.is_obscure |= held == Held::Verbatim;
            self.parts.push(held as u8);
            for field in [kind, &value] {
                self.parts.extend((field.len() as u32).to_be_bytes());
                self.parts.extend_from_slice(field);
            }
        }
    }

    pub(crate) fn is_within(&self, subtree: &Self) -> bool {
        self.parts.starts_with(&subtree.parts)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    fn push_encoded(&mut self, part: Element<'_>) -> Option<()> {
        let attributes = attributes(part).filter(|attributes| !attributes.is_empty())?;
        let is_string = |value: &Element<'_>| matches!(value.tag() & tag::NUMBER, 12 | 18..=22 | 25..);
        self.is_obscure |= attributes.iter().any(|(_, value)| is_string(value) && text(*value).is_none());
        self.push(attributes.into_iter().map(|(kind, value)| (kind, Value::of(value))));
        Some(())
    }
}

/// The form in which a value is compared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Held {
    Encoded,
    Prepared,
    Verbatim,
}

/// An attribute's value.
#[derive(Clone, Debug)]
pub(super) enum Value<'a> {
    Text(Cow<'a, str>),
    /// It is no string, or not a valid one.
    Encoded(&'a [u8]),
}

impl<'a> Value<'a> {
    pub(super) fn of(element: Element<'a>) -> Self {
        text(element).map_or(Self::Encoded(element.whole), Self::Text)
    }
}

/// The types and values of a relative name.
pub(super) fn attributes(part: Element<'_>) -> Option<Vec<(&[u8], Element<'_>)>> {
    part.fields().each(|attribute| {
        let mut fields = attribute.sequence()?;
        let attribute = (fields.take(tag::OID)?.content, fields.any()?);
        fields.end(attribute)
    })
}

pub(super) fn text(value: Element<'_>) -> Option<Cow<'_, str>> {
    match (value.tag(), value.content.len()) {
        // UTF8String, NumericString, PrintableString, IA5String and VisibleString.
        (0x0c | 0x12 | 0x13 | 0x16 | 0x1a, _) => str::from_utf8(value.content).ok().map(Cow::from),
        // TeletexString is Latin-1 in practice, and OpenSSL reads it so.
        (0x14, _) => Some(value.content.iter().copied().map(char::from).collect()),
        // UniversalString.
        (0x1c, length) if length.is_multiple_of(4) => {
            value.content.as_chunks().0.iter().map(|unit| char::from_u32(u32::from_be_bytes(*unit))).collect()
        }
        // BMPString.
        (0x1e, length) if length.is_multiple_of(2) => {
            let units = value.content.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).map(Result::ok).collect()
        }
        _ => None,
    }
}

/// RFC 4518 section 2, without its prohibitions: a string must equal at least itself.
///
/// It gives up on one that grows as no real name does. A single character may become eighteen.
fn prepare(text: &str) -> Option<String> {
    let most = text.len() + 18;
    let normalized = (!text.bytes().all(|byte| matches!(byte, b' '..=b'~'))).then(|| {
        let visible =
            text.chars().filter(|c| !tables::x520_mapped_to_nothing(*c) && !is_format_character(*c));
        let spaced = visible.map(|c| if tables::x520_mapped_to_space(c) { ' ' } else { c });
        String::from_iter(spaced.flat_map(tables::case_fold_for_nfkc).nfkc().take(most + 1))
    });
    if normalized.as_ref().is_some_and(|text| text.chars().count() > most) {
        return None;
    }
    let words = normalized.as_deref().unwrap_or(text).split(' ').filter(|word| !word.is_empty());
    let mut out = String::with_capacity(text.len() + 1);
    out.extend(words.flat_map(|word| [word, " "]));
    out.make_ascii_lowercase();
    Some(out)
}

/// Section 2.2 maps these to nothing too, and the crate's table lacks them.
fn is_format_character(c: char) -> bool {
    matches!(u32::from(c), 0x6dd | 0x70f | 0x180e | 0x200c..=0x200f | 0x202a..=0x202e | 0x2060..=0x2063 | 0x206a..=0x206f
        | 0xfeff | 0xfff9..=0xfffb | 0x1d173..=0x1d17a | 0xe0001 | 0xe0020..=0xe007f)
}
