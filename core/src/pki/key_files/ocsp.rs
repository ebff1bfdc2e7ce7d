//! Enough of an OCSP response (RFC 6960, section 4.2.1) to avoid stapling one that clients would refuse.

use std::time::SystemTime;

use x509_parser::asn1_rs::{Any, Class, FromDer, Tag};
use x509_parser::prelude::{ASN1Time, X509Certificate};

use super::KeyPair;
use super::der::fields;
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::x509::system_time;

/// A successful OCSP response. Its signature is for the client to check.
pub(crate) struct Staple {
    pub(crate) der: Vec<u8>,
    /// Each serial number that it speaks of, with its nextUpdate.
    answers: Vec<(Vec<u8>, Option<SystemTime>)>,
    origin: Origin,
}

impl Staple {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let message = "it is not a successful OCSP response in DER";
        let (der, answers) =
            answers(bytes).ok_or_else(|| Diagnostic::error("bad_ocsp", message, FETCH).at(origin))?;
        Ok(Self { der: der.to_vec(), answers, origin: origin.clone() })
    }

    /// Until when it may be stapled to `pair`, or the warning that says why it may not.
    pub(crate) fn check(&self, pair: &KeyPair, now: SystemTime) -> Result<Option<SystemTime>, Diagnostic> {
        let leaf = X509Certificate::from_der(&pair.chain()[0]).ok();
        let serial = leaf.as_ref().map(|(_, leaf)| leaf.raw_serial());
        let fault = match self.answers.iter().find(|(number, _)| Some(&number[..]) == serial) {
            None => format!("is not about the certificate in {}", pair.origin()),
            Some((_, Some(until))) if *until <= now => {
                format!("expired at {}", humantime::format_rfc3339_seconds(*until))
            }
            Some((_, until)) => return Ok(*until),
        };
        let message = format!("the OCSP response {fault}, so it is not stapled");
        Err(Diagnostic::warning("ocsp_not_stapled", message, FETCH).at(&self.origin))
    }
}

type Answers = Vec<(Vec<u8>, Option<SystemTime>)>;

/// The response without any line end that follows it, and what it says.
fn answers(bytes: &[u8]) -> Option<(&[u8], Answers)> {
    let (rest, response) = Any::from_der(bytes).ok()?;
    let [status, body] = &fields(response.data)?[..] else { return None };
    if status.data != [0] || !rest.trim_ascii().is_empty() {
        return None;
    }
    let typed = fields(first(body.data)?.data)?;
    let data = fields(first(first(typed.get(1)?.data)?.data)?.data)?;
    let responses =
        data.iter().find(|field| field.class() == Class::Universal && field.tag() == Tag::Sequence)?;
    let answer = |single: &Any<'_>| {
        let single = fields(single.data)?;
        let serial = fields(single.first()?.data)?.get(3)?.data.to_vec();
        let until = match single.get(3).filter(|field| field.tag() == Tag(0)) {
            Some(field) => Some(system_time(ASN1Time::from_der(field.data).ok()?.1)),
            None => None,
        };
        Some((serial, until))
    };
    Some((
        &bytes[..bytes.len() - rest.len()],
        fields(responses.data)?.iter().map(answer).collect::<Option<_>>()?,
    ))
}

fn first(content: &[u8]) -> Option<Any<'_>> {
    Any::from_der(content).ok().map(|(_, value)| value)
}

const FETCH: &str =
    "fetch a response: openssl ocsp -issuer ISSUER -cert CERT -url URL -no_nonce -respout FILE";
