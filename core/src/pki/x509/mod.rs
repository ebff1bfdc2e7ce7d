//! What a certificate says, read without judging it.

mod attributes;
mod certificate;
mod element;
pub(crate) mod extensions;
mod fingerprint;
mod general_name;
mod name;
mod name_text;
mod signed;
#[cfg(test)]
mod tests;

pub(crate) use self::certificate::{Certificate, Serial, public_key};
pub(crate) use self::element::{Element, Fields, bit_length, system_time, tag};
pub use self::fingerprint::Fingerprint;
pub(crate) use self::general_name::{Form, GeneralName, Value};
pub(crate) use self::name::Name;
pub(crate) use self::name_text::{WrittenName, oid_text, rfc4514};
pub(crate) use self::signed::{BadSignature, Signed, can_prove_with, is_supported_key};
