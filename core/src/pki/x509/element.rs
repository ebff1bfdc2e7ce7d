use x509_parser::asn1_rs::{Any, FromDer};

/// One DER element, for the few places that need the encoded bytes, which x509-parser does not keep.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Element<'a> {
    pub(crate) whole: &'a [u8],
    pub(crate) content: &'a [u8],
}

impl<'a> Element<'a> {
    pub(crate) const INTEGER: u8 = 0x02;
    pub(crate) const BIT_STRING: u8 = 0x03;
    pub(crate) const SEQUENCE: u8 = 0x30;
    pub(crate) const EXPLICIT_0: u8 = 0xa0;

    /// Takes the first element off `input`.
    pub(crate) fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (rest, any) = Any::from_der(input).ok()?;
        let whole = &input[..input.len() - rest.len()];
        *input = rest;
        Some(Self { whole, content: any.data })
    }

    /// The element that `input` holds, with nothing after it.
    pub(crate) fn only(mut input: &'a [u8]) -> Option<Self> {
        Self::take(&mut input).filter(|_| input.is_empty())
    }

    pub(crate) fn children(self) -> Option<Vec<Self>> {
        let mut rest = self.content;
        let children = Vec::from_iter(std::iter::from_fn(|| Self::take(&mut rest)));
        rest.is_empty().then_some(children)
    }

    pub(crate) fn is(self, tag: u8) -> bool {
        self.whole.first() == Some(&tag)
    }
}
