//! Object identifiers, which are held and compared in their encoded form.

use const_oid::ObjectIdentifier;

use super::hex::hex;

/// The encoded form of dotted numbers, as a constant.
macro_rules! oid {
    ($dotted:literal) => {
        const { &const_oid::ObjectIdentifier::new_unwrap($dotted) }.as_bytes()
    };
}
pub(crate) use oid;

pub(super) fn from_text(dotted: &str) -> Option<Vec<u8>> {
    Some(ObjectIdentifier::new(dotted).ok()?.as_bytes().to_vec())
}

/// An identifier in dotted numbers. One that is longer than any in use is left in hex.
pub(crate) fn oid_text(id: &[u8]) -> String {
    Some(id).filter(|id| id.len() <= 128).and_then(dotted).unwrap_or_else(|| format!("0x{}", hex(id)))
}

/// X.690 section 8.19. const-oid stops at arcs of 32 bits, and a UUID under 2.25 has 128.
fn dotted(id: &[u8]) -> Option<String> {
    let add = |sum: u128, byte: &u8| Some(sum.checked_mul(128)? | u128::from(byte & 0x7f));
    let mut arcs = id.split_inclusive(|byte| *byte < 0x80).map(|arc| arc.iter().try_fold(0, add));
    let first_two = arcs.next()??;
    let first = (first_two / 40).min(2);
    arcs.try_fold(format!("{first}.{}", first_two - 40 * first), |text, arc| Some(format!("{text}.{}", arc?)))
}
