//! Enough of an OCSP response (RFC 6960, section 4.2.1) to avoid stapling one that clients would refuse.

use std::time::{Duration, SystemTime};

use super::KeyPair;
use super::der::{fields, first_fields};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::x509::{Certificate, Element, Serial, tag};
use crate::tls::{Sha2, sha1};

/// A successful OCSP response. Of one from a file, the signature is for the client to check.
pub(crate) struct Staple {
    der: Vec<u8>,
    answers: Vec<Answer>,
    origin: Origin,
}

/// What it says of one certificate.
struct Answer {
    issuer_name_hash: Vec<u8>,
    issuer_key_hash: Vec<u8>,
    serial: Serial,
    status: u8,
    this_update: SystemTime,
    next_update: Option<SystemTime>,
}

impl Staple {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let message = match Self::failure(bytes) {
            Some((status, meaning)) => format!("its OCSP responder answered `{status}`: {meaning}"),
            None => "it is not an OCSP response in DER".into(),
        };
        let (der, answers) =
            answers(bytes).ok_or_else(|| Diagnostic::error("bad_ocsp", message, FETCH).at(origin))?;
        Ok(Self { der: der.to_vec(), answers, origin: origin.clone() })
    }

    /// The name and the meaning of the status of a response that is not successful.
    pub(crate) fn failure(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
        Some(match Element::first(bytes)?.sequence()?.take(tag::ENUMERATED)?.content {
            [1] => ("malformedRequest", "it cannot read the request"),
            [2] => ("internalError", "it has a fault of its own"),
            [3] => ("tryLater", "it has no answer yet"),
            [5] => ("sigRequired", "it takes only signed requests"),
            [6] => ("unauthorized", "it does not answer for this certificate"),
            _ => return None,
        })
    }

    /// Until when it may be stapled to `pair`, or the warning that says why it may not.
    pub(crate) fn check(&self, pair: &KeyPair, now: SystemTime) -> Result<Option<SystemTime>, Diagnostic> {
        match self.about(pair) {
            None => Err(self.refusal(&format!("is not about the certificate in {}", pair.origin()), FETCH)),
            Some(Answer { status: REVOKED, .. }) => {
                Err(self
                    .refusal(&format!("says that {} is revoked", pair.origin()), "replace the certificate"))
            }
            Some(answer) if answer.status != GOOD => {
                Err(self.refusal(&format!("says that its responder does not know {}", pair.origin()), FETCH))
            }
            Some(Answer { next_update: Some(until), .. }) if *until <= now => Err(self.expired()),
            Some(answer) => Ok(answer.next_update),
        }
    }

    /// When what it says of `pair` was known to be so, and whether that is that it is revoked.
    pub(crate) fn says(&self, pair: &KeyPair) -> Option<(SystemTime, bool)> {
        self.about(pair).map(|answer| (answer.this_update, answer.status == REVOKED))
    }

    /// For a fetched one, which must not be stapled for ever.
    pub(crate) fn limit_undated(&mut self, life: Duration) {
        for answer in &mut self.answers {
            answer.next_update.get_or_insert(answer.this_update + life);
        }
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    /// One answer that is not `good` is enough for a client to refuse.
    fn about(&self, pair: &KeyPair) -> Option<&Answer> {
        let chain = Vec::from_iter(pair.chain().iter().filter_map(|der| Certificate::parse(der)));
        let about_it = self.answers.iter().filter(|answer| answer.is_about(&chain));
        about_it.max_by_key(|answer| (answer.status == REVOKED, answer.status != GOOD))
    }

    pub(crate) fn attach(&self, pair: &KeyPair, until: Option<SystemTime>) -> KeyPair {
        pair.with_staple(&self.der, until, self.expired())
    }

    /// `pair` with the response in `bytes`, or else with the warning that says why not.
    pub(crate) fn attach_or_warn(pair: &KeyPair, bytes: &[u8], origin: &Origin, now: SystemTime) -> KeyPair {
        let stapled = Self::parse(bytes, origin).and_then(|it| Ok(it.attach(pair, it.check(pair, now)?)));
        stapled.unwrap_or_else(|fault| pair.with_warning(fault.into_warning()))
    }

    fn expired(&self) -> Diagnostic {
        let until = self.answers.iter().filter_map(|answer| answer.next_update).min();
        let when = until.map(|until| format!(" at {}", humantime::format_rfc3339_seconds(until)));
        self.refusal(&format!("expired{}", when.unwrap_or_default()), FETCH)
    }

    fn refusal(&self, fault: &str, remedy: &str) -> Diagnostic {
        let message = format!("the OCSP response {fault}, so it is not stapled");
        Diagnostic::warning("ocsp_not_stapled", message, remedy).at(&self.origin)
    }
}

impl Answer {
    fn parse(single: Element<'_>) -> Option<Self> {
        let mut single = single.fields();
        let [_, name, key, serial] = fields(single.any()?)?[..] else { return None };
        let this = Self {
            issuer_name_hash: name.content.to_vec(),
            issuer_key_hash: key.content.to_vec(),
            serial: Serial::new(serial.content),
            status: single.any()?.tag() & tag::NUMBER,
            this_update: single.any()?.time()?,
            next_update: single.optional(tag::constructed(0), |time| time.inner()?.time())?,
        };
        single.take(tag::constructed(1));
        single.end(this)
    }

    /// The issuer's key counts only if the chain has it.
    fn is_about(&self, chain: &[Certificate]) -> bool {
        let Some(leaf) = chain.first() else { return false };
        let issuers = chain.iter().filter(|each| each.subject == leaf.issuer);
        let mut keys = issuers.filter_map(Certificate::bare_key).peekable();
        self.serial == leaf.serial
            && is_hash_of(&self.issuer_name_hash, leaf.encoded_issuer())
            && (keys.peek().is_none() || keys.any(|key| is_hash_of(&self.issuer_key_hash, key)))
    }
}

fn is_hash_of(hash: &[u8], data: &[u8]) -> bool {
    hash == sha1(data) || [Sha2::Sha256, Sha2::Sha384, Sha2::Sha512].iter().any(|kind| hash == kind.of(data))
}

/// The response without any line end that follows it, and what it says.
fn answers(bytes: &[u8]) -> Option<(&[u8], Vec<Answer>)> {
    let response = Element::first(bytes)?;
    let [status, body] = fields(response)?[..] else { return None };
    if status.content != [0] || !bytes[response.whole.len()..].trim_ascii().is_empty() {
        return None;
    }
    let basic = Element::first(first_fields(body.content)?.get(1)?.content)?;
    let responses = first_fields(basic.content)?.into_iter().find_map(|field| field.tagged(tag::SEQUENCE))?;
    Some((response.whole, fields(responses)?.into_iter().map(Answer::parse).collect::<Option<_>>()?))
}

const GOOD: u8 = 0;
const REVOKED: u8 = 1;

const FETCH: &str =
    "fetch a response: openssl ocsp -issuer ISSUER -cert CERT -url URL -no_nonce -respout FILE";
