//! The outline of BER, in which Windows, Java and NSS write bundles and archives: lengths may be indefinite.

#![cfg_attr(feature = "fips", allow(dead_code, reason = "only archives have strings in pieces"))]

use zeroize::Zeroizing;

use crate::pki::x509::{Element, tag};

/// The value that `bytes` starts with: X.690 section 8.1.3.6.
pub(super) fn first(bytes: &[u8]) -> Option<Element<'_>> {
    first_at(bytes, 0)
}

/// The values in a constructed one that has this tag.
pub(super) fn parts(value: Element<'_>, tag: u8) -> Option<Vec<Element<'_>>> {
    values(value.tagged(tag)?.content)
}

/// The values that exactly fill `bytes`.
pub(super) fn values(mut bytes: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let next = first(bytes).filter(|_| all.len() < MAX_VALUES)?;
        bytes = &bytes[next.whole.len()..];
        all.push(next);
    }
    Some(all)
}

/// The content of an octet string under any tag, which may come in pieces: X.690 section 8.7.3.
pub(super) fn octets(value: Element<'_>) -> Option<Zeroizing<Vec<u8>>> {
    // Room for it all, so that growing leaves no copy of a key behind.
    let mut all = Zeroizing::new(Vec::with_capacity(value.content.len()));
    join(value, &mut all, 0).map(|()| all)
}

fn join(value: Element<'_>, all: &mut Vec<u8>, depth: usize) -> Option<()> {
    if value.tag() & CONSTRUCTED == 0 {
        all.extend_from_slice(value.content);
        return Some(());
    }
    let is_piece = |piece: &Element<'_>| piece.tag() & !CONSTRUCTED == tag::OCTET_STRING;
    let pieces = values(value.content).filter(|all| depth < MAX_DEPTH && all.iter().all(is_piece))?;
    pieces.into_iter().try_for_each(|piece| join(piece, all, depth + 1))
}

fn first_at(bytes: &[u8], depth: usize) -> Option<Element<'_>> {
    let [tag, 0x80, rest @ ..] = bytes else { return Element::first(bytes) };
    if tag & CONSTRUCTED == 0 || depth >= MAX_DEPTH {
        return None;
    }
    let mut length = 0;
    while !rest[length..].starts_with(&END_OF_CONTENTS) {
        length += first_at(&rest[length..], depth + 1)?.whole.len();
    }
    Some(Element { whole: &bytes[..2 + length + END_OF_CONTENTS.len()], content: &rest[..length] })
}

const CONSTRUCTED: u8 = 0x20;
const END_OF_CONTENTS: [u8; 2] = [0, 0];
/// A bundle nests six deep. This bounds the recursion.
const MAX_DEPTH: usize = 16;
/// More certificates than the largest file of CAs holds. This bounds the memory for a file of empty values.
const MAX_VALUES: usize = 100_000;
