//! DER, one element at a time.
//!
//! x509-parser's structures end a list quietly at an item that they cannot read, which would drop a constraint or a
//! part of a name. RustCrypto's `der` refuses what company CAs have issued: UniversalString and padded lengths.

use std::time::SystemTime;

use super::time::{generalized_time, utc_time};
use crate::base::cursor::Cursor;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Element<'a> {
    pub(crate) whole: &'a [u8],
    pub(crate) content: &'a [u8],
}

impl<'a> Element<'a> {
    /// The element that `input` starts with: X.690 section 8.1, with a definite length.
    pub(crate) fn first(input: &'a [u8]) -> Option<Self> {
        let mut rest = Cursor(input);
        if rest.u8()? & tag::NUMBER == tag::NUMBER {
            // The tag's number follows, in base 128.
            rest.take(1 + rest.0.iter().take(5).position(|byte| *byte < 0x80)?)?;
        }
        let length = match rest.u8()? {
            short @ ..0x80 => short.into(),
            0x80 | 0xff => return None,
            long => {
                let add = |sum: usize, byte: &u8| Some(sum.checked_mul(256)? | usize::from(*byte));
                rest.take(usize::from(long & 0x7f))?.iter().try_fold(0, add)?
            }
        };
        let content = rest.take(length)?;
        Some(Self { whole: &input[..input.len() - rest.0.len()], content })
    }

    /// The element that `input` holds, with nothing after it.
    pub(crate) fn only(input: &'a [u8]) -> Option<Self> {
        Self::first(input).filter(|first| first.whole.len() == input.len())
    }

    pub(crate) fn tag(self) -> u8 {
        self.whole[0]
    }

    pub(crate) fn tagged(self, tag: u8) -> Option<Self> {
        (self.tag() == tag).then_some(self)
    }

    /// The element under an explicit tag.
    pub(crate) fn inner(self) -> Option<Self> {
        Self::only(self.content)
    }

    pub(crate) fn fields(self) -> Fields<'a> {
        Fields(self.content)
    }

    pub(crate) fn sequence(self) -> Option<Fields<'a>> {
        self.tagged(tag::SEQUENCE).map(Self::fields)
    }

    /// The fields of a sequence, as far as they can be read.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let mut fields = self.sequence().unwrap_or_default();
        std::iter::from_fn(move || fields.any())
    }

    pub(crate) fn boolean(self) -> Option<bool> {
        let [byte] = self.content else { return None };
        Some(*byte != 0)
    }

    /// An integer that is not negative. One that is too large reads as the largest.
    pub(crate) fn count(self) -> Option<u32> {
        let add = |sum: u32, byte: &u8| sum.saturating_mul(256).saturating_add((*byte).into());
        (*self.content.first()? < 0x80).then(|| self.content.iter().fold(0, add))
    }

    /// A bit string of whole bytes.
    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        self.tagged(tag::BIT_STRING)?.content.strip_prefix(&[0])
    }

    pub(crate) fn time(self) -> Option<SystemTime> {
        match self.tag() {
            tag::UTC_TIME => utc_time(self.content),
            tag::GENERALIZED_TIME => generalized_time(self.content),
            _ => None,
        }
    }
}

/// What is left of a constructed element.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn any(&mut self) -> Option<Element<'a>> {
        Element::first(self.0).inspect(|field| self.0 = &self.0[field.whole.len()..])
    }

    /// The next field, if it has this tag. Otherwise nothing is taken.
    pub(crate) fn take(&mut self, tag: u8) -> Option<Element<'a>> {
        if self.0.first() == Some(&tag) { self.any() } else { None }
    }

    /// An optional field. The outer `None` means that it is there and that `read` fails.
    pub(crate) fn optional<T>(
        &mut self,
        tag: u8,
        read: impl FnOnce(Element<'a>) -> Option<T>,
    ) -> Option<Option<T>> {
        self.take(tag).map_or(Some(None), |field| read(field).map(Some))
    }

    /// A boolean that is false if it is left out.
    pub(crate) fn flag(&mut self, tag: u8) -> Option<bool> {
        self.optional(tag, Element::boolean).map(Option::unwrap_or_default)
    }

    /// Every field that is left, or `None` if one cannot be read.
    pub(crate) fn each<T, All: FromIterator<T>>(
        mut self,
        mut read: impl FnMut(Element<'a>) -> Option<T>,
    ) -> Option<All> {
        std::iter::from_fn(|| (!self.is_empty()).then(|| read(self.any()?))).collect()
    }

    /// `value`, if no field is left.
    pub(crate) fn end<T>(self, value: T) -> Option<T> {
        self.is_empty().then_some(value)
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

/// Of a big-endian number.
pub(crate) fn bit_length(number: &[u8]) -> usize {
    let first = number.iter().position(|byte| *byte != 0);
    first.map_or(0, |at| 8 * (number.len() - at) - number[at].leading_zeros() as usize)
}

/// An element's first byte.
pub(crate) mod tag {
    pub(crate) const BOOLEAN: u8 = 0x01;
    pub(crate) const INTEGER: u8 = 0x02;
    pub(crate) const BIT_STRING: u8 = 0x03;
    pub(crate) const OCTET_STRING: u8 = 0x04;
    pub(crate) const NULL: u8 = 0x05;
    pub(crate) const OID: u8 = 0x06;
    pub(crate) const ENUMERATED: u8 = 0x0a;
    pub(crate) const UTC_TIME: u8 = 0x17;
    pub(crate) const GENERALIZED_TIME: u8 = 0x18;
    pub(crate) const SEQUENCE: u8 = 0x30;
    pub(crate) const SET: u8 = 0x31;
    /// The bits that are left without the class and the form.
    pub(crate) const NUMBER: u8 = 0x1f;

    pub(crate) const fn primitive(number: u8) -> u8 {
        0x80 | number
    }

    pub(crate) const fn constructed(number: u8) -> u8 {
        0xa0 | number
    }
}
