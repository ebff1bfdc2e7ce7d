//! What a certificate says, read without judging it.

mod attributes;
mod certificate;
mod element;
pub(crate) mod extensions;
mod fingerprint;
mod general_name;
mod hex;
mod name;
mod name_text;
mod oid;
mod signed;
#[cfg(test)]
mod tests;
mod time;

pub(crate) use self::certificate::{Certificate, Serial, public_key};
pub(crate) use self::element::{Element, Fields, bit_length, tag};
pub use self::fingerprint::Fingerprint;
pub(crate) use self::general_name::{Form, GeneralName, Value};
pub(crate) use self::name::Name;
pub(crate) use self::name_text::{WrittenName, rfc4514};
pub(crate) use self::oid::{oid, oid_text};
pub(crate) use self::signed::{BadSignature, Signed, can_prove_with, is_supported_key};
#[cfg(test)]
pub(crate) use signed::CHECKS;
